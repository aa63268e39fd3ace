package supervisor

import "errors"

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
