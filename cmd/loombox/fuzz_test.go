package main

import (
	"strings"
	"testing"
	"unicode"

	"loombox/spec"
)

func FuzzSettings(f *testing.F) {
	names := []string{
		"MAX_CPUS", "MAX_MEM_MB", "MAX_PIDS", "MAX_TMPFS_MB", "DEFAULT_TMPFS_MB", "MAX_SESSIONS", "MAX_OUTPUT_BYTES",
		"SESSION_IDLE_TTL", "SESSION_MAX_TTL", "GC_INTERVAL", "CONTAINER_USER", "RUNTIME", "LISTEN_ADDR",
		"ALLOW_ANON", "ALLOWED_ORIGINS", "AUTH_TOKEN", "TENANT_ISOLATION",
		"MAX_SESSIONS_PER_PRINCIPAL", "WORKSPACE_MAX_MB", "ALLOW_ENV_INJECTION", "MAX_ENV_VARS", "MAX_ENV_VALUE_BYTES",
	}
	for i := range names {
		for _, value := range []string{"NaN", "0", " 64\r\n", "1h", "1:0", "https://*.example"} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		name := names[int(which)%len(names)]
		value = strings.ReplaceAll(value, "\x00", "") // no variable can hold one
		got, err := load(t, "AUTH_TOKEN=x", name+"="+value)
		if err != nil {
			if !strings.Contains(err.Error(), envPrefix+name) {
				t.Fatalf("the error does not name %s: %v", name, err)
			}
			return
		}
		box, front := got.sandbox, got.front
		most := box.Policy.Max
		for promise, kept := range map[string]bool{
			"never root":     box.Policy.User.UID > 0,
			"usable limits":  most.CPU >= spec.MinCPU && most.CPU <= maxCPUs && most.MemMB >= spec.MinMemMB && most.Pids >= spec.MinPids,
			"a sized /work":  box.Policy.DefaultTmpfsMB > 0 && box.Policy.DefaultTmpfsMB <= most.TmpfsMB,
			"positive times": min(box.IdleTTL, box.MaxTTL, box.GCInterval) > 0,
			"positive caps":  min(box.MaxSessions, front.MaxOutputBytes) > 0,
			"a usable token": admits(got, "x") || admits(got, strings.TrimSpace(value)) && !strings.ContainsFunc(strings.TrimSpace(value), unicode.IsControl),
			"no wildcard":    !strings.Contains(strings.Join(front.AllowedOrigins, ""), "*"),
		} {
			if !kept {
				t.Errorf("%s=%q breaks %q", name, value, promise)
			}
		}
	})
}
