package supervisor

import (
	"bytes"
	"sync"
	"time"
)

const (
	// tailBytes is how much of a background process's output is kept.
	tailBytes = 1 << 20
	// tailPace slows a process that prints without end to 16 MB a second, since
	// taking its output is the supervisor's work.
	tailPace = time.Second / (16 << 20)
)

// tail keeps the end of a stream, addressed by offsets into the whole.
type tail struct {
	mu    sync.Mutex
	kept  []byte
	total int64
	// grown is closed, and replaced, by each write.
	grown chan struct{}
}

func newTail() *tail { return &tail{grown: make(chan struct{})} }

func (t *tail) Write(p []byte) (int, error) {
	if len(p) > 0 {
		t.add(p)
		time.Sleep(time.Duration(len(p)) * tailPace)
	}
	return len(p), nil
}

func (t *tail) add(p []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(len(t.kept)-tailBytes, 0):]
	t.total += int64(len(p))
	close(t.grown)
	t.grown = make(chan struct{})
}

// beyond returns a channel that is closed once there is more than offset, or else at the next write.
func (t *tail) beyond(offset int64) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.total <= offset {
		return t.grown
	}
	already := make(chan struct{})
	close(already)
	return already
}

// read takes an offset past the end for the end.
func (t *tail) read(offset int64, limit int) (page []byte, dropped, next int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := t.total - int64(len(t.kept))
	offset = min(max(offset, 0), t.total)
	start := max(offset, first)
	page = t.kept[start-first:]
	page = bytes.Clone(page[:min(len(page), max(limit, 0))])
	return page, start - offset, start + int64(len(page))
}
