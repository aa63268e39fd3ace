//go:build integration

package integration

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"loombox/integration/client"
	"loombox/integration/harness"
)

const listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`

// post returns the status and the headers of the answer to a body.
func post(t *testing.T, c client.Client, body io.Reader) (int, http.Header) {
	t.Helper()
	resp, err := c.Post(t.Context(), body)
	harness.Check(t, err)
	defer resp.Body.Close()
	return resp.StatusCode, resp.Header
}

func assertStatus(t *testing.T, what string, c client.Client, want int) {
	t.Helper()
	status, _ := post(t, c, strings.NewReader(listTools))
	harness.Equal(t, "status with "+what, status, want)
}

func withHost(c client.Client, host string) client.Client {
	c.Host = host
	return c
}

func TestHealthNeedsNoToken(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	status, body := srv.Get(t, "/healthz")
	harness.Equal(t, "/healthz", status, http.StatusOK)
	harness.Equal(t, "its body", body, "ok\n")
	status, _ = srv.Get(t, "/readyz")
	harness.Equal(t, "/readyz", status, http.StatusOK)
}

func TestReadyMeansASessionOpens(t *testing.T) {
	t.Parallel()
	srv := harness.Launch(t, harness.Config{})
	if !srv.Listening() {
		t.Fatal("the server exited")
	}
	harness.Eventually(t, "the server is ready", func() bool {
		health, _ := srv.Get(t, "/healthz")
		harness.Equal(t, "/healthz", health, http.StatusOK)
		ready, _ := srv.Get(t, "/readyz")
		if ready != http.StatusOK && ready != http.StatusServiceUnavailable {
			t.Fatalf("/readyz answered %d", ready)
		}
		return ready == http.StatusOK
	})
	srv.Open(t, nil).Run(t, "true")
}

func TestBearerAuthentication(t *testing.T) {
	t.Parallel()
	stranger := harness.Shared(t).Client
	stranger.Token = ""
	for name, c := range map[string]client.Client{
		"no header":       stranger,
		"an empty token":  stranger.With("Authorization", "Bearer "),
		"a wrong token":   stranger.With("Authorization", "Bearer "+strings.ToUpper(harness.Token)),
		"a shorter token": stranger.With("Authorization", "Bearer "+harness.Token[:len(harness.Token)-1]),
		"a longer token":  stranger.With("Authorization", "Bearer "+harness.Token+"0"),
		"no scheme":       stranger.With("Authorization", harness.Token),
		"another scheme":  stranger.With("Authorization", "Basic "+harness.Token),
	} {
		status, header := post(t, c, strings.NewReader(listTools))
		harness.Equal(t, "status with "+name, status, http.StatusUnauthorized)
		harness.Mentions(t, header.Get("WWW-Authenticate"), "Bearer")
	}
	assertStatus(t, "the token", stranger.With("Authorization", "Bearer "+harness.Token), http.StatusOK)
	assertStatus(t, "a lower-case scheme", stranger.With("Authorization", "bearer "+harness.Token), http.StatusOK)
}

func TestBodyLimit(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	const limit = 32 << 20
	padded := listTools + strings.Repeat(" ", limit+1-len(listTools))

	status, _ := post(t, srv.Client, strings.NewReader(padded[:limit]))
	harness.Equal(t, "status at the limit", status, http.StatusOK)
	status, _ = post(t, srv.Client, strings.NewReader(padded))
	harness.Equal(t, "status one byte over", status, http.StatusRequestEntityTooLarge)
	status, _ = post(t, srv.Client, io.MultiReader(strings.NewReader(padded))) // hides the length
	harness.Equal(t, "status one byte over, chunked", status, http.StatusRequestEntityTooLarge)

	s := srv.Open(t, nil)
	s.Write(t, "big", strings.Repeat("x", 6<<20))
	harness.Equal(t, "size of a file over mcp-go's own limit", s.Run(t, "stat -c %s big"), "6291456")
}

func TestOrigin(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	for _, origin := range []string{"https://app.example", "null", srv.URL} {
		assertStatus(t, "the unlisted origin "+origin, srv.Client.With("Origin", origin), http.StatusForbidden)
	}

	c := harness.Start(t, "SANDBOX_ALLOWED_ORIGINS=https://app.example,http://localhost:6274").Client
	for origin, want := range map[string]int{
		"https://app.example":               http.StatusOK,
		"http://localhost:6274":             http.StatusOK,
		"http://app.example":                http.StatusForbidden,
		"https://app.example.other.example": http.StatusForbidden,
		"http://localhost:6275":             http.StatusForbidden,
	} {
		assertStatus(t, "the origin "+origin, c.With("Origin", origin), want)
	}
}

func TestAnonymousModeTakesLoopbackHostsOnly(t *testing.T) {
	t.Parallel()
	srv := harness.Start(t, "SANDBOX_AUTH_TOKEN", "SANDBOX_ALLOW_ANON=1")
	srv.Open(t, nil).Run(t, "true")
	for host, want := range map[string]int{
		"localhost:9000":          http.StatusOK,
		"127.0.0.1":               http.StatusOK,
		"[::1]:9000":              http.StatusOK,
		"builder-sidecar:9000":    http.StatusForbidden,
		"localhost.other.example": http.StatusForbidden,
	} {
		assertStatus(t, "the Host "+host, withHost(srv.Client, host), want)
	}
	assertStatus(t, "an origin", srv.Client.With("Origin", "https://app.example"), http.StatusForbidden)

	if !slices.ContainsFunc(srv.LogLines(), func(line harness.LogLine) bool {
		return strings.EqualFold(line.Level, "warn") && strings.Contains(strings.ToLower(line.Msg), "anon")
	}) {
		t.Error("the log has no warning of anonymous mode")
	}
}

func TestCancellationSparesAnotherCallersCall(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	s := srv.Open(t, nil)
	const id = 7
	call := hold(t.Context(), t, srv.Client.With("X-Loom-Root-Run", "mine"), s, id)

	// Every client numbers its requests from the same start.
	other := srv.Client.With("X-Loom-Root-Run", "theirs").With("X-Loom-Tenant", "other")
	harness.Check(t, other.Notify(t.Context(), "notifications/cancelled", args{"requestId": id}))
	listed, err := other.CallWithID(t.Context(), id, "sandbox_list", args{})
	harness.Check(t, err)
	harness.Mentions(t, harness.OK(t, listed), "sessions")

	s.Run(t, "sleep 0.5; touch release") // time for a wrong cancellation to act
	result, err := call()
	harness.Check(t, err)
	harness.Equal(t, "the call's answer", harness.OK(t, result), "released")
}

func TestDroppedConnectionCancelsTheCall(t *testing.T) {
	t.Parallel()
	srv := harness.Shared(t)
	s := srv.Open(t, nil)
	ctx, drop := context.WithCancel(t.Context())
	defer drop()
	call := hold(ctx, t, srv.Client, s, 1)

	drop()
	if _, err := call(); err == nil {
		t.Error("the call ended before its connection was dropped")
	}
	harness.Eventually(t, "the guest and ps are alone", func() bool {
		return len(strings.Fields(s.Run(t, "exec ps -eo pid="))) == 2
	})
}
