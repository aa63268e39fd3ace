package main

import (
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

const maxBundleURL = 2048

//go:embed bundle.yaml
var bundleTemplate string

type bundleCmd struct {
	URL string `default:"http://builder-sidecar:9000/mcp" help:"Where loomcycle reaches loombox. Without a path, /mcp is added."`
}

func (c bundleCmd) Run() error {
	layer, err := bundle(c.URL)
	if err != nil {
		return err
	}
	_, err = fmt.Print(layer)
	return err
}

// bundle returns the loomcycle configuration layer for the server at address.
func bundle(address string) (string, error) {
	endpoint, err := bundleEndpoint(address)
	if err != nil {
		return "", fmt.Errorf("--url: %w", err)
	}
	// Go and YAML quote printable ASCII alike.
	return strings.Replace(bundleTemplate, "LOOMBOX_URL", strconv.Quote(endpoint), 1), nil
}

// bundleEndpoint returns the MCP endpoint at address, in printable ASCII. Its
// errors never repeat address, which may hold a password.
func bundleEndpoint(address string) (string, error) {
	if len(address) > maxBundleURL {
		return "", fmt.Errorf("longer than %d bytes", maxBundleURL)
	}
	u, err := url.Parse(address)
	switch {
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "":
		return "", errors.New("want http://HOST[:PORT][/PATH], or the same with https")
	case u.User != nil:
		return "", errors.New("a user or password has no place here: loomcycle takes the token from LOOMCYCLE_SANDBOX_TOKEN")
	case strings.ContainsAny(address, "?#"):
		return "", errors.New("the endpoint has no query or fragment")
	case strings.Contains(address, "$"):
		// It does so in the file's text, so no YAML quoting would stop it.
		return "", errors.New("loomcycle expands variables at $: write it as %24")
	case strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", errors.New("spaces and characters outside ASCII must be encoded")
	}
	if port := u.Port(); port != "" {
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return "", errors.New("the port must be from 1 to 65535")
		}
	}
	if path := u.EscapedPath(); path == "" || path == "/" {
		return strings.TrimSuffix(address, "/") + "/mcp", nil
	}
	return address, nil
}
