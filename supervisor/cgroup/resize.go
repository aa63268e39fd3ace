package cgroup

import (
	"fmt"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runtime-spec/specs-go"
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
