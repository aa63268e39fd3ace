package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-chi/chi/v5"

	"loombox/mcp/frame"
	"loombox/supervisor"
)

const (
	maxAttachments = 256 // the gate does not count upgraded connections

	attachCommandTimeout = 30 * time.Second
	attachStallTimeout   = 10 * time.Minute // long, because a person may read through a pager
	attachProbeInterval  = 500 * time.Millisecond

	attachAccepted = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + frame.Protocol + "\r\n\r\n"
)

// attachHandler runs one command for as long as its client stays connected.
// Package frame describes the protocol.
func (s *Server) attachHandler() http.HandlerFunc {
	return s.relayed(routeAttach, func(w http.ResponseWriter, r *http.Request) {
		who, id := callerOf(r.Context()).who, chi.URLParam(r, "id")
		arrived, c := time.Now(), call{caller: callerOf(r.Context()), session: id, outcome: outcomeError}
		// The connection may stay long after its command.
		report := sync.OnceFunc(func() { s.cfg.called(routeAttach, &c, time.Since(arrived)) })
		defer report()
		if !strings.EqualFold(r.Header.Get("Upgrade"), frame.Protocol) || r.ContentLength != 0 {
			c.outcome = outcomeInvalid
			w.Header().Set("Upgrade", frame.Protocol)
			http.Error(w, fmt.Sprintf("send the header 'Upgrade: %s' and no body", frame.Protocol), http.StatusUpgradeRequired)
			return
		}
		if _, err := s.sessions.Touch(who, id); errors.Is(err, supervisor.ErrRestarting) {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		if !s.takeAttachment(w) {
			return
		}
		defer s.attachments.Release(1)
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			http.Error(w, fmt.Sprintf("upgrade the connection: %v", err), http.StatusInternalServerError)
			return
		}
		defer conn.Close()
		a := attachment{conn: conn, in: buffered, out: frame.NewWriter(stallGuard{conn})}
		a.serve(r.Context(), func(ctx context.Context, command supervisor.Command) (supervisor.Exit, error) {
			defer report()
			start := time.Now()
			exit, err := s.execAttached(ctx, &c, command)
			s.cfg.Log.Info("attach", "principal", who.Name, "tenant", who.Tenant, "session", id,
				"exit_code", exit.Code, "failed", err != nil, "duration_ms", time.Since(start).Milliseconds())
			return exit, err
		})
	})
}

// takeAttachment takes one of the places for upgraded connections, or refuses the request.
func (s *Server) takeAttachment(w http.ResponseWriter) bool {
	taken := s.attachments.TryAcquire(1)
	if !taken {
		http.Error(w, fmt.Sprintf("the server is at its limit of %d attached commands; wait for one to end", maxAttachments), http.StatusServiceUnavailable)
	}
	return taken
}

func (s *Server) execAttached(ctx context.Context, c *call, command supervisor.Command) (supervisor.Exit, error) {
	var output tally
	command.Output = io.MultiWriter(command.Output, &output)
	exit, err := s.sessions.Exec(ctx, c.who, c.session, command)
	c.detail = Detail{Command: command.Script, OutputBytes: new(output.Load())}
	switch {
	case err != nil:
		c.outcome = failure(ctx)
	case exit.Code != 0:
		c.outcome, c.detail.Exit = outcomeExit, &exit
	default:
		c.outcome, c.detail.Exit = outcomeOK, &exit
	}
	return exit, err
}

// A stallGuard drops a client that has stopped reading.
type stallGuard struct{ conn net.Conn }

func (g stallGuard) Write(p []byte) (int, error) {
	_ = g.conn.SetWriteDeadline(time.Now().Add(attachStallTimeout))
	return g.conn.Write(p)
}

// An attachment is the server's end of an upgraded connection.
type attachment struct {
	conn net.Conn
	in   io.Reader
	out  *frame.Writer
}

func (a attachment) serve(ctx context.Context, exec func(context.Context, supervisor.Command) (supervisor.Exit, error)) {
	if _, err := io.WriteString(stallGuard{a.conn}, attachAccepted); err != nil {
		return
	}
	asked, err := a.readCommand()
	if err != nil {
		a.finish(supervisor.Exit{}, fmt.Errorf("read the command: %w", err))
		return
	}
	stdin, feed := io.Pipe()
	resize := make(chan supervisor.TerminalSize, 1)
	command := supervisor.Command{Script: string(asked.Script), Cwd: asked.Cwd, Env: asked.Env, Input: stdin, Output: a.out.Stream(frame.KindOutput)}
	if asked.Terminal != nil {
		command.Terminal = &supervisor.Terminal{Size: supervisor.TerminalSize(*asked.Terminal), Resize: resize}
	}

	ctx, kill := context.WithCancelCause(ctx)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		kill(a.receive(feed, resize))
	}()
	go func() { kill(a.probe(ctx)) }()
	exit, err := exec(ctx, command)
	kill(nil)
	stdin.Close()
	a.finish(exit, err)

	// Closing with input unread would reset the connection, and lose the last output.
	_ = a.conn.SetReadDeadline(time.Now().Add(attachStallTimeout))
	<-gone
}

func (a attachment) readCommand() (command frame.Command, err error) {
	_ = a.conn.SetReadDeadline(time.Now().Add(attachCommandTimeout))
	kind, payload, err := frame.Read(a.in)
	if err != nil {
		return command, err
	}
	if kind != frame.KindCommand {
		return command, fmt.Errorf("the first frame is of kind %d", kind)
	}
	_ = a.conn.SetReadDeadline(time.Time{})
	err = json.Unmarshal(payload, &command)
	return command, err
}

// receive passes on the client's frames, and returns why there are no more.
func (a attachment) receive(stdin io.WriteCloser, resize chan supervisor.TerminalSize) error {
	for {
		kind, payload, err := frame.Read(a.in)
		switch {
		case errors.Is(err, io.EOF):
			return errors.New("the client hung up")
		case err != nil:
			return err
		case kind == frame.KindStdin && len(payload) == 0:
			stdin.Close()
		case kind == frame.KindStdin:
			_, _ = stdin.Write(payload) // a command need not read all its input
		case kind == frame.KindResize:
			var size frame.Size
			if err := json.Unmarshal(payload, &size); err != nil {
				return fmt.Errorf("a bad terminal size: %w", err)
			}
			select {
			case <-resize: // only the latest counts
			default:
			}
			resize <- supervisor.TerminalSize(size)
		default:
			return fmt.Errorf("an unexpected frame of kind %d", kind)
		}
	}
}

// probe notices a hang-up that receive cannot see behind input which the
// command does not read.
func (a attachment) probe(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(attachProbeInterval):
			if err := a.out.Send(frame.KindOutput, nil); err != nil {
				return err
			}
		}
	}
}

func (a attachment) finish(exit supervisor.Exit, err error) {
	last := frame.Exit{Code: exit.Code}
	if err != nil {
		last.Error = fmt.Sprintf("%.4096s", err)
	}
	_ = frame.SendJSON(a.out, frame.KindExit, last) // fails only if the client has gone
}
