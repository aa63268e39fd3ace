package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"loombox/rootfs/workspace"
	"loombox/spec"
	"loombox/supervisor/sandbox"
)

// readyPatience is how long Open waits for a server that is starting.
const readyPatience = 20 * time.Second

// maxEnvBytes leaves a command some of the kernel's 2 MiB for arguments and environment.
const maxEnvBytes = 3 << 19

// OpenRequest is what a caller asks of a new session.
type OpenRequest struct {
	Limits spec.Limits
	// Run tags the session for CloseRun.
	Run string
	// Env holds NAME=value for its commands. Values are never stored or logged.
	Env []string
	// Workspace names a durable folder to be its /work.
	Workspace string
	// Egress asks for a network, which the server may not allow.
	Egress bool
	// Alias is the name under which its servers are exposed, if any.
	Alias string
}

// Open starts a session.
func (s *Supervisor) Open(ctx context.Context, owner Principal, request OpenRequest) (Info, error) {
	return s.open(ctx, owner, request, 0, func(string) error { return nil })
}

// open calls fill, which may put copyMB in the session, before it counts as whole.
func (s *Supervisor) open(ctx context.Context, owner Principal, request OpenRequest, copyMB int, fill func(id string) error) (Info, error) {
	if err := s.checkOpen(request); err != nil {
		return Info{}, err
	}
	limits, warnings := s.config.Policy.Grant(request.Limits)
	id := newID(s.config.Node)
	session := &session{
		slot: slot{id: id, owner: owner, memMB: limits.MemMB, fillMB: startMB + copyMB, workspace: request.Workspace, alias: request.Alias},
		run:  request.Run, env: request.Env, gone: make(chan struct{}),
		info: Info{ID: id, Runtime: s.config.Runtime.Name, Workspace: request.Workspace, Alias: request.Alias, Limits: limits, Warnings: warnings},
	}
	err := s.awaitReady(ctx)
	if err == nil {
		s.traffic.begin()
		defer s.traffic.end()
		err = s.takeSlot(&session.slot)
	}
	if err != nil {
		s.tellRefusal(session, err)
		return Info{}, err
	}
	if err := s.furnish(session, request.Egress); err != nil {
		s.release(session)
		return Info{}, err
	}
	s.mu.Lock()
	s.sessions[id] = session
	s.mu.Unlock()
	go s.watch(session)

	if err = fill(id); err == nil && s.config.LiveRestore {
		err = s.keep(session)
	}
	info, err := s.settle(ctx, session, err)
	if err != nil {
		<-session.gone
	}
	return info, err
}

// settle makes a session whole, or else ends it.
func (s *Supervisor) settle(ctx context.Context, session *session, failed error) (Info, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case isClosed(s.stopping):
		s.end(session, errShuttingDown)
	case failed != nil:
		s.end(session, because(Closed, failed))
		return Info{}, failed
	case ctx.Err() != nil:
		s.end(session, because(Closed, errors.New("its caller left before it was open")))
	}
	session.fillMB = 0
	return session.info, session.reason
}

func (s *Supervisor) checkOpen(request OpenRequest) error {
	size := 0
	for _, entry := range request.Env {
		size += len(entry)
	}
	switch {
	case size > maxEnvBytes:
		return fmt.Errorf("the variables are %d bytes together, over the limit of %d", size, maxEnvBytes)
	case request.Workspace == "":
		return nil
	case s.workspaces == nil:
		return errors.New("this server has no durable workspaces (SANDBOX_WORKSPACE_ROOT); omit workspace to get a /work that lasts as long as the session")
	default:
		return workspace.CheckName(request.Workspace)
	}
}

func (s *Supervisor) awaitReady(ctx context.Context) error {
	select {
	case <-s.ready:
		return nil
	case <-s.stopping:
		return errShuttingDown
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(readyPatience):
		return because(NotReady, errors.New("the server is still preparing its image; try again in a minute"))
	}
}

// furnish gives a session its workspace and its sandbox.
func (s *Supervisor) furnish(session *session, egress bool) (err error) {
	info := &session.info
	want := sandbox.Request{Limits: info.Limits, Env: session.env}
	if egress {
		if want.Egress = s.config.Egress; want.Egress == nil {
			info.Warnings = append(info.Warnings, "network egress is not available on this server: the session has loopback only, so downloads will fail")
		}
	}
	if session.workspace != "" {
		if session.folder, err = s.workspaces.Open(workspace.Owner(session.owner), session.workspace); err != nil {
			return err
		}
		want.Workspace = session.folder.Dir
		if session.folder.Full() {
			info.Warnings = append(info.Warnings, s.fullError().Error())
		}
	}

	// The pool is never waited for, so a burst beyond it starts in parallel.
	source := FromPool
	if session.box = s.pool.claim(want); session.box == nil {
		source = FromStart
		session.box, err = s.host.Start(s.image, want)
	}
	now := time.Now()
	info.Egress, info.Created, info.LastUsed, info.Expires = want.Egress != nil, now, now, now.Add(s.config.MaxTTL)
	if err == nil && s.config.LiveRestore {
		if err = session.box.Outlast(info.Expires); err != nil {
			err = errors.Join(err, session.box.Destroy())
		}
	}
	if err != nil {
		s.config.Log.Error("a sandbox failed to start", "error", err)
		return fmt.Errorf("the sandbox failed to start: %w", err)
	}

	s.config.Log.Info("session opened", "session", session.id, "principal", session.owner.Name, "tenant", session.owner.Tenant,
		"sandbox", session.box.Name, "pooled", source == FromPool)
	s.tell(session.event(Opened, source))
	s.totals.begin(session.box)
	return nil
}

// release gives up what a session held, once its sandbox is gone.
func (s *Supervisor) release(session *session) {
	if session.folder != nil {
		session.folder.Close()
	}
	s.freeSlot(&session.slot)
}
