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
	if err := s.checkOpen(request); err != nil {
		return Info{}, err
	}
	if err := s.awaitReady(ctx); err != nil {
		return Info{}, err
	}
	s.traffic.begin()
	defer s.traffic.end()
	session := &session{
		slot: slot{id: newID(s.config.Node), owner: owner, workspace: request.Workspace, alias: request.Alias},
		run:  request.Run,
		env:  request.Env,
		gone: make(chan struct{}),
	}
	if err := s.takeSlot(&session.slot); err != nil {
		return Info{}, err
	}
	if err := s.furnish(session, request); err != nil {
		s.release(session)
		return Info{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session.id] = session
	go s.watch(session)
	if isClosed(s.stopping) {
		s.end(session, errShuttingDown)
	} else if ctx.Err() != nil {
		s.end(session, errors.New("its caller left before it was open"))
	}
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
func (s *Supervisor) furnish(session *session, request OpenRequest) (err error) {
	limits, warnings := s.config.Policy.Grant(request.Limits)
	want := sandbox.Request{Limits: limits, Env: request.Env}
	if request.Egress {
		if want.Egress = s.config.Egress; want.Egress == nil {
			warnings = append(warnings, "network egress is not available on this server: the session has loopback only, so downloads will fail")
		}
	}
	if request.Workspace != "" {
		if session.folder, err = s.workspaces.Open(workspace.Owner(session.owner), request.Workspace); err != nil {
			return err
		}
		want.Workspace = session.folder.Dir
		if session.folder.Full() {
			warnings = append(warnings, s.fullError().Error())
		}
	}

	// The pool is never waited for, so a burst beyond it starts in parallel.
	session.box = s.pool.claim(want)
	pooled := session.box != nil
	if !pooled {
		if session.box, err = s.host.Start(s.image, want); err != nil {
			s.config.Log.Error("a sandbox failed to start", "error", err)
			return fmt.Errorf("the sandbox failed to start: %w", err)
		}
	}

	now := time.Now()
	session.info = Info{
		ID: session.id, Runtime: s.config.Runtime.Name, Workspace: request.Workspace, Limits: limits, Warnings: warnings,
		Egress: want.Egress != nil, Alias: request.Alias,
		Created: now, LastUsed: now, Expires: now.Add(s.config.MaxTTL),
	}
	s.config.Log.Info("session opened", "session", session.id, "principal", session.owner.Name, "tenant", session.owner.Tenant,
		"sandbox", session.box.Name, "pooled", pooled)
	return nil
}

// release gives up what a session held, once its sandbox is gone.
func (s *Supervisor) release(session *session) {
	if session.folder != nil {
		session.folder.Close()
	}
	s.freeSlot(&session.slot)
}
