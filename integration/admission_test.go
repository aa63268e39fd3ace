//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"loombox/integration/harness"
)

// startInMemory starts a server in a cgroup with that much memory for it and its sessions.
func startInMemory(t *testing.T, mb int, env ...string) *harness.Server {
	t.Helper()
	var dir, limit string
	if unifiedCgroups() {
		dir, limit = newCgroup(t), "memory.max"
		harness.Check(t, unix.Setxattr(dir, "trusted.delegate", []byte("1"), 0))
	} else {
		_, own, _ := strings.Cut(installedText(t, "/proc/self/cgroup"), ":memory:")
		own, _, _ = strings.Cut(own, "\n")
		var err error
		dir, err = os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", own), "loombox-test-")
		harness.Check(t, err)
		t.Cleanup(func() { removeCgroup(t, dir) })
		harness.Check(t, os.Chmod(dir, 0o755))
		limit = "memory.limit_in_bytes"
	}
	harness.Check(t, os.WriteFile(filepath.Join(dir, limit), fmt.Append(nil, mb<<20), 0))
	return harness.StartWith(t, harness.Config{Env: env, Wrap: []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, dir}})
}

func TestAdmissionRefusesWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	srv := startInMemory(t, 400)
	srv.Open(t, nil).Close(t) // a limit above the host's memory is no reason
	hog := srv.Open(t, args{"mem_mb": 1024, "tmpfs_mb": 400})
	hog.Run(t, "fallocate -l 200M big")
	srv.Open(t, nil).Close(t)
	harness.Fails(t, hog.Call(t, "sandbox_fork", nil), "short of memory")

	hog.Run(t, "fallocate -l 280M big")
	harness.Fails(t, srv.Call(t, "sandbox_open", args{}), "short of memory", "try again later")
	harness.Equal(t, "the running session's file", hog.Run(t, "stat -c %s big && rm big"), fmt.Sprint(280<<20))
	srv.Open(t, nil).Run(t, "true")
}

func TestAdmissionWithReservedMemory(t *testing.T) {
	t.Parallel()
	srv := startInMemory(t, 400, "SANDBOX_RESERVE_MEMORY=1")
	harness.Fails(t, srv.Call(t, "sandbox_open", args{}), "never", "at most 368")
	first := srv.Open(t, args{"mem_mb": 200})
	harness.Fails(t, srv.Call(t, "sandbox_open", args{"mem_mb": 200}), "needs 200 MB and 168 MB", "try again later")
	srv.Open(t, args{"mem_mb": 168})
	first.Close(t)
	srv.Open(t, args{"mem_mb": 200})
}
