//go:build integration && kube

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"loombox/integration/harness"
)

const manifests = "../deploy/kubernetes"

type kubeProbe struct{ HTTPGet struct{ Path string } }

type kubePod struct {
	TerminationGracePeriodSeconds int
	Containers                    []struct {
		Env []struct {
			Name, Value string
			ValueFrom   struct{ FieldRef struct{ FieldPath string } }
		}
		Ports                                       []struct{ ContainerPort int }
		VolumeMounts                                []struct{ MountPath string }
		StartupProbe, ReadinessProbe, LivenessProbe kubeProbe
	}
}

func TestKubeManifests(t *testing.T) {
	k := startAPIServer(t)
	applied := k.must(t, "", "apply", "--kustomize", manifests, "--validate=strict", "--warnings-as-errors")
	harness.Mentions(t, applied, "statefulset.apps/loombox created", "service/loombox created", "service/loombox-peers created",
		"networkpolicy.networking.k8s.io/loombox created", "poddisruptionbudget.policy/loombox created")
	get := func(object, path string) string { return k.must(t, "", "get", object, "--output=jsonpath={"+path+"}") }

	t.Run("broken controls", func(t *testing.T) {
		rendered := k.must(t, "", "kustomize", manifests)
		for _, c := range []struct{ good, bad, refusal string }{
			{"publishNotReadyAddresses:", "publishUnreadyAddresses:", "unknown field"},
			{"readinessProbe:", "readyProbe:", "unknown field"},
			{"169.254.0.0/16", "169.254.0.0/33", "invalid value"},
		} {
			out, err := k.kubectl(t, strings.Replace(rendered, c.good, c.bad, 1), "apply", "--filename=-", "--validate=strict", "--dry-run=server")
			harness.Equal(t, c.bad+" is refused", err != nil, true)
			harness.Mentions(t, out, c.refusal, strings.TrimSuffix(c.bad, ":"))
		}
	})

	// No controller runs, so make the pod that one would, and see what selects it.
	t.Run("pod", func(t *testing.T) {
		var spec map[string]json.RawMessage
		var volumes []args
		harness.Check(t, json.Unmarshal([]byte(get("statefulset/loombox", ".spec.template.spec")), &spec))
		harness.Check(t, json.Unmarshal(spec["volumes"], &volumes))
		for claim := range strings.FieldsSeq(get("statefulset/loombox", ".spec.volumeClaimTemplates[*].metadata.name")) {
			volumes = append(volumes, args{"name": claim, "persistentVolumeClaim": args{"claimName": claim + "-loombox-0"}})
		}
		spec["volumes"] = *recast[json.RawMessage](t, volumes)
		labels := get("statefulset/loombox", ".spec.template.metadata.labels")
		pod := recast[json.RawMessage](t, args{"apiVersion": "v1", "kind": "Pod", "spec": spec,
			"metadata": args{"name": "loombox-0", "labels": json.RawMessage(labels)}})
		k.must(t, "", "create", "serviceaccount", "default")
		k.must(t, string(*pod), "create", "--filename=-", "--validate=strict", "--warnings-as-errors")
		for object, path := range map[string]string{
			"service/loombox": ".spec.selector", "service/loombox-peers": ".spec.selector",
			"networkpolicy/loombox": ".spec.podSelector.matchLabels", "poddisruptionbudget/loombox": ".spec.selector.matchLabels",
		} {
			harness.Equal(t, "the selector of "+object, get(object, path), labels)
		}
	})

	t.Run("settings", func(t *testing.T) {
		var pod kubePod
		harness.Check(t, json.Unmarshal([]byte(get("statefulset/loombox", ".spec.template.spec")), &pod))
		service := get("statefulset/loombox", ".spec.serviceName")
		harness.Equal(t, "its service", get("service/"+service, ".spec['clusterIP','publishNotReadyAddresses']"), "None true")
		testPodSettings(t, pod, service+".loombox.svc.cluster.local")
	})
}

// testPodSettings runs two supervisors with a pod's environment and probes.
func testPodSettings(t *testing.T, pod kubePod, headless string) {
	container := pod.Containers[0]
	harness.Equal(t, "the port", fmt.Sprint(container.Ports[0].ContainerPort), clusterPort)
	hosts, nodes := newCluster(t, 2)
	hosts.Publish(headless, nodes[0].net.Addr, nodes[1].net.Addr)
	for i, n := range nodes {
		fields, root := map[string]string{"metadata.name": fmt.Sprint("loombox-", i), "metadata.namespace": "loombox"}, t.TempDir()
		n.config.Env = []string{"SANDBOX_LISTEN_ADDR", "SANDBOX_AUTH_TOKEN"}
		n.config.State = filepath.Join(root, "var/lib/loombox")
		for _, mount := range container.VolumeMounts {
			harness.Check(t, os.MkdirAll(filepath.Join(root, mount.MountPath), 0o700))
			harness.Check(t, os.Chmod(filepath.Join(root, mount.MountPath), 0o777)) // as a provisioner may
		}
		var references []string
		for _, variable := range container.Env {
			value := strings.NewReplacer(references...).Replace(variable.Value) + fields[variable.ValueFrom.FieldRef.FieldPath]
			references = append(references, "$("+variable.Name+")", value)
			if filepath.IsAbs(value) {
				mounted := slices.ContainsFunc(container.VolumeMounts, func(m struct{ MountPath string }) bool { return strings.HasPrefix(value, m.MountPath+"/") })
				harness.Equal(t, value+" is on a volume", mounted, true)
				value = filepath.Join(root, value)
			}
			switch variable.Name {
			case "SANDBOX_STATE_DIR":
				n.config.State = value
			case "SANDBOX_AUTH_TOKEN_FILE":
				harness.Check(t, os.WriteFile(value, []byte(harness.Token), 0o400))
			case "SANDBOX_DRAIN_TIMEOUT":
				drain, err := time.ParseDuration(value)
				harness.Check(t, err)
				harness.Equal(t, "the grace covers the drain and a forwarded call", drain+5*time.Minute < time.Duration(pod.TerminationGracePeriodSeconds)*time.Second, true)
			}
			n.config.Env = append(n.config.Env, variable.Name+"="+value)
		}
		n.start(t)
		n.Client.Token = harness.Token
		if strings.Contains(n.Log(), "is ignored") {
			t.Error("a setting is ignored")
		}
		for _, probe := range []kubeProbe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
			status, _ := n.Get(t, probe.HTTPGet.Path)
			harness.Equal(t, "the probe of "+probe.HTTPGet.Path, status, http.StatusOK)
		}
	}
	s := nodes[0].Adopt(t, nodes[1].Call(t, "sandbox_open", args{"workspace": "project"}))
	harness.Equal(t, "the session's node", nodeOf(s.ID), "loombox-1")
	harness.Equal(t, "a forwarded call", s.Run(t, "echo hello"), "hello")
}
