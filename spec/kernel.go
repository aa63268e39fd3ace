package spec

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Kernel is the kernel that a workload runs on. This file holds all that
// differs in the spec between one runtime and another.
type Kernel int

const (
	// HostKernel is shared with the host, as under runc and crun.
	HostKernel Kernel = iota
	// GVisor is a kernel in a host process.
	GVisor
	// VM is Linux in a virtual machine, as under Kata.
	VM
)

// gVisorMB is what gVisor's own processes take of the cgroup.
const gVisorMB = 64

func (s Sandbox) fitKernel(oci *specs.Spec) {
	if s.Kernel == HostKernel {
		return
	}
	// Another kernel inherits no limits from the supervisor.
	oci.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 65536, Hard: 65536}}

	if s.Kernel == VM {
		// The machine is the boundary, and the host's ids mean nothing in it.
		oci.Linux.Namespaces = slices.DeleteFunc(oci.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == specs.UserNamespace })
		oci.Linux.UIDMappings, oci.Linux.GIDMappings = nil, nil
		return
	}

	// The cgroup counts gVisor's threads on the host, and gVisor crashes when it
	// cannot start one. RLIMIT_NPROC is the limit; this is only a backstop.
	limits := oci.Linux.Resources
	*limits.Pids.Limit = int64(8*(s.Limits.Pids+PidsHeadroom) + 128)
	*limits.Memory.Limit += gVisorMB * mb

	for i := range oci.Mounts {
		m := &oci.Mounts[i]
		m.Options = slices.DeleteFunc(m.Options, func(o string) bool { return strings.HasPrefix(o, "nr_inodes=") })
	}
	oci.Linux.Seccomp = gVisorFilter(*oci.Linux.Seccomp)
}

func gVisorFilter(filter specs.LinuxSeccomp) *specs.LinuxSeccomp {
	// gVisor does not shield PID 1 from SIGKILL and SIGSTOP.
	rules := []specs.LinuxSyscall{
		allow("kill", specs.LinuxSeccompArg{Index: 0, Op: specs.OpNotEqual, Value: 1}),
		allow("kill", equal(1, 0)),
	}
	for _, rule := range filter.Syscalls {
		rule.Names = slices.DeleteFunc(slices.Clone(rule.Names), func(name string) bool { return name == "kill" })
		// gVisor answers every refusal with EPERM, and libc falls back from clone3
		// only on ENOSYS. That is what tracing gives when there is no tracer.
		if rule.ErrnoRet != nil && *rule.ErrnoRet == uint(unix.ENOSYS) {
			rule.Action, rule.ErrnoRet = specs.ActTrace, nil
		}
		rules = append(rules, rule)
	}
	filter.Syscalls = rules
	return &filter
}
