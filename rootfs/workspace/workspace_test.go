package workspace

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"loombox/spec"
)

const mib = 1 << 20

var anon = Owner{Name: "anon"}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRoot(t *testing.T, maxMB int) *Root {
	t.Helper()
	root, err := OpenRoot(t.TempDir(), spec.User{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, maxMB)
	check(t, err)
	return root
}

func open(t *testing.T, root *Root) *Workspace {
	t.Helper()
	w, err := root.Open(anon, "w")
	check(t, err)
	t.Cleanup(w.Close)
	return w
}

func fill(t *testing.T, dir, name string, size int) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, name), make([]byte, size), 0o600))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never true:", what)
		}
	}
}

func TestNoTwoOwnersShareAFolder(t *testing.T) {
	pieces := []string{"anon", "op_0123456789abcdef", "op_0123456789ABCDEF", "name:", "a", "A", ".", "..", "/", ":", "1", "\n", "\x00", "\xff",
		strings.Repeat("x", 300), Owner{Name: "a"}.folder()}
	owners := map[string]Owner{}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 4).Draw(t, "pieces"), "")
		for cut := range len(text) + 1 {
			owner := Owner{text[:cut], text[cut:]}
			folder := owner.folder()
			if !sidecarFolder.MatchString(folder) && !hashedFolder.MatchString(folder) {
				t.Fatalf("%q has the unsafe folder %q", owner, folder)
			}
			if other, taken := owners[folder]; taken && other != owner {
				t.Fatalf("%q and %q share %s", owner, other, folder)
			}
			owners[folder] = owner
		}
	})
}

func TestLinksInPlaceOfFoldersAreRefused(t *testing.T) {
	for _, link := range []string{"anon", "anon/w"} {
		root := newRoot(t, 1)
		path := filepath.Join(root.dir, link)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.Symlink(t.TempDir(), path))
		if _, err := root.Open(anon, "w"); err == nil || !strings.Contains(err.Error(), "not a folder") {
			t.Errorf("a link at %s gives %v", link, err)
		}
	}
}

func TestOneHolderAtATime(t *testing.T) {
	root := newRoot(t, 1)
	w := open(t, root)
	if _, err := root.Open(anon, "w"); !errors.Is(err, ErrBusy) {
		t.Fatalf("a second open gives %v", err)
	}
	w.Close()
	open(t, root)
}

func TestWalkOfAnAwkwardTree(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	fill(t, outside, "big", 8*mib)
	check(t, os.Symlink(outside, filepath.Join(dir, "link")))
	fill(t, dir, "file", 2*mib)
	check(t, os.Link(filepath.Join(dir, "file"), filepath.Join(dir, "twin")))
	fill(t, dir, "sparse", 0)
	check(t, os.Truncate(filepath.Join(dir, "sparse"), 1<<30))
	const depth = 3000 // its path is longer than PATH_MAX
	fd, _, err := openFolder(unix.AT_FDCWD, dir, 0)
	check(t, err)
	for range depth {
		check(t, unix.Mkdirat(fd, "d", 0o700))
		next, _, err := openFolder(fd, "d", 0)
		check(t, errors.Join(err, unix.Close(fd)))
		fd = next
	}
	check(t, unix.Close(fd))

	size, err := measure(t.Context(), dir, func(int64) {})
	check(t, err)
	if want := int64(2*mib + depth*inodeCost); size < want || size > want+mib {
		t.Errorf("measured %d bytes, want about %d", size, want)
	}
	check(t, removeTree(t.Context(), dir))
	_, err = os.Stat(filepath.Join(outside, "big"))
	check(t, err)
}

func TestWalkGoesOnWhenItsFolderIsMoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"x", "y"} {
		check(t, os.MkdirAll(filepath.Join(dir, "a", name, "in-"+name), 0o700))
	}
	visited := 0
	w := walker{visit: func(_ int, entry string, _ *unix.Stat_t) error {
		name, inner := strings.CutPrefix(entry, "in-")
		if !inner {
			return nil
		}
		visited++
		return os.Rename(filepath.Join(dir, "a", name), filepath.Join(dir, name))
	}}
	check(t, w.walk(t.Context(), dir))
	if visited != 2 {
		t.Errorf("visited %d of 2 folders", visited)
	}
}

func TestFullnessOutlivesAShortSession(t *testing.T) {
	root := newRoot(t, 2)
	w := open(t, root)
	fill(t, w.Dir, "big", 4*mib)
	w.Close()
	w = open(t, root)
	eventually(t, "full", w.Full)
	check(t, os.Remove(filepath.Join(w.Dir, "big")))
	eventually(t, "not full", func() bool { return !w.Full() })
}

func TestReopeningCannotRatchet(t *testing.T) {
	root := newRoot(t, 1)
	w := open(t, root)
	fill(t, w.Dir, "big", 2*mib)
	w.Close()
	w = open(t, root)
	eventually(t, "marked as full", func() bool {
		rec, err := w.lock.read()
		return err == nil && rec.Mark > 0
	})
	fill(t, w.Dir, "more", maxOverrun+mib)
	w.Close()
	var err error
	for range maxUnwalkedOpens + 2 {
		next, refusal := root.Open(anon, "w")
		if err = refusal; err != nil {
			break
		}
		next.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "kept growing") {
		t.Fatalf("the last open gives %v", err)
	}
	check(t, os.Remove(filepath.Join(w.Dir, "more")))
	open(t, root)
}

func TestMeterOnANearlyFullDisk(t *testing.T) {
	with := func(freeMB int64) disk { return disk{bytes: supply{freeMB * mib, 100 * mib}} }
	m := meter{limit: 1000 * mib, first: with(500), last: with(500)}
	check(t, errors.Join(m.measured(0, 0), m.sample(with(300)), m.measured(200*mib, m.Debt)))
	if m.full() {
		t.Error("full while there is room")
	}
	check(t, m.sample(with(90)))
	if !m.full() || !m.due() {
		t.Errorf("in the reserve: full %t, walk due %t", m.full(), m.due())
	}
	check(t, m.measured(200*mib, m.Debt)) // a neighbour took it
	if err := m.judge(210 * mib); !errors.Is(err, errDiskFull) {
		t.Errorf("growth into the reserve gives %v", err)
	}
	if err := m.sample(with(40)); !errors.Is(err, errDiskFull) {
		t.Errorf("a fall that no walk explains gives %v", err)
	}
}
