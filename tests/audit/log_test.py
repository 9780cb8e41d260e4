"""`verbatim log`."""

import csv
import io
import os
import shutil
from datetime import datetime, timedelta, timezone

import pytest

from tests import harness
from tests.app.server.harness import ENDLESS, wait_for
from tests.audit.conftest import HOSTILE, QUESTIONS, listed, store_holds


def test_a_decision_replays_from_its_bundle_alone_after_a_rotation(verbatim, tiny_model, tmp_path):
    model, bundle = tmp_path / "model", tmp_path / "case-4711"
    shutil.copytree(tiny_model, model)
    wanted = {**QUESTIONS[1], "metadata": {"case": "4711"}}
    decision, _ = verbatim.answers(model, [wanted, QUESTIONS[2]])
    verbatim("log", "rotate", "--reason", "yearly").ok()
    verbatim.answers(model, QUESTIONS[1:])
    trust = verbatim.trust_file()
    verbatim("log", "export", "--where", "case=4711", "-o", bundle, "--with-model").ok()

    shutil.rmtree(verbatim.store)
    shutil.rmtree(model)
    verbatim.env |= {"HF_HOME": tmp_path / "no-cache", "HF_HUB_CACHE": None, "HF_HUB_OFFLINE": 1}
    assert verbatim("verify", bundle, "--trust", trust, "--json").ok().json()["logs"][0]["retired"]
    assert verbatim("log", "show", bundle, "--trust", trust, "--json").json()["request"] == wanted
    replayed = verbatim("replay", bundle, "--trust", trust, "--json").ok().json()
    assert (replayed["matched"], replayed["results"][0]["id"]) == (1, decision["id"])
    assert not verbatim.store.exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_does_not_rotate_to_a_key_that_the_stores_owner_could_not_read(verbatim, audited):
    os.chown(verbatim.store / "audit.db", 4711, 4711)
    verbatim("log", "rotate").fails(2, "user 4711", "not as root")
    assert verbatim("log", "key").ok().stdout.count("\n") == 1


def test_a_bundle_carries_each_of_its_models(verbatim, audited, tiny_models, tmp_path):
    verbatim.answers(tiny_models(seed=1), QUESTIONS[2:])
    verbatim("log", "export", "--all", "-o", tmp_path / "all", "--with-model").ok()
    digests = {r["model_digest"] for r in verbatim("log", "list", "--json").ok().json()}
    assert {f"sha256:{p.name}" for p in (tmp_path / "all/model").iterdir()} == digests
    assert len(digests) == 2


def test_flags_select_receipts(verbatim, audited):
    first, second, third = (audited.id(i) for i in range(3))
    assert listed(verbatim, "--where", "case=4711") == [first]
    assert listed(verbatim, "--where", "user=ann", "--where", "case=4712") == [second]
    assert listed(verbatim, "--where", "request_id=r-3", "--status", "completed") == [third]
    assert listed(verbatim, "--policy", "extract") == [first]
    assert listed(verbatim, third, first, third) == [third, first]
    assert listed(verbatim, "--model-digest", "sha256:nothing") == []
    assert listed(verbatim, "--caller", "nobody") == []
    assert len(listed(verbatim, "--since", "2020-02-29", "--until", "0s")) == 3

    time = verbatim("log", "list", first, "--json").ok().json()[0]["time"]
    moment = datetime.fromisoformat(time.replace("Z", "+00:00"))
    in_india = moment.astimezone(timezone(timedelta(hours=5, minutes=30)))
    assert listed(verbatim, "--until", in_india.isoformat()) == []
    assert listed(verbatim, "--until", (in_india + timedelta(milliseconds=1)).isoformat()) == [
        first
    ]


def test_bad_selections_are_named(verbatim, audited, tmp_path):
    verbatim("log", "list", "--since", "2026-02-30").fails(2, "--since", "2026-02-30")
    verbatim("log", "list", "--until", "90").fails(2, "--until")
    verbatim("log", "list", "--where", "case").fails(2, "KEY=VALUE")
    verbatim("log", "list", "--status", "done").fails(2, "done")
    verbatim("log", "show", "rcpt-0").fails(2, "no receipt rcpt-0")
    verbatim("log", "erase", "--reason", "all of it").fails(2, "name the receipts")
    verbatim("log", "erase", audited.id(0)).fails(2, "--reason")
    verbatim("log", "expire").fails(2, "retention period")
    verbatim("log", "export", "--all", "-o", verbatim.store).fails(2, "exists already")
    verbatim("log", "export", "--where", "case=1", "-o", tmp_path / "b").fails(2, "no receipt")
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_references_stay_text_in_every_form(verbatim, audited):
    rows = list(csv.DictReader(io.StringIO(verbatim("log", "list", "--csv").ok().stdout)))
    row = next(row for row in rows if row["id"] == audited.id(1))
    assert (row["case"], row["user"], row["policy"]) == ("4712", "ann", "default@1")
    assert row["note"] == "'" + HOSTILE
    as_json = verbatim("log", "list", audited.id(1), "--json").ok().json()
    assert as_json[0]["references"]["note"] == HOSTILE
    for command in ["list", "show"]:
        text = verbatim("log", command, audited.id(1)).ok().stdout
        assert "alert(1)" in text
        assert "\x1b" not in text


def test_an_erased_receipt_verifies_and_says_that_it_cannot_be_replayed(verbatim, audited):
    case = ("--where", "case=4711")
    verbatim("log", "hold", *case, "--reason", "appeal").ok()
    verbatim("log", "erase", *case, "--reason", "asked").fails(3, "legal hold")
    assert store_holds(verbatim, b"Zebulon")
    verbatim("log", "hold", *case, "--release", "--reason", "decided").ok()
    assert verbatim("log", "erase", *case, "--reason", "asked", "--json").ok().json()["erased"] == 1
    assert not store_holds(verbatim, b"Zebulon")
    assert not store_holds(verbatim, b'"4711"')
    assert listed(verbatim, *case) == []

    found = verbatim("verify", "--trust", audited.trust, "--json").ok().json()
    assert found["content"] == {"present": 2, "erased": 1, "damaged": 0}
    assert "can no longer be replayed" in verbatim("log", "show", audited.id(0)).ok().stdout
    verbatim("replay", audited.id(0)).fails(3)
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 2


@pytest.mark.parametrize(
    "command", [("erase", "--where", "user=gone"), ("expire", "--older-than", "0s")]
)
def test_erasure_reaches_the_request_of_a_dead_process(verbatim, audited, tiny_model, command):
    body = {**ENDLESS, "user": "gone", "prompt": "Quixotic"}
    requests = harness.write_json_lines(verbatim.folder / "endless.jsonl", [body])
    with verbatim.start("run", "-m", tiny_model, "--input", requests, "--threads", 1) as run:
        try:
            wait_for(lambda: verbatim("verify", "--json").json()["open_requests"])
            early = verbatim("log", "erase", "--where", "user=gone", "--reason", "asked").fails(3)
            other = verbatim("log", "erase", "--where", "user=ann", "--reason", "asked").ok()
            verbatim("log", "erase", "--policy", "default", "--reason", "asked").fails(3, "running")
        finally:
            run.kill()
    assert "still running (1)" in early.stderr and "still running" not in other.stderr
    assert store_holds(verbatim, b"Quixotic")
    verbatim("log", *command, "--reason", "asked").ok()
    assert not store_holds(verbatim, b"Quixotic")
    verbatim("verify").ok()


def test_a_hold_on_a_selection_passes_over_what_was_erased(verbatim, audited):
    verbatim("log", "erase", audited.id(0), "--reason", "asked").ok()
    hold = ("log", "hold", "--reason", "lawsuit", "--json")
    verbatim(*hold, audited.id(0)).fails(3, "erased already")
    assert verbatim(*hold, "--since", "1d").ok().json()["held"] == 2


def test_expiry_keeps_what_is_recent_or_held(verbatim, audited):
    def expire(*flags):
        return verbatim("log", "expire", "--json", *flags).ok().json()

    verbatim("log", "hold", audited.id(0), "--reason", "appeal").ok()
    assert expire("--older-than", "30d")["erased"] == 0
    verbatim("log", "expire", "--older-than", "0m").fails(2, "minutes or months")
    assert expire("--older-than", "0d", "--dry-run")["would_erase"] == 2
    assert expire("--older-than", "0d") == {"erased": 2, "unchanged": 0, "kept_by_hold": 1}
    assert store_holds(verbatim, b"Zebulon")
    assert not store_holds(verbatim, b"And this one")
    verbatim("verify").ok()


def test_readers_append_nothing_and_a_backup_takes_no_writes(verbatim, audited, tiny_model):
    backup = verbatim.folder / "backup"
    before = verbatim("log", "checkpoint").ok().stdout
    verbatim("log", "backup", "-o", backup).ok()
    verbatim("log", "export", "--all", "-o", verbatim.folder / "bundle").ok()
    verbatim("verify").ok()
    verbatim("replay", "--all").ok()
    assert verbatim("log", "checkpoint").ok().stdout == before

    assert verbatim("log", "checkpoint", "--store", backup).ok().stdout == before
    verbatim("verify", "--store", backup, "--trust", audited.trust).ok()
    assert [path.name for path in backup.iterdir()] == ["audit.db"]
    verbatim("run", "-m", tiny_model, "--store", backup, "Hello").fails(3, "sealed")
    verbatim("log", "rotate", "--store", backup).fails(3, "sealed")
