// Package cgroup places an instance's cgroups, checks that their limits hold,
// and removes them, on cgroup v1 and v2. The runtimes create and fill them.
package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs"
)

// controllers are those without which a sandbox's limits cannot be enforced.
var controllers = []string{"cpu", "memory", "pids"}

// Tree is the cgroup under which one instance keeps its sandboxes. It lies
// inside the supervisor's own where it can, so that a limit on the service or
// the sidecar covers them too.
type Tree struct {
	// path is how an OCI spec names the tree.
	path string
	// dirs has its folder in each hierarchy, by controller.
	dirs map[string]string
	// swap is whether swap can be limited.
	swap bool
	// delegated is the v2 cgroup that Claim must vacate, if any.
	delegated string
}

// Locate finds the place for a tree called name, and changes nothing.
func Locate(name string) (*Tree, error) {
	if cgroups.IsCgroup2UnifiedMode() {
		return locateV2(name)
	}
	manager, err := fs.NewManager(&cgroups.Cgroup{Path: name, Resources: &cgroups.Resources{}}, nil)
	if err != nil {
		return nil, fmt.Errorf("find the cgroup hierarchies: %w", err)
	}
	t := &Tree{path: name, dirs: manager.GetPaths()}
	for _, controller := range controllers {
		if _, err := cgroups.ReadFile(path.Dir(t.dirs[controller]), "cgroup.procs"); err != nil {
			return nil, missing(controller)
		}
	}
	t.swap = cgroups.PathExists(path.Join(path.Dir(t.dirs["memory"]), "memory.memsw.limit_in_bytes"))
	return t, nil
}

func missing(controller string) error {
	return fmt.Errorf("the %s cgroup controller is not available, so a session's %[1]s limit cannot be enforced", controller)
}

// Version is 1 or 2.
func Version() int {
	if cgroups.IsCgroup2UnifiedMode() {
		return 2
	}
	return 1
}

// Dirs returns the tree's folders, which may not exist yet.
func (t *Tree) Dirs() []string { return slices.Compact(slices.Sorted(maps.Values(t.dirs))) }

// LimitsSwap reports whether the kernel accounts swap to cgroups.
func (t *Tree) LimitsSwap() bool { return t.swap }

// Group returns the cgroup of one sandbox.
func (t *Tree) Group(name string) Group { return Group{tree: t, name: name} }

// Release removes the tree with all that is in it, and undoes Claim.
func (t *Tree) Release() error {
	if err := Remove(t.Dirs()); err != nil {
		return err
	}
	t.moveBack()
	return nil
}

// checkNoSwap makes up for a kernel that cannot limit swap.
func checkNoSwap() error {
	swaps, err := os.ReadFile("/proc/swaps")
	if errors.Is(err, os.ErrNotExist) || err == nil && strings.Count(string(swaps), "\n") <= 1 {
		return nil
	}
	return errors.Join(err, errors.New("the host has swap that cgroups cannot limit; boot with swapaccount=1, or turn swap off"))
}
