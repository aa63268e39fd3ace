"""Takes every inotify instance that it can, prints how many, and leaves a child holding them."""
import ctypes, os, signal

libc = ctypes.CDLL(None)
taken = 0
while libc.inotify_init() >= 0:
    taken += 1
null = os.open(os.devnull, os.O_WRONLY)  # fails if it was descriptors that ran out
print(taken, flush=True)
if os.fork() == 0:
    os.dup2(null, 1)
    os.dup2(null, 2)
    signal.pause()
