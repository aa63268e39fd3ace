package remote

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	recordName     = "server.json"
	recordVersion  = 1
	maxRecordBytes = 64 << 10
)

// ErrNoServer means that no address was given and no server holds the state folder.
var ErrNoServer = errors.New("no server is running")

// Access says how to call a server from its own host.
type Access struct {
	URL       string `json:"url"`
	Token     string `json:"token,omitempty"` // empty if it has only named tokens, or none
	Anonymous bool   `json:"anonymous,omitempty"`
}

// A record counts only while its server holds a lock on the file, which the
// kernel drops however the server ends.
type record struct {
	Version  int    `json:"version"`
	Instance string `json:"instance"`
	Access
	Certificate string `json:"certificate_sha256,omitempty"`
}

// An Announcement is a running server's record in its state folder.
type Announcement struct {
	path   string
	mu     sync.Mutex
	record record
	held   []*os.File // replaced files too, which a client may just have opened
}

// Announce lets root's commands find the server that holds stateDir.
func Announce(stateDir string, access Access) (*Announcement, error) {
	a := &Announcement{path: filepath.Join(stateDir, recordName), record: record{Version: recordVersion, Instance: rand.Text(), Access: access}}
	return a, a.Retry()
}

// Retry writes the record if Announce could not.
func (a *Announcement) Retry() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.held != nil {
		return nil
	}
	return a.write(a.record)
}

// Pin makes clients accept this certificate only. They look during the
// handshake, so it is enough to call Pin when the certificate is presented.
func (a *Announcement) Pin(der []byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	next := a.record
	if next.Certificate = fingerprint(der); next == a.record || a.held == nil {
		return nil
	}
	return a.write(next)
}

func (a *Announcement) write(r record) error {
	draft := a.path + ".new"
	os.Remove(draft) // a crash may have left one
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), json.NewEncoder(f).Encode(r)); err == nil {
		err = os.Rename(draft, a.path)
	}
	if err != nil {
		return errors.Join(err, f.Close(), os.Remove(draft))
	}
	a.record, a.held = r, append(a.held, f)
	return nil
}

// Withdraw removes the record. Call it while the port and the folder are still held.
func (a *Announcement) Withdraw() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := os.Remove(a.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, f := range a.held {
		err = errors.Join(err, f.Close())
	}
	a.held = nil
	return err
}

func fingerprint(der []byte) string { return fmt.Sprintf("%x", sha256.Sum256(der)) }

func discover(stateDir string) (r record, err error) {
	absent := fmt.Errorf("%w on the state folder %s; start loombox serve, or give --url", ErrNoServer, stateDir)
	f, err := os.OpenFile(filepath.Join(stateDir, recordName), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r, absent
	case errors.Is(err, fs.ErrPermission):
		return r, fmt.Errorf("only root can find the server by itself (%w); use sudo, or pass --url and %s", err, tokenAdvice)
	case err != nil:
		return r, err
	}
	defer f.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return r, err
	}
	// Whoever else can open the file can lock it, and so revive it.
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0 {
		return r, fmt.Errorf("%s must belong to you and be closed to everyone else", f.Name())
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); err == nil {
		return r, absent
	} else if !errors.Is(err, unix.EWOULDBLOCK) {
		return r, fmt.Errorf("%s: %w", f.Name(), err)
	}
	if err := json.NewDecoder(io.LimitReader(f, maxRecordBytes)).Decode(&r); err != nil {
		return r, fmt.Errorf("%s: %w", f.Name(), err)
	}
	if r.Version != recordVersion {
		return r, fmt.Errorf("%s has version %d; use the server's own loombox", f.Name(), r.Version)
	}
	return r, nil
}

// guard makes t send nothing to anyone but r's server. If that still runs once
// the connection is made, the port was its own.
func (r record) guard(t *http.Transport, stateDir string) {
	again := func() (record, error) {
		now, err := discover(stateDir)
		if err == nil && now.Instance != r.Instance {
			err = errors.New("the server has just restarted; try again")
		}
		return now, err
	}
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		if _, err := again(); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return conn, nil
	}
	t.TLSClientConfig.InsecureSkipVerify = true // the pin stands in for names and authorities
	t.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		now, err := again()
		if err == nil && fingerprint(state.PeerCertificates[0].Raw) != now.Certificate {
			err = errors.New("the certificate is not the server's own")
		}
		return err
	}
}
