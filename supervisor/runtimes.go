package supervisor

import (
	"fmt"

	"loombox/supervisor/runtime"
	"loombox/supervisor/runtime/runc"
)

// newRuntime never falls back: another runtime may isolate less than the one asked for.
func newRuntime(name string) (runtime.Runtime, error) {
	if name != "runc" {
		return nil, fmt.Errorf("the runtime %q is not supported; use runc", name)
	}
	return runc.New()
}
