package expose

import (
	"fmt"
	"regexp"
	"strings"
)

// maxDomain leaves room for a dot and the longest alias in a name of 253 bytes.
const maxDomain = 253 - 64

var label = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?$`)

// ParseAlias checks that text is a DNS label, and returns it in lower case.
func ParseAlias(text string) (string, error) {
	if !label.MatchString(text) {
		return "", fmt.Errorf("%.80q is not a DNS label: use 1 to 63 letters, digits and hyphens, with no hyphen first or last", text)
	}
	return strings.ToLower(text), nil
}

// Domain is what follows the alias in a host name. It may be empty.
type Domain string

// ParseDomain reads a domain, with or without a dot at either end.
func ParseDomain(text string) (Domain, error) {
	if text == "" {
		return "", nil
	}
	name := strings.TrimPrefix(strings.TrimSuffix(text, "."), ".")
	for part := range strings.SplitSeq(name, ".") {
		if !label.MatchString(part) || len(name) > maxDomain {
			return "", fmt.Errorf("%.80q is not a domain such as sandbox.example.com, of at most %d bytes", text, maxDomain)
		}
	}
	return Domain(strings.ToLower(name)), nil
}

// Host returns the name under which an alias is served.
func (d Domain) Host(alias string) string {
	if d == "" {
		return alias
	}
	return alias + "." + string(d)
}

// alias finds the alias in a Host header, whatever its case and port.
func (d Domain) alias(header string) (string, bool) {
	host, _, _ := strings.Cut(strings.ToLower(header), ":")
	host = strings.TrimSuffix(host, ".")
	alias, _, _ := strings.Cut(host, ".")
	return alias, label.MatchString(alias) && host == d.Host(alias)
}
