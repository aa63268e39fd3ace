//go:build exclude_graphdriver_btrfs

package rootfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/go-units"
	"go.podman.io/storage"
	"golang.org/x/sys/unix"

	"loombox/rootfs/toolbox"
)

// Resolve returns the image for source, unpacking it only if the store lacks that content.
// An empty source means the built-in toolbox, which is built on first use. Any other is the
// path of a rootfs tar, plain or compressed with gzip, bzip2, xz or zstd.
// Slow steps are reported to progress, which may be nil.
func (s *Store) Resolve(ctx context.Context, source string, progress io.Writer) (*Image, error) {
	if progress == nil {
		progress = io.Discard
	}
	var (
		ref  string
		err  error
		name = source
	)
	if source == "" {
		name = "toolbox"
		ref, err = s.ensureToolbox(ctx, progress)
	} else {
		ref, err = s.ensureTar(ctx, source, progress)
	}
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", name, err)
	}
	image, err := s.load(ref)
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", name, err)
	}
	image.Name = name
	return image, nil
}

// has reports whether the store holds the image in full.
func (s *Store) has(ref string) bool {
	_, err := s.load(ref)
	return err == nil
}

// ensureToolbox returns the toolbox's name in the store.
func (s *Store) ensureToolbox(ctx context.Context, progress io.Writer) (string, error) {
	name := "localhost/loombox-toolbox:" + toolbox.Revision()
	if s.has(name) {
		return name, nil
	}
	return name, s.exclusively(ctx, progress, func() error {
		if s.has(name) {
			return nil // built while we waited
		}
		fmt.Fprintln(progress, "building the toolbox image; this happens once and takes a few minutes")
		if err := os.Mkdir(s.path("tmp"), 0o700); err != nil {
			return err
		}
		path, err := toolbox.Build(ctx, s.path("tmp"), progress)
		if err != nil {
			return err
		}
		src, err := openSource(path)
		if err != nil {
			return err
		}
		defer src.Close()
		id, err := s.importTar(ctx, src, progress)
		if err != nil {
			return err
		}
		return s.backend.AddNames(id, []string{name})
	})
}

// ensureTar returns the id of the image that the file holds now.
func (s *Store) ensureTar(ctx context.Context, path string, progress io.Writer) (string, error) {
	src, err := openSource(path)
	if err != nil {
		return "", err
	}
	defer src.Close()
	id, ok := src.recall(s.path("sources"))
	if ok && s.has(id) {
		return id, nil
	}
	err = s.exclusively(ctx, progress, func() error {
		if id, err = s.importTar(ctx, src, progress); err != nil {
			return err
		}
		return src.remember(s.path("sources"), id)
	})
	return id, err
}

// importTar reads the tar once to check and identify it, and again to unpack it if it is new.
// It needs the import lock.
func (s *Store) importTar(ctx context.Context, src *source, progress io.Writer) (string, error) {
	fmt.Fprintf(progress, "checking the image (%s)\n", units.HumanSize(float64(src.stamp.Size)))
	layer, err := scan(src.reader(ctx), importLimits)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		return "", err
	}
	image, err := newRecord(layer)
	if err != nil {
		return "", err
	}
	if s.has(image.id) {
		return image.id, nil
	}
	if err := s.discard(image.id); err != nil {
		return "", err
	}

	start := time.Now()
	fmt.Fprintf(progress, "unpacking image %.12s (%s)\n", image.id, units.HumanSize(float64(layer.size)))
	err = s.unpack(src.reader(ctx), layer)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("unpack: %w", err)
	}
	// The image is created last: until then the layer is only something to sweep.
	if _, err := s.backend.CreateImage(image.id, nil, layer.digest.Encoded(), "", &image.options); err != nil {
		return "", err
	}
	fmt.Fprintf(progress, "image %.12s is ready after %s\n", image.id, time.Since(start).Round(time.Millisecond))
	return image.id, nil
}

// discard drops the record of an image that cannot be loaded, as a kill during CreateImage leaves it.
func (s *Store) discard(id string) error {
	_, err := s.backend.Image(id)
	if errors.Is(err, storage.ErrImageUnknown) {
		return nil
	}
	_, err = s.backend.DeleteImage(id, true)
	return err
}

// unpack stores the tar as a base layer. The library extracts it in a chrooted child.
func (s *Store) unpack(compressed io.Reader, layer content) error {
	tar, err := layer.reread(compressed)
	if err != nil {
		return err
	}
	defer tar.Close()
	err = withPrivateMounts(func() error {
		options := &storage.LayerOptions{OriginalDigest: layer.digest, UncompressedDigest: layer.digest}
		_, _, err := s.backend.PutLayer(layer.digest.Encoded(), "", nil, "", false, options, tar)
		return err
	})
	if err != nil && !errors.Is(err, storage.ErrDuplicateID) {
		return err
	}
	// An image is trusted from now on, so it must not be half there after a power cut.
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
