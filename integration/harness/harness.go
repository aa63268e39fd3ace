// Package harness starts the built loombox binary and drives it as a client
// would. It needs root. A test reads:
//
//	s := harness.Shared(t).Open(t, harness.Args{"mem_mb": 128})
//	out := s.Run(t, "id -u")
//
// Sessions and servers end with their test, which fails if a server leaves
// anything on the host. The environment can move what the harness uses:
//
//	LOOMBOX_TEST_BIN    the folder of the binaries (../bin)
//	LOOMBOX_TEST_IMAGE  the small rootfs tar (built once, into the cache)
//	LOOMBOX_TEST_CACHE  the image and the state folders (/var/tmp/loombox-test)
//
// On a slow machine, LOOMBOX_TEST_SLOWDOWN multiplies the short TTLs and timeouts
// that tests wait out.
//
// SANDBOX_RUNTIME and SANDBOX_RUNTIME_PATH reach every server. Other SANDBOX_
// variables do not.
package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Patience bounds every wait. It guards against hangs and says nothing of
// speed, so it suits an emulated machine too.
const Patience = 2 * time.Minute

// Main runs the tests of a package, for its TestMain, and returns the exit code.
func Main(m *testing.M) int {
	if err := prerequisites(); err != nil {
		fmt.Fprintln(os.Stderr, "integration:", err)
		return 1
	}
	code := m.Run()
	if err := stopShared(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the shared server:", err)
		return 1
	}
	return code
}

func prerequisites() error {
	if os.Geteuid() != 0 {
		return errors.New("these tests start real containers and need root: run `make test`")
	}
	if _, err := os.Stat(Binary()); err != nil {
		return fmt.Errorf("%w: run `make build`", err)
	}
	return nil
}

// Binary returns the absolute path of loombox.
func Binary() string {
	return absolute(filepath.Join(cmp.Or(os.Getenv("LOOMBOX_TEST_BIN"), "../bin"), "loombox"))
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// Scale stretches a duration within which a test must get some work done.
func Scale(t testing.TB, d time.Duration) time.Duration {
	t.Helper()
	factor, err := strconv.Atoi(cmp.Or(os.Getenv("LOOMBOX_TEST_SLOWDOWN"), "1"))
	if err != nil || factor < 1 {
		t.Fatal("LOOMBOX_TEST_SLOWDOWN must be a whole number from 1 up")
	}
	return d * time.Duration(factor)
}

// Eventually waits until done is true, and fails the test if it never is.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	if !poll(Patience, done) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
