"""A small web server for the proxy's tests, bound to the guest's loopback."""

import base64
import hashlib
import json
import pathlib
import struct
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/socket":
            self.websocket()
        elif self.path == "/events":
            self.events()
        else:
            self.describe(b"")

    def do_POST(self):
        if length := self.headers["Content-Length"]:
            return self.describe(self.rfile.read(int(length)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.describe(body)

    def describe(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = json.dumps({"path": self.path, "headers": headers, "md5": hashlib.md5(body).hexdigest()}).encode()
        self.send_response(201)
        self.send_header("Set-Cookie", "a=1")
        self.send_header("Set-Cookie", "b=2")
        self.send_header("Content-Length", len(reply))
        self.end_headers()
        self.wfile.write(reply)

    def events(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        try:
            for number in range(6000):
                self.wfile.write(b"data: %d\n\n" % number)
                time.sleep(0.1)
        except OSError:
            pathlib.Path("/tmp/hung-up").touch()

    def websocket(self):
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_SALT).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.send_header("Sec-WebSocket-Protocol", "second")
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(2):
            extra = self.rfile.read({126: 2, 127: 8}.get(head[1] & 127, 0))
            size = int.from_bytes(extra, "big") if extra else head[1] & 127
            mask = (self.rfile.read(4) * (size // 4 + 1))[:size]
            data = (int.from_bytes(self.rfile.read(size), "big") ^ int.from_bytes(mask, "big")).to_bytes(size, "big")
            if data == b"bye":
                return self.wfile.write(b"\x88\x06" + struct.pack(">H", 4001) + b"done")
            self.wfile.write(bytes([head[0], head[1] & 127]) + extra + data)


ThreadingHTTPServer(("127.0.0.1", 3000), Handler).serve_forever()
