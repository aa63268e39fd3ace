package tail

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestPagesAreTheStreamAtTheirOffsets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := rapid.IntRange(1, 64).Draw(t, "capacity")
		b, whole, lost := New(capacity), []byte{}, 0
		for _, chunk := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "chunks") {
			if whole = append(whole, chunk...); len(chunk) > 0 && rapid.IntRange(0, 4).Draw(t, "fate") == 0 {
				b.Skip(int64(len(chunk)))
				lost = len(whole)
			} else {
				b.Add(chunk)
			}
		}
		offset, limit := rapid.IntRange(0, len(whole)).Draw(t, "offset"), rapid.IntRange(0, 80).Draw(t, "limit")
		start := max(offset, lost, len(whole)-capacity)
		end := min(start+limit, len(whole))

		page, dropped, next := b.Read(int64(offset), limit)
		if !bytes.Equal(page, whole[start:end]) || dropped != int64(start-offset) || next != int64(end) || b.Len() != int64(len(whole)) {
			t.Fatalf("got %v after %d dropped and up to %d, want bytes %d to %d of %v", page, dropped, next, start, end, whole)
		}
	})
}
