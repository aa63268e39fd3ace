package mcp

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTheLogNamesTheCaller(t *testing.T) {
	longest := strings.Repeat("t", maxLabelBytes)
	for _, c := range []struct {
		ignore            bool
		tenant, run, want string
	}{
		{false, "Acme/ü", "r1", `"tenant":"Acme/ü","run":"r1"`},
		{false, longest, "", `"tenant":"` + longest + `","run":""`},
		{false, "${run.tenant_id}", "${run.root_run_id}", `"tenant":"","run":""`},
		{true, "acme", "r1", `"tenant":"","run":"r1"`},
	} {
		var log strings.Builder
		s := frontEnd(&log)
		s.cfg.IgnoreTenants = c.ignore
		for _, body := range []string{badCall, "[" + badCall + "]"} {
			log.Reset()
			request(s, http.MethodPost, "/mcp", body, "x-loom-tenant", c.tenant, "x-loom-root-run", c.run)
			if !strings.Contains(log.String(), c.want) || !strings.Contains(log.String(), `"principal":"op_`) {
				t.Errorf("want %s in %s", c.want, &log)
			}
		}
	}
}

func TestBadLabelsAreRefused(t *testing.T) {
	s := frontEnd(io.Discard)
	for _, name := range []string{tenantLabel.header, runLabel.header} {
		for _, header := range [][]string{{name, "", name, "a"}, {name, strings.Repeat("a", maxLabelBytes+1)}, {name, "\xff"}, {name, "a\tb"}} {
			if w := request(s, http.MethodPost, "/mcp", badCall, header...); w.Code != 400 || !strings.Contains(w.Body.String(), name) {
				t.Errorf("%.20q: %d %s", header, w.Code, w.Body)
			}
		}
	}
}

func envHeader(pairs ...string) http.Header {
	header := http.Header{"Authorization": {"Bearer s3cret"}}
	for i := 0; i < len(pairs); i += 2 {
		header.Add(envHeaderPrefix+pairs[i], pairs[i+1])
	}
	return header
}

func TestVariables(t *testing.T) {
	header := envHeader("gh-token", "a=b c", "_x1", "$(y)", "Empty", "")
	if got, err := (EnvLimits{2, 5}).variables(header); err != nil || !slices.Equal(got, []string{"GH_TOKEN=a=b c", "_X1=$(y)"}) {
		t.Errorf("%q, %v", got, err)
	}
	if got, err := (EnvLimits{}).variables(envHeader("A", "b", "Path", "c")); got != nil || err != nil {
		t.Errorf("with injection off: %q, %v", got, err)
	}
}

func TestRefusedVariablesAreNamedWithoutTheirValue(t *testing.T) {
	refusals := map[string][]string{
		"A_B": {"a-b", "s3cret", "a_b", "s3cret"}, "TWICE": {"twice", "s3cret", "twice", "s3cret"},
		"CR": {"cr", "s3cret\r"}, "LF": {"lf", "s3cret\n"}, "NUL": {"nul", "s3cret\x00"},
	}
	for _, name := range []string{"", "1A", "A.B", "HOME", "PATH", "TMPDIR", "LD_PRELOAD", "GOCACHE", "NPM_CONFIG_CACHE", "LOOMCYCLE_X", "PG_DSN"} {
		refusals[name] = []string{name, "s3cret"}
	}
	for name, pairs := range refusals {
		_, err := EnvLimits{32, 64}.variables(envHeader(pairs...))
		if err == nil || !strings.Contains(err.Error(), `"`+name+`"`) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestVariablesWithinTheLimitsAreTakenAndFitTheHeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := EnvLimits{rapid.IntRange(1, 40).Draw(t, "vars"), rapid.SampledFrom([]int{2, 100, 65536}).Draw(t, "bytes")}
		count := limits.Vars + rapid.IntRange(0, 1).Draw(t, "more")
		value := strings.Repeat("v", limits.ValueBytes+rapid.IntRange(-1, 1).Draw(t, "longer"))
		header := http.Header{}
		for i := range count {
			header.Set(fmt.Sprintf("%sV%02d", envHeaderPrefix, i), value)
		}
		got, err := limits.variables(header)
		within := count <= limits.Vars && len(value) <= limits.ValueBytes
		if (err == nil) != within || within && len(got) != count {
			t.Fatalf("%d variables, %v", len(got), err)
		}
		var wire strings.Builder
		_ = header.Write(&wire)
		if room := limits.headerRoom(); within && (wire.Len() > room.Bytes || count > room.Fields) {
			t.Fatalf("%d bytes do not fit in %+v", wire.Len(), room)
		}
	})
}
