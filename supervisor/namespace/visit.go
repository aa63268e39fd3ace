package namespace

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Visit sets sysctls in the IPC namespace of the process behind pidfd, and then
// calls f in its mount namespace, all on a thread that is never used again.
func Visit(pidfd int, sysctls map[string]string, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. While it is held, the next try gets another.
			defer runtime.UnlockOSThread()
			result <- Visit(pidfd, sysctls, f)
			return
		}
		result <- visit(pidfd, sysctls, f)
	}()
	return <-result
}

func visit(pidfd int, sysctls map[string]string, f func() error) error {
	if err := unix.Setns(pidfd, unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("enter the IPC namespace: %w", err)
	}
	// Through the host's /proc, since the sandbox's is read-only.
	if err := limitIPC(sysctls); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("stop sharing the root folder: %w", err)
	}
	if err := unix.Setns(pidfd, unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("enter the mount namespace: %w", err)
	}
	return f()
}
