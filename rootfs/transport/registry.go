package transport

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"

	"go.podman.io/image/v5/docker"
	"go.podman.io/image/v5/docker/reference"
	"go.podman.io/image/v5/types"
)

// Access says how to reach a registry.
type Access struct {
	// AuthFile holds credentials. If empty, REGISTRY_AUTH_FILE does, or else podman's and Docker's files.
	AuthFile string
	// Insecure allows plain HTTP and any certificate, which loopback always may use.
	Insecure bool
}

// OpenRegistry opens the image that a registry has under name.
func OpenRegistry(ctx context.Context, name reference.Named, access Access) (*Image, error) {
	ref, err := docker.NewReference(name)
	if err != nil {
		return nil, err
	}
	sys := &types.SystemContext{AuthFilePath: cmp.Or(access.AuthFile, os.Getenv("REGISTRY_AUTH_FILE"))}
	if sys.AuthFilePath != "" {
		// The library takes a missing file for an empty one.
		if _, err := os.Stat(sys.AuthFilePath); err != nil {
			return nil, fmt.Errorf("auth file: %w", err)
		}
	}
	if access.Insecure || isLoopback(reference.Domain(name)) {
		sys.DockerInsecureSkipTLSVerify = types.OptionalBoolTrue
	}
	return open(ctx, sys, ref)
}

func isLoopback(domain string) bool {
	host := (&url.URL{Host: domain}).Hostname()
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}
