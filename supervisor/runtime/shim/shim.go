// Package shim drives Kata Containers, which has no OCI command line, through
// its containerd shim. No containerd runs: the driver starts one shim for each
// container, and speaks the Task service to it over ttrpc.
package shim

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"loombox/spec"
	"loombox/supervisor/runtime"
	"loombox/supervisor/runtime/tool"
)

const (
	kataShim    = "containerd-shim-kata-v2"
	kataRuntime = "kata-runtime"
	// namespace keeps our containers apart from those of a containerd on the host.
	namespace = "loombox"
	// systemPath is where a shim finds its helpers if the server's PATH lacks them.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Files in a container's folder.
const (
	logFile = "log" // shims look for this name
	// addressFile holds what the shim printed as it started. It is written before
	// the shim is asked for a container.
	addressFile = "shim-address"
)

type driver struct {
	program string
	kernel  spec.Kernel
	config  string
	warning sync.Once
}

// New checks that the chosen shim runs, and returns its driver.
func New(ctx context.Context, choice runtime.Choice) (runtime.Runtime, error) {
	program, err := findShim(choice.Path)
	if err != nil {
		return nil, err
	}
	d := &driver{program: program}
	if choice.Config != "" {
		if d.config, err = filepath.Abs(choice.Config); err != nil {
			return nil, err
		}
	}
	if d.kernel, err = identify(ctx, program); err != nil {
		return nil, err
	}
	return d, nil
}

func findShim(path string) (string, error) {
	program, err := tool.Find(cmp.Or(path, kataShim))
	if err != nil || filepath.Base(program) != kataRuntime {
		return program, err
	}
	return beside(program, kataShim)
}

// beside finds another program of the same installation, which may be linked
// into PATH only in part.
func beside(program, name string) (string, error) {
	if path, err := tool.Find(filepath.Join(filepath.Dir(program), name)); err == nil {
		return path, nil
	}
	target, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", err
	}
	return tool.Find(filepath.Join(filepath.Dir(target), name))
}

// identify goes by what the program says it is. A virtual machine is confined
// less on the host, so a name can get a shim refused but never trusted.
func identify(ctx context.Context, program string) (spec.Kernel, error) {
	version, err := tool.Output(ctx, tool.Command(ctx, program, "--version"))
	if err == nil && strings.HasPrefix(version, "Kata Containers") {
		return spec.VM, nil
	}
	if err != nil && ctx.Err() == nil {
		version, err = tool.Output(ctx, tool.Command(ctx, program, "-v")) // containerd's own shims
	}
	if err != nil {
		return 0, fmt.Errorf("the runtime does not run: %w", err)
	}
	if strings.Contains(filepath.Base(program), "kata") {
		return 0, fmt.Errorf("%s is not Kata's shim, and would isolate less: it calls itself %.40q", program, version)
	}
	return spec.HostKernel, nil
}

// CheckKata asks kata-runtime whether this host can run Kata's machines.
func CheckKata(ctx context.Context, choice runtime.Choice) error {
	shim, err := findShim(choice.Path)
	if err != nil {
		return err
	}
	program, err := beside(shim, kataRuntime)
	if err != nil {
		if program, err = tool.Find(kataRuntime); err != nil {
			return err
		}
	}
	args := []string{"check", "--no-network-checks"}
	if choice.Config != "" {
		config, err := filepath.Abs(choice.Config)
		if err != nil {
			return err
		}
		args = append([]string{"--config", config}, args...)
	}
	_, err = tool.Output(ctx, tool.Command(ctx, program, args...))
	return err
}

func (d *driver) Kernel() spec.Kernel { return d.kernel }

// containerdAddress is where nothing listens. Shims name their socket after it.
func containerdAddress(dir string) string { return filepath.Join(dir, "containerd.sock") }

// run runs one of the shim's subcommands. The daemon that start leaves has a
// process group of its own, and the parent-death signal does not pass to it.
func (d *driver) run(ctx context.Context, name, dir string, args ...string) (string, error) {
	flags := []string{"-namespace", namespace, "-id", name, "-address", containerdAddress(dir), "-publish-binary", "/bin/true"}
	cmd := tool.Command(ctx, d.program, append(flags, args...)...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + strings.TrimPrefix(os.Getenv("PATH")+":"+systemPath, ":")}
	return tool.Output(ctx, cmd)
}

func (d *driver) Start(ctx context.Context, b runtime.Bundle) error {
	tool.AdoptOrphans()
	if d.kernel != spec.VM {
		d.warning.Do(func() {
			slog.Warn("the shim is not Kata's: a session is not a virtual machine, and shares the host's kernel", "shim", d.program)
		})
	}
	if err := b.WriteConfig(); err != nil {
		return err
	}
	writer, err := relayLog(b.Name, b.Dir)
	if err != nil {
		return fmt.Errorf("open the shim's log: %w", err)
	}
	defer writer.Close()

	printed, err := d.run(ctx, b.Name, b.Dir, "start")
	if err != nil {
		return err
	}
	at, err := parseAddress(printed)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(b.Dir, addressFile), []byte(printed), 0o600); err != nil {
		return err
	}
	task, err := dial(ctx, at, b.Name)
	if err != nil {
		return err
	}
	defer task.close()
	if err := task.start(ctx, b, d.config); err != nil || d.kernel == spec.VM || b.Lasting {
		return err
	}
	return task.releaseStdin(ctx)
}

// relayLog makes the FIFO without whose reader a shim blocks. The relay ends
// when both the shim and the returned writer have closed it.
func relayLog(name, dir string) (writer *os.File, err error) {
	path := filepath.Join(dir, logFile)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, err
	}
	if writer, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	reader, err := os.Open(path)
	if err != nil {
		writer.Close()
		return nil, err
	}
	go func() {
		defer reader.Close()
		for lines := bufio.NewReader(reader); ; {
			line, _, err := lines.ReadLine() // a long line comes in pieces
			if err != nil {
				return
			}
			slog.Debug("shim", "sandbox", name, "line", string(line))
		}
	}()
	return writer, nil
}
