package spec

import (
	"fmt"
	"strings"
)

// viewPaths are the kernel's files from which programs count processors. A cpu
// quota changes none of them, and a build would start a job per host core.
var viewPaths = []string{cpuinfoPath, statPath, onlinePath}

const (
	cpuinfoPath = "/proc/cpuinfo"
	statPath    = "/proc/stat"
	onlinePath  = "/sys/devices/system/cpu/online"
)

// Views returns stand-ins for those files, by path, that show only the
// sandbox's share. They are made from the host's /proc/cpuinfo and /proc/stat.
func (l Limits) Views(cpuinfo, stat string) map[string]string {
	cores := l.Cores()
	processors := strings.SplitAfter(cpuinfo, "\n\n")

	// The counters stay at zero, which also hides how busy the host is.
	const ticks = " 0 0 0 0 0 0 0 0 0 0\n"
	var counters strings.Builder
	counters.WriteString("cpu " + ticks)
	for i := range cores {
		fmt.Fprintf(&counters, "cpu%d%s", i, ticks)
	}
	counters.WriteString("intr 0\nctxt 0\n")
	for line := range strings.Lines(stat) {
		if strings.HasPrefix(line, "btime ") { // ps needs it for start times
			counters.WriteString(line)
		}
	}
	counters.WriteString("processes 0\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n")

	online := "0\n"
	if cores > 1 {
		online = fmt.Sprintf("0-%d\n", cores-1)
	}
	return map[string]string{
		cpuinfoPath: strings.Join(processors[:min(cores, len(processors))], ""),
		statPath:    counters.String(),
		onlinePath:  online,
	}
}
