//go:build integration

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

	"loombox/integration/harness"
	"loombox/integration/testnet"
)

const (
	clusterPort = "9000"
	// clusterName stands for a headless service, and is the name in selfSigned's certificate.
	clusterName = "builder-sidecar"
)

// A clusterNode is a supervisor in a network namespace of its own.
type clusterNode struct {
	*harness.Server
	name, workspaces string
	net              *testnet.Node
	config           harness.Config
}

// newCluster prepares the nodes n0, n1 and so on, with clusterName as their peers.
func newCluster(t *testing.T, count int, env ...string) (*testnet.Net, []*clusterNode) {
	t.Helper()
	lan, err := testnet.NewLAN(count)
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, lan.Hosts().Close()) })
	var nodes []*clusterNode
	for i, net := range lan.Nodes {
		n := &clusterNode{name: fmt.Sprint("n", i), workspaces: filepath.Join(t.TempDir(), "workspaces"), net: net}
		n.config = harness.Config{State: harness.State(t), Wrap: net.Wrap(), Env: append([]string{
			"SANDBOX_LISTEN_ADDR=:" + clusterPort, "SANDBOX_NODE_NAME=" + n.name, "SANDBOX_PEERS=" + clusterName,
			"SANDBOX_WORKSPACE_ROOT=" + n.workspaces,
		}, env...)}
		// Other tests borrow the folder, and one may have been killed.
		forget := func() { harness.Check(t, os.RemoveAll(filepath.Join(n.config.State, "nodes.json"))) }
		forget()
		t.Cleanup(forget)
		nodes = append(nodes, n)
	}
	publish(lan.Hosts(), nodes...)
	return lan.Hosts(), nodes
}

func publish(hosts *testnet.Net, nodes ...*clusterNode) {
	var addresses []string
	for _, n := range nodes {
		addresses = append(addresses, n.net.Addr)
	}
	hosts.Publish(clusterName, addresses...)
}

// start starts the node, or starts it again, with further settings.
func (n *clusterNode) start(t *testing.T, env ...string) {
	t.Helper()
	config := n.config
	config.Env = slices.Concat(config.Env, env)
	n.Server = harness.Launch(t, config)
	if !n.Listening() {
		t.Fatalf("%s did not start", n.name)
	}
	// The address in its log means something only in its namespace.
	addr, err := n.net.Forward(clusterPort)
	harness.Check(t, err)
	scheme, _, _ := strings.Cut(n.URL, ":")
	n.URL = scheme + "://" + addr
	n.Client.URL = n.URL + "/mcp"
	n.awaitStatus(t, http.StatusOK)
}

func (n *clusterNode) awaitStatus(t *testing.T, want int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("/readyz of %s gives %d", n.name, want), func() bool {
		status, _ := n.Get(t, "/readyz")
		return status == want
	})
}

func startAll(t *testing.T, nodes []*clusterNode, env ...string) {
	t.Helper()
	for _, n := range nodes {
		n.start(t, env...)
	}
}

// open returns the id of a new session, which ends with its node.
func (n *clusterNode) open(t *testing.T, a args) string {
	t.Helper()
	var opened harness.Session
	harness.Check(t, json.Unmarshal([]byte(harness.OK(t, n.Call(t, "sandbox_open", a))), &opened))
	return opened.ID
}

func (n *clusterNode) run(t *testing.T, id, command string) string {
	t.Helper()
	return strings.TrimSpace(harness.OK(t, n.Call(t, "sandbox_exec", args{"session_id": id, "command": command})))
}

func (n *clusterNode) close(t *testing.T, id string) {
	t.Helper()
	harness.Equal(t, "close", harness.OK(t, n.Call(t, "sandbox_close", args{"session_id": id})), "closed "+id)
}

// list returns how many sessions sandbox_list has, and the nodes that it misses.
func (n *clusterNode) list(t *testing.T) (sessions int, unanswered string) {
	t.Helper()
	var reply struct {
		Sessions   []harness.Listed
		Unanswered []string `json:"unanswered_nodes"`
	}
	harness.Check(t, json.Unmarshal([]byte(harness.OK(t, n.Call(t, "sandbox_list", args{}))), &reply))
	return len(reply.Sessions), strings.Join(reply.Unanswered, ",")
}

// with returns the node as a caller sees it who also sends a header.
func (n *clusterNode) with(name, value string) *clusterNode {
	view := *n
	view.Server = n.As(n.Client.With(name, value))
	return &view
}

func nodeOf(id string) string { return id[strings.LastIndex(id, "_")+1:] }

// holders names the nodes that have a workspace on disk.
func holders(t *testing.T, nodes []*clusterNode, workspace string) string {
	t.Helper()
	var names []string
	for _, n := range nodes {
		found, err := filepath.Glob(filepath.Join(n.workspaces, "*", workspace))
		harness.Check(t, err)
		if len(found) > 0 {
			names = append(names, n.name)
		}
	}
	return strings.Join(names, ",")
}
