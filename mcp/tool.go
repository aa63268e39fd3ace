package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/internal/args"
	"loombox/supervisor"
)

// An Outcome is how a call ended, as the log, the metrics and the audit log tell it.
type Outcome string

const (
	outcomeOK        Outcome = "ok"
	outcomeInvalid   Outcome = "invalid" // the arguments did not decode
	outcomeError     Outcome = "error"
	outcomeCancelled Outcome = "cancelled"
	outcomeExit      Outcome = "nonzero_exit"
	// OutcomeTimeout is a command that was killed at its timeout.
	OutcomeTimeout Outcome = "timeout"
)

// failure is the outcome of a call under ctx that returned an error.
func failure(ctx context.Context) Outcome {
	if ctx.Err() != nil {
		return outcomeCancelled
	}
	return outcomeError
}

// A call is one use of a tool. The tool fills in what the log and the observers are told.
type call struct {
	caller
	session string
	outcome Outcome // anything but outcomeOK sets isError
	detail  Detail
	events  *eventStream // nil unless the caller asked for progress

	arguments any    // as they came
	servedBy  string // the other node that ran the call, and so recorded it
}

// A result is a tool's structuredContent, and can put itself as the one text
// block. Each stands alone, because some clients show only one of the two.
type result interface{ text() string }

// A pictorial result may give another block in place of its text; nil keeps the text.
type pictorial interface{ content() mcpgo.Content }

// A tool takes arguments A and answers R; its schemas come from those types.
type tool[A any, R result] struct {
	name, title, description          string
	readOnly, destructive, idempotent bool
	// openWorld is whether it can lead to traffic with other hosts.
	openWorld bool

	run func(context.Context, *call, A) (R, error)
}

func (t tool[A, R]) bind(s *Server) mcpserver.ServerTool {
	decoder := args.NewDecoder[A]()
	answer := func(ctx context.Context, c *call, short *shortcut) *mcpgo.CallToolResult {
		a, err := decoder.Decode(c.arguments)
		if err != nil {
			c.outcome = outcomeInvalid
			return mcpgo.NewToolResultError(err.Error())
		}
		if s.cluster != nil {
			if reply := s.forwardToOwner(ctx, c, t.name); reply != nil {
				return reply
			}
		}
		r, err := t.run(ctx, c, a)
		if err != nil {
			c.outcome = failure(ctx)
			reply := mcpgo.NewToolResultError(err.Error())
			if c.forwarded && errors.Is(err, supervisor.ErrNoRoom) {
				reply.Meta = mcpgo.NewMetaFromMap(map[string]any{declinedKey: true})
			}
			return reply
		}
		if large, ok := any(&r).(bulky); ok && short != nil {
			short.setAside(large.bulk())
		}
		reply := mcpgo.NewToolResultStructured(r, r.text())
		if p, ok := any(&r).(pictorial); ok {
			if block := p.content(); block != nil {
				reply.Content = []mcpgo.Content{block}
			}
		}
		reply.IsError = c.outcome != outcomeOK
		return reply
	}
	return mcpserver.ServerTool{
		Tool: mcpgo.Tool{
			Name:            t.name,
			Description:     t.description,
			RawInputSchema:  decoder.Schema(),
			RawOutputSchema: args.ResultSchema[R](),
			Annotations: mcpgo.ToolAnnotation{
				Title:           t.title,
				ReadOnlyHint:    &t.readOnly,
				DestructiveHint: &t.destructive,
				IdempotentHint:  &t.idempotent,
				OpenWorldHint:   &t.openWorld,
			},
		},
		Handler: func(derived context.Context, request mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			start := time.Now()
			ctx := derived.Value(requestKey{}).(context.Context)
			c := call{caller: callerOf(ctx), outcome: outcomeOK, arguments: request.Params.Arguments}
			short, _ := ctx.Value(shortcutKey{}).(*shortcut)
			if short != nil {
				if short.arguments != nil {
					c.arguments = short.arguments
				}
				var done func()
				ctx, done = short.calls.track(ctx, short.key)
				defer done()
				c.events = short.events
			}
			reply := answer(ctx, &c, short)
			took := time.Since(start)
			record := func() {
				if c.servedBy != "" {
					s.logForwarded(t.name, &c, took)
					return
				}
				s.cfg.called(t.name, &c, took)
				s.cfg.Log.LogAttrs(ctx, slog.LevelInfo, "call",
					slog.String("tool", t.name),
					slog.String("principal", c.who.Name),
					slog.String("tenant", c.who.Tenant),
					slog.String("run", c.run),
					slog.String("session", c.session),
					slog.String("outcome", string(c.outcome)),
					slog.Float64("duration_ms", milliseconds(took)))
			}
			if short != nil {
				short.log = record
			} else {
				record()
			}
			return reply, nil
		},
	}
}

// jsonText is the text of results that programs parse.
func jsonText(r result) string {
	data, err := json.Marshal(r)
	if err != nil {
		panic(err) // results hold only strings, booleans and finite numbers
	}
	return string(data)
}

// orCeiling gives the ceiling in place of zero and of anything above it.
func orCeiling(asked, ceiling int) int {
	if asked == 0 {
		return ceiling
	}
	return min(asked, ceiling)
}
