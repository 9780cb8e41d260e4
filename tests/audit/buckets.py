"""S3 on loopback: SeaweedFS, and a mock that demands what AWS does and can fail at any step."""

import base64
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest

from tests.app.server.harness import wait_for
from tests.harness import BUILD_DIR

WEED = os.environ.get("VERBATIM_WEED", BUILD_DIR / "seaweedfs/bin/weed")
KEY_ID, SECRET, REGION = "test-key", "test/secret+0123456789", "eu-north-1"
BUCKET, UNLOCKED = "evidence", "unlocked"
MODE, UNTIL = "x-amz-object-lock-mode", "x-amz-object-lock-retain-until-date"
HOLD = "x-amz-object-lock-legal-hold"


def variables(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": None,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": None,
        "AWS_REGION": REGION,
        "no_proxy": "127.0.0.1",
    }


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def encoded(query):
    return "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(query.items()))


def authorization(method, path, query, signed):
    """Signature Version 4, from AWS's definition."""
    names, moment = sorted(signed), signed["x-amz-date"]
    lines = [method, quote(path), encoded(query), *(f"{n}:{signed[n]}" for n in names), ""]
    request = "\n".join([*lines, ";".join(names), signed["x-amz-content-sha256"]])
    scope = f"{moment[:8]}/{REGION}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return (
        f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, SignedHeaders={';'.join(names)}, "
        f"Signature={key.hex()}"
    )


def send(port, method, path, query=None, body=b"", headers=None):
    """As the bucket's owner. Returns the status, headers and body."""
    signed = (headers or {}) | {
        "host": f"127.0.0.1:{port}",
        "content-md5": md5(body),
        "x-amz-date": datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"),
        "x-amz-content-sha256": hashlib.sha256(body).hexdigest(),
    }
    signed["authorization"] = authorization(method, path, query or {}, signed)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request(method, f"{quote(path)}?{encoded(query or {})}", body, signed)
        reply = link.getresponse()
        return reply.status, reply.headers, reply.read()


class Seaweed:
    def __init__(self, folder):
        if not shutil.which(WEED):
            pytest.skip("SeaweedFS is absent (tools/test --full installs it)")
        owner = {"accessKey": KEY_ID, "secretKey": SECRET}
        identity = {"name": "owner", "credentials": [owner], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -volume.max=30"
        flags += " -master.volumeSizeLimitMB=64 -master.electionTimeout=500ms"
        flags += " -volume.minFreeSpace=1MiB -filer.localSocket=filer.sock"
        flags += " -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock"
        self.sockets = []  # that it makes, and a kill leaves behind
        with contextlib.ExitStack() as taken:
            for part in ("master", "volume", "filer", "s3"):
                for kind in ("port.grpc", "port"):
                    free = taken.enter_context(socket.create_server(("127.0.0.1", 0)))
                    self.port = free.getsockname()[1]
                    flags += f" -{part}.{kind}={self.port}"
                    self.sockets.append(Path(f"/tmp/seaweedfs-{part}-grpc-{self.port}.sock"))
        with (folder / "log").open("w") as log:
            command = [WEED, "server", *flags.split()]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.log = folder / "log"

    def __enter__(self):
        def make_bucket():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(ConnectionError):
                lock = {"x-amz-bucket-object-lock-enabled": "true"}
                return send(self.port, "PUT", f"/{BUCKET}", headers=lock)[0] == 200

        with contextlib.ExitStack() as unless_ready:
            unless_ready.push(self)
            wait_for(make_bucket)
            assert send(self.port, "PUT", f"/{UNLOCKED}")[0] == 200
            unless_ready.pop_all()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for path in self.sockets:
            path.unlink(missing_ok=True)

    def __call__(self, method, key, body=b"", **query):
        return send(self.port, method, f"/{BUCKET}/{key}", query, body)

    def versions(self):
        """The key and id of each."""
        page = ElementTree.fromstring(send(self.port, "GET", f"/{BUCKET}", {"versions": ""})[2])
        found = page.findall("{*}Version")
        return [(each.findtext("{*}Key"), each.findtext("{*}VersionId")) for each in found]


@dataclass
class Version:
    data: bytes | None  # None is a delete marker
    until: float = 0
    held: bool = False

    def __post_init__(self):
        self.id = f"{uuid.uuid4().hex}+/="


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>a mock</Message></Error>".encode()


def element(name, **children):
    inside = "".join(f"<{k}>{escape(str(v))}</{k}>" for k, v in children.items())
    return f"<{name}>{inside}</{name}>"


class Mock(ThreadingHTTPServer):
    """`objects` has each key's versions, the oldest first. `interfere(method, key, query, act)`
    gives each answer, or None to hang up; `act()` does what was asked, and gives the right one."""

    PAGE = 3  # so that every listing has several

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.lock = self.server_address[1], threading.Lock()
        self.objects, self.uploads, self.requests = {}, {}, []
        self.default_rule, self.token, self.locks = "", None, True
        self.behave()

    def behave(self):
        self.interfere = lambda method, key, query, act: act()

    def handle_error(self, *_):
        pass  # a client that was killed

    def keys(self, part):
        return sorted(key for key in self.objects if f"/{part}/" in key)

    def act(self, method, path, query, headers, body):
        claimed = headers["Authorization"] or ""
        names = re.search(r"SignedHeaders=([^,]*)", claimed)[1].split(";")
        must_sign = {"host"} | {n.lower() for n in headers if n.lower().startswith("x-amz-")}
        if headers["x-amz-content-sha256"] != hashlib.sha256(body).hexdigest():
            return error(400, "XAmzContentSHA256Mismatch")
        signature = authorization(method, path, query, {name: headers[name] for name in names})
        if claimed != signature or must_sign - set(names):
            return error(403, "SignatureDoesNotMatch")
        if headers["x-amz-security-token"] != self.token:
            return error(400, "InvalidToken")
        if method == "PUT" and headers["Content-MD5"] != md5(body):
            return error(400, "InvalidDigest")
        bucket, _, key = path[1:].partition("/")
        if bucket != BUCKET:
            known = bucket == UNLOCKED
            return error(404, "ObjectLockConfigurationNotFoundError" if known else "NoSuchBucket")
        with self.lock:
            if not key:
                return 200, {}, self.describe(query).encode()
            if "versionId" in query:
                found = [v for v in self.objects.get(key, []) if v.id == query["versionId"]]
                if not found:
                    return error(404, "NoSuchVersion")
                return self.on_version(method, found[0], query, headers, body)
            return self.upload(method, key, query, headers, body)

    def describe(self, query):
        if "object-lock" in query:
            enabled = "<ObjectLockEnabled>Enabled</ObjectLockEnabled>" + self.default_rule
            return f"<ObjectLockConfiguration>{enabled}</ObjectLockConfiguration>"
        prefix, after = query["prefix"], query.get("key-marker", "")
        keys = sorted(key for key in self.objects if key.startswith(prefix))
        if "delimiter" in query:
            folders = sorted({prefix + key[len(prefix) :].split("/")[0] + "/" for key in keys})
            parts = [element("CommonPrefixes", Prefix=folder) for folder in folders]
        else:
            rows = [(key, v) for key in keys for v in reversed(self.objects[key])]
            ids = [v.id for _, v in rows]
            if "version-id-marker" in query:
                rows = rows[ids.index(query["version-id-marker"]) + 1 :]
            else:
                rows = [row for row in rows if row[0] > after]
            parts = [
                element("DeleteMarker", Key=key, VersionId=v.id)
                if v.data is None
                else element("Version", Key=key, VersionId=v.id, Size=len(v.data))
                for key, v in rows[: self.PAGE]
            ]
            if len(rows) > self.PAGE:
                key, last = rows[self.PAGE - 1]
                parts.append(f"<IsTruncated>true</IsTruncated><NextKeyMarker>{key}</NextKeyMarker>")
                parts.append(f"<NextVersionIdMarker>{last.id}</NextVersionIdMarker>")
        return f'<ListVersionsResult xmlns="x">{"".join(parts)}</ListVersionsResult>'

    def on_version(self, method, version, query, headers, body):
        if "legal-hold" in query:
            version.held = ElementTree.fromstring(body).findtext("{*}Status") == "ON"
        elif "retention" in query:
            asked = ElementTree.fromstring(body)
            until = datetime.fromisoformat(asked.findtext("{*}RetainUntilDate")).timestamp()
            if until < version.until or asked.findtext("{*}Mode") != "COMPLIANCE":
                return error(403, "AccessDenied")
            version.until = until
        elif method not in ("GET", "HEAD"):
            return error(403, "AccessDenied")
        shown = {HOLD: "ON" if version.held else "OFF"}
        if version.until:
            date = datetime.fromtimestamp(version.until, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
            shown |= {MODE: "COMPLIANCE", UNTIL: date}
        start = int((headers["Range"] or "bytes=0-")[6:-1])
        return 206 if start else 200, shown, version.data[start:] if method == "GET" else b""

    def upload(self, method, key, query, headers, body):
        if "uploadId" in query:
            if query["uploadId"] not in self.uploads:
                return error(404, "NoSuchUpload")
            until, parts = self.uploads[query["uploadId"]]
            if method == "PUT":
                parts[query["partNumber"], f'"{md5(body)}"'] = body
                return 200, {"ETag": f'"{md5(body)}"'}, b""
            del self.uploads[query["uploadId"]]
            if method == "DELETE":
                return 200, {}, b""
            named = ElementTree.fromstring(body)
            pieces = [parts[p.findtext("{*}PartNumber"), p.findtext("{*}ETag")] for p in named]
            if any(len(piece) < 5 << 20 for piece in pieces[:-1]):
                return error(400, "EntityTooSmall")
            body = b"".join(pieces)
        else:
            until = datetime.fromisoformat(headers[UNTIL]).timestamp()
            if headers[MODE] != "COMPLIANCE" or until < time.time():
                return error(400, "InvalidArgument")
        if "uploads" in query:
            self.uploads[name := f"{uuid.uuid4().hex}+"] = until, {}
            return 200, {}, element("InitiateMultipartUploadResult", UploadId=name).encode()
        versions = self.objects.setdefault(key, [])
        if headers["If-None-Match"] == "*" and versions and versions[-1].data is not None:
            return error(412, "PreconditionFailed")
        versions.append(Version(body, until if self.locks else 0))
        return 200, {"x-amz-version-id": versions[-1].id}, b""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        path, _, query = self.path.partition("?")
        path, query = unquote(path), dict(parse_qsl(query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        key = path[1:].partition("/")[2]
        self.server.requests.append((self.command, key, query, self.headers))
        reply = self.server.interfere(
            self.command,
            key,
            query,
            lambda: self.server.act(self.command, path, query, self.headers, body),
        )
        self.close_connection = reply is None or "Content-Length" in reply[1]
        if reply:
            self.send_response(reply[0])
            for name, value in ({"Content-Length": len(reply[2])} | reply[1]).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply[2])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass
