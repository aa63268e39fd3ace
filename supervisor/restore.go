package supervisor

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"loombox/supervisor/sandbox"
)

// A sandbox that is no session's yet outlives its supervisor by MaxTTL, within these bounds.
const minLease, maxLease = 5 * time.Second, 5 * time.Minute

// touchEvery is how stale the stored time of a session's last use may be.
const touchEvery = 250 * time.Millisecond

// ErrRestarting reports a session that is on its way from one server to the next.
var ErrRestarting = errors.New("the server is restarting, and the session is kept; a command that was running has been killed. Try again in a moment")

// lease is zero without live restore.
func (c Config) lease() time.Duration {
	if !c.LiveRestore {
		return 0
	}
	return min(max(c.MaxTTL, minLease), maxLease)
}

// keep lets a new session outlive the supervisor.
func (s *Supervisor) keep(session *session) error {
	record := sandbox.Session{
		ID: session.id, Principal: session.owner.Name, Tenant: session.owner.Tenant, Run: session.run,
		Alias: session.alias, Workspace: session.workspace, Created: session.info.Created, Expires: session.info.Expires,
	}
	for _, entry := range session.env {
		name, _, _ := strings.Cut(entry, "=")
		record.Variables = append(record.Variables, name)
	}
	var err error
	if session.folder != nil {
		err = session.folder.Entrust(session.box.Witness())
	}
	if err == nil {
		err = session.box.Keep(record)
	}
	if err != nil {
		s.config.Log.Error("a session could not be recorded", "session", session.id, "error", err)
		return fmt.Errorf("the session could not be recorded: %w", err)
	}
	return nil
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
	if session.parted {
		return // it is still being adopted
	}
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
		s.config.Log.Warn("a guest did not confirm that its commands have ended", "session", session.id, "error", err)
	}
	s.release(session)
}
