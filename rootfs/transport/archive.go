package transport

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"go.podman.io/image/v5/docker/archive"
	"go.podman.io/image/v5/oci/layout"
	"go.podman.io/image/v5/types"
)

// maxIndexBytes is the library's limit for a manifest.
const maxIndexBytes = 4 << 20

var layoutFile = regexp.MustCompile(`^(oci-layout|index\.json|blobs/sha(256|512)/[0-9a-f]+)$`)

// OpenDockerArchive opens the one image in a plain tar as docker save writes it.
// It keeps a copy in scratch, an empty folder that must outlive the Image.
func OpenDockerArchive(ctx context.Context, plain io.Reader, scratch string) (*Image, error) {
	file := filepath.Join(scratch, "archive.tar")
	if err := save(file, plain); err != nil {
		return nil, err
	}
	sys := &types.SystemContext{BigFilesTemporaryDir: scratch}
	reader, err := archive.NewReader(sys, file)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	images, err := reader.List()
	if err != nil {
		return nil, err
	}
	if len(images) != 1 {
		return nil, notOneImage(len(images))
	}
	names, err := reader.ManifestTagsForReference(images[0][0])
	if err != nil {
		return nil, err
	}
	ref, err := archive.NewIndexReference(file, 0)
	if err != nil {
		return nil, err
	}
	img, err := open(ctx, sys, ref)
	if err != nil {
		return nil, err
	}
	img.Names = names
	return img, nil
}

// OpenOCIArchive opens the one image for this host in a plain tar of an OCI layout.
// It keeps a copy in scratch, an empty folder that must outlive the Image.
func OpenOCIArchive(ctx context.Context, plain io.Reader, scratch string) (*Image, error) {
	if err := extractLayout(plain, scratch); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(scratch, oci.ImageIndexFile))
	if err != nil {
		return nil, err
	}
	var index oci.Index
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("read %s: %w", oci.ImageIndexFile, err)
	}
	position, names, err := choose(index)
	if err != nil {
		return nil, err
	}
	ref, err := layout.NewIndexReference(scratch, position)
	if err != nil {
		return nil, err
	}
	img, err := open(ctx, &types.SystemContext{}, ref)
	if err != nil {
		return nil, err
	}
	img.Names = names
	// The library checks a manifest only against a digest in a reference or an inner index.
	if entry := index.Manifests[position]; entry.MediaType == oci.MediaTypeImageManifest &&
		(entry.Digest.Validate() != nil || entry.Digest.Algorithm().FromBytes(img.Manifest) != entry.Digest) {
		img.Close()
		return nil, errors.New("it is corrupt: its manifest does not match its digest")
	}
	return img, nil
}

// choose finds the image for this host in a layout's index, which lists it once for each name.
func choose(index oci.Index) (position int, names []string, err error) {
	found := map[digest.Digest]bool{}
	for i, m := range index.Manifests {
		if m.Platform != nil && !forHost(*m.Platform) {
			continue
		}
		position, found[m.Digest] = i, true
		if name := m.Annotations["io.containerd.image.name"]; name != "" {
			names = append(names, name)
		} else if name := m.Annotations[oci.AnnotationRefName]; strings.ContainsAny(name, "/:") { // else a bare tag
			names = append(names, name)
		}
	}
	switch {
	case len(found) == 1:
		return position, names, nil
	case len(found) == 0 && len(index.Manifests) > 0:
		return 0, nil, wrongPlatform(platforms(index)...)
	}
	return 0, nil, notOneImage(len(found))
}

func notOneImage(n int) error {
	return fmt.Errorf("the archive holds %d images, and must hold one", n)
}

// extractLayout writes only plain files with a layout's own names, so nothing can lead out of dir.
func extractLayout(plain io.Reader, dir string) error {
	for entries := tar.NewReader(plain); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean("/" + h.Name)[1:]
		if h.Typeflag != tar.TypeReg || !layoutFile.MatchString(name) {
			continue
		}
		if name == oci.ImageIndexFile && h.Size > maxIndexBytes {
			return fmt.Errorf("its %s is over the limit of %d bytes", name, maxIndexBytes)
		}
		if err := save(filepath.Join(dir, name), entries); err != nil {
			return err
		}
	}
}

func save(name string, r io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, r)
	return errors.Join(err, f.Close())
}
