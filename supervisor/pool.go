package supervisor

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"loombox/spec"
	"loombox/supervisor/egress"
	"loombox/supervisor/sandbox"
)

const (
	// A refill waits for a lull, which outlasts the gap between a client's open
	// and its first exec. On a busy server it goes ahead after lullPatience.
	lull         = 5 * time.Millisecond
	lullPatience = 200 * time.Millisecond

	// The pause after a failure doubles from one to the other.
	minRefillPause = 100 * time.Millisecond
	maxRefillPause = time.Minute
)

// pool keeps sandboxes started ahead of their sessions. Each place in it is a
// goroutine that offers one, so a spare always has exactly one owner.
type pool struct {
	host  *sandbox.Host
	image *sandbox.Image
	// limits are the defaults, with which spares start.
	limits   spec.Limits
	traffic  *traffic
	log      *slog.Logger
	stopping <-chan struct{}
	// offers has a channel for spares with egress, and one for those without.
	offers map[*egress.Policy]chan *sandbox.Sandbox
	// refilling is held by the one place that is being filled.
	refilling sync.Mutex
	// spares counts those on offer.
	spares atomic.Int64
	// lease is how long a spare lasts unless it is renewed, and zero if for ever.
	lease time.Duration
}

// startPool fills the pool in the background. The caller holds a slot.
func (s *Supervisor) startPool() {
	s.pool = &pool{
		host: s.host, image: s.image, traffic: &s.traffic, log: s.config.Log, lease: s.config.lease(),
		stopping: s.stopping, offers: map[*egress.Policy]chan *sandbox.Sandbox{},
	}
	s.pool.limits, _ = s.config.Policy.Grant(spec.Limits{})
	for _, policy := range []*egress.Policy{nil, s.config.Egress} {
		s.pool.offers[policy] = make(chan *sandbox.Sandbox)
	}
	for range s.config.PoolSize {
		for policy := range s.pool.offers {
			s.tasks.Go(func() { s.pool.keepPlace(policy) })
		}
	}
}

// claim returns a sandbox as requested, or nil if none is to be had
// without waiting.
func (p *pool) claim(want sandbox.Request) *sandbox.Sandbox {
	if want.Workspace != "" || want.Limits != p.limits && !p.host.CanResize() {
		return nil
	}
	select {
	case box := <-p.offers[want.Egress]:
		if err := box.Claim(want); err != nil {
			p.log.Warn("a pooled sandbox could not be claimed; starting another", "sandbox", box.Name, "error", err)
			p.discard(box)
			return nil
		}
		return box
	default:
		return nil
	}
}

// keepPlace keeps one spare on offer until shutdown.
func (p *pool) keepPlace(policy *egress.Policy) {
	for pause := time.Duration(0); p.sleep(pause); {
		box := p.refill(policy)
		if box == nil {
			return
		}
		if p.offer(box, p.offers[policy]) {
			pause = 0
			continue
		}
		if !isClosed(p.stopping) {
			pause = longer(pause)
			p.log.Warn("a pooled sandbox died", "sandbox", box.Name, "stderr", box.LastWords())
		}
		p.discard(box)
	}
}

// offer reports whether a spare was taken before it died or the server stopped.
func (p *pool) offer(box *sandbox.Sandbox, to chan<- *sandbox.Sandbox) bool {
	p.spares.Add(1)
	defer p.spares.Add(-1)
	for renewals := time.Tick(p.lease / 3); ; {
		select {
		case to <- box:
			return true
		case <-renewals:
			if box.Renew() != nil {
				return false
			}
		case <-box.Guest.Done():
			return false
		case <-p.stopping:
			return false
		}
	}
}

// refill tries until a spare starts. It returns nil at shutdown.
func (p *pool) refill(policy *egress.Policy) *sandbox.Sandbox {
	p.refilling.Lock()
	defer p.refilling.Unlock()
	for pause := time.Duration(0); p.sleep(pause) && p.awaitLull(); {
		if admit(p.host.Memory(), demand{wantMB: p.limits.MemMB}, false) != nil {
			pause = time.Second // sessions need what is left
			continue
		}
		box, err := p.host.StartSpare(p.image, sandbox.Request{Limits: p.limits, Egress: policy})
		if err == nil {
			return box
		}
		pause = longer(pause)
		p.log.Error("the pool could not be refilled", "error", err, "retry_in", pause.String())
	}
	return nil
}

func longer(pause time.Duration) time.Duration {
	return min(max(2*pause, minRefillPause), maxRefillPause)
}

// awaitLull reports false at shutdown.
func (p *pool) awaitLull() bool {
	for deadline := time.Now().Add(lullPatience); time.Now().Before(deadline); {
		ended := p.traffic.ended.Load()
		if !p.sleep(lull) {
			return false
		}
		if p.traffic.begun.Load() == ended { // none was in flight, and none has come
			break
		}
	}
	return true
}

// sleep reports false at shutdown.
func (p *pool) sleep(d time.Duration) bool {
	select {
	case <-p.stopping:
	case <-time.After(d):
	}
	return !isClosed(p.stopping)
}

// discard leaves what it cannot remove to the sweep at shutdown.
func (p *pool) discard(box *sandbox.Sandbox) {
	if err := box.Destroy(); err != nil {
		p.log.Error("a sandbox could not be removed", "sandbox", box.Name, "error", err)
	}
}
