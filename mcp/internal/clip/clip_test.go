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
		want := text
		if len(text) > limit {
			head := strings.ToValidUTF8(text[:limit/2], "")
			tail := strings.ToValidUTF8(text[len(text)-(limit-limit/2):], "")
			want = fmt.Sprintf("%s\n[... %d bytes omitted ...]\n%s", head, len(text)-len(head)-len(tail), tail)
		}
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
