// Package egress is a session's only way out. It answers the session's DNS queries, checks
// each TCP connection against the operator's policy and dials the destination from the host,
// so no packet of the workload's making leaves the machine.
package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

const (
	maxConns    = 256 // for each session, DNS over TCP included
	dialTimeout = 15 * time.Second
	retryPause  = 50 * time.Millisecond
	logBurst    = 20 // lines, then one every logEvery
	logEvery    = 5 * time.Second
)

// allRelays keeps all sessions together to half of the supervisor's descriptors.
// A relay has two sockets and two pipes.
var allRelays = func() *semaphore.Weighted {
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // or else the usual
	return semaphore.NewWeighted(int64(min(files.Cur/2/6, 8192)))
}()

// A world is what a gateway asks of the host.
type world struct {
	resolver    resolver
	dial        func(context.Context, netip.AddrPort) (*net.TCPConn, error)
	hostAddrs   func() ([]netip.Addr, error)
	destination func(*net.TCPConn) netip.AddrPort
}

var realWorld = world{
	// Go's own resolver, because libc's holds a thread for each query.
	resolver: &net.Resolver{PreferGo: true},
	dial: func(ctx context.Context, to netip.AddrPort) (*net.TCPConn, error) {
		d := net.Dialer{Timeout: dialTimeout}
		return d.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
	},
	hostAddrs:   hostAddrs,
	destination: func(c *net.TCPConn) netip.AddrPort { return addrPort(c.LocalAddr()) },
}

// A Gateway serves one session.
type Gateway struct {
	policy   *Policy
	world    world
	tcp      net.Listener
	dns      net.PacketConn
	log      *slog.Logger
	logLimit *rate.Limiter

	stop    context.CancelFunc
	running sync.WaitGroup
	conns   chan struct{} // a token for each open connection
	queries chan struct{} // a token for each query in flight

	denials  denials
	resolved resolved
}

// Serve takes over tcp and dns until Close. tcp must yield *net.TCPConns whose local address
// is their original destination; those to dns's own address carry DNS.
func (p *Policy) Serve(tcp net.Listener, dns net.PacketConn, log *slog.Logger) *Gateway {
	return p.serve(realWorld, tcp, dns, log)
}

func (p *Policy) serve(w world, tcp net.Listener, dns net.PacketConn, log *slog.Logger) *Gateway {
	ctx, stop := context.WithCancel(context.Background())
	g := &Gateway{
		policy: p, world: w, tcp: tcp, dns: dns, log: log, stop: stop,
		logLimit: rate.NewLimiter(rate.Every(logEvery), logBurst),
		conns:    make(chan struct{}, maxConns),
		queries:  make(chan struct{}, maxQueries),
	}
	g.running.Go(func() { g.accept(ctx) })
	g.running.Go(func() { g.serveDatagrams(ctx) })
	return g
}

// Close resets every connection and waits for the gateway's work to end. It may be repeated.
func (g *Gateway) Close() {
	g.stop()
	g.tcp.Close()
	g.dns.Close()
	g.running.Wait()
}

func (g *Gateway) accept(ctx context.Context) {
	for {
		conn, err := g.tcp.Accept()
		if err != nil {
			if g.outlast(ctx, err) {
				continue
			}
			return
		}
		client := conn.(*net.TCPConn)
		select {
		case g.conns <- struct{}{}:
			g.running.Go(func() {
				defer func() { <-g.conns }()
				g.handle(ctx, client)
			})
		default:
			g.deny(fmt.Sprintf("this session has %d connections open, which is the limit; close some first", maxConns))
			reset(client)
		}
	}
}

// outlast pauses after a socket's error, such as a lack of descriptors, and reports whether to go on.
func (g *Gateway) outlast(ctx context.Context, err error) bool {
	if errors.Is(err, net.ErrClosed) {
		return false
	}
	g.warn("egress gateway cannot receive", "error", err)
	select {
	case <-ctx.Done():
		return false
	case <-time.After(retryPause):
		return true
	}
}

func (g *Gateway) handle(ctx context.Context, client *net.TCPConn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { reset(client) })()

	to := g.world.destination(client)
	if to == addrPort(g.dns.LocalAddr()) {
		g.serveStream(ctx, client)
		return
	}
	if !g.admit(to) {
		reset(client)
		return
	}
	if !allRelays.TryAcquire(1) {
		g.deny("the server has too many connections open; try again later")
		reset(client)
		return
	}
	defer allRelays.Release(1)
	server, err := g.world.dial(ctx, to)
	if err != nil {
		g.log.Debug("egress connection failed", "to", to, "error", err)
		reset(client)
		return
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { reset(server) })()

	// Should the supervisor die, neither side may take that for an orderly end.
	setLinger(0, client, server)
	defer setLinger(-1, client, server)

	var upload sync.WaitGroup
	upload.Go(func() { relay(server, client) })
	relay(client, server)
	upload.Wait()
}

// admit reports whether the session may connect to an address, and records it if not.
func (g *Gateway) admit(to netip.AddrPort) bool {
	host, err := g.world.hostAddrs()
	if err != nil {
		g.warn("egress gateway cannot list the host's addresses", "error", err)
		return false
	}
	why := g.policy.objection(to.Addr(), g.resolved.has(to.Addr()), host)
	if why != "" {
		g.deny(fmt.Sprintf("%s is %s; do not retry", to, why))
	}
	return why == ""
}

// deny records a denial. detail is for the operator alone.
func (g *Gateway) deny(reason string, detail ...any) {
	g.denials.add("egress denied: " + reason)
	g.warn("egress denied", append([]any{"reason", reason}, detail...)...)
}

// warn logs at a rate that a workload cannot use to fill the disk.
func (g *Gateway) warn(msg string, args ...any) {
	if g.logLimit.Allow() {
		g.log.Warn(msg, args...)
	}
}

// relay splices one direction. An orderly end is passed on as one, and a failure resets both sides.
func relay(dst, src *net.TCPConn) {
	if _, err := io.Copy(dst, src); err != nil {
		reset(dst)
		reset(src)
		return
	}
	_ = dst.CloseWrite() // if dst is broken, the other direction finds out
}

func setLinger(seconds int, conns ...*net.TCPConn) {
	for _, c := range conns {
		_ = c.SetLinger(seconds) // fails only when c is closed already
	}
}

func reset(c *net.TCPConn) {
	setLinger(0, c)
	c.Close()
}

// addrPort returns a TCP or UDP socket's address in plain form.
func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	return netip.AddrPortFrom(plain(ap.Addr()), ap.Port())
}
