//go:build integration

package integration

import (
	"archive/tar"
	"bytes"
	"runtime"
	"slices"
	"testing"

	"loombox/integration/harness"
)

func TestImageArchivesHonourLayersWhiteoutsAndEnv(t *testing.T) {
	t.Parallel()
	img := newLayeredImage(t, runtime.GOARCH,
		busyboxTar(t, tarFile("a/gone", ""), tarFile("a/kept", "old"), tarFile("b/hidden", ""), tarFile("c/deep/file", "")),
		packTar(t),
		packTar(t, tarFile("a/.wh.gone", ""), tarFile("a/kept", "new"), tarFile("b/.wh..wh..opq", ""), tarFile("b/fresh", ""), tarFile(".wh.c", "")),
		packTar(t, tarFile("opt/bin/greet", "#!/bin/sh\necho $GREETING")))
	for name, data := range map[string][]byte{
		"OCI of two platforms": ociArchiveOf(t, foreignImage(t), img),
		"OCI in gzip":          gzipTar(t, ociArchiveOf(t, img)),
		"Docker":               dockerArchiveOf(t, img),
		"Docker in gzip":       gzipTar(t, dockerArchiveOf(t, img)),
	} {
		t.Run(name, func(t *testing.T) {
			h := newImageHost(t)
			s := harness.StartWith(t, h.with(t, data)).Open(t, nil)
			got := s.Run(t, "echo /a/* /b/* $(cat /a/kept) $(greet); test ! -e /c && test ! -e /a/gone && test ! -e /bin/bash")
			harness.Equal(t, "the root", got, "/a/kept /b/fresh new hello")
			harness.Mentions(t, h.run(t, "import", h.tar), img.id())
			harness.Equal(t, "list", h.listing(t), img.id()+" true [localhost/saved:1]")
		})
	}
}

func TestImageImportThatFailsLeavesTheStoreAsItWas(t *testing.T) {
	t.Parallel()
	h, good := newImageHost(t), versionedImage(t, "one")
	h.with(t, ociArchiveOf(t, good))
	h.run(t, "import", h.tar, "kept")
	listing, onDisk := h.listing(t), h.onDisk(t)

	// The layer in the middle is new and sound, so it is unpacked before the fault shows.
	under := func(top tarEntry) layeredImage {
		return newLayeredImage(t, runtime.GOARCH, good.layers[0], packTar(t, tarFile("sound", "")), packTar(t, top))
	}
	marked := under(tarFile("file", "original-bytes"))
	edit := func(data []byte) []byte {
		return bytes.Replace(data, []byte("original-bytes"), []byte("tampered-bytes"), 1)
	}
	var huge bytes.Buffer
	harness.Check(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 33 << 30}))
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"edited OCI layer":    {edit(ociArchiveOf(t, marked)), "corrupt"},
		"edited Docker layer": {edit(dockerArchiveOf(t, marked)), "corrupt"},
		"truncated":           {ociArchiveOf(t, marked)[:9000], "truncated"},
		"climbing layer":      {ociArchiveOf(t, under(tarFile("../x", ""))), "outside its root"},
		"fails to unpack":     {ociArchiveOf(t, under(tarLink(tar.TypeLink, "link", "absent"))), "layer 3 of 3: unpack"},
		"huge layer":          {ociArchiveOf(t, newLayeredImage(t, runtime.GOARCH, good.layers[0], huge.Bytes())), "limit of 32GiB"},
		"too many layers":     {ociArchiveOf(t, newLayeredImage(t, runtime.GOARCH, slices.Repeat([][]byte{packTar(t)}, 129)...)), "129 layers"},
		"two images":          {ociArchiveOf(t, good, marked), "2 images"},
		"foreign OCI":         {ociArchiveOf(t, foreignImage(t)), "linux/s390x"},
		"foreign Docker":      {dockerArchiveOf(t, foreignImage(t)), "linux/s390x"},
	} {
		t.Run(name, func(t *testing.T) {
			h.with(t, c.data)
			refuseImage(t, h.command("import", h.tar, "kept"), c.want)
			harness.Equal(t, "layers", h.onDisk(t), onDisk)
			harness.Equal(t, "list", h.listing(t), listing)
		})
	}
}

func TestImageInUseCannotBeRemoved(t *testing.T) {
	t.Parallel()
	h, used := newImageHost(t), versionedImage(t, "used")
	h.with(t, ociArchiveOf(t, versionedImage(t, "idle")))
	h.run(t, "import", h.tar, "localhost/idle")
	h.with(t, ociArchiveOf(t, used))
	h.run(t, "import", h.tar, "localhost/used")
	h.run(t, "import", h.tar, "localhost/alias")

	server := harness.StartWith(t, h.serving("localhost/used"))
	refuseImage(t, h.command("rm", "localhost/used"), "in use")
	refuseImage(t, h.command("rm", used.id()[:12]), "in use")
	h.run(t, "rm", "localhost/idle") // which shares the base layer
	harness.Equal(t, "version", server.Open(t, nil).Run(t, "cat /version"), "used")
	server.Kill(t)

	h.run(t, "rm", "localhost/used")
	harness.Mentions(t, h.run(t, "list"), used.id()[:12], "localhost/alias:latest")
	version, _ := imageVersion(t, h.serving(used.id()[:12]))
	harness.Equal(t, "version by id", version, "used")
	h.run(t, "rm", "localhost/alias")
	harness.Equal(t, "list", h.run(t, "list", "--json"), "[]\n")
	harness.Equal(t, "layers", h.onDisk(t), "")
	refuseImage(t, h.command("rm", "localhost/alias"), "not in the store")
	refuseImage(t, h.serving(used.id()), "not in the store")
	refuseImage(t, h.serving("localhost/used"), "loombox image import")
	refuseImage(t, h.serving("team/tools"), "not in the store")
}

func TestImageProgressIsBarsOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	h := newImageHost(t)
	h.with(t, ociArchiveOf(t, versionedImage(t, "one")))
	harness.Mentions(t, h.run(t, "import", h.tar), "\nunpacking layer 2 of 2 (2.048kB)\n")

	h.with(t, ociArchiveOf(t, versionedImage(t, "two")))
	out, code := harness.Run(t, harness.Config{
		State: h.state, Env: []string{"LOOMBOX=" + harness.Binary(), "FILE=" + h.tar, "SHELL=/bin/sh"},
		Binary: "script", Args: []string{"-qec", `stty cols 100 rows 24; "$LOOMBOX" image import "$FILE"`, "/dev/null"},
	})
	harness.Equal(t, "exit code", code, 0)
	harness.Mentions(t, out, "unpacking layer 2 of 2", "=====] 2.0 KB / 2.0 KB")
}
