package toolbox

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
)

var (
	//go:embed warm.sh
	warmScript string
	//go:embed gocache/main.go
	gocacheSource string
)

// warmGo runs warmScript in the image. It gets no variable of the build, since some
// would enter the cache's keys, and no HOME, so that Go leaves no telemetry behind.
const (
	scratchVariable = "LOOMBOX_SCRATCH"
	warmGo          = `chroot "$1" env -i PATH=/usr/bin sh -c "$(cat "$` + scratchVariable + `/warm.sh")" <"$` + scratchVariable + `/gocache.go"`
)

// writeWarmFiles puts in scratch what warmGo reads.
func (b builder) writeWarmFiles() error {
	return errors.Join(
		os.WriteFile(filepath.Join(b.scratch, "warm.sh"), []byte(warmScript), 0o600),
		os.WriteFile(filepath.Join(b.scratch, "gocache.go"), []byte(gocacheSource), 0o600),
	)
}
