"""A store with its keys and a bucket, and segments as they are specified."""

import hashlib
import struct

from tests.audit import buckets
from tests.audit.buckets import BUCKET
from tests.audit.conftest import ask
from tests.audit.keys import key_flags

URL = f"s3://{BUCKET}/prod/eu"
DAY = 86400


class Site:
    """A store with its keys and a bucket. Calling it adds the keys' flags."""

    def __init__(self, verbatim, port):
        self.verbatim, self.folder = verbatim, verbatim.folder
        self.flags = key_flags(self.folder / "content.pem", self.folder / "keys")
        (self.folder / "tmp").mkdir(exist_ok=True)
        local = {"TMPDIR": self.folder / "tmp", "XDG_CACHE_HOME": self.folder / "cache"}
        verbatim.env |= buckets.variables(port) | local

    def __call__(self, *words, **options):
        return self.verbatim(*words, *self.flags, **options)

    def ask(self, model, *references, flags=(), **options):
        return ask(self.verbatim, model, *references, flags=(*self.flags, *flags), **options)

    def upload(self, *flags, **options):
        return self("log", "anchor", "--archive", URL, "--json", *flags, **options)

    def read(self, *words):
        return self(*words, "--store", URL)

    def findings(self, *flags):
        report = self.read("verify", "--json", *flags).fails(1).json()
        assert report["checks"]["completeness"] == "fail"
        return "\n".join(finding["message"] for finding in report["findings"])

    def assert_whole(self):
        """The archive verifies, and has all that the store has."""
        theirs, ours = self.read("verify", "--json").ok().json(), self("verify", "--json").json()
        assert theirs["content"] == ours["content"] and not theirs["not_covered"]
        assert [log["root"] for log in theirs["logs"]] == [log["root"] for log in ours["logs"]]


def entries_of(segment):
    """As docs/spec/archive.md has it: the header's lines, and each entry's kind and fields."""
    assert hashlib.sha256(segment[:-32]).digest() == segment[-32:]
    *header, rest = segment[:-32].split(b"\n", 3)
    entries, at = [], 0
    while at < len(rest):
        entries.append((chr(rest[at]), fields := []))
        count, at = rest[at + 1], at + 2
        for _ in range(count):
            size, at = int.from_bytes(rest[at : at + 4]), at + 4
            fields.append(rest[at : (at := at + size)])
    return header, entries


def segment_of(header, entries):
    body = b"".join(line + b"\n" for line in header)
    for kind, fields in entries:
        body += kind.encode() + bytes([len(fields)])
        body += b"".join(struct.pack(">I", len(field)) + field for field in fields)
    return body + hashlib.sha256(body).digest()


def assert_yields_nothing(objects, *texts):
    labels = [f"verbatim/{name}/v1" for name in ("request", "context", "job", "output", "selector")]
    for text in (word.encode() for word in (*texts, *labels)):
        sought = (text, hashlib.sha256(text).digest(), hashlib.sha256(text).hexdigest().encode())
        assert not any(each in data for each in sought for data in objects)
