package supervisor

import (
	"log/slog"

	"loombox/supervisor/sandbox"
)

// KeptImages returns the ids of the images under the sessions that live restore
// keeps in a state folder, whether or not a server is running.
func KeptImages(stateDir string) []string { return sandbox.KeptImages(stateDir) }

// Sweep removes every sandbox of a state folder that no server is using.
func Sweep(stateDir string, log *slog.Logger) error { return sandbox.Sweep(stateDir, log) }
