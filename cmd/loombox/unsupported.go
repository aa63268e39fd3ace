package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/alecthomas/kong"
)

// An unsupported setting is one that a deployment may carry over from another
// sandbox server, and that loombox does not act on.
type unsupported struct {
	instead string // what happens regardless of it
	boolean bool   // when off, it asks for nothing
	unsafe  bool   // to ignore it would be less safe than its operator believes
}

var unsupportedSettings = map[string]unsupported{
	"TLS_CERT":                   {unsafe: true, instead: "this server speaks plain HTTP, so put a TLS proxy in front of it"},
	"TLS_KEY":                    {unsafe: true, instead: "this server speaks plain HTTP, so put a TLS proxy in front of it"},
	"TOKENS_FILE":                {unsafe: true, instead: "this server has one token, from SANDBOX_AUTH_TOKEN or SANDBOX_AUTH_TOKEN_FILE"},
	"MAX_SESSIONS_PER_PRINCIPAL": {unsafe: true, instead: "only SANDBOX_MAX_SESSIONS limits sessions"},
	"TENANT_ISOLATION":           {unsafe: true, boolean: true, instead: "all holders of the token share its sessions"},

	"ALLOW_EGRESS":        {boolean: true, instead: "sessions have no network"},
	"EGRESS_ALLOW":        {instead: "sessions have no network"},
	"EXPOSE_NETWORK":      {instead: "loombox joins no Docker network, and sessions cannot be exposed"},
	"EXPOSE_ADDR":         {instead: "sessions cannot be exposed"},
	"EXPOSE_PORTS":        {instead: "sessions cannot be exposed"},
	"EXPOSE_DOMAIN":       {instead: "sessions cannot be exposed"},
	"WORKSPACE_ROOT":      {instead: "there are no durable workspaces"},
	"WORKSPACE_MAX_MB":    {instead: "there are no durable workspaces"},
	"ALLOW_ENV_INJECTION": {boolean: true, instead: "headers set no variables in a session"},
	"MAX_ENV_VARS":        {instead: "headers set no variables in a session"},
	"MAX_ENV_VALUE_BYTES": {instead: "headers set no variables in a session"},
	"PODMAN_BIN":          {instead: "loombox does not use podman"},
	"LIVE_RESTORE":        {boolean: true, instead: "sessions end when the server stops"},
	"NODE_NAME":           {instead: "this server runs on one host"},
	"PEERS":               {instead: "this server runs on one host"},
}

// ignoredSettings returns a notice for each variable of env that has no effect,
// or an error if one of them is unsafe to ignore.
func ignoredSettings(env map[string]string, flags []*kong.Flag) ([]string, error) {
	var c checker
	var notices []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		isFlag := slices.ContainsFunc(flags, func(f *kong.Flag) bool { return slices.Contains(f.Envs, envPrefix+name) })
		setting, known := unsupportedSettings[name]
		switch {
		case isFlag, name == "AUTH_TOKEN", setting.boolean && !c.boolean(name, env[name]):
		case setting.unsafe:
			c.check(name, fmt.Errorf("not supported: %s; unset it to start", setting.instead))
		case known:
			notices = append(notices, envPrefix+name+" is ignored: "+setting.instead)
		default:
			notices = append(notices, envPrefix+name+" is ignored: there is no such setting")
		}
	}
	return notices, c.err
}
