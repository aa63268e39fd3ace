package supervisor

import (
	"context"
	"errors"
	"net"
	"time"
)

// ErrNotExposed reports an alias that no session holds.
var ErrNotExposed = errors.New("no session is exposed under this name")

// DialExposed connects to a port on the loopback of the session that holds alias.
// The connection ends with the session. Data in either direction resets the idle
// timer, but a connection that is merely open does not.
func (s *Supervisor) DialExposed(ctx context.Context, alias string, port uint16) (net.Conn, error) {
	session := s.findExposed(alias)
	if session == nil {
		return nil, ErrNotExposed
	}
	conn, err := session.box.Guest.Dial(ctx, port, func() {
		s.storeUse(session)
		s.mu.Lock()
		defer s.mu.Unlock()
		session.info.LastUsed = time.Now()
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (s *Supervisor) findExposed(alias string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		if alias != "" && session.alias == alias && !session.parted && !s.expire(session) {
			return session
		}
	}
	return nil
}
