package sandbox

import (
	"encoding/json"
	"os"

	"loombox/supervisor/runtime"
)

// Places in the state folder.
const (
	cgroupsFile  = "cgroups.json"
	sandboxesDir = "sandboxes"
	recordFile   = "record.json" // in a sandbox's folder
)

// formatVersion is the version of both records.
const formatVersion = 1

// cgroupsRecord lists the folders of the instance's cgroup tree.
type cgroupsRecord struct {
	Version int      `json:"version"`
	Dirs    []string `json:"dirs"`
}

// record is written before anything else of a sandbox is made, and removed last.
type record struct {
	Version int               `json:"version"`
	Labels  map[string]string `json:"labels"`
	HostID  uint32            `json:"host_id"`
	// Runtime is the one that started it, which the next server may not be set to.
	Runtime runtime.Choice `json:"runtime"`
}

// draftSuffix marks a record that is not complete.
const draftSuffix = ".new"

// save does not sync: a record outlives a crash of the server, and what it
// describes does not outlive a crash of the host.
func save[R record | cgroupsRecord](path string, r R) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+draftSuffix, text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+draftSuffix, path)
}

// load returns the zero record for a file that is missing, or that a crash of
// the host left empty.
func load[R record | cgroupsRecord](path string) (R, error) {
	var r R
	text, err := os.ReadFile(path)
	if os.IsNotExist(err) || err == nil && len(text) == 0 {
		return r, nil
	} else if err != nil {
		return r, err
	}
	return r, json.Unmarshal(text, &r)
}
