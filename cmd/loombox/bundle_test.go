package main

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// bundleURL parses a layer and returns the URL that loomcycle would call.
func bundleURL(t rapid.TB, layer string) string {
	t.Helper()
	var parsed struct {
		Servers map[string]struct{ URL string } `yaml:"mcp_servers"`
	}
	if err := yaml.Unmarshal([]byte(layer), &parsed); err != nil {
		t.Fatalf("the layer is not YAML: %v", err)
	}
	return parsed.Servers["sandbox"].URL
}

func TestBundleURL(t *testing.T) {
	for address, want := range map[string]string{
		"http://builder-sidecar:9000/mcp": "http://builder-sidecar:9000/mcp",
		"http://box:9000":                 "http://box:9000/mcp",
		"https://box/":                    "https://box/mcp",
		"http://[::1]:65535":              "http://[::1]:65535/mcp",
		"https://proxy/a%24b/mcp":         "https://proxy/a%24b/mcp",
	} {
		layer, err := bundle(address)
		if err != nil {
			t.Errorf("%s: %v", address, err)
		} else if got := bundleURL(t, layer); got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func TestBundleRefusesBadURLs(t *testing.T) {
	for address, want := range map[string]string{
		"":                             "http://HOST",
		"box:9000":                     "http://HOST",
		"ftp://box/mcp":                "http://HOST",
		"http://:9000/mcp":             "http://HOST",
		"http://box/mcp\nagents: {}":   "http://HOST",
		"http://me:secret@box:x/":      "http://HOST",
		"http://me:secret@box/mcp":     "LOOMCYCLE_SANDBOX_TOKEN",
		"http://box/mcp?token=secret":  "query",
		"http://box/mcp#":              "fragment",
		"http://box/${LOOMCYCLE_NAME}": "%24",
		"http://box/a b":               "encoded",
		"http://box/\u2028":            "encoded",
		"http://box/\xff":              "encoded",
		"http://box:0":                 "port",
		"http://box:65536":             "port",

		"http://box/" + strings.Repeat("a", maxBundleURL): "2048",
	} {
		_, err := bundle(address)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40q: got %v, want an error with %q and no secret", address, err, want)
		}
	}
}

func TestBundleKeepsTheURLAsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		address := "http://box/" + rapid.StringMatching("[!\"&->@-~]{1,40}").Draw(t, "path")
		layer, err := bundle(address)
		if err != nil {
			t.Fatal(err)
		}
		if got := bundleURL(t, layer); got != address {
			t.Fatalf("got %q, want %q", got, address)
		}
	})
}
