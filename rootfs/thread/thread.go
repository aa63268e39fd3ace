// Package thread runs functions that change their thread's namespaces. A
// namespace then lives only as long as the call and what it starts or opens, so
// not even a crash leaves one behind.
package thread

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Run calls f on a thread that ends with it.
func Run(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces.
			// While it is held, the next try gets another.
			defer runtime.UnlockOSThread()
			result <- Run(f)
			return
		}
		result <- f()
	}()
	return <-result
}

// WithPrivateMounts is Run in a mount namespace from which no mount reaches the
// host, with a working directory of its own and the umask 022.
func WithPrivateMounts(f func() error) error {
	return Run(func() error {
		err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_FS)
		if err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
		}
		if err != nil {
			return fmt.Errorf("make a mount namespace, which needs root with CAP_SYS_ADMIN: %w", err)
		}
		unix.Umask(0o022)
		return f()
	})
}
