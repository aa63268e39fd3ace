package mcp

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/go-chi/chi/v5"

	"loombox/mcp/internal/gate"
	"loombox/supervisor"
)

const (
	// transferStall is how long an upload may send nothing.
	transferStall = 30 * time.Second
	// transferLinger is how long a refused upload is read on, since many clients
	// read no answer until they have sent everything.
	transferLinger = 5 * time.Second
)

// transferRoutes streams files and archives in and out of sessions.
func (s *Server) transferRoutes(router chi.Router) {
	router.Get("/v1/sessions/{id}/files/*", s.serveTransfer(routeFileDownload, fileOf, s.download))
	router.Put("/v1/sessions/{id}/files/*", s.serveTransfer(routeFileUpload, fileOf, s.upload))
	router.Get("/v1/sessions/{id}/archive", s.serveTransfer(routeArchiveDownload, archiveOf, s.download))
	router.Put("/v1/sessions/{id}/archive", s.serveTransfer(routeArchiveUpload, archiveOf, s.upload))
}

func fileOf(r *http.Request) (supervisor.Transfer, error) {
	_, path, _ := strings.Cut(r.URL.Path, "/files/") // chi's parameter is only sometimes unescaped
	return supervisor.Transfer{Session: chi.URLParam(r, "id"), Path: path}, nil
}

func archiveOf(r *http.Request) (supervisor.Transfer, error) {
	query, err := url.ParseQuery(r.URL.RawQuery) // a path that is dropped would mean all of /work
	return supervisor.Transfer{Session: chi.URLParam(r, "id"), Path: query.Get("path"), Archive: true}, err
}

// A mover runs a transfer, tallies its body, and reports whether its reply has begun.
type mover func(http.ResponseWriter, *http.Request, supervisor.Transfer, *tally) (begun bool, err error)

func (s *Server) serveTransfer(name string, parse func(*http.Request) (supervisor.Transfer, error), move mover) http.HandlerFunc {
	return s.relayed(name, func(w http.ResponseWriter, r *http.Request) {
		start, conn := time.Now(), http.NewResponseController(w)
		_ = conn.SetWriteDeadline(time.Time{})
		w.Header().Set("X-Content-Type-Options", "nosniff")
		begun, result := false, outcomeOK
		t, err := parse(r)
		c := call{caller: callerOf(r.Context()), session: t.Session, outcome: outcomeInvalid, detail: Detail{Path: t.Path}}
		if err == nil {
			var moved tally
			begun, err = move(w, r, t, &moved)
			if c.outcome, c.detail.Bytes = outcomeOK, new(moved.Load()); err != nil {
				c.outcome = failure(r.Context())
			}
		}
		s.cfg.called(name, &c, time.Since(start))
		if err != nil {
			result = outcomeError
		}
		s.cfg.Log.Info("transfer", "method", r.Method, "archive", t.Archive, "principal", c.who.Name, "tenant", c.who.Tenant,
			"session", fmt.Sprintf("%.128s", t.Session), "outcome", string(result), "duration_ms", time.Since(start).Milliseconds())
		_ = conn.SetWriteDeadline(time.Now().Add(transferStall))
		switch {
		case err != nil && begun:
			panic(http.ErrAbortHandler) // a part must not pass for the whole
		case err != nil:
			refuse(w, r, transferStatus(err), err)
		case !begun:
			w.WriteHeader(http.StatusNoContent)
		}
	})
}

func (s *Server) download(w http.ResponseWriter, r *http.Request, t supervisor.Transfer, moved *tally) (begun bool, err error) {
	if r.ContentLength != 0 {
		return false, errors.New("a GET takes no body")
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	err = s.sessions.Download(r.Context(), callerOf(r.Context()).who, t, func(size int64) io.Writer {
		begun = true
		if t.Archive {
			w.Header().Set("Content-Type", "application/x-tar")
		} else {
			w.Header().Set("Content-Type", "application/octet-stream")
			w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		}
		return io.MultiWriter(gate.Writer{ResponseWriter: w}, moved)
	})
	return begun, err
}

func (s *Server) upload(w http.ResponseWriter, r *http.Request, t supervisor.Transfer, moved *tally) (bool, error) {
	var content io.Reader = uploadBody{io.TeeReader(r.Body, moved), http.NewResponseController(w)}
	if t.Archive {
		const gzipMagic = "\x1f\x8b"
		sniffed := bufio.NewReader(content)
		head, err := sniffed.Peek(len(gzipMagic))
		if err != nil {
			return false, fmt.Errorf("the body is no archive: %w", err)
		}
		if content = sniffed; string(head) == gzipMagic {
			if content, err = gzip.NewReader(sniffed); err != nil {
				return false, fmt.Errorf("the body is not gzip: %w", err)
			}
		}
	}
	return false, s.sessions.Upload(callerOf(r.Context()).who, t, content)
}

// uploadBody drops a client that stalls, however long the whole takes.
type uploadBody struct {
	io.Reader
	conn *http.ResponseController
}

func (b uploadBody) Read(p []byte) (int, error) {
	_ = b.conn.SetReadDeadline(time.Now().Add(transferStall))
	n, err := b.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		_ = b.conn.SetReadDeadline(time.Time{}) // from here on it would end the request's context
	} else if err != nil {
		err = fmt.Errorf("the upload broke off: %w", err)
	}
	return n, err
}

func transferStatus(err error) int {
	if errors.Is(err, supervisor.ErrRestarting) {
		return http.StatusServiceUnavailable
	}
	if failed, ok := errors.AsType[*supervisor.TransferError](err); ok {
		switch failed.Fault {
		case supervisor.FaultMissing:
			return http.StatusNotFound
		case supervisor.FaultDenied:
			return http.StatusForbidden
		case supervisor.FaultConflict:
			return http.StatusConflict
		case supervisor.FaultNoRoom:
			return http.StatusInsufficientStorage
		case supervisor.FaultBusy:
			return http.StatusTooManyRequests
		}
	}
	return http.StatusBadRequest
}

// refuse answers with one line of text, also to a client that is still sending.
func refuse(w http.ResponseWriter, r *http.Request, status int, err error) {
	line := strings.Join(strings.FieldsFunc(err.Error(), unicode.IsControl), " ") + "\n"
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(line)))
	w.Header().Set("Connection", "close")
	w.WriteHeader(status)
	// Errors here mean that the client has gone.
	conn := http.NewResponseController(w)
	_ = conn.SetWriteDeadline(time.Now().Add(transferStall))
	_, _ = io.WriteString(w, line)
	_ = conn.Flush()
	_ = conn.SetReadDeadline(time.Now().Add(transferLinger))
	_, _ = io.Copy(io.Discard, r.Body)
}

// A tally counts the bytes written to it.
type tally struct{ atomic.Int64 }

func (t *tally) Write(p []byte) (int, error) {
	t.Add(int64(len(p)))
	return len(p), nil
}
