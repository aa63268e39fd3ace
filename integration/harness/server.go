package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"loombox/integration/client"
)

// toolboxPatience covers a first start, which downloads and builds the toolbox.
const toolboxPatience = 20 * time.Minute

// Server is a running `loombox serve`.
type Server struct {
	*process
	// URL is http://HOST:PORT, or https://HOST:PORT.
	URL string
	// Client calls the server with its token.
	Client client.Client
	// State is its state folder.
	State string

	// cgroups are the instance's parent cgroups, which it forgets on shutdown.
	cgroups []string
	ended   bool
}

// Start starts a server for one test, with settings such as "SANDBOX_MAX_SESSIONS=3".
func Start(t testing.TB, env ...string) *Server {
	t.Helper()
	return StartWith(t, Config{Env: env})
}

// StartWith starts a server for one test and waits until it is ready.
func StartWith(t testing.TB, c Config) *Server {
	t.Helper()
	return start(t, c, Patience)
}

// StartToolbox starts a server on the real toolbox, which it builds if the cache
// has none. Such servers take turns, as they have one state folder.
func StartToolbox(t testing.TB, env ...string) *Server {
	t.Helper()
	state, err := claim("toolbox", 0)
	Check(t, err)
	t.Cleanup(state.release)
	return start(t, Config{State: state.path, Env: append([]string{"SANDBOX_IMAGE"}, env...)}, toolboxPatience)
}

func start(t testing.TB, c Config, patience time.Duration) *Server {
	t.Helper()
	s := Launch(t, c)
	if err := s.awaitReady(patience); err != nil {
		t.Fatal(err)
	}
	return s
}

// Launch starts a server for one test, and does not wait for it.
func Launch(t testing.TB, c Config) *Server {
	t.Helper()
	if c.State == "" {
		c.State = State(t)
	}
	s := &Server{process: spawn(t, c), State: c.State, Client: client.Client{HTTP: c.HTTPS}}
	t.Cleanup(func() {
		s.Stop(t)
		s.logIfFailed(t, 0)
	})
	return s
}

var shared struct {
	sync.Mutex
	server *Server
	state  entry
	err    error
}

// Shared returns the server, with default settings, that all tests may use at
// once. Main stops it.
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		shared.state, shared.err = claimState()
		Check(t, shared.err)
		state := shared.state.path
		shared.server = &Server{process: spawn(t, Config{State: state, Env: []string{"SANDBOX_POOL_SIZE"}}), State: state}
		shared.err = shared.server.awaitReady(Patience)
	}
	s := shared.server
	from := len(s.Log())
	if shared.err != nil {
		from = 0
	}
	t.Cleanup(func() { s.logIfFailed(t, from) })
	Check(t, shared.err)
	return s
}

func stopShared() error {
	if shared.server == nil {
		return nil
	}
	defer shared.state.release()
	return shared.server.stop()
}

// As returns the server as another caller sees it. Stop or kill the original only.
func (s *Server) As(c client.Client) *Server {
	view := *s
	view.Client = c
	return &view
}

// Listening waits until the server has an address, and reports false if it exits instead.
func (s *Server) Listening() bool { return s.awaitAddr(Patience) }

func (s *Server) awaitAddr(patience time.Duration) bool {
	poll(patience, func() bool {
		exited := s.done()
		for _, line := range s.LogLines() {
			if line.Msg == "listening" {
				s.URL = "http://" + line.Addr
				if s.Client.HTTP != nil {
					s.URL = "https://" + line.Addr
				}
				s.Client.URL, s.Client.Token = s.URL+"/mcp", s.token()
				return true
			}
		}
		return exited
	})
	return s.URL != ""
}

func (s *Server) token() string {
	for _, entry := range s.cmd.Env {
		if token, ok := strings.CutPrefix(entry, "SANDBOX_AUTH_TOKEN="); ok {
			return token
		}
	}
	return ""
}

func (s *Server) awaitReady(patience time.Duration) error {
	ready := func() bool {
		status, _, _ := s.get("/readyz") // no answer is no status
		return status == http.StatusOK || s.done()
	}
	if !s.awaitAddr(patience) || !poll(patience, ready) || s.done() {
		return errors.New("the server did not become ready")
	}
	var err error
	s.cgroups, err = parentCgroups(s.State)
	return err
}

// Get fetches a path without a token, and returns the status and the body.
func (s *Server) Get(t testing.TB, path string) (int, string) {
	t.Helper()
	status, body, err := s.get(path)
	Check(t, err)
	return status, body
}

func (s *Server) get(path string) (int, string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+path, nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := cmp.Or(s.Client.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

// Stop sends SIGTERM, and fails the test unless the server exits with 0 and
// leaves nothing behind.
func (s *Server) Stop(t testing.TB) {
	t.Helper()
	if err := s.stop(); err != nil {
		t.Error(err)
	}
}

func (s *Server) stop() error {
	if s.ended {
		return nil
	}
	errs := []error{s.closeInherited(), s.leave()}
	if left := Leftovers(s.State, s.cgroups...); len(left) > 0 {
		errs = append(errs, fmt.Errorf("the server left behind:\n\t%s", strings.Join(left, "\n\t")))
	}
	return errors.Join(errs...)
}

// Leave sends SIGTERM, and fails the test unless the server exits with 0. With
// live restore its sessions stay, for the next server on the same state folder.
func (s *Server) Leave(t testing.TB) {
	t.Helper()
	Check(t, s.leave())
}

func (s *Server) leave() error {
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // if it has died, its exit code tells
	if s.Wait() != 0 {
		return fmt.Errorf("the server ended with %v", s.cmd.ProcessState)
	}
	return nil
}

// closeInherited closes the sessions that On gave the server, which would outlive it.
func (s *Server) closeInherited() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.inherited {
		if _, err := session.server.Client.Call(context.Background(), "sandbox_close", Args{"session_id": session.ID}); err != nil {
			return err
		}
	}
	return nil
}

// Kill sends SIGKILL. The test must then start a server on the same state
// folder, to sweep or adopt what this one left.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	Check(t, s.cmd.Process.Kill())
	s.Wait()
}

// Wait waits for a server that is expected to exit, and returns its exit code.
// What it leaves behind is for the test to check.
func (s *Server) Wait() int {
	s.ended = true
	return s.wait()
}

func (s *Server) logIfFailed(t testing.TB, from int) {
	if lines := slices.Collect(strings.Lines(s.Log()[from:])); t.Failed() && len(lines) > 0 {
		t.Logf("the server's log ends:\n%s", strings.Join(lines[max(0, len(lines)-15):], ""))
	}
}
