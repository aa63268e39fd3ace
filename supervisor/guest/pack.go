package guest

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// packer writes a tar. It follows no link, and leaves out sockets and whatever
// is removed meanwhile.
type packer struct {
	out    *tar.Writer
	buffer []byte
	// linked has the first name of each inode that has several.
	linked map[uint64]string
}

// pack writes the contents of a folder, or one file under its base name.
func (w *workDir) pack(given string, out io.Writer) error {
	name, err := w.resolve(given)
	if err != nil {
		return failure("read", given, err)
	}
	info, err := w.root.Lstat(name)
	if err != nil {
		return failure("read", given, err)
	}
	p := packer{out: tar.NewWriter(out), buffer: make([]byte, 64<<10), linked: map[uint64]string{}}
	if info.IsDir() {
		err = p.folder(w.root, name, "")
	} else {
		err = failure("read", given, p.entry(w.root, name, path.Base(given)))
	}
	if err != nil {
		return err
	}
	return p.out.Close()
}

func (p *packer) folder(parent *os.Root, name, as string) error {
	if len(as) > unix.PathMax {
		return failure("read", as, unix.ENAMETOOLONG)
	}
	// With the dot, a FIFO swapped in is refused and not waited for.
	dir, err := parent.OpenRoot(name + "/.")
	if err != nil {
		return failure("read", as, err)
	}
	defer dir.Close()
	list, err := dir.Open(".")
	if err != nil {
		return failure("read", as, err)
	}
	names, err := list.Readdirnames(0)
	list.Close()
	if err != nil {
		return failure("read", as, err)
	}
	slices.Sort(names)
	for _, child := range names {
		childAs := path.Join(as, child)
		err := failure("read", childAs, p.entry(dir, child, childAs))
		if info, _ := dir.Lstat(child); err == nil && info != nil && info.IsDir() {
			err = p.folder(dir, child, childAs)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *packer) entry(dir *os.Root, name, as string) error {
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	header := headerOf(info, as)
	switch info.Mode().Type() {
	case 0:
		return p.file(dir, name, as)
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, as+"/"
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = dir.Readlink(name); err != nil {
			return err
		}
	default:
		return nil
	}
	return p.out.WriteHeader(header)
}

func (p *packer) file(dir *os.Root, name, as string) error {
	file, info, err := (&workDir{root: dir}).openRegular(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	header := headerOf(info, as)
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 {
		if first, ok := p.linked[stat.Ino]; ok {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			return p.out.WriteHeader(header)
		}
		p.linked[stat.Ino] = as
	}
	header.Typeflag, header.Size = tar.TypeReg, info.Size()
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	return copyExactly(p.out, file, header.Size, p.buffer)
}

// headerOf asks for PAX, the one format that keeps nanoseconds.
func headerOf(info fs.FileInfo, name string) *tar.Header {
	stat := info.Sys().(*syscall.Stat_t)
	return &tar.Header{
		Format: tar.FormatPAX, Name: name, ModTime: info.ModTime(),
		Mode: int64(stat.Mode & modeBits), Uid: int(stat.Uid), Gid: int(stat.Gid),
	}
}
