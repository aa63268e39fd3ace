package mcp

import (
	"context"
	"fmt"
	"strings"
	"time"

	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/internal/clip"
	"loombox/supervisor"
)

const (
	defaultTimeout = 30 * time.Second
	maxTimeout     = 5 * time.Minute
)

type execArgs struct {
	SessionID      string  `json:"session_id" max:"128"`
	Command        string  `json:"command" doc:"A bash script; it may have many lines."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" doc:"Default 30, at most 300. Then the command and its children are killed."`
	MaxOutputBytes int     `json:"max_output_bytes,omitempty" doc:"Longer output keeps its head and tail."`
}

type execResult struct {
	Output      string   `json:"output" doc:"stdout and stderr, interleaved."`
	ExitCode    int      `json:"exit_code" doc:"128+n after signal n."`
	TimedOut    bool     `json:"timed_out"`
	Truncated   bool     `json:"truncated"`
	OutOfMemory bool     `json:"out_of_memory"`
	OutputBytes int64    `json:"output_bytes" doc:"Size of the whole output."`
	Notes       []string `json:"notes,omitempty" doc:"What went wrong, in words."`
}

func (r *execResult) bulk() *string { return &r.Output }

func (r execResult) text() string {
	if len(r.Notes) == 0 {
		return r.Output
	}
	return r.Output + "\n[" + strings.Join(r.Notes, "]\n[") + "]"
}

func (s *Server) execTool() mcpserver.ServerTool {
	return tool[execArgs, execResult]{
		name:  "sandbox_exec",
		title: "Run a command",
		description: "Run a command in a session and get stdout and stderr together; a failure ends with [exit: N]. " +
			"Each call is a fresh bash in /work with empty stdin: files persist, but cd and variables do not. " +
			"Start a server with `cmd >log 2>&1 &` and it keeps running.",
		destructive: true,
		openWorld:   s.cfg.Egress,
		run:         s.exec,
	}.bind(s.cfg.Log)
}

func (s *Server) exec(ctx context.Context, c *call, a execArgs) (execResult, error) {
	c.session = a.SessionID
	timeout, limit := timeoutOf(a.TimeoutSeconds), orCeiling(a.MaxOutputBytes, s.cfg.MaxOutputBytes)
	output := clip.NewBuffer(limit)
	exit, err := s.sessions.Exec(ctx, c.who, a.SessionID, supervisor.Command{Script: a.Command, Timeout: timeout, Output: output})
	switch {
	case err != nil && output.Total() > 0:
		return execResult{}, fmt.Errorf("%s\n[%w]", output, err)
	case err != nil:
		return execResult{}, err
	case exit.TimedOut:
		c.outcome = outcomeTimeout
	case exit.Code != 0:
		c.outcome = outcomeExit
	}
	return newExecResult(output, limit, exit, timeout), nil
}

func timeoutOf(seconds float64) time.Duration {
	if seconds == 0 {
		return defaultTimeout
	}
	timeout := time.Duration(min(seconds, maxTimeout.Seconds()) * float64(time.Second))
	return max(timeout.Round(time.Millisecond), time.Millisecond)
}

func newExecResult(output *clip.Buffer, limit int, exit supervisor.Exit, timeout time.Duration) execResult {
	r := execResult{
		Output:      output.String(),
		ExitCode:    exit.Code,
		TimedOut:    exit.TimedOut,
		Truncated:   output.Truncated(),
		OutOfMemory: exit.MemoryKills > 0,
		OutputBytes: output.Total(),
	}
	// Programs depend on these texts and on their order.
	if r.Truncated {
		r.Notes = append(r.Notes, fmt.Sprintf("output truncated at %d bytes", limit))
	}
	if r.OutOfMemory {
		r.Notes = append(r.Notes, fmt.Sprintf("out of memory: %d process(es) killed at the session's limit of %d MB; "+
			"use less, or open a session with a larger mem_mb", exit.MemoryKills, exit.MemMB))
	}
	r.Notes = append(r.Notes, exit.Denied...)
	if r.TimedOut {
		r.Notes = append(r.Notes, fmt.Sprintf("timed out after %s", timeout))
	} else if r.ExitCode != 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("exit: %d", r.ExitCode))
	}
	return r
}
