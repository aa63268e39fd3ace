// Package runc runs containers with libcontainer, in the supervisor's process.
package runc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces before Go starts
	"github.com/opencontainers/runc/libcontainer/seccomp"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"golang.org/x/sys/unix"

	// Without this, libcontainer cannot apply the device rules.
	_ "github.com/opencontainers/cgroups/devices"

	"loombox/supervisor/runtime"
)

// libcontainer sets a container up by running this program again.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		libcontainer.Init()
	}
}

// favour ranks the guest above the commands of its own cgroup, which inherit
// none of this. It is a help and not a promise, so errors are dropped.
func favour(guest int) {
	// So that it can enforce a time-out while hundreds of processes spin.
	_ = unix.Setpriority(unix.PRIO_PROCESS, guest, -15)
	// The supervisor's own score may be the highest, or may forbid any kill.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", guest), []byte("0"), 0)
}

type driver struct{}

// New returns the runtime.
func New() (runtime.Runtime, error) {
	if !seccomp.Enabled {
		return nil, errors.New("this loombox was built without seccomp and will not run sessions; build it with `make build`")
	}
	return driver{}, nil
}

func (driver) Start(b runtime.Bundle) (runtime.Container, error) {
	config, err := configure(b)
	if err != nil {
		return nil, fmt.Errorf("convert the spec: %w", err)
	}
	created, err := libcontainer.Create(filepath.Join(b.Dir, "runc"), b.Name, config)
	if err != nil {
		return nil, err
	}
	process := b.Spec.Process
	c := &container{init: &libcontainer.Process{
		Init:   true,
		Args:   process.Args,
		Env:    process.Env,
		Cwd:    process.Cwd,
		UID:    int(process.User.UID),
		GID:    int(process.User.GID),
		Stdin:  b.Channel,
		Stdout: b.Channel,
		Stderr: b.Stderr,
	}}
	if err := created.Start(c.init); err != nil {
		return nil, err
	}
	if pid, err := c.init.Pid(); err == nil {
		favour(pid)
	}
	if err := created.Exec(); err != nil {
		return nil, errors.Join(err, c.Kill())
	}
	return c, nil
}

func configure(b runtime.Bundle) (*configs.Config, error) {
	config, err := specconv.CreateLibcontainerConfig(&specconv.CreateOpts{CgroupName: b.Name, Spec: b.Spec})
	if err != nil {
		return nil, err
	}
	config.Namespaces.Add(configs.NEWUSER, b.UserNS)
	config.Namespaces.Add(configs.NEWIPC, b.IPCNS)
	return config, nil
}

type container struct{ init *libcontainer.Process }

// Kill relies on the kernel, which ends a PID namespace with its first process.
func (c *container) Kill() error {
	if err := c.init.Signal(unix.SIGKILL); err != nil {
		return err
	}
	if state, err := c.init.Wait(); state == nil {
		return err
	}
	return nil
}
