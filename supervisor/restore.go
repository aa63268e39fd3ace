package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"loombox/rootfs/workspace"
	"loombox/supervisor/guest/client"
	"loombox/supervisor/sandbox"
)

// A sandbox that is no session's yet outlives its supervisor by MaxTTL, within these bounds.
const minLease, maxLease = 5 * time.Second, 5 * time.Minute

// touchEvery is how stale the stored time of a session's last use may be.
const touchEvery = 250 * time.Millisecond

var errRestarting = errors.New("the server is restarting, and the session is kept; a command that was running has been killed. Try again in a moment")

// KeptImages returns the ids of the images under the sessions that live restore
// keeps in a state folder, whether or not a server is running.
func KeptImages(stateDir string) []string { return sandbox.KeptImages(stateDir) }

// Sweep removes every sandbox of a state folder that no server is using.
func Sweep(stateDir string, log *slog.Logger) error { return sandbox.Sweep(stateDir, log) }

// lease is zero without live restore.
func (c Config) lease() time.Duration {
	if !c.LiveRestore {
		return 0
	}
	return min(max(c.MaxTTL, minLease), maxLease)
}

// keep lets a new session outlive the supervisor.
func (s *Supervisor) keep(session *session) error {
	if session.folder != nil {
		if err := session.folder.Entrust(session.box.Witness()); err != nil {
			return err
		}
	}
	record := sandbox.Session{
		ID: session.id, Principal: session.owner.Name, Tenant: session.owner.Tenant, Run: session.run,
		Alias: session.alias, Workspace: session.workspace, Created: session.info.Created, Expires: session.info.Expires,
	}
	for _, entry := range session.env {
		name, _, _ := strings.Cut(entry, "=")
		record.Variables = append(record.Variables, name)
	}
	return session.box.Keep(record)
}

// storeUse tells the next server that a session is not idle. It may wait for the disk.
func (s *Supervisor) storeUse(session *session) {
	if !s.config.LiveRestore {
		return
	}
	now, last := time.Now(), session.touched.Load()
	if now.UnixNano()-last >= int64(touchEvery) && session.touched.CompareAndSwap(last, now.UnixNano()) {
		session.box.Touch(now)
	}
}

// part is end for a session that the next server is to adopt. It stays listed,
// so that no caller takes it for closed. The caller holds the mutex.
func (s *Supervisor) part(session *session) {
	session.parted = true
	if session.calls > 0 {
		session.info.LastUsed = time.Now()
	}
	session.box.Guest.Close()
}

// leaveBehind is the slow half of part.
func (s *Supervisor) leaveBehind(session *session) {
	s.mu.Lock()
	used := session.info.LastUsed
	s.mu.Unlock()
	session.box.Touch(used)
	if err := session.box.Leave(); err != nil {
		s.config.Log.Warn("a session may not be adopted", "session", session.id, "error", err)
	}
	s.release(session)
}

// adoptAll takes over the sessions that the last server left, whatever the caps.
func (s *Supervisor) adoptAll() {
	var all sync.WaitGroup
	for _, kept := range s.host.Kept() {
		all.Go(func() { s.adopt(kept) })
	}
	all.Wait()
}

func (s *Supervisor) adopt(kept sandbox.Kept) {
	was := kept.Session
	session := &session{
		slot: slot{
			id: was.ID, owner: Principal{was.Principal, was.Tenant}, memMB: kept.Limits.MemMB, workspace: was.Workspace, alias: was.Alias,
		},
		run: was.Run, box: kept.Sandbox, gone: make(chan struct{}),
		info: Info{
			ID: was.ID, Runtime: kept.Runtime, Workspace: was.Workspace, Alias: was.Alias, Limits: kept.Limits,
			Created: was.Created, LastUsed: kept.LastUsed, Expires: was.Expires,
		},
	}
	err := s.overdue(session)
	if err == nil {
		err = s.resume(session, kept)
	}
	if errors.Is(err, client.ErrGone) {
		err = whyGone(session, err)
	}

	s.mu.Lock()
	s.hold(&session.slot)
	if err == nil {
		s.sessions[session.id] = session
	} else {
		s.bury(session, err)
	}
	s.mu.Unlock()
	if err != nil {
		go s.remove(session)
		return
	}
	s.config.Log.Info("session adopted", "session", session.id, "principal", was.Principal, "tenant", was.Tenant, "sandbox", kept.Name)
	s.tell(session.event(Adopted, ""))
	s.totals.begin(session.box)
	go s.watch(session)
}

// resume rebuilds what the last server held of a session in memory.
func (s *Supervisor) resume(session *session, kept sandbox.Kept) error {
	jobs, err := kept.Resume(s.config.Egress)
	if err != nil {
		return err
	}
	session.info.Egress = kept.HasEgress()
	for _, name := range kept.Session.Variables {
		value, err := kept.Guest.Getenv(name)
		if err != nil {
			return err
		}
		session.env = append(session.env, name+"="+value)
	}
	if session.workspace != "" {
		if s.workspaces == nil {
			return errors.New("the server was restarted without workspaces")
		}
		if session.folder, err = s.workspaces.Resume(workspace.Owner(session.owner), session.workspace, kept.Witness()); err != nil {
			return fmt.Errorf("the server was restarted, and %w", err)
		}
	}
	return session.adoptJobs(jobs)
}
