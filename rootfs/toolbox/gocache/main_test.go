package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"os"
	"testing"
	"time"
)

func id(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ask sends one request as the go command would.
func ask(t *testing.T, shared, own cache, req request, body string) (res response) {
	t.Helper()
	var in, out bytes.Buffer
	req.OutputID, req.BodySize = id(body), int64(len(body))
	check(t, json.NewEncoder(&in).Encode(req))
	in.WriteByte('\n')
	if body != "" {
		check(t, json.NewEncoder(&in).Encode([]byte(body)))
	}
	check(t, serve(&in, &out, shared, own))
	_, reply, _ := bytes.Cut(out.Bytes(), []byte("\n"))
	check(t, json.Unmarshal(reply, &res))
	return res
}

func TestPutsStayInTheOwnCache(t *testing.T) {
	shared, own, other := cache(t.TempDir()), cache(t.TempDir()+"/missing"), cache(t.TempDir())
	for _, body := range []string{"", "a", "ab", "abc", string(make([]byte, 1<<18))} {
		get := request{Command: "get", ActionID: id(body)}
		ask(t, shared, own, request{Command: "put", ActionID: id(body)}, body)
		if res := ask(t, shared, other, get, ""); !res.Miss {
			t.Errorf("another user finds %s", res.DiskPath)
		}
		for _, res := range []response{ask(t, shared, own, get, ""), ask(t, own, other, get, "")} {
			if got, err := os.ReadFile(res.DiskPath); err != nil || string(got) != body {
				t.Errorf("put %d bytes, got %d: %v", len(body), len(got), err)
			}
		}
	}
	if res := ask(t, shared, own, request{Command: "get"}, ""); res.Err == "" {
		t.Error("a request without an action is answered")
	}
}

func TestDamagedAndUnusedEntriesGo(t *testing.T) {
	shared, own := cache(t.TempDir()), cache(t.TempDir())
	longAgo := time.Now().Add(-2 * keepUnused)
	for _, name := range []string{"used", "unused", "damaged"} {
		res := ask(t, shared, own, request{Command: "put", ActionID: id(name)}, name)
		check(t, os.Chtimes(res.DiskPath, longAgo, longAgo))
	}
	check(t, os.Truncate(own.path(id("damaged"), "d"), 1))
	ask(t, shared, own, request{Command: "get", ActionID: id("used")}, "")
	ask(t, shared, own, request{Command: "close"}, "")
	for name, miss := range map[string]bool{"used": false, "unused": true, "damaged": true} {
		if got := own.get(id(name)).Miss; got != miss {
			t.Errorf("%s: miss is %v", name, got)
		}
	}
}
