package supervisor

import (
	"sync"
	"time"

	"loombox/supervisor/sandbox"
)

// Usage is what a session's sandbox has taken. What the host does not count is zero.
type Usage struct {
	CPU time.Duration
	// PeakMemory is in bytes, and includes files.
	PeakMemory                 int64
	MemoryKills, EgressDenials int
}

// Stats is the state of a Supervisor at one moment.
type Stats struct {
	Sessions, MaxSessions int
	// Spares are the sandboxes on offer, of PoolSize places.
	Spares, PoolSize int
	// MemoryKills and EgressDenials are totals over all sessions, ended ones too.
	MemoryKills, EgressDenials int
	// MemoryAvailable is what the host has left for sessions, in bytes.
	MemoryAvailable int64
}

// Stats returns the present figures.
func (s *Supervisor) Stats() Stats {
	stats := Stats{MaxSessions: s.config.MaxSessions, MemoryAvailable: s.host.Memory().Available}
	stats.MemoryKills, stats.EgressDenials = s.totals.read()
	if isClosed(s.ready) {
		stats.Spares, stats.PoolSize = int(s.pool.spares.Load()), s.config.PoolSize*len(s.pool.offers)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Sessions = len(s.sessions)
	return stats
}

// totals add up the counters of sandboxes, and never fall.
type totals struct {
	mu                   sync.Mutex
	memoryKills, denials int
	// seen has the counts of each live sandbox that are in the totals.
	seen map[*sandbox.Sandbox]Usage
}

func countsOf(box *sandbox.Sandbox) Usage {
	return Usage{MemoryKills: box.MemoryKills(), EgressDenials: box.Denials()}
}

// begin leaves out what an earlier server has counted.
func (t *totals) begin(box *sandbox.Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen[box] = countsOf(box)
}

// end returns the sandbox's last counts.
func (t *totals) end(box *sandbox.Sandbox) Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.seen, box)
	t.update(box)
	return t.seen[box]
}

func (t *totals) read() (memoryKills, denials int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for box := range t.seen {
		t.update(box)
	}
	return t.memoryKills, t.denials
}

func (t *totals) update(box *sandbox.Sandbox) {
	now, before := countsOf(box), t.seen[box]
	now.MemoryKills = max(now.MemoryKills, before.MemoryKills) // a cgroup that is gone reads as zero
	t.memoryKills += now.MemoryKills - before.MemoryKills
	t.denials += now.EgressDenials - before.EgressDenials
	t.seen[box] = now
}
