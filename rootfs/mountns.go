package rootfs

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// withPrivateMounts runs f on a thread with a mount namespace of its own. The overlay driver
// probes the kernel with trial mounts, which a SIGKILL would otherwise leave on the host.
func withPrivateMounts(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespace.
			// Holding it makes the next attempt land on another.
			defer runtime.UnlockOSThread()
			done <- withPrivateMounts(f)
			return
		}
		// The thread stays locked, so it ends with this goroutine, and the namespace with it.
		err := unix.Unshare(unix.CLONE_NEWNS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err != nil {
			done <- fmt.Errorf("make a mount namespace, which needs root with CAP_SYS_ADMIN: %w", err)
			return
		}
		// The umask is this thread's own now. Folders that a tar only implies must be open to all.
		unix.Umask(0o022)
		done <- f()
	}()
	return <-done
}
