package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/alecthomas/kong"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"loombox/mcp/tokens"
)

// A checker parses settings and keeps the first mistake, under the setting's name.
type checker struct{ err error }

func (c *checker) check(name string, err error) {
	if c.err == nil && err != nil {
		c.err = fmt.Errorf("%s%s: %w", envPrefix, name, err)
	}
}

func (c *checker) expect(ok bool, name, value, want string) {
	if !ok {
		c.check(name, fmt.Errorf("%.80q is not %s", value, want))
	}
}

func (c *checker) integer(name, value string, least, most int) int {
	n, err := strconv.Atoi(strings.TrimSpace(value))
	c.expect(err == nil && least <= n && n <= most, name, value, fmt.Sprintf("a whole number from %d to %d", least, most))
	return n
}

func (c *checker) number(name, value string, least, most float64) float64 {
	n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	c.expect(err == nil && least <= n && n <= most, name, value, fmt.Sprintf("a number from %g to %g", least, most))
	return n
}

func (c *checker) duration(name, value string) time.Duration {
	d, err := time.ParseDuration(strings.TrimSpace(value))
	c.expect(err == nil && d >= time.Millisecond, name, value, "a duration of at least 1ms with its unit, such as 90s, 15m or 1h")
	return d
}

func (c *checker) boolean(name, value string) bool {
	word := strings.ToLower(strings.TrimSpace(value))
	on := slices.Contains([]string{"1", "true", "t", "yes", "y", "on"}, word)
	off := slices.Contains([]string{"", "0", "false", "f", "no", "n", "off"}, word)
	c.expect(on || off, name, value, "one of 1, true, yes, on, 0, false, no, off")
	return on
}

func (c *checker) address(name, value string) {
	_, port, err := net.SplitHostPort(strings.TrimSpace(value))
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	c.expect(err == nil, name, value, "an address such as :9000 or 127.0.0.1:9000")
}

// origins returns a list of origins in the form in which browsers send them.
func (c *checker) origins(name, value string) []string {
	var origins []string
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		origin := strings.ToLower(strings.TrimSuffix(item, "/"))
		u, err := url.Parse(origin)
		ok := err == nil && u.Host != "" && origin == u.Scheme+"://"+u.Host && !strings.Contains(origin, "*")
		c.expect(ok, name, item, "an origin such as https://app.example.com, with no path or wildcard")
		if ok && ((u.Scheme == "http" && u.Port() == "80") || (u.Scheme == "https" && u.Port() == "443")) {
			origin = strings.TrimSuffix(origin, ":"+u.Port())
		}
		origins = append(origins, origin)
	}
	return origins
}

// A toggle is a flag that needs no value, kept as text for checker.boolean.
type toggle string

var _ kong.BoolMapperValue = (*toggle)(nil)

func (*toggle) IsBool() bool { return true }

func (t *toggle) Decode(ctx *kong.DecodeContext) error {
	*t = "true"
	if ctx.Scan.Peek().Type == kong.FlagValueToken {
		*t = toggle(fmt.Sprint(ctx.Scan.Pop().Value))
	}
	return nil
}

// readToken reads a file as editors save it, with any byte-order mark and line end.
func readToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text := transform.NewReader(file, textunicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, 2*tokens.MaxBytes))
	if err != nil {
		return "", err
	}
	return cleanToken(string(data))
}

// cleanToken refuses what no client could send. Its errors never quote the token.
func cleanToken(text string) (string, error) {
	token := strings.TrimSpace(text)
	switch {
	case token == "":
		return "", errors.New("the token is empty")
	case len(token) > tokens.MaxBytes:
		return "", fmt.Errorf("the token is longer than %d bytes", tokens.MaxBytes)
	case strings.ContainsFunc(token, unicode.IsControl):
		return "", errors.New("the token must be one line, with no control characters")
	}
	return token, nil
}
