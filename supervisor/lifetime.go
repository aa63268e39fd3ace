package supervisor

import (
	"errors"
	"fmt"
	"time"

	"loombox/supervisor/guest/client"
)

// collect ends the expired sessions that no call has come across.
func (s *Supervisor) collect() {
	ticker := time.NewTicker(s.config.GCInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stopping:
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		s.expireAll()
		s.mu.Unlock()
	}
}

// expireAll ends the sessions that are due. The caller holds the mutex.
func (s *Supervisor) expireAll() {
	for _, session := range s.sessions {
		s.expire(session)
	}
}

// expire ends a session if it is due. The caller holds the mutex.
func (s *Supervisor) expire(session *session) bool {
	switch now := time.Now(); {
	case now.After(session.info.Expires):
		s.end(session, fmt.Errorf("it expired at its maximum lifetime of %v", s.config.MaxTTL))
	case session.calls == 0 && now.Sub(session.info.LastUsed) > s.config.IdleTTL:
		s.end(session, fmt.Errorf("it expired after being idle for %v", s.config.IdleTTL))
	}
	return session.reason != nil
}

// end is how every session ends. Closing the channel returns the calls in
// flight, and wakes watch to do the slow part. The caller holds the mutex.
func (s *Supervisor) end(session *session, reason error) {
	if session.reason != nil {
		return
	}
	session.reason = reason
	session.leaving = true
	delete(s.sessions, session.id)
	s.ended.add(session.id, obituary{owner: session.owner, reason: reason})
	session.box.Guest.Close()
}

// whyEnded returns the reason for a session whose channel has ended, and ends
// the session if that was its guest's doing.
func (s *Supervisor) whyEnded(session *session) error {
	reason := session.box.Guest.Err()
	if errors.Is(reason, client.ErrGone) && session.box.MemoryKills() > 0 {
		reason = fmt.Errorf("it ran out of memory at its limit of %d MB", session.box.Limits.MemMB)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(session, reason)
	return session.reason
}

// watch removes a session's sandbox once its channel has ended.
func (s *Supervisor) watch(session *session) {
	box := session.box
	// Running code must not outlive expires_at by a collector's interval.
	deadline := time.AfterFunc(s.config.MaxTTL, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.expire(session)
	})
	if session.folder != nil {
		session.folder.Watch(func(reason error) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.end(session, reason)
		})
	}
	<-box.Guest.Done()
	deadline.Stop()
	log := s.config.Log.With("session", session.id)
	log.Info("session ended", "reason", s.whyEnded(session))
	if words := box.LastWords(); words != "" {
		log.Warn("the guest crashed", "stderr", words)
	}

	err := box.Destroy()
	if err == nil {
		s.release(session)
	} else {
		defer s.release(session)
		s.stuckSlot(&session.slot)
		session.goneErr = fmt.Errorf("the session is closed, but its sandbox is still being removed: %w", err)
	}
	close(session.gone)

	for ; err != nil; err = box.Destroy() {
		log.Error("a sandbox could not be removed", "error", err)
		select {
		case <-s.stopping: // Shutdown sweeps
			return
		case <-time.After(s.config.GCInterval):
		}
	}
}

// maxObituaries is how many ended sessions are remembered.
const maxObituaries = 4096

// obituaries tell owners why their recent sessions ended.
type obituaries struct {
	byID  map[string]obituary
	order []string
}

type obituary struct {
	owner  Principal
	reason error
}

func (o *obituaries) add(id string, entry obituary) {
	if o.byID == nil {
		o.byID = map[string]obituary{}
	}
	if len(o.order) == maxObituaries {
		delete(o.byID, o.order[0])
		o.order = o.order[1:]
	}
	o.byID[id] = entry
	o.order = append(o.order, id)
}

// explain words the absence of a session. To anyone but its owner, it never existed.
func (o *obituaries) explain(asker Principal, id string) error {
	if entry, ok := o.byID[id]; ok && entry.owner == asker {
		return endedError(id, entry.reason)
	}
	return fmt.Errorf("no such session %.64q; open a new one", id)
}

func endedError(id string, reason error) error {
	return fmt.Errorf("session %s has ended: %w; open a new one", id, reason)
}
