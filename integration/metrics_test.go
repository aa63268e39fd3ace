//go:build integration

package integration

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"loombox/integration/client"
	"loombox/integration/harness"
)

// samples maps each series, such as name{label="value"}, to its value.
type samples map[string]float64

// getMetrics asks for /metrics with a caller's token and headers.
func getMetrics(t *testing.T, srv *harness.Server, c client.Client) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, srv.URL+"/metrics", nil)
	harness.Check(t, err)
	maps.Copy(request.Header, c.Header)
	if request.Host = c.Host; c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	reply, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	harness.Check(t, err)
	return reply.StatusCode, string(data)
}

func scrapeSamples(t *testing.T, srv *harness.Server) samples {
	t.Helper()
	status, body := getMetrics(t, srv, srv.Client)
	harness.Equal(t, "the status of /metrics", status, http.StatusOK)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	harness.Check(t, err)
	vector, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	harness.Check(t, err)
	all := samples{}
	for _, sample := range vector {
		all[sample.Metric.String()] = float64(sample.Value)
	}
	return all
}

// awaitSamples waits for values, because a call is counted after its reply.
func awaitSamples(t *testing.T, srv *harness.Server, want samples) (all samples) {
	t.Helper()
	var diff string
	defer func() {
		if diff != "" {
			t.Log(diff)
		}
	}()
	harness.Eventually(t, "the metrics are as expected", func() bool {
		all = scrapeSamples(t, srv)
		got := maps.Clone(all)
		maps.DeleteFunc(got, func(series string, _ float64) bool { _, wanted := want[series]; return !wanted })
		diff = cmp.Diff(want, got)
		return diff == ""
	})
	return all
}

func callsOf(tool, outcome string) string {
	return fmt.Sprintf("loombox_calls_total{outcome=%q, tool=%q}", outcome, tool)
}

// assertSameSeries checks that no series has come or gone.
func assertSameSeries(t *testing.T, before, after samples) {
	t.Helper()
	if diff := cmp.Diff(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))); diff != "" {
		t.Errorf("the series changed:\n%s", diff)
	}
}

func TestMetricsFollowSessionsAndCalls(t *testing.T) {
	t.Parallel()
	srv := harness.Start(t, "SANDBOX_MAX_SESSIONS=2", "SANDBOX_POOL_SIZE=1")
	before := awaitSamples(t, srv, samples{
		"loombox_ready": 1, "loombox_sessions": 0, "loombox_sessions_max": 2, "loombox_pool_size": 1, "loombox_pool_spares": 1,
		"loombox_memory_kills_total": 0, "loombox_audit_write_failures_total": 0, callsOf("sandbox_exec", "ok"): 0,
	})
	for _, name := range []string{"go_goroutines", "process_open_fds", "loombox_memory_available_bytes"} {
		if before[name] <= 0 {
			t.Errorf("%s is %v", name, before[name])
		}
	}

	s := srv.Open(t, nil)
	small := srv.Open(t, args{"mem_mb": 64})
	harness.Fails(t, srv.Call(t, "sandbox_open", nil))
	s.Run(t, "true")
	s.Exec(t, "exit 3")
	s.Exec(t, "sleep 60", args{"timeout_seconds": 0.3})
	harness.Fails(t, s.Call(t, "sandbox_exec", args{"command": true, "nonsense": 1}))
	harness.Fails(t, small.Exec(t, `exec python3 -c 'b"x" * (256 << 20)'`), "out of memory")
	transferTo(t, io.Discard, srv, 204, "PUT", s.ID+"/files/f", strings.NewReader("x"))
	transferTo(t, io.Discard, srv, 404, "GET", s.ID+"/files/none", nil)
	transferTo(t, io.Discard, srv, 200, "GET", s.ID+"/archive", nil)
	assertOutcome(t, attached(t, srv, "exec", s.ID, "--", "exit 7"), "", 7)
	small.Close(t)

	after := awaitSamples(t, srv, samples{
		"loombox_sessions": 1, "loombox_timeouts_total": 1, "loombox_memory_kills_total": 1,
		`loombox_sessions_refused_total{cause="server_full"}`: 1,
		`loombox_sessions_ended_total{cause="closed"}`:        1,

		callsOf("sandbox_open", "ok"): 2, callsOf("sandbox_open", "error"): 1, callsOf("sandbox_close", "ok"): 1,
		callsOf("sandbox_exec", "ok"): 1, callsOf("sandbox_exec", "nonzero_exit"): 2,
		callsOf("sandbox_exec", "timeout"): 1, callsOf("sandbox_exec", "invalid"): 1,
		callsOf("file_upload", "ok"): 1, callsOf("file_download", "error"): 1, callsOf("archive_download", "ok"): 1,
		callsOf("attach", "nonzero_exit"): 1,

		`loombox_call_duration_seconds_bucket{le="300", tool="sandbox_exec"}`: 5,
	})
	pooled, started := after[`loombox_sessions_opened_total{source="pool"}`], after[`loombox_sessions_opened_total{source="start"}`]
	if pooled < 1 || pooled+started != 2 {
		t.Errorf("%v sessions came from the pool and %v from a start", pooled, started)
	}
	if took := after[`loombox_call_duration_seconds_sum{tool="sandbox_exec"}`]; took < 0.3 {
		t.Errorf("the commands took %v s, less than one's time-out", took)
	}
	assertSameSeries(t, before, after)
}

func TestMetricsStayBoundedAndBehindTheToken(t *testing.T) {
	t.Parallel()
	const rounds = 20
	srv := harness.Start(t)
	before := scrapeSamples(t, srv)
	for i := range rounds {
		text := fmt.Sprintf(`planted"},%d`, i)
		caller := srv.As(srv.Client.With("X-Loom-Tenant", text).With("X-Loom-Root-Run", text))
		if _, err := caller.Client.Call(t.Context(), text, nil); err == nil {
			t.Error("an unknown tool was called")
		}
		harness.Fails(t, caller.Call(t, "sandbox_exec", args{"session_id": text, "command": text}))
		harness.Fails(t, caller.Call(t, "sandbox_list", args{text: 1}))
		transferTo(t, io.Discard, caller, 404, "GET", fmt.Sprintf("planted%d/files/planted%[1]d", i), nil)
		transferTo(t, io.Discard, caller, 404, "GET", fmt.Sprintf("planted%d/planted", i), nil)
		for want, clients := range map[int][]client.Client{
			401: {{}, {Token: text}},
			403: {srv.Client.With("Origin", "https://"+text)},
		} {
			for _, c := range clients {
				if status, body := getMetrics(t, srv, c); status != want || strings.Contains(body, "loombox_") {
					t.Errorf("%+v got %d: %.100s", c, status, body)
				}
			}
		}
	}
	assertSameSeries(t, before, awaitSamples(t, srv, samples{
		callsOf("sandbox_exec", "error"): rounds, callsOf("sandbox_list", "invalid"): rounds, callsOf("file_download", "error"): rounds,

		`loombox_http_denials_total{reason="no_token"}`:    rounds,
		`loombox_http_denials_total{reason="wrong_token"}`: rounds,
		`loombox_http_denials_total{reason="origin"}`:      rounds,
	}))
}

func TestMetricsInAnonymousMode(t *testing.T) {
	t.Parallel()
	srv := harness.Start(t, "SANDBOX_AUTH_TOKEN", "SANDBOX_ALLOW_ANON=1")
	status, _ := getMetrics(t, srv, client.Client{Host: "rebound.example"})
	harness.Equal(t, "the status for a foreign Host", status, http.StatusForbidden)
	awaitSamples(t, srv.As(client.Client{}), samples{`loombox_http_denials_total{reason="host"}`: 1})
}

func TestMetricsCountEgressDenials(t *testing.T) {
	t.Parallel()
	srv := newEgressNet(t).start(t, "", "SANDBOX_EGRESS_ALLOW="+listedName)
	s := srv.Open(t, args{"network": "egress"})
	s.Run(t, "getent ahostsv4 "+listedName)
	awaitSamples(t, srv, samples{"loombox_egress_denials_total": 0})
	harness.Fails(t, s.Exec(t, "getent ahostsv4 "+unlistedName), egressDenied)
	denied := scrapeSamples(t, srv)["loombox_egress_denials_total"]
	if denied == 0 {
		t.Error("the denial was not counted")
	}
	s.Close(t)
	awaitSamples(t, srv, samples{"loombox_egress_denials_total": denied, "loombox_sessions": 0})
}
