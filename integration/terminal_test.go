//go:build integration

package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"loombox/integration/harness"
)

// attached returns a loombox command that calls server.
func attached(t *testing.T, server *harness.Server, argv ...string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Scale(t, time.Minute))
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, harness.Binary(), argv...)
	cmd.Env = []string{"LOOMBOX_URL=" + server.URL, "LOOMBOX_TOKEN=" + harness.Token, "TERM=xterm"}
	return cmd
}

func assertOutcome(t *testing.T, cmd *exec.Cmd, output string, code int) {
	t.Helper()
	got, _ := cmd.CombinedOutput()
	if string(got) != output || cmd.ProcessState.ExitCode() != code {
		t.Errorf("%q exited with %d and printed %.200q, want %d and %.200q", cmd.Args, cmd.ProcessState.ExitCode(), got, code, output)
	}
}

// interruptAfterLine sends Ctrl-C's signal once cmd has printed a line.
func interruptAfterLine(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	out, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	harness.Check(t, err)
	harness.Check(t, cmd.Process.Signal(os.Interrupt))
	_ = cmd.Wait()
	harness.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 130)
}

func TestExecCommand(t *testing.T) {
	t.Parallel()
	server := harness.Shared(t)
	session := server.Open(t, nil)
	run := func(argv ...string) *exec.Cmd {
		return attached(t, server, append([]string{"exec", session.ID}, argv...)...)
	}
	assertOutcome(t, run("--", "printf", "[%s]", "a b", "it's", "$HOME", "", "-x,y", "--"), "[a b][it's][$HOME][][-x,y][--]", 0)
	assertOutcome(t, run("--cwd", "/tmp", "-e", "A=b,c", "--", "echo $PWD $A; exit 7"), "/tmp b,c\n", 7)

	data := make([]byte, 4<<20)
	rand.Read(data)
	cat := run("--", "cat")
	cat.Stdin = bytes.NewReader(data)
	assertOutcome(t, cat, string(data), 0)

	zeros, err := os.Open("/dev/zero")
	harness.Check(t, err)
	defer zeros.Close()
	head := run("--", "head -c 1000000")
	head.Stdin = zeros
	assertOutcome(t, head, strings.Repeat("\x00", 1000000), 0)

	// The hang-up waits behind input that the command never reads.
	deaf := run("--", "sleep 0.3; echo $$ | tee pid; exec sleep 600")
	deaf.Stdin = zeros
	interruptAfterLine(t, deaf)
	session.Run(t, "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done")

	assertOutcome(t, run("--tenant", "another", "--", "true"), "loombox: no such session \""+session.ID+"\"; open a new one\n", 1)
	stranger := run("--", "true")
	stranger.Env = append(stranger.Env, "LOOMBOX_TOKEN=wrong")
	refusal, _ := stranger.CombinedOutput()
	harness.Mentions(t, string(refusal), "unauthorized")
}

func TestRunCommand(t *testing.T) {
	t.Parallel()
	project := t.TempDir()
	harness.Check(t, os.WriteFile(filepath.Join(project, "note"), []byte("hello\n"), 0o644))
	argv := []string{"run", "--copy", project, "--", "cat note; exit 3"}

	t.Run("on a server", func(t *testing.T) {
		server := harness.Start(t)
		assertOutcome(t, attached(t, server, argv...), "hello\n", 3)
		interruptAfterLine(t, attached(t, server, "run", "--", "echo started; sleep 600"))
		harness.Equal(t, "sessions left", len(server.List(t)), 0)
	})
	t.Run("alone", func(t *testing.T) {
		state := harness.State(t)
		killed := harness.Launch(t, harness.Config{State: state, Args: []string{"run", "--", "echo started; sleep 600"}})
		harness.Eventually(t, "the first run has started", func() bool { return strings.Contains(killed.Log(), "started\n") })
		killed.Kill(t)

		out, code := harness.Run(t, harness.Config{State: state, Args: argv})
		if code != 3 || !strings.HasSuffix(out, "hello\n") { // an import of the image may come first
			t.Errorf("run exited with %d and printed %q", code, out)
		}
		left, err := filepath.Glob(filepath.Join(state, "run-*"))
		harness.Check(t, err)
		assertNone(t, "left by run", append(left, harness.Leftovers(state)...))
	})
}

func TestShellCommand(t *testing.T) {
	t.Parallel()
	server := harness.Shared(t)
	cmd := attached(t, server, "shell", server.Open(t, nil).ID)
	keyboard, tty, err := pty.Open()
	harness.Check(t, err)
	defer keyboard.Close()
	defer tty.Close()
	modes := func() unix.Termios {
		modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
		harness.Check(t, err)
		return *modes
	}
	before := modes()
	harness.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 97}))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true, Setctty: true}
	harness.Check(t, cmd.Start())

	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	harness.Check(t, err)
	defer screen.Close()
	go func() { _, _ = io.Copy(screen, keyboard) }()
	var shown []byte
	defer func() { t.Logf("the screen: %q", shown) }()
	press := func(keys, want string) {
		t.Helper()
		from := len(shown)
		_, err := keyboard.WriteString(keys)
		harness.Check(t, err)
		harness.Eventually(t, "the screen shows "+want, func() bool {
			shown, err = os.ReadFile(screen.Name())
			return err == nil && bytes.Contains(shown[from:], []byte(want))
		})
	}

	press("", "$ ")
	harness.Equal(t, "the terminal is raw", modes().Lflag&(unix.ICANON|unix.ISIG|unix.ECHO), 0)
	press("stty size\r", "31 97")
	harness.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	press("while [ \"$(stty size)\" = '31 97' ]; do sleep 0.05; done; stty size\r", "40 120")
	press("sh -c 'echo is $((6*7)); exec sleep 600'\r", "is 42")
	press("\x03", "$ ")
	press("echo status $?\r", "status 130")
	press("exit 5\r", "exit")
	_ = cmd.Wait()
	harness.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 5)
	harness.Equal(t, "the terminal's modes", modes(), before)
}
