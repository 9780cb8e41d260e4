"""What goes up into an archive."""

import hashlib
import os
import shutil

from tests import harness
from tests.app.server.harness import Server
from tests.audit import buckets
from tests.audit.archive.harness import URL, assert_yields_nothing, entries_of
from tests.audit.buckets import BUCKET, Mock
from tests.audit.conftest import ADA, BOB, query
from tests.audit.outsiders import running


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
    [lacking] = site.read("verify", "--json").ok().json()["not_covered"]
    assert "lacks the model" in lacking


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
    [lacking] = site.read("verify", "--json").ok().json()["not_covered"]
    assert site("log", "list", "--json").json()[0]["model_digest"] in lacking
    assert site.upload("--no-model-archive").ok().json()["archive"]["uncovered_records"] == 0
    site.ask(tiny_models(seed=1), {})
    site("log", "erase", site.ada, "--reason", "request 77").ok()
    done = site.upload().fails(3, "lacks the model").json()
    assert not done["ok"] and done["archive"]["model_files"] > 2
    site("log", "erase", site.bob, "--reason", "request 78").ok()
    assert site.upload().ok().json()["archive"]["uncovered_records"] == 0
    site.assert_whole()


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
