package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"loombox/supervisor/guest/wire"
)

// stdio is one side's ends of the guest's three FIFOs: the one kind of channel
// that crosses into every runtime's sandbox.
type stdio struct{ in, out, err *os.File }

// makeStdio makes the FIFOs in dir. The guest sees the end of its input when
// the supervisor closes its ends or dies.
func makeStdio(dir string) (ours, theirs stdio, err error) {
	open := func(name string, flag int) (file *os.File) {
		if err == nil {
			file, err = os.OpenFile(filepath.Join(dir, name), flag, 0)
		}
		return file
	}
	for _, name := range []string{"stdin", "stdout", "stderr"} {
		err = errors.Join(err, unix.Mkfifo(filepath.Join(dir, name), 0o600))
	}
	// In this order, no open waits for the other end.
	const reading = os.O_RDONLY | unix.O_NONBLOCK
	ours = stdio{open("stdin", os.O_RDWR), open("stdout", reading), open("stderr", reading)}
	theirs = stdio{open("stdin", os.O_RDONLY), open("stdout", os.O_WRONLY), open("stderr", os.O_WRONLY)}
	if err != nil {
		ours.close()
		theirs.close()
		return stdio{}, stdio{}, err
	}
	for _, fifo := range []*os.File{theirs.in, theirs.out} {
		_, _ = unix.FcntlInt(fifo.Fd(), unix.F_SETPIPE_SZ, 2*wire.Chunk) // room for a frame is only faster
	}
	return ours, theirs, nil
}

func (s stdio) close() {
	s.in.Close()
	s.out.Close()
	s.err.Close()
}

// channel is the supervisor's side of the guest's stdin and stdout.
type channel struct{ stdio }

func (c channel) Read(p []byte) (int, error)  { return c.out.Read(p) }
func (c channel) Write(p []byte) (int, error) { return c.in.Write(p) }
func (c channel) Close() error                { return errors.Join(c.in.Close(), c.out.Close()) }

// LastWords returns the start of what is on the sandbox's stderr. The guest and
// the runtimes write there only as they fail.
func (s *Sandbox) LastWords() string {
	words, n := make([]byte, 2048), 0
	if conn, err := s.stdio.err.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), words) })
	}
	return strings.TrimSpace(string(words[:max(n, 0)]))
}
