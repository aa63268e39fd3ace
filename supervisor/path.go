package supervisor

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"loombox/spec"
)

// MaxPathBytes is the limit on a path, as in the kernel.
const MaxPathBytes = 4096

// workPath returns the clean absolute path of a file under /work. It goes by
// the text alone; the guest deals with links.
func workPath(name string) (string, error) {
	switch {
	case name == "":
		return "", errors.New("the path is empty")
	case len(name) > MaxPathBytes:
		return "", fmt.Errorf("the path is %d bytes, over the limit of %d", len(name), MaxPathBytes)
	case strings.ContainsRune(name, 0):
		return "", errors.New("the path holds a NUL byte")
	}
	clean := path.Clean(name)
	if inHome, ok := strings.CutPrefix(name, "~/"); ok {
		clean = path.Join(spec.WorkDir, inHome)
	} else if !path.IsAbs(name) {
		clean = path.Join(spec.WorkDir, name)
	}
	if clean != spec.WorkDir && !strings.HasPrefix(clean, spec.WorkDir+"/") {
		return "", fmt.Errorf("the path %q is outside %s; use a command to reach such files", name, spec.WorkDir)
	}
	if clean == spec.WorkDir || strings.HasSuffix(name, "/") {
		return "", fmt.Errorf("the path %q is a directory; name a file", name)
	}
	return clean, nil
}
