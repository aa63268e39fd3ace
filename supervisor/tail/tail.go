// Package tail keeps the end of a stream, addressed by offsets into the whole.
package tail

import (
	"bytes"
	"sync"
)

// Buffer may be used from any number of goroutines.
type Buffer struct {
	capacity int

	mu    sync.Mutex
	kept  []byte
	total int64
	// grown is closed, and replaced, each time that total rises.
	grown chan struct{}
}

// New returns a Buffer that keeps up to capacity bytes.
func New(capacity int) *Buffer { return &Buffer{capacity: capacity, grown: make(chan struct{})} }

// Add appends p.
func (b *Buffer) Add(p []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept = append(b.kept, p...)
	b.kept = b.kept[max(len(b.kept)-b.capacity, 0):]
	b.grow(int64(len(p)))
}

// Skip appends n bytes that were lost, and so drops all before them.
func (b *Buffer) Skip(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > 0 {
		b.kept = nil
		b.grow(n)
	}
}

func (b *Buffer) grow(n int64) {
	if n > 0 {
		b.total += n
		close(b.grown)
		b.grown = make(chan struct{})
	}
}

// Len is the length of the whole stream.
func (b *Buffer) Len() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total
}

// Beyond returns a channel that is closed once there is more than offset, or else when the stream next grows.
func (b *Buffer) Beyond(offset int64) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total <= offset {
		return b.grown
	}
	already := make(chan struct{})
	close(already)
	return already
}

// Read returns up to limit bytes from offset, after those that are no longer
// kept. It takes an offset past the end for the end.
func (b *Buffer) Read(offset int64, limit int) (page []byte, dropped, next int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := b.total - int64(len(b.kept))
	offset = min(max(offset, 0), b.total)
	start := max(offset, first)
	page = b.kept[start-first:]
	page = bytes.Clone(page[:min(len(page), max(limit, 0))])
	return page, start - offset, start + int64(len(page))
}
