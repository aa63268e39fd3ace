package mcp

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"loombox/mcp/cluster"
	"loombox/supervisor"
)

// sessionPath is where a node says whether it has one of the caller's sessions.
const sessionPath = "/v1/node/session"

// owner returns the node that has a session, or nil for this one.
func (s *Server) owner(ctx context.Context, c caller, id string) (*cluster.Member, error) {
	node := supervisor.NodeOf(id)
	ours := node == s.cfg.Cluster.Node
	if id == "" || !ours && s.holds(c.who, id) {
		return nil, nil
	}
	member, err := s.cluster.Find(node)
	switch {
	case member != nil && c.forwarded:
		return nil, fmt.Errorf("the session is on node %s, and a request with the header %s is not forwarded", member.Node, cluster.HopHeader)
	case member != nil || ours || c.forwarded:
		return member, err
	}

	// With live restore, a session may be older than its node's name.
	member, _ = seek(ctx, s.cluster.Current(), c, id)
	if member == nil && node == "" { // for a name, Find has surveyed
		var silent []string
		if member, silent = seek(ctx, s.cluster.Survey(), c, id); len(silent) > 0 {
			err = fmt.Errorf("the session %.128q may be on a node that did not answer (%s); nothing was done, so try again later", id, strings.Join(silent, ", "))
		}
	}
	if member != nil {
		return member, nil
	}
	return nil, err
}

func (s *Server) holds(who supervisor.Principal, id string) bool {
	return slices.ContainsFunc(s.sessions.List(who), func(info supervisor.Info) bool { return info.ID == id })
}

// seek returns the member that holds a session, or else the nodes that did not say.
func seek(ctx context.Context, view *cluster.View, c caller, id string) (_ *cluster.Member, silent []string) {
	uri := sessionPath + "?" + url.Values{"id": {fmt.Sprintf("%.128s", id)}}.Encode()
	answers, silent := cluster.AskAll(ctx, view, func(ctx context.Context, m *cluster.Member) (bool, error) {
		return cluster.Ask[bool](ctx, m, uri, c.credentials())
	})
	for _, answer := range answers {
		if answer.Value {
			return answer.From, nil
		}
	}
	return nil, silent
}
