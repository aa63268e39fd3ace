package supervisor

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestTailAccountsForEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kept, whole := newTail(), []byte{}
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, tailBytes), 0, 4).Draw(t, "writes") {
			chunk := bytes.Repeat([]byte{byte(i)}, size)
			kept.add(chunk)
			whole = append(whole, chunk...)
		}
		offset, limit := rapid.IntRange(0, len(whole)).Draw(t, "offset"), rapid.IntRange(0, 2*tailBytes).Draw(t, "limit")
		page, dropped, next := kept.read(int64(offset), limit)
		start := max(offset, len(whole)-tailBytes)
		end := min(start+limit, len(whole))
		if !bytes.Equal(page, whole[start:end]) || int(dropped) != start-offset || int(next) != end {
			t.Fatalf("got %d bytes, %d dropped, next %d; want %d to %d", len(page), dropped, next, start, end)
		}
	})
}
