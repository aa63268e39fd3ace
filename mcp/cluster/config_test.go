package cluster

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParsePeers(t *testing.T) {
	for list, want := range map[string]string{
		"Peers.Loombox.svc.":       "[peers.loombox.svc.:0]",
		"a:1 , 10.0.0.1, a:1":      "[a:1 10.0.0.1:0]",
		"::1,[::2],[::3]:65535,1a": "[[::1]:0 [::2]:0 [::3]:65535 1a:0]",
	} {
		if got, err := ParsePeers(list); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", list, got, err, want)
		}
	}
	for _, list := range []string{
		"", "a,", "a b", ":9000", "a:", "a:0", "a:65536", "a:http", "http://a", "a/b", "u@a", "a..b", "10.0.0", "0.0.0.0", "[::]:1",
		"fe80::1%eth0", "é", strings.Repeat("a.", 127) + "a", strings.Repeat("a,", maxAddresses) + "a",
	} {
		if got, err := ParsePeers(list); err == nil {
			t.Errorf("%.40q was read as %v", list, got)
		}
	}
}

func TestASlipInTheListIsNamed(t *testing.T) {
	for list, advice := range map[string]string{"a,b,": "empty entry", "a:1 b:1": "put commas", "http://a": "is a URL", "https://a:1/": "is a URL"} {
		_, err := ParsePeers(list)
		wantError(t, err, advice)
	}
}

func TestAPeerIsOnlyEverAURLsHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		peers, _ := ParsePeers(rapid.StringMatching(`[ab1.:\[\]/@#?%]{1,6}`).Draw(t, "list"))
		for _, peer := range peers {
			if u, err := url.Parse("http://" + peer.String()); err != nil || u.Hostname() != peer.host || *u != (url.URL{Scheme: "http", Host: peer.String()}) {
				t.Fatalf("%s became %#v, %v", peer, u, err)
			}
		}
	})
}

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "loombox-0": true, strings.Repeat("a", 63): true,
		strings.Repeat("a", 64): false, "A": false, "a_b": false, "a.b": false, "-a": false, "a-": false, "a\n": false, "": false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
