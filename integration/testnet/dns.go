package testnet

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// Queries returns the names that the name server has been asked about.
func (n *Net) Queries() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.queries)
}

// Publish gives a name these IPv4 addresses from now on.
func (n *Net) Publish(name string, addresses ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.zone == nil {
		n.zone = map[string][]string{}
	}
	n.zone[name] = addresses
}

func (n *Net) serveNames() error {
	return n.hosts.do(func() error {
		conn, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp4", nameServer+":53")
		if err != nil {
			return err
		}
		n.undo = append(n.undo, conn.Close)
		go func() {
			for packet := make([]byte, 4096); ; {
				size, from, err := conn.ReadFrom(packet)
				if err != nil {
					return
				}
				var query dnsmessage.Message
				if query.Unpack(packet[:size]) != nil || len(query.Questions) != 1 {
					continue
				}
				if reply, err := n.answer(query).Pack(); err == nil {
					_, _ = conn.WriteTo(reply, from) // the resolver asks again
				}
			}
		}()
		return nil
	})
}

func (n *Net) answer(query dnsmessage.Message) *dnsmessage.Message {
	question := query.Questions[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	n.mu.Lock()
	n.queries = append(n.queries, name)
	addresses := n.zone[name]
	n.mu.Unlock()

	reply := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	switch {
	case len(addresses) == 0:
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		for _, address := range addresses {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 60},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
			})
		}
	}
	return reply
}
