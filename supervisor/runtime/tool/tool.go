// Package tool runs the programs of external runtimes, and reaps the daemons
// that they leave behind.
package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// Find returns the absolute path of a program.
func Find(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("the runtime is missing: %w; install it, or set SANDBOX_RUNTIME_PATH", err)
	}
	return filepath.Abs(path)
}

// Command returns a command for Run or Output. It gets nothing of the server's
// environment but PATH, and its process group is killed when ctx ends.
func Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // a daemon may keep the output open
	return cmd
}

// Run runs a command that Command made with the same ctx.
func Run(ctx context.Context, cmd *exec.Cmd) error {
	runtime.LockOSThread() // Pdeathsig fires when the starting thread ends
	defer runtime.UnlockOSThread()
	release, err := startOwned(cmd)
	if err != nil {
		return err
	}
	defer release()
	switch err := cmd.Wait(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s did not answer in time, and was killed", cmd.Path)
	default:
		return fmt.Errorf("%s: %w", cmd.Path, err)
	}
}

// Output is Run for a command whose output is wanted. An error holds its stderr.
func Output(ctx context.Context, cmd *exec.Cmd) (string, error) {
	var stdout, stderr bounded
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := Run(ctx, cmd)
	if words := strings.TrimSpace(stderr.kept.String()); err != nil && words != "" {
		err = fmt.Errorf("%w: %.1000s", err, words)
	}
	return stdout.kept.String(), err
}

const maxOutputBytes = 64 << 10

type bounded struct{ kept bytes.Buffer }

func (b *bounded) Write(p []byte) (int, error) {
	b.kept.Write(p[:min(len(p), maxOutputBytes-b.kept.Len())])
	return len(p), nil
}
