"""A model hub on the loopback interface, in the shape of huggingface.co or of a caching mirror.

The hub pages its listings, names its errors, and redirects: within itself for small files, and to
a second server, its CDN, for large ones. The mirror answers everything itself, with bare errors.
"""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

NAME = "org/tiny"
PAGE = 3


def is_large(name):
    return name.endswith(".safetensors")


def git_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def tree_entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_id(data)}
    if is_large(name):
        lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
        entry.update(oid=git_id(b"a pointer"), lfs=lfs)
    return entry


def tree(files, below):
    """The entries of one folder, whose name is empty or ends in a slash."""
    entries = {}
    for name, data in files.items():
        if name.startswith(below):
            first, slash, _ = name.removeprefix(below).partition("/")
            folder = {"type": "directory", "path": below + first, "size": 0, "oid": git_id(b"")}
            entries[first] = folder if slash else tree_entry(name, data)
    return entries.values()


def contents(folder):
    paths = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class Seen(NamedTuple):
    at_cdn: bool
    path: str
    range: str | None
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def begin(self, code, length, headers=()):
        self.send_response(code)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()

    def answer(self, code, body=b"", headers=()):
        self.begin(code, len(body), headers)
        self.wfile.write(body)

    def fail(self, fault):
        """A status, a status and headers, or "drop" for no answer."""
        if fault == "drop":
            self.close_connection = True
        else:
            code, headers = (fault, {}) if isinstance(fault, int) else fault
            self.answer(code, b"", headers)

    def refuse(self, code, cause):
        if not self.server.hub.mirror:
            self.answer(code, b"{}", {"X-Error-Code": cause})
        elif code == 404:
            self.answer(404)
        else:
            self.answer(403, b"not served here\n", {"Content-Type": "text/plain"})

    def do_GET(self):
        hub, authorization = self.server.hub, self.headers["Authorization"]
        at_cdn = self.server is hub.cdn
        hub.seen.append(Seen(at_cdn, self.path, self.headers["Range"], authorization))
        path, _, query = self.path.partition("?")
        parts = [unquote(part) for part in path.split("/")[1:]]
        if hub.down:
            self.close_connection = True
        elif parts[0] == "stored":
            self.send_file(parts[1], "/".join(parts[2:]))
        elif f"/{NAME}/" not in path:
            self.refuse(401, "RepoNotFound")
        elif parts[0] == "api":
            self.send_listing(parts[4], parts[5], "".join(f"{p}/" for p in parts[6:]), query)
        elif hub.token and authorization != f"Bearer {hub.token}":
            self.refuse(401, "GatedRepo")
        elif hub.mirror:
            self.send_file(parts[3], "/".join(parts[4:]))
        else:
            origin = hub.url(hub.cdn) if is_large(parts[4]) else ""
            self.answer(302, b"Found", {"Location": f"{origin}/stored/{'/'.join(parts[3:])}"})

    def send_listing(self, route, revision, below, query):
        hub = self.server.hub
        if fault := hub.listing_faults and hub.listing_faults.pop(0):
            return self.fail(fault)
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.refuse(404, "RevisionNotFound")
        if route == "revision":
            return self.answer(200, json.dumps({"sha": hub.named_commit or commit}).encode())
        entries = [hub.list_as(entry) for entry in tree(hub.commits[commit], below)]
        start = int(query.removeprefix("cursor=") or 0)
        end = len(entries) if hub.mirror else start + PAGE
        link = f'<{hub.url()}{self.path.partition("?")[0]}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        self.answer(200, json.dumps(entries[start:end]).encode(), headers)

    def send_file(self, commit, name):
        hub = self.server.hub
        data = hub.serve_as(name, hub.commits[commit][name])
        asked = self.headers["Range"] if hub.ranges else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked else 0
        fault = hub.faults.pop(0) if is_large(name) and hub.faults else None
        if fault and not callable(fault):
            return self.fail(fault)
        if asked and start >= len(data):
            return self.answer(416)
        part = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if asked else {}
        self.begin(206 if asked else 200, len(data) - start, part)
        if fault:
            self.close_connection = True
            fault(self.wfile, data[start:])
        else:
            self.wfile.write(data[start:])


class MockHub:
    def __init__(self, mirror):
        self.mirror = mirror
        self.commits, self.refs, self.seen = {}, {}, []
        self.token = None  # needed for files, if set
        self.ranges = True
        self.down = False
        self.named_commit = None
        self.list_as = lambda entry: entry
        self.serve_as = lambda name, data: data
        # One for each coming request for weights: what Handler.fail takes, or a function(socket,
        # body). And the former, or None, for each coming request for a listing.
        self.faults, self.listing_faults = [], []
        self.main, self.cdn = self.listen(), self.listen()

    def listen(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    def url(self, server=None):
        return f"http://127.0.0.1:{(server or self.main).server_port}"

    def close(self):
        for server in (self.main, self.cdn):
            server.shutdown()
            server.server_close()

    def publish(self, folder, revision="main", changes=()):
        """Makes a commit of the folder. `changes` add files, or with None remove them."""
        files = contents(folder) | dict(changes)
        commit = git_id(b"%d" % len(self.commits))
        self.commits[commit] = {name: data for name, data in files.items() if data is not None}
        self.refs[revision] = commit
        return commit

    def downloads(self, suffix=""):
        """The requests for files whose names end so."""
        return [s for s in self.seen if "/resolve/" in s.path and s.path.endswith(suffix)]
