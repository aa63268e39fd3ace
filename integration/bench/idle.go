package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// footprint is memory in KiB.
type footprint struct{ guests, supervisor, kernel float64 }

func (f footprint) total() float64 { return f.guests + f.supervisor + f.kernel }

func (b *bench) idle(ctx context.Context) error {
	first, err := b.serveOne(ctx, "SANDBOX_POOL_SIZE=0")
	if err != nil {
		return err
	}
	alone, err := measure(ctx, b.samples, first.execTrue)
	if err != nil {
		return err
	}
	counts, open := [3]int{1, (b.sessions + 1) / 2, b.sessions}, 1
	var at [3]footprint
	for i, count := range counts {
		for ; open < count; open++ {
			s, err := b.session(ctx, first.server)
			if err == nil {
				_, err = s.execTrue(ctx)
			}
			if err != nil {
				return fmt.Errorf("session %d: %w", open+1, err)
			}
		}
		if b.url == "" {
			if at[i], err = weigh(ctx, first.pid); err != nil {
				return err
			}
		}
	}
	crowded, err := measure(ctx, b.samples, first.execTrue)
	if err != nil {
		return err
	}
	slowdown := crowded[0].floors() / alone[0].floors()
	b.timed(fmt.Sprintf("exec `true` among %d idle sessions: %.2f × one session", open, slowdown), crowded[0], atMost(slowdown, 1.2, "× one session"))
	if b.url != "" {
		b.absent("an idle session's memory", "not measured with -url")
		return nil
	}

	each := func(from, to int) float64 {
		return (at[to].total() - at[from].total()) / float64(counts[to]-counts[from]) / 1024
	}
	added := float64(open-1) * 1024
	b.figure(fmt.Sprintf("an idle session: guest %.2f, supervisor %.2f, kernel %.2f", (at[2].guests-at[0].guests)/added,
		(at[2].supervisor-at[0].supervisor)/added, (at[2].kernel-at[0].kernel)/added),
		fmt.Sprintf("%.2f MiB", each(0, 2)), atMost(each(0, 2), 5, "MiB"))
	b.figure("an idle session in the first half, then the second", fmt.Sprintf("%.2f, %.2f MiB", each(0, 1), each(1, 2)),
		"linear (second ≤ 1.2 × first): "+verdict(each(1, 2) <= 1.2*each(0, 1)))
	b.note("Idle memory is the growth for each added session, which has run one command: the PSS of the server and of its descendants, " +
		"and the whole host's Slab, KernelStack, PageTables and Percpu. Other work on the host disturbs the kernel's part.")
	return nil
}

func weigh(ctx context.Context, pid int) (footprint, error) {
	var f footprint
	var errs [4]error
	errs[0] = pause(ctx, time.Second)
	f.supervisor, errs[1] = kibibytes(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss")
	f.guests, errs[2] = descendantsPSS(strconv.Itoa(pid))
	f.kernel, errs[3] = kibibytes("/proc/meminfo", "Slab", "KernelStack", "PageTables", "Percpu")
	return f, errors.Join(errs[:]...)
}

func descendantsPSS(pid string) (float64, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return 0, err
	}
	children := map[string][]string{}
	for _, entry := range entries {
		parent := field(filepath.Join("/proc", entry.Name(), "status"), "PPid:")
		children[parent] = append(children[parent], entry.Name())
	}
	if len(children[pid]) == 0 {
		return 0, errors.New("no guest is a child of the server")
	}
	var sum float64
	for queue := children[pid]; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		pss, err := kibibytes(filepath.Join("/proc", queue[0], "smaps_rollup"), "Pss")
		if err != nil {
			return 0, err
		}
		sum += pss
	}
	return sum, nil
}

// kibibytes adds up lines of the form "Key: N kB".
func kibibytes(path string, keys ...string) (float64, error) {
	var sum float64
	for _, key := range keys {
		n, err := strconv.ParseFloat(strings.TrimSuffix(field(path, key+":"), " kB"), 64)
		if err != nil {
			return 0, fmt.Errorf("no %s in %s", key, path)
		}
		sum += n
	}
	return sum, nil
}
