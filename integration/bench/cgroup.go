package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// removeCgroup removes a peer's top-level cgroup and its children from every hierarchy.
func removeCgroup(name string) error {
	var errs []error
	for _, pattern := range []string{name + "/*/cgroup.procs", name + "/cgroup.procs", "*/" + name + "/*/cgroup.procs", "*/" + name + "/cgroup.procs"} {
		found, err := filepath.Glob("/sys/fs/cgroup/" + pattern)
		errs = append(errs, err)
		for _, procs := range found {
			errs = append(errs, removeOnceEmpty(filepath.Dir(procs)))
		}
	}
	return errors.Join(errs...)
}

// removeOnceEmpty waits because podman's monitor outlives its container for a moment.
func removeOnceEmpty(dir string) error {
	for end := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		err := os.Remove(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if time.Now().After(end) {
			return err
		}
	}
}
