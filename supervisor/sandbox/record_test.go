package sandbox

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"loombox/spec"
	"loombox/supervisor/runtime"
)

func assertLoads[R anyRecord](t *testing.T, name string, want R) {
	t.Helper()
	got, err := load[R]("testdata/version-1/" + name)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%s: %v %s", name, err, diff)
	}
}

// The files are what released servers leave, and never change.
func TestStoredRecordsStillOpen(t *testing.T) {
	const tree = "/sys/fs/cgroup/loombox-0123456789ab"
	created := time.Date(2026, 12, 1, 12, 0, 0, 5, time.UTC)
	assertLoads(t, cgroupsFile, cgroupsRecord{Version: 1, Dirs: []string{tree}})
	assertLoads(t, recordFile, record{
		Version: 1, Labels: map[string]string{spec.ManagedLabel: "1"}, HostID: 1879048194,
		Runtime: runtime.Choice{Name: "runsc", Path: "/usr/bin/runsc", Platform: "ptrace", Config: "/etc/kata.toml"},
	})
	assertLoads(t, sessionFile, sessionRecord{
		Version: 1,
		Session: Session{
			ID: "sbx_00", Principal: "name:ci", Tenant: "acme", Run: "r1", Alias: "app", Workspace: "project",
			Variables: []string{"GH_TOKEN"}, Created: created, Expires: created.Add(time.Hour),
		},
		Limits: spec.Limits{CPU: 0.5, MemMB: 256, TmpfsMB: 64, Pids: 32},
		Image:  "e2918a", Cgroups: map[string]string{"pids": tree}, Network: 4026532001,
	})
}
