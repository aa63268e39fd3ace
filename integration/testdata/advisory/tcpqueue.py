"""Fills loopback connections that nobody reads, and prints the megabytes queued."""
import socket, sys

count = int(sys.argv[1])
listener = socket.create_server(("127.0.0.1", 0), backlog=count)
pairs = [(socket.create_connection(listener.getsockname()), listener.accept()) for _ in range(count)]
queued, chunk = 0, bytes(1 << 16)
for sender, _ in pairs:
    sender.setblocking(False)
    try:
        while True:
            queued += sender.send(chunk)
    except BlockingIOError:
        pass
print(queued >> 20)
