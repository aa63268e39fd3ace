//go:build integration

package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// absent is the content of a file that does not exist. No write is empty.
const absent = ""

// files is what a /work must hold, by name. No two writes of a run have the same
// content, so that of another session never passes.
type files map[string]file

type file struct {
	content string
	// pending is a write without an answer. It may land at any time, or never.
	pending string
}

// writable is false while a pending write could land after a new one.
func (f files) writable(name string) bool { return f[name].pending == absent }

func (f files) sent(name, content string) { f[name] = file{f[name].content, content} }
func (f files) acknowledged(name string)  { f[name] = file{content: f[name].pending} }

// saw checks what a read returned.
func (f files) saw(name, content string) error {
	switch want := f[name]; {
	case content == want.content:
		return nil
	case want.pending == absent:
		return fmt.Errorf("%s holds %s, want %s", name, brief(content), brief(want.content))
	case content != want.pending:
		return fmt.Errorf("%s holds %s, want %s or the unacknowledged %s", name, brief(content), brief(want.content), brief(want.pending))
	}
	f.acknowledged(name)
	return nil
}

// sawAll checks a whole /work.
func (f files) sawAll(found map[string]string) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(f)), slices.Sorted(maps.Keys(found))) {
		if err := f.saw(name, found[name]); err != nil {
			return err
		}
	}
	return nil
}

// sawSizes checks a listing.
func (f files) sawSizes(found map[string]int) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(f)), slices.Sorted(maps.Keys(found))) {
		if want, size := f[name], found[name]; size != len(want.content) && (want.pending == absent || size != len(want.pending)) {
			return fmt.Errorf("%s is listed with %d bytes, want %s", name, size, brief(want.content))
		}
	}
	return nil
}

// settle forgets the pending writes, once no guest is left that could make them.
func (f files) settle() {
	for name, old := range f {
		f[name] = file{content: old.content}
	}
}

func brief(content string) string {
	if content == absent {
		return "nothing"
	}
	return fmt.Sprintf("%.60q (%d bytes)", content, len(content))
}

// echo is a background process that prints its session's secret before each line of its input.
type echo struct {
	id, secret string
	// lines are those sent, and whether each must be in the output by now or soon.
	lines map[string]bool
}

// saw checks the process's whole output, and returns a line that is still due, if any.
func (e *echo) saw(output string) (due string, err error) {
	seen := map[string]bool{}
	for text := range strings.Lines(output) {
		text, whole := strings.CutSuffix(text, "\n")
		if !whole {
			break
		}
		line, ours := strings.CutPrefix(text, e.secret+" ")
		if _, sent := e.lines[line]; !ours || !sent || seen[line] {
			return "", fmt.Errorf("process %s of %s printed %q, which is foreign, torn or repeated, in %q", e.id, e.secret, text, output)
		}
		seen[line], e.lines[line] = true, true
	}
	for line, must := range e.lines {
		if must && !seen[line] {
			return line, nil
		}
	}
	return "", nil
}

// ledger knows every acknowledged session of the run.
type ledger struct {
	mu    sync.Mutex
	fates map[string]fate
}

type fate struct {
	owner principal
	ended time.Time
}

func (l *ledger) opened(id string, owner principal) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, taken := l.fates[id]; taken || id == "" {
		return fmt.Errorf("a new session got the id %q, which is not new", id)
	}
	if l.fates == nil {
		l.fates = map[string]fate{}
	}
	l.fates[id] = fate{owner: owner}
	return nil
}

func (l *ledger) ended(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates[id] = fate{l.fates[id].owner, time.Now()}
}

// sawList checks the answer to a sandbox_list, which must hold the ids in live.
func (l *ledger) sawList(asker principal, asked time.Time, listed, live []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range listed {
		switch fate, known := l.fates[id]; {
		case known && fate.owner != asker:
			return fmt.Errorf("the list of %v holds %s, a session of %v", asker, id, fate.owner)
		case !fate.ended.IsZero() && fate.ended.Before(asked):
			return fmt.Errorf("the list holds %s, which ended at %s", id, fate.ended.Format(time.StampMilli))
		}
	}
	for _, id := range live {
		if !slices.Contains(listed, id) {
			return fmt.Errorf("session %s has vanished from the list", id)
		}
	}
	return nil
}
