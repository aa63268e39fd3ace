package toolbox

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const suite = "trixie" // Debian 13

var packages = []string{
	"python3", "python3-dev", "python3-pip", "python3-venv", "python-is-python3",
	"golang-go",
	"rustc", "cargo",
	"gcc", "g++", "libc6-dev", "clang", "make", "cmake", "pkg-config",
	"nodejs", "npm",
	"git", "gh", "curl", "wget", "rsync", "ca-certificates", "netbase",
	"jq", "sqlite3", "procps", "file", "patch", "unzip", "xz-utils",
}

// forgetHost empties the files that mmdebstrap copies from the build host.
const forgetHost = `for f in hostname resolv.conf; do rm -f "$1/etc/$f" && touch "$1/etc/$f" || exit; done`

// recipe returns the arguments of mmdebstrap that decide what the toolbox holds.
func recipe() []string {
	return []string{
		"--variant=minbase",
		"--include=" + strings.Join(packages, ","),
		"--dpkgopt=force-unsafe-io", // a failed build is thrown away whole
		"--dpkgopt=path-exclude=/usr/share/man/*",
		"--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*",
		"--dpkgopt=path-include=/usr/share/doc/*/copyright",
		"--customize-hook=" + forgetHost,
		suite,
	}
}

// Revision identifies the recipe, so that a release which changes it builds a new toolbox.
func Revision() string {
	sum := sha256.Sum256([]byte(strings.Join(recipe(), "\x00")))
	return hex.EncodeToString(sum[:6])
}
