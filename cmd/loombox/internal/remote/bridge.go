package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

const (
	maxRequestBytes = 32 << 20 // the server's limit
	maxReplyBytes   = 1<<31 - 1
	maxInFlight     = 256

	codeParseError = -32700
	codeInternal   = -32603
)

// A message holds what the bridge needs to know of a JSON-RPC message.
type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params struct {
		Name      string          `json:"name"`
		URI       string          `json:"uri"`
		RequestID json.RawMessage `json:"requestId"`
		Meta      struct {
			Revision string `json:"io.modelcontextprotocol/protocolVersion"`
		} `json:"_meta"`
	} `json:"params"`
	Result struct {
		Revision string `json:"protocolVersion"`
	} `json:"result"`
	Error *rpcFault `json:"error"`
}

type rpcFault struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// peek leaves a batch, or a field of the wrong type, for the other side to judge.
func peek(data []byte) (m message) {
	_ = json.Unmarshal(data, &m)
	return m
}

type bridge struct {
	client *Client
	stop   context.CancelCauseFunc
	calls  sync.WaitGroup

	outMu sync.Mutex
	out   io.Writer

	mu       sync.Mutex
	revision string               // as initialize settled it
	flights  map[*flight]struct{} // not by id, which a client may repeat
}

type flight struct {
	message
	drop context.CancelFunc
}

// Bridge carries MCP between a client that writes one JSON-RPC message a line
// and the server. When in ends, it waits for the replies that are due.
func (c *Client) Bridge(ctx context.Context, in io.Reader, out io.Writer) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	b := &bridge{client: c, stop: stop, out: out, flights: map[*flight]struct{}{}}
	go func() { stop(b.read(running, in)) }() // a read cannot be interrupted
	<-running.Done()
	if err := context.Cause(running); ctx.Err() == nil && !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (b *bridge) read(ctx context.Context, in io.Reader) error {
	lines := bufio.NewReader(in)
	for {
		line, err := readLine(lines)
		if len(line) > maxRequestBytes {
			b.fail(leadingID(line), &rpcFault{Code: codeInternal, Message: fmt.Sprintf("the message is over the limit of %d bytes", maxRequestBytes)})
		} else if line = bytes.TrimSpace(line); len(line) > 0 {
			b.accept(ctx, line)
		}
		if err != nil {
			b.drop(func(f *flight) bool { return f.Method == "subscriptions/listen" }) // these never finish
			b.calls.Wait()
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
	}
}

// readLine keeps little more than maxRequestBytes of a line.
func readLine(r *bufio.Reader) (line []byte, err error) {
	for {
		part, err := r.ReadSlice('\n')
		if len(line) <= maxRequestBytes {
			line = append(line, part...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

// leadingID finds the id in the head of a message, if it is there.
func leadingID(head []byte) json.RawMessage {
	d := json.NewDecoder(bytes.NewReader(head))
	for key, err := d.Token(); err == nil; key, err = d.Token() {
		if key == json.Delim('{') {
			continue
		}
		var value json.RawMessage
		if d.Decode(&value) != nil {
			break
		}
		if key == "id" {
			return value
		}
	}
	return nil
}

func (b *bridge) accept(ctx context.Context, line []byte) {
	if !json.Valid(line) {
		b.fail(nil, &rpcFault{Code: codeParseError, Message: "the line is not JSON"})
		return
	}
	m := peek(line)
	if m.Method == "notifications/cancelled" {
		b.drop(func(f *flight) bool { return f.ID != nil && bytes.Equal(f.ID, m.Params.RequestID) })
		return
	}
	ctx, drop := context.WithCancel(ctx)
	f := &flight{m, drop}
	b.mu.Lock()
	b.flights[f] = struct{}{}
	busy, header := len(b.flights) > maxInFlight, m.header(b.revision)
	b.mu.Unlock()
	finish := func(err error) {
		if err != nil && ctx.Err() == nil && (m.ID != nil || line[0] == '[') {
			b.fail(m.ID, &rpcFault{Code: codeInternal, Message: err.Error()})
		}
		drop()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.flights, f)
	}
	if busy {
		finish(fmt.Errorf("requests are at the limit of %d at once", maxInFlight))
		return
	}
	b.calls.Go(func() { finish(b.forward(ctx, m, header, line)) })
}

// drop hangs up on requests, which is how the server's calls are cancelled.
func (b *bridge) drop(matches func(*flight) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for f := range b.flights {
		if matches(f) {
			f.drop()
		}
	}
}

// header repeats what revisions from 2026-07-28 on want outside the body too.
func (m message) header(negotiated string) http.Header {
	h := rpcHeader()
	if revision := cmp.Or(m.Params.Meta.Revision, negotiated); revision != "" && m.Method != "initialize" {
		h.Set("Mcp-Protocol-Version", revision)
	}
	if m.Method != "" {
		h.Set("Mcp-Method", m.Method)
	}
	if name := cmp.Or(m.Params.Name, m.Params.URI); name != "" {
		if strings.HasPrefix(name, "=?base64?") || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
			name = "=?base64?" + base64.StdEncoding.EncodeToString([]byte(name)) + "?="
		}
		h.Set("Mcp-Name", name)
	}
	return h
}

func (b *bridge) forward(ctx context.Context, m message, header http.Header, line []byte) error {
	resp, err := b.client.send(ctx, http.MethodPost, "/mcp", header, bytes.NewReader(line))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes)) // the status is enough
		if fault := peek(body).Error; fault != nil && m.ID != nil {
			b.fail(m.ID, fault) // clients choose a revision by its code and data
			return nil
		}
		return refusal(resp.StatusCode, bytes.NewReader(body))
	}
	answered := false
	deliver := func(data []byte) error {
		if len(bytes.TrimSpace(data)) == 0 {
			return nil
		}
		reply := peek(data)
		answered = answered || reply.Method == ""
		if m.Method == "initialize" && reply.Result.Revision != "" {
			b.mu.Lock()
			b.revision = reply.Result.Revision
			b.mu.Unlock()
		}
		return b.write(data)
	}
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		err = readEvents(resp.Body, deliver)
	} else if body, readErr := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes)); readErr != nil {
		err = readErr
	} else {
		err = deliver(body)
	}
	if answered || (err == nil && (m.ID == nil || m.Method == "")) {
		return nil
	}
	return errors.Join(errors.New("the server gave no reply"), err)
}

// readEvents delivers the data of each server-sent event.
func readEvents(r io.Reader, deliver func([]byte) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxReplyBytes)
	var data []byte
	for lines.Scan() {
		if part, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
			data = append(append(data, part...), '\n')
		} else if len(lines.Bytes()) == 0 {
			if err := deliver(data); err != nil {
				return err
			}
			data = nil
		}
	}
	return lines.Err()
}

func (b *bridge) fail(id json.RawMessage, fault *rpcFault) {
	data, err := json.Marshal(struct {
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id"`
		Error   *rpcFault       `json:"error"`
	}{"2.0", id, fault})
	if err = errors.Join(err, b.write(data)); err != nil {
		b.stop(err)
	}
}

func (b *bridge) write(data []byte) error {
	var line bytes.Buffer
	if err := json.Compact(&line, data); err != nil {
		return err
	}
	line.WriteByte('\n')
	b.outMu.Lock()
	defer b.outMu.Unlock()
	_, err := line.WriteTo(b.out)
	if err != nil {
		b.stop(err)
	}
	return err
}
