package mcp

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

func FuzzBase64Content(f *testing.F) {
	f.Add([]byte("\xfb\xff\xfe?"), uint8(3))
	f.Add([]byte("aGk=aGk="), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, lineEnd uint8) {
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding} {
			text := encoding.EncodeToString(data)
			at := min(int(lineEnd), len(text))
			text = text[:at] + "\r\n " + text[at:] + "\n"
			if got, err := decodeContent(text, encodingBase64); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("%q: got %q, %v; want %q", text, got, err, data)
			}
		}
		// As base64 itself, data is refused or loses no digit.
		digits := len(strings.Map(func(r rune) rune {
			if strings.ContainsRune("= \t\r\n", r) {
				return -1
			}
			return r
		}, string(data)))
		if got, err := decodeContent(string(data), encodingBase64); err == nil && len(got) != digits*6/8 {
			t.Fatalf("%q has %d digits, and gave %d bytes", data, digits, len(got))
		}
	})
}

func FuzzBatch(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","id":"a","method":"tools/list"},7,null,{"method":"x"},{"id":1,"result":{}}`)
	f.Add(`{"id":1,"method":"ping"},{"jsonrpc":"2.0","id":null,"method":"ping"},{"id":[],"method":"initialize"}`)
	s := frontEnd(io.Discard)
	f.Fuzz(func(t *testing.T, messages string) {
		batch := "[" + messages + `,{"jsonrpc":"2.0","id":"last","method":"ping"}]`
		w := request(s, http.MethodPost, "/mcp", batch)
		if w.Code == http.StatusBadRequest && json.Valid(w.Body.Bytes()) {
			return
		}
		var sent []json.RawMessage
		var replies []struct{ ID, Result, Error json.RawMessage }
		if json.Unmarshal([]byte(batch), &sent) != nil || json.Unmarshal(w.Body.Bytes(), &replies) != nil ||
			len(replies) == 0 || len(replies) > len(sent) || string(replies[len(replies)-1].ID) != `"last"` {
			t.Fatalf("%d %s", w.Code, w.Body)
		}
		for _, reply := range replies {
			if reply.ID == nil || (reply.Result == nil) == (reply.Error == nil) {
				t.Fatalf("not JSON-RPC replies: %s", w.Body)
			}
		}
	})
}
