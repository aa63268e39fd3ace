package egress

import (
	"net/netip"
	"slices"
	"sync"
)

const (
	maxDenials  = 5
	maxResolved = 2048 // in each of two generations
)

// denials keeps a session's latest distinct denials.
type denials struct {
	mu     sync.Mutex
	count  int
	latest []denial // oldest first
}

type denial struct {
	serial int
	text   string
}

func (d *denials) add(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.count++
	d.latest = slices.DeleteFunc(d.latest, func(old denial) bool { return old.text == text })
	if len(d.latest) == maxDenials {
		d.latest = slices.Delete(d.latest, 0, 1)
	}
	d.latest = append(d.latest, denial{d.count, text})
}

// Mark names this moment for DeniedSince.
func (g *Gateway) Mark() int {
	g.denials.mu.Lock()
	defer g.denials.mu.Unlock()
	return g.denials.count
}

// DeniedSince describes the last five distinct denials after mark, a sentence each.
// A denial is here before the workload can see it.
func (g *Gateway) DeniedSince(mark int) []string {
	g.denials.mu.Lock()
	defer g.denials.mu.Unlock()
	var texts []string
	for _, d := range g.denials.latest {
		if d.serial > mark {
			texts = append(texts, d.text)
		}
	}
	return texts
}

// resolved remembers at least the last maxResolved addresses given to a session.
// They do not expire, because programs keep answers far beyond their TTL.
type resolved struct {
	mu         sync.Mutex
	young, old map[netip.Addr]bool
}

func (r *resolved) add(a netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.young == nil || len(r.young) == maxResolved {
		r.young, r.old = map[netip.Addr]bool{}, r.young
	}
	r.young[a] = true
}

func (r *resolved) has(a netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.young[a] || r.old[a]
}
