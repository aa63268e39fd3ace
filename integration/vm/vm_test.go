//go:build integration && vm

// Package vm runs integration tests on a Debian kernel with unified cgroups,
// under QEMU. testdata/runs.sh says which, and testdata/packages.txt what the
// machine holds besides the small image. It has no network device.
//
// Emulation is slow, so the host prepares all that it can.
package vm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"loombox/integration/harness"
)

const (
	// patience guards against a hang, on a busy host too.
	patience = 15 * time.Minute
	// states is how many servers can run at once without unpacking the image.
	states = 6
	// passed is the last word of testdata/init.sh.
	passed = "vm: every run passed"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestVM(t *testing.T) {
	packages := fetchPackages(t)
	kernels, err := filepath.Glob(filepath.Join(packages, "boot", "vmlinuz-*"))
	if err != nil || len(kernels) != 1 {
		t.Fatalf("want one kernel in %s, got %q (%v)", packages, kernels, err)
	}
	_, release, _ := strings.Cut(filepath.Base(kernels[0]), "-")

	scratch := harness.Scratch(t, "vm")
	root, disk := filepath.Join(scratch, "root"), filepath.Join(scratch, "disk")
	installSystem(t, root, packages, release)
	installTests(t, root)
	installStates(t, root)
	run(t, "mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, disk, "4G")

	if console := boot(t, kernels[0], disk); !strings.Contains(console, passed) {
		t.Error("the machine stopped before every run had passed")
	}
}

// fetchPackages returns a folder with the files of the listed packages and of
// those they need. Nothing is installed on the host.
func fetchPackages(t *testing.T) string {
	t.Helper()
	list, err := os.ReadFile("testdata/packages.txt")
	harness.Check(t, err)
	return harness.Packages(t, strings.Fields(string(list))...)
}

func installSystem(t *testing.T, root, packages, release string) {
	t.Helper()
	harness.Check(t, os.Mkdir(root, 0o755))
	run(t, "tar", "-x", "--numeric-owner", "-f", harness.Image(t), "-C", root)
	run(t, "cp", "-a", "--remove-destination", filepath.Join(packages, "usr"), root)
	run(t, "chroot", root, "/usr/sbin/depmod", release)
}

// installTests lays out /loombox like the repository, as the tests expect.
func installTests(t *testing.T, root string) {
	t.Helper()
	dir, bin := filepath.Join(root, "loombox"), filepath.Dir(harness.Binary())
	harness.Check(t, os.Mkdir(dir, 0o755))
	run(t, "cp", "-rL", "..", filepath.Join(dir, "integration"))
	run(t, "install", "-D", "-t", filepath.Join(dir, "bin"), harness.Binary(), filepath.Join(bin, "loombox-guest"))
	run(t, "install", os.Getenv("LOOMBOX_TEST_VM_SUITE"), filepath.Join(dir, "integration.test"))
	run(t, "install", "testdata/init.sh", filepath.Join(root, "init"))
}

// installStates fills the machine's cache with the small image, and with state
// folders in which it is unpacked already.
func installStates(t *testing.T, root string) {
	t.Helper()
	cache := filepath.Join(root, "var/tmp/loombox-test")
	run(t, "install", "-D", "-m", "644", harness.Image(t), filepath.Join(cache, "small.tar"))
	first := filepath.Join(cache, "state-0")
	harness.StartWith(t, harness.Config{State: first}).Stop(t)
	// What the store has learnt of this kernel and this disk is untrue there.
	for _, name := range []string{"images/run", "images/sources", "guest"} {
		harness.Check(t, os.RemoveAll(filepath.Join(first, name)))
	}
	for i := 1; i < states; i++ {
		state := filepath.Join(cache, fmt.Sprint("state-", i))
		run(t, "cp", "-al", first, state)
		run(t, "find", state, "-maxdepth", "4", "-name", "*lock", "-delete") // a link would share the lock
	}
}

// boot runs the machine until it stops, and returns what it printed.
func boot(t *testing.T, kernel, disk string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// This kernel has NVMe and ext4 built in, so it needs no initrd.
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-accel", "tcg,thread=multi", "-cpu", "Nehalem", "-smp", "2", "-m", "3G",
		"-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-drive", "if=none,id=disk,format=raw,cache=unsafe,file="+strings.ReplaceAll(disk, ",", ",,"),
		"-device", "nvme,drive=disk,serial=root",
		"-kernel", kernel,
		"-append", "root=/dev/nvme0n1 rootwait rw init=/init console=ttyS0 loglevel=2 panic=-1 "+
			"cgroup_no_v1=all mitigations=off init_on_alloc=0 no_timer_check tsc=reliable")
	var console bytes.Buffer
	qemu.Stdout = io.MultiWriter(os.Stdout, &console)
	qemu.Stderr = qemu.Stdout
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Run(); err != nil {
		t.Fatalf("qemu, which may take up to %s: %v", patience, err)
	}
	return console.String()
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
}
