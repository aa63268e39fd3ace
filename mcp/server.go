// Package mcp is loombox's front end: it serves a supervisor's sessions as MCP
// tools over stateless Streamable HTTP. It knows nothing of containers.
package mcp

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"

	"github.com/go-chi/chi/v5"
	mcpgo "github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
	"golang.org/x/sync/semaphore"

	"loombox/mcp/cluster"
	"loombox/mcp/expose"
	"loombox/mcp/internal/gate"
	"loombox/mcp/internal/lift"
	"loombox/mcp/tokens"
	"loombox/supervisor"
)

const instructions = "Runs code in isolated Linux sandboxes. Call sandbox_open once, reuse its session_id " +
	"to write files, run commands and read results, and call sandbox_close when done."

// Config holds the front end's settings.
type Config struct {
	Tokens         *tokens.Keyring // who may call
	AllowAnon      bool            // without Tokens, admit callers of a loopback Host; otherwise nobody gets in
	IgnoreTenants  bool            // all callers with one token are one principal
	Env            EnvLimits
	AllowedOrigins []string        // the web origins that may call
	MaxOutputBytes int             // the most that one exec or read returns
	Egress         bool            // whether the supervisor grants it
	Expose         *expose.Config  // nil if sessions cannot be exposed
	Cluster        *cluster.Config // nil without peers
	Version        string
	Log            *slog.Logger
	Observers      []Observer
	Metrics        http.Handler // answers GET /metrics, unless nil

	// Certificate, if set, turns TLS on.
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
}

// A Server answers HTTP requests on behalf of a supervisor.
type Server struct {
	cfg         Config
	sessions    *supervisor.Supervisor
	protocol    *mcpserver.MCPServer
	transport   *mcpserver.StreamableHTTPServer
	http        *gate.Server
	calls       inFlight
	attachments *semaphore.Weighted
	cluster     *cluster.Cluster // nil without peers
}

// NewServer returns a Server for sessions.
func NewServer(sessions *supervisor.Supervisor, cfg Config) *Server {
	s := &Server{cfg: cfg, sessions: sessions, attachments: semaphore.NewWeighted(maxAttachments)}
	if cfg.Cluster != nil {
		s.cluster = cluster.New(*cfg.Cluster, cfg.Log)
	}

	s.protocol = mcpserver.NewMCPServer("loombox", cfg.Version,
		mcpserver.WithToolCapabilities(false), mcpserver.WithInstructions(instructions), mcpserver.WithRecovery())
	s.protocol.AddTools(s.openTool(), s.execTool(), s.processTool(), s.writeTool(), s.readTool(), s.editTool(), s.filesTool(), s.closeTool(), s.listTool(),
		s.touchTool(), s.closeRunTool(), s.forkTool())
	s.transport = mcpserver.NewStreamableHTTPServer(s.protocol,
		mcpserver.WithStateLess(true), mcpserver.WithStreamableHTTPLogger(cfg.Log))

	router := chi.NewRouter()
	router.Use(gate.Origins(cfg.AllowedOrigins, cfg.denied))
	for _, method := range []string{http.MethodGet, http.MethodHead} {
		router.MethodFunc(method, "/healthz", serveHealth)
		router.MethodFunc(method, "/readyz", s.serveReady)
	}
	if cfg.Metrics != nil {
		router.With(cfg.authenticator()).Method(http.MethodGet, "/metrics", cfg.Metrics)
	}
	authenticated := router.With(cfg.authenticator(), s.identify)
	authenticated.Post("/mcp", gate.Messages(s.serveMCP))
	authenticated.Post("/v1/sessions/{id}/attach", s.attachHandler())
	s.transferRoutes(authenticated)
	if s.cluster != nil {
		s.nodeRoutes(router, authenticated)
	}
	s.http = gate.NewServer(router, cfg.Env.headerRoom(), cfg.Log)
	if cfg.Certificate != nil {
		s.http.TLSConfig = &tls.Config{GetCertificate: cfg.Certificate, MinVersion: tls.VersionTLS12}
	}
	return s
}

func (cfg Config) authenticator() func(http.Handler) http.Handler {
	switch {
	case cfg.Tokens != nil:
		return gate.Bearer(cfg.Tokens.Identify, cfg.denied)
	case cfg.AllowAnon:
		return gate.Anonymous(cfg.denied)
	default:
		return gate.Bearer(func(string) (string, bool) { return "", false }, cfg.denied)
	}
}

// Serve answers connections from l. It returns nil after Shutdown.
func (s *Server) Serve(l net.Listener) error {
	if s.cluster != nil {
		if err := s.cluster.Start(l.Addr()); err != nil {
			return errors.Join(err, l.Close())
		}
	}
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Shutdown lets replies in flight finish until ctx ends, then drops the rest.
// With peers it waits longer, for calls whose sessions are not ending.
func (s *Server) Shutdown(ctx context.Context) {
	if s.cluster != nil {
		defer s.cluster.Stop()
		if deadline, ok := ctx.Deadline(); ok {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(min(s.cfg.Cluster.Drain, maxTimeout)))
			defer cancel()
		}
	}
	s.transport.CloseSessions(ctx) // subscriptions never finish by themselves
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // only the listener can fail to close, and Shutdown closed it
	}
}

func serveHealth(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "ok\n")
}

func (s *Server) serveReady(w http.ResponseWriter, r *http.Request) {
	if !s.sessions.Ready() {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	serveHealth(w, r)
}

// requestKey holds the HTTP request's own context. Tools run under it, so that
// only hanging up and inFlight cancel a call: mcp-go finds the target of a
// notifications/cancelled by ids that callers choose and may share.
type requestKey struct{}

func toolContext(r *http.Request) context.Context {
	return context.WithValue(r.Context(), requestKey{}, r.Context())
}

func (s *Server) serveMCP(w http.ResponseWriter, r *http.Request, body []byte) {
	key := callKey{who: callerOf(r.Context()).who, client: r.Header.Get(mcpserver.HeaderKeySessionID)}
	// Even when stateless, mcp-go files calls under this header, and would
	// refuse two callers that share a stale value and a request id.
	r.Header.Del(mcpserver.HeaderKeySessionID)
	if isBatch(body) {
		s.serveBatch(w, r, body)
		return
	}
	call, lifted := lift.Parse(body)
	if !lifted {
		call = lift.Call{Envelope: body, HasMeta: true} // it may have
	}
	switch head := headingOf(call.Envelope); {
	case lifted || head.Method == mcpgo.MethodToolsCall:
		key.request = string(head.ID)
		s.serveCall(w, r, call, head, key)
		return
	case head.Method == methodCancelled && head.ID == nil:
		key.request = string(head.Params.RequestID)
		s.cancel(r.Context(), key)
	case head.Method == mcpgo.MethodInitialize:
		// It only tells apart the clients of one principal: nothing is stored, and none is required.
		w.Header().Set(mcpserver.HeaderKeySessionID, rand.Text())
	}
	s.handle(replyWriter{gate.Writer{ResponseWriter: w}}, r, body)
}

// handle enters mcp-go below its ServeHTTP, whose body limit and Host check the
// gate replaces.
func (s *Server) handle(w mcpserver.HTTPResponseWriter, r *http.Request, message []byte) {
	s.transport.Handle(w, &mcpserver.HTTPRequest{
		Method:  r.Method,
		URL:     r.URL,
		Header:  r.Header,
		Body:    message,
		Context: toolContext(r),
	})
}

type replyWriter struct{ gate.Writer }

func (replyWriter) CanStream() bool { return true }
