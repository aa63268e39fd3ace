package main

import (
	"maps"
	"slices"

	"github.com/alecthomas/kong"
)

// An unsupported setting is one that a deployment may carry over from another
// sandbox server, and that loombox does not act on.
type unsupported struct {
	instead string // what happens regardless of it
	boolean bool   // when off, it asks for nothing
}

var unsupportedSettings = map[string]unsupported{
	"EXPOSE_NETWORK": {instead: "loombox joins no Docker network, and SANDBOX_EXPOSE_ADDR replaces it"},
	"PODMAN_BIN":     {instead: "loombox does not use podman"},
	"LIVE_RESTORE":   {boolean: true, instead: "sessions end when the server stops"},
	"NODE_NAME":      {instead: "this server runs on one host"},
	"PEERS":          {instead: "this server runs on one host"},
}

// ignoredSettings returns a notice for each variable of env that has no effect,
// or an error if one of them is malformed.
func ignoredSettings(env map[string]string, flags []*kong.Flag) ([]string, error) {
	var c checker
	var notices []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		isFlag := slices.ContainsFunc(flags, func(f *kong.Flag) bool { return slices.Contains(f.Envs, envPrefix+name) })
		setting, known := unsupportedSettings[name]
		switch {
		case isFlag, name == "AUTH_TOKEN", setting.boolean && !c.boolean(name, env[name]):
		case known:
			notices = append(notices, envPrefix+name+" is ignored: "+setting.instead)
		default:
			notices = append(notices, envPrefix+name+" is ignored: there is no such setting")
		}
	}
	return notices, c.err
}
