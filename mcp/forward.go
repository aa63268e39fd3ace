package mcp

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	mcpgo "github.com/mark3labs/mcp-go/mcp"

	"loombox/mcp/cluster"
	"loombox/supervisor"
)

// A reply holds its output twice, and JSON takes up to six bytes for one.
const (
	replyGrowth = 12
	replyRoom   = 64 << 20
)

// forwardToOwner answers a call on another node's session. It returns nil for any other call.
func (s *Server) forwardToOwner(ctx context.Context, c *call, tool string) *mcpgo.CallToolResult {
	given, _ := c.arguments.(map[string]any)
	id, _ := given["session_id"].(string)
	member, err := s.owner(ctx, c.caller, id)
	if member == nil && err == nil {
		return nil
	}
	c.session = id
	if err == nil {
		var result forwardedResult
		if result, err = s.forward(ctx, c, member, tool, c.credentials()); err == nil {
			c.servedBy = member.Node
			return result.toolResult()
		}
	}
	c.outcome = failure(ctx)
	return mcpgo.NewToolResultError(err.Error())
}

// logForwarded notes a call that another node has logged, counted and audited.
func (s *Server) logForwarded(tool string, c *call, took time.Duration) {
	s.cfg.Log.Info("forwarded", "tool", tool, "node", c.servedBy, "principal", c.who.Name, "tenant", c.who.Tenant,
		"session", fmt.Sprintf("%.128s", c.session), "duration_ms", milliseconds(took))
}

// credentials are the headers by which another node identifies the caller afresh.
func (c caller) credentials() http.Header {
	header := http.Header{}
	for _, field := range []string{"Authorization", tenantLabel.header, runLabel.header} {
		if values := c.header[field]; values != nil {
			header[field] = values
		}
	}
	return header
}

type rpcRequest[P any] struct {
	JSONRPC string          `json:"jsonrpc"`
	ID      string          `json:"id,omitempty"`
	Method  mcpgo.MCPMethod `json:"method"`
	Params  P               `json:"params"`
}

// postTo sends a JSON-RPC message to a member.
func postTo[P any](ctx context.Context, to *cluster.Member, header http.Header, message rpcRequest[P]) (*http.Response, error) {
	message.JSONRPC = mcpgo.JSONRPC_VERSION
	// Unlike encoding/json it escapes nothing needlessly, so what fitted here fits there.
	body, err := jsonv2.Marshal(message)
	if err != nil {
		return nil, err
	}
	header.Set("Content-Type", "application/json")
	return to.Do(ctx, cluster.Request{Method: http.MethodPost, URI: "/mcp", Header: header, Body: bytes.NewReader(body), Length: int64(len(body))})
}

// forward has a member run a tool, once, and passes its progress on. The member
// learns that ctx has ended from the dropped connection.
func (s *Server) forward(ctx context.Context, c *call, to *cluster.Member, tool string, header http.Header) (forwardedResult, error) {
	type meta struct {
		ProgressToken int `json:"progressToken"`
	}
	type params struct {
		Name      string `json:"name"`
		Arguments any    `json:"arguments,omitzero"`
		Meta      *meta  `json:"_meta,omitzero"`
	}
	asked := params{Name: tool, Arguments: c.arguments}
	if c.events != nil {
		asked.Meta = new(meta)
	}
	// No cancellation can name this id: the caller's own is filed here.
	resp, err := postTo(ctx, to, header, rpcRequest[params]{ID: rand.Text(), Method: mcpgo.MethodToolsCall, Params: asked})
	var reply rpcReply
	if err == nil {
		defer resp.Body.Close()
		if reply, err = readReply(resp, replyGrowth*int64(s.cfg.MaxOutputBytes)+replyRoom, c.events); err != nil {
			err = &cluster.NoAnswerError{Node: to.Node, Sent: true, Err: err}
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return forwardedResult{}, context.Cause(ctx)
	case err != nil:
		return forwardedResult{}, err
	case reply.Result == nil:
		return forwardedResult{}, fmt.Errorf("node %s refused the call: %.500s", to.Node, reply.Error.Message)
	}
	return *reply.Result, nil
}

// An rpcReply is a member's result, its refusal, or a notification of progress.
type rpcReply struct {
	Result *forwardedResult
	Error  struct{ Message string }
	Params *struct {
		Progress int64
		Message  string
	}
}

func readReply(resp *http.Response, limit int64, events *eventStream) (reply rpcReply, err error) {
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") {
		data, err := io.ReadAll(io.LimitReader(resp.Body, limit))
		if err != nil {
			return reply, err
		}
		if resp.StatusCode != http.StatusOK {
			reply.Error.Message = resp.Status
			_ = json.Unmarshal(data, &reply) // most refusals say more
			return reply, nil
		}
		err = json.Unmarshal(data, &reply)
		return reply, err
	}
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(nil, int(limit))
	for lines.Scan() {
		data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !ok {
			continue
		}
		reply = rpcReply{}
		if err := json.Unmarshal(data, &reply); err != nil {
			return reply, err
		}
		if reply.Params == nil {
			_, _ = io.CopyN(io.Discard, resp.Body, bytes.MinRead) // reaching the end keeps the connection
			return reply, nil
		}
		if events != nil {
			events.notify(reply.Params.Progress, reply.Params.Message)
		}
	}
	if err := lines.Err(); err != nil {
		return reply, err
	}
	return reply, io.ErrUnexpectedEOF
}

// declinedKey, in a result's _meta, tells a member that another may grant its open.
const declinedKey = "loombox/declined"

// A forwardedResult is a tool's result as another node gave it.
type forwardedResult struct {
	Content           []struct{ Type, Text, Data, MIMEType string }
	StructuredContent json.RawMessage
	IsError           bool
	Meta              map[string]json.RawMessage `json:"_meta"`
}

func (r forwardedResult) toolResult() *mcpgo.CallToolResult {
	result := &mcpgo.CallToolResult{IsError: r.IsError}
	if r.StructuredContent != nil {
		result.StructuredContent = r.StructuredContent
	}
	for _, block := range r.Content {
		if block.Type == mcpgo.ContentTypeImage {
			result.Content = append(result.Content, mcpgo.NewImageContent(block.Data, block.MIMEType))
		} else {
			result.Content = append(result.Content, mcpgo.NewTextContent(block.Text))
		}
	}
	return result
}

// decode returns what the tool's run function returned on the other node.
func decode[R result](r forwardedResult) (value R, err error) {
	if !r.IsError {
		err = json.Unmarshal(r.StructuredContent, &value)
		return value, err
	}
	var text strings.Builder
	for _, block := range r.Content {
		text.WriteString(block.Text)
	}
	if r.Meta[declinedKey] != nil {
		return value, declinedError(text.String())
	}
	return value, errors.New(text.String())
}

// A declinedError is the refusal of an open that another node may grant.
type declinedError string

func (e declinedError) Error() string { return string(e) }

func (declinedError) Is(target error) bool { return target == supervisor.ErrNoRoom }
