"""Usage: exposed.py NAME ADDRESS PORT. Returns once a server listens there."""
import http.server
import os
import socket
import socketserver
import sys

name, address, port = sys.argv[1:]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.reply(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        if self.headers["Upgrade"] == "websocket":
            self.echo()
        elif self.path == "/stream":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nfirst\n")
            self.rfile.read()
        else:
            self.reply(f"{name} {self.headers['Host']} {self.path}".encode())

    def echo(self):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)
        self.wfile.write(b"bye\n")


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in address else socket.AF_INET


server = Server((address, int(port)), Handler)
if os.fork() == 0:
    server.serve_forever()
