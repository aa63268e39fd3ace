package mcp

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"loombox/mcp/cluster"
)

// callsPath is where a node counts the caller's calls that a cancellation would name.
const callsPath = "/v1/node/calls"

// nodeRoutes answers the questions that members put to each other.
func (s *Server) nodeRoutes(open, authenticated chi.Router) {
	open.Get(cluster.IdentityPath, func(w http.ResponseWriter, _ *http.Request) {
		s.cluster.ServeIdentity(w, s.sessions.Ready())
	})
	authenticated.Get(cluster.WorkspacePath, func(w http.ResponseWriter, r *http.Request) {
		s.cluster.ServeWorkspace(w, r, s.sessions, callerOf(r.Context()).who)
	})
	authenticated.Get(sessionPath, func(w http.ResponseWriter, r *http.Request) {
		cluster.Reply(w, s.holds(callerOf(r.Context()).who, r.URL.Query().Get("id")))
	})
	authenticated.Get(callsPath, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		cluster.Reply(w, s.calls.count(callKey{callerOf(r.Context()).who, query.Get("client"), query.Get("request")}))
	})
}
