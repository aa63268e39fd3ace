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

// limits cap one tar. The cap on bytes holds for the decompressed stream and for the sum
// of the files' sizes, which sparse files can make the larger.
type limits struct {
	bytes   int64
	entries int
}

var importLimits = limits{bytes: 32 << 30, entries: 2_000_000}

// endMarker is the length of the run of zeros that ends a tar.
const endMarker = 1024

var (
	errEmpty     = errors.New("the archive is empty")
	errNotTar    = errors.New("not a tar archive (plain, gzip, bzip2, xz or zstd)")
	errDamaged   = errors.New("the archive is truncated or corrupt")
	errTooLarge  = errors.New("the archive is over the limit")
	errEscapes   = errors.New("the archive points outside its root")
	errNotRootfs = errors.New("not a root file system: the archive has neither bin nor usr at its top")
	errChanged   = errors.New("the file changed while it was being imported")
)

// content identifies a tar, whatever it was compressed with.
type content struct {
	digest digest.Digest
	size   int64
}

// scan checks that a possibly compressed stream is a whole rootfs tar within lim.
func scan(compressed io.Reader, lim limits) (content, error) {
	plain, err := archive.DecompressStream(compressed)
	if err != nil {
		return content{}, fmt.Errorf("%w: %w", errDamaged, err)
	}
	defer plain.Close()
	m := &meter{r: plain, max: lim.bytes, digester: digest.SHA256.Digester()}
	if err := checkEntries(m, lim); err != nil {
		return content{}, err
	}
	// The padding is part of the digest, and a compressor's checksum comes after it.
	if _, err := io.Copy(io.Discard, m); err != nil {
		return content{}, damaged(err)
	}
	return m.content(), nil
}

func checkEntries(m *meter, lim limits) error {
	var (
		tr      = tar.NewReader(m)
		entries int
		total   int64
		rootfs  bool
	)
	for {
		before := m.n
		h, err := tr.Next()
		switch {
		case errors.Is(err, io.EOF) && entries == 0:
			return errEmpty
		case errors.Is(err, io.EOF) && (m.n-before < endMarker || m.zeros < endMarker):
			// archive/tar takes a cut between two entries for the end.
			return fmt.Errorf("%w: its end marker is missing", errDamaged)
		case errors.Is(err, io.EOF) && !rootfs:
			return errNotRootfs
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && entries == 0 && m.err == nil:
			return errNotTar
		case err != nil:
			return damaged(err)
		}
		if entries++; entries > lim.entries {
			return fmt.Errorf("%w of %d entries", errTooLarge, lim.entries)
		}
		if h.Size > lim.bytes-total {
			return overBytes(lim.bytes)
		}
		total += max(h.Size, 0)
		if climbs(h.Name) || h.Typeflag == tar.TypeLink && climbs(h.Linkname) {
			return fmt.Errorf("%w: entry %.200q", errEscapes, h.Name)
		}
		top, _, _ := strings.Cut(path.Clean("/" + h.Name)[1:], "/")
		rootfs = rootfs || top == "bin" || top == "usr"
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
