package rootfs

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
)

func TestStoreKey(t *testing.T) {
	sum := "sha256:" + strings.Repeat("ab", 32)
	for given, want := range map[string]string{
		"busybox":                     "docker.io/library/busybox:latest",
		"docker://example.com/a/b:1":  "example.com/a/b:1",
		"example.com:5000/a:1@" + sum: "example.com:5000/a@" + sum,
		"0123456789ab":                "0123456789ab",
		"cafe":                        "docker.io/library/cafe:latest",
		sum:                           strings.Repeat("ab", 32),
	} {
		if got, err := storeKey(given); got != want || err != nil {
			t.Errorf("storeKey(%q) = %q, %v; want %q", given, got, err, want)
		}
	}
}

func TestChosenNamesCannotPoseAsContent(t *testing.T) {
	for _, name := range []string{"box@sha256:" + strings.Repeat("ab", 32), "0123456789ab", "Upper Case"} {
		if tags, err := parseTags(name); err == nil {
			t.Errorf("%q became %q", name, tags)
		}
	}
}

func TestMissingPathIsNoReference(t *testing.T) {
	for source, want := range map[string]error{
		"/absent": fs.ErrNotExist, "./absent": fs.ErrNotExist, "absent.tar": fs.ErrNotExist, "a/absent.tar.gz": fs.ErrNotExist,
		"": nil, "busybox": nil, "example.com/a:1": nil, "0123456789ab": nil,
	} {
		if err := CheckSource(source); !errors.Is(err, want) {
			t.Errorf("CheckSource(%q) = %v, want %v", source, err, want)
		}
	}
}
