package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// workPath is spec.WorkDir, which the guest is too small to import.
const workPath = "/work"

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// workDir confines file I/O to one folder. Without it the workload could use a
// link to have the guest open the guest's own memory or channel in /proc.
type workDir struct {
	root *os.Root
}

func openWorkDir() (*workDir, error) {
	root, err := os.OpenRoot(workPath)
	return &workDir{root: root}, err
}

// keepEnterable undoes a chmod that would make every later call fail.
func (w *workDir) keepEnterable() {
	if errors.Is(unix.Access(w.root.Name(), unix.X_OK), unix.EACCES) {
		_ = os.Chmod(w.root.Name(), 0o755) // if it fails, so does the call, with the cause
	}
}

// resolve follows the links in an absolute path, whose tail need not exist,
// and returns the result relative to the root. os.Root would refuse absolute
// links that lead back inside. It still guards every use of the result, so a
// link swapped in meanwhile leads nowhere.
func (w *workDir) resolve(name string) (string, error) {
	resolved, rest := "/", name
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(resolved, part)
		target, err := os.Readlink(next)
		if err != nil {
			resolved = next // not a link; any other trouble shows when it is opened
			continue
		}
		if links++; links > maxLinks {
			return "", unix.ELOOP
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest = target + "/" + rest
	}
	if resolved == w.root.Name() {
		return ".", nil
	}
	if inside, ok := strings.CutPrefix(resolved, w.root.Name()+"/"); ok {
		return inside, nil
	}
	return "", errors.New("a link leads outside " + w.root.Name() + "; use a command to reach such files")
}

// openRegular opens a file and refuses a folder, FIFO or socket, without
// waiting for a FIFO's other end.
func (w *workDir) openRegular(name string, flag int) (*os.File, fs.FileInfo, error) {
	file, err := w.root.OpenFile(name, flag|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.ENXIO) {
		return nil, nil, errNotRegular
	} else if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = unix.EISDIR
	case !info.Mode().IsRegular():
		err = errNotRegular
	default:
		return file, info, nil
	}
	file.Close()
	return nil, nil, err
}

var errNotRegular = errors.New("not a regular file")

// fileError words a failure as a shell would, with the path that the caller gave.
func fileError(verb, name string, err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case !ok:
		return fmt.Errorf("cannot %s %s: %w", verb, name, err)
	case errno == unix.ENOSPC:
		return fmt.Errorf("cannot %s %s: No space left on device; remove files, or open a session with a larger tmpfs_mb", verb, name)
	default:
		return fmt.Errorf("cannot %s %s: %w", verb, name, errno)
	}
}
