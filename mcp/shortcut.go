package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/internal/gate"
	"loombox/mcp/internal/lift"
)

const (
	minBulkBytes   = 256      // below this a placeholder saves nothing
	maxJoinedBytes = 64 << 10 // up to this a copy is cheaper than more writes
)

// classicRevisions ask nothing of a stateless transport but to pass a call on.
var classicRevisions = []string{"", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"}

// A shortcut carries one call's large values around mcp-go, which would parse
// or encode each of them many times. mcp-go still judges the message and shapes
// the reply. Progress and cancellation go this way too.
type shortcut struct {
	arguments         map[string]any // nil leaves them to mcp-go
	calls             *inFlight
	key               callKey
	events            *eventStream
	bulk, placeholder string
	log               func() // run after the reply, so that the caller does not wait for it
}

type shortcutKey struct{}

// A bulky result has one string that may be large.
type bulky interface{ bulk() *string }

// setAside swaps a large string for a placeholder that no caller can guess.
func (c *shortcut) setAside(text *string) {
	if len(*text) >= minBulkBytes {
		c.bulk, c.placeholder = *text, rand.Text()
		*text = c.placeholder
	}
}

// splice returns the parts of reply with the bulk, encoded once, in place of
// each placeholder.
func (c *shortcut) splice(reply []byte) [][]byte {
	if c.placeholder == "" {
		return [][]byte{reply}
	}
	// Its one error is for bytes that are not UTF-8, which it replaces as encoding/json does.
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(c.bulk)+len(c.bulk)/8), c.bulk)
	var parts [][]byte
	for part := range bytes.SplitSeq(reply, []byte(c.placeholder)) {
		parts = append(parts, quoted[1:len(quoted)-1], part)
	}
	return parts[1:]
}

func (s *Server) serveCall(w http.ResponseWriter, r *http.Request, call lift.Call, head heading, key callKey) {
	short := shortcut{
		arguments: call.Arguments, calls: &s.calls, key: key, log: func() {},
		events: newEventStream(w, r, head.Params.Meta.ProgressToken),
	}
	defer func() { short.log() }()
	r = r.WithContext(context.WithValue(r.Context(), shortcutKey{}, &short))

	reply := bufferedReply{header: w.Header(), status: http.StatusOK}
	if !call.HasMeta && r.Header.Get("Content-Type") == "application/json" &&
		slices.Contains(classicRevisions, r.Header.Get(mcpserver.HeaderKeyProtocolVersion)) {
		// The transport would add only a goroutine, for notifications that no tool sends through it.
		response := s.protocol.HandleMessage(toolContext(r), call.Envelope)
		if r.Context().Err() != nil {
			return
		}
		reply.header.Set("Content-Type", "application/json")
		if err := json.NewEncoder(&reply).Encode(response); err != nil {
			s.cfg.Log.Error("encoding a reply", "error", err)
		}
	} else {
		s.handle(&reply, r, call.Envelope)
	}
	if short.events != nil && short.events.begun {
		if reply.Len() > 0 {
			short.events.send(short.splice(reply.Bytes())...)
		}
		return
	}
	send(gate.Writer{ResponseWriter: w}, reply.status, short.splice(reply.Bytes()))
}

func send(w gate.Writer, status int, parts [][]byte) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if len(parts) > 1 && size <= maxJoinedBytes {
		parts = [][]byte{slices.Concat(parts...)}
	}
	w.Header().Set("Content-Length", strconv.Itoa(size))
	w.WriteHeader(status)
	for _, part := range parts {
		if _, err := w.Write(part); err != nil {
			return // the client has gone
		}
	}
	w.Flush()
}
