//go:build integration

package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"loombox/integration/harness"
)

func assertTokens(t *testing.T, srv *harness.Server, want int, tokens ...string) {
	t.Helper()
	for _, token := range tokens {
		assertStatus(t, "the token "+token, asCaller(srv, token, "").Client, want)
	}
}

// hangUp sends SIGHUP and returns what the server logs about its tokens.
func hangUp(t *testing.T, srv *harness.Server) (logged string) {
	t.Helper()
	from := len(srv.Log())
	harness.Check(t, syscall.Kill(srv.PID(), syscall.SIGHUP))
	harness.Eventually(t, "the log tells of the reload", func() bool {
		logged = srv.Log()[from:]
		return strings.Contains(logged, "tokens")
	})
	return logged
}

func TestTenancyTokensFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	const carolToken = "carol-token-41d8c07b5a3e69f241d8c07b"
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(bobToken)))
	srv, _ := serveTokens(t, "\ufeffalice "+aliceToken+"\r\n\r\n# retired "+harness.Token+"\r\n \t\r\n"+
		"  bob\tsha256:"+digest+"  \r\ncarol   "+carolToken)
	assertTokens(t, srv, http.StatusOK, aliceToken, bobToken, carolToken)
	assertTokens(t, srv, http.StatusUnauthorized, "", "alice", harness.Token, digest, "sha256:"+digest)
}

func TestTenancyBadTokensFileStopsStartUp(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"no name":              bobToken,
		"a short digest":       "bob sha256:abcd",
		"one token, two names": "bob " + aliceToken,
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "tokens")
			harness.Check(t, os.WriteFile(path, []byte("alice "+aliceToken+"\n"+line+"\n"), 0o600))
			out, code := harness.Run(t, harness.Config{State: t.TempDir(), Env: []string{"SANDBOX_TOKENS_FILE=" + path}})
			harness.Equal(t, "the exit code", code, 1)
			harness.Mentions(t, out, "SANDBOX_TOKENS_FILE", "line 2")
			harness.Equal(t, "a token is in "+out, strings.Contains(out, aliceToken) || strings.Contains(out, bobToken), false)
		})
	}
}

func TestTenancyTokenNew(t *testing.T) {
	t.Parallel()
	srv, path := serveTokens(t, "# kept\nalice "+aliceToken) // no final newline
	tokenNew := func(name string) harness.Config {
		return harness.Config{State: t.TempDir(), Args: []string{"token", "new", name}, Env: []string{"SANDBOX_TOKENS_FILE=" + path}}
	}
	out, code := harness.Run(t, tokenNew("carol"))
	token := strings.TrimSpace(regexp.MustCompile(`(?m)^\S{26,}$`).FindString(out))
	if code != 0 || token == "" {
		t.Fatalf("got exit code %d, want a token on a line of its own:\n%s", code, out)
	}
	saved := installedText(t, path)
	harness.Mentions(t, saved, "# kept\n", fmt.Sprintf("\ncarol sha256:%x\n", sha256.Sum256([]byte(token))))
	harness.Equal(t, "the file holds the token", strings.Contains(saved, token), false)
	harness.Equal(t, "the file's mode", deployCommand(t, "stat", "-c", "%a", path), "600")

	assertRefusal(t, tokenNew("two words"), "name")
	harness.Equal(t, "the file after a refusal", installedText(t, path), saved)

	assertTokens(t, srv, http.StatusUnauthorized, token)
	hangUp(t, srv)
	assertTokens(t, srv, http.StatusOK, token, aliceToken)
}

func TestTenancyReloadAndRotation(t *testing.T) {
	t.Parallel()
	const rotated = "alice-token-rotated-93c5e1a70d4b2f68"
	srv, path := serveTokens(t, twoTokens, smallWorkspaces(t)...)
	alice := asCaller(srv, aliceToken, "acme")
	s := alice.Open(t, args{"workspace": "kept"})
	s.Write(t, "note", "from before")

	harness.Check(t, os.WriteFile(path, []byte("alice "+rotated+"\nbob sha256:oops\n"), 0o600))
	harness.Mentions(t, hangUp(t, srv), "line 2")
	harness.Check(t, os.Remove(path))
	harness.Mentions(t, hangUp(t, srv), "no such file")
	assertTokens(t, srv, http.StatusOK, aliceToken, bobToken)
	assertTokens(t, srv, http.StatusUnauthorized, rotated)

	harness.Check(t, os.WriteFile(path, []byte("alice "+rotated+"\n"), 0o600))
	hangUp(t, srv)
	assertTokens(t, srv, http.StatusUnauthorized, aliceToken, bobToken)
	alice.Client.Token = rotated
	harness.Equal(t, "the session after a rotation", s.Read(t, "note"), "from before")
	s.Close(t)
	harness.Equal(t, "the workspace after a rotation", alice.Open(t, args{"workspace": "kept"}).Read(t, "note"), "from before")
	for _, token := range []string{aliceToken, bobToken, rotated} {
		harness.Equal(t, "the log holds "+token, strings.Contains(srv.Log(), token), false)
	}
}

// `systemctl reload` sends it whatever the settings are.
func TestTenancyHangUpWithoutATokensFile(t *testing.T) {
	t.Parallel()
	srv := harness.Start(t)
	s := srv.Open(t, nil)
	harness.Check(t, syscall.Kill(srv.PID(), syscall.SIGHUP))
	harness.Equal(t, "the session", s.Run(t, "sleep 0.1; echo alive"), "alive")
}

// selfSigned returns the settings of a server with a new certificate for
// builder-sidecar, and a client that trusts it.
func selfSigned(t *testing.T) (cert, key string, trusting *http.Client) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	harness.Check(t, err)
	template := &x509.Certificate{DNSNames: []string{"builder-sidecar"}, NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	harness.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	harness.Check(t, err)
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		harness.Check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	parsed, err := x509.ParseCertificate(certDER)
	harness.Check(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(parsed)
	return "SANDBOX_TLS_CERT=" + save("CERTIFICATE", certDER), "SANDBOX_TLS_KEY=" + save("PRIVATE KEY", keyDER),
		&http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "builder-sidecar"}}}
}

func TestTenancyTLS(t *testing.T) {
	t.Parallel()
	cert, key, trusting := selfSigned(t)
	srv := harness.StartWith(t, harness.Config{Env: []string{cert, key}, HTTPS: trusting})
	runMainJob(t, srv)
	assertTokens(t, srv, http.StatusUnauthorized, "wrong")

	addr := strings.TrimPrefix(srv.URL, "https://")
	plain := srv.Client
	plain.URL, plain.HTTP = "http://"+addr+"/mcp", nil
	if _, err := plain.Call(t.Context(), "sandbox_list", args{}); err == nil {
		t.Error("a call in plain HTTP was served")
	}

	// The certificate does not name the address that the probe dials.
	_, port, err := net.SplitHostPort(addr)
	harness.Check(t, err)
	out, code := harness.Run(t, harness.Config{State: t.TempDir(), Args: []string{"health"}, Env: []string{cert, key, "SANDBOX_LISTEN_ADDR=:" + port}})
	harness.Equal(t, "health", fmt.Sprint(code, " ", out), "0 ready\n")

	_, otherKey, _ := selfSigned(t)
	assertRefusal(t, harness.Config{State: t.TempDir(), Env: []string{cert, otherKey}}, "SANDBOX_TLS_")
}
