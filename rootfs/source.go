package rootfs

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/go-digest"
	"go.podman.io/storage/pkg/ioutils"
	"golang.org/x/sys/unix"
)

// settleTime is the coarsest timestamp of a common file system. A file younger than this
// could change again and keep its stamp.
const settleTime = 2 * time.Second

// source is an open tar file.
type source struct {
	*os.File
	stamp  stamp
	opened time.Time
}

// stamp changes whenever a file does: a writer can set mtime back, but not ctime.
type stamp struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
	Size   int64  `json:"size"`
	Mtime  int64  `json:"mtime_ns"`
	Ctime  int64  `json:"ctime_ns"`
}

// memo spares the next start from hashing an unchanged file.
type memo struct {
	Stamp stamp  `json:"stamp"`
	Image string `json:"image"`
}

func openSource(path string) (*source, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	opened := time.Now()
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	var st unix.Stat_t
	if err = unix.Fstat(int(f.Fd()), &st); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errors.New("not a regular file: give the path of a rootfs tar, an OCI archive or a Docker archive")
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return &source{
		File:   f,
		stamp:  stamp{Device: st.Dev, Inode: st.Ino, Size: st.Size, Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano()},
		opened: opened,
	}, nil
}

// reader reads the file from its start until ctx ends.
func (s *source) reader(ctx context.Context) io.Reader {
	r := io.NewSectionReader(s.File, 0, s.stamp.Size)
	return readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return r.Read(p)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *source) memoPath(dir string) string {
	return filepath.Join(dir, digest.FromString(s.Name()).Encoded()+".json")
}

// recall returns the image that this very file was found to hold. A damaged memo is only a miss.
func (s *source) recall(dir string) (id string, ok bool) {
	var m memo
	data, err := os.ReadFile(s.memoPath(dir))
	if err != nil || json.Unmarshal(data, &m) != nil || m.Stamp != s.stamp {
		return "", false
	}
	return m.Image, true
}

func (s *source) remember(dir, id string) error {
	if s.opened.Sub(time.Unix(0, s.stamp.Ctime)) < settleTime {
		return nil
	}
	data, err := json.Marshal(memo{Stamp: s.stamp, Image: id})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return ioutils.AtomicWriteFile(s.memoPath(dir), data, 0o600)
}
