"""Passes a client's requests on to the server as they are, and notes which test made each."""

import contextlib
import http.client
import json
import re
import socket
import socketserver
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from .._library import Json
from .server import LOOPBACK

# These belong to one connection.
NOT_PASSED = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


@dataclass
class Call:
    url: str = ""
    body: Json = field(default_factory=dict)
    receipt: str | None = None  # only if a model ran
    lost: str | None = None  # why the server's response did not come
    ended: threading.Event = field(default_factory=threading.Event)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, server_port: int) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.server_port = server_port
        self.base_url = f"http://{LOOPBACK}:{self.server_address[1]}/v1"
        self._lock = threading.Lock()
        self._calls: list[Call] | None = None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def begin(self) -> None:
        with self._lock:
            self._calls = []

    def admit(self) -> Call | None:
        """None between tests."""
        with self._lock:
            if self._calls is None:
                return None
            self._calls.append(Call())
            return self._calls[-1]

    def end(self) -> list[Call]:
        """The calls since `begin`, in the order of their arrival. Some may not have ended."""
        with self._lock:
            calls, self._calls = self._calls or [], None
        return calls

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a client may leave at any time
            sys.excepthook(*sys.exc_info())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            return self.rfile.read(max(int(self.headers.get("Content-Length", 0)), 0))
        parts = []
        while (size := int(self.rfile.readline().partition(b";")[0], 16)) > 0:
            parts.append(self.rfile.read(size))
            self.rfile.readline()
        http.client.parse_headers(self.rfile)
        return b"".join(parts)

    def _send(self, data: bytes) -> None:
        """A client that has left changes nothing: a cut would fall at another token each time."""
        try:
            self.wfile.write(data)
        except OSError:
            self.close_connection = True

    def _send_head(self, status: int, reason: str, headers: list[tuple[str, str]]) -> None:
        lines = [f"HTTP/1.1 {status} {reason}", *(f"{name}: {value}" for name, value in headers)]
        self._send("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def _refuse(self, message: str) -> None:
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
        body = json.dumps({"error": error}).encode()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        self._send_head(400, "Bad Request", [*headers, ("Connection", "close")])
        self._send(body)
        self.close_connection = True

    def _ask(
        self, upstream: http.client.HTTPConnection, path: str, body: bytes
    ) -> http.client.HTTPResponse:
        upstream.putrequest(self.command, path, skip_host=True, skip_accept_encoding=True)
        for name, value in self.headers.items():
            if name.lower() not in NOT_PASSED:
                upstream.putheader(name, value)
        upstream.putheader("Content-Length", str(len(body)))
        with contextlib.suppress(ConnectionError):  # it may refuse a body before it has it all
            upstream.endheaders(body)
        return upstream.getresponse()

    def _note(self, call: Call, path: str, body: bytes, receipt: str | None) -> None:
        """As a line of a suite has it."""
        prefix = re.match("(?:/routes/([^/]+))?([^?]*)", path)
        assert prefix
        route, url = prefix[1] or self.headers["X-Verbatim-Route"], prefix[2]
        if receipt and self.command == "POST" and url != "/v1/events":
            call.url = "/v1/rerank" if url.endswith("/rerank") else url
            call.body = {**json.loads(body), **({"route": route} if route else {})}
            call.receipt = receipt

    def _pass_back(self, response: http.client.HTTPResponse) -> None:
        headers = [pair for pair in response.getheaders() if pair[0].lower() not in NOT_PASSED]
        length = response.getheader("Content-Length")
        headers.append(("Content-Length", length) if length else ("Transfer-Encoding", "chunked"))
        self._send_head(response.status, response.reason, headers)
        while data := response.read1(1 << 16):
            self._send(data if length else b"%x\r\n%s\r\n" % (len(data), data))
        if not length:
            self._send(b"0\r\n\r\n")

    def _relay(self) -> None:
        try:
            body = self._read_body()
        except ValueError:
            return self._refuse("the length of the request's body cannot be read")
        call = self.server.admit()
        if not call:
            return self._refuse(
                "no test that uses the fixture `verbatim` is running, so this call could not be "
                "pinned; make it before the test's teardown"
            )
        # Anthropic's clients add /v1 to their base URL, and /tokenize has none.
        path = re.sub(r"^/v1(?=/(v\d|routes)/|/(de)?tokenize|/health)", "", self.path)
        upstream = http.client.HTTPConnection(LOOPBACK, self.server.server_port, timeout=None)
        try:
            response = self._ask(upstream, path, body)
            self._note(call, path, body, response.getheader("X-Verbatim-Receipt"))
            self._pass_back(response)
        except (OSError, ValueError, http.client.HTTPException) as why:
            call.lost = f"{self.command} {path}: {why!r}"
            self.close_connection = True
        finally:
            upstream.close()
            call.ended.set()

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _relay
