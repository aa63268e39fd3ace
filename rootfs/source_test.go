package rootfs

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func writeSource(t *testing.T, path, text string) *source {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	src, err := openSource(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { src.Close() })
	return src
}

func TestMemoHoldsOnlyForASettledUnchangedFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "image.tar")
	src := writeSource(t, path, "old")
	for _, age := range []time.Duration{0, settleTime} {
		src.opened = time.Unix(0, src.stamp.Ctime).Add(age)
		if err := src.remember(dir, "id"); err != nil {
			t.Fatal(err)
		}
		if id, _ := src.recall(dir); (id == "id") != (age == settleTime) {
			t.Errorf("a file %s old is recalled as %q", age, id)
		}
	}

	// The same inode, size and mtime; only ctime tells, once the kernel's clock has ticked.
	changed := writeSource(t, path, "new")
	for changed.stamp.Ctime == src.stamp.Ctime {
		time.Sleep(5 * time.Millisecond)
		changed = writeSource(t, path, "new")
	}
	if id, ok := changed.recall(dir); ok {
		t.Errorf("a changed file is recalled as %q", id)
	}
}

func TestSourceMustBeARegularFile(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{dir, fifo} {
		if _, err := openSource(path); err == nil || !strings.Contains(err.Error(), "not a regular file") {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestSourceStopsWhenCancelled(t *testing.T) {
	src := writeSource(t, filepath.Join(t.TempDir(), "image.tar"), "data")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := io.ReadAll(src.reader(ctx)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
