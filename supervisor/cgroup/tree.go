// Package cgroup places an instance's cgroups, checks that their limits hold,
// and removes them, on cgroup v1 and v2. The runtimes create and fill them.
package cgroup

import (
	"errors"
	"fmt"
	"maps"
	"math"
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
	// unit is the v2 cgroup whose limits Claim must copy, if any.
	unit string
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

// LocateLasting is Locate for sandboxes that outlive the supervisor. Under v2,
// systemd cannot start a process in a unit's cgroup once that has children with
// limits. Unless the unit has DelegateSubgroup, the tree must lie outside it.
func LocateLasting(name string) (*Tree, error) {
	t, err := Locate(name)
	if err == nil && strings.HasSuffix(t.delegated, ".service") && !startedInLeaf() {
		return t.outside(name), nil
	}
	return t, err
}

// Reopen returns a tree by its Places.
func Reopen(places map[string]string) *Tree { return &Tree{dirs: places} }

// Places returns the tree's folder for each controller.
func (t *Tree) Places() map[string]string { return maps.Clone(t.dirs) }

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

// MaxCPU is the smallest cpu quota on or above the tree, in cores, or infinity.
func (t *Tree) MaxCPU() float64 {
	most := math.Inf(1)
	for dir := t.dirs["cpu"]; dir != "/"; dir = path.Dir(dir) {
		var text []byte
		for _, file := range []string{"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"} {
			part, _ := os.ReadFile(path.Join(dir, file)) // the first is v2's, the others v1's
			text = append(text, part...)
		}
		var quota, period float64
		if _, err := fmt.Sscan(string(text), &quota, &period); err == nil && quota > 0 {
			most = min(most, math.Floor(100*quota/period)/100)
		}
	}
	return most
}

// String is the tree's folder in the memory hierarchy.
func (t *Tree) String() string { return t.dirs["memory"] }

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
