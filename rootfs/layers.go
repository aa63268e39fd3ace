//go:build exclude_graphdriver_btrfs

package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	"go.podman.io/storage"
	"golang.org/x/sys/unix"

	"loombox/rootfs/thread"
	"loombox/rootfs/transport"
)

// create stores an image unless the store has it. putLayers returns the id of the top layer.
func (s *Store) create(image record, progress io.Writer, putLayers func() (string, error)) error {
	if s.has(image.id) {
		return nil
	}
	// A kill during CreateImage leaves a record that cannot be loaded.
	if _, err := s.backend.Image(image.id); !errors.Is(err, storage.ErrImageUnknown) {
		if _, err := s.backend.DeleteImage(image.id, true); err != nil {
			return err
		}
	}
	start := time.Now()
	top, err := putLayers()
	if err != nil {
		return err
	}
	// An image is trusted from now on, so it must not be half there after a power cut.
	if err := syncFS(s.dir); err != nil {
		return err
	}
	// The image is created last: until then its layers are only something to sweep.
	if _, err := s.backend.CreateImage(image.id, nil, top, "", &image.options); err != nil {
		return err
	}
	fmt.Fprintf(progress, "image %.12s is ready after %s\n", image.id, time.Since(start).Round(time.Millisecond))
	return nil
}

// importLayers stores an image of any number of layers, and returns its id. It needs the import lock.
func (s *Store) importLayers(ctx context.Context, from *transport.Image, progress io.Writer) (string, error) {
	image := newRecord(from.Config, from.Manifest)
	return image.id, s.create(image, progress, func() (string, error) {
		var (
			stack  = layerStack{store: s, from: from, progress: progress}
			diffs  []digest.Digest
			parent string
		)
		for i, layer := range from.Layers {
			diffs = append(diffs, layer.DiffID)
			id := identity.ChainID(diffs).Encoded()
			if _, err := s.backend.Layer(id); err != nil {
				label := fmt.Sprintf("layer %d of %d", i+1, len(from.Layers))
				if err := stack.push(ctx, layer, label, id, parent); err != nil {
					return "", fmt.Errorf("%s: %w", label, err)
				}
			}
			parent = id
		}
		return parent, nil
	})
}

// layerStack unpacks the layers of one image, which share the limits of an import.
type layerStack struct {
	store    *Store
	from     *transport.Image
	progress io.Writer
	used     limits
}

// push unpacks a layer only after the whole of it has been checked.
func (l *layerStack) push(ctx context.Context, layer transport.Layer, label, id, parent string) error {
	if err := os.MkdirAll(l.store.path("tmp"), 0o700); err != nil {
		return err
	}
	blob, err := os.Create(l.store.path("tmp", "layer"))
	if err != nil {
		return err
	}
	defer blob.Close()
	fetching := startStep(ctx, l.progress, "fetching "+label, layer.Size)
	err = l.from.Fetch(ctx, layer, io.MultiWriter(blob, fetching), importLimits.bytes)
	fetching.end()
	if err != nil {
		return err
	}
	size, err := blob.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}

	checking := startStep(ctx, l.progress, "checking "+label, size)
	found, err := scanLayer(io.TeeReader(io.NewSectionReader(blob, 0, size), checking), importLimits)
	checking.end()
	if err != nil {
		return err
	}
	if found.digest != layer.DiffID {
		return fmt.Errorf("it is corrupt: its content does not match the digest %s", layer.DiffID)
	}
	if err := l.used.add(found.used, importLimits); err != nil {
		return err
	}

	unpacking := startStep(ctx, l.progress, "unpacking "+label, size)
	defer unpacking.end()
	return l.store.unpack(io.TeeReader(io.NewSectionReader(blob, 0, size), unpacking), found.content, id, parent)
}

// unpack stores a scanned tar as a layer. The library extracts it in a chrooted child,
// and turns its whiteouts into those of overlayfs.
func (s *Store) unpack(compressed io.Reader, layer content, id, parent string) error {
	tar, err := layer.reread(compressed)
	if err != nil {
		return err
	}
	defer tar.Close()
	// Its umask opens to all the folders that a tar only implies.
	err = thread.WithPrivateMounts(func() error {
		options := &storage.LayerOptions{OriginalDigest: layer.digest, UncompressedDigest: layer.digest}
		_, _, err := s.backend.PutLayer(id, parent, nil, "", false, options, tar)
		return err
	})
	if err != nil && !errors.Is(err, storage.ErrDuplicateID) {
		return fmt.Errorf("unpack: %w", err)
	}
	return nil
}

func syncFS(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
