package transport

import "testing"

func TestOnlyLoopbackMaySkipTLS(t *testing.T) {
	for domain, want := range map[string]bool{
		"localhost:5000": true, "127.0.0.1:5000": true, "127.8.8.8": true, "[::1]:5000": true,
		"localhost.example.com": false, "127.0.0.1.example.com:5000": false, "10.0.0.1:5000": false, "0.0.0.0:5000": false,
	} {
		if got := isLoopback(domain); got != want {
			t.Errorf("isLoopback(%q) = %v", domain, got)
		}
	}
}
