"""A webhook on loopback, which keeps what it is sent."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

SECRET = "T0123/B0456/s3cr3tpath"


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/services/{SECRET}"
        self.status, self.texts = 200, []
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.texts.append(body["text"])
        if self.server.status is None:
            self.wfile.write(f"no HTTP for {self.path}\r\n".encode())
            return
        self.send_response(self.server.status, self.path)
        self.send_header("Location", self.path)
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
