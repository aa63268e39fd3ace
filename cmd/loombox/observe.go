package main

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"loombox/mcp/audit"
	"loombox/mcp/metrics"
	"loombox/supervisor"
)

// auditTimeout is how long a stop waits for the audit log's last lines.
const auditTimeout = 2 * time.Second

// auditFlags say what is put on record.
type auditFlags struct {
	AuditLog      string `env:"SANDBOX_AUDIT_LOG" placeholder:"PATH" help:"File for a JSON line per call and session event, or - for stdout; SIGHUP reopens it. Unset turns it off."`
	AuditCommands toggle `env:"SANDBOX_AUDIT_COMMANDS" help:"Put the text of commands in the audit log, with any secret that is typed into one."`
}

func (f auditFlags) apply(s *serveSettings) error {
	var c checker
	s.audit = audit.Config{Path: strings.TrimSpace(f.AuditLog), Commands: c.boolean("AUDIT_COMMANDS", string(f.AuditCommands))}
	if s.audit.Commands && s.audit.Path == "" {
		s.notices = append(s.notices, "SANDBOX_AUDIT_COMMANDS is ignored: SANDBOX_AUDIT_LOG is not set")
	}
	return c.err
}

// observers are told of all that a server does.
type observers struct {
	metrics *metrics.Metrics
	audit   *audit.Log // nil if off
}

// observe makes the observers, and has the supervisor and the front end tell them.
func (s *serveSettings) observe(log *slog.Logger) (err error) {
	o := &s.observers
	if s.audit.Path != "" {
		if o.audit, err = audit.Open(s.audit, log); err != nil {
			return fmt.Errorf("SANDBOX_AUDIT_LOG: %w", err)
		}
		s.front.Observers = append(s.front.Observers, o.audit)
	}
	o.metrics = metrics.New(version, o.auditLost)
	s.front.Observers = append(s.front.Observers, o.metrics)
	s.front.Metrics, s.sandbox.OnEvent = o.metrics.Handler(), o.happened
	return nil
}

func (o *observers) happened(e supervisor.Event) {
	if o.audit != nil {
		o.audit.Happened(e)
	}
	o.metrics.Happened(e)
}

func (o *observers) auditLost() uint64 {
	if o.audit == nil {
		return 0
	}
	return o.audit.Lost()
}

func (o *observers) close() {
	if o.audit != nil {
		o.audit.Close(auditTimeout)
	}
}
