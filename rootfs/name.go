package rootfs

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"go.podman.io/image/v5/docker/reference"
)

var (
	// No registry reference starts like a path, and none is likely to end like an archive.
	pathPattern = regexp.MustCompile(`^[/.~]|\.(tar|tgz|tbz2?|txz|tzst|gz|bz2|xz|zst)$`)
	idPattern   = regexp.MustCompile(`^(sha256:)?[0-9a-f]{12,64}$`)
)

// CheckSource finds the faults in a source for Resolve that show without a store or a network.
func CheckSource(source string) (err error) {
	switch {
	case source == "", idPattern.MatchString(source):
	case isPath(source):
		_, err = os.Stat(source)
	default:
		_, err = parseName(source)
	}
	return err
}

func isPath(source string) bool {
	info, err := os.Stat(source)
	return pathPattern.MatchString(source) || err == nil && info.Mode().IsRegular()
}

// parseName completes a name as Docker does. The result has a tag or a digest, never both.
func parseName(name string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(strings.TrimPrefix(name, "docker://"))
	if err != nil {
		return nil, fmt.Errorf("%.300q is not an image name such as HOST/NAME:TAG: %w", name, err)
	}
	return named, nil
}

// CheckName reports whether an image can be stored under a name.
func CheckName(name string) error {
	_, err := parseTags(name)
	return err
}

// isBare reports whether a name has no host, tag or digest, like most that people
// give their own images. Pulling a missing one would run a stranger's.
func isBare(name string) bool {
	first, _, nested := strings.Cut(name, "/")
	hasHost := nested && (first == "localhost" || strings.Contains(first, "."))
	return !hasHost && !strings.ContainsAny(name, ":@")
}

// parseTags completes names that someone chose. Only a registry can vouch for a name with a digest.
func parseTags(names ...string) ([]string, error) {
	tags := make([]string, len(names))
	for i, name := range names {
		named, err := parseName(name)
		if err != nil {
			return nil, err
		}
		if _, pinned := named.(reference.Digested); pinned || idPattern.MatchString(name) || pathPattern.MatchString(name) {
			return nil, fmt.Errorf("%q cannot be given as a name: it reads as a digest, an id or a path", name)
		}
		tags[i] = named.String()
	}
	return tags, nil
}

// storeKey returns what the backend knows a name or an id by.
func storeKey(nameOrID string) (string, error) {
	if idPattern.MatchString(nameOrID) {
		return strings.TrimPrefix(nameOrID, "sha256:"), nil
	}
	named, err := parseName(nameOrID)
	if err != nil {
		return "", err
	}
	return named.String(), nil
}
