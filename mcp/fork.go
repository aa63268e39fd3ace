package mcp

import (
	"context"

	mcpserver "github.com/mark3labs/mcp-go/server"
)

type forkArgs struct {
	SessionID string `json:"session_id" max:"128"`
}

func (s *Server) forkTool() mcpserver.ServerTool {
	return tool[forkArgs, openResult]{
		name:  "sandbox_fork",
		title: "Fork a sandbox",
		description: "Open a new session with the same limits and network and a copy of /work, to try changes side by side. " +
			"Processes are not copied, and the copy is never durable.",
		openWorld: s.cfg.Egress,
		run:       s.fork,
	}.bind(s)
}

func (s *Server) fork(ctx context.Context, c *call, a forkArgs) (openResult, error) {
	c.session = a.SessionID
	info, err := s.sessions.Fork(ctx, c.who, a.SessionID)
	if err != nil {
		return openResult{}, err
	}
	c.detail.Granted = &info
	return s.opened(info), nil
}
