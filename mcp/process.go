package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	mcpserver "github.com/mark3labs/mcp-go/server"
	"golang.org/x/sys/unix"

	"loombox/mcp/internal/clip"
	"loombox/supervisor"
)

const (
	answerPatience = 2 * time.Second        // for a process to react to input or a signal
	answerPause    = 150 * time.Millisecond // a silence this long ends its answer
	endOfInput     = "\x04"                 // Ctrl-D
	maxSignal      = 64
)

type processArgs struct {
	SessionID      string  `json:"session_id" max:"128"`
	Action         string  `json:"action" enum:"list,output,input,wait,kill"`
	ProcessID      string  `json:"process_id,omitempty" max:"128"`
	Offset         *int64  `json:"offset,omitempty" doc:"Pass the last next_offset to get only new output."`
	Text           string  `json:"text,omitempty" doc:"For input; end a line with \\n. A final \\u0004 closes stdin."`
	Signal         string  `json:"signal,omitempty" max:"16" number:"ok" doc:"For kill: KILL (default), TERM, INT..."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" doc:"How long to wait. Default: wait 30, input 2, output 0."`
}

// A processResult is either a list or the state and output of one process.
type processResult struct {
	Processes    []listedProcess `json:"processes,omitzero"`
	Running      *bool           `json:"running,omitempty"`
	ExitCode     *int            `json:"exit_code,omitempty" doc:"Absent while it runs; 128+n after signal n."`
	TimedOut     bool            `json:"timed_out,omitempty"`
	OutOfMemory  bool            `json:"out_of_memory,omitempty"`
	Output       *string         `json:"output,omitempty" doc:"stdout and stderr, interleaved."`
	NextOffset   *int64          `json:"next_offset,omitempty"`
	DroppedBytes int64           `json:"dropped_bytes,omitempty" doc:"Output before this that the buffer no longer holds."`
	More         bool            `json:"more,omitempty" doc:"The page is full: read on from next_offset."`
}

type listedProcess struct {
	ProcessID string `json:"process_id"`
	Command   string `json:"command"`
	StartedAt string `json:"started_at"`
	Running   bool   `json:"running"`
	ExitCode  *int   `json:"exit_code,omitempty"`
}

func (r processResult) text() string { return jsonText(r) }

func (s *Server) processTool() mcpserver.ServerTool {
	return tool[processArgs, processResult]{
		name:  "sandbox_process",
		title: "Manage background processes",
		description: "Manage what sandbox_exec started with background: list them, read output, send input to stdin " +
			"and get the output that follows (a REPL: `python3 -i`), wait for the exit, or kill the process tree.",
		destructive: true,
		openWorld:   s.cfg.Egress,
		run:         s.process,
	}.bind(s)
}

func (s *Server) process(ctx context.Context, c *call, a processArgs) (processResult, error) {
	c.session, c.detail.Action, c.detail.Process = a.SessionID, a.Action, a.ProcessID
	switch {
	case a.Text != "" && a.Action != "input":
		return processResult{}, errors.New(`argument "text" goes only with the action input`)
	case a.Signal != "" && a.Action != "kill":
		return processResult{}, errors.New(`argument "signal" goes only with the action kill`)
	case a.Action == "list":
		return s.listProcesses(c.who, a.SessionID)
	case a.ProcessID == "":
		return processResult{}, fmt.Errorf(`argument "process_id" is required for %s; the action list shows the ids`, a.Action)
	}
	p := remoteProcess{s.sessions, c.who, a.SessionID, a.ProcessID, max(s.cfg.MaxOutputBytes, utf8.UTFMax)}
	var (
		offset   int64
		patience time.Duration
		page     supervisor.Page
		err      error
	)
	if a.Offset != nil {
		offset = *a.Offset
	}
	if a.TimeoutSeconds > 0 {
		patience = timeoutOf(a.TimeoutSeconds)
	}
	switch a.Action {
	case "output":
		page, err = p.read(ctx, offset, patience)
	case "input":
		page, err = p.converse(ctx, a.Text, a.Offset, cmp.Or(patience, answerPatience))
	case "wait":
		page, err = p.wait(ctx, offset, cmp.Or(patience, defaultTimeout))
	case "kill":
		if err = p.signal(cmp.Or(a.Signal, "KILL")); err == nil {
			page, err = p.wait(ctx, offset, cmp.Or(patience, answerPatience))
		}
	}
	if err != nil {
		return processResult{}, err
	}
	if !page.Running {
		c.detail.Exit = &page.Exit
	}
	return newProcessResult(page, p.pageBytes), nil
}

func (s *Server) listProcesses(who supervisor.Principal, session string) (processResult, error) {
	processes, err := s.sessions.Processes(who, session)
	list := make([]listedProcess, len(processes))
	for i, p := range processes {
		list[i] = listedProcess{p.ID, p.Command, p.Started.UTC().Format(time.RFC3339), p.Running, exitCodeOf(p)}
	}
	return processResult{Processes: list}, err
}

func exitCodeOf(p supervisor.Process) *int {
	if p.Running {
		return nil
	}
	return &p.Exit.Code
}

func newProcessResult(page supervisor.Page, limit int) processResult {
	output, full := page.Output, len(page.Output) >= limit
	if page.Running || full { // the next page has the whole character
		output = clip.WholeEnd(output)
	}
	return processResult{
		Running:      &page.Running,
		ExitCode:     exitCodeOf(page.Process),
		TimedOut:     page.Exit.TimedOut,
		OutOfMemory:  page.Exit.MemoryKills > 0,
		Output:       new(strings.ToValidUTF8(string(output), "\uFFFD")),
		NextOffset:   new(page.Next - int64(len(page.Output)-len(output))),
		DroppedBytes: page.Dropped,
		More:         full,
	}
}

// A remoteProcess is one background process, as one caller reaches it.
type remoteProcess struct {
	sessions    *supervisor.Supervisor
	who         supervisor.Principal
	session, id string
	pageBytes   int
}

func (p remoteProcess) read(ctx context.Context, offset int64, patience time.Duration) (supervisor.Page, error) {
	return p.sessions.ReadProcess(ctx, p.who, p.session, p.id, offset, p.pageBytes, patience)
}

func (p remoteProcess) wait(ctx context.Context, offset int64, patience time.Duration) (supervisor.Page, error) {
	if err := p.sessions.WaitProcess(ctx, p.who, p.session, p.id, patience); err != nil {
		return supervisor.Page{}, err
	}
	return p.read(ctx, offset, 0)
}

// converse writes text and waits until the answer pauses. The page starts at
// offset, or else with the answer.
func (p remoteProcess) converse(ctx context.Context, text string, offset *int64, patience time.Duration) (supervisor.Page, error) {
	if text == "" {
		return supervisor.Page{}, errors.New(`argument "text" is required for input; "\n" is an empty line, and "\u0004" closes stdin`)
	}
	before, err := p.sessions.ReadProcess(ctx, p.who, p.session, p.id, 0, math.MaxInt32, 0)
	if err != nil {
		return supervisor.Page{}, err
	}
	text, eof := strings.CutSuffix(text, endOfInput)
	if err := p.sessions.WriteProcess(ctx, p.who, p.session, p.id, text, eof); err != nil {
		return supervisor.Page{}, err
	}
	deadline := time.Now().Add(patience)
	for seen := before.Next; patience > 0; patience = min(answerPause, time.Until(deadline)) {
		page, err := p.read(ctx, seen, patience)
		if err != nil {
			return supervisor.Page{}, err
		}
		if seen = page.Next; len(page.Output) == 0 || seen-before.Next >= int64(p.pageBytes) {
			break
		}
	}
	return p.read(ctx, *cmp.Or(offset, &before.Next), 0)
}

func (p remoteProcess) signal(name string) error {
	number := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG"))
	if n, err := strconv.Atoi(name); err == nil {
		number = syscall.Signal(n)
	}
	if number < 1 || number > maxSignal {
		return fmt.Errorf("unknown signal %q; give a name such as TERM, INT or KILL, or a number from 1 to %d", name, maxSignal)
	}
	return p.sessions.SignalProcess(p.who, p.session, p.id, int(number))
}
