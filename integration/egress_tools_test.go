//go:build integration

package integration

import (
	"archive/zip"
	"bytes"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"testing"

	"loombox/integration/harness"
	"loombox/integration/testnet"
)

// gitServer serves /git/project, whose README says "cloned", by the smart protocol.
func gitServer(t *testing.T) http.Handler {
	git, err := exec.LookPath("git")
	harness.Check(t, err)
	root := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `git init -q project && cd project && echo cloned >README &&
		git add README && git -c user.name=Test -c user.email=test@example.com commit -qm first`)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make a repository: %v\n%s", err, out)
	}
	return &cgi.Handler{Path: git, Root: "/git", Dir: root, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
}

// answerWheel is a Python package whose answer.value is 42.
func answerWheel(t *testing.T) string {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"answer.py":                     "value = 42\n",
		"answer-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n",
		"answer-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"answer-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		harness.Check(t, err)
		_, err = io.WriteString(file, content)
		harness.Check(t, err)
	}
	harness.Check(t, archive.Close())
	return wheel.String()
}

func TestEgressTools(t *testing.T) {
	t.Parallel()
	const site, wheel = "https://" + listedName, "/answer-1.0-py3-none-any.whl"
	mux := http.NewServeMux()
	mux.Handle("/git/", gitServer(t))
	for path, body := range map[string]string{
		"/simple/answer/": `<!DOCTYPE html><a href="` + wheel + `">answer</a>`,
		wheel:             answerWheel(t),
		"/greeting":       "fetched",
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	n := newEgressNet(t)
	l, err := n.Listen(testnet.HostA, "443")
	harness.Check(t, err)
	web := &httptest.Server{Listener: l, Config: &http.Server{Handler: mux}}
	web.StartTLS() // its certificate is for *.example.com
	t.Cleanup(web.Close)

	// The sealed network has no mirror, so the toolbox is built outside it.
	builder := harness.StartToolbox(t)
	builder.Stop(t)
	s := openEgress(t, n.start(t, builder.State, "SANDBOX_IMAGE", "SANDBOX_EGRESS_ALLOW=*.example.com"))
	s.Write(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))

	for _, tool := range []struct{ name, command, want string }{
		{"git", "GIT_SSL_CAINFO=/work/ca.pem git clone -q " + site + "/git/project && cat project/README", "cloned"},
		{"pip", "pip install -q --disable-pip-version-check --cert ca.pem --target lib --index-url " + site + "/simple answer" +
			" && cd lib && python3 -c 'import answer; print(answer.value)'", "42"},
		{"node", `NODE_EXTRA_CA_CERTS=ca.pem node --no-warnings -e 'fetch("` + site + `/greeting").then(r => r.text()).then(console.log)'`, "fetched"},
	} {
		t.Run(tool.name, func(t *testing.T) { harness.Equal(t, "the output", s.Run(t, tool.command), tool.want) })
	}
}
