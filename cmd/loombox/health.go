package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const healthTimeout = 5 * time.Second

// healthCmd is the probe for images that have no curl.
type healthCmd struct {
	ListenAddr string `env:"SANDBOX_LISTEN_ADDR" default:":9000" help:"[HOST]:PORT that the server listens on."`
}

func (c *healthCmd) Run(ctx context.Context) error {
	addr, err := dialAddress(c.ListenAddr)
	if err != nil {
		return fmt.Errorf("SANDBOX_LISTEN_ADDR: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	probe := url.URL{Scheme: "http", Host: addr, Path: "/readyz"}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, probe.String(), nil)
	if err != nil {
		return err
	}
	// A bare transport takes no proxy from the environment, and follows no redirect.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("no answer from %s: %w", addr, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the server at %s is not ready: status %d", addr, resp.StatusCode)
	}
	fmt.Println("ready")
	return nil
}

// dialAddress returns where this host reaches a server that listens on listen.
func dialAddress(listen string) (string, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(listen))
	if err != nil {
		return "", err
	}
	if strings.TrimLeft(port, "0") == "" {
		return "", errors.New("port 0 names no server; give the port from its log")
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1" // Go's wildcard listeners take both families
	}
	return net.JoinHostPort(host, port), nil
}
