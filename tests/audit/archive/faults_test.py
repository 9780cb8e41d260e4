"""Kills and outages during an upload."""

import copy
import itertools
import shutil
import threading

import pytest

from tests import harness
from tests.app.server.harness import SHORT, Server, wait_for
from tests.audit import buckets
from tests.audit.archive.harness import (
    URL,
    entries_of,
)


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


@pytest.mark.full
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


@pytest.mark.full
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
