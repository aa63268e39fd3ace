package testnet

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
)

// A LAN is a sealed network with several namespaces to run loombox in. They
// share one bridge with the test hosts and the name server.
type LAN struct {
	net   *Net
	Nodes []*Node
}

// A Node is one namespace of a LAN.
type Node struct {
	// Addr is its IPv4 address.
	Addr string
	ns   *Namespace
	net  *Net
	port netlink.Link // its place on the bridge
}

// NewLAN builds a network of count nodes, whose name server knows no name yet.
func NewLAN(count int) (_ *LAN, err error) {
	n := new(Net)
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if n.hosts, err = NewNamespace(); err != nil {
		return nil, err
	}
	n.undo = append(n.undo, n.hosts.Close)
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = "bridge"
	// Its own, or it would take a port's, and change as ports come.
	bridge.HardwareAddr = []byte{2, 0, 0, 0, 0, 1}
	if err := errors.Join(n.hosts.links.LinkAdd(bridge), n.hosts.configure(bridge.Name, nameServer, HostA, HostB)); err != nil {
		return nil, err
	}
	lan := &LAN{net: n}
	for i := range count {
		node := &Node{Addr: fmt.Sprint("11.0.0.", 101+i), net: n}
		if node.ns, err = NewNamespace(); err != nil {
			return nil, err
		}
		n.undo = append(n.undo, node.ns.Close)
		link := fmt.Sprint("node", i)
		if err := errors.Join(node.ns.join(link, n.hosts.handle), node.ns.configure(link, node.Addr), n.hosts.configure(link)); err != nil {
			return nil, err
		}
		if node.port, err = n.hosts.links.LinkByName(link); err != nil {
			return nil, err
		}
		if err := n.hosts.links.LinkSetMaster(node.port, bridge); err != nil {
			return nil, err
		}
		lan.Nodes = append(lan.Nodes, node)
	}
	return lan, errors.Join(n.writeEtc(), n.serveNames())
}

// Hosts returns the network's test hosts and name server. It has no Server.
func (l *LAN) Hosts() *Net { return l.net }

// Wrap is Net.Wrap for this node.
func (n *Node) Wrap() []string { return n.net.wrap(n.ns) }

// Forward returns a loopback address that leads to a port on the node's own loopback.
func (n *Node) Forward(port string) (string, error) {
	return n.net.forward(n.ns, func(string) string { return "127.0.0.1:" + port })
}

// Unplug makes all packets to and from the node vanish.
func (n *Node) Unplug() error { return n.net.hosts.links.LinkSetNoMaster(n.port) }
