package gate

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
	"unicode/utf8"
)

const (
	maxBodyBytes  = 32 << 20
	maxJSONDepth  = 64
	maxJSONValues = 10_000 // a parsed value takes many times its size on the wire
)

// ReadMessage reads a request's JSON body. If that is over a limit it sends the
// refusal and returns false. Otherwise it lifts the connection's deadlines, so
// that a call may run for as long as it needs; reply through a Writer.
func ReadMessage(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	conn := http.NewResponseController(w)
	var body bytes.Buffer
	var err error
	if r.ContentLength <= maxBodyBytes {
		body.Grow(int(min(r.ContentLength, 2<<20)) + bytes.MinRead)
		_, err = body.ReadFrom(io.LimitReader(r.Body, maxBodyBytes+1))
	}
	switch {
	case r.ContentLength > maxBodyBytes || body.Len() > maxBodyBytes:
		Refuse(w, http.StatusRequestEntityTooLarge, "the request body is over the limit of %d bytes; send a large file in parts", maxBodyBytes)
		// Many clients read no answer until they have sent everything.
		_ = conn.Flush()
		_, _ = io.Copy(io.Discard, r.Body)
		return nil, false
	case errors.Is(err, os.ErrDeadlineExceeded):
		_ = conn.SetWriteDeadline(time.Now().Add(refusalLinger))
		Refuse(w, http.StatusRequestTimeout, "the request body did not arrive in time")
		return nil, false
	case err == nil:
		err = checkJSON(body.Bytes())
	}
	if err != nil {
		Refuse(w, http.StatusBadRequest, "bad request body: %v", err)
		return nil, false
	}
	_ = conn.SetReadDeadline(time.Time{})
	_ = conn.SetWriteDeadline(time.Time{})
	return body.Bytes(), true
}

// checkJSON bounds the work of parsing data. Syntax is left to the parser.
func checkJSON(data []byte) error {
	if !utf8.Valid(data) { // the parser would silently replace the bytes
		return errors.New("it is not UTF-8; send binary content as base64")
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		return errors.New("JSON-RPC batches are not supported; send one message a request")
	}
	depth, values := 0, 1
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			values++
			if depth++; depth > maxJSONDepth {
				return fmt.Errorf("its JSON nesting is over the limit of %d levels", maxJSONDepth)
			}
		case '}', ']':
			depth--
		case ',':
			values++
		}
	}
	if values > maxJSONValues {
		return fmt.Errorf("it is over the limit of %d JSON values", maxJSONValues)
	}
	return nil
}
