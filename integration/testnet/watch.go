package testnet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Watch sees namespaces end, whatever holds them. It puts one end of a veth pair
// in each, which does not keep it alive, and the kernel removes both ends with it.
type Watch struct {
	own  *Namespace
	seen map[string]bool
}

// Watch starts to watch the network namespaces that some processes are in, or
// hold by a descriptor or a socket, apart from the server's and the real host's.
func (n *Net) Watch(pids ...int) (*Watch, error) {
	host, err := netns.Get()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	own, err := NewNamespace()
	if err != nil {
		return nil, err
	}
	n.undo = append(n.undo, own.Close)
	w := &Watch{own, map[string]bool{host.UniqueId(): true, n.Server.handle.UniqueId(): true}}
	for _, pid := range pids {
		for _, ns := range namespacesOf(pid) {
			err = errors.Join(err, w.add(ns))
		}
	}
	return w, err
}

func (w *Watch) add(ns netns.NsHandle) error {
	defer ns.Close()
	if w.seen[ns.UniqueId()] {
		return nil
	}
	w.seen[ns.UniqueId()] = true
	return w.own.join(fmt.Sprint("watch", len(w.seen)), ns)
}

// Alive counts the watched namespaces that still exist.
func (w *Watch) Alive() (int, error) {
	for {
		links, err := w.own.links.LinkList()
		if !errors.Is(err, unix.EINTR) { // a link went during the listing
			return len(links) - 1, err // less loopback
		}
	}
}

// namespacesOf passes over what ends while it looks.
func namespacesOf(pid int) (all []netns.NsHandle) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is well formed
	for _, path := range append(paths, fmt.Sprintf("/proc/%d/ns/net", pid)) {
		ns := netns.None()
		switch target, _ := os.Readlink(path); {
		case strings.HasPrefix(target, "net:"):
			ns, _ = netns.GetFromPath(path)
		case strings.HasPrefix(target, "socket:"):
			fd, _ := strconv.Atoi(filepath.Base(path))
			ns = namespaceOfSocket(pid, fd)
		}
		if ns.IsOpen() {
			all = append(all, ns)
		}
	}
	return all
}

func namespaceOfSocket(pid, fd int) netns.NsHandle {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return netns.None()
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return netns.None()
	}
	defer unix.Close(socket)
	ns, err := unix.IoctlRetInt(socket, unix.SIOCGSKNS)
	if err != nil {
		return netns.None()
	}
	return netns.NsHandle(ns)
}
