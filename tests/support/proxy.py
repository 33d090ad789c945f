"""A proxy on loopback in front of an S3 server, which records requests and injects faults."""

import http.client
import http.server
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str  # the path and the query
    headers: dict
    body: bytes
    arrived: float = field(default_factory=time.monotonic)
    answered: float = float("inf")

    @property
    def key(self):
        """The object's name, without its bucket."""
        return unquote(urlsplit(self.target).path).lstrip("/").partition("/")[2]

    @property
    def changes(self):
        return self.method not in ("GET", "HEAD")


def longest_chain(requests):
    """The most requests of which each arrived after the one before it was answered."""
    length, last_answer = 0, float("-inf")
    for request in sorted(requests, key=lambda request: request.answered):
        if request.arrived >= last_answer:
            length, last_answer = length + 1, request.answered
    return length


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def s3_error(status, code, **headers):
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return Reply(status, body, {name.replace("_", "-"): text for name, text in headers.items()})


class Proxy(http.server.ThreadingHTTPServer):
    """`intercept(request)` may wait, and may return a `Reply` to give in the server's place."""

    request_queue_size = 128

    def __init__(self, s3_environment):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._upstream = urlsplit(s3_environment["AWS_ENDPOINT_URL"]).port
        self.env = s3_environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}
        self.requests, self.intercept = [], lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self._upstream, timeout=60)
        try:
            connection.request(request.method, request.target, request.body, request.headers)
            response = connection.getresponse()
            return Reply(response.status, response.read(), dict(response.getheaders()))
        finally:
            connection.close()

    def handle_error(self, request, client_address):
        """Clients are killed in the middle of requests."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: text for name, text in self.headers.items() if name.lower() != "expect"}
        self.server.requests.append(request := Request(self.command, self.path, headers, body))
        reply = self.server.intercept(request) or self.server.forward(request)
        request.answered = time.monotonic()
        self.send_response_only(reply.status)
        given = {name.lower(): text for name, text in reply.headers.items()}
        if self.command != "HEAD" or "content-length" not in given:
            given["content-length"] = str(len(reply.body))
        for name, text in given.items():
            if name not in ("connection", "transfer-encoding"):
                self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def log_message(self, *_):
        pass
