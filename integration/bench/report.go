package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

type row struct{ name, samples, p50, p99, floor, ratio, target string }

type report struct {
	rows  []row
	notes []string
}

func (r *report) timed(name string, s series, target string) {
	r.rows = append(r.rows, row{
		name, strconv.Itoa(len(s.took)), millis(s.p50()), millis(percentile(s.took, 99)),
		millis(percentile(s.floor, 50)), fmt.Sprintf("%.2f", s.floors()), target,
	})
}

func (r *report) figure(name, value, target string) {
	r.rows = append(r.rows, row{name: name, p50: value, target: target})
}

func (r *report) absent(name, why string) { r.figure(name, "", why) }

func (r *report) note(text string) {
	if !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

func (r *report) print(host string) {
	fmt.Printf("%s\n\n| | n | p50 | p99 | floor | × floor | target |\n|---|--:|--:|--:|--:|--:|---|\n", host)
	for _, w := range r.rows {
		fmt.Printf("| %s |\n", strings.Join([]string{w.name, w.samples, w.p50, w.p99, w.floor, w.ratio, w.target}, " | "))
	}
	fmt.Println("\n- The floor is the median of `bash -c true`, spawned on the host before each sample. Under 100 samples, p99 is the slowest.")
	fmt.Println("- A call is timed from sending the prepared request to the reply's last byte, on a kept-alive connection. Every reply is checked.")
	for _, note := range r.notes {
		fmt.Println("-", note)
	}
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", ratio(d, time.Millisecond)) }

func atMost(got, limit float64, unit string) string {
	return fmt.Sprintf("≤ %g %s: %s", limit, unit, verdict(got <= limit))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**MISSED**"
}

func describeHost() string {
	cgroup := "v1"
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		cgroup = "v2"
	}
	load, _, _ := strings.Cut(field("/proc/loadavg", ""), " ")
	memory, _ := kibibytes("/proc/meminfo", "MemTotal") // a description may have gaps
	return fmt.Sprintf("%s (%s), %d cores, %.0f GiB, Linux %s, cgroup %s; load %s at the start.",
		field("/proc/cpuinfo", "model name"), runtime.GOARCH, runtime.NumCPU(), memory/(1<<20),
		field("/proc/sys/kernel/osrelease", ""), cgroup, load)
}

// field returns the rest of the first line that starts with key.
func field(path, key string) string {
	data, _ := os.ReadFile(path) // no file, no such line
	for line := range strings.Lines(string(data)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.Trim(rest, ": \t\n")
		}
	}
	return "unknown"
}
