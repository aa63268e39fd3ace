package main

import (
	"context"
	"os"

	"loombox/cmd/loombox/internal/remote"
)

type stdioCmd struct {
	Server remote.Flags `embed:"" group:"Server"`
}

func (*stdioCmd) Help() string {
	return "Give this command to an MCP client that can only start programs. Sessions outlive it, until they are closed or expire."
}

func (c *stdioCmd) Run(ctx context.Context) error {
	client, err := c.Server.Connect(ctx)
	if err != nil {
		return err
	}
	return client.Bridge(ctx, os.Stdin, os.Stdout)
}
