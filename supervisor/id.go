package supervisor

import (
	"crypto/rand"
	"encoding/hex"
	"strings"
)

const idPrefix = "sbx_"

// newID returns sbx_HEX, or sbx_HEX_NODE.
func newID(node string) string {
	var random [16]byte
	rand.Read(random[:])
	return strings.TrimSuffix(idPrefix+hex.EncodeToString(random[:])+"_"+node, "_")
}

// NodeOf returns the node that a session's id names, or "". An id is a caller's
// text, and so is the result.
func NodeOf(id string) string {
	rest, ours := strings.CutPrefix(id, idPrefix)
	if _, node, _ := strings.Cut(rest, "_"); ours {
		return node
	}
	return ""
}
