"""`verbatim verify`, on stores, bundles and saved responses."""

import base64
import copy
import json
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests import harness
from tests.audit.conftest import QUESTIONS, question

CHECKS = ["signature", "trusted_key", "inclusion", "consistency", "completeness", "content"]


def checks(**others):
    return {**dict.fromkeys(CHECKS, "pass"), **others}


def test_a_store_passes_only_the_checks_that_its_inputs_allow(verbatim, audited):
    alone = verbatim("verify", "--json").ok().json()
    assert alone["ok"]
    assert alone["checks"] == checks(trusted_key="unchecked", consistency="unchecked")
    assert "Verified" not in verbatim("verify").ok().stdout

    flags = ("--trust", audited.trust, "--checkpoint", audited.checkpoint)
    full = verbatim("verify", "--json", *flags).ok().json()
    assert full["checks"] == checks()
    assert (full["records"], full["receipts"]) == (9, 3)
    assert full["logs"][0]["records_after_checkpoint"] == 5
    assert "5 records came after the checkpoint" in verbatim("verify", *flags).ok().stdout


def test_files_as_people_save_them_read_alike_and_wrong_ones_are_named(verbatim, audited, tmp_path):
    saved = {}
    for name, path in [("trust", audited.trust), ("checkpoint", audited.checkpoint)]:
        saved[name] = tmp_path / name
        text = path.read_bytes().rstrip().replace(b"\n", b"\r\n")
        saved[name].write_bytes(b"\xef\xbb\xbf" + text)
    verbatim("verify", "--trust", saved["trust"], "--checkpoint", saved["checkpoint"]).ok()
    verbatim("verify", "--trust", saved["checkpoint"]).fails(2, "line 1")
    verbatim("verify", "--checkpoint", saved["trust"]).fails(2, "is not a checkpoint")
    verbatim("verify", "--store", tmp_path / "none").fails(2, "no store")
    verbatim("verify", tmp_path / "none").fails(2, "none")
    assert not (tmp_path / "none").exists()


def test_a_missing_replica_fails_completeness(verbatim, audited, tiny_model, tmp_path):
    stores = ("--store", verbatim.store, "--store", tmp_path / "replica")
    verbatim.answers(tiny_model, QUESTIONS[2:], "--store", tmp_path / "replica")
    trust = tmp_path / "both.jsonl"
    trust.write_text(verbatim("log", "key", *stores).ok().stdout)
    assert verbatim("verify", *stores, "--trust", trust, "--json").ok().json()["receipts"] == 4
    assert len(verbatim("log", "list", *stores, "--json").ok().json()) == 4
    found = verbatim("verify", "--trust", trust, "--json").fails(1).json()
    assert found["checks"] == checks(completeness="fail", consistency="unchecked")


@pytest.mark.parametrize("damage", ["text", "header", "truncation"])
def test_a_changed_database_file_fails(verbatim, audited, damage):
    database = verbatim.store / "audit.db"
    data = database.read_bytes()
    changed = {
        "text": data.replace(b"Zebulon", b"Zebulom"),
        "header": b"x" + data[1:],
        "truncation": data[: len(data) // 2],
    }
    database.write_bytes(changed[damage])
    assert not verbatim("verify", "--json").fails(1).json()["ok"]
    verbatim("log", "show", audited.id(0)).fails(1, "damaged")


def test_a_bundle_needs_a_trust_file_and_cannot_show_completeness(verbatim, audited, tmp_path):
    bundle = tmp_path / "bundle"
    verbatim("log", "export", "--all", "-o", bundle).ok()
    assert not verbatim("verify", bundle, "--json").fails(3).json()["ok"]
    trusted = ("verify", bundle, "--trust", audited.trust)
    found = verbatim(*trusted, "--json").ok().json()
    assert found["checks"] == checks(consistency="unchecked", completeness="unchecked")
    assert "no proof" in verbatim(*trusted, "--checkpoint", audited.checkpoint).fails(3).stdout


@pytest.fixture
def verify_response(verbatim, audited, tmp_path):
    def verify(response, *flags, trust=audited.trust):
        path = tmp_path / "response.json"
        path.write_text(json.dumps(response, indent=2, sort_keys=True))
        return verbatim("verify", path, *(("--trust", trust) if trust else ()), *flags)

    return verify


def test_a_saved_response_verifies_with_its_request(verify_response, audited, tmp_path):
    for response, body in zip(audited.responses, QUESTIONS, strict=True):
        request = harness.write_json_lines(tmp_path / "request.json", [body])
        found = verify_response(response, "--request", request, "--json").ok().json()
        unchecked = dict.fromkeys(["inclusion", "consistency", "completeness"], "unchecked")
        assert found["checks"] == checks(**unchecked)
    other = verify_response(audited.responses[0], "--request", request).fails(1)
    assert "the request file is not" in other.stdout
    verify_response(audited.responses[0], trust=None).fails(3)
    verify_response({**audited.responses[0], "audit": None}).fails(2, "audit.receipt")


def another_signature(response):
    envelope = json.loads(base64.b64decode(response["audit"]["receipt"]))
    envelope["signatures"][0]["sig"] = base64.b64encode(bytes(64)).decode()
    text = json.dumps(envelope, separators=(",", ":"))
    response["audit"]["receipt"] = base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda r: r["choices"][0].update(text=r["choices"][0]["text"] + "!"), "content"),
        (lambda r: r["choices"][1].update(finish_reason="cancelled"), "content"),
        (lambda r: r["choices"].pop(), "content"),
        (lambda r: r.update(id="rcpt-other"), "content"),
        (lambda r: r["audit"].update(policy="strict@9"), "content"),
        (lambda r: r["audit"].update(seed="1"), "content"),
        (another_signature, "signature"),
    ],
)
def test_a_changed_response_fails(verify_response, audited, change, check):
    response = copy.deepcopy(audited.responses[2])
    change(response)
    assert verify_response(response, "--json").fails(1).json()["checks"][check] == "fail"


def test_a_response_under_a_retired_or_unknown_key_fails(verbatim, verify_response, audited):
    verbatim("log", "rotate").ok()
    retired, new = verbatim("log", "key").ok().stdout.splitlines()
    trust = verbatim.folder / "trust.jsonl"
    for line, words in [(retired, "is retired"), (new, "not signed with a key")]:
        trust.write_text(line)
        assert words in verify_response(audited.responses[0], trust=trust).fails(1).stdout


def test_the_report_stands_alone_and_keeps_users_text_as_text(verbatim, audited, tmp_path):
    report = tmp_path / "report.html"
    verbatim("verify", "--trust", audited.trust, "--report", report).ok()
    page = report.read_text()
    assert "<strong>Verified</strong>" in page
    assert all(audited.id(i) in page for i in range(3))
    assert "alert(1)" in page
    assert not any(outside in page for outside in ["<script", "src=", "href=", "url("])

    with closing(sqlite3.connect(verbatim.store / "audit.db")) as db, db:
        db.execute("DELETE FROM records WHERE idx = 2")
    verbatim("verify", "--trust", audited.trust, "--report", report).fails(1)
    assert "<strong>Verification failed</strong>" in report.read_text()
    assert "record 2 of" in report.read_text()


def test_every_answer_from_a_killed_program_has_its_receipt(verbatim, tiny_model, soaking):
    bodies = [question(f"Number {i}", max_tokens=2 + i % 40, ignore_eos=True) for i in range(2000)]
    requests = harness.write_json_lines(verbatim.folder / "requests.jsonl", bodies)
    delivered = set()
    for round_number in range(200 if soaking else 3):
        with verbatim.start("run", "-m", tiny_model, "--input", requests, "--max-batch", 8) as run:
            output = run.stdout.readline()
            time.sleep(round_number % 10 * 0.005)
            run.kill()
            output += run.stdout.read()
        assert run.returncode == -signal.SIGKILL
        delivered |= {json.loads(line)["id"] for line in output.split(b"\n")[:-1]}
    verbatim.answers(tiny_model, QUESTIONS[2:])
    found = verbatim("verify", "--json").ok().json()
    assert found["open_requests"] == 0
    assert found["statuses"]["interrupted"] > 0
    completed = verbatim("log", "list", "--status", "completed", "--json").ok().json()
    assert delivered and delivered <= {receipt["id"] for receipt in completed}
