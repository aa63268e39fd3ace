package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"loombox/rootfs"
	"loombox/spec"
	"loombox/supervisor"
	"loombox/supervisor/runtime"
)

const envPrefix = "SANDBOX_"

// Upper bounds keep later arithmetic from overflowing; no host comes near them.
const (
	maxCPUs        = 1 << 16
	maxMegabytes   = 1 << 30
	maxCount       = 1 << 22 // the kernel's PID_MAX_LIMIT
	maxPoolSize    = 1024
	maxOutputBytes = 256 << 20
)

// sandboxFlags say what a session is. Values stay text until a checker reads
// them, so that every mistake is reported in the same form.
type sandboxFlags struct {
	StateDir                string `env:"SANDBOX_STATE_DIR" default:"/var/lib/loombox" help:"Folder for images and session state."`
	Image                   string `env:"SANDBOX_IMAGE" placeholder:"IMAGE" help:"A stored name or id, a registry reference, or the path of an archive; unset means the built-in toolbox."`
	Runtime                 string `env:"SANDBOX_RUNTIME" default:"runc" help:"What isolates sessions: runc, crun, runsc or kata."`
	RuntimePath             string `env:"SANDBOX_RUNTIME_PATH" placeholder:"PATH" help:"The runtime's program, or Kata's shim; unset means the one on PATH."`
	RunscPlatform           string `env:"SANDBOX_RUNSC_PLATFORM" placeholder:"NAME" help:"gVisor's platform; unset means systrap, or ptrace in an old release."`
	KataConfig              string `env:"SANDBOX_KATA_CONFIG" placeholder:"PATH" help:"Kata's configuration file; unset means its default."`
	ContainerUser           string `env:"SANDBOX_CONTAINER_USER" default:"1000:1000" help:"UID[:GID] inside a session; never root."`
	DefaultTmpfsMB          string `env:"SANDBOX_DEFAULT_TMPFS_MB" default:"512" help:"Size of /work in MiB, unless a session asks."`
	MaxTmpfsMB              string `env:"SANDBOX_MAX_TMPFS_MB" default:"2048" help:"Largest /work in MiB."`
	MaxCPUs                 string `env:"SANDBOX_MAX_CPUS" name:"max-cpus" default:"2" help:"Cores per session: default and ceiling."`
	MaxMemMB                string `env:"SANDBOX_MAX_MEM_MB" default:"2048" help:"Memory per session in MiB: default and ceiling."`
	MaxPids                 string `env:"SANDBOX_MAX_PIDS" default:"512" help:"Processes and threads per session: default and ceiling."`
	MaxSessions             string `env:"SANDBOX_MAX_SESSIONS" default:"32" help:"Sessions open at once."`
	MaxSessionsPerPrincipal string `env:"SANDBOX_MAX_SESSIONS_PER_PRINCIPAL" default:"0" help:"Sessions open at once for one token and tenant; 0 sets no such limit."`
	ReserveMemory           toggle `env:"SANDBOX_RESERVE_MEMORY" help:"Open a session only while the memory limits of all fit in the host's memory."`
	WorkspaceRoot           string `env:"SANDBOX_WORKSPACE_ROOT" placeholder:"PATH" help:"Folder for durable workspaces; unset turns them off."`
	WorkspaceMaxMB          string `env:"SANDBOX_WORKSPACE_MAX_MB" default:"10240" help:"Largest workspace in MiB."`
	PoolSize                string `env:"SANDBOX_POOL_SIZE" default:"2" help:"Sandboxes kept started for new sessions; 0 turns the pool off."`
	SessionIdleTTL          string `env:"SANDBOX_SESSION_IDLE_TTL" default:"15m" help:"A session ends after this long without a call."`
	SessionMaxTTL           string `env:"SANDBOX_SESSION_MAX_TTL" default:"1h" help:"A session ends at this age."`
	GCInterval              string `env:"SANDBOX_GC_INTERVAL" default:"1m" help:"How often expired sessions are collected."`
}

// config leaves Guest and Log to the caller.
func (f sandboxFlags) config() (supervisor.Config, error) {
	var c checker
	stateDir, err := filepath.Abs(f.StateDir)
	if f.StateDir == "" {
		err = errors.New("must not be empty")
	}
	c.check("STATE_DIR", err)
	c.check("IMAGE", rootfs.CheckSource(f.Image))
	user, err := spec.ParseUser(strings.TrimSpace(f.ContainerUser))
	c.check("CONTAINER_USER", err)
	ceiling := spec.Limits{
		CPU:     c.number("MAX_CPUS", f.MaxCPUs, spec.MinCPU, maxCPUs),
		MemMB:   c.integer("MAX_MEM_MB", f.MaxMemMB, spec.MinMemMB, maxMegabytes),
		TmpfsMB: c.integer("MAX_TMPFS_MB", f.MaxTmpfsMB, 1, maxMegabytes),
		Pids:    c.integer("MAX_PIDS", f.MaxPids, spec.MinPids, maxCount),
	}
	cfg := supervisor.Config{
		StateDir: stateDir,
		Runtime:  f.runtime(&c),
		Policy: spec.Policy{
			User:           user,
			Max:            ceiling,
			DefaultTmpfsMB: min(c.integer("DEFAULT_TMPFS_MB", f.DefaultTmpfsMB, 1, maxMegabytes), ceiling.TmpfsMB),
		},
		MaxSessions: c.integer("MAX_SESSIONS", f.MaxSessions, 1, maxCount),
		PoolSize:    c.integer("POOL_SIZE", f.PoolSize, 0, maxPoolSize),
		IdleTTL:     c.duration("SESSION_IDLE_TTL", f.SessionIdleTTL),
		MaxTTL:      c.duration("SESSION_MAX_TTL", f.SessionMaxTTL),
		GCInterval:  c.duration("GC_INTERVAL", f.GCInterval),

		MaxSessionsPerPrincipal: c.integer("MAX_SESSIONS_PER_PRINCIPAL", f.MaxSessionsPerPrincipal, 0, maxCount),
		ReserveMemory:           c.boolean("RESERVE_MEMORY", string(f.ReserveMemory)),
		WorkspaceMaxMB:          c.integer("WORKSPACE_MAX_MB", f.WorkspaceMaxMB, 1, maxMegabytes),
	}
	if f.WorkspaceRoot != "" {
		cfg.WorkspaceRoot, err = filepath.Abs(f.WorkspaceRoot)
		c.check("WORKSPACE_ROOT", err)
	}
	return cfg, c.err
}

func (f sandboxFlags) runtime(c *checker) runtime.Choice {
	choice := runtime.Choice{
		Name:     strings.ToLower(strings.TrimSpace(f.Runtime)),
		Path:     strings.TrimSpace(f.RuntimePath),
		Platform: strings.TrimSpace(f.RunscPlatform),
		Config:   strings.TrimSpace(f.KataConfig),
	}
	known := slices.Contains([]string{"runc", "crun", "runsc", "kata", "kata-runtime"}, choice.Name)
	c.expect(known || choice.Name != "" && choice.Path != "", "RUNTIME", f.Runtime,
		"runc, crun, runsc or kata; another OCI runtime needs SANDBOX_RUNTIME_PATH too")
	var err error
	// A later server, perhaps in another folder, uses these to sweep.
	if strings.Contains(choice.Path, "/") {
		choice.Path, err = filepath.Abs(choice.Path)
		c.check("RUNTIME_PATH", err)
	}
	if choice.Config != "" {
		choice.Config, err = filepath.Abs(choice.Config)
		c.check("KATA_CONFIG", err)
	}
	return choice
}

// environment returns the SANDBOX_ variables, without the prefix and trimmed.
func environment() map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() {
		if entry, ok := strings.CutPrefix(entry, envPrefix); ok {
			name, value, _ := strings.Cut(entry, "=")
			env[name] = strings.TrimSpace(value)
		}
	}
	return env
}
