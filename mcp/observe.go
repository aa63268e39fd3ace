package mcp

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"loombox/mcp/internal/gate"
	"loombox/supervisor"
)

// An Observer is told of each call and denial, from any goroutine. It must not block.
type Observer interface {
	Called(Call)
	Denied(Denial)
}

// A Call is a finished use of a tool, or of a route that acts on a session.
type Call struct {
	// Tool is one of Server.Tools, and Outcome one of Outcomes.
	Tool    string
	Outcome Outcome
	Who     supervisor.Principal
	// Run and Session are as the caller sent them. For an open, Session is the new one.
	Run, Session string
	Took         time.Duration
	Detail
}

// Detail is what a call asked for and what it used, as far as it got. Its
// strings are the caller's, of any length.
type Detail struct {
	Command string
	// Action and Process concern a background process.
	Action, Process string
	// Exit is of a command that has ended.
	Exit        *supervisor.Exit
	OutputBytes *int64
	// Granted is the session that an open or a fork made.
	Granted *supervisor.Info
	Path    string
	Bytes   *int64
	// ClosedRun is the run whose sessions were to close, and Closed how many sessions did.
	ClosedRun string
	Closed    *int
}

// A Denial is a request that was turned away with 401 or 403 before any route.
type Denial struct {
	// Reason is one of DenialReasons.
	Reason     string
	RemoteAddr string
}

// The names under which routes count as tools.
const (
	routeAttach          = "attach"
	routeFileDownload    = "file_download"
	routeFileUpload      = "file_upload"
	routeArchiveDownload = "archive_download"
	routeArchiveUpload   = "archive_upload"
)

// Tools returns every name that a Call can have.
func (s *Server) Tools() []string {
	return append(slices.Sorted(maps.Keys(s.protocol.ListTools())),
		routeAttach, routeFileDownload, routeFileUpload, routeArchiveDownload, routeArchiveUpload)
}

// Outcomes returns the ways in which a call of tool can end.
func Outcomes(tool string) []Outcome {
	all := []Outcome{outcomeOK, outcomeInvalid, outcomeError, outcomeCancelled}
	switch tool {
	case execName:
		return append(all, outcomeExit, OutcomeTimeout)
	case routeAttach:
		return append(all, outcomeExit)
	default:
		return all
	}
}

// DenialReasons returns every reason that a Denial can have.
func DenialReasons() []string {
	return []string{string(gate.NoToken), string(gate.WrongToken), string(gate.ForeignHost), string(gate.ForeignOrigin)}
}

func (cfg *Config) called(tool string, c *call, took time.Duration) {
	for _, o := range cfg.Observers {
		o.Called(Call{Tool: tool, Outcome: c.outcome, Who: c.who, Run: c.run, Session: c.session, Took: took, Detail: c.detail})
	}
}

func (cfg *Config) denied(r *http.Request, why gate.Reason) {
	for _, o := range cfg.Observers {
		o.Denied(Denial{Reason: string(why), RemoteAddr: r.RemoteAddr})
	}
}
