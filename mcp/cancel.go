package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	mcpgo "github.com/mark3labs/mcp-go/mcp"

	"loombox/supervisor"
)

const methodCancelled mcpgo.MCPMethod = "notifications/cancelled"

var errCancelled = errors.New("its caller cancelled the call")

// A heading is what the front end itself reads of a message.
type heading struct {
	ID     json.RawMessage
	Method mcpgo.MCPMethod
	Params struct {
		RequestID json.RawMessage
		Meta      struct{ ProgressToken json.RawMessage } `json:"_meta"`
	}
}

// headingOf is empty for a malformed message, which mcp-go will refuse.
func headingOf(message []byte) heading {
	var h heading
	if json.Unmarshal(message, &h) != nil {
		return heading{}
	}
	return h
}

// A callKey is how a cancellation names a call. A request's id alone will not
// do: every client numbers its requests from the same start.
type callKey struct {
	who     supervisor.Principal
	client  string // its Mcp-Session-Id, if any
	request string // the id, as JSON
}

// inFlight holds the calls that can be cancelled. Its zero value is ready.
type inFlight struct {
	mu    sync.Mutex
	calls map[callKey][]*context.CancelCauseFunc
}

// track files a call under key until done is called.
func (f *inFlight) track(ctx context.Context, key callKey) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls == nil {
		f.calls = map[callKey][]*context.CancelCauseFunc{}
	}
	f.calls[key] = append(f.calls[key], &cancel)
	return ctx, func() {
		cancel(nil)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls[key] = slices.DeleteFunc(f.calls[key], func(c *context.CancelCauseFunc) bool { return c == &cancel })
		if len(f.calls[key]) == 0 {
			delete(f.calls, key)
		}
	}
}

func (f *inFlight) count(key callKey) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.calls[key])
}

// cancel ends the call under key. Of several it ends none, since it could be the wrong one.
func (f *inFlight) cancel(key callKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if calls := f.calls[key]; len(calls) == 1 {
		(*calls[0])(errCancelled)
	}
}
