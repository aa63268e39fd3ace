// Package runtime is what the supervisor asks of a container runtime. Each
// subpackage is one.
package runtime

import (
	"os"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Runtime starts containers.
type Runtime interface {
	// Start runs the bundle's process. Only the calling thread sees the bundle's
	// root, so Start must launch its processes from there. After an error the
	// caller removes the bundle's cgroup and folder.
	Start(Bundle) (Container, error)
}

// Bundle is a container to be started.
type Bundle struct {
	Name string
	// Dir is a folder for the runtime's own state.
	Dir  string
	Spec *specs.Spec
	// UserNS and IPCNS are namespaces to join in place of the spec's new ones.
	UserNS, IPCNS string
	// Channel is the process's stdin and stdout.
	Channel, Stderr *os.File
}

// Container is a started container.
type Container interface {
	// Kill ends all its processes and waits for them.
	Kill() error
}
