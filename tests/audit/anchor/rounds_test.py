"""Getting timestamps and cosignatures: by `log anchor`, and on a server's timer."""

import json
import shutil
import socket
import subprocess
import threading

import pytest

from examples.timestamp_authority import Authority
from tests import harness
from tests.app.server.harness import SHORT, Server, wait_for
from tests.audit.anchor.harness import assert_finds
from tests.audit.keys import key_flags, key_in_file
from tests.audit.outsiders import running


def test_a_store_with_a_content_key_and_a_root_is_anchored_without_them(witnessed, tmp_path):
    keys = key_flags(key_in_file(tmp_path / "key"), tmp_path / "keys")
    witnessed.ask(flags=(*keys, "--root-key", key_in_file(tmp_path / "root")))
    witnessed.anchor().ok()
    assert "root" in json.loads(witnessed.verbatim.trust_file().read_text())
    assert b"verbatim-root" in witnessed.sql("SELECT note FROM anchors")[0][0]
    report = witnessed.verify(*keys)["anchors"]
    assert (report["timestamp"]["covered"], report["witness"]["covered"]) == (2, 2)
    assert report["notes"] == []  # a grant is no cosignature
    assert witnessed.verify(witnessed.export(*keys, "--all"))["anchors"] == report


def test_a_retired_log_gets_its_last_anchor_and_a_witness_is_caught_up(witnessed, refusing):
    log, verbatim = witnessed, witnessed.verbatim
    log.anchor("--witnesses", log.quorum("all", refusing)).fails(3, "the witness bob")
    assert_finds(log.verify(status=1), "witness", "the cosignature of bob is missing")
    log.ask()
    assert "the witness bob" in log.anchor("--witnesses", log.quorum("any", refusing)).ok().stderr
    verbatim("log", "rotate").ok()
    log.ask()
    new_key = verbatim("log", "key").ok().json_lines()[1]["vkey"]
    log.anchor().fails(3, "does not know this log", new_key)
    log.introduce()
    log.anchor().ok()
    assert log.anchor().ok().stdout.count("Stored 0 new") == 2
    verbatim.trust_file()
    for where in ([], [log.export()]):
        report = log.verify(*where)["anchors"]
        assert report["timestamp"]["covered"] == report["witness"]["covered"] == 3
        assert "fell short of the quorum" in report["notes"][0]


def test_an_answer_that_is_no_stamp_is_not_stored(stamped, authority, tmp_path, refusing):
    asked = []

    class Odd(Authority):
        def answer(self, query):
            asked.append(query)
            return self.odd(query)

    with running(Odd(shutil.copytree(authority.folder, tmp_path / "odd"))) as odd:
        sha384 = ["openssl", "ts", "-query", "-sha384", "-digest", "00" * 48]
        for odd.odd, why in [
            (lambda _: (503, b""), "status 503"),
            (lambda _: (200, b"<html>"), "no RFC 3161 reply"),
            (lambda _: (200, bytes(1 << 17)), "more than 65536 bytes"),
            (lambda _: authority.answer(asked[0]), "nonce"),
            (
                lambda _: authority.answer(subprocess.run(sha384, capture_output=True).stdout),
                "refusal",
            ),
        ]:
            stamped.anchor("--timestamp-url", odd.url).fails(3, why)
    failed = stamped.anchor("--timestamp-url", refusing.replace("//", "//me:secret@"))
    assert "secret" not in failed.fails(3, refusing).stderr
    assert stamped.sql("SELECT * FROM anchors") == []


@pytest.mark.skipif(not harness.SOAKING, reason="slow: tools/soak runs it")
def test_a_silent_authority_is_given_up_on(stamped):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        stamped.anchor("--timestamp-url", url).fails(3, "timed out")


def test_a_server_anchors_on_its_timer_and_as_it_stops(witnessed):
    log = witnessed
    with Server(log.verbatim, log.model, *log.anchoring, "--checkpoint-every", 0.01) as server:
        server.complete(SHORT).json()
        log.anchor().ok()  # beside the timer, whose turn it never takes for a fork
        server.complete(SHORT).json()
        wait_for(lambda: log.verify()["anchors"]["witness"]["covered"] == 3)
    assert not server.log("anchor_refused") and not server.log("anchor_failed")
    with Server(log.verbatim, log.model, *log.anchoring, "--checkpoint-every", 3600) as server:
        server.wait_for_metric("verbatim_anchor_lag_seconds", 0)
        server.complete(SHORT).json()
    # A machine may be too busy for the last round, and the server then says so.
    assert log.verify()["anchors"]["witness"]["covered"] == 4 or server.log("warning")


@pytest.mark.full
def test_an_outage_withholds_no_answer_and_shows(stamped, authority, tmp_path):
    up, hanging, released = (threading.Event() for _ in range(3))

    class Fickle(Authority):
        hangs = False

        def answer(self, query):
            if self.hangs:
                hanging.set()
                released.wait()
            return super().answer(query) if up.is_set() else (503, b"")

        def handle_error(self, *_):
            pass

    with running(Fickle(shutil.copytree(authority.folder, tmp_path / "fickle"))) as fickle:
        flags = ("--timestamp-url", fickle.url, "--checkpoint-every", 0.01)
        try:
            with Server(stamped.verbatim, stamped.model, *flags) as server:
                server.complete(SHORT).json()
                server.wait_for_metric("verbatim_anchor_uncovered_records", 6, kind="timestamp")
                metric = server.metrics()
                assert metric("verbatim_anchor_failures_total") and metric(
                    "verbatim_anchor_lag_seconds"
                )
                assert server("/health").status == 200
                up.set()
                server.wait_for_metric("verbatim_anchor_uncovered_records", 0)
                server.wait_for_metric("verbatim_anchor_lag_seconds", 0)
                fickle.hangs = True
                server.complete(SHORT).json()
                wait_for(hanging.is_set)
                server.complete(SHORT).json()
        finally:
            released.set()
    assert len(server.log("anchor_failed")) == len(server.log("anchor_restored")) == 1
    assert "without a last anchor" in server.log("warning")[-1]["message"]
    assert stamped.verify()["anchors"]["timestamp"]["not_covered"] == 2


def test_a_store_of_the_first_release_can_be_anchored(verbatim, authority):
    old = harness.ROOT / "goldens/formats/0.1.0/backup"
    report = verbatim("verify", old, "--json", "--timestamp-ca", authority.ca).fails(1).json()
    assert_finds(report, "timestamp", "never anchored")
    shutil.copytree(harness.ROOT / "tests/audit/store-0.1.0", verbatim.store)
    verbatim("log", "anchor", "--timestamp-url", authority.url).ok()
    checking = ("--timestamp-ca", authority.ca, "--anchored-since", "1h")
    report = verbatim("verify", "--json", *checking).ok().json()
    assert report["anchors"]["timestamp"]["covered"] == report["receipts"] > 0
