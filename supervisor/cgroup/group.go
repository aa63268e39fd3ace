package cgroup

import (
	"fmt"
	"path"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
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
