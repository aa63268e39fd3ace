package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"loombox/supervisor"
)

type sweepCmd struct {
	Store storeFlags `embed:""`
}

func (c *sweepCmd) Run() error {
	if os.Geteuid() != 0 {
		return errors.New("sweep needs root; run it with sudo")
	}
	if err := supervisor.Sweep(c.Store.StateDir, newLogger(slog.LevelInfo)); err != nil {
		return fmt.Errorf("SANDBOX_STATE_DIR: %w", err)
	}
	return nil
}
