package guest

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestChildRunsItsPlan(t *testing.T) {
	for _, c := range []struct {
		dir, output string
		code        int
	}{
		{"/", "/\n", 7},
		{"/no/such/folder", "loombox: cannot enter: no such file or directory\n", exitCannotRun},
	} {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		p := &childPlan{}
		p.must("attach stdout", unix.SYS_DUP3, w.Fd(), 1)
		p.must("attach stderr", unix.SYS_DUP3, w.Fd(), 2)
		p.try(unix.SYS_CHDIR, p.text("/may/fail"))
		p.must("enter", unix.SYS_CHDIR, p.text(c.dir))
		p.must("run", unix.SYS_EXECVE, p.text("/bin/sh"), p.texts([]string{"sh", "-c", "pwd; exit $CODE"}), p.texts([]string{"CODE=7"}))
		pid, err := p.start()
		if err != nil {
			t.Fatal(err)
		}
		w.Close()
		output, _ := io.ReadAll(r)
		r.Close()
		var status unix.WaitStatus
		_, err = unix.Wait4(pid, &status, 0, nil)
		p.release()
		if string(output) != c.output || status.ExitStatus() != c.code || err != nil {
			t.Errorf("in %s: %q, status %#x, %v; want %q and %d", c.dir, output, status, err, c.output, c.code)
		}
	}
}
