// Package client calls MCP tools over raw HTTP the way loomcycle does: it speaks
// revision 2024-11-05, sends no Mcp-Protocol-Version, reads only the first frame
// of an event stream, looks only at text and isError, and cancels a call by
// dropping the connection.
package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// Revision is the protocol revision that loomcycle speaks.
const Revision = "2024-11-05"

var (
	lastID atomic.Int64
	// No proxy, and enough idle connections for many callers at once.
	transport = &http.Client{Timeout: 5 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
)

// Client is a value: change a copy to call as someone else.
type Client struct {
	// URL is the MCP endpoint.
	URL string
	// Token is the bearer token, if any.
	Token string
	// Host replaces the URL's host in the Host header.
	Host string
	// Header replaces or adds request headers.
	Header http.Header
	// HTTP replaces the usual HTTP client, as one must to trust a test's certificate.
	HTTP *http.Client
}

// With returns a copy of c that also sends a header.
func (c Client) With(name, value string) Client {
	header := http.Header{}
	maps.Copy(header, c.Header)
	header.Set(name, value)
	c.Header = header
	return c
}

// Args is a JSON object. It is untyped so that tests can send what models do.
type Args map[string]any

// Result is what a tool answered.
type Result struct {
	// Text joins the text blocks.
	Text    string
	IsError bool
	// Raw is the whole result, with the parts that loomcycle passes over.
	Raw json.RawMessage
}

// Initialize performs the handshake and returns the revision that the server chose.
func (c Client) Initialize(ctx context.Context) (string, error) {
	raw, err := c.Request(ctx, "initialize", Args{
		"protocolVersion": Revision,
		"capabilities":    Args{},
		"clientInfo":      Args{"name": "loomcycle", "version": "test"},
	})
	if err != nil {
		return "", err
	}
	var result struct{ ProtocolVersion string }
	if err := json.Unmarshal(raw, &result); err != nil {
		return "", err
	}
	return result.ProtocolVersion, c.Notify(ctx, "notifications/initialized", Args{})
}

// Call calls a tool. A tool's own failure is a Result, not an error.
func (c Client) Call(ctx context.Context, tool string, args Args) (Result, error) {
	return c.CallWithID(ctx, lastID.Add(1), tool, args)
}

// CallWithID is Call with a JSON-RPC id of the caller's choosing.
func (c Client) CallWithID(ctx context.Context, id int64, tool string, args Args) (Result, error) {
	raw, err := c.request(ctx, id, "tools/call", Args{"name": tool, "arguments": args})
	if err != nil {
		return Result{}, err
	}
	var wire struct {
		Content []struct{ Type, Text string }
		IsError bool
	}
	if err := json.Unmarshal(raw, &wire); err != nil {
		return Result{}, err
	}
	var texts []string
	for _, block := range wire.Content {
		if block.Type == "text" {
			texts = append(texts, block.Text)
		}
	}
	return Result{Text: strings.Join(texts, "\n"), IsError: wire.IsError, Raw: raw}, nil
}

// Request sends a JSON-RPC request and returns its result.
func (c Client) Request(ctx context.Context, method string, params Args) (json.RawMessage, error) {
	return c.request(ctx, lastID.Add(1), method, params)
}

// Notify sends a JSON-RPC notification.
func (c Client) Notify(ctx context.Context, method string, params Args) error {
	_, err := c.send(ctx, Args{"jsonrpc": "2.0", "method": method, "params": params})
	return err
}

// Post sends any bytes with the client's headers. The caller closes the body.
func (c Client) Post(ctx context.Context, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL, body)
	if err != nil {
		return nil, err
	}
	req.Host = c.Host
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	maps.Copy(req.Header, c.Header)
	return cmp.Or(c.HTTP, transport).Do(req)
}

func (c Client) request(ctx context.Context, id int64, method string, params Args) (json.RawMessage, error) {
	frame, err := c.send(ctx, Args{"jsonrpc": "2.0", "id": id, "method": method, "params": params})
	if err != nil {
		return nil, err
	}
	var reply struct {
		ID            int64
		Result, Error json.RawMessage
	}
	switch err := json.Unmarshal(frame, &reply); {
	case err != nil:
		return nil, fmt.Errorf("%s: %w in %.200q", method, err, frame)
	case reply.Error != nil:
		return nil, fmt.Errorf("%s: JSON-RPC error %s", method, reply.Error)
	case reply.ID != id || reply.Result == nil:
		return nil, fmt.Errorf("%s: the first frame is not the answer to request %d: %.200q", method, id, frame)
	}
	return reply.Result, nil
}

// send posts one message and returns the first that comes back.
func (c Client) send(ctx context.Context, message Args) ([]byte, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	resp, err := c.Post(ctx, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		return firstFrame(resp.Body)
	}
	reply, err := io.ReadAll(resp.Body)
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("HTTP %s: %.200s", resp.Status, reply)
	}
	return reply, err
}

func firstFrame(stream io.Reader) ([]byte, error) {
	var frame []byte
	for lines := bufio.NewReader(stream); ; {
		line, err := lines.ReadBytes('\n')
		if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			frame = append(frame, data...)
		}
		if len(frame) > 0 && (len(bytes.TrimSpace(line)) == 0 || errors.Is(err, io.EOF)) {
			return frame, nil
		}
		if err != nil {
			return nil, fmt.Errorf("read the event stream: %w", err)
		}
	}
}
