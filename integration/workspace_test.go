//go:build integration

package integration

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"loombox/integration/harness"
)

// workspaceRoot is a test's SANDBOX_WORKSPACE_ROOT.
type workspaceRoot string

var (
	inWorkspace = args{"workspace": "project"}
	// tokenOwner is the sidecar's name for the holder of harness.Token.
	tokenOwner = fmt.Sprintf("op_%.8x", sha256.Sum256([]byte(harness.Token)))
)

// newWorkspaceRoot returns a folder that any host user can reach, unlike t.TempDir.
func newWorkspaceRoot(t *testing.T) workspaceRoot {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "loombox-workspaces-")
	harness.Check(t, err)
	t.Cleanup(func() { harness.Check(t, os.RemoveAll(dir)) })
	harness.Check(t, os.Chmod(dir, 0o755))
	return workspaceRoot(dir)
}

func (r workspaceRoot) env(more ...string) []string {
	return append(more, "SANDBOX_WORKSPACE_ROOT="+string(r))
}

// command runs `loombox workspace`, which must exit with code and mention words.
func (r workspaceRoot) command(t *testing.T, code int, words string, argv ...string) string {
	t.Helper()
	out, got := harness.Run(t, harness.Config{State: t.TempDir(), Env: r.env(), Args: append([]string{"workspace"}, argv...)})
	harness.Equal(t, fmt.Sprint("the exit code of ", argv, ": ", out), got, code)
	harness.Mentions(t, out, words)
	return out
}

// plantTree fills /work, and returns a check that another session has the same.
func plantTree(t *testing.T, s *harness.Session) func(*harness.Session) {
	t.Helper()
	const describe = `find . -printf '%p %y %m %n %U:%G %l\n' | sort; cat dir/secret`
	s.Run(t, `mkdir -m 750 dir && echo kept >dir/secret && chmod 400 dir/secret && ln dir/secret hard &&
		ln -s dir/secret soft && ln -s /no/where dangling && install -m 755 /dev/null tool`)
	want := s.Run(t, describe)
	harness.Mentions(t, want, "./hard f 400 2 1000:1000")
	return func(later *harness.Session) {
		t.Helper()
		harness.Equal(t, "the workspace", later.Run(t, describe), want)
		later.Run(t, "echo x >dir/new && rm dir/new")
	}
}

// reopen waits for the workspace's last session to let go of it.
func reopen(t *testing.T, server *harness.Server) (s *harness.Session) {
	t.Helper()
	harness.Eventually(t, "the workspace opens", func() bool {
		if opened := server.Call(t, "sandbox_open", inWorkspace); !opened.IsError {
			s = server.Adopt(t, opened)
		}
		return s != nil
	})
	return s
}

func TestWorkspaceSurvivesCloseKillAndExpiry(t *testing.T) {
	t.Parallel()
	root, state := newWorkspaceRoot(t), harness.State(t)
	server := harness.StartWith(t, harness.Config{State: state, Env: root.env()})
	s := server.Open(t, inWorkspace)
	harness.Equal(t, "a new workspace", s.Run(t, "ls -A"), "")
	intact := plantTree(t, s)
	harness.Fails(t, server.Call(t, "sandbox_open", inWorkspace), s.ID)
	harness.Fails(t, server.Call(t, "sandbox_open", args{"workspace": "../project"}), "not valid")
	s.Close(t)
	intact(server.Open(t, inWorkspace))

	server.Kill(t)
	idle := "SANDBOX_SESSION_IDLE_TTL=" + harness.Scale(t, 2*time.Second).String()
	server = harness.StartWith(t, harness.Config{State: state, Env: root.env(idle, "SANDBOX_GC_INTERVAL=100ms")})
	intact(server.Open(t, inWorkspace))
	harness.Eventually(t, "the session expires", func() bool { return len(server.List(t)) == 0 })
	intact(reopen(t, server))
}

func TestRuntimeChangeKeepsAWorkspace(t *testing.T) {
	t.Parallel()
	root := newWorkspaceRoot(t)
	native := harness.Start(t, root.env("SANDBOX_RUNTIME=runc", "SANDBOX_RUNTIME_PATH")...)
	gvisor := harness.Start(t, root.env(runtimeEnv("runsc", harness.Program(t, "runsc"))...)...)
	s := native.Open(t, inWorkspace)
	intact := plantTree(t, s)
	harness.Fails(t, gvisor.Call(t, "sandbox_open", inWorkspace), "in use")
	s.Close(t)

	s = gvisor.Open(t, inWorkspace)
	intact(s)
	s.Run(t, "echo gvisor >>tool")
	s.Close(t)
	s = native.Open(t, inWorkspace)
	intact(s)
	harness.Equal(t, "what gVisor wrote", s.Read(t, "tool"), "gvisor\n")
}

func TestWorkspaceOfTheSidecarOpensInPlaceAndIsClosedToHostUsers(t *testing.T) {
	t.Parallel()
	root := newWorkspaceRoot(t)
	dir := filepath.Join(string(root), tokenOwner, "project")
	notes := filepath.Join(dir, "notes")
	harness.Check(t, os.MkdirAll(dir, 0o755))
	harness.Check(t, os.WriteFile(notes, []byte("old\n"), 0o644))
	for _, path := range []string{filepath.Dir(dir), dir, notes} {
		harness.Check(t, os.Chown(path, 1000, 1000))
	}
	hostUserReads := func() bool {
		cat := exec.CommandContext(t.Context(), "cat", notes)
		cat.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
		return cat.Run() == nil
	}
	harness.Equal(t, "a host user reads it at first", hostUserReads(), true)

	s := harness.Start(t, root.env()...).Open(t, inWorkspace)
	s.Run(t, "echo new >>notes && touch made")
	got, err := os.ReadFile(notes)
	harness.Check(t, err)
	harness.Equal(t, "the file on the host", string(got), "old\nnew\n")
	var made syscall.Stat_t
	harness.Check(t, syscall.Stat(filepath.Join(dir, "made"), &made))
	harness.Equal(t, "a new file's owner on the host", fmt.Sprint(made.Uid, made.Gid), "1000 1000")
	harness.Equal(t, "a host user reads it once it has been opened", hostUserReads(), false)
}

func TestWorkspaceLimitEndsTheSessionAndAllowsACleanUp(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, newWorkspaceRoot(t).env("SANDBOX_WORKSPACE_MAX_MB=4")...)
	s := server.Open(t, inWorkspace)
	s.Write(t, "kept", "kept")
	s.Exec(t, "for i in 1 2 3 4; do head -c 3M /dev/zero >big$i; done")
	harness.Eventually(t, "the session ends", func() bool { return len(server.List(t)) == 0 })
	harness.Fails(t, s.Exec(t, "true"), "workspace", "limit")

	s = reopen(t, server)
	harness.Fails(t, s.Call(t, "sandbox_write", args{"path": "more", "content": "x"}), "limit")
	harness.Fails(t, s.Exec(t, "echo x >>kept"))
	s.Run(t, "rm big*")
	harness.Eventually(t, "writing works again", func() bool { return !s.Exec(t, "echo x >more").IsError })
	harness.Equal(t, "the file that was kept", s.Read(t, "kept"), "kept")
}

func TestWorkspaceCommands(t *testing.T) {
	t.Parallel()
	const tenant = "Acme/../Inc"
	root := newWorkspaceRoot(t)
	server := harness.Start(t, root.env()...)
	s := server.Open(t, inWorkspace)
	s.Write(t, "dir/file", "handed over")
	root.command(t, 0, "yes", "list")
	root.command(t, 1, "in use", "mv", tokenOwner, "project", "--to-tenant", tenant)
	root.command(t, 1, "in use", "rm", tokenOwner, "project")
	s.Close(t)
	root.command(t, 1, "not valid", "mv", tokenOwner, "project", "--to-owner", "alice")
	root.command(t, 0, "moved", "mv", tokenOwner, "project", "--to-tenant", tenant)

	var listed []struct{ Owner, Tenant, Name string }
	harness.Check(t, json.Unmarshal([]byte(root.command(t, 0, "bytes", "list", "--json")), &listed))
	harness.Equal(t, "the list", fmt.Sprint(listed), fmt.Sprintf("[{%s %s project}]", tokenOwner, tenant))

	s = server.Open(t, inWorkspace)
	harness.Equal(t, "what the former owner has", s.Run(t, "ls -A"), "")
	s.Close(t)
	root.command(t, 1, "already exists", "mv", tokenOwner, "project", "--tenant", tenant, "--to-tenant", "")

	server.Client = server.Client.With("X-Loom-Tenant", tenant)
	s = server.Open(t, inWorkspace)
	harness.Equal(t, "what the tenant has", s.Read(t, "dir/file"), "handed over")
	s.Close(t)
	root.command(t, 0, "removed", "rm", tokenOwner, "project", "--tenant", tenant)
	root.command(t, 1, "no such workspace", "rm", tokenOwner, "project", "--tenant", tenant)
	root.command(t, 0, "project", "list")
}

func TestWorkspaceRefusesSpaceBeyondTheEndOfAFile(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, "SANDBOX_WORKSPACE_ROOT="+filepath.Join(t.TempDir(), "workspaces"))
	s := server.Open(t, args{"workspace": "a"})
	harness.Equal(t, "an ordinary fallocate", s.Run(t, "fallocate -l 1M f && stat -c %s f"), "1048576")
	harness.Fails(t, s.Exec(t, "fallocate -n -l 2M f"), "not permitted")
	const ioctl = `python3 -c 'import fcntl; fcntl.ioctl(open("f", "r+"), %d, bytes(48))'`
	harness.Fails(t, s.Exec(t, fmt.Sprintf(ioctl, 0x40305828)), "not permitted") // FS_IOC_RESVSP
	s.Run(t, fmt.Sprintf(ioctl, 0x5451))                                         // FIOCLEX
}
