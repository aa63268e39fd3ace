package cgroup

import (
	"fmt"
	"slices"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Shrink lowers the limits of a running group.
func (g Group) Shrink(r *specs.LinuxResources) error {
	for _, l := range g.limits(r) {
		if err := cgroups.WriteFile(g.dir(l.controller()), l.file, l.want); err != nil {
			return fmt.Errorf("change the %s limit: %w", l.controller(), err)
		}
	}
	return nil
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
