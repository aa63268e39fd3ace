package supervisor

import (
	"errors"
	"time"
)

// EventKind is what happened to a session.
type EventKind string

// The kinds of event.
const (
	Opened  EventKind = "opened"
	Adopted EventKind = "adopted"
	Refused EventKind = "refused"
	Ended   EventKind = "ended"
)

// Cause is one of the few words below, and so fit to label a metric.
type Cause string

// Where an Opened session's sandbox came from.
const (
	FromPool  Cause = "pool"
	FromStart Cause = "start"
)

// Why an open was Refused.
const (
	ServerFull Cause = "server_full"
	OverQuota  Cause = "quota"
	NoMemory   Cause = "memory"
	Draining   Cause = "draining"
	NotReady   Cause = "not_ready"
)

// Why a session Ended.
const (
	Closed      Cause = "closed"
	Idle        Cause = "idle"
	Expired     Cause = "expired"
	OutOfMemory Cause = "out_of_memory"
	OutOfDisk   Cause = "out_of_disk"
	Shutdown    Cause = "shutdown"
	Lost        Cause = "lost"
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

// Usage is what a session's sandbox has taken. What the host does not count is zero.
type Usage struct {
	CPU time.Duration
	// PeakMemory is in bytes, and includes files.
	PeakMemory                 int64
	MemoryKills, EgressDenials int
}

// Stats is the state of a Supervisor at one moment.
type Stats struct {
	Sessions, MaxSessions int
	// Spares are the sandboxes on offer, of PoolSize places.
	Spares, PoolSize int
	// MemoryKills and EgressDenials are totals over all sessions, ended ones too.
	MemoryKills, EgressDenials int
	// MemoryAvailable is what the host has left for sessions, in bytes.
	MemoryAvailable int64
}

// ErrNoRoom matches the errors of opens that another server might grant.
var ErrNoRoom = errors.New("the server has no room")

// causedError gives an error a Cause.
type causedError struct {
	error
	cause Cause
}

func because(cause Cause, err error) error { return causedError{err, cause} }

func (e causedError) Unwrap() error { return e.error }

func (e causedError) Is(target error) bool {
	switch e.cause {
	case ServerFull, NoMemory, Draining, NotReady, Shutdown:
		return target == ErrNoRoom
	default:
		return false
	}
}

// causeOf returns "" for an error that has none.
func causeOf(err error) Cause {
	caused, _ := errors.AsType[causedError](err)
	return caused.cause
}
