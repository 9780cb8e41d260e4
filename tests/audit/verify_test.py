"""`verbatim verify`, on stores, bundles and saved responses."""

import base64
import copy
import json
import re
import shutil
import signal
import time

import pytest

from tests import harness
from tests.app.server.harness import SHORT, Server, background
from tests.audit.conftest import QUESTIONS, question, tamper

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
    saved["checkpoint"].write_text(audited.checkpoint.read_text() * 2)
    verbatim("verify", "--checkpoint", saved["checkpoint"]).fails(2, "more than one checkpoint")
    verbatim("verify", "--store", tmp_path / "none").fails(2, "no store")
    (tmp_path / "loop").symlink_to("loop")  # unlike a closed folder, this stops root too
    verbatim("verify", "--store", tmp_path / "loop").fails(2, "cannot open", "symbolic links")
    verbatim("verify", tmp_path / "none").fails(2, "none")
    assert not (tmp_path / "none").exists()


def test_a_missing_replica_fails_completeness(verbatim, audited, tiny_model, tmp_path):
    stores = ("--store", verbatim.store, "--store", tmp_path / "replica")
    verbatim.answers(tiny_model, QUESTIONS[2:], "--store", tmp_path / "replica")
    trust = verbatim.trust_file(*stores)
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


def test_a_store_placed_in_a_bundle_does_not_vouch_for_it(verbatim, audited, tmp_path):
    bundle = tmp_path / "bundle"
    verbatim("log", "export", "--all", "-o", bundle).ok()
    next((bundle / "openings").iterdir()).write_text("forged")
    shutil.copy(verbatim.store / "audit.db", bundle)
    verbatim("verify", bundle, "--trust", audited.trust).fails(2, "holds both")
    shutil.copy(audited.checkpoint, verbatim.store)
    verbatim("verify").ok()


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


def test_a_request_serialised_again_is_told_how_to_get_its_bytes(verbatim, tiny_model, tmp_path):
    sent = '{"prompt" :\t"Caf\\u00e9 é",  "max_tokens":1}'
    responses = verbatim("run", "-m", tiny_model, "--input", "-", stdin=f"{sent}\n{sent}").ok()
    response = responses.json_lines()[0]
    saved = harness.write_json_lines(tmp_path / "response.json", [response])
    request = harness.write_json_lines(tmp_path / "request.json", [json.loads(sent)])
    verify = ("verify", saved, "--trust", verbatim.trust_file(), "--request", request)
    told = " ".join(verbatim(*verify).fails(1).stdout.split())
    assert "bytes differ" in told and "damaged" not in told
    command = f"log show {response['id']} --request-bytes"
    assert f"`verbatim {command}`" in told
    request.write_text(verbatim(*command.split()).ok().stdout)
    assert request.read_text() == sent
    verbatim(*verify).ok()
    verbatim("log", "show", "--all", "--request-bytes").fails(2, "one receipt")
    verbatim(*command.split(), "--json").fails(2, "not both")


def test_a_verified_response_says_what_is_not_covered(verify_response, audited, tmp_path):
    report = tmp_path / "report.html"
    text = verify_response(audited.responses[0], "--report", report).ok().stdout
    for words in ["logprobs, token ids and fingerprints", "pass --request"]:
        assert words in text
        assert words in report.read_text()
    request = harness.write_json_lines(tmp_path / "request.json", QUESTIONS[:1])
    found = verify_response(audited.responses[0], "--request", request, "--json").ok().json()
    assert "logprobs" in found["not_covered"][0]
    assert "--request" not in str(found["not_covered"])


def test_a_saved_stream_verifies_only_whole_and_unchanged(verbatim, tiny_model, tmp_path):
    more = {"stream": True, "n": 2, "max_tokens": 8, "ignore_eos": True, "seed": 1}
    bodies = {
        "/v1/chat/completions": question("Hi", **more, stream_options={"include_usage": True}),
        "/v1/completions": {"prompt": "Once", **more},
    }
    with Server(verbatim, tiny_model) as server:
        replies = [server(path, body) for path, body in bodies.items()]
    trust, saved = verbatim.trust_file(), tmp_path / "stream"
    shutil.rmtree(verbatim.store)  # the trust file is enough

    def verify(data):
        saved.write_bytes(data if isinstance(data, bytes) else json.dumps(data, indent=1).encode())
        return verbatim("verify", saved, "--trust", trust)

    def text_of(chunk):
        choice = (chunk["choices"] or [{}])[0]
        return choice.get("text") or choice.get("delta", {}).get("content")

    for reply in replies:
        chunks = reply.events()[:-1]
        verify(reply.body).ok()
        verify(b"\xef\xbb\xbf" + reply.body.replace(b"\n", b"\r\n").rstrip()).ok()
        verify(chunks).ok()
        at = next(i for i, chunk in enumerate(chunks) if text_of(chunk))
        assert "not the output" in verify(chunks[:at] + chunks[at + 1 :]).fails(1).stdout
        verify(chunks[: at + 1] + chunks[at:]).fails(1)
        verify([*chunks, chunks[at]]).fails(1)
        verify(re.sub(rb'"(content|text)":"', rb"\g<0>not ", reply.body, count=1)).fails(1)
        verify(chunks[:-1]).fails(2, "no audit.receipt")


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


def test_a_rotation_makes_nothing_older_look_tampered(verbatim, verify_response, audited, tmp_path):
    older = tmp_path / "older"
    verbatim("log", "export", "--all", "-o", older).ok()
    verbatim("log", "rotate").ok()
    trust = verbatim.trust_file()
    response = verify_response(audited.responses[0], trust=trust).fails(3).stdout
    assert f"verbatim log export {audited.id(0)}" in response
    verbatim("log", "export", audited.id(0), "-o", tmp_path / "again").ok()
    shown = verbatim("log", "show", tmp_path / "again", "--trust", trust, "--json").ok().json()
    assert shown["receipt"] == audited.responses[0]["audit"]["receipt"]
    assert "ask for it again" in verbatim("verify", older, "--trust", trust).fails(3).stdout
    verbatim("replay", older, "--trust", trust).fails(3, "ask for it again")
    verify_response({**audited.responses[0], "id": "rcpt-other"}, trust=trust).fails(1)
    assert "current trust file" in verbatim("verify", "--trust", audited.trust).fails(1).stdout

    trust.write_text(trust.read_text().splitlines()[1])
    unknown = verify_response(audited.responses[0], trust=trust).fails(1)
    assert "get the current trust file" in unknown.stdout


def test_a_stolen_key_counts_only_up_to_its_cut_off(verbatim, verify_response, audited, tmp_path):
    entry = {**json.loads(audited.trust.read_text()), "until": audited.checkpoint.read_text()}
    trust = harness.write_json_lines(tmp_path / "trust.jsonl", [entry])
    assert "after its key" in verify_response(audited.responses[1], trust=trust).fails(1).stdout
    verbatim("log", "export", audited.id(1), "-o", tmp_path / "late").ok()
    verbatim("verify", tmp_path / "late", "--trust", trust).fails(1)
    verbatim("log", "export", audited.id(0), "-o", tmp_path / "early", "--trust", trust).ok()
    verbatim("verify", tmp_path / "early", "--trust", trust).ok()


def test_the_report_stands_alone_and_keeps_users_text_as_text(verbatim, audited, tmp_path):
    report = tmp_path / "report.html"
    verbatim("verify", "--trust", audited.trust, "--report", report).ok()
    page = report.read_text()
    assert "<strong>Verified</strong>" in page
    assert all(audited.id(i) in page for i in range(3))
    assert "alert(1)" in page
    assert not any(outside in page for outside in ["<script", "src=", "href=", "url("])

    tamper(verbatim, "DELETE FROM records WHERE idx = 2")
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


def test_a_verdict_says_where_the_log_ends_and_that_nothing_vouches_for_that(
    verbatim, audited, tiny_model, tmp_path
):
    (tmp_path / "copy").mkdir()
    with Server(verbatim, tiny_model) as server:
        server.complete(SHORT).json()
        shutil.copy(verbatim.store / "audit.db", tmp_path / "copy")
    check = ("verify", "--store", tmp_path / "copy", "--trust", audited.trust)
    closing = verbatim(*check, "--report", tmp_path / "page.html").ok().stdout.splitlines()[-1]
    assert re.search(
        r"3 receipts .* ends after 9 records, at 20.*Nothing vouches for its end", closing
    )
    assert "Nothing vouches for its end" in (tmp_path / "page.html").read_text()


def test_a_verdict_on_a_live_store_ends_at_the_last_record_that_it_read(
    verbatim, tiny_model, soaking
):
    with Server(verbatim, tiny_model) as server, background(lambda: server.complete(SHORT), 4):
        for _ in range(20 if soaking else 5):  # each reads more than the last
            found = verbatim("verify", "--json").ok().json()
            assert int(found["logs"][0]["size"]) == found["records"]


@pytest.mark.parametrize("closed", ["cleanly", "by a crash"])
def test_a_store_verifies_in_a_folder_that_cannot_be_written(verbatim, audited, tiny_model, closed):
    if closed == "by a crash":
        server = Server(verbatim, tiny_model)
        server.complete(SHORT).json()
        server.stop(signal.SIGKILL)
    for name in ["audit.db-shm", "audit.db-wal"][: 1 + (closed == "cleanly")]:
        (verbatim.store / name).unlink(missing_ok=True)
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    read_only = ["-rm", "sh", "-c", mount, verbatim.store]
    unshare = harness.Verbatim(verbatim.folder, "unshare")
    if unshare(*read_only, "true").status:
        pytest.skip("no folder can be made read-only here")
    found = unshare(*read_only, verbatim.program, "verify", "--json").ok().json()
    assert found["receipts"] == 3 + (closed == "by a crash")


def test_a_witnesss_line_may_follow_a_bundles_checkpoint(verbatim, audited, tmp_path):
    bundle = tmp_path / "bundle"
    verbatim("log", "export", "--all", "-o", bundle).ok()
    with (bundle / "checkpoint").open("a") as file:
        file.write(f"— witness.example {base64.b64encode(bytes(76)).decode()}\n")
    found = verbatim("verify", bundle, "--trust", audited.trust, "--json").ok().json()
    assert found["checks"]["inclusion"] == "pass"
