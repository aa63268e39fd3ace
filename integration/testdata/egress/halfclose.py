"""halfclose.py HOST: send 4 MiB to HOST's echo port, stop sending, and expect it all back."""
import os
import socket
import sys
import threading

sent = os.urandom(4 << 20)
conn = socket.create_connection((sys.argv[1], 7), timeout=60)


def send():
    conn.sendall(sent)
    conn.shutdown(socket.SHUT_WR)


threading.Thread(target=send).start()
got = conn.makefile("rb").read()
print("intact" if got == sent else f"{len(got)} bytes came back, which differ")
