package sandbox

import (
	"context"
	"io"

	"loombox/spec"
	"loombox/supervisor/guest/wire"
)

// When earlier commands have filled the process table, a new one may go a
// little over the limit, or it could not run the `ps | grep` that finds them.
const (
	rescueProcs    = 8
	maxRescueProcs = 32
)

// Commands are killed for memory before the guest, whose score is 0.
const (
	oomScore       = 1000
	rescueOOMScore = 800
)

// Command is a script to run.
type Command struct {
	Script string
	Output io.Writer
	// MaxFileBytes, unless nil, is the size beyond which it can write to no file.
	MaxFileBytes *uint64
}

// Result is how a command ended.
type Result struct {
	wire.Exit
	// Killed is whether the command was cut short.
	Killed bool
	// MemoryKills counts the sandbox's processes that were killed for memory meanwhile.
	MemoryKills int
	// Denied says what egress refused the sandbox meanwhile.
	Denied []string
}

// Exec runs a script until it exits or ctx ends.
func (s *Sandbox) Exec(ctx context.Context, command Command) (Result, error) {
	request := wire.ExecRequest{MaxProcs: s.Limits.Pids, MaxFileBytes: command.MaxFileBytes}
	if s.host.runtime.Kernel() != spec.GVisor { // which has no OOM killer
		request.OOMScore = oomScore
	}
	killsBefore := s.MemoryKills()
	if s.host.runtime.Kernel() == spec.HostKernel {
		request.CPUs = s.host.cpus.pick(s.Limits.Cores())
		defer s.host.cpus.release(request.CPUs)
		if tasks := s.meter.Tasks(); tasks+rescueProcs/2 > s.Limits.Pids {
			request.MaxProcs = min(tasks+rescueProcs, s.Limits.Pids+maxRescueProcs)
		}
		// Among many small jobs that fill the memory, a new command would be the
		// largest process, and so the one to be killed.
		if killsBefore > 0 && s.meter.MemoryUsed() > s.Limits.MemMB<<20/10*9 {
			request.OOMScore = rescueOOMScore
		}
	} else {
		for cpu := range s.Limits.Cores() { // that kernel has its own, and may have spare ones
			request.CPUs = append(request.CPUs, cpu)
		}
	}
	denied := s.watchDenials()
	exit, killed, err := s.Guest.Exec(ctx, request, command.Script, command.Output)
	return Result{Exit: exit, Killed: killed, MemoryKills: max(s.MemoryKills()-killsBefore, 0), Denied: denied()}, err
}

// MemoryKills counts the processes that have been killed for want of memory.
func (s *Sandbox) MemoryKills() int { return s.meter.MemoryKills() }
