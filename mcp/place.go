package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"loombox/mcp/cluster"
	"loombox/supervisor"
)

var errNotReady = declinedError("the node is not ready")

// openInCluster opens a session where its workspace is, or else here, or else on
// any node with room. Every node that it asks applies the same rules again.
func (s *Server) openInCluster(ctx context.Context, c *call, a openArgs) (openResult, error) {
	opened, refusal := s.openInPlace(ctx, c, a, false)
	if c.forwarded || !errors.Is(refusal, supervisor.ErrNoRoom) {
		return opened, refusal
	}
	for member := range s.cluster.Ready() {
		opened, err := s.openOn(ctx, c, member)
		unanswered, _ := errors.AsType[*cluster.NoAnswerError](err)
		if !errors.Is(err, supervisor.ErrNoRoom) && (unanswered == nil || unanswered.Sent) {
			return opened, err
		}
	}
	// By now the workspace may exist, and a node that is starting is worth waiting for.
	if a.Workspace != "" || errors.Is(refusal, errNotReady) {
		if opened, refusal = s.openInPlace(ctx, c, a, true); !errors.Is(refusal, supervisor.ErrNoRoom) {
			return opened, refusal
		}
	}
	return openResult{}, fmt.Errorf("%w (no other node could open it either)", refusal)
}

// openInPlace tries one node: the workspace's, or this one.
func (s *Server) openInPlace(ctx context.Context, c *call, a openArgs, patient bool) (openResult, error) {
	self := s.cfg.Cluster.Node
	if _, err := s.cluster.Find(self); err != nil {
		return openResult{}, err
	}
	if a.Workspace != "" {
		place, err := s.cluster.Locate(ctx, s.sessions, cluster.Workspace{Owner: c.who, Name: a.Workspace}, c.credentials())
		switch {
		case err != nil:
			return openResult{}, err
		case place.Release != nil:
			defer place.Release()
		case place.Member == nil:
			opened, err := s.openHere(ctx, c, a)
			if errors.Is(err, supervisor.ErrNoRoom) { // not wrapped: no other node will do
				err = fmt.Errorf("the workspace %s is on node %s, which cannot open it now: %s", a.Workspace, self, err.Error())
			}
			return opened, err
		case c.forwarded:
			return openResult{}, declinedError(fmt.Sprintf("the workspace %s is on node %s", a.Workspace, place.Member.Node))
		default:
			return s.openOn(ctx, c, place.Member)
		}
	}
	if !patient && !s.sessions.Ready() {
		return openResult{}, errNotReady
	}
	return s.openHere(ctx, c, a)
}

func (s *Server) openOn(ctx context.Context, c *call, member *cluster.Member) (openResult, error) {
	header := c.credentials()
	for field, values := range c.header {
		if strings.HasPrefix(field, envHeaderPrefix) {
			header[field] = values
		}
	}
	result, err := s.forward(ctx, c, member, openName, header)
	if err != nil {
		return openResult{}, err
	}
	opened, err := decode[openResult](result)
	if !errors.Is(err, supervisor.ErrNoRoom) {
		c.session, c.servedBy = opened.SessionID, member.Node
	}
	return opened, err
}
