package tool

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// owned holds the children that os/exec is waiting for.
var owned = struct {
	sync.Mutex
	pids map[int]bool
}{pids: map[int]bool{}}

func startOwned(cmd *exec.Cmd) (release func(), err error) {
	owned.Lock()
	defer owned.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	pid := cmd.Process.Pid
	owned.pids[pid] = true
	return func() {
		owned.Lock()
		defer owned.Unlock()
		delete(owned.pids, pid)
	}, nil
}

// AdoptOrphans makes this process the parent of the containers and daemons that
// runtimes leave, and reaps them as they die. An init may be slow to do that,
// or be this process. From the first call on, a child in another process group
// must be started by Run.
var AdoptOrphans = sync.OnceFunc(func() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // cannot fail on a kernel that has containers
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, unix.SIGCHLD)
	go func() {
		for range deaths {
			ReapOrphans()
		}
	}()
})

// ReapOrphans reaps those that have died so far.
func ReapOrphans() {
	deadline := time.Now().Add(time.Second) // the next death tries again
	for pid := nextZombie(); pid != 0 && time.Now().Before(deadline); pid = nextZombie() {
		owned.Lock()
		group, _ := unix.Getpgid(pid)
		orphan := !owned.pids[pid] && group != unix.Getpgrp()
		if orphan {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // another caller may have been first
		}
		owned.Unlock()
		if !orphan {
			time.Sleep(time.Millisecond) // it hides the others until its owner takes it
		}
	}
}

// nextZombie returns a dead child without reaping it, or 0.
func nextZombie() int {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return 0
	}
	const pidOffset = 16 // of si_pid on 64-bit Linux, which unix.Siginfo does not name
	return int(*(*int32)(unsafe.Add(unsafe.Pointer(&info), pidOffset)))
}
