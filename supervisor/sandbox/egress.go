package sandbox

import (
	"os"

	"golang.org/x/sys/unix"

	"loombox/supervisor/egress"
	"loombox/supervisor/link"
	"loombox/supervisor/namespace"
)

// connectAhead makes and wires the network namespace for a runtime with its own
// kernel, which copies what it finds there as it starts.
func (s *Sandbox) connectAhead(policy *egress.Policy) (*os.File, error) {
	netns, err := namespace.NewNet()
	if err != nil {
		return nil, err
	}
	if err := s.connect(netns, policy); err != nil {
		netns.Close()
		return nil, err
	}
	return netns, nil
}

// connectGuest wires the namespace that the runtime has made. On the host's
// kernel it must belong to the sandbox's user namespace, or /sys will not mount.
func (s *Sandbox) connectGuest(policy *egress.Policy) error {
	guest, err := s.cgroup.OnlyProcess()
	if err != nil {
		return err
	}
	defer unix.Close(guest)
	netns, err := namespace.NetOf(guest)
	if err != nil {
		return err
	}
	defer netns.Close()
	return s.connect(netns, policy)
}

func (s *Sandbox) connect(netns *os.File, policy *egress.Policy) error {
	wire, err := link.New(netns)
	if err == nil {
		s.gateway = policy.Serve(wire.TCP, wire.DNS, s.host.config.Log.With("sandbox", s.Name))
	}
	return err
}

// watchDenials returns a function that lists what egress has denied since.
func (s *Sandbox) watchDenials() func() []string {
	if s.gateway == nil {
		return func() []string { return nil }
	}
	mark := s.gateway.Mark()
	return func() []string { return s.gateway.DeniedSince(mark) }
}
