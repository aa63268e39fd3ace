package mcp

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/internal/clip"
	"loombox/supervisor"
)

const (
	defaultTimeout       = 30 * time.Second
	maxTimeout           = 5 * time.Minute
	maxBackgroundTimeout = 365 * 24 * time.Hour // only keeps a Duration from overflowing
)

type execArgs struct {
	SessionID      string            `json:"session_id" max:"128"`
	Command        string            `json:"command" doc:"A bash script; it may have many lines."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" doc:"Default 30, at most 300. Then the command and its children are killed."`
	MaxOutputBytes int               `json:"max_output_bytes,omitempty" doc:"Longer output keeps its head and tail."`
	Cwd            string            `json:"cwd,omitempty" max:"4096" doc:"Default /work."`
	Env            map[string]string `json:"env,omitempty" doc:"Variables for this command."`
	Stdin          string            `json:"stdin,omitempty"`
	Background     bool              `json:"background,omitempty" doc:"Return a process_id for sandbox_process at once; stdin stays open, and there is no default timeout."`
}

type execResult struct {
	Output      string   `json:"output" doc:"stdout and stderr, interleaved."`
	ProcessID   string   `json:"process_id,omitempty" doc:"Of a background command, which has no exit code yet."`
	ExitCode    *int     `json:"exit_code,omitempty" doc:"128+n after signal n."`
	Signal      int      `json:"signal,omitempty" doc:"The signal that ended it."`
	TimedOut    bool     `json:"timed_out"`
	Truncated   bool     `json:"truncated"`
	OutOfMemory bool     `json:"out_of_memory"`
	OutputBytes int64    `json:"output_bytes" doc:"Size of the whole output."`
	WallMS      float64  `json:"wall_ms"`
	CPUMS       float64  `json:"cpu_ms"`
	PeakMemory  int64    `json:"peak_memory_bytes" doc:"Of the largest process."`
	Notes       []string `json:"notes,omitempty" doc:"What went wrong, in words."`
}

func (r *execResult) bulk() *string { return &r.Output }

func (r execResult) text() string {
	if r.ProcessID != "" {
		return fmt.Sprintf(`{"process_id":%q}`, r.ProcessID)
	}
	if len(r.Notes) == 0 {
		return r.Output
	}
	return r.Output + "\n[" + strings.Join(r.Notes, "]\n[") + "]"
}

func (s *Server) execTool() mcpserver.ServerTool {
	return tool[execArgs, execResult]{
		name:  execName,
		title: "Run a command",
		description: "Run a command in a session and get stdout and stderr together; a failure ends with [exit: N]. " +
			"Each call is a fresh bash: files persist, but cd and variables do not. " +
			"Start a server or a REPL with background.",
		destructive: true,
		openWorld:   s.cfg.Egress,
		run:         s.exec,
	}.bind(s)
}

func (s *Server) exec(ctx context.Context, c *call, a execArgs) (execResult, error) {
	c.session, c.detail.Command = a.SessionID, a.Command
	command := supervisor.Command{Script: a.Command, Cwd: a.Cwd}
	for _, name := range slices.Sorted(maps.Keys(a.Env)) {
		if strings.Contains(name, "=") {
			return execResult{}, fmt.Errorf(`argument "env" has the name %.64q; a name cannot hold "="`, name)
		}
		command.Env = append(command.Env, name+"="+a.Env[name])
	}
	if a.Background {
		if a.TimeoutSeconds > 0 {
			command.Timeout = durationOf(a.TimeoutSeconds, maxBackgroundTimeout)
		}
		process, err := s.sessions.StartProcess(c.who, a.SessionID, command, a.Stdin)
		c.detail.Process = process.ID
		return execResult{ProcessID: process.ID}, err
	}

	timeout, limit := timeoutOf(a.TimeoutSeconds), orCeiling(a.MaxOutputBytes, s.cfg.MaxOutputBytes)
	output := clip.NewBuffer(limit)
	command.Timeout, command.Output = timeout, output
	if a.Stdin != "" {
		command.Input = strings.NewReader(a.Stdin)
	}
	if c.events != nil {
		progress, stop := c.events.follow()
		defer stop()
		command.Output = io.MultiWriter(output, progress)
	}
	exit, err := s.sessions.Exec(ctx, c.who, a.SessionID, command)
	c.detail.OutputBytes = new(output.Total())
	switch {
	case err != nil && output.Total() > 0:
		return execResult{}, fmt.Errorf("%s\n[%w]", output, err)
	case err != nil:
		return execResult{}, err
	case exit.TimedOut:
		c.outcome = OutcomeTimeout
	case exit.Code != 0:
		c.outcome = outcomeExit
	}
	c.detail.Exit = &exit
	return newExecResult(output, limit, exit, timeout), nil
}

func timeoutOf(seconds float64) time.Duration {
	if seconds == 0 {
		return defaultTimeout
	}
	return durationOf(seconds, maxTimeout)
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func durationOf(seconds float64, ceiling time.Duration) time.Duration {
	timeout := time.Duration(min(seconds, ceiling.Seconds()) * float64(time.Second))
	return max(timeout.Round(time.Millisecond), time.Millisecond)
}

func newExecResult(output *clip.Buffer, limit int, exit supervisor.Exit, timeout time.Duration) execResult {
	r := execResult{
		Output:      output.String(),
		ExitCode:    &exit.Code,
		Signal:      exit.Signal,
		WallMS:      milliseconds(exit.Wall),
		CPUMS:       milliseconds(exit.CPU),
		PeakMemory:  exit.PeakMemory,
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
	} else if exit.Code != 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("exit: %d", exit.Code))
	}
	return r
}
