package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

const (
	maxEntries = 4096
	maxName    = 253
	maxLabel   = 63
)

// A Policy says what sessions may reach. It never changes, so gateways can share one.
type Policy struct {
	narrowed bool     // there is a list
	names    []string // each allows itself
	suffixes []string // ".example.org" allows every name below example.org
	prefixes []netip.Prefix
}

// ParsePolicy reads a comma-separated list of domains, *.domains, CIDRs and addresses.
// The empty string allows every public address.
func ParsePolicy(allow string) (*Policy, error) {
	if allow == "" {
		return &Policy{}, nil
	}
	entries := strings.FieldsFunc(allow, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) })
	if len(entries) == 0 {
		return nil, errors.New("the list has no entries: leave it empty to allow every public address")
	}
	if len(entries) > maxEntries {
		return nil, fmt.Errorf("the list has %d entries, and the limit is %d", len(entries), maxEntries)
	}
	p := &Policy{narrowed: true}
	for _, entry := range entries {
		if err := p.add(entry); err != nil {
			return nil, fmt.Errorf("entry %.300q: %w", entry, err)
		}
	}
	return p, nil
}

func (p *Policy) add(entry string) error {
	if a, err := netip.ParseAddr(entry); err == nil && a.Zone() == "" {
		return p.addPrefix(netip.PrefixFrom(a, a.BitLen()))
	}
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		return p.addPrefix(prefix)
	}
	domain, wild := strings.CutPrefix(entry, "*.")
	name, ok := canonical(domain)
	switch {
	case !ok:
		return errors.New("want a domain (example.org), a wildcard (*.example.org) or a CIDR (10.1.2.0/24), in ASCII, with no scheme, port or path")
	case wild:
		p.suffixes = append(p.suffixes, "."+name)
	default:
		p.names = append(p.names, name)
	}
	return nil
}

func (p *Policy) addPrefix(prefix netip.Prefix) error {
	if prefix.Addr().Is4In6() {
		return errors.New("write an IPv4 address in its own form")
	}
	if prefix != prefix.Masked() {
		return fmt.Errorf("bits are set beyond the mask: write %s for the network or %s for the host", prefix.Masked(), prefix.Addr())
	}
	if b := classify(prefix.Addr()); b.class == forbidden && (prefix.IsSingleIP() || b.covers(prefix)) {
		return fmt.Errorf("it is %s, which no list can open", b.what)
	}
	p.prefixes = append(p.prefixes, prefix)
	return nil
}

// canonical returns a host name in lower case without its final dot, or false if s is not one.
// What passes is safe to show and to log.
func canonical(s string) (string, bool) {
	s = strings.TrimSuffix(s, ".")
	if len(s) > maxName {
		return "", false
	}
	const digits, others = "0123456789", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	var last string
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > maxLabel || strings.Trim(label, digits+others) != "" {
			return "", false
		}
		last = label
	}
	if strings.Trim(last, digits) == "" { // a mistyped address
		return "", false
	}
	return strings.ToLower(s), true
}

// allowsName reports whether a canonical name may be resolved.
func (p *Policy) allowsName(name string) bool {
	return !p.narrowed || slices.Contains(p.names, name) ||
		slices.ContainsFunc(p.suffixes, func(s string) bool { return strings.HasSuffix(name, s) })
}

const unlisted = "not on this server's allow-list"

// objection says what is wrong with a plain address, completing "it is ...", or returns "".
// named tells that an allowed name resolved to it; host holds the host's own addresses.
func (p *Policy) objection(a netip.Addr, named bool, host []netip.Addr) string {
	b := classify(a)
	if b.class == forbidden {
		return b.what
	}
	if slices.Contains(host, a) {
		return "an address of the server itself"
	}
	// Only a CIDR within a private range opens it, so that 0.0.0.0/0 does not open the LAN.
	listed := slices.ContainsFunc(p.prefixes, func(l netip.Prefix) bool {
		return l.Contains(a) && (b.class == public || b.covers(l))
	})
	switch {
	case listed:
		return ""
	case b.class == private:
		return b.what
	case p.narrowed && !named:
		return unlisted
	}
	return ""
}
