package testnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Namespace is an anonymous network namespace, so it cannot outlast its users.
type Namespace struct {
	handle netns.NsHandle
	links  *netlink.Handle
}

// onThread runs f on a thread that it may move to another namespace.
func onThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		err = f()
		// A thread that ends signals the children it once started, so keep it if we can.
		lost := netns.Set(home)
		if lost == nil {
			runtime.UnlockOSThread()
		}
		done <- errors.Join(err, lost)
	}()
	return <-done
}

// NewNamespace makes a namespace with loopback only.
func NewNamespace() (*Namespace, error) {
	ns := &Namespace{handle: netns.None()}
	err := onThread(func() (err error) {
		if ns.handle, err = netns.New(); err != nil {
			return err
		}
		// IPv6 would add routes in its own time.
		err = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if ns.links, err = netlink.NewHandle(syscall.NETLINK_ROUTE); err != nil {
			return err
		}
		return ns.configure("lo")
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make a network namespace: %w", err), ns.Close())
	}
	return ns, nil
}

// Close lets go of the namespace.
func (ns *Namespace) Close() error {
	if ns.links != nil {
		ns.links.Close()
	}
	if !ns.handle.IsOpen() {
		return nil
	}
	return ns.handle.Close()
}

func (ns *Namespace) do(f func() error) error {
	return onThread(func() error {
		if err := netns.Set(ns.handle); err != nil {
			return err
		}
		return f()
	})
}

// Dial connects from inside the namespace to an IP address and port.
func (ns *Namespace) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err // a name would be resolved on another thread, outside
	}
	err = ns.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// join makes a veth pair whose ends, both down, have the same name.
func (ns *Namespace) join(name string, peer netns.NsHandle) error {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.PeerNamespace = name, name, netlink.NsFd(peer)
	return ns.links.LinkAdd(pair)
}

func (ns *Namespace) configure(name string, addresses ...string) error {
	link, err := ns.links.LinkByName(name)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		addr, err := netlink.ParseAddr(address + "/24")
		if err != nil {
			return err
		}
		if err := ns.links.AddrAdd(link, addr); err != nil {
			return err
		}
	}
	return ns.links.LinkSetUp(link)
}

// Describe lists the links, addresses and routes, and whether packets are forwarded.
func (ns *Namespace) Describe() (string, error) {
	links, linkErr := ns.links.LinkList()
	addrs, addrErr := ns.links.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := ns.links.RouteList(nil, netlink.FAMILY_ALL)
	var text strings.Builder
	for _, link := range links {
		fmt.Fprintln(&text, "link", link.Attrs().Name)
	}
	for _, addr := range addrs {
		fmt.Fprintln(&text, "address", addr)
	}
	for _, route := range routes {
		fmt.Fprintln(&text, "route", route.Dst, route.Gw, route.LinkIndex)
	}
	err := ns.do(func() error {
		forward, err := os.ReadFile("/proc/sys/net/ipv4/ip_forward")
		fmt.Fprintf(&text, "ip_forward %s", forward)
		return err
	})
	return text.String(), errors.Join(linkErr, addrErr, routeErr, err)
}
