package export

import (
	"archive/tar"
	"context"
	_ "crypto/sha256" // for digest
	"io"
	"os"
	"path"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

func blobPath(d digest.Digest) string {
	return path.Join(oci.ImageBlobsDir, d.Algorithm().String(), d.Encoded())
}

const tarBlock = 512

// layout writes a tar in one pass. An entry's header, which needs its size and digest, is
// filled in after its content. The first error sticks, and finish returns it.
type layout struct {
	ctx  context.Context
	file *os.File
	end  int64
	err  error
}

func (l *layout) Write(p []byte) (int, error) {
	if l.ctx.Err() != nil {
		return 0, context.Cause(l.ctx)
	}
	n, err := l.file.WriteAt(p, l.end)
	l.end += int64(n)
	return n, err
}

func (l *layout) blob(mediaType string, content func(io.Writer) error) oci.Descriptor {
	sum, size := l.entry(content, blobPath)
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: size}
}

func (l *layout) named(name string, content func(io.Writer) error) {
	l.entry(content, func(digest.Digest) string { return name })
}

func (l *layout) entry(content func(io.Writer) error, name func(digest.Digest) string) (digest.Digest, int64) {
	header, sum := l.end, digest.SHA256.Digester()
	l.end += tarBlock
	if l.err == nil {
		l.err = content(io.MultiWriter(l, sum.Hash()))
	}
	size := l.end - header - tarBlock
	l.end += -size & (tarBlock - 1)
	if l.err == nil {
		// In the GNU format, any size fits one block.
		l.err = tar.NewWriter(io.NewOffsetWriter(l.file, header)).WriteHeader(
			&tar.Header{Name: name(sum.Digest()), Size: size, Mode: 0o644, Format: tar.FormatGNU})
	}
	return sum.Digest(), size
}

func (l *layout) finish() error {
	if l.err != nil {
		return l.err
	}
	return tar.NewWriter(l).Close()
}
