package supervisor

import (
	"fmt"

	"loombox/supervisor/cgroup"
)

// A slot is a session's place under the caps, and its hold on memory, a workspace
// and an alias. It lasts from before the sandbox starts until the sandbox is gone.
type slot struct {
	id        string
	owner     Principal
	memMB     int
	workspace string
	alias     string
	// fillMB is the memory that it is about to take, and zero once it is whole.
	fillMB int
	// leaving is whether its session has ended, and it is about to be freed.
	leaving bool
}

// takeSlot waits for slots that are about to be freed, and for no others.
func (s *Supervisor) takeSlot(want *slot) error {
	for {
		memory := s.host.Memory()
		s.mu.Lock()
		err := s.refusal(want, memory, true)
		if err == nil {
			s.hold(want)
			s.mu.Unlock()
			return nil
		}
		s.expireAll()
		hopeless := s.refusal(want, memory, false)
		if hopeless == nil {
			s.freed.Wait()
		}
		s.mu.Unlock()
		if hopeless != nil {
			return hopeless
		}
	}
}

// hold takes a slot whatever the caps. The caller holds the mutex.
func (s *Supervisor) hold(taken *slot) {
	s.slots[taken] = struct{}{}
	s.tasks.Add(1)
}

// refusal says why there is no room for want. The caller holds the mutex.
func (s *Supervisor) refusal(want *slot, memory cgroup.Memory, countLeaving bool) error {
	if isClosed(s.stopping) {
		return errShuttingDown
	}
	if s.draining.Load() {
		return errDraining
	}
	var all, owned int
	asked := demand{wantMB: want.memMB, fillMB: want.fillMB}
	for held := range s.slots {
		if held.leaving && !countLeaving {
			continue
		}
		if want.alias != "" && held.alias == want.alias {
			return fmt.Errorf("the alias %s is in use; choose another", want.alias)
		}
		asked.heldMB += held.memMB
		asked.comingMB += held.fillMB
		if all++; held.owner != want.owner {
			continue
		}
		if owned++; want.workspace != "" && held.workspace == want.workspace {
			return fmt.Errorf("the workspace %s is in use by session %s; use that session, or close it first", want.workspace, held.id)
		}
	}
	if most := s.config.MaxSessionsPerPrincipal; most > 0 && owned >= most {
		return because(OverQuota, fmt.Errorf("you are at your limit of %d sessions; close one first", most))
	}
	if all >= s.config.MaxSessions {
		return because(ServerFull, fmt.Errorf("the server is at its limit of %d sessions; close one, or try again later", s.config.MaxSessions))
	}
	return admit(memory, asked, s.config.ReserveMemory)
}

func (s *Supervisor) freeSlot(held *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.slots, held)
	s.freed.Broadcast()
	s.tasks.Done()
}

// stuckSlot stops opens from waiting for a sandbox that could not be removed.
func (s *Supervisor) stuckSlot(held *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held.leaving = false
	s.freed.Broadcast()
}
