//go:build integration

package integration

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"loombox/integration/harness"
)

const (
	sharedGoCache = "/opt/loombox/go-cache"
	httpTest      = `package warm

import (
	"net/http"
	"testing"
)

func TestStatus(t *testing.T) {
	if http.StatusText(200) != "OK" {
		t.Fail()
	}
}
`
)

var compiledPackage = regexp.MustCompile(`/compile .* -p (\S+)`)

func TestWarmToolchains(t *testing.T) {
	t.Parallel()
	srv := harness.StartToolbox(t)

	t.Run("first go test", func(t *testing.T) {
		s := srv.Open(t, nil)
		harness.Equal(t, "a new /work", s.Run(t, "ls -A /work"), "")
		s.Write(t, "go.mod", "module warm\n\ngo 1.24\n")
		s.Write(t, "warm_test.go", httpTest)

		steps := s.Run(t, `go test -x . 2>/tmp/steps && grep -E '/(compile|vet) ' /tmp/steps`)
		var compiled []string
		for _, match := range compiledPackage.FindAllStringSubmatch(steps, -1) {
			compiled = append(compiled, match[1])
		}
		slices.Sort(compiled)
		harness.Equal(t, "compiled packages", strings.Join(slices.Compact(compiled), " "), "main warm")
		harness.Equal(t, "vetted packages", strings.Count(steps, "/vet "), 1)

		kib, err := strconv.Atoi(s.Run(t, "du -sk /work | cut -f1"))
		harness.Check(t, err)
		if kib<<10 > 20e6 {
			t.Errorf("/work holds %d KiB, more than 20 MB", kib)
		}

		harness.Mentions(t, s.Run(t, "go test ."), "(cached)")
		for _, forget := range []string{"go clean -testcache", "go clean -cache", `rm -r "$GOCACHE"`} {
			if out := s.Run(t, forget+" && go test ."); strings.Contains(out, "(cached)") {
				t.Errorf("after %s: %s", forget, out)
			}
		}

		s.Write(t, "answer/main.go", "package main\n\nfunc main() { println(42) }\n")
		harness.Equal(t, "go run", s.Run(t, "go run ./answer 2>&1"), "42")
	})

	t.Run("the shared cache is read-only", func(t *testing.T) {
		s := srv.Open(t, nil)
		entry := s.Run(t, "find "+sharedGoCache+" -name '*-a' -print -quit")
		s.Run(t, "cp "+entry+" copy && echo >>copy")
		for _, path := range []string{entry, sharedGoCache + "/new", "/opt/loombox/gocache", "$(go env GOROOT)/go.env"} {
			harness.Fails(t, s.Exec(t, "echo >>"+path), "\n[exit: 1")
		}
	})

	t.Run("python finds its bytecode", func(t *testing.T) {
		s := srv.Open(t, nil)
		// Python quotes the name of a bytecode file that it loads, and not that of a source.
		s.Run(t, "python3 -v -c 'import asyncio, json, unittest, venv, pip._internal.commands.install' 2>/tmp/imports")
		s.Run(t, `grep -q "^# code object from '.*/pip/.*pyc'" /tmp/imports`)
		harness.Equal(t, "compiled sources", s.Run(t, `sed -n 's,^# code object from /,/,p' /tmp/imports`), "")
	})
}
