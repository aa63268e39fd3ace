package mcp

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"loombox/mcp/cluster"
	"loombox/mcp/internal/gate"
)

const maxRefusalBytes = 16 << 10

// relayed sends a route's requests on to the node of their session, and gives
// those for this node to local.
func (s *Server) relayed(name string, local http.HandlerFunc) http.HandlerFunc {
	if s.cluster == nil {
		return local
	}
	relay := relayTransfer
	if name == routeAttach {
		relay = s.relayAttachment
	}
	return func(w http.ResponseWriter, r *http.Request) {
		start, c := time.Now(), call{caller: callerOf(r.Context()), session: chi.URLParam(r, "id")}
		member, err := s.owner(r.Context(), c.caller, c.session)
		if member == nil && err == nil {
			local(w, r)
			return
		}
		if err == nil {
			if err = relay(w, r, member); err == nil {
				c.servedBy = member.Node
				s.logForwarded(name, &c, time.Since(start))
				return
			}
		}
		c.outcome = failure(r.Context())
		s.cfg.called(name, &c, time.Since(start))
		s.cfg.Log.Warn("a request was not forwarded", "tool", name, "principal", c.who.Name, "tenant", c.who.Tenant, "error", err)
		refuse(w, r, http.StatusBadGateway, err)
	}
}

// relayRequest is r for the session's owner, whose checks it must still pass.
func relayRequest(w http.ResponseWriter, r *http.Request) cluster.Request {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Time{})
	_ = conn.SetWriteDeadline(time.Time{})
	return cluster.Request{
		Method: r.Method, URI: r.URL.RequestURI(), Header: callerOf(r.Context()).credentials(),
		Body: uploadBody{r.Body, conn}, Length: r.ContentLength,
	}
}

// relayTransfer returns an error only if it has not replied.
func relayTransfer(w http.ResponseWriter, r *http.Request, to *cluster.Member) error {
	resp, err := to.Do(r.Context(), relayRequest(w, r))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		relayRefusal(w, r, resp)
		return nil
	}
	copyHeader(w, resp, "Content-Type", "Content-Length", "X-Content-Type-Options")
	w.WriteHeader(resp.StatusCode)
	if _, err := io.Copy(gate.Writer{ResponseWriter: w}, resp.Body); err != nil {
		panic(http.ErrAbortHandler) // a part must not pass for the whole
	}
	return nil
}

func copyHeader(w http.ResponseWriter, resp *http.Response, fields ...string) {
	for _, field := range fields {
		if values := resp.Header[field]; values != nil {
			w.Header()[field] = values
		}
	}
}

func relayRefusal(w http.ResponseWriter, r *http.Request, resp *http.Response) {
	why, _ := io.ReadAll(io.LimitReader(resp.Body, maxRefusalBytes)) // the status stands without it
	resp.Body.Close()
	copyHeader(w, resp, "Upgrade", "Www-Authenticate", "X-Content-Type-Options")
	refuse(w, r, resp.StatusCode, errors.New(string(why)))
}

// relayAttachment joins the client's connection to one with the owner, until either ends.
func (s *Server) relayAttachment(w http.ResponseWriter, r *http.Request, to *cluster.Member) error {
	if !s.takeAttachment(w) {
		return nil
	}
	defer s.attachments.Release(1)
	request := relayRequest(w, r)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", r.Header.Get("Upgrade"))
	resp, err := to.Do(r.Context(), request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	owner, upgraded := resp.Body.(io.ReadWriteCloser)
	if !upgraded {
		relayRefusal(w, r, resp)
		return nil
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer owner.Close()
		_, _ = io.Copy(owner, buffered)
	}()
	if _, err := io.WriteString(stallGuard{conn}, attachAccepted); err == nil {
		_, _ = io.Copy(stallGuard{conn}, owner)
	}
	conn.Close()
	owner.Close()
	<-gone
	return nil
}
