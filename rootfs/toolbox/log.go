package toolbox

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	heartbeatEvery = 15 * time.Second
	maxLineBytes   = 400
	maxErrorLines  = 4
)

// buildLog turns mmdebstrap's output into progress lines, and keeps what explains a failure.
type buildLog struct {
	progress io.Writer

	mu      sync.Mutex
	partial []byte
	last    string
	errors  []string
}

func (l *buildLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(p) {
		l.partial = append(l.partial, piece[:min(len(piece), maxLineBytes-len(l.partial))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			l.line(string(bytes.TrimSpace(l.partial)))
			l.partial = l.partial[:0]
		}
	}
	return len(p), nil
}

func (l *buildLog) line(text string) {
	if text == "" {
		return
	}
	l.last = text
	// The first errors are the cause; the later ones are each caller giving up.
	if cause, ok := strings.CutPrefix(text, "E: "); ok && len(l.errors) < maxErrorLines && !slices.Contains(l.errors, cause) {
		l.errors = append(l.errors, cause)
	}
	fmt.Fprintf(l.progress, "  %s\n", strings.TrimPrefix(text, "I: "))
}

// heartbeat shows that the build is alive through its long silent steps, until stop is called.
func (l *buildLog) heartbeat() (stop func()) {
	start, done := time.Now(), make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(heartbeatEvery):
				l.mu.Lock()
				fmt.Fprintf(l.progress, "  still working (%s)\n", time.Since(start).Round(time.Second))
				l.mu.Unlock()
			}
		}
	})
	return func() { close(done); wg.Wait() }
}

// explain adds mmdebstrap's own words to the error it ended with.
func (l *buildLog) explain(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.errors) > 0:
		return fmt.Errorf("mmdebstrap: %w: %s", err, strings.Join(l.errors, "; "))
	case l.last != "":
		return fmt.Errorf("mmdebstrap: %w: %s", err, l.last)
	}
	return fmt.Errorf("mmdebstrap: %w", err)
}
