package main

import (
	"strings"
	"time"
)

// restartFlags say what a stop does to sessions.
type restartFlags struct {
	LiveRestore  toggle `env:"SANDBOX_LIVE_RESTORE" help:"Let sessions outlive a stop or a crash of the server, and adopt them at its next start."`
	DrainTimeout string `env:"SANDBOX_DRAIN_TIMEOUT" default:"0" help:"How long a stop waits for sessions to end or, with live restore, for calls to."`
}

func (f restartFlags) apply(s *serveSettings) error {
	var c checker
	s.sandbox.LiveRestore = c.boolean("LIVE_RESTORE", string(f.LiveRestore))
	if d, err := time.ParseDuration(strings.TrimSpace(f.DrainTimeout)); err != nil || d != 0 {
		s.drain = c.duration("DRAIN_TIMEOUT", f.DrainTimeout)
	}
	return c.err
}
