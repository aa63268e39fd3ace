//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"loombox/integration/client"
	"loombox/integration/harness"
)

func TestClusterPassesOpensOn(t *testing.T) {
	_, nodes := newCluster(t, 3, "SANDBOX_MAX_SESSIONS=1", "SANDBOX_ALLOW_ENV_INJECTION=1")
	startAll(t, nodes[1:])
	nodes[0].start(t, "SANDBOX_DRAIN_TIMEOUT=2m")
	entry := nodes[0].with("X-Loom-Root-Run", "r1").with("X-Loom-Sandbox-Env-Greeting", "hello")

	ids := map[string]string{}
	for range nodes {
		id := entry.open(t, args{"mem_mb": 256})
		ids[nodeOf(id)] = id
		harness.Equal(t, "the variable", entry.run(t, id, "echo $GREETING"), "hello")
	}
	harness.Equal(t, "nodes with a session", len(ids), 3)
	for _, a := range []args{{}, {"workspace": "new"}} {
		harness.Fails(t, entry.Call(t, "sandbox_open", a), "limit of 1 sessions", "no other node")
	}
	harness.Equal(t, "a refused workspace's holders", holders(t, nodes, "new"), "")

	entry.close(t, ids["n2"])
	harness.Fails(t, entry.Call(t, "sandbox_fork", args{"session_id": ids["n1"]}), "limit of 1 sessions")
	id := entry.open(t, args{"workspace": "new"})
	harness.Equal(t, "the node with room", nodeOf(id)+" "+holders(t, nodes, "new"), "n2 n2")
	entry.close(t, id)

	// A holder that is full is not passed over.
	nodes[2].with("X-Loom-Root-Run", "r1").open(t, args{})
	entry.close(t, ids["n1"])
	for _, n := range nodes {
		harness.Fails(t, n.Call(t, "sandbox_open", args{"workspace": "new"}), "on node n2", "limit of 1 sessions")
	}
	harness.Equal(t, "the holders", holders(t, nodes, "new"), "n2")

	harness.Check(t, syscall.Kill(entry.PID(), syscall.SIGTERM))
	entry.awaitStatus(t, http.StatusServiceUnavailable)
	far := nodes[1].Adopt(t, entry.Call(t, "sandbox_open", args{}))
	harness.Equal(t, "the node that is not draining", nodeOf(far.ID), "n1")
	harness.Equal(t, "a session on the draining node", nodes[1].run(t, ids["n0"], "echo alive"), "alive")

	// With its last session gone it stops, but not before the calls that it carries.
	carried := hold(t.Context(), t, entry.Client, far, 1)
	nodes[1].close(t, ids["n0"])
	harness.Eventually(t, "n0 has stopped listening", func() bool {
		_, unanswered := nodes[1].list(t)
		return unanswered == "n0"
	})
	far.Run(t, "sleep 2.5; touch release") // longer than a lone server waits
	harness.Equal(t, "the carried call", harness.OK(t, finished(t, carried)), "released")
	harness.Equal(t, "n0's exit code", entry.Wait(), 0)
	harness.Mentions(t, harness.OK(t, nodes[1].Call(t, "sandbox_close_run", args{"root_run_id": "r1"})), "closed 2 session(s)")
}

func TestClusterKeepsOneCopyOfAWorkspace(t *testing.T) {
	_, nodes := newCluster(t, 3)
	startAll(t, nodes)

	for round := range 5 {
		name := fmt.Sprint("race", round)
		results, errs := make([]client.Result, 2*len(nodes)), make([]error, 2*len(nodes))
		var opening sync.WaitGroup
		for i := range results {
			n := nodes[i/2]
			if i%2 == round%2 {
				n = n.with("X-Loombox-Node", n.name) // as if it were forwarded
			}
			opening.Go(func() { results[i], errs[i] = n.Client.Call(t.Context(), "sandbox_open", args{"workspace": name}) })
		}
		opening.Wait()
		var winners []string
		for i, result := range results {
			if harness.Check(t, errs[i]); !result.IsError {
				winners = append(winners, nodeOf(nodes[0].Adopt(t, result).ID))
			} else if !strings.Contains(result.Text, "is in use") && !strings.Contains(result.Text, "is on node") {
				t.Errorf("a loser was told: %s", result.Text)
			}
		}
		harness.Equal(t, "winners", len(winners), 1)
		harness.Equal(t, "holders", holders(t, nodes, name), strings.Join(winners, ","))
	}

	project := args{"workspace": "project"}
	for i, n := range nodes {
		id := n.open(t, project)
		harness.Equal(t, "its node", nodeOf(id), "n0")
		harness.Equal(t, "its lines", n.run(t, id, "echo >>log; wc -l <log"), fmt.Sprint(i+1))
		n.close(t, id)
	}
	harness.Fails(t, nodes[1].with("X-Loombox-Node", "n1").Call(t, "sandbox_open", project), "is on node n0")
	harness.Equal(t, "holders", holders(t, nodes, "project"), "n0")

	found, err := filepath.Glob(filepath.Join(nodes[0].workspaces, "*", "project"))
	harness.Check(t, err)
	harness.Check(t, os.MkdirAll(strings.Replace(found[0], nodes[0].workspaces, nodes[2].workspaces, 1), 0o700))
	for _, n := range nodes {
		harness.Fails(t, n.Call(t, "sandbox_open", project), "several nodes (n0, n2)")
	}
	harness.Equal(t, "another tenant's", nodeOf(nodes[1].with("X-Loom-Tenant", "other").open(t, project)), "n1")
}

func TestClusterWithANodeKilled(t *testing.T) {
	hosts, nodes := newCluster(t, 3)
	startAll(t, nodes)
	asker, survivor, victim := nodes[0], nodes[1], nodes[2]
	alive := survivor.with("X-Loom-Root-Run", "r1").open(t, args{"workspace": "alive"})
	doomed := victim.Open(t, args{"workspace": "kept"})
	doomed.Write(t, "note", "precious")
	inFlight := hold(t.Context(), t, asker.Client, doomed, 1)

	victim.Kill(t)
	harness.Fails(t, finished(t, inFlight), "node n2 did not answer", "may or may not")
	assertMissed := func(when string) {
		t.Log(when)
		for _, tool := range []string{"sandbox_touch", "sandbox_close"} {
			harness.Fails(t, asker.Call(t, tool, args{"session_id": doomed.ID}), "node n2 did not answer")
		}
		transferTo(t, io.Discard, asker.Server, http.StatusBadGateway, http.MethodGet, doomed.ID+"/files/note", nil)
		for _, name := range []string{"kept", "new"} {
			harness.Fails(t, asker.Call(t, "sandbox_open", args{"workspace": name}), "did not answer (n2)")
		}
		harness.Equal(t, "holders", holders(t, nodes, "kept")+holders(t, nodes, "new"), "n2")
		harness.Equal(t, "the survivor", asker.run(t, alive, "echo yes"), "yes")
	}
	assertListed := func() {
		sessions, unanswered := asker.list(t)
		harness.Equal(t, "the list", fmt.Sprint(sessions, " ", unanswered), "1 n2")
	}
	assertListed()
	assertMissed("while DNS still has it")

	restart := func(env ...string) {
		asker.Stop(t)
		survivor.Stop(t)
		startAll(t, nodes[:2], env...)
	}
	publish(hosts, asker, survivor)
	restart()
	alive = survivor.with("X-Loom-Root-Run", "r1").open(t, args{"workspace": "alive"})
	assertListed()
	assertMissed("once it has left DNS, and the others have restarted")

	asker.Stop(t)
	harness.Check(t, os.Remove(filepath.Join(asker.State, "nodes.json")))
	asker.start(t)
	assertListed()
	assertMissed("when only the survivor remembers it")

	harness.Equal(t, "close_run", harness.OK(t, survivor.Call(t, "sandbox_close_run", args{"root_run_id": "r1"})),
		"closed 1 session(s) for run r1\n[node(s) n2 did not answer; sessions there may still be open]")
	harness.Equal(t, "a living node's workspace", nodeOf(asker.open(t, args{"workspace": "alive"})), "n1")

	publish(hosts, nodes...)
	victim.start(t)
	harness.Equal(t, "the workspace after its node's return", asker.run(t, asker.open(t, args{"workspace": "kept"}), "cat note"), "precious")

	victim.Stop(t)
	publish(hosts, asker, survivor)
	restart("SANDBOX_RETIRED_NODES=n2")
	assertRetired := func() {
		_, unanswered := asker.list(t)
		harness.Equal(t, "unanswered after its retirement", unanswered, "")
	}
	assertRetired()
	harness.Mentions(t, harness.OK(t, asker.Call(t, "sandbox_close", args{"session_id": doomed.ID})), "no such session")
	harness.Equal(t, "a new workspace", nodeOf(asker.open(t, args{"workspace": "new"})), "n0")
	restart()
	assertRetired()
}

func TestClusterFindsWhatANodeHadBeforeItJoined(t *testing.T) {
	t.Parallel()
	_, nodes := newCluster(t, 2, "SANDBOX_LIVE_RESTORE=1")
	asker, veteran := nodes[0], nodes[1]
	veteran.start(t, "SANDBOX_PEERS", "SANDBOX_NODE_NAME")
	nameless := veteran.open(t, args{"workspace": "old"})
	veteran.Kill(t)
	veteran.start(t, "SANDBOX_PEERS", "SANDBOX_NODE_NAME=former")
	misnamed := veteran.open(t, args{})
	veteran.Kill(t)

	asker.start(t)
	harness.Fails(t, asker.Call(t, "sandbox_close", args{"session_id": nameless}), "may be on a node that did not answer")
	veteran.start(t)
	for _, id := range []string{nameless, misnamed} {
		harness.Equal(t, "on its node", veteran.run(t, id, "echo kept | tee note"), "kept")
		transferTo(t, io.Discard, asker.Server, http.StatusOK, http.MethodGet, id+"/files/note", nil)
		harness.Fails(t, asker.with("X-Loom-Tenant", "other").Call(t, "sandbox_touch", args{"session_id": id}))
		asker.close(t, id)
	}
	harness.Mentions(t, harness.OK(t, asker.Call(t, "sandbox_close", args{"session_id": nameless})), "no such session")

	veteran.Stop(t)
	veteran.start(t, "SANDBOX_WORKSPACE_ROOT")
	harness.Fails(t, asker.Call(t, "sandbox_open", args{"workspace": "old"}), "without SANDBOX_WORKSPACE_ROOT (n1)")
	harness.Equal(t, "holders", holders(t, nodes, "old"), "n1")
}

func TestClusterWithANodeUnplugged(t *testing.T) {
	t.Parallel()
	_, nodes := newCluster(t, 2)
	startAll(t, nodes)
	asker, lost := nodes[0], nodes[1]
	id := lost.open(t, args{})
	harness.Equal(t, "before", asker.run(t, id, "echo here"), "here")

	harness.Check(t, lost.net.Unplug())
	_, unanswered := asker.list(t)
	harness.Equal(t, "unanswered", unanswered, "n1")
	harness.Equal(t, "an open", nodeOf(asker.open(t, args{})), "n0")
	harness.Fails(t, asker.Call(t, "sandbox_close", args{"session_id": id}), "node n1 did not answer", "nothing was done")
}
