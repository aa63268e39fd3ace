package supervisor

import (
	"context"
	"errors"
	"time"
)

var errDraining = because(Draining, errors.New("the server is about to stop and opens no more sessions; try again later"))

// Drain refuses opens from now on, and waits until Shutdown would cut nothing
// short: for the sessions to end or, if they outlive it, for their calls to.
func (s *Supervisor) Drain(ctx context.Context) {
	s.draining.Store(true)
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for !s.drained() {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (s *Supervisor) drained() bool {
	if s.config.LiveRestore {
		ended := s.traffic.ended.Load()
		return s.traffic.begun.Load() == ended
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireAll()
	return len(s.slots) == 0
}
