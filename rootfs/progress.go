//go:build exclude_graphdriver_btrfs

package rootfs

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/docker/go-units"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/sys/unix"
)

// step shows one pass over some bytes: as a bar on a terminal, and elsewhere as one line.
// What is written to it counts as done.
type step struct {
	ctx      context.Context
	terminal *mpb.Progress
	bar      *mpb.Bar
}

func startStep(ctx context.Context, progress io.Writer, label string, size int64) *step {
	if !isTerminal(progress) {
		fmt.Fprintf(progress, "%s (%s)\n", label, units.HumanSize(float64(size)))
		return &step{ctx: ctx}
	}
	terminal := mpb.New(mpb.WithOutput(progress), mpb.WithWidth(30))
	bar := terminal.AddBar(size,
		mpb.PrependDecorators(decor.Name(label, decor.WC{W: 29, C: decor.DindentRight})),
		mpb.AppendDecorators(decor.CountersKiloByte("% .1f / % .1f")))
	return &step{ctx: ctx, terminal: terminal, bar: bar}
}

func (s *step) Write(p []byte) (int, error) {
	if err := context.Cause(s.ctx); err != nil {
		return 0, err
	}
	if s.bar != nil {
		s.bar.IncrBy(len(p))
	}
	return len(p), nil
}

// end leaves the bar on the screen as far as it got.
func (s *step) end() {
	if s.bar != nil {
		s.bar.Abort(false)
		s.terminal.Wait()
	}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(f.Fd()), unix.TCGETS)
	return err == nil
}

func orDiscard(progress io.Writer) io.Writer {
	if progress == nil {
		return io.Discard
	}
	return progress
}
