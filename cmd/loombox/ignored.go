package main

import (
	"maps"
	"slices"

	"github.com/alecthomas/kong"
)

// unsupportedSettings are those that a deployment may carry over from another
// sandbox server, each with what happens regardless of it.
var unsupportedSettings = map[string]string{
	"EXPOSE_NETWORK": "loombox joins no Docker network, and SANDBOX_EXPOSE_ADDR replaces it",
	"PODMAN_BIN":     "loombox does not use podman",
}

// ignoredSettings returns a notice for each variable of env that has no effect.
func ignoredSettings(env map[string]string, flags []*kong.Flag) (notices []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		isFlag := slices.ContainsFunc(flags, func(f *kong.Flag) bool { return slices.Contains(f.Envs, envPrefix+name) })
		instead, known := unsupportedSettings[name]
		switch {
		case isFlag, name == "AUTH_TOKEN":
		case known:
			notices = append(notices, envPrefix+name+" is ignored: "+instead)
		default:
			notices = append(notices, envPrefix+name+" is ignored: there is no such setting")
		}
	}
	return notices
}
