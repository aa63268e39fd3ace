package sandbox

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// cpuPicker spreads commands over the host's processors. A command is bound to
// as many as its limit allows, because that is how most programs count them.
// Choosing anew for each command keeps busy sessions apart.
type cpuPicker struct {
	mu sync.Mutex
	// ids is in order of last use, oldest first.
	ids      []int
	commands map[int]int
}

func newCPUPicker() (*cpuPicker, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	p := &cpuPicker{commands: map[int]int{}}
	for id := 0; len(p.ids) < set.Count(); id++ {
		if set.IsSet(id) {
			p.ids = append(p.ids, id)
		}
	}
	return p, nil
}

// pick returns the n least busy processors, which the caller must release.
func (p *cpuPicker) pick(n int) []int {
	p.mu.Lock()
	defer p.mu.Unlock()
	slices.SortStableFunc(p.ids, func(a, b int) int { return cmp.Compare(p.commands[a], p.commands[b]) })
	picked := slices.Clone(p.ids[:min(n, len(p.ids))])
	copy(p.ids[copy(p.ids, p.ids[len(picked):]):], picked)
	for _, id := range picked {
		p.commands[id]++
	}
	return picked
}

func (p *cpuPicker) release(ids []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		p.commands[id]--
	}
}
