"""Tries each way into a process (by default a new child), and prints those that are open."""
import ctypes, errno, os, resource, subprocess, sys

PTRACE_SEIZE, SYS_PIDFD_GETFD = 0x4206, 438
libc = ctypes.CDLL(None, use_errno=True)
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
child.stdin.write(b".")
child.stdout.read(1)
pid = int(sys.argv[1]) if sys.argv[1:] else child.pid


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")


for name, way in {
    "memory": lambda: open(f"/proc/{pid}/mem", "r+b"),
    "environment": lambda: open(f"/proc/{pid}/environ", "rb").read(),
    "descriptors": lambda: os.readlink(f"/proc/{pid}/fd/1"),
    "pidfd": lambda: checked(libc.syscall(SYS_PIDFD_GETFD, os.pidfd_open(pid), 1, 0)),
    "ptrace": lambda: checked(libc.ptrace(PTRACE_SEIZE, pid, None, None)),
    "limits": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
}.items():
    try:
        way()
        print(name)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EACCES, errno.ENOSYS):
            raise
child.kill()
