package toolbox

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestMissingMmdebstrapIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := Build(t.Context(), t.TempDir(), io.Discard); err == nil || !strings.Contains(err.Error(), "mmdebstrap is not installed") {
		t.Errorf("got %v", err)
	}
}

func TestMissingKeyringIsNamed(t *testing.T) {
	b := builder{scratch: t.TempDir(), progress: io.Discard}
	_, err := b.trustedKeys(t.Context(), filepath.Join(b.scratch, "absent.gpg"), defaultSuite)
	if err == nil || !strings.Contains(err.Error(), "install the package debian-archive-keyring") {
		t.Errorf("got %v", err)
	}
}

func TestBuildGetsTheProxyButNoSecrets(t *testing.T) {
	t.Setenv("SANDBOX_AUTH_TOKEN", "secret")
	t.Setenv("http_proxy", "http://proxy.test")
	env := builder{}.environment()
	if !slices.Contains(env, "http_proxy=http://proxy.test") || slices.Contains(env, "SANDBOX_AUTH_TOKEN=secret") {
		t.Errorf("environment is %q", env)
	}
}

func TestLogShowsWholeLinesAndExplainsFailure(t *testing.T) {
	var progress strings.Builder
	log := &buildLog{progress: &progress}
	output := "I: fetching\n\nE: not signed\nE: not signed\n" + strings.Repeat("x", 5000) + "\nE: gave up\n"
	if _, err := io.Copy(log, iotest.OneByteReader(strings.NewReader(output))); err != nil {
		t.Fatal(err)
	}
	want := "  fetching\n  E: not signed\n  E: not signed\n  " + strings.Repeat("x", maxLineBytes) + "\n  E: gave up\n"
	if progress.String() != want {
		t.Errorf("progress is %q, want %q", &progress, want)
	}
	if got, want := log.explain(errors.New("exit 1")).Error(), "mmdebstrap: exit 1: not signed; gave up"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
