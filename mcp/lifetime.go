package mcp

import (
	"context"
	"fmt"
	"strings"

	mcpserver "github.com/mark3labs/mcp-go/server"
)

type touchArgs struct {
	SessionID string `json:"session_id" max:"128"`
}

type touchResult struct {
	SessionID string `json:"session_id"`
	ExpiresAt string `json:"expires_at"`
}

func (r touchResult) text() string {
	return fmt.Sprintf("touched %s (expires at %s)", r.SessionID, r.ExpiresAt)
}

func (s *Server) touchTool() mcpserver.ServerTool {
	return tool[touchArgs, touchResult]{
		name:        "sandbox_touch",
		title:       "Keep a sandbox open",
		description: "Reset a session's idle timer during a long pause. Every other call on the session does so too. Its greatest age stays the same.",
		idempotent:  true,
		run:         s.touch,
	}.bind(s)
}

func (s *Server) touch(_ context.Context, c *call, a touchArgs) (touchResult, error) {
	c.session = a.SessionID
	info, err := s.sessions.Touch(c.who, a.SessionID)
	return touchResult{SessionID: info.ID, ExpiresAt: timestamp(info.Expires)}, err
}

type closeRunArgs struct {
	RootRunID string `json:"root_run_id" max:"256" doc:"The X-Loom-Root-Run header that the sessions were opened with."`
}

type closeRunResult struct {
	RootRunID  string   `json:"root_run_id"`
	Closed     int      `json:"closed"`
	Unanswered []string `json:"unanswered_nodes,omitempty" doc:"Nodes that did not answer. Their sessions may still be open."`
}

func (r closeRunResult) text() string {
	text := fmt.Sprintf("closed %d session(s) for run %s", r.Closed, r.RootRunID)
	if len(r.Unanswered) > 0 {
		text += fmt.Sprintf("\n[node(s) %s did not answer; sessions there may still be open]", strings.Join(r.Unanswered, ", "))
	}
	return text
}

func (s *Server) closeRunTool() mcpserver.ServerTool {
	return tool[closeRunArgs, closeRunResult]{
		name:        closeRunName,
		title:       "Close a run's sandboxes",
		description: "Close all of your sessions that one run opened, as sandbox_close does.",
		destructive: true,
		idempotent:  true,
		run:         s.closeRunEverywhere,
	}.bind(s)
}

func (s *Server) closeRun(c *call, a closeRunArgs) (closeRunResult, error) {
	closed, err := s.sessions.CloseRun(c.who, a.RootRunID)
	c.detail.ClosedRun, c.detail.Closed = a.RootRunID, &closed
	return closeRunResult{RootRunID: a.RootRunID, Closed: closed}, err
}
