package supervisor

import "time"

// EventKind is what happened to a session.
type EventKind string

// The kinds of event.
const (
	Opened  EventKind = "opened"
	Adopted EventKind = "adopted"
	Refused EventKind = "refused"
	Ended   EventKind = "ended"
)

// Event is a step in a session's life.
type Event struct {
	Kind EventKind
	// Cause is empty for Adopted.
	Cause Cause
	// Session is empty for Refused.
	Session string
	Owner   Principal
	Run     string
	// Age and Usage are set for Ended.
	Age   time.Duration
	Usage Usage
}

func (s *Supervisor) tell(event Event) {
	if s.config.OnEvent != nil {
		s.config.OnEvent(event)
	}
}

func (s *Supervisor) tellRefusal(refused *session, err error) {
	cause := causeOf(err)
	if cause == Shutdown {
		cause = Draining
	}
	if cause != "" {
		s.tell(Event{Kind: Refused, Cause: cause, Owner: refused.owner, Run: refused.run})
	}
}

func (s *session) event(kind EventKind, cause Cause) Event {
	return Event{Kind: kind, Cause: cause, Session: s.id, Owner: s.owner, Run: s.run}
}
