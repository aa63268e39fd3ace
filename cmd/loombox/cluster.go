package main

import "strings"

// clusterFlags say which other servers share the work.
type clusterFlags struct {
	NodeName string `env:"SANDBOX_NODE_NAME" placeholder:"NAME" help:"This server's name among its peers, which its sessions' ids carry."`
}

func (f clusterFlags) apply(s *serveSettings) error {
	s.sandbox.Node = strings.TrimSpace(f.NodeName)
	return nil
}
