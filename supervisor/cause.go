package supervisor

import "errors"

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

// Causes lists those that an event of this kind may have.
func (k EventKind) Causes() []Cause {
	switch k {
	case Opened:
		return []Cause{FromPool, FromStart}
	case Refused:
		return []Cause{ServerFull, OverQuota, NoMemory, Draining, NotReady}
	case Ended:
		return []Cause{Closed, Idle, Expired, OutOfMemory, OutOfDisk, Shutdown, Lost}
	default:
		return nil
	}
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
