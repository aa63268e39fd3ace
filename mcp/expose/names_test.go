package expose

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAHostLeadsBackToItsAlias(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		alias, err := ParseAlias(rapid.StringMatching(`[a-zA-Z0-9]([a-z-]{0,61}[A-Z0-9])?`).Draw(t, "alias"))
		if err != nil {
			t.Fatal(err)
		}
		domain, err := ParseDomain(rapid.SampledFrom([]string{"", "localhost", ".Box.Example."}).Draw(t, "domain"))
		if err != nil {
			t.Fatal(err)
		}
		host := domain.Host(alias)
		if got, ok := domain.alias(strings.ToUpper(host) + ":80"); !ok || got != alias {
			t.Fatalf("%s gave %q", host, got)
		}
		for _, other := range []string{"x." + host, host + ".x", "." + host, "[::1]:80"} {
			if got, ok := domain.alias(other); ok {
				t.Fatalf("%s gave %q", other, got)
			}
		}
	})
}

func TestBadAliases(t *testing.T) {
	for _, text := range []string{"", "-a", "a-", "a.b", "a_b", "a\n", "\u212A", strings.Repeat("a", 64)} {
		if _, err := ParseAlias(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}
