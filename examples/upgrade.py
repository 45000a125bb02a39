#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR Apache-2.0
"""An HTTP server and client that use RDMA where they can, with no library.

python3 upgrade.py serve 192.0.2.1 8080
python3 upgrade.py get 192.0.2.1 8080
"""

import contextlib
import http.client
import http.server
import socket
import sys

TCP_ULP = 31


def upgrade(sock):
    # Without the module this fails, and the socket stays on TCP.
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.IPPROTO_TCP, TCP_ULP, b"rdmafd")


class Server(http.server.HTTPServer):
    def server_bind(self):
        upgrade(self.socket)
        super().server_bind()


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        # A client that came over TCP has a plain socket.
        protocol = self.connection.getsockopt(socket.IPPROTO_TCP, TCP_ULP, 16)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello over RDMA\n" if protocol else b"hello over TCP\n")


def get(address):
    connection = http.client.HTTPConnection(*address)
    connection.sock = socket.socket()
    upgrade(connection.sock)
    connection.sock.connect(address)
    connection.request("GET", "/")
    print(connection.getresponse().read().decode(), end="")


match sys.argv[1:]:
    case ["serve", host, port]:
        Server((host, int(port)), Hello).serve_forever()
    case ["get", host, port]:
        get((host, int(port)))
    case _:
        sys.exit("usage: upgrade.py serve|get HOST PORT")
