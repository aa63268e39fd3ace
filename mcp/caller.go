package mcp

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"loombox/mcp/cluster"
	"loombox/mcp/internal/gate"
	"loombox/supervisor"
)

const maxLabelBytes = 256

// A label is a header with which loomcycle says whom it calls for.
type label struct {
	header   string
	unfilled string // what releases that cannot fill it in send
}

var (
	tenantLabel = label{"X-Loom-Tenant", "${run.tenant_id}"}
	runLabel    = label{"X-Loom-Root-Run", "${run.root_run_id}"}
)

func (l label) read(header http.Header) (string, error) {
	values := header[l.header]
	switch {
	case len(values) > 1: // a proxy may have added one to the client's own
		return "", fmt.Errorf("the header %s is repeated; send it once", l.header)
	case len(values) == 0 || values[0] == l.unfilled:
		return "", nil
	case len(values[0]) > maxLabelBytes:
		return "", fmt.Errorf("the header %s is over the limit of %d bytes", l.header, maxLabelBytes)
	case !utf8.ValidString(values[0]) || strings.ContainsFunc(values[0], unicode.IsControl):
		return "", fmt.Errorf("the header %s must be UTF-8 with no control characters", l.header)
	}
	return values[0], nil
}

// A caller is who sent a request.
type caller struct {
	who    supervisor.Principal
	run    string
	header http.Header
	// forwarded is whether it says that it is another node.
	forwarded bool
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// identify completes the identity that the gate admitted, for callerOf.
func (s *Server) identify(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := caller{who: supervisor.Principal{Name: gate.Caller(r.Context())}, header: r.Header}
		var err error
		if c.run, err = runLabel.read(r.Header); err == nil && !s.cfg.IgnoreTenants {
			c.who.Tenant, err = tenantLabel.read(r.Header)
		}
		if err != nil {
			gate.Refuse(w, http.StatusBadRequest, "%v", err)
			return
		}
		if s.cluster != nil {
			meant := r.Header.Get(cluster.HopHeader)
			if c.forwarded = meant != ""; c.forwarded && meant != s.cfg.Cluster.Node {
				gate.Refuse(w, http.StatusMisdirectedRequest, "this is node %s, not %.80q", s.cfg.Cluster.Node, meant)
				return
			}
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	})
}
