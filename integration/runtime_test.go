//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"loombox/integration/harness"
)

func runtimeEnv(name, path string) []string {
	return []string{"SANDBOX_RUNTIME=" + name, "SANDBOX_RUNTIME_PATH=" + path}
}

func script(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "runtime")
	harness.Check(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func TestRuntimeThatIsMissingOrBrokenStopsStartUp(t *testing.T) {
	t.Parallel()
	const refuses = "#!/bin/sh\n[ \"$1\" = --version ] && exit\necho no can do >&2; exit 1\n"
	for _, c := range []struct{ name, path, reason string }{
		{"runsc", "/no/such/runsc", "/no/such/runsc"},
		{"kata", "/no/such/shim", "/no/such/shim"},
		{"crun", "/bin/false", "does not run"},
		{"crun", script(t, refuses), "no can do"},
		{"runsc", script(t, refuses), "not gVisor"},
	} {
		state := harness.State(t)
		log, code := harness.Run(t, harness.Config{State: state, Env: runtimeEnv(c.name, c.path)})
		harness.Equal(t, "exit code", code, 1)
		harness.Mentions(t, log, c.reason)
		assertNone(t, "left behind", harness.Leftovers(state))
	}
}

func TestRuntimeThatHangsIsKilled(t *testing.T) {
	t.Parallel()
	faulty, err := os.ReadFile("testdata/faulty-runtime.sh")
	harness.Check(t, err)
	path := script(t, string(faulty))
	hangFile, pidsFile := filepath.Join(filepath.Dir(path), "hang"), filepath.Join(filepath.Dir(path), "pids")
	server := harness.Start(t, append(runtimeEnv("faulty", path), "SANDBOX_POOL_SIZE=0")...)
	s := server.Open(t, nil)
	harness.Equal(t, "a command under an external runtime", s.Run(t, "id -u"), "1000")

	harness.Check(t, os.WriteFile(hangFile, []byte("start\n"), 0o600))
	var opening sync.WaitGroup
	opening.Go(func() {
		result, err := server.Client.Call(t.Context(), "sandbox_open", args{})
		if err != nil || !result.IsError || !strings.Contains(result.Text, "did not answer in time") {
			t.Errorf("an open that hangs gives %+v, %v", result, err)
		}
	})
	hung := func() []string {
		pids, _ := os.ReadFile(pidsFile)
		return strings.Fields(string(pids))
	}
	harness.Eventually(t, "start hangs", func() bool { return len(hung()) == 2 })
	harness.Check(t, os.WriteFile(hangFile, []byte(filepath.Base(s.Sandbox(t).Dir)+"\n"), 0o600)) // only delete names it now
	s.Close(t)
	opening.Wait()

	harness.Eventually(t, "nothing is left", func() bool { return len(server.Traces()) == 0 })
	harness.Equal(t, "processes that hung", len(hung()), 4)
	for _, text := range hung() {
		pid, _ := strconv.Atoi(text)
		harness.Eventually(t, "the hung runtime is gone", func() bool { return harness.Status(pid, "State") == "" })
	}
}

func TestRuntimeProgramsRun(t *testing.T) {
	t.Parallel()
	for program, flag := range map[string]string{"runsc": "--version", "containerd-shim-runc-v2": "-v"} {
		out, err := exec.CommandContext(t.Context(), harness.Program(t, program), flag).CombinedOutput()
		harness.Check(t, err)
		harness.Mentions(t, string(out), program)
	}
}

func TestRuntimeOrphansAreSweptAfterTheSettingChanged(t *testing.T) {
	t.Parallel()
	state := harness.State(t)
	var box harness.Sandbox
	var pids []int
	for i, env := range [][]string{
		runtimeEnv("runsc", harness.Program(t, "runsc")),
		runtimeEnv("kata", harness.Program(t, "containerd-shim-runc-v2")),
		runtimeEnv("runc", ""),
	} {
		server := harness.StartWith(t, harness.Config{State: state, Env: append(env, "SANDBOX_POOL_SIZE=0")})
		if i > 0 {
			assertGone(t, box, pids)
			assertNone(t, "left after the sweep", server.Traces())
			assertNone(t, "processes that name the sandbox", processesNaming(filepath.Base(box.Dir)))
		}
		server.Open(t, nil).Run(t, "true")
		if i < 2 {
			box = server.Sandboxes(t)[0]
			pids = box.PIDs()
			harness.Equal(t, "the runtime has a process", len(processesNaming(filepath.Base(box.Dir))) > 0, true)
			server.Kill(t)
		}
	}
}

// processesNaming lists the command lines that hold a word.
func processesNaming(word string) (found []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), word) {
			found = append(found, string(line))
		}
	}
	return found
}
