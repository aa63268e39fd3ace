package spec

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestSecurityPolicyNamesRealTests(t *testing.T) {
	repo := os.DirFS("..")
	declaration := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(\w+ \*testing\.[TF]\)`)
	declared := map[string]bool{}
	err := fs.WalkDir(repo, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(repo, path)
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			declared[match[1]] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	policy, err := fs.ReadFile(repo, "SECURITY.md")
	if err != nil {
		t.Fatal(err)
	}
	named := regexp.MustCompile(`\b(?:Test|Fuzz)[A-Z]\w*`).FindAllString(string(policy), -1)
	if len(named) == 0 {
		t.Error("SECURITY.md names no test")
	}
	for _, name := range named {
		if !declared[name] {
			t.Errorf("SECURITY.md names %s, which does not exist", name)
		}
	}
}
