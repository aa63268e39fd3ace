package mcp

import (
	"fmt"

	"loombox/mcp/expose"
	"loombox/supervisor"
)

const (
	networkNone   = "none"
	networkEgress = "egress"
)

func networkOf(info supervisor.Info) string {
	if info.Egress {
		return networkEgress
	}
	return networkNone
}

// alias returns what to ask the supervisor for, which is nothing with exposure off.
func (cfg Config) alias(asked string) (string, error) {
	if asked == "" || cfg.Expose == nil {
		return "", nil
	}
	alias, err := expose.ParseAlias(asked)
	if err != nil {
		return "", fmt.Errorf("expose: %w", err)
	}
	return alias, nil
}

func (cfg Config) exposedHost(info supervisor.Info) string {
	if info.Alias == "" || cfg.Expose == nil { // an adopted session has its alias from an earlier server
		return ""
	}
	return cfg.Expose.Domain.Host(info.Alias)
}

// describeNetwork tells a model what this server grants, so that it asks for no more.
func (cfg Config) describeNetwork() string {
	text := "This server grants no network."
	if cfg.Egress {
		text = "It has no network unless you ask for egress, which gives TCP and DNS to the hosts that the operator allows."
	}
	if cfg.Expose == nil {
		return text + " expose is not available."
	}
	return text + fmt.Sprintf(" With expose, its HTTP servers on the ports %v are reachable from outside at http://EXPOSED_HOST:PORT.", cfg.Expose.Ports)
}
