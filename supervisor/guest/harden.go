package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sigaction is the kernel's struct, of which only the handler is ever set.
type sigaction struct {
	handler uintptr
	_       [3]uint64
}

const (
	lastSignal  = 64
	sigsetBytes = 8
)

var (
	defaultAction = sigaction{handler: 0}
	ignoreAction  = sigaction{handler: 1}
)

// catchable lists all signals but the two from which the kernel shields PID 1.
var catchable = func() (signals []unix.Signal) {
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if sig != unix.SIGKILL && sig != unix.SIGSTOP {
			signals = append(signals, sig)
		}
	}
	return signals
}()

// harden protects the guest from a workload that has the same uid.
func harden() error {
	// No tracing, and no way to our memory or descriptors through /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become non-dumpable: %w", err)
	}

	// signal.Ignore would leave Go's handlers on SIGSEGV and its kin, and they
	// take a queued signal for a crash. A real fault still ends the guest.
	for _, sig := range catchable {
		if sig == unix.SIGCHLD || sig == unix.SIGURG {
			continue // the reaper's, and the Go scheduler's
		}
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION,
			uintptr(sig), uintptr(unsafe.Pointer(&ignoreAction)), 0, sigsetBytes, 0, 0)
		if errno != 0 {
			return fmt.Errorf("ignore signal %d: %w", sig, errno)
		}
	}

	// The heap counts against the session.
	debug.SetGCPercent(25)
	return setLimits()
}

// maxOpenFiles is plenty, and few enough for programs that close them one by one.
const maxOpenFiles = 65536

// setLimits sets the limits that all commands inherit. A runtime would set them
// from outside, which takes a capability that a sidecar may lack.
func setLimits() error {
	var files, core unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return fmt.Errorf("read the limit on open files: %w", err)
	}
	if coresStayInside() {
		_ = unix.Getrlimit(unix.RLIMIT_CORE, &core) // or else they stay off
	}
	most := min(files.Max, maxOpenFiles)
	return errors.Join(
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: most, Max: most}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{Max: core.Max}), // unasked, a core file would fill /work
	)
}

// coresStayInside reports whether the kernel writes a core to a file in the
// sandbox. A pipe or a socket leads to a program of the host.
func coresStayInside() bool {
	pattern, err := os.ReadFile("/proc/sys/kernel/core_pattern")
	return err == nil && len(pattern) > 0 && pattern[0] != '|' && pattern[0] != '@'
}

// openChannel returns stdin and stdout in non-blocking mode, so that waiting
// for them takes no thread.
func openChannel() (in, out *os.File, err error) {
	for fd := range 2 {
		if err := unix.SetNonblock(fd, true); err != nil {
			return nil, nil, fmt.Errorf("open the channel: %w", err)
		}
	}
	return os.NewFile(0, "requests"), os.NewFile(1, "replies"), nil
}
