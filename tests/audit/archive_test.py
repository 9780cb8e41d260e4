"""The write-once archive: what goes up, what comes back, and what faults and tampering do."""

import copy
import hashlib
import itertools
import os
import shutil
import signal
import struct
import threading
import time

import pytest

from examples.timestamp_authority import Authority
from tests import harness
from tests.app.server.harness import SHORT, Server, wait_for
from tests.audit import buckets
from tests.audit.buckets import BUCKET, Mock, Seaweed, Version
from tests.audit.conftest import ask, listed
from tests.audit.encryption_test import ADA, BOB, holds, key_flags, query
from tests.audit.keys import key_in_file
from tests.audit.outsiders import running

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


@pytest.fixture(scope="module")
def first_site(tmp_path_factory, tiny_model):
    """Its model is nowhere but in its store."""
    site = Site(harness.Verbatim(tmp_path_factory.mktemp("site")), 0)
    key_in_file(site.folder / "content.pem")
    model = shutil.copytree(tiny_model, site.folder / "model")
    ids = site.ask(model, ADA, BOB)
    shutil.rmtree(model)
    return site.folder, ids


@pytest.fixture
def bucket():
    with running(Mock()) as mock:
        yield mock


@pytest.fixture
def site(verbatim, first_site, bucket):
    shutil.copytree(first_site[0], verbatim.folder, dirs_exist_ok=True)
    site = Site(verbatim, bucket.port)
    site.ada, site.bob = first_site[1]
    return site


@pytest.fixture(scope="module")
def large_model(tiny_models):
    """Its weights take two parts."""
    return tiny_models(intermediate_size=24576)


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


# ---- A real server ----


def test_a_case_outlives_its_store_and_model_in_seaweedfs(verbatim, tmp_path_factory, large_model):
    with Seaweed(tmp_path_factory.mktemp("weed")) as weed:
        site, other = Site(verbatim, weed.port), ("--store", verbatim.folder / "other")
        key_in_file(site.folder / "content.pem")
        model = shutil.copytree(large_model, site.folder / "model")
        ada, bob = site.ask(model, ADA, BOB)
        [cy] = site.ask(model, {"user": "cy"}, flags=other)
        site("log", "anchor", "--archive", f"s3://{buckets.UNLOCKED}").fails(2, "no Object Lock")
        assert site.upload("--archive-retention", "1d").ok().json()["archive"]["model_files"] > 2
        assert site.upload(*other).ok().json()["archive"]["model_files"] == 0
        trust = verbatim.trust_file("--store", verbatim.store, *other)

        def shown(header, part=""):
            chosen = [(key, v) for key, v in weed.versions() if part in key]
            return {weed("HEAD", key, versionId=v)[1][header] for key, v in chosen}

        assert shown(buckets.MODE) == {"COMPLIANCE"} and len(shown(buckets.UNTIL)) > 1
        site("log", "hold", bob, "--reason", "a suit").ok()
        site("log", "hold", cy, "--reason", "a suit", *other).ok()
        site.upload().ok()
        site.upload(*other).ok()
        assert shown(buckets.HOLD) == {"ON"} and len(shown(buckets.UNTIL)) == 1
        site("log", "hold", bob, "--release", "--reason", "settled").ok()
        site("log", "erase", ada, "--reason", "request 77").ok()
        site.upload().ok()
        assert shown(buckets.HOLD, "/models/") == {"ON"} != shown(buckets.HOLD)
        site("log", "hold", cy, "--release", "--reason", "settled", *other).ok()
        site.upload(*other).ok()
        assert "ON" not in shown(buckets.HOLD)
        query(verbatim.store / "audit.db", "UPDATE archives SET segments = 2, records = 5")
        assert site.upload().ok().json()["archive"]["added"] == 0  # as after a kill

        for folder in (verbatim.store, other[1], model):
            shutil.rmtree(folder)
        report = site.read("verify", "--json", "--trust", trust).ok().json()
        assert report["receipts"] == 3 and report["content"]["erased"] == 1
        assert not report["not_covered"]
        replayed = site.read("replay", "--where", "user=bob-noxious", "--json").ok().json()
        assert replayed["matched"] == 1
        versions = weed.versions()
        assert len({key for key, _ in versions}) == len(versions)
        assert_yields_nothing([weed("GET", key)[2] for key, _ in versions], *ADA.values())

        (first, version), (second, _) = [each for each in versions if "/stores/" in each[0]][:2]
        [weights] = [key for key, _ in versions if key.endswith(".safetensors")]
        assert weed("DELETE", first, versionId=version)[0] == 403
        assert weed("DELETE", first)[0] == 204 and weed("GET", first)[0] == 404
        assert weed("PUT", second, b"other")[0] == weed("PUT", weights, b"other")[0] == 200
        found = site.findings()
        assert f"{first} was deleted" in found and f"{second} was overwritten" in found
        assert f"{weights} was overwritten" in found
        shutil.rmtree(site.folder / "cache")
        assert "was deleted" in site.read("replay", bob).ok().stderr


@pytest.mark.skipif(not harness.SOAKING, reason="it takes minutes")
def test_seaweedfs_gives_back_more_segments_than_a_page_lists(site, tmp_path_factory, tiny_model):
    with Seaweed(tmp_path_factory.mktemp("weed")) as weed:
        site.verbatim.env |= buckets.variables(weed.port)
        with Server(site.verbatim, tiny_model, *site.flags) as server:
            for _ in range(1010):
                server("/v1/events", {"type": "tick", "data": 1}).json()
                site.upload().ok()
        site.assert_whole()


# ---- What goes up ----


def test_segments_are_as_specified_and_requests_as_aws_demands(site, bucket):
    bucket.token = "a/session+token="
    site.upload().fails(3, "400 InvalidToken")
    site.verbatim.env["AWS_SESSION_TOKEN"] = bucket.token
    done = site.upload().ok().json()["archive"]
    assert (done["added"], done["uncovered_records"], done["held"]) == (2, 0, False)
    puts = [headers for method, _, _, headers in bucket.requests if method == "PUT"]
    assert len(puts) == len(bucket.objects) == 2 + done["model_files"]
    for headers in puts:
        assert headers["Content-MD5"] and len(headers["x-amz-content-sha256"]) == 64
        assert (headers["If-None-Match"], headers[buckets.MODE]) == ("*", "COMPLIANCE")

    name = site.verbatim("log", "key").json()["origin"].removeprefix("verbatim/")
    assert bucket.keys("stores") == [f"prod/eu/stores/{name}/{n:012}" for n in (1, 2)]
    (header, first), (_, second) = (
        entries_of(bucket.objects[key][0].data) for key in bucket.keys("stores")
    )
    assert header == [b"verbatim/segment/v1", name.encode(), b"1"]
    assert "".join(kind for kind, _ in first) == "RRRRRLK"
    envelopes = query(site.verbatim.store / "audit.db", "SELECT envelope FROM records")
    assert [(fields[1],) for _, fields in first[:5]] == envelopes
    assert first[5][1][1].decode() == site.verbatim("log", "checkpoint").stdout
    files = {f"prod/eu/{fields[0].decode()}": fields[1] for kind, fields in second if kind == "F"}
    assert sorted(files) == bucket.keys("models")
    for key, digest in files.items():
        assert hashlib.sha256(bucket.objects[key][0].data).hexdigest().encode() == digest

    bucket.requests.clear()
    assert site.upload().ok().json()["archive"]["added"] == 0
    assert [method for method, *_ in bucket.requests] == ["GET", "GET", "HEAD"]


def test_what_cannot_be_honoured_is_refused_before_anything_changes(site, bucket):
    shutil.rmtree(site.verbatim.store)
    shutil.copytree(harness.ROOT / "tests/audit/store-0.1.0", site.verbatim.store)
    before = (site.verbatim.store / "audit.db").read_bytes()
    site.verbatim("log", "anchor", "--archive", URL).fails(2, "--content-key-store")
    for url, said in {
        f"s3://{buckets.UNLOCKED}/a": "has no Object Lock",
        "s3://absent/a": "there is no bucket",
        f"{URL}/stores/0123456789abcdef": f"upload to {URL}\n",
        f"{URL}/../a": "none of them . or ..",
        f"{URL}//a": "single slashes",
        f"s3://{BUCKET}/{'a' * 513}": "at most 512",
        "s3://user:hidden@host/a": "the bucket's name",
        "https://user:hidden@host/a": "AWS_ENDPOINT_URL names the server",
        "/mnt/archive": "s3://BUCKET/PREFIX",
    }.items():
        assert "hidden" not in site("log", "anchor", "--archive", url).fails(2, said).stderr
    for period in ("7", "6m", "7y", "0d", "36526d", "-1d", ""):
        site.upload("--archive-retention", period).fails(2, "from 1d to 36525d")
    site("log", "anchor", "--archive-retention", "1d").fails(2, "needs --archive")
    for name, value in {
        "AWS_SECRET_ACCESS_KEY": None,
        "AWS_ACCESS_KEY_ID": "key\n",
        "AWS_REGION": "eu:west",
        "AWS_ENDPOINT_URL": f"127.0.0.1:{bucket.port}",
    }.items():
        site.upload(env={name: value}).fails(2, name)
    site("serve", "-m", "absent", "--archive", f"s3://{buckets.UNLOCKED}").fails(2, "Object Lock")
    site.read("log", "erase", "x", "--reason", "y").fails(2, "is an archive", "log restore")
    site.read("verify").fails(2, f"there is no store in {URL}")
    assert (site.verbatim.store / "audit.db").read_bytes() == before and not bucket.objects


def test_a_store_of_the_first_release_goes_up_encrypted(site, bucket):
    shutil.rmtree(site.verbatim.store)
    shutil.copytree(harness.ROOT / "tests/audit/store-0.1.0-held", site.verbatim.store)
    before = site.verbatim("log", "show", "--all", "--json").ok().stdout
    done = site.upload("--no-model-archive").ok()
    assert "encrypted from now on" in done.stderr
    assert done.json()["archive"]["held"]
    assert_yields_nothing([version.data for [version] in bucket.objects.values()])
    assert site.read("log", "show", "--all", "--json").ok().stdout == before
    site.assert_whole()


def test_damage_in_the_store_is_never_locked(site, bucket):
    db = site.verbatim.store / "audit.db"
    query(db, "UPDATE records SET envelope = envelope || ' ' WHERE seq = 5")
    site.upload().fails(1, "is damaged")
    query(db, "UPDATE openings SET bytes = CAST('verbatim/job/v1' AS BLOB) WHERE name = 'job'")
    site.upload().fails(3, "not encrypted")
    assert not bucket.objects


def test_a_server_that_ignores_locks_is_found_out(site, bucket):
    bucket.locks = False
    bucket.interfere = lambda _, key, query, act: (200, {}, b"") if "retention" in query else act()
    for _ in range(2):
        site.upload().fails(3, "does not show", "as locked")
    assert "no lock" in site.read("verify", "--json").ok().json()["not_covered"][0]
    bucket.locks = True
    bucket.behave()
    site.upload().ok()
    site.assert_whole()


def test_no_redirect_is_followed(site, bucket):
    with running(Mock()) as other:
        moved = {"Location": f"http://127.0.0.1:{other.port}/{BUCKET}"}
        bucket.interfere = lambda *_: (307, moved, b"")
        site.upload().fails(3, "answered 307")
        assert not other.requests


def test_a_missing_model_leaves_its_receipts_uncovered_until_they_are_erased(
    site, bucket, tiny_models
):
    shutil.rmtree(site.verbatim.store / "models")
    flags = (*site.flags, "--archive", URL, "--checkpoint-every", 0.01)
    with Server(site.verbatim, tiny_models(seed=1), *flags) as server:
        server.wait_for_metric("verbatim_anchor_uncovered_records", 5, kind="archive")
        assert server.metrics()("verbatim_anchor_lag_seconds", kind="archive") > 0
    assert "lacks the model" in server.log("anchor_failed")[0]["message"]
    site.assert_whole()
    assert site.upload("--no-model-archive").ok().json()["archive"]["uncovered_records"] == 0
    site.ask(tiny_models(seed=1), {})
    site("log", "erase", site.ada, "--reason", "request 77").ok()
    done = site.upload().fails(3, "lacks the model").json()
    assert not done["ok"] and done["archive"]["model_files"] > 2
    site("log", "erase", site.bob, "--reason", "request 78").ok()
    assert site.upload().ok().json()["archive"]["uncovered_records"] == 0


def test_erasure_reaches_the_archive(site, bucket, tiny_model):
    site("log", "hold", "--where", "user=ada-lovelace", "--reason", "a suit").ok()
    site.upload().ok()
    site("log", "hold", "--where", "user=ada-lovelace", "--release", "--reason", "over").ok()
    site("log", "erase", site.ada, "--reason", "request 77").ok()
    for has_the_erasure in (False, True):
        report = site.read("verify", "--json").ok().json()
        assert report["content"]["erased"] == 1 and bool(report["not_covered"]) != has_the_erasure
        shown = site.read("log", "show", "--all").ok().stdout
        assert "Quentin" in shown and "Zebulon" not in shown and "request 77" in shown
        site.upload().ok()
    [early] = site.ask(tiny_model, {"user": "gone-before-upload"})
    site("log", "erase", early, "--reason", "request 78").ok()
    site.upload().ok()
    site.assert_whole()
    objects = [version.data for [version] in bucket.objects.values()]
    texts = [*ADA.values(), "user=ada-lovelace", "gone-before-upload"]
    assert_yields_nothing(objects, *texts, *BOB.values())
    assert query(
        next((site.folder / "keys").glob("*.db")),
        "SELECT wrapped FROM keys WHERE owner = ?",
        site.ada,
    ) == [(bytes(40),)]
    report = site.verbatim("verify", URL, "--json").fails(3).json()
    assert report["content"]["encrypted"] == 1


def test_a_long_backlog_takes_several_segments_and_counts_once_it_is_closed(
    site, bucket, tiny_model
):
    site.upload().ok()
    with Server(site.verbatim, tiny_model, *site.flags) as server:
        for _ in range(18):
            server("/v1/events", {"type": "scan", "data": os.urandom(500_000).hex()}).json()
    known = len(bucket.keys("stores"))
    bucket.interfere = lambda method, key, query, act: (
        buckets.error(403, "AccessDenied") if key.endswith(f"{known + 2:012}") else act()
    )
    assert site.upload().fails(3, "AccessDenied").json()["archive"]["uncovered_records"] == 19
    report = site.read("verify", "--json").ok().json()
    assert report["records"] == 5 and "not yet reached a checkpoint" in report["not_covered"][0]
    bucket.behave()
    site.upload().ok()
    site.assert_whole()


# ---- Kills and outages ----


def attempts(site, bucket, steps, hits):
    """Puts the store and the bucket back for each step, until one adds nothing to `hits`."""
    before = site.folder / "before"
    shutil.copytree(site.verbatim.store, before, ignore=shutil.ignore_patterns("models"))
    objects = copy.deepcopy(bucket.objects)
    for step in steps:
        yield step
        if not hits:
            break
        hits.clear()
        for name in ("audit.db-wal", "audit.db-shm"):
            (site.verbatim.store / name).unlink(missing_ok=True)
        shutil.copytree(before, site.verbatim.store, dirs_exist_ok=True)
        bucket.objects = copy.deepcopy(objects)
    assert step > 5


FAULTS = ["kill", "outage", "lost answer"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_step_of_an_upload_loses_nothing(site, bucket, fault, soaking):
    """The fault comes just after a request takes effect. A soak tries each fault at every
    request; otherwise they take turns, at the writes."""
    steps = itertools.count() if soaking else itertools.count(FAULTS.index(fault), len(FAULTS))
    site("log", "hold", site.bob, "--reason", "a suit").ok()
    hits, started = [], threading.Event()

    def interfere(method, key, query, act):
        if hits:
            return buckets.error(403, "AccessDenied") if fault == "outage" else act()
        reply = act()
        if (method != "PUT" and not soaking) or next(count) < step:
            return reply
        hits.append(key)
        if fault == "kill":
            started.wait()
            process.kill()
        return reply if fault == "outage" else None

    for step in attempts(site, bucket, steps, hits):  # noqa: B007
        count, bucket.interfere = itertools.count(), interfere
        started.clear()
        with site.verbatim.start("log", "anchor", "--archive", URL, *site.flags) as process:
            started.set()
            said = process.communicate()[1]
        assert (
            process.returncode in {"kill": (0, -9), "outage": (0, 3), "lost answer": (0,)}[fault]
        ), said
        bucket.behave()
        site.upload().ok()
        assert all(len(v) == 1 and v[0].held and v[0].until for v in bucket.objects.values())
        report = site.read("verify", "--json").ok().json()
        assert (report["records"], report["content"]["present"]) == (7, 2)
        listed_files = entries_of(bucket.objects[bucket.keys("stores")[-1]][0].data)[1][:-2]
        assert len(listed_files) == len(bucket.keys("models")) > 2


def test_parts_survive_faults_and_a_wrong_file_is_never_locked(site, bucket, large_model):
    model = shutil.copytree(large_model, site.folder / "large")
    [receipt] = site.ask(model, {}, flags=["--no-model-archive"])
    harness.change_a_weight(model)
    said = site.upload().fails(3).stderr
    assert "lacks the model" in said and "is not the file that was run" in said
    assert len([key for key in bucket.objects if key.endswith(".safetensors")]) == 1
    harness.change_a_weight(model)
    for step in ("uploads", "partNumber", "uploadId"):

        def fail(method, key, query, act, step=step):
            if step in query and method == ("PUT" if step == "partNumber" else "POST"):
                return buckets.error(200 if step == "uploadId" else 400, "InternalError")
            return act()

        bucket.interfere = fail
        site.upload().fails(3, "InternalError")
        assert not bucket.uploads
    bucket.behave()
    assert site.upload().ok().json()["archive"]["error"] is None

    def cut_downloads(method, key, query, act):
        status, headers, body = act()
        return status, headers | {"Content-Length": len(body)}, body[: 7 << 20]

    shutil.rmtree(model)
    bucket.interfere = cut_downloads
    assert "downloading the model" in site.read("replay", receipt).ok().stderr
    [kept] = (site.folder / "cache/verbatim/models").iterdir()
    harness.change_a_weight(kept)
    site.read("replay", receipt).ok()


def test_an_outage_withholds_no_answer_and_shows(site, bucket, tiny_model):
    hanging, released = threading.Event(), threading.Event()

    def hang(*_):
        hanging.set()
        released.wait()

    bucket.interfere = lambda *_: buckets.error(503, "SlowDown")
    flags = (*site.flags, "--archive", URL, "--checkpoint-every", 0.01)
    try:
        with Server(site.verbatim, tiny_model, *flags) as server:
            server.complete(SHORT).json()
            server.wait_for_metric("verbatim_anchor_uncovered_records", 8, kind="archive")
            for name in ("failures_total", "lag_seconds"):
                assert server.metrics()(f"verbatim_anchor_{name}", kind="archive") > 0
            assert server("/health").status == 200
            bucket.behave()
            server.wait_for_metric("verbatim_anchor_uncovered_records", 0)
            wait_for(lambda: server.log("anchor_restored"))
            site.assert_whole()
            bucket.interfere = hang
            wait_for(hanging.is_set)
            server.complete(SHORT).json()
    finally:
        released.set()
    [failed] = server.log("anchor_failed")
    assert failed["kind"] == "archive" and "503 SlowDown" in failed["message"]
    bucket.behave()
    site.upload().ok()
    site.assert_whole()


# ---- Tampering ----


def test_each_kind_of_harm_to_an_object_is_named(site, bucket, tiny_model):
    site.upload().ok()
    for _ in range(2):
        site.ask(tiny_model, {})
        site.upload().ok()
    held = site.folder / "checkpoint"
    held.write_text(site.verbatim("log", "checkpoint").stdout)
    whole = bucket.objects
    first, _, third, last = bucket.keys("stores")
    file = bucket.keys("models")[0]
    data = whole[third][0].data
    header, entries = entries_of(data)
    records, (log, keys) = entries[:-2], entries[-2:]
    plain = ("R", [*records[1][1][:3], b"verbatim/request/v1\n"])
    rekeyed = ("K", [b"0" * 16, *keys[1][1:]])
    climbing = ("F", [file[8:].rsplit("/", 1)[0].encode() + b"/../../x", b"0" * 64])
    planted = ("F", [file[8:].rsplit("/", 1)[0].encode() + b"/planted.json", b"0" * 64])

    def forged(*entries):
        return [Version(segment_of(header, entries))]

    for key, versions, said, loses in [
        (third, [*whole[third], Version(None)], "was deleted", False),
        (third, [*whole[third], Version(data[::-1])], "was overwritten", False),
        (file, [*whole[file], Version(None)], "was deleted", False),
        (file, [*whole[file], Version(b"")], "was overwritten", False),
        (file, [], "is missing", False),
        (first, [], "is missing", True),
        (third, [], "is missing", True),
        (last, [Version(None)], "is missing", True),
        (third, [Version(data[:-40] + data[-39:])], "its checksum", True),
        (third, whole[first], "a copy of another segment", True),
        (third, forged(*records[:-1], log, keys), "cut, forked or rewritten", True),
        (third, forged(*records, keys), "lacks the checkpoint", True),
        (third, forged(*records, log, rekeyed), "another than earlier", True),
        (third, forged(records[0], plain), "not encrypted", True),
        (third, forged(climbing), "a file that no model has", True),
        (third, forged(*records, planted, log, keys), "does not give that model's digest", True),
        (third, forged(*records, planted), "ends before its checkpoints", True),
    ]:
        bucket.objects = whole | {key: versions}
        found = site.findings().split("\n")[0]
        assert found.startswith(f"s3://{BUCKET}/{key} ") and said in found
        result = site.read("log", "list", "--json")
        assert key in result.stderr and result.status == loses
        assert loses or len(result.json()) == 4

    bucket.objects = whole | {third: []}
    rest = site.folder / "rest"
    site.verbatim("log", "restore", URL, "-o", rest).fails(1, third)
    assert listed(site, "--store", rest) == [site.ada, site.bob]
    bucket.objects = whole | {third: [*whole[third], Version(data)]}
    site.read("verify").ok()
    later = segment_of([b"verbatim/segment/v2"], [])
    bucket.objects = whole | {third: [Version(later)]}
    site.read("verify").fails(3, third, "a later release")
    bucket.objects = whole | {last: []}
    site.read("verify", "--checkpoint", held).fails(1)
    site.upload().fails(1, last, "is gone")
    assert not any((site.folder / "tmp").iterdir())


def test_an_object_larger_than_any_segment_is_not_read(site, bucket):
    site.upload().ok()
    size = f"<Size>{len(bucket.objects[bucket.keys('stores')[1]][0].data)}<".encode()

    def inflate(method, key, query, act):
        status, headers, body = act()
        return status, headers, body.replace(size, f"<Size>{(2 << 30) + 1}<".encode())

    bucket.interfere = inflate
    assert "no segment is so large" in site.findings()


def test_a_copy_of_a_store_cannot_fork_its_archive(site, bucket, tiny_model):
    twin = site.folder / "twin"
    twin.mkdir()
    for name in ("store", "keys"):
        shutil.copytree(site.folder / name, twin / name)
    shutil.copy(site.folder / "content.pem", twin)
    twin = Site(harness.Verbatim(twin), bucket.port)
    site.ask(tiny_model, {"user": "one"})
    site.upload().ok()
    bucket.objects[bucket.keys("stores")[0]].append(Version(None))
    before = copy.deepcopy(bucket.objects)
    twin.upload().fails(1, "000000000001", "an older copy")
    twin.ask(tiny_model, {"user": "another"})
    twin.upload().fails(1, "000000000001", "another copy")
    assert bucket.objects == before


def test_a_planted_model_file_is_refused(site, bucket):
    [model] = (site.verbatim.store / "models").iterdir()
    bucket.objects[f"prod/eu/models/{model.name}/config.json"] = [Version(b"{}")]
    site.upload().fails(1, "config.json is not the file of that model")


# ---- Locks ----


def days_left(bucket, part):
    return {round((bucket.objects[key][0].until - time.time()) / DAY) for key in bucket.keys(part)}


@pytest.mark.parametrize(
    ("rule", "flags", "days"),
    [
        ("", (), 184),
        ("<Rule><DefaultRetention><Years>7</Years></DefaultRetention></Rule>", (), 2557),
        ("<Rule><Days>900</Days></Rule>", ("--archive-retention", "8d"), 8),
    ],
)
def test_the_period_is_the_flags_or_the_buckets_or_six_months(site, bucket, rule, flags, days):
    bucket.default_rule = rule
    site.upload(*flags).ok()
    [left] = days_left(bucket, "stores") | days_left(bucket, "models")
    assert days <= left <= days + min(days / 4, 90)


def test_no_lock_ends_before_one_that_depends_on_it(site, bucket, tiny_model, tiny_models):
    site.upload("--archive-retention", "4d").ok()
    old_files = bucket.keys("models")
    site.ask(tiny_models(seed=1), {})
    site.upload("--archive-retention", "40d").ok()
    [left] = days_left(bucket, "stores")
    assert left >= 40 and len(days_left(bucket, "models")) == 2
    bucket.objects[old_files[0]][0].until += 999 * DAY  # as another store may
    site.ask(tiny_model, {})
    site.upload("--archive-retention", "40d").ok()
    assert min(days_left(bucket, "models")) == left
    site.ask(tiny_model, {})
    site.upload("--archive-retention", "1d").ok()
    assert left in days_left(bucket, "stores") and min(days_left(bucket, "stores")) <= 2


@pytest.mark.parametrize(("days", "first_round"), [(30, 256), (3, 302)])
def test_a_server_spreads_extensions_over_its_rounds_unless_they_are_urgent(
    site, bucket, tiny_model, days, first_round
):
    site.upload("--archive-retention", f"{days}d").ok()
    query(
        site.verbatim.store / "audit.db",
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 300)"
        " INSERT INTO archived_objects SELECT 1, 'stores/earlier/' || i, '', '', 'v', ?, 0 FROM n",
        int(time.time()) + days * DAY,
    )
    site("log", "rotate").ok()
    bucket.requests.clear()
    bucket.interfere = lambda _, key, query, act: (200, {}, b"") if "earlier" in key else act()

    def rounds():
        """How many locks each extended."""
        steps = [set(query) for _, _, query, _ in bucket.requests]
        marks = "".join("|" if "object-lock" in s else "x" * ("retention" in s) for s in steps)
        return [len(each) for each in marks.split("|") if each]

    flags = ("--archive", URL, "--archive-retention", "40d", "--checkpoint-every", 0.01)
    with Server(site.verbatim, tiny_model, *site.flags, *flags):
        wait_for(lambda: sum(rounds()) == 302)
    assert rounds()[0] == first_round


def test_holds_carry_over_and_a_shared_model_stays_held_for_any_store(site, bucket, tiny_model):
    def held(part):
        return {bucket.objects[key][0].held for key in bucket.keys(part)}

    def hold(*words):
        site("log", "hold", *words, "--reason", "a suit").ok()

    other = ("--store", site.folder / "other")
    [theirs] = site.ask(tiny_model, {}, flags=other)
    ours = site.verbatim("log", "key").json()["origin"].removeprefix("verbatim/")
    hold("--where", "user=ada-lovelace")
    hold(theirs, *other)
    assert site.upload().ok().json()["archive"]["held"] and site.upload(*other).ok()
    site.ask(tiny_model, {})
    site.upload().ok()
    assert held("stores") == held("models") == {True}
    assert len(site.read("log", "hold", "--list", "--json").ok().json()) == 2

    hold("--where", "user=ada-lovelace", "--release")
    site.upload().ok()
    assert held(ours) == {False} and held("models") == {True}
    hold(theirs, "--release", *other)
    site.upload(*other).ok()
    assert held("stores") == held("models") == {False}
    hold(site.bob)
    site.upload().ok()
    assert held(ours) == held("models") == {True}

    # A release that was cut short, and a hold that comes before it is taken up again.
    hold(site.bob, "--release")
    bucket.interfere = lambda method, key, query, act: (
        buckets.error(403, "No") if "legal-hold" in query and key.endswith("3") else act()
    )
    site.upload().fails(3, "cannot release")
    assert held(ours) == {False, True}
    bucket.behave()
    hold(site.bob)
    site.upload().ok()
    assert held(ours) == {True}
    site.verbatim("log", "restore", URL, "-o", site.folder / "r").fails(2, "2 stores", ours)
    assert (
        len(site.verbatim("log", "key", "--store", f"{URL}/stores/{ours}").ok().json_lines()) == 1
    )


# ---- Reading and restoring ----


def test_anchors_grants_and_rotations_come_back(site, bucket, tmp_path_factory, tiny_model):
    root = key_in_file(site.folder / "root.pem")
    with running(Authority(tmp_path_factory.mktemp("authority"))) as authority:
        stamps = ("--timestamp-url", authority.url)
        site.upload().ok()
        site.upload("--root-key", root).ok()
        assert site.verbatim("log", "checkpoint", "--store", URL).ok() == site.verbatim(
            "log", "checkpoint"
        )
        site.upload(*stamps).ok()
        site("log", "rotate", "--root-key", root).ok()
        site.ask(tiny_model, {})
        site.upload(*stamps).ok()
    checks = ("--trust", site.verbatim.trust_file(), "--timestamp-ca", authority.ca)
    bucket.requests.clear()
    page = site.folder / "report.html"
    report = site.read("verify", "--json", *checks, "--report", page).ok().json()
    assert report["anchors"]["timestamp"]["covered"] == 3 and site.bob in page.read_text()
    assert sum(key == bucket.keys("stores")[0] for _, key, *_ in bucket.requests) == 1
    shutil.rmtree(site.verbatim.store)
    site.read("log", "export", site.bob, "-o", site.folder / "bundle", "--with-model").ok()
    site.verbatim("verify", site.folder / "bundle", *checks).ok()
    site.verbatim("replay", site.folder / "bundle", *checks[:2]).ok()
    site.read("log", "show", site.bob, "--report", page, "--replay", *checks).ok()
    assert "From the archive" in page.read_text()
    site.read("replay", "--all").ok()


def test_an_archives_unanchored_receipts_age_by_the_auditors_clock(
    site, tmp_path_factory, tiny_model, odd_machine
):
    with running(Authority(tmp_path_factory.mktemp("authority"))) as authority:
        site.upload("--timestamp-url", authority.url).ok()
    site.ask(tiny_model, {})
    site.upload().ok()
    words = ("verify", URL, "--json", "--timestamp-ca", authority.ca)
    site(*words).ok()
    later = site(*words, env=odd_machine(clock_shift=3 * DAY)).fails(3)
    assert "after 3 days" in later.stdout


def test_a_restored_store_is_sealed_or_takes_the_lost_ones_place(site, bucket, tiny_model):
    site("log", "hold", site.bob, "--reason", "a suit").ok()
    site.upload().ok()
    site.ask(tiny_model, {"user": "never-uploaded"})
    site("log", "erase", site.ada, "--reason", "request 77").ok()
    shutil.rmtree(site.verbatim.store)

    sealed = site.folder / "sealed"
    site.verbatim("log", "restore", URL, "-o", sealed).ok()
    assert not holds(sealed, b"Quentin")
    bucket.requests.clear()
    site("replay", site.bob, "--store", sealed).ok()
    site("log", "rotate", "--store", sealed).fails(3, "sealed")
    assert not bucket.requests

    site.verbatim("log", "restore", URL, "-o", site.verbatim.store, "--writable").fails(2)
    site("log", "restore", URL, "-o", site.verbatim.store, "--writable").ok()
    site("log", "erase", site.bob, "--reason", "too soon").fails(3, "legal hold")
    [new] = site.ask(tiny_model, {"user": "after"})
    assert listed(site) == [site.ada, site.bob, new]
    trust = site.verbatim.trust_file()
    assert site("verify", "--json", "--trust", trust).ok().json()["content"]["erased"] == 1
    assert site.upload().ok().json()["archive"]["model_files"] == 0
    site.assert_whole()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_readers_copy_is_private_has_no_text_and_goes(site, bucket, ending):
    site.upload().ok()
    arrived, released = threading.Event(), threading.Event()

    def wait_at_models(method, key, query, act):
        if query.get("prefix", "").endswith("/models/") and not arrived.is_set():
            arrived.set()
            released.wait()
        return act()

    bucket.interfere = wait_at_models
    with site.verbatim.start("verify", URL, *site.flags) as reader:
        try:
            wait_for(arrived.is_set)
            site.read("verify").ok()
            assert holds(site.folder / "tmp", site.bob.encode())
            assert not holds(site.folder / "tmp", b"Quentin")
            [folder] = (site.folder / "tmp").iterdir()
            assert folder.stat().st_mode & 0o777 == 0o700
        finally:
            reader.send_signal(ending)
            released.set()
    assert reader.returncode == -ending and folder.exists() == (ending == signal.SIGKILL)
    site.read("verify").ok()
    assert not any((site.folder / "tmp").iterdir())
