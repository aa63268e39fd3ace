package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/docker/go-units"
	"github.com/opencontainers/go-digest"
	"go.podman.io/storage/pkg/archive"
	"go.podman.io/storage/pkg/ioutils"
)

// limits cap one tar, and the layers of one import together.
// The cap on bytes holds for the decompressed stream and for the sum
// of the files' sizes, which sparse files can make the larger.
type limits struct {
	bytes   int64
	entries int
}

var importLimits = limits{bytes: 32 << 30, entries: 2_000_000}

// add counts more as used, and fails if the sum is over lim.
func (used *limits) add(more, lim limits) error {
	if more.entries > lim.entries-used.entries {
		return fmt.Errorf("%w of %d entries", errTooLarge, lim.entries)
	}
	if more.bytes > lim.bytes-used.bytes {
		return overBytes(lim.bytes)
	}
	used.entries += more.entries
	used.bytes += more.bytes
	return nil
}

// endMarker is the length of the run of zeros that ends a tar.
const endMarker = 1024

var (
	errEmpty    = errors.New("the archive is empty")
	errNotTar   = errors.New("not a tar archive (plain, gzip, bzip2, xz or zstd)")
	errDamaged  = errors.New("the archive is truncated or corrupt")
	errTooLarge = errors.New("the archive is over the limit")
	errEscapes  = errors.New("the archive points outside its root")
	errNotImage = errors.New("not a root file system or an image: the archive has no bin, usr, manifest.json or oci-layout at its top")
	errChanged  = errors.New("the file changed while it was being imported")
)

// content identifies a tar, whatever it was compressed with.
type content struct {
	digest digest.Digest
	size   int64
}

// kind is what a tar holds. One with the marks of several kinds is of the last.
type kind int

const (
	unknown kind = iota
	ociArchive
	dockerArchive // docker save writes an OCI layout too, which may list blobs that it lacks
	rootfsTar
)

// marks are the names at the top of a tar that give away its kind.
var marks = map[string]kind{"oci-layout": ociArchive, "manifest.json": dockerArchive, "bin": rootfsTar, "usr": rootfsTar}

// summary is what one reading of a tar shows.
type summary struct {
	content
	kind  kind
	used  limits
	ended bool // with an end marker
}

// scan checks that a possibly compressed stream is a whole tar of a known kind within lim.
func scan(compressed io.Reader, lim limits) (summary, error) {
	found, err := scanLayer(compressed, lim)
	switch {
	case err != nil:
		return summary{}, err
	case found.used.entries == 0:
		return summary{}, errEmpty
	case !found.ended:
		return summary{}, fmt.Errorf("%w: its end marker is missing", errDamaged)
	case found.kind == unknown:
		return summary{}, errNotImage
	}
	return found, nil
}

// scanLayer checks that a possibly compressed stream is a tar within lim. Image builders
// write empty layers and layers with no end marker; their digests show that they are whole.
func scanLayer(compressed io.Reader, lim limits) (summary, error) {
	plain, err := archive.DecompressStream(compressed)
	if err != nil {
		return summary{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	defer plain.Close()
	m := &meter{r: plain, max: lim.bytes, digester: digest.SHA256.Digester()}
	var found summary
	if err := found.readEntries(m, lim); err != nil {
		return summary{}, err
	}
	// The padding is part of the digest, and a compressor's checksum comes after it.
	if _, err := io.Copy(io.Discard, m); err != nil {
		return summary{}, damaged(err)
	}
	found.content = m.content()
	found.used.bytes = max(found.used.bytes, found.size)
	return found, nil
}

func (s *summary) readEntries(m *meter, lim limits) error {
	for tr := tar.NewReader(m); ; {
		before := m.n
		h, err := tr.Next()
		switch {
		case errors.Is(err, io.EOF):
			// archive/tar takes a cut between two entries for the end.
			s.ended = m.n-before >= endMarker && m.zeros >= endMarker
			return nil
		case err != nil && s.used.entries == 0 && m.err == nil:
			return errNotTar
		case err != nil:
			return damaged(err)
		}
		if err := s.used.add(limits{bytes: max(h.Size, 0), entries: 1}, lim); err != nil {
			return err
		}
		if climbs(h.Name) || h.Typeflag == tar.TypeLink && climbs(h.Linkname) {
			return fmt.Errorf("%w: entry %.200q", errEscapes, h.Name)
		}
		top, _, _ := strings.Cut(path.Clean("/" + h.Name)[1:], "/")
		s.kind = max(s.kind, marks[top])
		if _, err := io.Copy(io.Discard, tr); err != nil {
			return damaged(err)
		}
	}
}

// climbs reports whether name leaves the root. An absolute name is taken from the image's root.
func climbs(name string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", "../")
}

func damaged(err error) error {
	if errors.Is(err, errTooLarge) {
		return err
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}

func overBytes(limit int64) error {
	return fmt.Errorf("%w of %s unpacked", errTooLarge, units.BytesSize(float64(limit)))
}

// reread decompresses a stream that was scanned before. It fails in place of ending if the
// bytes differ, so nothing is stored under another content's digest.
func (c content) reread(compressed io.Reader) (io.ReadCloser, error) {
	plain, err := archive.DecompressStream(compressed)
	if err != nil {
		return nil, err
	}
	m := &meter{r: plain, max: c.size, digester: digest.SHA256.Digester()}
	return ioutils.NewReadCloserWrapper(readerFunc(func(p []byte) (int, error) {
		n, err := m.Read(p)
		if errors.Is(err, errTooLarge) || errors.Is(err, io.EOF) && m.content() != c {
			return 0, errChanged
		}
		return n, err
	}), plain.Close), nil
}

// meter hashes, counts and caps a stream.
type meter struct {
	r        io.Reader
	max      int64
	digester digest.Digester

	n     int64
	zeros int64 // how many of the last bytes were zero
	err   error // the stream's failure, which every later read repeats
}

func (m *meter) Read(p []byte) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	n, err := m.r.Read(p)
	if m.n += int64(n); m.n > m.max {
		n, err = 0, overBytes(m.max)
	}
	m.digester.Hash().Write(p[:n])
	data := len(bytes.TrimRight(p[:n], "\x00"))
	if data > 0 {
		m.zeros = 0
	}
	m.zeros += int64(n - data)
	if !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

func (m *meter) content() content {
	return content{digest: m.digester.Digest(), size: m.n}
}
