package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

//go:embed testdata/first_test.go
var firstTest string

func (b *bench) toolchain(ctx context.Context) error {
	s, err := b.serveOne(ctx)
	if err != nil {
		return err
	}
	if err := b.compile(ctx, s); err != nil {
		return err
	}
	var most float64
	got, err := measure(ctx, b.fraction(500), func(ctx context.Context) (time.Duration, error) {
		took, used, err := b.firstGoTest(ctx, s.server)
		most = max(most, used/1e6)
		return took, err
	})
	if err != nil {
		return err
	}
	b.timed("first `go test` with net/http", got[0], atMost(got[0].p50().Seconds(), 3, "s"))
	b.figure("/work after that test", fmt.Sprintf("%.1f MB", most), atMost(most, 20, "MB"))
	return nil
}

// firstGoTest also returns the bytes used in /work.
func (b *bench) firstGoTest(ctx context.Context, srv server) (took time.Duration, used float64, err error) {
	s, err := b.session(ctx, srv)
	if err != nil {
		return 0, 0, err
	}
	for path, content := range map[string]string{"go.mod": "module first\n\ngo 1.19\n", "first_test.go": firstTest} {
		if _, err := s.write(path, content)(ctx); err != nil {
			return 0, 0, err
		}
	}
	out, took, err := s.run(ctx, "go test")
	if err != nil {
		return 0, 0, err
	}
	if !strings.Contains(out, "PASS\n") {
		return 0, 0, fmt.Errorf("go test printed %q", out)
	}
	if out, _, err = s.run(ctx, "df -B1 --output=used /work | tail -n 1"); err == nil {
		_, err = fmt.Sscan(out, &used)
	}
	return took, used, err
}

func (b *bench) compile(ctx context.Context, s session) error {
	const command = "cd /work && TMPDIR=/work LC_ALL=C gcc -O2 -c unit.c"
	root, err := b.mountImage()
	if errors.Is(err, errNoImage) {
		b.absent("a compile inside against outside", err.Error())
		return nil
	} else if err != nil {
		return err
	}
	var source strings.Builder
	for i := range 150 {
		fmt.Fprintf(&source, "int f%d(int *v, int n) { int s = 0; while (n--) s += v[n] %% %d ? v[s & 7] : n; return s; }\n", i, i+3)
	}
	if _, err := s.write("unit.c", source.String())(ctx); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(root, "work/unit.c"), []byte(source.String()), 0o644); err != nil {
		return err
	}
	got, err := measure(ctx, b.fraction(50), spawn("chroot", root, "bash", "-c", command),
		s.expect("sandbox_exec", arguments{Session: s.id, Command: command}, ""))
	if err != nil {
		return err
	}
	slowdown := ratio(got[1].p50(), got[0].p50())
	b.timed("a compile outside", got[0], "")
	b.timed(fmt.Sprintf("the same inside: %.2f × outside", slowdown), got[1], atMost(slowdown, 1.05, "× outside"))
	b.note("The compile is `gcc -O2` of one C file on a tmpfs; outside is a chroot of the same image. A busy host favours the session, which has its own cgroup.")
	return nil
}
