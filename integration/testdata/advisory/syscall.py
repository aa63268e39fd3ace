"""Makes each system call, given as "number,argument,...", and prints ok or its errno."""
import ctypes, errno, sys

libc = ctypes.CDLL(None, use_errno=True)
for call in sys.argv[1:]:
    words = [int(word) for word in call.split(",")] + [0] * 6
    failed = libc.syscall(*map(ctypes.c_long, words[:7])) < 0
    print(errno.errorcode[ctypes.get_errno()] if failed else "ok")
