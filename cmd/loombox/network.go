package main

import (
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"loombox/mcp/expose"
	"loombox/supervisor/egress"
)

const maxExposedPorts = 64

// networkFlags say what sessions may reach, and how they may be reached.
type networkFlags struct {
	AllowEgress  toggle `env:"SANDBOX_ALLOW_EGRESS" help:"Give TCP and DNS to sessions that ask for egress."`
	EgressAllow  string `env:"SANDBOX_EGRESS_ALLOW" placeholder:"LIST" help:"Comma-separated domains, *.domains and CIDRs that egress may reach; unset means every public address."`
	ExposeAddr   string `env:"SANDBOX_EXPOSE_ADDR" placeholder:"HOST" help:"Host or IP address at which sessions' servers are exposed, with no token; unset turns that off."`
	ExposePorts  string `env:"SANDBOX_EXPOSE_PORTS" default:"3000,5173,8000,8080" help:"Comma-separated ports that are exposed."`
	ExposeDomain string `env:"SANDBOX_EXPOSE_DOMAIN" placeholder:"DOMAIN" help:"What follows the alias in an exposed session's host name."`
}

// apply adds to s. Values are checked even where their feature is off.
func (f networkFlags) apply(s *serveSettings, listenAddr string) error {
	var c checker
	policy, err := egress.ParsePolicy(f.EgressAllow)
	c.check("EGRESS_ALLOW", err)
	if c.boolean("ALLOW_EGRESS", string(f.AllowEgress)) {
		s.sandbox.Egress, s.front.Egress = policy, true
	} else if strings.TrimSpace(f.EgressAllow) != "" {
		s.notices = append(s.notices, "SANDBOX_EGRESS_ALLOW is ignored: SANDBOX_ALLOW_EGRESS is off")
	}

	exposure := expose.Config{Ports: c.ports("EXPOSE_PORTS", f.ExposePorts)}
	exposure.Domain, err = expose.ParseDomain(strings.TrimSpace(f.ExposeDomain))
	c.check("EXPOSE_DOMAIN", err)
	if strings.TrimSpace(f.ExposeAddr) != "" {
		exposure.Addr = c.host("EXPOSE_ADDR", f.ExposeAddr)
		if port := portOf(listenAddr); slices.Contains(exposure.Ports, port) {
			c.check("EXPOSE_PORTS", fmt.Errorf("%d is the port of SANDBOX_LISTEN_ADDR, which is never exposed", port))
		}
		s.front.Expose = &exposure
	} else if exposure.Domain != "" {
		s.notices = append(s.notices, "SANDBOX_EXPOSE_DOMAIN is ignored: SANDBOX_EXPOSE_ADDR is not set")
	}
	return c.err
}

// portOf reads an address that checker.address has passed.
func portOf(address string) uint16 {
	_, digits, _ := net.SplitHostPort(strings.TrimSpace(address))
	port, _ := strconv.ParseUint(digits, 10, 16)
	return uint16(port)
}

func (c *checker) ports(name, value string) []uint16 {
	var ports []uint16
	for item := range strings.SplitSeq(value, ",") {
		ports = append(ports, uint16(c.integer(name, item, 1, math.MaxUint16)))
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	c.expect(len(ports) <= maxExposedPorts, name, value, fmt.Sprintf("a list of at most %d ports", maxExposedPorts))
	return ports
}

func (c *checker) host(name, value string) string {
	host := strings.TrimSpace(value)
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.String()
	}
	_, err := expose.ParseDomain(host)
	c.expect(err == nil, name, value, "a host or an IP address with no port, such as 127.0.0.1 or 0.0.0.0")
	return host
}
