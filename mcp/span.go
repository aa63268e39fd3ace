package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	mcpserver "github.com/mark3labs/mcp-go/server"

	"loombox/mcp/cluster"
)

// cancelPatience is how long a cancellation may take to find its call.
const cancelPatience = 30 * time.Second

// spans is whether a request concerns the other nodes too.
func (s *Server) spans(c caller) bool { return s.cluster != nil && !c.forwarded }

// span runs a tool on every other node. It returns their results, the nodes that
// gave none, and the tool's failures.
func span[R result](ctx context.Context, s *Server, c *call, tool string) (results []R, silent []string, err error) {
	if !s.spans(c.caller) {
		return nil, nil, nil
	}
	answers, silent := cluster.AskAll(ctx, s.cluster.Survey(), func(ctx context.Context, m *cluster.Member) (forwardedResult, error) {
		return s.forward(ctx, &call{arguments: c.arguments}, m, tool, c.credentials())
	})
	for _, answer := range answers {
		if value, failed := decode[R](answer.Value); failed != nil {
			err = errors.Join(err, fmt.Errorf("node %s: %w", answer.From.Node, failed))
		} else {
			results = append(results, value)
		}
	}
	return results, silent, err
}

func (s *Server) listEverywhere(ctx context.Context, c *call, _ struct{}) (listResult, error) {
	others, silent, err := span[listResult](ctx, s, c, listName)
	all := s.list(c)
	for _, other := range others {
		all.Sessions = append(all.Sessions, other.Sessions...)
	}
	slices.SortStableFunc(all.Sessions, func(a, b listedSession) int { return cmp.Compare(a.CreatedAt, b.CreatedAt) })
	all.Unanswered = silent
	return all, err
}

func (s *Server) closeRunEverywhere(ctx context.Context, c *call, a closeRunArgs) (closeRunResult, error) {
	all, failed := s.closeRun(c, a)
	// As on one node, a caller that hangs up does not leave the run half closed.
	others, silent, err := span[closeRunResult](context.WithoutCancel(ctx), s, c, closeRunName)
	for _, other := range others {
		all.Closed += other.Closed
	}
	all.Unanswered = silent
	if err = errors.Join(failed, err); err != nil && s.spans(c.caller) {
		err = fmt.Errorf("%w\n%s", err, all.text())
	}
	return all, err
}

// cancel ends the call under key. A load balancer may have given it to any node,
// and of several in the cluster none is ended, as in inFlight.
func (s *Server) cancel(ctx context.Context, key callKey) {
	c := callerOf(ctx)
	if !s.spans(c) || key.request == "" {
		s.calls.cancel(key)
		return
	}
	ctx, done := context.WithTimeout(context.WithoutCancel(ctx), cancelPatience) // a notification's sender need not wait
	defer done()
	uri := callsPath + "?" + url.Values{"client": {key.client}, "request": {key.request}}.Encode()
	answers, _ := cluster.AskAll(ctx, s.cluster.Survey(), func(ctx context.Context, m *cluster.Member) (int, error) {
		return cluster.Ask[int](ctx, m, uri, c.credentials())
	})
	answers = slices.DeleteFunc(answers, func(a cluster.Answer[int]) bool { return a.Value == 0 })
	switch {
	case len(answers) == 0:
		s.calls.cancel(key)
	case len(answers) == 1 && s.calls.count(key) == 0:
		type params struct {
			RequestID json.RawMessage `json:"requestId"`
		}
		header := c.credentials()
		header.Set(mcpserver.HeaderKeySessionID, key.client)
		resp, err := postTo(ctx, answers[0].From, header, rpcRequest[params]{Method: methodCancelled, Params: params{json.RawMessage(key.request)}})
		if err != nil {
			s.cfg.Log.Warn("a cancellation was not forwarded", "error", err)
			return
		}
		resp.Body.Close()
	}
}
