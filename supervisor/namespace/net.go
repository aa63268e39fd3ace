package namespace

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"loombox/rootfs/thread"
)

// InNewNet calls f on a thread that is never used again, in a new network
// namespace. The namespace lasts as long as the sockets and files that f opens on it.
func InNewNet(f func() error) error {
	return thread.Run(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		return f()
	})
}

// NewNet returns an empty network namespace.
func NewNet() (netns *os.File, err error) {
	err = InNewNet(func() (err error) {
		netns, err = os.Open(ownNet)
		return err
	})
	return netns, err
}

// NetOf returns the network namespace of the process behind pidfd.
func NetOf(pidfd int) (netns *os.File, err error) {
	err = thread.Run(func() (err error) {
		if err := unix.Setns(pidfd, unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		netns, err = os.Open(ownNet)
		return err
	})
	return netns, err
}

const ownNet = "/proc/thread-self/ns/net"

// Path is where other processes find an open namespace.
func Path(ns *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", unix.Getpid(), ns.Fd()) }
