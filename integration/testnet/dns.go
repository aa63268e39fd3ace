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

func (n *Net) serveNames(zone map[string]string) error {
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
				if reply, err := n.answer(zone, query).Pack(); err == nil {
					_, _ = conn.WriteTo(reply, from) // the resolver asks again
				}
			}
		}()
		return nil
	})
}

func (n *Net) answer(zone map[string]string, query dnsmessage.Message) *dnsmessage.Message {
	question := query.Questions[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	n.mu.Lock()
	n.queries = append(n.queries, name)
	n.mu.Unlock()

	reply := &dnsmessage.Message{
		Header:    dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true, RecursionAvailable: true},
		Questions: query.Questions,
	}
	switch address, known := zone[name]; {
	case !known:
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 60},
			Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
		}}
	}
	return reply
}
