package cgroup

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Memory is what there is for a tree's sandboxes, in bytes.
type Memory struct {
	Total int64
	// Available is free, or a cache that the kernel can drop.
	Available int64
}

// Memory goes by the tightest of the machine and the cgroups above the sandboxes.
func (t *Tree) Memory() Memory {
	info := readText("/proc", "meminfo")
	machine := field(info, "MemTotal:") << 10
	m := Memory{Total: machine, Available: field(info, "MemAvailable:") << 10}

	limits, usage, prefix := []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"
	if Version() == 2 {
		limits, usage, prefix = []string{"memory.max", "memory.high"}, "memory.current", ""
	}
	for dir := t.dirs["memory"]; dir != "/"; dir = path.Dir(dir) {
		for _, file := range limits {
			if limit := number(dir, file, ""); limit > 0 && limit < machine {
				stat := readText(dir, "memory.stat")
				cache := field(stat, prefix+"active_file") + field(stat, prefix+"inactive_file")
				available := limit - number(dir, usage, "") + cache + field(stat, "slab_reclaimable")
				if Version() == 1 && available < limit/2 {
					available += t.strayKernelMemory(dir)
				}
				m.Total, m.Available = min(m.Total, limit), min(m.Available, max(available, 0))
			}
		}
	}
	return m
}

// strayKernelMemory stands in for the reclaimable slab, which v1 does not show. What
// no live sandbox holds is mostly the cached names that ended ones have left.
func (t *Tree) strayKernelMemory(dir string) int64 {
	const file = "memory.kmem.usage_in_bytes"
	stray := number(dir, file, "")
	groups, _ := os.ReadDir(t.dirs["memory"]) // there may be none yet
	for _, group := range groups {
		if group.IsDir() {
			stray -= number(path.Join(t.dirs["memory"], group.Name()), file, "")
		}
	}
	return max(stray, 0)
}

func readText(dir, file string) []string {
	text, _ := os.ReadFile(path.Join(dir, file)) // not every cgroup has every file
	return strings.Fields(string(text))
}

// field returns the number after key, or the first for no key. All else is zero.
func field(words []string, key string) int64 {
	at := slices.Index(words, key) + 1
	if at == len(words) || at == 0 && key != "" {
		return 0
	}
	n, _ := strconv.ParseInt(words[at], 10, 64)
	return n
}

func number(dir, file, key string) int64 { return field(readText(dir, file), key) }
