//go:build integration

package integration

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"loombox/integration/harness"
)

const (
	registryUser     = "puller"
	registryPassword = "registry-password"
	registryBcrypt   = "$2b$04$w8nxdfLLtzvjMcoXbjt9Ke6Zp3npDoBfa772nxQKAJtggturep2h."
)

// testRegistry is a real registry on loopback, with basic authentication and the one repository "box".
type testRegistry struct{ host, dir string }

func startRegistry(t *testing.T) testRegistry {
	t.Helper()
	r := testRegistry{dir: t.TempDir()}
	config := fmt.Sprintf(`{version: 0.1, http: {addr: "127.0.0.1:0"}, storage: {filesystem: {rootdirectory: %q}},
  auth: {htpasswd: {realm: test, path: %q}}}`, r.dir, r.dir+"/htpasswd")
	harness.Check(t, os.WriteFile(r.dir+"/config.yml", []byte(config), 0o600))
	harness.Check(t, os.WriteFile(r.dir+"/htpasswd", []byte(registryUser+":"+registryBcrypt+"\n"), 0o600))
	log, err := os.Create(r.dir + "/log")
	harness.Check(t, err)
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), "docker-registry", "serve", r.dir+"/config.yml")
	cmd.Stderr = log
	harness.Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	listening := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)"`)
	harness.Eventually(t, "the registry listens", func() bool {
		text, err := os.ReadFile(log.Name())
		harness.Check(t, err)
		if match := listening.FindSubmatch(text); match != nil {
			r.host = string(match[1])
		}
		return r.host != ""
	})
	return r
}

// send returns the Location of the reply.
func (r testRegistry) send(t *testing.T, method, target, mediaType string, body []byte) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, target, bytes.NewReader(body))
	harness.Check(t, err)
	req.SetBasicAuth(registryUser, registryPassword)
	req.Header.Set("Content-Type", mediaType)
	resp, err := http.DefaultClient.Do(req)
	harness.Check(t, err)
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %s %s (%v)", method, target, resp.Status, text, err)
	}
	return resp.Header.Get("Location")
}

// push tags one image, or an index of several, and returns the reference.
func (r testRegistry) push(t *testing.T, tag string, images ...layeredImage) string {
	t.Helper()
	base := "http://" + r.host + "/v2/box/"
	for _, img := range images {
		for _, blob := range img.blobs() {
			upload := r.send(t, http.MethodPost, base+"blobs/uploads/", "", nil)
			r.send(t, http.MethodPut, upload+"&digest="+digest.FromBytes(blob).String(), "application/octet-stream", blob)
		}
		r.send(t, http.MethodPut, base+"manifests/"+tag, oci.MediaTypeImageManifest, img.manifest)
	}
	if len(images) > 1 {
		r.send(t, http.MethodPut, base+"manifests/"+tag, oci.MediaTypeImageIndex, imageIndex(t, images...))
	}
	return r.host + "/box:" + tag
}

// stallingAt returns a way to the registry on which one blob never arrives.
func (r testRegistry) stallingAt(t *testing.T, blob []byte) testRegistry {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, digest.FromBytes(blob).Encoded()) {
			<-req.Context().Done()
			return
		}
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	return testRegistry{host: server.Listener.Addr().String(), dir: r.dir}
}

func (r testRegistry) blobFile(blob []byte) string {
	hex := digest.FromBytes(blob).Encoded()
	return filepath.Join(r.dir, "docker/registry/v2/blobs/sha256", hex[:2], hex, "data")
}

func (r testRegistry) authFile(t *testing.T, password string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	auth := base64.StdEncoding.EncodeToString([]byte(registryUser + ":" + password))
	harness.Check(t, os.WriteFile(path, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, r.host, auth), 0o600))
	return path
}

func TestImagePull(t *testing.T) {
	t.Parallel()
	r := startRegistry(t)
	auth := r.authFile(t, registryPassword)
	one, two := versionedImage(t, "one"), versionedImage(t, "two")

	t.Run("a tag is pulled once until it is refreshed", func(t *testing.T) {
		h, ref := newImageHost(t), r.push(t, "moving", one)
		version, _ := imageVersion(t, h.serving(ref, "REGISTRY_AUTH_FILE="+auth))
		harness.Equal(t, "at the first start", version, "one")
		r.push(t, "moving", two)
		version, _ = imageVersion(t, h.serving(ref))
		harness.Equal(t, "at the second start", version, "one")
		out := h.run(t, "pull", "--authfile", auth, ref)
		harness.Mentions(t, out, "fetching layer 2", two.id())
		harness.Equal(t, "the shared layer was fetched", strings.Contains(out, "layer 1"), false)
		version, _ = imageVersion(t, h.serving(ref))
		harness.Equal(t, "after a pull", version, "two")
	})

	t.Run("a digest outranks a tag", func(t *testing.T) {
		r.push(t, "pinned", one)
		h, pin := newImageHost(t), "@"+digest.FromBytes(one.manifest).String()
		h.run(t, "pull", "--authfile", auth, r.push(t, "pinned", two)+pin)
		harness.Equal(t, "list", h.listing(t), one.id()+" false ["+r.host+"/box"+pin+"]")
	})

	t.Run("platforms", func(t *testing.T) {
		h, foreign := newImageHost(t), foreignImage(t)
		harness.Mentions(t, h.run(t, "pull", "--authfile", auth, r.push(t, "multi", foreign, one)), one.id())
		refuseImage(t, h.command("pull", "--authfile", auth, r.push(t, "foreign", foreign)), "wrong architecture", "linux/s390x")
		others := r.push(t, "others", foreign, newLayeredImage(t, "ppc64le", foreign.layers...))
		refuseImage(t, h.command("pull", "--authfile", auth, others), "wrong architecture", "linux/s390x, linux/ppc64le")
	})

	t.Run("credentials", func(t *testing.T) {
		h, ref := newImageHost(t), r.push(t, "private", one)
		refuseImage(t, h.command("pull", ref), "authentication required")
		refuseImage(t, h.command("pull", "--authfile", r.authFile(t, "wrong"), ref), "authentication required")
		refuseImage(t, h.command("pull", "--authfile", auth+".absent", ref), "no such file")
		refuseImage(t, h.command("pull", "--authfile", auth, ref+"-absent"), "manifest unknown")
		version, _ := imageVersion(t, h.serving(ref, "DOCKER_CONFIG="+filepath.Dir(auth)))
		harness.Equal(t, "with Docker's own file", version, "one")
	})

	t.Run("a corrupt layer", func(t *testing.T) {
		h, img := newImageHost(t), versionedImage(t, "sound")
		ref := r.push(t, "corrupt", img)
		harness.Check(t, os.WriteFile(r.blobFile(img.layers[1]), packTar(t, tarFile("version", "other")), 0o600))
		refuseImage(t, h.command("pull", "--authfile", auth, ref), "layer 2 of 2", "corrupt")
		harness.Equal(t, "layers", h.onDisk(t), "")
	})

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			h, img := newImageHost(t), versionedImage(t, signal.String())
			r.push(t, signal.String(), img)
			slow := r.stallingAt(t, img.layers[1])
			pull := harness.Launch(t, h.command("pull", "--authfile", slow.authFile(t, registryPassword), slow.host+"/box:"+signal.String()))
			harness.Eventually(t, "the base is unpacked", func() bool { return strings.Contains(pull.Log(), "fetching layer 2") })
			harness.Check(t, syscall.Kill(pull.PID(), signal))
			harness.Equal(t, "success", pull.Wait() == 0, false)
			harness.Equal(t, "list", h.listing(t), "")
			harness.Equal(t, "layers", h.onDisk(t), "")
		})
	}
}
