"""A server of the test's own on 127.0.0.1, and plain clients for it."""

import contextlib
import http.client
import json
import re
import signal
import socket
import threading
import time
from typing import NamedTuple

from tests.harness import TIME_LIMIT, has_sanitizer_report

HELLO = [{"role": "user", "content": "Hello"}]
SHORT = {"prompt": "Hello", "max_tokens": 2}
# Runs for minutes, so it is in flight until the test ends it.
ENDLESS = {"prompt": "Hello", "max_tokens": 4000, "ignore_eos": True, "n": 128}
PATIENCE = 120  # seconds; it only ends a wait that would never end


def wait_for(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    def events(self):
        """A stream's chunks, with [DONE] as that string."""
        assert self.headers["Content-Type"] == "text/event-stream", self.body
        *events, rest = self.body.decode().split("\n\n")
        assert rest == "" and all(event.startswith("data: ") for event in events)
        return [e[6:] if e == "data: [DONE]" else json.loads(e[6:]) for e in events]

    def error(self, status, code=None):
        """Asserts that this is OpenAI's error body, and returns its contents."""
        assert (self.status, self.headers["Content-Type"]) == (status, "application/json"), self
        error = json.loads(self.body)["error"]
        assert set(error) == {"message", "type", "param", "code"} and error["code"] == code, error
        return error


def begin_reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def end_reply(response):
    with response:
        return Reply(response.status, response.headers, response.read())


def read_reply(connection):
    return end_reply(begin_reply(connection))


def encode(path, body=None, headers=None, method=None):
    data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
    method = method or ("GET" if body is None else "POST")
    lines = {"Host": "test", "Content-Length": len(data), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + data


class Server:
    """Its log lines go to a file, unless `stderr` says otherwise. At the end of a `with`
    block it must stop cleanly. With no `model`, the flags name one."""

    def __init__(self, verbatim, model, *flags, threads=1, **options):
        self.verbatim = verbatim
        self.log_path = verbatim.folder / f"serve-{time.monotonic_ns()}.log"
        with self.log_path.open("wb") as log:
            named = ("-m", model) if model else ()
            command = ("serve", *named, "--port", 0, "--threads", threads, *flags)
            self.process = verbatim.start(*command, **{"stderr": log, **options})
        ready = self.process.stdout.readline().decode()
        found = re.fullmatch(r"listening on (https?://127\.0\.0\.1:(\d+))\n", ready)
        if not found:
            self.stop(signal.SIGKILL)
            raise AssertionError(ready + self.log_path.read_text())
        self.url, self.port = found[1], int(found[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.stop() == 0

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status, after checking that no sanitizer spoke."""
        with self.process:
            try:
                self.process.send_signal(how)
                self.process.wait(PATIENCE)
            finally:
                self.process.kill()
        text = self.log_path.read_text()
        assert not has_sanitizer_report(text), text[-6000:]
        return self.process.returncode

    def connect(self, data=b"", window=None):
        connection = socket.socket()
        if window:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        connection.settimeout(TIME_LIMIT)
        try:
            connection.connect(("127.0.0.1", self.port))
            connection.sendall(data)
        except OSError:
            connection.close()
            raise
        return connection

    def start(self, body, **options):
        """Sends a completion, and returns its connection."""
        return self.connect(encode("/v1/completions", body), **options)

    def raw(self, data):
        with self.connect(data) as connection:
            return read_reply(connection)

    def __call__(self, path, body=None, headers=None, method=None):
        return self.raw(encode(path, body, headers, method))

    def complete(self, body, headers=None):
        return self(
            "/v1/chat/completions" if "messages" in body else "/v1/completions", body, headers
        )

    def metrics(self):
        """A function: `metric(name, **labels)` adds up the series that have those labels."""
        lines = [line for line in self("/metrics").body.decode().splitlines() if line[0] != "#"]

        def metric(name, **labels):
            wanted = [f'{label}="{value}"' for label, value in labels.items()]
            found = [s for s in lines if s.startswith(name + "{") and all(w in s for w in wanted)]
            return sum(float(series.rsplit(" ", 1)[1]) for series in found)

        return metric

    def wait_for_metric(self, name, value, **labels):
        wait_for(lambda: self.metrics()(name, **labels) == value)

    def wait_until_empty(self):
        """No request, slot or KV page is held."""
        self.wait_for_metric("verbatim_requests_in_flight", 0)
        for gauge in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
            self.wait_for_metric(f"vllm:{gauge}", 0)

    def log(self, event="request"):
        lines = [json.loads(line) for line in self.log_path.read_text().split("\n")[:-1]]
        return [line for line in lines if line["event"] == event]

    def receipts(self):
        return self.verbatim("log", "list", "--json").ok().json()


@contextlib.contextmanager
def background(work, threads):
    """Calls `work` over and over on each thread, until the block ends or it returns False."""
    ended, failures = threading.Event(), []

    def repeat():
        try:
            while not ended.is_set() and work() is not False:
                pass
        except Exception as failure:
            failures.append(failure)

    running = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in running:
            thread.join()
    if failures:
        raise failures[0]
