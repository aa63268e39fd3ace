"""Exchanges two names, atomically and for ever."""
import ctypes, sys

AT_FDCWD, RENAME_EXCHANGE = -100, 2
libc = ctypes.CDLL(None)
a, b = (name.encode() for name in sys.argv[1:])
while libc.renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0:
    pass
