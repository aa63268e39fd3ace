package supervisor

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"loombox/rootfs/workspace"
	"loombox/spec"
	"loombox/supervisor/sandbox"
)

// Info describes a session.
type Info struct {
	ID, Runtime, Workspace, Alias string
	// Egress is whether it has a network.
	Egress bool
	// Limits are what was granted, and Warnings say what was not.
	Limits                     spec.Limits
	Warnings                   []string
	Created, LastUsed, Expires time.Time
}

type session struct {
	slot
	run string
	// env is kept for forks, in memory only.
	env []string
	box *sandbox.Sandbox
	// folder is nil without a workspace.
	folder    *workspace.Workspace
	processes processes
	// gone is closed once the first attempt to remove the sandbox is over, and
	// goneErr is how that went.
	gone    chan struct{}
	goneErr error
	// editing is held from an edit's read to its write.
	editing sync.Mutex
	// touched is the last use that was stored, in Unix nanoseconds.
	touched atomic.Int64

	// The supervisor's mutex guards the rest.
	info  Info
	calls int
	// reason is why the session ended, and nil while it lives.
	reason error
	// parted is whether it is between two servers.
	parted bool
}

// List returns the owner's sessions, oldest first.
func (s *Supervisor) List(owner Principal) []Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	var list []Info
	for _, session := range s.sessions {
		if session.owner == owner && !s.expire(session) {
			list = append(list, session.info)
		}
	}
	slices.SortFunc(list, func(a, b Info) int { return a.Created.Compare(b.Created) })
	return list
}

// Close ends a session, and returns once nothing is left of it.
func (s *Supervisor) Close(owner Principal, id string) (found bool, err error) {
	s.traffic.begin()
	defer s.traffic.end()
	s.mu.Lock()
	session := s.find(owner, id)
	ended := session != nil && s.end(session, because(Closed, errors.New("it was closed")))
	s.mu.Unlock()
	if session == nil {
		return false, nil
	} else if !ended {
		return true, ErrRestarting
	}
	<-session.gone
	return true, session.goneErr
}

// CloseRun is Close for all the owner's sessions of a run, and counts them.
func (s *Supervisor) CloseRun(owner Principal, run string) (closed int, err error) {
	if run == "" {
		return 0, errors.New("the run's id is empty")
	}
	var ended []*session
	s.mu.Lock()
	for _, session := range s.sessions {
		if session.owner == owner && session.run == run && !s.expire(session) {
			if s.end(session, because(Closed, errors.New("its run was closed"))) {
				ended = append(ended, session)
			} else {
				err = ErrRestarting
			}
		}
	}
	s.mu.Unlock()
	for _, session := range ended {
		<-session.gone
		err = errors.Join(err, session.goneErr)
	}
	return len(ended), err
}

// Touch resets a session's idle timer.
func (s *Supervisor) Touch(owner Principal, id string) (Info, error) {
	s.mu.Lock()
	session := s.find(owner, id)
	if err := s.absence(session, owner, id); err != nil {
		s.mu.Unlock()
		return Info{}, err
	}
	session.info.LastUsed = time.Now()
	info := session.info
	s.mu.Unlock()
	s.storeUse(session)
	return info, nil
}

// absence says why what find has returned cannot be used. The caller holds the mutex.
func (s *Supervisor) absence(found *session, owner Principal, id string) error {
	switch {
	case found == nil:
		return s.ended.explain(owner, id)
	case found.parted:
		return ErrRestarting
	default:
		return nil
	}
}

// find is the only way from an id to a session. The caller holds the mutex.
func (s *Supervisor) find(owner Principal, id string) *session {
	session := s.sessions[id]
	if session == nil || session.owner != owner || s.expire(session) {
		return nil
	}
	return session
}
