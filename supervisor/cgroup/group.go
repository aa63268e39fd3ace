package cgroup

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Group is the cgroup of one sandbox.
type Group struct {
	tree *Tree
	name string
}

// Path is how an OCI spec names the group.
func (g Group) Path() string { return path.Join(g.tree.path, g.name) }

func (g Group) dir(controller string) string { return path.Join(g.tree.dirs[controller], g.name) }

// limit is a control file and what it should hold.
type limit struct{ file, want string }

func (l limit) controller() string {
	name, _, _ := strings.Cut(l.file, ".")
	return name
}

// limits has swap last: under v1 it may never be below memory.
func (g Group) limits(r *specs.LinuxResources) []limit {
	limits := []limit{{"pids.max", fmt.Sprint(*r.Pids.Limit)}}
	memory := fmt.Sprint(*r.Memory.Limit)
	swap := limit{"memory.swap.max", "0"}
	if Version() == 2 {
		limits = append(limits, limit{"memory.max", memory}, limit{"cpu.max", fmt.Sprint(*r.CPU.Quota, *r.CPU.Period)})
	} else {
		limits = append(limits, limit{"memory.limit_in_bytes", memory}, limit{"cpu.cfs_quota_us", fmt.Sprint(*r.CPU.Quota)})
		swap = limit{"memory.memsw.limit_in_bytes", memory}
	}
	if g.tree.swap {
		limits = append(limits, swap)
	}
	return limits
}

// Verify reads the limits back, since runtimes skip some that they cannot set.
func (g Group) Verify(r *specs.LinuxResources) error {
	if !g.tree.swap {
		if err := checkNoSwap(); err != nil {
			return err
		}
	}
	for _, l := range g.limits(r) {
		controller := l.controller()
		got, err := cgroups.ReadFile(g.dir(controller), l.file)
		if err != nil {
			return fmt.Errorf("the %s limit cannot be enforced: %w", controller, err)
		}
		if got = strings.TrimSpace(got); got != l.want {
			return fmt.Errorf("the %s limit cannot be enforced: %s is %s, not %s", controller, l.file, got, l.want)
		}
	}
	return nil
}

// LimitSockets bounds TCP buffers, which v1 does not count as memory.
func (g Group) LimitSockets(bytes int64) error {
	if Version() == 2 {
		return nil
	}
	return cgroups.WriteFile(g.dir("memory"), "memory.kmem.tcp.limit_in_bytes", fmt.Sprint(bytes))
}

// Remove kills what is in the group and removes it.
func (g Group) Remove() error {
	dirs := g.tree.Dirs()
	for i := range dirs {
		dirs[i] = path.Join(dirs[i], g.name)
	}
	return Remove(dirs)
}

// Processes returns the ids of the group's processes.
func (g Group) Processes() ([]int, error) { return cgroups.GetAllPids(g.dir("pids")) }

// OnlyProcess returns a pidfd for the group's one process, which the caller must close.
func (g Group) OnlyProcess() (int, error) {
	pids, err := g.Processes()
	if err != nil {
		return -1, err
	}
	if len(pids) != 1 {
		return -1, fmt.Errorf("the cgroup has %d processes, not one", len(pids))
	}
	pidfd, err := unix.PidfdOpen(pids[0], 0)
	if err != nil {
		return -1, fmt.Errorf("take hold of the cgroup's process: %w", err)
	}
	// The pid may have been reused before it was held.
	if members, _ := g.Processes(); !slices.Equal(members, pids) {
		unix.Close(pidfd)
		return -1, fmt.Errorf("process %d has left the cgroup", pids[0])
	}
	return pidfd, nil
}
