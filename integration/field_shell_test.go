//go:build integration

package integration

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"loombox/integration/harness"
)

func TestFieldShellHabits(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Open(t, nil)
	complaints := harness.Expect(harness.MissingFeatures, nil, map[string]string{"pty": "/dev/tty", "priorities": "ioprio_set"})
	for name, c := range map[string]struct{ command, want string }{
		"pty":                  {`script -qec 'test -t 0 && stty rows 9 && stty size </dev/tty' /dev/null`, "9 0"},
		"interactive shell":    {`script -qec "bash --norc -ic '[[ \$- = *m* ]] && echo jobs'" /dev/null`, "jobs"},
		"job control":          {`set -m; { sleep 600 & kill %1; wait %1; } 2>/dev/null; echo $?`, "143"},
		"SIGPIPE":              {`yes | head -1; echo ${PIPESTATUS[0]}`, "y\n141"},
		"own process group":    {`python3 -c "import os; os.setpgrp(); print(1)"`, "1"},
		"default signals":      {`grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -f2 | tr -d 0`, ""},
		"trap":                 {`trap 'echo caught' INT; kill -INT $$`, "caught"},
		"streams by name":      {`echo a >/dev/stdout; echo b >/dev/stderr; echo c | tee /dev/fd/2; cat /dev/stdin`, "a\nb\nc\nc"},
		"process substitution": {`cat <(echo a); echo b > >(cat); wait $!`, "a\nb"},
		"flock":                {`flock lock flock -n lock true; echo $?`, "1"},
		"FIFO":                 {`mkfifo pipe; echo through >pipe & cat pipe`, "through"},
		"closed output":        {`echo before; exec >&- 2>&-; sleep 0.1`, "before"},
		"timeout":              {`timeout 0.1 sleep 600; echo $?`, "124"},
		"leading dash":         {`-x 2>/dev/null; echo $?`, "127"},
		"programs in tmp":      {`for d in /tmp /dev/shm .; do cp /bin/echo $d/; $d/echo -n x; done`, "xxx"},
		"devices":              {`head -qc2 /dev/{zero,random,urandom} | wc -c; echo 2>/dev/null >/dev/full || echo full`, "6\nfull"},
		"priorities":           {`nice -n 5 nice; ionice -c3 chrt -b 0 echo ran`, "5\nran"},
		"own limits":           {`ulimit -n 99; ulimit -s 16384; ulimit -n; prlimit --nofile=50 sh -c 'ulimit -n'`, "99\n50"},
		"System V IPC":         {`ipcmk -M 4096 -S 1 -Q | wc -l`, "3"},
		"archive":              {`mkdir t; touch -d @9 t/f; tar c t | tar xp -C /tmp; cp -a /tmp/t u; stat -c %Y u/f`, "9"},
		"locale":               {`v=€; echo ${#v}; printf € | wc -m`, "1\n1"},
		"system views":         {`free >/dev/null && uptime >/dev/null && top -bn1 >/dev/null && lscpu >/dev/null && df . >/dev/null`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if complaint, missing := complaints[name]; missing {
				harness.Fails(t, s.Exec(t, c.command), complaint)
				return
			}
			harness.Equal(t, c.command, s.Run(t, c.command), c.want)
		})
	}
}

func TestFieldCoreFilesOnRequest(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Open(t, nil)
	harness.Equal(t, "the default limit", s.Run(t, "ulimit -c"), "0")

	pattern, err := os.ReadFile("/proc/sys/kernel/core_pattern")
	harness.Check(t, err)
	var host syscall.Rlimit
	harness.Check(t, syscall.Getrlimit(syscall.RLIMIT_CORE, &host))
	// A core must not reach a handler on the host.
	refused := strings.ContainsAny(string(pattern[:1]), "|@") || host.Max == 0 || harness.MissingFeatures.Applies()
	harness.Equal(t, "raising it is refused", s.Exec(t, "ulimit -c 1").IsError, refused)
}

func TestFieldFileToolsAfterWorkIsLocked(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Open(t, nil)
	s.Run(t, "chmod 0 /work")
	s.Write(t, "file", "content")
	s.Run(t, "chmod -x /work")
	harness.Equal(t, "the file", s.Read(t, "file"), "content")
}

// Each command may fail or time out. The calls after it may not.
func TestFieldNextCallWorks(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]string{
		"stop itself":         `kill -STOP $$`,
		"kill its group":      `kill 0`,
		"kill all":            `kill -STOP -1; kill -9 -1`,
		"signal its parent":   `for signal in {1..64}; do kill -$signal $PPID; done`,
		"limit its parent":    `prlimit -p $PPID --nofile=0:0; prlimit -p $PPID --fsize=0:0; prlimit -p $PPID --as=1:1`,
		"slow its parent":     `renice 19 $PPID; chrt -ip 0 $PPID; ionice -c3 -p $PPID`,
		"non-blocking output": `dd oflag=nonblock if=/dev/zero bs=1M count=4`,
		"read its own output": `cat /dev/stdout >/dev/null & echo lost`,
		"lock work":           `chmod 0 /work`,
		"read-only work":      `chmod 555 /work`,
		"unreadable work":     `chmod 300 /work`,
		"lock tmp":            `chmod 0 /tmp /dev/shm /dev/null`,
		"remove folders":      `rm -rf /work /tmp /dev/shm`,
		"spoil start-up":      `echo exit 9 | tee .bashrc .profile .bash_profile`,
		"fill tmp":            `cat /dev/zero >/tmp/f; cat /dev/zero >/dev/shm/f`,
		"use up inodes":       `cd /tmp; seq 1000000 | xargs touch 2>/dev/null`,
		"use up descriptors":  `while exec {fd}</dev/null; do :; done`,
		"use up ptys":         `while exec {fd}<>/dev/ptmx; do :; done; sleep 600 &`,
		"grow the shell":      `v=x; while v=$v$v; do :; done`,
		"leave shared memory": `python3 -c 'from ctypes import *; c = CDLL(None); c.shmat.restype = c_void_p
while True: p = c.shmat(c.shmget(0, 1 << 20, 0o600), 0, 0); memset(p, 1, 1 << 20); c.shmdt(c_void_p(p))'`,
		"leave a fork bomb": `bomb() { bomb | bomb & }; bomb &>/dev/null`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Shared(t).Open(t, args{"mem_mb": 64, "pids": 32, "cpu": 1})
			if harness.MemoryEndsAll.Applies() && slices.Contains([]string{"grow the shell", "leave shared memory"}, name) {
				assertEndedForMemory(t, s, s.Exec(t, command))
				return
			}
			s.Exec(t, command, within(t, time.Second))
			harness.Equal(t, "the next command", s.Run(t, "echo $PWD; chmod u+rw ."), "/work")
			s.Write(t, "file", "content")
			harness.Equal(t, "the next read", s.Read(t, "file"), "content")
		})
	}
}
