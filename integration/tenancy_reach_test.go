//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"loombox/integration/harness"
	"loombox/mcp/frame"
)

func TestTenancyProcessesHideFromAnotherPrincipal(t *testing.T) {
	t.Parallel()
	srv, _ := serveTokens(t, twoTokens)
	s := asCaller(srv, aliceToken, "acme").Open(t, nil)
	var started struct {
		ID string `json:"process_id"`
	}
	harness.Check(t, json.Unmarshal([]byte(harness.OK(t, s.Exec(t, `read -r line; echo "heard $line"`, args{"background": true}))), &started))
	held, absent := holdings(s)

	for who, stranger := range strangersToAlice(srv) {
		own := stranger.Open(t, nil)
		for _, a := range []args{{"action": "output"}, {"action": "input", "text": "a stranger\n"}, {"action": "wait"}, {"action": "kill"}} {
			a["process_id"] = started.ID
			try := sessionProbe("sandbox_process", a)
			harness.Equal(t, fmt.Sprint(a, " with ", who), held.answer(t, try, stranger), absent.answer(t, try, stranger))
			harness.Fails(t, own.Call(t, "sandbox_process", a), "no such process")
		}
	}
	harness.OK(t, s.Call(t, "sandbox_process", args{"action": "input", "process_id": started.ID, "text": "the owner\n"}))
	harness.Mentions(t, harness.OK(t, s.Call(t, "sandbox_process", args{"action": "wait", "process_id": started.ID})), "heard the owner")
}

// routeProbe requests a route of a session, and returns the status and the body.
func routeProbe(method, route, body string) probe {
	return func(t *testing.T, caller *harness.Server, h holding) string {
		t.Helper()
		req, err := http.NewRequestWithContext(t.Context(), method, caller.URL+"/v1/sessions/"+h.session+route, strings.NewReader(body))
		harness.Check(t, err)
		req.Header = caller.Client.Header.Clone()
		if route == "/attach" {
			req.Header.Set("Connection", "Upgrade")
			req.Header.Set("Upgrade", frame.Protocol)
		}
		resp, err := bearer(caller.Client.Token).RoundTrip(req)
		harness.Check(t, err)
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusSwitchingProtocols {
			return resp.Status
		}
		answer, err := io.ReadAll(resp.Body)
		harness.Check(t, err)
		return resp.Status + ": " + string(answer)
	}
}

func TestTenancyEveryRouteHidesAnotherPrincipal(t *testing.T) {
	t.Parallel()
	srv, _ := serveTokens(t, twoTokens)
	owner := asCaller(srv, aliceToken, "acme")
	s := owner.Open(t, nil)
	s.Write(t, "note", "for the owner")
	held, absent := holdings(s)
	emptyTar := strings.Repeat("\x00", 1024)

	for _, c := range []struct{ method, route, body, owner string }{
		{http.MethodGet, "/files/note", "", "for the owner"},
		{http.MethodGet, "/archive", "", "for the owner"},
		{http.MethodPut, "/files/written", "x", "204 No Content"},
		{http.MethodPut, "/archive?path=unpacked", emptyTar, "204 No Content"},
		{http.MethodPost, "/attach", "", "101 Switching Protocols"},
	} {
		try, what, files := routeProbe(c.method, c.route, c.body), c.method+" "+c.route, s.Run(t, "ls -A")
		for who, stranger := range strangersToAlice(srv) {
			got := held.answer(t, try, stranger)
			harness.Equal(t, what+" with "+who, got, absent.answer(t, try, stranger))
			harness.Mentions(t, got, "404 Not Found", "session")
		}
		for _, token := range []string{"", "wrong"} {
			harness.Mentions(t, held.answer(t, try, asCaller(srv, token, "acme")), "401 Unauthorized")
		}
		harness.Equal(t, "the owner's files after the others' "+what, s.Run(t, "ls -A"), files)
		harness.Mentions(t, held.answer(t, try, owner), c.owner)
	}
}
