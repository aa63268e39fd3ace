package mcp

import (
	"context"
	"slices"
	"time"

	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/spec"
	"loombox/supervisor"
)

// The tools that one node calls on another by name.
const (
	openName     = "sandbox_open"
	execName     = "sandbox_exec"
	listName     = "sandbox_list"
	closeRunName = "sandbox_close_run"
)

type openArgs struct {
	Network   string  `json:"network,omitempty" enum:"none,egress" doc:"Default none. The reply says what was granted."`
	TmpfsMB   int     `json:"tmpfs_mb,omitempty" doc:"Size of /work in MiB. Its files count as memory."`
	CPU       float64 `json:"cpu,omitempty" doc:"CPU cores."`
	MemMB     int     `json:"mem_mb,omitempty" doc:"Memory in MiB."`
	Pids      int     `json:"pids,omitempty" doc:"Most processes and threads."`
	Workspace string  `json:"workspace,omitempty" doc:"Name of a durable workspace, if the server has them: /work is then kept for the next session with this name. Lower-case letters, digits, _ and -."`
	Expose    string  `json:"expose,omitempty" doc:"Host alias for the session's servers: a DNS label that no other session has."`
}

type openResult struct {
	SessionID     string      `json:"session_id"`
	WorkspacePath string      `json:"workspace_path"`
	Network       string      `json:"network"`
	ExpiresAt     string      `json:"expires_at"`
	Workspace     string      `json:"workspace,omitempty"`
	Persistent    bool        `json:"persistent,omitempty" doc:"/work outlives the session."`
	Exposed       bool        `json:"exposed,omitempty"`
	ExposedHost   string      `json:"exposed_host,omitempty" doc:"Host name of the session's servers."`
	Runtime       string      `json:"runtime"`
	Limits        spec.Limits `json:"limits"`
	Warnings      []string    `json:"warnings" doc:"What was asked for and not granted."`
}

func (r openResult) text() string { return jsonText(r) }

func (s *Server) openTool() mcpserver.ServerTool {
	return tool[openArgs, openResult]{
		name:  openName,
		title: "Open a sandbox",
		description: "Open an isolated Linux sandbox and get its session_id. It has an empty, writable /work, a read-only system " +
			"and no root. " + s.cfg.describeNetwork() +
			" Files and background processes last until the session is closed, sits idle too long, or reaches expires_at. " +
			"Omit the limits to get the defaults; the reply says what was granted.",
		openWorld: s.cfg.Egress || s.cfg.Expose != nil,
		run:       s.open,
	}.bind(s)
}

func (s *Server) open(ctx context.Context, c *call, a openArgs) (openResult, error) {
	if s.cluster != nil {
		return s.openInCluster(ctx, c, a)
	}
	return s.openHere(ctx, c, a)
}

func (s *Server) openHere(ctx context.Context, c *call, a openArgs) (openResult, error) {
	env, err := s.cfg.Env.variables(c.header)
	if err != nil {
		return openResult{}, err
	}
	alias, err := s.cfg.alias(a.Expose)
	if err != nil {
		return openResult{}, err
	}
	info, err := s.sessions.Open(ctx, c.who, supervisor.OpenRequest{
		Limits:    spec.Limits{CPU: a.CPU, MemMB: a.MemMB, TmpfsMB: a.TmpfsMB, Pids: a.Pids},
		Run:       c.run,
		Env:       env,
		Workspace: a.Workspace,
		Egress:    a.Network == networkEgress,
		Alias:     alias,
	})
	if err != nil {
		return openResult{}, err
	}
	c.session, c.detail.Granted = info.ID, &info
	if a.Expose != "" && s.cfg.Expose == nil {
		info.Warnings = append(slices.Clip(info.Warnings), "expose is not available on this server: servers in the session can be reached only from inside it")
	}
	return s.opened(info), nil
}

func (s *Server) opened(info supervisor.Info) openResult {
	return openResult{
		SessionID:     info.ID,
		WorkspacePath: spec.WorkDir,
		Network:       networkOf(info),
		ExpiresAt:     timestamp(info.Expires),
		Workspace:     info.Workspace,
		Persistent:    info.Workspace != "",
		Exposed:       info.Alias != "",
		ExposedHost:   s.cfg.exposedHost(info),
		Runtime:       info.Runtime,
		Limits:        info.Limits,
		Warnings:      append([]string{}, info.Warnings...),
	}
}

type closeArgs struct {
	SessionID string `json:"session_id" max:"128"`
}

type closeResult struct {
	SessionID string `json:"session_id"`
	Closed    bool   `json:"closed" doc:"False if there was no such session."`
}

func (r closeResult) text() string {
	if !r.Closed {
		return "no such session (already closed?)"
	}
	return "closed " + r.SessionID
}

func (s *Server) closeTool() mcpserver.ServerTool {
	return tool[closeArgs, closeResult]{
		name:        "sandbox_close",
		title:       "Close a sandbox",
		description: "Close a session: its processes are killed and its files are deleted, except those of a durable workspace. Read what you need first.",
		destructive: true,
		idempotent:  true,
		run:         s.close,
	}.bind(s)
}

func (s *Server) close(_ context.Context, c *call, a closeArgs) (closeResult, error) {
	c.session = a.SessionID
	found, err := s.sessions.Close(c.who, a.SessionID)
	if c.detail.Closed = new(0); found {
		*c.detail.Closed = 1
	}
	return closeResult{SessionID: a.SessionID, Closed: found}, err
}

type listResult struct {
	Sessions   []listedSession `json:"sessions"`
	Unanswered []string        `json:"unanswered_nodes,omitempty" doc:"Nodes that did not answer. Their sessions are missing from the list."`
}

type listedSession struct {
	SessionID   string `json:"session_id"`
	Network     string `json:"network"`
	CreatedAt   string `json:"created_at"`
	LastUsed    string `json:"last_used"`
	ExpiresAt   string `json:"expires_at"`
	Workspace   string `json:"workspace,omitempty"`
	Exposed     bool   `json:"exposed,omitempty"`
	ExposedHost string `json:"exposed_host,omitempty"`
}

func (r listResult) text() string { return jsonText(r) }

func (s *Server) listTool() mcpserver.ServerTool {
	return tool[struct{}, listResult]{
		name:        listName,
		title:       "List sandboxes",
		description: "List your open sessions.",
		readOnly:    true,
		idempotent:  true,
		run:         s.listEverywhere,
	}.bind(s)
}

func (s *Server) list(c *call) listResult {
	sessions := []listedSession{}
	for _, info := range s.sessions.List(c.who) {
		sessions = append(sessions, listedSession{
			SessionID:   info.ID,
			Network:     networkOf(info),
			CreatedAt:   timestamp(info.Created),
			LastUsed:    timestamp(info.LastUsed),
			ExpiresAt:   timestamp(info.Expires),
			Workspace:   info.Workspace,
			Exposed:     s.cfg.exposedHost(info) != "",
			ExposedHost: s.cfg.exposedHost(info),
		})
	}
	return listResult{Sessions: sessions}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
