package supervisor

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"loombox/spec"
	"loombox/supervisor/sandbox"
)

// readyPatience is how long Open waits for a server that is starting.
const readyPatience = 20 * time.Second

// OpenRequest is what a caller asks of a new session.
type OpenRequest struct {
	Limits spec.Limits
}

// Info describes a session.
type Info struct {
	ID, Runtime string
	// Limits are what was granted, and Warnings say what was not.
	Limits                     spec.Limits
	Warnings                   []string
	Created, LastUsed, Expires time.Time
}

type session struct {
	owner Principal
	box   *sandbox.Sandbox
	// gone is closed once the first attempt to remove the sandbox is over, and
	// goneErr is how that went.
	gone    chan struct{}
	goneErr error

	// The supervisor's mutex guards the rest.
	info  Info
	calls int
	// reason is why the session ended, and nil while it lives.
	reason error
}

// Open starts a session.
func (s *Supervisor) Open(ctx context.Context, owner Principal, request OpenRequest) (Info, error) {
	if err := s.awaitReady(ctx); err != nil {
		return Info{}, err
	}
	s.traffic.begin()
	defer s.traffic.end()
	if err := s.takeSlot(); err != nil {
		return Info{}, err
	}
	limits, warnings := s.config.Policy.Grant(request.Limits)
	box, pooled, err := s.obtain(limits)
	if err != nil {
		s.freeSlot()
		s.config.Log.Error("a sandbox failed to start", "error", err)
		return Info{}, fmt.Errorf("the sandbox failed to start: %w", err)
	}

	now := time.Now()
	info := Info{
		ID: newID(), Runtime: s.config.Runtime.Name, Limits: limits, Warnings: warnings,
		Created: now, LastUsed: now, Expires: now.Add(s.config.MaxTTL),
	}
	s.config.Log.Info("session opened", "session", info.ID, "principal", owner.Name, "sandbox", box.Name, "pooled", pooled)
	session := &session{owner: owner, box: box, gone: make(chan struct{}), info: info}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[info.ID] = session
	go s.watch(session)
	if isClosed(s.stopping) {
		s.end(session, errShuttingDown)
	} else if ctx.Err() != nil {
		s.end(session, errors.New("its caller left before it was open"))
	}
	return info, session.reason
}

// obtain never waits for the pool, so a burst beyond it starts in parallel.
func (s *Supervisor) obtain(limits spec.Limits) (box *sandbox.Sandbox, pooled bool, err error) {
	if box = s.pool.claim(limits); box != nil {
		return box, true, nil
	}
	box, err = s.host.Start(s.image, limits)
	return box, false, err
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
		return errors.New("the server is still preparing its image; try again in a minute")
	}
}

func newID() string {
	var id [16]byte
	rand.Read(id[:])
	return "sbx_" + hex.EncodeToString(id[:])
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
	if session != nil {
		s.end(session, errors.New("it was closed"))
	}
	s.mu.Unlock()
	if session == nil {
		return false, nil
	}
	<-session.gone
	return true, session.goneErr
}

// find is the only way from an id to a session. The caller holds the mutex.
func (s *Supervisor) find(owner Principal, id string) *session {
	session := s.sessions[id]
	if session == nil || session.owner != owner || s.expire(session) {
		return nil
	}
	return session
}
