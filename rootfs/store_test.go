//go:build exclude_graphdriver_btrfs

package rootfs

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.podman.io/storage"
)

func TestFormatMarker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "format")
	for range 2 {
		if err := checkFormat(path); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(path, []byte("loombox image store 2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := checkFormat(path); err == nil || !strings.Contains(err.Error(), "store 2") {
		t.Errorf("a later format gave %v", err)
	}
}

func TestImportWaitsForTheLockUntilCancelled(t *testing.T) {
	s := &Store{dir: t.TempDir()}
	lock, err := s.tryLock()
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var progress strings.Builder
	err = s.exclusively(ctx, &progress, func() error { return errors.New("ran without the lock") })
	if !errors.Is(err, context.Canceled) || !strings.Contains(progress.String(), "waiting") {
		t.Errorf("got %v after printing %q", err, &progress)
	}
}

func TestPathThatOverlayCannotTake(t *testing.T) {
	if _, err := OpenStore(filepath.Join(t.TempDir(), "a,b")); err == nil || !strings.Contains(err.Error(), "a comma") {
		t.Errorf("got %v", err)
	}
}

func TestUnusedLeaves(t *testing.T) {
	layers := []storage.Layer{
		{ID: "base"}, {ID: "top", Parent: "base"},
		{ID: "half", Parent: "base"}, {ID: "half-top", Parent: "half"},
		{ID: "alone"},
	}
	got := unusedLeaves([]storage.Image{{TopLayer: "top"}}, layers)
	if want := []string{"half-top", "alone"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
