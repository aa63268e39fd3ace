//go:build integration

package integration

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"loombox/integration/harness"
)

// tarEntry is a header with its file's content.
type tarEntry struct {
	tar.Header
	body string
}

func tarFile(name, body string) tarEntry {
	return tarEntry{tar.Header{Name: name, Mode: 0o755, Size: int64(len(body))}, body}
}

func tarLink(kind byte, name, target string) tarEntry {
	return tarEntry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

// busyboxTar returns the smallest rootfs that runs commands, with more entries after it.
func busyboxTar(t *testing.T, more ...tarEntry) []byte {
	t.Helper()
	path, err := exec.LookPath("busybox")
	harness.Check(t, err)
	busybox, err := os.ReadFile(path)
	harness.Check(t, err)
	entries := []tarEntry{
		tarFile("bin/busybox", string(busybox)),
		tarLink(tar.TypeSymlink, "bin/sh", "busybox"),
		tarLink(tar.TypeSymlink, "bin/cat", "busybox"),
	}
	return packTar(t, append(entries, more...)...)
}

func gzipTar(t *testing.T, data []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := gzip.NewWriter(&buf)
	_, err := w.Write(data)
	harness.Check(t, err)
	harness.Check(t, w.Close())
	return buf.Bytes()
}

// imageHost is a new state folder and the one path from which it is given images.
type imageHost struct{ state, tar string }

func newImageHost(t *testing.T) imageHost {
	dir := t.TempDir()
	return imageHost{state: filepath.Join(dir, "state"), tar: filepath.Join(dir, "image.tar")}
}

// with overwrites the tar in place, and returns the settings that serve it.
func (h imageHost) with(t *testing.T, data []byte) harness.Config {
	t.Helper()
	harness.Check(t, os.WriteFile(h.tar, data, 0o600))
	return harness.Config{State: h.state, Env: []string{"SANDBOX_IMAGE=" + h.tar}}
}

// unpacked lists the store's copies of busybox, finished or not. A file written again has a new ctime.
func (h imageHost) unpacked(t *testing.T) string {
	t.Helper()
	lines := slices.Collect(strings.Lines(describeTree(t, filepath.Join(h.state, "images"))))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, "/bin/busybox ") }), "")
}

// describeTree has a line for each file, which any change to that file changes.
func describeTree(t *testing.T, root string) string {
	t.Helper()
	var out strings.Builder
	harness.Check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			st := info.Sys().(*syscall.Stat_t)
			fmt.Fprintln(&out, path, info.Mode(), st.Ino, st.Nlink, st.Size, st.Ctim.Nano())
		}
		return err
	}))
	return out.String()
}

// imageVersion starts a server, reads /version in a session, and stops the server.
func imageVersion(t *testing.T, c harness.Config) (version, log string) {
	t.Helper()
	server := harness.StartWith(t, c)
	defer server.Stop(t)
	session := server.Open(t, nil)
	defer session.Close(t)
	return session.Run(t, "cat /version"), server.Log()
}

func refuseImage(t *testing.T, c harness.Config, words ...string) {
	t.Helper()
	out, code := harness.Run(t, c)
	if code == 0 {
		t.Error("the server exited with 0")
	}
	harness.Mentions(t, out, words...)
}

func TestImageIsUnpackedOnce(t *testing.T) {
	h, data := newImageHost(t), busyboxTar(t, tarFile("version", "one"))
	c := h.with(t, data)
	_, log := imageVersion(t, c)
	harness.Mentions(t, log, "unpacking")
	first := h.unpacked(t)
	harness.Equal(t, "layers", strings.Count(first, "\n"), 1)

	again := func(what string, c harness.Config) {
		version, log := imageVersion(t, c)
		harness.Equal(t, "version of "+what, version, "one")
		harness.Equal(t, "unpacking "+what, strings.Contains(log, "unpacking"), false)
		harness.Equal(t, "store after "+what, h.unpacked(t), first)
	}
	again("the same file", c)
	again("the same content compressed", h.with(t, gzipTar(t, data)))
}

func TestImageChangedUnderTheSameName(t *testing.T) {
	h := newImageHost(t)
	for _, want := range []string{"one", "two", "one"} {
		c := h.with(t, busyboxTar(t, tarFile("version", want)))
		// Not even the size or mtime gives the change away.
		harness.Check(t, syscall.Utimes(h.tar, make([]syscall.Timeval, 2)))
		got, _ := imageVersion(t, c)
		harness.Equal(t, "version", got, want)
	}
}

func TestImageThatIsBrokenLeavesTheStoreAsItWas(t *testing.T) {
	h, good := newImageHost(t), busyboxTar(t, tarFile("version", "one"))
	imageVersion(t, h.with(t, good))
	before := h.unpacked(t)

	zipped := gzipTar(t, good)
	zipped[len(zipped)/2]++
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":               {nil, "is empty"},
		"text":                {[]byte("<html>404</html>"), "not a tar"},
		"cut in a file":       {good[:len(good)/2], "truncated"},
		"cut between entries": {good[:len(good)-1024], "truncated"},
		"corrupt gzip":        {zipped, "corrupt"},
		"fails half unpacked": {busyboxTar(t, tarLink(tar.TypeLink, "link", "absent")), "unpacking failed"},
	} {
		t.Run(name, func(t *testing.T) {
			refuseImage(t, h.with(t, c.data), h.tar, c.want)
			harness.Equal(t, "store", h.unpacked(t), before)
		})
	}
	version, _ := imageVersion(t, h.with(t, good))
	harness.Equal(t, "version", version, "one")
}

func TestImageImportKilledIsClearedAtTheNextStart(t *testing.T) {
	h := newImageHost(t)
	// So many files take long enough to unpack that the kill lands among them.
	var many []tarEntry
	for i := range 50_000 {
		many = append(many, tarFile(fmt.Sprint("many/", i), ""))
	}
	server := harness.Launch(t, h.with(t, busyboxTar(t, many...)))
	harness.Eventually(t, "unpacking has begun", func() bool {
		found, _ := filepath.Glob(h.state + "/images/storage/overlay/tempdirs/*/*/many") // the pattern is well formed
		return len(found) > 0
	})
	server.Kill(t)

	version, _ := imageVersion(t, h.with(t, busyboxTar(t, tarFile("version", "one"))))
	harness.Equal(t, "version", version, "one")
	harness.Equal(t, "layers", strings.Count(h.unpacked(t), "\n"), 1)
}

func TestImageEntriesCannotLeaveTheImage(t *testing.T) {
	outside := t.TempDir()
	canary := filepath.Join(outside, "canary")
	harness.Check(t, os.WriteFile(canary, []byte("host"), 0o600))
	before := describeTree(t, outside)
	up := strings.Repeat("../", 20)

	for name, c := range map[string]struct {
		entries []tarEntry
		refusal string // if empty, the file must land inside the image
	}{
		"absolute name":      {entries: []tarEntry{tarFile(canary, "image")}},
		"absolute symlink":   {entries: []tarEntry{tarLink(tar.TypeSymlink, "out", outside), tarFile("out/canary", "image")}},
		"climbing symlink":   {entries: []tarEntry{tarLink(tar.TypeSymlink, "out", up+outside), tarFile("out/canary", "image")}},
		"climbing name":      {[]tarEntry{tarFile(up+canary, "image")}, "outside its root"},
		"climbing hard link": {[]tarEntry{tarLink(tar.TypeLink, "link", up+canary)}, "outside its root"},
		"absolute hard link": {[]tarEntry{tarLink(tar.TypeLink, "link", canary)}, "no such file"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newImageHost(t)
			config := h.with(t, busyboxTar(t, c.entries...))
			if c.refusal != "" {
				refuseImage(t, config, c.refusal)
			} else {
				harness.StartWith(t, config).Stop(t)
				// A session's own /tmp would hide the file, so look in the layer.
				found, err := filepath.Glob(h.state + "/images/storage/overlay/*/diff" + canary)
				harness.Check(t, err)
				harness.Equal(t, "copies inside the image", len(found), 1)
			}
			harness.Equal(t, "the folder outside", describeTree(t, outside), before)
		})
	}
}
