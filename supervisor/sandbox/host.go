// Package sandbox starts, drives and removes single sandboxes, and keeps the
// state folder in which a later start finds what a crash left. It knows
// nothing of owners or lifetimes.
package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"loombox/spec"
	"loombox/supervisor/cgroup"
	"loombox/supervisor/runtime"
)

// ErrLocked reports a state folder that another server is using.
var ErrLocked = errors.New("another loombox server is using the state folder")

// Config sets up a Host.
type Config struct {
	StateDir string
	Runtime  runtime.Choice
	// Guest is the path of loombox-guest.
	Guest string
	User  spec.User
	Log   *slog.Logger
}

// Host is one instance's share of the machine.
type Host struct {
	config  Config
	runtime runtime.Runtime
	lock    *os.File
	// instance names the state folder, whatever its path, and not a copy of it.
	instance   string
	cgroups    *cgroup.Tree
	cpus       *cpuPicker
	guestLayer string
}

// NewHost locks the state folder and sweeps what an earlier server left.
func NewHost(config Config) (_ *Host, err error) {
	h := &Host{config: config}
	if h.runtime, err = NewRuntime(config.Runtime); err != nil {
		return nil, err
	}
	if err := h.lockState(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, h.Close())
		}
	}()

	if err := h.sweep(); err != nil {
		return nil, fmt.Errorf("sweep the sandboxes of an earlier server: %w", err)
	}
	if h.guestLayer, err = pinGuest(config.Guest, h.path("guest")); err != nil {
		return nil, err
	}
	if h.cpus, err = newCPUPicker(); err != nil {
		return nil, err
	}
	return h, h.claimCgroups()
}

func (h *Host) lockState() (err error) {
	if h.config.StateDir, err = filepath.Abs(h.config.StateDir); err != nil {
		return err
	}
	if err := os.MkdirAll(h.path(sandboxesDir), 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	var dir unix.Stat_t
	if err := unix.Stat(h.config.StateDir, &dir); err != nil {
		return err
	}
	// What the folder holds decides what root kills and runs.
	if int(dir.Uid) != os.Geteuid() || dir.Mode&0o022 != 0 {
		return fmt.Errorf("the state folder %s must belong to root and be writable by no one else", h.config.StateDir)
	}
	h.instance = fmt.Sprintf("loombox-%.6x", sha256.Sum256(fmt.Append(nil, dir.Dev, dir.Ino)))

	// A lock file could be deleted as stale, and a second server would sweep the first.
	if h.lock, err = os.Open(h.config.StateDir); err != nil {
		return err
	}
	if err = unix.Flock(int(h.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		h.lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("%w %s", ErrLocked, h.config.StateDir)
		}
	}
	return err
}

// claimCgroups records the tree before it exists, so that a sweep finds it
// even if the next server runs in another cgroup.
func (h *Host) claimCgroups() (err error) {
	if h.cgroups, err = cgroup.Locate(h.instance); err != nil {
		return err
	}
	if err := save(h.path(cgroupsFile), cgroupsRecord{Version: formatVersion, Dirs: h.cgroups.Dirs()}); err != nil {
		return err
	}
	return h.cgroups.Claim()
}

// Fit lowers ceilings to what the supervisor itself has to give.
func (h *Host) Fit(most spec.Limits) spec.Limits {
	most.CPU = min(most.CPU, float64(len(h.cpus.ids)), h.cgroups.MaxCPU())
	var procs unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &procs) == nil && procs.Cur < uint64(most.Pids+spec.PidsHeadroom) {
		most.Pids = max(int(procs.Cur)-spec.PidsHeadroom, spec.MinPids)
	}
	return most
}

// Close removes all that is left of the instance's sandboxes, and unlocks the
// state folder.
func (h *Host) Close() error {
	defer h.lock.Close()
	if h.cgroups == nil {
		return nil
	}
	if err := h.cgroups.Release(); err != nil {
		return err
	}
	return h.sweep()
}

func (h *Host) path(parts ...string) string {
	return filepath.Join(h.config.StateDir, filepath.Join(parts...))
}
