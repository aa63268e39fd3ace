// Package link is the wire of a sandbox with egress: a veth into a network
// namespace of its own, the gateway, which has no other interface.
//
// No packet goes further. The gateway takes every address for its own, and hands
// each TCP connection to one listener; what leaves the host is the supervisor's
// own connection. So the host's firewall, routes and sysctls are not touched, and
// no two sessions share a network. Only the two sockets hold the namespace, and
// it ends with them, at a crash too.
package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"loombox/spec"
	"loombox/supervisor/namespace"
)

const (
	sandboxDevice = "eth0"
	gatewayDevice = "gateway"
	// mtu is large, since frames only cross memory.
	mtu = 65520
)

// Link is the gateway's end.
type Link struct {
	// TCP accepts every connection that the sandbox makes. LocalAddr is where it was going.
	TCP net.Listener
	// DNS gets what the sandbox sends to its name server.
	DNS net.PacketConn
}

// New wires up a sandbox's network namespace.
func New(sandbox *os.File) (Link, error) {
	var l Link
	if err := namespace.InNewNet(func() error { return l.setUp(netns.NsHandle(sandbox.Fd())) }); err != nil {
		if l.TCP != nil {
			l.TCP.Close()
		}
		if l.DNS != nil {
			l.DNS.Close()
		}
		return Link{}, fmt.Errorf("set up egress, which needs the kernel's veth and nft_tproxy: %w", err)
	}
	return l, nil
}

// setUp runs in the gateway's namespace.
func (l *Link) setUp(sandboxNS netns.NsHandle) error {
	gateway, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer gateway.Close()
	sandbox, err := netlink.NewHandleAt(sandboxNS, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer sandbox.Close()

	// This is the new namespace's own sysctl, and a kernel may lack IPv6.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	err = gateway.LinkAdd(&netlink.Veth{
		LinkAttrs:     netlink.LinkAttrs{Name: gatewayDevice, MTU: mtu, NumTxQueues: 1, NumRxQueues: 1, TxQLen: -1},
		PeerName:      sandboxDevice,
		PeerNamespace: netlink.NsFd(sandboxNS),
		PeerTxQLen:    -1,
	})
	if err != nil {
		return fmt.Errorf("make a veth: %w", err)
	}
	loopback, _, err := configure(gateway, gatewayDevice, spec.GatewayAddr)
	if err != nil {
		return err
	}
	_, device, err := configure(sandbox, sandboxDevice, spec.SandboxAddr)
	if err != nil {
		return err
	}
	everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	err = errors.Join(
		gateway.RouteAdd(&netlink.Route{Dst: everywhere, LinkIndex: loopback, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}),
		sandbox.RouteAdd(&netlink.Route{Dst: everywhere, LinkIndex: device, Gw: net.ParseIP(spec.GatewayAddr)}),
	)
	if err != nil {
		return fmt.Errorf("add the routes: %w", err)
	}
	return l.listen()
}

// configure brings up loopback and a device, and returns their indexes.
func configure(h *netlink.Handle, name, addr string) (loopbackIndex, deviceIndex int, err error) {
	loopback, loopbackErr := h.LinkByName("lo")
	device, deviceErr := h.LinkByName(name)
	if err = errors.Join(loopbackErr, deviceErr); err == nil {
		// Without a link-local address, programs do not try IPv6, which is not carried.
		const noAddress = 1 // IN6_ADDR_GEN_MODE_NONE
		_ = h.LinkSetIP6AddrGenMode(device, noAddress)
		err = errors.Join(
			h.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(addr), Mask: net.CIDRMask(29, 32)}}),
			h.LinkSetUp(loopback),
			h.LinkSetUp(device),
		)
	}
	if err != nil {
		return 0, 0, fmt.Errorf("configure %s: %w", name, err)
	}
	return loopback.Attrs().Index, device.Attrs().Index, nil
}

func (l *Link) listen() (err error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var setErr error
		err := conn.Control(func(fd uintptr) { setErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
		return errors.Join(err, setErr)
	}}
	config.SetMultipathTCP(false)
	if l.TCP, err = config.Listen(context.Background(), "tcp4", ":0"); err != nil {
		return err
	}
	if l.DNS, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp4", spec.GatewayAddr+":53"); err != nil {
		return err
	}
	return divertTCP(uint16(l.TCP.Addr().(*net.TCPAddr).Port))
}
