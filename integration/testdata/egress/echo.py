"""echo.py HOST [COUNT]: hold up to COUNT connections to HOST's echo port, and print how many worked."""
import resource
import socket
import sys

host, count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1
_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

held = []
try:
    while len(held) < count:
        conn = socket.create_connection((host, 7), timeout=60)
        conn.sendall(b"x")
        if conn.recv(1) != b"x":
            raise ConnectionResetError("no echo")
        held.append(conn)
except (ConnectionError, socket.gaierror) as refusal:  # a timeout is no refusal
    sys.exit(f"refused after {len(held)}: {refusal}")
print("echoed", len(held))
