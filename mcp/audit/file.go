package audit

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// A file takes whole lines.
type file struct {
	*os.File
	// shared is whether others write to it too.
	shared bool
	// torn is whether it ends within a line.
	torn bool
}

func openFile(path string) (*file, error) {
	if path == stdout {
		// On descriptor 1 itself, Go answers a broken pipe by ending the process.
		fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
		if err != nil {
			return nil, fmt.Errorf("standard output: %w", err)
		}
		return &file{File: os.NewFile(uintptr(fd), "stdout"), shared: true}, nil
	}
	// With O_NONBLOCK a FIFO that has no reader is an error, not a wait.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|unix.O_NONBLOCK|unix.O_NOCTTY, 0o600)
	if err != nil {
		return nil, err
	}
	return &file{File: f, torn: endsWithinLine(f)}, nil
}

// endsWithinLine finds what a power cut or an earlier full disk may have left.
func endsWithinLine(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	reader, err := os.Open(f.Name())
	if err != nil {
		return false
	}
	defer reader.Close()
	var last [1]byte
	_, err = reader.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}

func (f *file) sameAs(other *file) bool {
	a, errA := f.Stat()
	b, errB := other.Stat()
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// writeLine uses one write. If only part of the line fits, that part is taken
// back or, failing that, ended before the next line.
func (f *file) writeLine(line []byte) error {
	if f.torn {
		line = append([]byte{'\n'}, line...)
	}
	n, err := f.Write(line)
	if err == nil || n > 0 && !f.takeBack(n) {
		f.torn = line[n-1] != '\n'
	}
	return err
}

// takeBack removes the n bytes just written, if they are still the file's last.
func (f *file) takeBack(n int) bool {
	if f.shared {
		return false
	}
	end, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Size() == end && f.Truncate(end-int64(n)) == nil
}
