package clip

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func fill(t *rapid.T, data []byte, limit int) *Buffer {
	b := NewBuffer(limit)
	for chunk := range slices.Chunk(data, rapid.IntRange(1, 70).Draw(t, "chunk")) {
		if n, err := b.Write(chunk); n != len(chunk) || err != nil {
			t.Fatalf("Write = %d, %v", n, err)
		}
	}
	return b
}

func TestKeepsWholeCharactersFromBothEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune("abcé€😀")), 0, 100, -1).Draw(t, "text")
		limit := rapid.OneOf(rapid.IntRange(1, 60), rapid.Just(max(1, len(text)))).Draw(t, "limit")
		b := fill(t, []byte(text), limit)
		want := clipped(text, limit)
		if got := b.String(); got != want || b.Truncated() != (len(text) > limit) || b.Total() != int64(len(text)) {
			t.Fatalf("got %q (truncated %t, total %d), want %q", got, b.Truncated(), b.Total(), want)
		}
	})
}

func TestAnyBytesBecomeText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := fill(t, rapid.SliceOf(rapid.Byte()).Draw(t, "data"), rapid.IntRange(1, 30).Draw(t, "limit"))
		if !utf8.ValidString(b.String()) {
			t.Fatalf("%q is not UTF-8", b.String())
		}
	})
}

func TestEndlessOutputAllocatesNothing(t *testing.T) {
	b, chunk := NewBuffer(1000), make([]byte, 1234)
	if allocs := testing.AllocsPerRun(1000, func() { _, _ = b.Write(chunk) }); allocs != 0 || len(b.kept) != 1000 {
		t.Errorf("%v allocations a write, %d bytes kept", allocs, len(b.kept))
	}
}

func FuzzBuffer(f *testing.F) {
	f.Add([]byte("a€€€€😀b"), uint8(8), uint8(2))
	f.Add([]byte("\x80\x80\xff\xe2\x82"), uint8(3), uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, size, step uint8) {
		limit := int(size) + 1
		whole, pieces := NewBuffer(limit), NewBuffer(limit)
		_, _ = whole.Write(data)
		for chunk := range slices.Chunk(data, int(step)+1) {
			_, _ = pieces.Write(chunk)
		}
		got := pieces.String()
		if got != whole.String() || !utf8.ValidString(got) || pieces.Truncated() != (len(data) > limit) {
			t.Fatalf("got %q in pieces, and %q whole", got, whole)
		}
		if text := string(data); utf8.Valid(data) && got != clipped(text, limit) {
			t.Fatalf("got %q, want %q", got, clipped(text, limit))
		}
	})
}

// clipped is what a Buffer should make of valid text.
func clipped(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head := strings.ToValidUTF8(text[:limit/2], "")
	tail := strings.ToValidUTF8(text[len(text)-(limit-limit/2):], "")
	return fmt.Sprintf("%s\n[... %d bytes omitted ...]\n%s", head, len(text)-len(head)-len(tail), tail)
}
