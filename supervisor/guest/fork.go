package guest

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// childPlan lists the system calls that a child makes between fork and exec.
// os/exec has no way to set limits or signal handlers there, and a helper
// program would double the cost of a command.
type childPlan struct {
	steps  []step
	pinner runtime.Pinner
}

type step struct {
	call uintptr
	args [4]uintptr
	// failure starts the child's last words. Without it, the step may fail.
	failure string
}

// exitCannotRun is the shell's status for a command that could not be started.
const exitCannotRun = 126

// must adds a step without which the child does not go on.
func (p *childPlan) must(what string, call uintptr, args ...uintptr) {
	p.try(call, args...)
	p.steps[len(p.steps)-1].failure = "loombox: cannot " + what + ": "
}

// try adds a step that may fail.
func (p *childPlan) try(call uintptr, args ...uintptr) {
	s := step{call: call}
	copy(s.args[:], args)
	p.steps = append(p.steps, s)
}

// address returns ptr as an argument that stays valid until the fork.
func address[T any](p *childPlan, ptr *T) uintptr {
	p.pinner.Pin(ptr)
	return uintptr(unsafe.Pointer(ptr))
}

// text returns s as a C string.
func (p *childPlan) text(s string) uintptr {
	return address(p, &append([]byte(s), 0)[0])
}

// texts returns list as a C array of strings.
func (p *childPlan) texts(list []string) uintptr {
	array := make([]uintptr, len(list)+1)
	for i, s := range list {
		array[i] = p.text(s)
	}
	return address(p, &array[0])
}

// fork starts the child. It shares no memory with the guest, which therefore
// does not wait for it: the workload can stop a child, but not the guest.
func (p *childPlan) fork() (int, error) {
	defer p.pinner.Unpin()
	pid, errno := forkAndRun(p.steps)
	if errno != 0 {
		return 0, errno
	}
	return int(pid), nil
}

// errnoLines is made ahead because a child cannot format.
var errnoLines = func() (lines [unix.EHWPOISON + 1]string) {
	for errno := range lines {
		lines[errno] = syscall.Errno(errno).Error() + "\n"
	}
	return lines
}()

// forkAndRun returns in the parent only. The child has no Go runtime: it must
// not allocate, grow its stack or take a signal, so all are blocked until a
// step says otherwise.
//
//go:nosplit
//go:norace
func forkAndRun(steps []step) (pid uintptr, errno syscall.Errno) {
	all, old := ^uint64(0), uint64(0)
	setSignalMask(&all, &old)
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		setSignalMask(&old, nil)
		return pid, errno
	}
	for i := range steps {
		s := &steps[i]
		_, _, errno = syscall.RawSyscall6(s.call, s.args[0], s.args[1], s.args[2], s.args[3], 0, 0)
		if errno != 0 && s.failure != "" {
			say(s.failure)
			say(errnoLines[min(errno, unix.EHWPOISON)])
			break
		}
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, exitCannotRun, 0, 0, 0, 0, 0)
	}
}

//go:nosplit
//go:norace
func setSignalMask(mask, old *uint64) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(mask)), uintptr(unsafe.Pointer(old)), sigsetBytes, 0, 0)
}

//go:nosplit
//go:norace
func say(s string) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, 2, uintptr(unsafe.Pointer(unsafe.StringData(s))), uintptr(len(s)), 0, 0, 0)
}
