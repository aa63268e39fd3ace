//go:build !exclude_graphdriver_btrfs

package rootfs

import (
	"context"
	"errors"
	"io"
)

// Without the tag, containers/storage compiles only where btrfs's C headers are installed.
// Such a build leaves the store out, so that plain go vet and go test work on any host.
var errNoStore = errors.New("this binary was built without the tag exclude_graphdriver_btrfs and has no image store: build it with make build")

// Store is absent from this build.
type Store struct{}

// OpenStore fails in this build.
func OpenStore(string) (*Store, error) { return nil, errNoStore }

// Resolve fails in this build.
func (*Store) Resolve(context.Context, string, io.Writer) (*Image, error) { return nil, errNoStore }

// Close has nothing to release in this build.
func (*Store) Close() error { return nil }
