package toolbox

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxMirrorBytes = 8192
	publicMirror   = "http://deb.debian.org/debian"

	// apt runs outside the new root and can follow this link. The packages' scripts run inside.
	loginVariable = "LOOMBOX_APT_LOGIN"
	lendLogin     = `--setup-hook=ln -s "$` + loginVariable + `" "$1/etc/apt/auth.conf"`
)

// mirrorAddress has nothing that sources.list would read as a further field or a comment.
var mirrorAddress = regexp.MustCompile(`^https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?(/[\w./~%+-]*)?$`)

// mirror is an archive to install from. The zero value leaves the choice to mmdebstrap.
type mirror struct {
	url   string // without credentials, so it may be shown
	login string // a line of apt's auth.conf, or empty
}

// parseMirror never quotes its input: there is no telling where a mistyped URL has its password.
func parseMirror(text string) (mirror, error) {
	if text == "" {
		return mirror{}, nil
	}
	if len(text) > maxMirrorBytes {
		return mirror{}, fmt.Errorf("the mirror's URL is longer than %d bytes", maxMirrorBytes)
	}
	malformed := errors.New("the mirror must be http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with special characters percent-encoded")
	address, err := url.Parse(text)
	if err != nil {
		return mirror{}, malformed
	}
	user := address.User
	address.User = nil
	m := mirror{url: strings.TrimRight(address.String(), "/")}
	if !mirrorAddress.MatchString(m.url) {
		return mirror{}, malformed
	}
	if user == nil {
		return m, nil
	}
	password, _ := user.Password()
	for _, word := range []string{user.Username(), password} {
		if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || unicode.IsControl(r) }) {
			return mirror{}, errors.New("the mirror's login needs a user and a password, and apt allows no spaces or control characters in them")
		}
	}
	m.login = fmt.Sprintf("machine %s://%s login %s password %s\n", address.Scheme, address.Host, user.Username(), password)
	return m, nil
}

// forget returns the arguments of mmdebstrap that take every trace of the mirror out of the image.
func (m mirror) forget(suite string) []string {
	if m.url == "" {
		return nil
	}
	return []string{
		`--customize-hook=rm "$1/etc/apt/auth.conf"`,
		fmt.Sprintf(`--customize-hook=echo 'deb %s %s main' >"$1/etc/apt/sources.list"`, publicMirror, suite),
	}
}
