package spec

import (
	"slices"
	"strings"
)

// defaultEnv holds what an image may replace.
var defaultEnv = []string{
	"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	"LANG=C.UTF-8",
}

// fixedEnv points every tool at a writable place. Caches go under /work, in a
// hidden folder that `go test ./...` and its like pass over. Settings go to
// /tmp, so that /work is still empty for `git clone URL .` after `git config`.
var fixedEnv = []string{
	"HOME=" + WorkDir,
	"TMPDIR=/tmp",
	"XDG_CACHE_HOME=" + WorkDir + "/.cache",
	"GOCACHE=" + WorkDir + "/.cache/go-build",
	"GOPATH=" + WorkDir + "/.cache/go",
	"GOMODCACHE=" + WorkDir + "/.cache/go/pkg/mod",
	"CARGO_HOME=" + WorkDir + "/.cache/cargo",
	"npm_config_cache=" + WorkDir + "/.cache/npm",
	"PIP_CACHE_DIR=" + WorkDir + "/.cache/pip",
	"XDG_CONFIG_HOME=/tmp/.config",
	"XDG_DATA_HOME=/tmp/.local/share",
	"XDG_STATE_HOME=/tmp/.local/state",
	"GIT_CONFIG_GLOBAL=/tmp/.gitconfig",
	"npm_config_userconfig=/tmp/.npmrc",
}

// Env returns the environment of a sandbox's commands, given the image's own
// and the name and shell of the user's account.
func Env(image []string, account, shell string) []string {
	return MergeEnv(defaultEnv, image, fixedEnv, []string{"USER=" + account, "LOGNAME=" + account, "SHELL=" + shell})
}

// ReservedEnv reports whether callers may not set a variable: it is one that
// the sandbox depends on, steers the loader, or may hold loomcycle's secrets.
func ReservedEnv(name string) bool {
	isFixed := func(entry string) bool { return strings.HasPrefix(strings.ToUpper(entry), strings.ToUpper(name)+"=") }
	return name == "PATH" || name == "PG_DSN" || strings.HasPrefix(name, "LD_") || strings.HasPrefix(name, "LOOMCYCLE_") ||
		slices.ContainsFunc(fixedEnv, isFixed)
}

// MergeEnv joins lists of NAME=value. The last value of each name wins.
func MergeEnv(lists ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		if i, seen := index[name]; seen {
			merged[i] = entry
			continue
		}
		index[name] = len(merged)
		merged = append(merged, entry)
	}
	return merged
}
