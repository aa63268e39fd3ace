package frame

import (
	"bytes"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestStreamsArriveWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 0, 5).Draw(t, "unit"), rapid.IntRange(0, MaxBytes).Draw(t, "count"))
		var wire bytes.Buffer
		if n, err := NewWriter(&wire).Stream(KindStdin).Write(sent); n != len(sent) || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", n, len(sent), err)
		}
		var got []byte
		for wire.Len() > 0 {
			kind, payload, err := Read(&wire)
			if kind != KindStdin || len(payload) == 0 || err != nil {
				t.Fatalf("read kind %d with %d bytes: %v", kind, len(payload), err)
			}
			got = append(got, payload...)
		}
		if !bytes.Equal(got, sent) {
			t.Fatal("the bytes differ")
		}
	})
}

func TestBadFrames(t *testing.T) {
	for wire, want := range map[string]string{
		"\x09\x00\x00\x00\x00":  "unknown kind",
		"\x02\x00\x01\x00\x01":  "over the limit",
		"\x01\xff\xff\xff\xff":  "over the limit",
		"\x02\x00\x00\x00\x02x": "unexpected EOF",
	} {
		if _, _, err := Read(strings.NewReader(wire)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", wire, err, want)
		}
	}
}
