package workspace

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

// inodeCost is the least that a file is charged, so that the limit bounds inodes too.
const inodeCost = 4096

type inode struct{ dev, ino uint64 }

func inodeOf(stat *unix.Stat_t) inode { return inode{stat.Dev, stat.Ino} }

// A walker visits a tree that hostile code may be changing. It follows no link,
// enters no mount, builds no path and holds three descriptors at any depth.
type walker struct {
	// visit is called for each entry of the folder dir.
	visit func(dir int, name string, stat *unix.Stat_t) error
	// leave, if set, is called when all in a subfolder of dir has been visited.
	leave func(dir int, name string) error

	top, here int
	trail     []level // from top to here
	buf       []byte
}

type level struct {
	name    string
	id      inode
	pending []string // subfolders
}

func openFolder(dir int, name string, resolve uint64) (int, inode, error) {
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | resolve,
	})
	if err != nil {
		return -1, inode{}, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		unix.Close(fd)
		return -1, inode{}, err
	}
	return fd, inodeOf(&stat), nil
}

// changed reports whether err only says that an entry is no longer what it was, or is a mount.
func changed(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV)
}

func (w *walker) walk(ctx context.Context, dir string) (err error) {
	if w.top, _, err = openFolder(unix.AT_FDCWD, dir, 0); err != nil {
		return err
	}
	defer unix.Close(w.top)
	var id inode
	if w.here, id, err = openFolder(w.top, ".", 0); err != nil {
		return err
	}
	defer func() { unix.Close(w.here) }()
	w.buf = make([]byte, 32<<10)
	for err = w.scan(ctx, ".", id); err == nil; {
		switch last := &w.trail[len(w.trail)-1]; {
		case len(last.pending) > 0:
			name := last.pending[0]
			last.pending = last.pending[1:]
			err = w.descend(ctx, name)
		case len(w.trail) > 1:
			err = w.ascend()
		default:
			return nil
		}
	}
	return err
}

func (w *walker) moveTo(fd int) {
	unix.Close(w.here)
	w.here = fd
}

func (w *walker) descend(ctx context.Context, name string) error {
	fd, id, err := openFolder(w.here, name, unix.RESOLVE_NO_XDEV)
	if changed(err) {
		return nil
	}
	if err != nil {
		return err
	}
	w.moveTo(fd)
	return w.scan(ctx, name, id)
}

// scan visits the entries of the current folder, and adds it to the trail.
func (w *walker) scan(ctx context.Context, name string, id inode) error {
	current := level{name: name, id: id}
	for ctx.Err() == nil {
		n, err := unix.ReadDirent(w.here, w.buf)
		if err != nil && !changed(err) {
			return err
		}
		if n <= 0 {
			w.trail = append(w.trail, current)
			return nil
		}
		_, _, entries := unix.ParseDirent(w.buf[:n], -1, nil)
		for _, entry := range entries {
			var stat unix.Stat_t
			if err = unix.Fstatat(w.here, entry, &stat, unix.AT_SYMLINK_NOFOLLOW); err == nil {
				err = w.visit(w.here, entry, &stat)
			}
			if err != nil && !changed(err) {
				return err
			}
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				current.pending = append(current.pending, entry)
			}
		}
	}
	return ctx.Err()
}

// ascend trusts ".." only if it is the folder that the walk came from.
func (w *walker) ascend() error {
	left := w.trail[len(w.trail)-1].name
	w.trail = w.trail[:len(w.trail)-1]
	back, err := w.stepTo(w.here, "..", w.trail[len(w.trail)-1].id)
	switch {
	case err != nil:
		return err
	case !back:
		return w.retrace()
	case w.leave != nil:
		return w.leave(w.here, left)
	}
	return nil
}

// retrace follows the trail from the top for as long as it is still true.
func (w *walker) retrace() error {
	from := w.top
	for depth, step := range w.trail {
		if ok, err := w.stepTo(from, step.name, step.id); !ok {
			if depth == 0 {
				return errors.Join(errors.New("the workspace is gone"), err)
			}
			w.trail = w.trail[:depth]
			return err
		}
		from = w.here
	}
	return nil
}

// stepTo moves to a folder if it is the expected one.
func (w *walker) stepTo(from int, name string, want inode) (bool, error) {
	fd, id, err := openFolder(from, name, unix.RESOLVE_NO_XDEV)
	if changed(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if id != want {
		unix.Close(fd)
		return false, nil
	}
	w.moveTo(fd)
	return true, nil
}

// measure returns the bytes allocated in dir, and tells progress the sum so far.
func measure(ctx context.Context, dir string, progress func(int64)) (int64, error) {
	var top unix.Stat_t
	if err := unix.Lstat(dir, &top); err != nil {
		return 0, err
	}
	sum := top.Blocks * 512
	// Not only hard links repeat: so does what is renamed during the walk.
	seen := map[inode]struct{}{}
	w := walker{visit: func(_ int, _ string, stat *unix.Stat_t) error {
		if _, again := seen[inodeOf(stat)]; !again {
			seen[inodeOf(stat)] = struct{}{}
			sum += max(stat.Blocks*512, inodeCost)
			progress(sum)
		}
		return nil
	}}
	err := w.walk(ctx, dir)
	return sum, err
}

// removeTree is os.RemoveAll for any depth, and spares what is mounted inside.
func removeTree(ctx context.Context, dir string) error {
	w := walker{
		visit: func(dir int, name string, stat *unix.Stat_t) error {
			if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
				return nil
			}
			return unix.Unlinkat(dir, name, 0)
		},
		leave: func(dir int, name string) error { return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR) },
	}
	if err := w.walk(ctx, dir); err != nil {
		return err
	}
	return unix.Rmdir(dir)
}
