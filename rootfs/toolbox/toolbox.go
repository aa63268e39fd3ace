// Package toolbox builds the default image, Debian with the common toolchains, using mmdebstrap.
package toolbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
)

// Build writes the toolbox as a rootfs tar somewhere in scratch, and returns its path.
// The caller owns scratch and removes it. Build needs root. However it ends, even by
// SIGKILL, it leaves no process and no mount.
func Build(ctx context.Context, scratch string, progress io.Writer) (string, error) {
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		return "", errors.New("mmdebstrap is not installed: install the packages mmdebstrap and debian-archive-keyring, or set SANDBOX_IMAGE to a rootfs tar")
	}
	b := builder{scratch: scratch, progress: progress}
	keys, err := b.trustedKeys(ctx, hostKeyring)
	if err != nil {
		return "", err
	}
	tar := filepath.Join(scratch, "toolbox.tar")
	if err := b.mmdebstrap(ctx, keys, append(recipe(), tar)...); err != nil {
		return "", err
	}
	return tar, nil
}

type builder struct {
	scratch  string
	progress io.Writer
}

// mmdebstrap runs the program once, verifying the archive with the keyrings in the folder keys.
func (b builder) mmdebstrap(ctx context.Context, keys string, args ...string) error {
	cmd := exec.CommandContext(ctx, "mmdebstrap", append([]string{"--mode=root", "--keyring=" + keys}, args...)...)
	cmd.Dir = b.scratch
	cmd.Env = b.environment()
	// As PID 1 of its own namespaces, it takes every process and mount with it when it dies.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
		Setsid:       true,
	}
	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	log := &buildLog{progress: b.progress}
	cmd.Stdout, cmd.Stderr = log, log
	stop := log.heartbeat()
	err := cmd.Run()
	stop()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return log.explain(err)
	}
	return nil
}

// environment keeps the server's variables, its token among them, from the packages' scripts.
func (b builder) environment() []string {
	env := []string{
		fmt.Sprintf("PATH=%s:/usr/sbin:/usr/bin:/sbin:/bin", os.Getenv("PATH")),
		"TMPDIR=" + b.scratch,
		"LC_ALL=C.UTF-8",
	}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
