package supervisor

// Stats returns the present figures.
func (s *Supervisor) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Sessions: len(s.sessions), MaxSessions: s.config.MaxSessions}
}
