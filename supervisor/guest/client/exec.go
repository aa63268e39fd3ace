package client

import (
	"context"
	"io"

	"loombox/supervisor/guest/wire"
)

// Exec runs a script and copies its output to w. If ctx ends or w fails first,
// Exec kills all that the script started, and reports that as killed.
func (c *Client) Exec(ctx context.Context, request wire.ExecRequest, script string, w io.Writer) (exit wire.Exit, killed bool, err error) {
	stream := c.lastID.Add(1)
	sending := c.watchdog()
	pending := c.send(wire.Frame{Op: wire.Exec, Stream: stream, Meta: wire.Encode(request), Data: []byte(script)})
	sending.Stop()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ended, dead := make(chan struct{}), make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(dead)
		defer c.watchdog().Stop()
		_, _ = c.call(wire.Frame{Op: wire.Abort, Stream: stream}) // refused if the command has just ended
		<-ended
	})
	defer func() {
		close(ended)
		if killed = !spare(); killed {
			<-dead
		}
	}()

	for {
		reply, err := c.await(pending)
		if err != nil {
			return wire.Exit{}, false, err
		}
		if _, err := w.Write(reply.Data); err != nil {
			w = io.Discard
			cancel()
		}
		if reply.Last {
			exit, err := decode[wire.Exit](c, reply)
			return exit, false, err
		}
		pending = c.send(wire.Frame{Op: wire.Next, Stream: stream})
	}
}
