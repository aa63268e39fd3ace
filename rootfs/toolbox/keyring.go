package toolbox

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
)

const (
	hostKeyring   = "/usr/share/keyrings/debian-archive-keyring.gpg"
	previousSuite = "bookworm"
)

// trustedKeys returns a folder of keyrings that can verify the suite.
//
// Ubuntu's copy of Debian's keyring may be older than the suite. Debian signs each release
// with the keys of the one before too, so such a keyring can still verify the previous
// suite, whose keyring package holds the missing keys.
func (b builder) trustedKeys(ctx context.Context, keyring, suite string) (string, error) {
	keys, err := os.ReadFile(keyring)
	if err != nil {
		return "", fmt.Errorf("cannot verify Debian's packages: %w: install the package debian-archive-keyring", err)
	}
	dir := filepath.Join(b.scratch, "keys")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, "host.gpg"), keys, 0o644); err != nil {
		return "", err
	}
	// Later suites, and aliases like testing, are signed with the default suite's keys.
	if covers(keys, suite) || covers(keys, defaultSuite) {
		return dir, nil
	}

	fmt.Fprintf(b.progress, "  %s has no keys for %s; fetching them from %s, which it can verify\n", keyring, defaultSuite, previousSuite)
	tree := filepath.Join(b.scratch, previousSuite)
	if err := b.mmdebstrap(ctx, dir, tree, "--variant=extract", "--include=debian-archive-keyring", previousSuite); err != nil {
		return "", fmt.Errorf("fetch the keys of %s (a newer debian-archive-keyring makes this needless): %w", defaultSuite, err)
	}
	if keys, err = os.ReadFile(filepath.Join(tree, hostKeyring)); err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "fetched.gpg"), keys, 0o644)
}

// covers looks for a user id like "Debian Archive Automatic Signing Key (13/trixie)".
// It only chooses a route: apt checks the signatures either way.
func covers(keyring []byte, suite string) bool {
	return bytes.Contains(keyring, []byte("/"+suite+")"))
}
