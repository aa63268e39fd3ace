package remote

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestDiscoveryPinsAndAsksForNamedTokens(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { calls.Add(1) }))
	defer server.Close()
	flags := Flags{StateDir: t.TempDir()}
	announcement, err := Announce(flags.StateDir, Access{URL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("LOOMBOX_TOKEN", "")
	if _, err := flags.Connect(t.Context()); err == nil || !strings.Contains(err.Error(), "--token-file") {
		t.Errorf("with no token: %v", err)
	}
	t.Setenv("LOOMBOX_TOKEN", "named")
	client, err := flags.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(announcement.Pin([]byte("another")), client.put(t.Context(), "/", nil)); err == nil || calls.Load() != 0 {
		t.Errorf("another certificate was accepted: %v", err)
	}
	if err := errors.Join(announcement.Pin(server.Certificate().Raw), client.put(t.Context(), "/", nil), announcement.Withdraw()); err != nil {
		t.Error(err)
	}
	if err := client.put(t.Context(), "/", nil); !errors.Is(err, ErrNoServer) {
		t.Errorf("after the server's end: %v", err)
	}
}
