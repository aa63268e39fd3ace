package remote

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestUnpackStaysInside(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o6777} }
	link := func(kind byte, to string) tar.Header { return tar.Header{Name: "l", Typeflag: kind, Linkname: to} }
	for name, c := range map[string]struct {
		entries []tar.Header
		refused bool
	}{
		"dots":                  {[]tar.Header{file("../kept")}, true},
		"through a link out":    {[]tar.Header{link(tar.TypeSymlink, ".."), file("l/kept")}, false},
		"through a link within": {[]tar.Header{link(tar.TypeSymlink, "."), file("l/kept")}, true},
		"hard link":             {[]tar.Header{link(tar.TypeLink, "kept")}, true},
		"over a link":           {[]tar.Header{link(tar.TypeSymlink, "../kept"), file("l")}, false},
		"device and setuid":     {[]tar.Header{{Name: "d", Typeflag: tar.TypeFifo}, {Name: "c", Typeflag: tar.TypeChar}, file("a/b")}, false},
	} {
		t.Run(name, func(t *testing.T) {
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			outer := t.TempDir()
			inner := filepath.Join(outer, "in")
			check(os.Mkdir(inner, 0o755))
			kept := []string{filepath.Join(outer, "kept"), filepath.Join(inner, "kept")}
			for _, name := range kept {
				check(os.WriteFile(name, []byte("kept"), 0o600))
			}
			var data bytes.Buffer
			archive := tar.NewWriter(&data)
			for _, h := range c.entries {
				check(archive.WriteHeader(&h))
			}
			check(archive.Close())
			if err := unpack(&data, inner); (err != nil) != c.refused {
				t.Errorf("error = %v, want refused = %v", err, c.refused)
			}
			for _, name := range kept {
				if text, _ := os.ReadFile(name); string(text) != "kept" {
					t.Errorf("%s was changed", name)
				}
			}
			check(filepath.Walk(inner, func(name string, info fs.FileInfo, err error) error {
				if err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice|fs.ModeNamedPipe) != 0 {
					t.Errorf("%s has mode %v", name, info.Mode())
				}
				return err
			}))
		})
	}
}

func TestLinksThatLeadOut(t *testing.T) {
	for target, want := range map[string]bool{
		"c": false, "../c": false, "./../c/d": false, "..c": false, "..": false,
		"/etc": true, "../../c": true, "link/..": true, "../link/../c": true,
	} {
		if got := leadsOut("a/b", target); got != want {
			t.Errorf("a/b -> %s: %v, want %v", target, got, want)
		}
	}
}
