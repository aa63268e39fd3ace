//go:build integration

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"loombox/integration/harness"
)

// reaper makes the soak the parent of every process that a server leaves, so
// that none can go unseen. It alone waits for children.
type reaper struct {
	mu      sync.Mutex
	started map[int]*child
}

type child struct {
	process *os.Process
	// status is set before exited is closed.
	status syscall.WaitStatus
	exited chan struct{}
}

func newReaper() (*reaper, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	r := &reaper{started: map[int]*child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			r.reap()
		}
	}()
	return r, nil
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil) // it fails if there is no child
		if pid <= 0 {
			return
		}
		if c := r.started[pid]; c != nil {
			delete(r.started, pid)
			c.status = status
			close(c.exited)
		}
	}
}

// start runs a command in a process group of its own, out of reach of Ctrl-C.
func (r *reaper) start(output *os.File, env []string, argv ...string) (*child, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, exited: make(chan struct{})}
	r.started[cmd.Process.Pid] = c
	return c, nil
}

// run runs a command that must succeed.
func (r *reaper) run(argv ...string) error {
	said, err := os.CreateTemp("", "loombox-soak")
	if err != nil {
		return err
	}
	defer os.Remove(said.Name())
	defer said.Close()
	c, err := r.start(said, nil, argv...)
	if err != nil {
		return err
	}
	if <-c.exited; c.status != 0 {
		text, _ := os.ReadFile(said.Name()) // the status is the news
		return fmt.Errorf("%q ended with %s: %s", argv, describe(c.status), text)
	}
	return nil
}

// living describes the soak's children.
func (*reaper) living() []string {
	var living []string
	dirs, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	for _, dir := range dirs {
		pid, err := strconv.Atoi(filepath.Base(dir))
		if err == nil && harness.Status(pid, "PPid") == strconv.Itoa(os.Getpid()) {
			living = append(living, fmt.Sprintf("process %d, %s: %s", pid, harness.Status(pid, "State"), harness.CommandLine(pid)))
		}
	}
	return living
}

func describe(status syscall.WaitStatus) string {
	if status.Signaled() {
		return "signal " + unix.SignalName(status.Signal())
	}
	return fmt.Sprint("exit code ", status.ExitStatus())
}
