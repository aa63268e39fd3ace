package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"loombox/spec"
	"loombox/supervisor/cgroup"
)

// namePattern matches the names that Start gives to sandboxes.
var namePattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// sweep removes this instance's sandboxes: processes and cgroups first, since
// their host ids must not be lent again while they live. Their mounts go with them.
func (h *Host) sweep() error {
	tree, err := load[cgroupsRecord](h.path(cgroupsFile))
	if err != nil {
		return fmt.Errorf("read %s: %w", h.path(cgroupsFile), err)
	}
	// In a copy of a state folder, the record names the original's cgroups.
	ours := slices.DeleteFunc(tree.Dirs, func(dir string) bool { return filepath.Base(dir) != h.instance })
	if err := cgroup.Remove(ours); err != nil {
		return err
	}

	entries, err := os.ReadDir(h.path(sandboxesDir))
	for _, entry := range entries {
		dir := h.path(sandboxesDir, entry.Name())
		if r, orphan := inspect(dir); entry.IsDir() && orphan {
			h.config.Log.Info("sweeping an orphan", "sandbox", entry.Name())
			err = errors.Join(err, removeFolder(dir, r.HostID))
		} else {
			h.config.Log.Warn("leaving alone what is not labelled as a sandbox", "path", dir)
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(h.path(cgroupsFile))
}

// inspect reports whether dir is a sandbox's: labelled, or caught by a crash
// while its label was being written or removed.
func inspect(dir string) (r record, orphan bool) {
	r, err := load[record](filepath.Join(dir, recordFile))
	if err != nil || r.Version != 0 {
		return r, r.Labels[spec.ManagedLabel] == "1"
	}
	if !namePattern.MatchString(filepath.Base(dir)) {
		return r, false
	}
	if info, err := os.Stat(filepath.Join(dir, recordFile)); err == nil {
		return r, info.Size() == 0
	}
	entries, err := os.ReadDir(dir)
	return r, err == nil && (len(entries) == 0 || len(entries) == 1 && entries[0].Name() == recordFile+draftSuffix)
}

// removeFolder is the last step for a sandbox, whether closed or swept.
func removeFolder(dir string, hostID uint32) error {
	if err := releaseHostID(hostID, dir); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // RemoveAll reports what matters
	for _, entry := range entries {
		if entry.Name() != recordFile {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(dir)
}
