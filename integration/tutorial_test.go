//go:build integration

package integration

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"loombox/integration/harness"
)

// fenced returns the contents of a page's code blocks in one language, joined.
func fenced(t *testing.T, page []byte, language string) string {
	t.Helper()
	var all strings.Builder
	for _, block := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllSubmatch(page, -1) {
		all.Write(block[1])
	}
	if all.Len() == 0 {
		t.Fatalf("the page has no %s block", language)
	}
	return all.String()
}

// The page's sh blocks are one script, and its text blocks are lines that the
// script prints, in their order.
func TestTutorial(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/tutorial.md")
	harness.Check(t, err)
	srv := harness.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()

	shell := exec.CommandContext(ctx, "sh", "-eu", "-c", fenced(t, page, "sh"))
	shell.Dir = t.TempDir()
	shell.Env = []string{"PATH=" + filepath.Dir(harness.Binary()) + ":" + os.Getenv("PATH"), "SANDBOX_STATE_DIR=" + srv.State}
	shell.WaitDelay = time.Second
	out, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}

	rest := "\n" + string(out)
	for line := range strings.Lines(fenced(t, page, "text")) {
		at := strings.Index(rest, "\n"+line)
		if at < 0 {
			t.Fatalf("the page shows %q, which is missing or out of order in:\n%s", line, out)
		}
		rest = rest[at+len(line):]
	}
	harness.Equal(t, "sessions left open", len(srv.List(t)), 0)
}
