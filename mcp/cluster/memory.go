package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	memoryFile    = "nodes.json"
	memoryVersion = 1
)

type memoryRecord struct {
	Version int      `json:"version"`
	Nodes   []string `json:"nodes"`
}

// A memory holds the name of every node that has answered and is not retired.
type memory struct {
	path   string
	nodes  []string
	stored []string // those that a restart would recall
	failed bool
}

func (m *memory) load(dir string, retired []string) error {
	m.path = filepath.Join(dir, memoryFile)
	data, err := os.ReadFile(m.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var record memoryRecord
	if err = json.Unmarshal(data, &record); err == nil && record.Version != memoryVersion {
		err = fmt.Errorf("its version is %d, and this release reads %d", record.Version, memoryVersion)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; remove it only while every node is up", m.path, err)
	}
	m.stored = sortedSet(record.Nodes)
	m.nodes = slices.DeleteFunc(slices.Clone(m.stored), func(node string) bool { return slices.Contains(retired, node) })
	return nil
}

// add tries again at each call after a failure, but reports only the first.
func (m *memory) add(nodes []string) error {
	all := sortedSet(slices.Concat(m.nodes, nodes))
	var err error
	if len(all) > maxNodes {
		err = fmt.Errorf("there are over %d names; retire those that are gone", maxNodes)
	} else if m.nodes = all; !slices.Equal(all, m.stored) {
		err = m.store()
	}
	repeated := m.failed
	if m.failed = err != nil; repeated {
		return nil
	}
	return err
}

func (m *memory) store() error {
	data, err := json.Marshal(memoryRecord{memoryVersion, m.nodes})
	if err != nil {
		return err
	}
	file, err := os.OpenFile(m.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), m.path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(m.path))
	if err != nil {
		return err
	}
	if err = errors.Join(dir.Sync(), dir.Close()); err == nil {
		m.stored = m.nodes
	}
	return err
}
