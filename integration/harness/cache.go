package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// cached returns the path of an entry in the cache. Root runs what is kept
// there, so nobody else may have made the folder or be able to write to it.
func cached(name string) (string, error) {
	dir := absolute(cmp.Or(os.Getenv("LOOMBOX_TEST_CACHE"), "/var/tmp/loombox-test"))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Uid != 0 || !info.IsDir() || info.Mode()&0o022 != 0 {
		return "", fmt.Errorf("the cache %s must be a folder that only root can write to", dir)
	}
	return filepath.Join(dir, name), nil
}

// entry is a path in the cache that no other test, of any process, is using.
type entry struct {
	path string
	lock *os.File
}

func claim(name string, flags int) (entry, error) {
	path, err := cached(name)
	if err != nil {
		return entry{}, err
	}
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return entry{}, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|flags); err != nil {
		return entry{}, errors.Join(err, lock.Close())
	}
	return entry{path: path, lock: lock}, nil
}

func (e entry) release() { _ = e.lock.Close() }

// claimState takes the first free state folder of the pool.
func claimState() (entry, error) {
	for i := 0; ; i++ {
		state, err := claim(fmt.Sprint("state-", i), syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return state, err
		}
	}
}

// State lends the test a state folder. It has most likely been used before,
// which saves unpacking the small image again.
func State(t testing.TB) string {
	t.Helper()
	state, err := claimState()
	Check(t, err)
	t.Cleanup(state.release)
	return state.path
}

// Image returns the path of the small image: a rootfs tar of Debian with bash,
// procps, python3 and curl.
func Image(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("LOOMBOX_TEST_IMAGE"); path != "" {
		return absolute(path)
	}
	image, err := claim("small.tar", 0)
	Check(t, err)
	defer image.release()
	if _, err := os.Stat(image.path); err == nil {
		return image.path
	}
	partial := image.path + ".partial"
	build := exec.CommandContext(t.Context(), "mmdebstrap",
		"--variant=minbase", "--format=tar", "--include=bash,procps,python3,curl", "trixie", partial)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the small image with mmdebstrap: %v\n%s", err, out)
	}
	Check(t, os.Rename(partial, image.path))
	return image.path
}
