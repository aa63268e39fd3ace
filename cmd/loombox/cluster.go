package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"loombox/mcp/cluster"
)

// clusterFlags say which other servers share the work.
type clusterFlags struct {
	NodeName     string `env:"SANDBOX_NODE_NAME" placeholder:"NAME" help:"This server's name among its peers, which its sessions' ids carry. With peers, the default is the host name's first label."`
	Peers        string `env:"SANDBOX_PEERS" placeholder:"HOST[:PORT],..." help:"The servers to forward calls to: a DNS name for all of them, or a list."`
	PeersCA      string `env:"SANDBOX_PEERS_CA" name:"peers-ca" placeholder:"PATH" help:"PEM certificates that the peers' must chain to, in place of the system's."`
	RetiredNodes string `env:"SANDBOX_RETIRED_NODES" placeholder:"NAME,..." help:"Nodes that are gone for good, with their workspaces."`
}

// apply needs the settings of the front end, TLS and restarts to be in s.
func (f clusterFlags) apply(s *serveSettings) error {
	var c checker
	node, clustered := strings.TrimSpace(f.NodeName), strings.TrimSpace(f.Peers) != ""
	if node != "" {
		c.check("NODE_NAME", cluster.CheckName(node))
	} else if clustered {
		node = hostLabel(&c)
	}
	s.sandbox.Node = node
	if !clustered {
		if f.PeersCA != "" || f.RetiredNodes != "" {
			s.notices = append(s.notices, "SANDBOX_PEERS_CA and SANDBOX_RETIRED_NODES are ignored: SANDBOX_PEERS is not set")
		}
		return c.err
	}

	cfg := &cluster.Config{
		Node: node, StateDir: s.sandbox.StateDir, NoWorkspaces: s.sandbox.WorkspaceRoot == "",
		Drain: s.drain, TLS: f.peerTLS(&c, s.keyPair != nil),
	}
	var err error
	cfg.Peers, err = cluster.ParsePeers(f.Peers)
	c.check("PEERS", err)
	if s.front.Tokens == nil {
		c.check("PEERS", errors.New("a node authenticates each forwarded call again, so anonymous mode cannot have peers; set SANDBOX_AUTH_TOKEN"))
	}
	cfg.Retired, err = cluster.ParseNames(f.RetiredNodes)
	if slices.Contains(cfg.Retired, node) {
		err = fmt.Errorf("it lists this node, %s, whose workspaces nobody would miss; take it off every node's list first", node)
	}
	c.check("RETIRED_NODES", err)
	s.front.Cluster = cfg
	return c.err
}

func hostLabel(c *checker) string {
	host, err := os.Hostname()
	label, _, _ := strings.Cut(strings.ToLower(host), ".")
	if err = errors.Join(err, cluster.CheckName(label)); err != nil {
		c.check("NODE_NAME", fmt.Errorf("not set, and the host name will not do: %w", err))
	}
	return label
}

// peerTLS returns nil unless this server speaks TLS, as its peers then must.
func (f clusterFlags) peerTLS(c *checker, serving bool) *tls.Config {
	if !serving {
		if f.PeersCA != "" {
			c.check("PEERS_CA", errors.New("nodes speak TLS to each other only if SANDBOX_TLS_CERT is set too"))
		}
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if f.PeersCA != "" {
		pem, err := os.ReadFile(f.PeersCA)
		if config.RootCAs = x509.NewCertPool(); err == nil && !config.RootCAs.AppendCertsFromPEM(pem) {
			err = errors.New("the file has no PEM certificate")
		}
		c.check("PEERS_CA", err)
	}
	return config
}
