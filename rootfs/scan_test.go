package rootfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"go.podman.io/storage/pkg/archive"
	"pgregory.net/rapid"
)

// A fixed seed keeps the properties repeatable; -rapid.seed overrides it.
func init() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}

func file(name string, size int64) tar.Header {
	return tar.Header{Name: name, Size: size, Mode: 0o644}
}

func makeTar(t rapid.TB, headers ...tar.Header) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, h := range headers {
		if err := w.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write(make([]byte, h.Size)); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func compress(t *testing.T, data []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	w, err := archive.CompressStream(&buf, archive.Gzip)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write(data); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func TestScanIgnoresCompression(t *testing.T) {
	plain := makeTar(t, file("./bin/sh", 700))
	want := content{digest: digest.FromBytes(plain), size: int64(len(plain))}
	for _, data := range [][]byte{plain, compress(t, plain)} {
		if got, err := scan(bytes.NewReader(data), importLimits); got.content != want || err != nil {
			t.Errorf("scan = %v, %v; want %v", got, err, want)
		}
	}
}

func TestScanNamesTheFault(t *testing.T) {
	sh := file("bin/sh", 10)
	badChecksum := compress(t, makeTar(t, sh))
	badChecksum[len(badChecksum)-8]++
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"absolute name":    {makeTar(t, file("/usr/bin/sh", 1)), nil},
		"dots in a name":   {makeTar(t, sh, file("..a/b/../c", 1)), nil},
		"no bytes":         {nil, errEmpty},
		"no entries":       {makeTar(t), errEmpty},
		"short text":       {[]byte("hello\n"), errNotTar},
		"long text":        {bytes.Repeat([]byte("hello\n"), 500), errNotTar},
		"compressed text":  {compress(t, []byte("hello\n")), errNotTar},
		"bad checksum":     {badChecksum, errDamaged},
		"image archive":    {makeTar(t, file("manifest.json", 2), file("blobs/sha256/00", 9)), nil},
		"wrapping folder":  {makeTar(t, file("rootfs/bin/sh", 1)), errNotImage},
		"climbing name":    {makeTar(t, sh, file("bin/../../x", 1)), errEscapes},
		"climbing link":    {makeTar(t, sh, tar.Header{Typeflag: tar.TypeLink, Name: "x", Linkname: "../x"}), errEscapes},
		"compression bomb": {compress(t, makeTar(t, file("bin/sh", 2<<20))), errTooLarge},
		"endless padding":  {append(makeTar(t, sh), make([]byte, 2<<20)...), errTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := scan(bytes.NewReader(c.data), limits{bytes: 1 << 20, entries: 10}); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

// randomTar has long names too, which take an extra header.
func randomTar(t *rapid.T) (data []byte, entries int) {
	headers := make([]tar.Header, rapid.IntRange(1, 5).Draw(t, "entries"))
	for i := range headers {
		name := fmt.Sprint("bin/", i, strings.Repeat("x", rapid.IntRange(0, 200).Draw(t, "name")))
		headers[i] = file(name, rapid.Int64Range(0, 2048).Draw(t, "size"))
	}
	return makeTar(t, headers...), len(headers)
}

func TestScanRefusesEveryTruncation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, _ := randomTar(t)
		cuts := []int{rapid.IntRange(0, len(data)-1).Draw(t, "cut")}
		for cut := 0; cut < len(data); cut += 512 {
			cuts = append(cuts, cut)
		}
		for _, cut := range cuts {
			if _, err := scan(bytes.NewReader(data[:cut]), importLimits); err == nil {
				t.Fatalf("accepted %d of %d bytes", cut, len(data))
			}
		}
	})
}

func TestScanLimitsAreExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, entries := randomTar(t)
		size := int64(len(data))
		for lim, want := range map[limits]error{
			{size, entries}:     nil,
			{size - 1, entries}: errTooLarge,
			{size, entries - 1}: errTooLarge,
		} {
			if _, err := scan(bytes.NewReader(data), lim); !errors.Is(err, want) {
				t.Fatalf("with %+v: got %v, want %v", lim, err, want)
			}
		}
	})
}

func TestRereadNoticesAChange(t *testing.T) {
	data := makeTar(t, file("bin/a", 600))
	scanned, err := scan(bytes.NewReader(data), importLimits)
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"same":    {data, nil},
		"edited":  {makeTar(t, file("bin/b", 600)), errChanged},
		"longer":  {makeTar(t, file("bin/a", 6000)), errChanged},
		"shorter": {data[:512], errChanged},
	} {
		r, err := scanned.reread(bytes.NewReader(c.data))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(r); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		r.Close()
	}
}

func TestLayersShareTheLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, entries := randomTar(t)
		layer, err := scanLayer(bytes.NewReader(data), importLimits)
		if err != nil {
			t.Fatal(err)
		}
		size := int64(len(data))
		for lim, want := range map[limits]error{
			{2 * size, 2 * entries}:   nil,
			{2*size - 1, 2 * entries}: errTooLarge,
			{2 * size, 2*entries - 1}: errTooLarge,
		} {
			used := layer.used
			if err := used.add(layer.used, lim); !errors.Is(err, want) {
				t.Fatalf("with %+v: got %v, want %v", lim, err, want)
			}
		}
	})
}
