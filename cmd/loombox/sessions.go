package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"

	"loombox/cmd/loombox/internal/remote"
)

type lsCmd struct {
	JSON   bool         `help:"Print a JSON array."`
	Quiet  bool         `short:"q" help:"Print only the ids."`
	Server remote.Flags `embed:"" group:"Server"`
}

func (c *lsCmd) Run(ctx context.Context) error {
	client, err := c.Server.Connect(ctx)
	if err != nil {
		return err
	}
	sessions, unanswered, err := client.List(ctx)
	if err != nil {
		return err
	}
	for _, node := range unanswered {
		fmt.Fprintf(os.Stderr, "loombox: node %q did not answer, so its sessions are not listed\n", node)
	}
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(sessions)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !c.Quiet {
		fmt.Fprintln(table, "ID\tAGE\tIDLE\tNETWORK\tWORKSPACE\tEXPOSED")
	}
	for _, s := range sessions {
		if c.Quiet {
			fmt.Fprintln(table, s.ID)
			continue
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", s.ID, units.HumanDuration(time.Since(s.Created)),
			units.HumanDuration(time.Since(s.LastUsed)), s.Network, cmp.Or(s.Workspace, "-"), cmp.Or(s.ExposedHost, "-"))
	}
	return table.Flush()
}

type openCmd struct {
	JSON    bool            `help:"Print all that was granted, as JSON."`
	Session remote.OpenArgs `embed:""`
	Server  remote.Flags    `embed:"" group:"Server"`
}

func (*openCmd) Help() string {
	return "Limits left out are the server's defaults. For example:\n\n\tid=$(loombox open --mem-mb 512)"
}

func (c *openCmd) Run(ctx context.Context) error {
	client, err := c.Server.Connect(ctx)
	if err != nil {
		return err
	}
	session, err := client.Open(ctx, c.Session)
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(session)
	}
	for _, warning := range session.Warnings {
		fmt.Fprintln(os.Stderr, "loombox:", warning)
	}
	_, err = fmt.Println(session.ID)
	return err
}

type closeCmd struct {
	IDs    []string     `arg:"" name:"id" help:"Sessions to close. One that is already gone is no error."`
	JSON   bool         `help:"Print a JSON array."`
	Server remote.Flags `embed:"" group:"Server"`
}

func (c *closeCmd) Run(ctx context.Context) error {
	client, err := c.Server.Connect(ctx)
	if err != nil {
		return err
	}
	type outcome struct {
		ID     string `json:"session_id"`
		Closed bool   `json:"closed"`
	}
	var outcomes []outcome
	var errs []error
	for _, id := range c.IDs {
		err := client.Close(ctx, id)
		outcomes = append(outcomes, outcome{id, err == nil})
		switch {
		case err != nil && !errors.Is(err, remote.ErrNoSession):
			errs = append(errs, fmt.Errorf("%s: %w", id, err))
		case c.JSON:
		case err != nil:
			fmt.Fprintf(os.Stderr, "loombox: %s: %v\n", id, err)
		default:
			fmt.Println("closed", id)
		}
	}
	if c.JSON {
		errs = append(errs, json.NewEncoder(os.Stdout).Encode(outcomes))
	}
	return errors.Join(errs...)
}
