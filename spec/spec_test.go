package spec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

var defaults = Policy{Max: Limits{CPU: 2, MemMB: 2048, TmpfsMB: 2048, Pids: 512}, DefaultTmpfsMB: 512}

func TestGrant(t *testing.T) {
	for _, c := range []struct {
		want, got Limits
		warnings  int
	}{
		{Limits{}, Limits{CPU: 2, MemMB: 2048, TmpfsMB: 512, Pids: 512}, 0},
		{Limits{CPU: 0.5, MemMB: 256, TmpfsMB: 100, Pids: 64}, Limits{CPU: 0.5, MemMB: 256, TmpfsMB: 100, Pids: 64}, 0},
		{Limits{CPU: 9, MemMB: 9999, Pids: 9999}, Limits{CPU: 2, MemMB: 2048, TmpfsMB: 512, Pids: 512}, 3},
		{Limits{CPU: 0.0001, MemMB: 1, TmpfsMB: 1, Pids: 1}, Limits{CPU: MinCPU, MemMB: MinMemMB, TmpfsMB: 1, Pids: MinPids}, 3},
		{Limits{MemMB: 128}, Limits{CPU: 2, MemMB: 128, TmpfsMB: 64, Pids: 512}, 1},
		{Limits{TmpfsMB: 2048}, Limits{CPU: 2, MemMB: 2048, TmpfsMB: 1280, Pids: 512}, 1},
	} {
		got, warnings := defaults.Grant(c.want)
		if got != c.got || len(warnings) != c.warnings {
			t.Errorf("Grant(%+v) = %+v, %q; want %+v and %d warnings", c.want, got, warnings, c.got, c.warnings)
		}
	}
}

func TestFilesNeverFillMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy := Policy{
			Max:            Limits{CPU: 2, MemMB: rapid.IntRange(MinMemMB, 1<<20).Draw(t, "max"), TmpfsMB: 1 << 20, Pids: 512},
			DefaultTmpfsMB: rapid.IntRange(1, 1<<20).Draw(t, "default"),
		}
		limits, _ := policy.Grant(Limits{MemMB: rapid.IntRange(0, 1<<21).Draw(t, "mem"), TmpfsMB: rapid.IntRange(0, 1<<21).Draw(t, "tmpfs")})
		total := 0
		for _, size := range limits.TmpfsSizes() {
			if size.MB < 1 || size.Inodes < 1 { // to the kernel, zero is no limit
				t.Fatalf("%+v gives a tmpfs of %+v", limits, size)
			}
			total += size.MB*mb + size.Inodes*inodeBytes
		}
		if free := limits.MemMB*mb - total; free < 24*mb || limits.MemMB > policy.Max.MemMB {
			t.Fatalf("%+v leaves %d bytes for processes", limits, free)
		}
	})
}

func TestParseUser(t *testing.T) {
	for text, want := range map[string]User{"1000:100": {1000, 100}, "65532": {65532, 65532}} {
		if got, err := ParseUser(text); got != want || err != nil {
			t.Errorf("ParseUser(%q) = %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "0:1", "1:0", "00:1", "root", "1:", "-1:1", "1:2:3", "4294967296:1"} {
		if got, err := ParseUser(text); err == nil {
			t.Errorf("ParseUser(%q) = %v, want an error", text, got)
		}
	}
}

func TestImageEnvYieldsOnlyToWritablePlaces(t *testing.T) {
	env := Env([]string{"PATH=/opt/bin", "HOME=/root", "JAVA_HOME=/opt/java"}, "node", "/bin/sh")
	for _, want := range []string{"PATH=/opt/bin", "HOME=/work", "JAVA_HOME=/opt/java", "LANG=C.UTF-8", "USER=node"} {
		name, _, _ := strings.Cut(want, "=")
		got := slices.DeleteFunc(slices.Clone(env), func(e string) bool { return !strings.HasPrefix(e, name+"=") })
		if !slices.Equal(got, []string{want}) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestViewsShowTheShare(t *testing.T) {
	var cpuinfo strings.Builder
	for i := range 8 {
		fmt.Fprintf(&cpuinfo, "processor\t: %d\n\n", i)
	}
	views := Limits{CPU: 1.5}.Views(cpuinfo.String(), "cpu 9 9\nbtime 1234\n")
	if diff := cmp.Diff("processor\t: 0\n\nprocessor\t: 1\n\n0-1\n", views[cpuinfoPath]+views[onlinePath]); diff != "" {
		t.Error(diff)
	}
	if stat := views[statPath]; strings.Count(stat, "\ncpu") != 2 || !strings.Contains(stat, "btime 1234\n") || strings.Contains(stat, "9") {
		t.Errorf("/proc/stat is %q", stat)
	}
}

// Runtimes turn two conditions on one argument into either-or.
func TestSeccompRulesTestEachArgumentOnce(t *testing.T) {
	filter, err := seccompFilter()
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range filter.Syscalls {
		seen := map[uint]bool{}
		for _, condition := range rule.Args {
			if seen[condition.Index] {
				t.Errorf("%v tests argument %d twice", rule.Names, condition.Index)
			}
			seen[condition.Index] = true
		}
		if len(rule.Args) == 0 && slices.ContainsFunc(rule.Names, func(n string) bool { return slices.Contains(withdrawn, n) }) {
			t.Errorf("a withdrawn call is among %v", rule.Names)
		}
	}
}
