"""Events: signed by a server, and then treated like receipts by every command."""

import base64
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.app.server.harness import SHORT, Server, bearing, encode, read_reply, wait_for
from tests.app.server.store_test import disk_stalled, lock_held
from tests.audit.conftest import erased, listed, store_holds
from tests.harness import ROOT, Verbatim, predicate
from tests.limits.harness import LIMIT

EVENTS = "/v1/events"
CLERK, JUDGE = "the-key-of-the-clerk", "the-key-of-the-judge"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
CASE = ("--where", "case=4711")
WHY = ("--reason", "a test")
NOTE = {"type": "note"}
# Its spacing and its number are kept, since its bytes are what is signed.
OVERRIDE = b'{"type": "overruling",  "data": {"by": "Zebulon", "sum": 1.10}, "user": "ann"}'


class Claim(NamedTuple):
    """The ids of a case's three steps, and of another case's event."""

    retrieval: str
    answer: str
    override: str
    other: str
    responses: list


@pytest.fixture(scope="module")
def first_store(tmp_path_factory, tiny_model):
    verbatim = Verbatim(tmp_path_factory.mktemp("events"))
    keys = verbatim.folder / "keys"
    keys.write_text(f"clerk {CLERK}\njudge {JUDGE}\n")
    case = {"metadata": {"case": "4711"}}
    traced = bearing(CLERK) | {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    with Server(verbatim, tiny_model, "--api-keys", keys) as server:
        server(EVENTS, NOTE).error(401, "invalid_api_key")
        replies = [
            server(EVENTS, {"type": "retrieval", "data": ["Clause nine"]} | case, traced),
            server.complete(SHORT | case, traced),
            server(EVENTS, OVERRIDE, bearing(JUDGE) | {"X-Verbatim-Metadata": "case=4711"}),
            server(EVENTS, {"type": "retrieval", "metadata": {"case": "4712"}}, bearing(CLERK)),
        ]
        responses = [reply.json() for reply in replies]
        ids = [response["id"] for response in responses]
        assert [reply.headers["X-Verbatim-Receipt"] for reply in replies] == ids
        fetched = server(f"/v1/receipts/{ids[2]}", headers=bearing(JUDGE))
        assert fetched.body == base64.b64decode(responses[2]["audit"]["receipt"])
        server(f"/v1/receipts/{ids[2]}", headers=bearing(CLERK)).error(404, "receipt_not_found")
        assert server.metrics()("verbatim_events_total") == 3
    assert [line["id"] for line in server.log() if "id" in line] == ids
    assert "overruling" not in server.log_path.read_text()
    return verbatim.store, Claim(*ids, responses)


@pytest.fixture
def claim(verbatim, first_store):
    shutil.copytree(first_store[0], verbatim.store)
    return first_store[1]


def test_an_events_record_holds_nothing_of_its_callers(claim):
    response = claim.responses[2]
    assert set(response) == {"id", "audit"} and response["id"].startswith("event-")
    assert set(response["audit"]) == {"id", "receipt", "salts"}
    assert set(predicate(response)) == {"origin", "index", "time", "start", "id"}


def test_events_are_selected_among_receipts_in_a_store_and_a_bundle(verbatim, claim, tmp_path):
    retrieval, answer, override, other, responses = claim
    exported = verbatim("log", "export", "--all", "-o", tmp_path / "all", "--with-model").ok()
    assert "1 receipt and 3 events" in exported.stdout
    for source in [(), (tmp_path / "all",)]:
        for flags, wanted in [
            ((), [retrieval, answer, override, other]),
            ((override, answer), [override, answer]),
            (CASE, [retrieval, answer, override]),
            (("--where", f"trace_id={TRACE}"), [retrieval, answer]),
            (("--where", "user=ann"), [override]),
            (("--caller", "judge"), [override]),
            (("--kind", "receipt"), [answer]),
            (("--kind", "event", *CASE), [retrieval, override]),
            (("--event-type", "retrieval"), [retrieval, other]),
            (("--event-type", "retriev"), []),
            (("--status", "completed"), [answer]),
            (("--since", predicate(responses[0])["time"]), [retrieval, answer, override, other]),
            (("--until", predicate(responses[0])["time"]), []),
        ]:
            assert listed(verbatim, *source, *flags) == wanted, flags
    verbatim("log", "list", "--kind", "events").fails(2, "receipt or event")
    verbatim("log", "list", "--event-type", "a", "--policy", "p").fails(2, "can select nothing")
    verbatim("log", "erase", "--event-type", "a", *WHY).fails(2, "no event matches")


def test_a_bundle_of_one_event_verifies_until_it_is_changed(verbatim, claim, tmp_path):
    bundle, trust = tmp_path / "bundle", ("--trust", verbatim.trust_file())
    verbatim("log", "export", claim.override, "-o", bundle).ok()
    report = verbatim("verify", bundle, *trust, "--json").ok().json()
    assert (report["receipts"], report["events"], report["content"]["present"]) == (0, 1, 1)
    (opening,) = [p for p in (bundle / "openings").iterdir() if p.read_bytes().endswith(OVERRIDE)]
    event = bundle / "records" / f"{predicate(claim.responses[2])['index']}.json"
    for path, changed, finding in [
        (opening, opening.read_bytes().replace(b"1.10", b"9.10"), "opening is damaged"),
        (opening, None, "no signed erasure"),
        (bundle / "records/0.json", None, "`start` record is missing"),
        (event, None, "has no receipt"),
    ]:
        original = path.read_bytes()
        path.unlink()
        if changed:
            path.write_bytes(changed)
        assert finding in verbatim("verify", bundle, *trust).fails(1).stdout
        path.write_bytes(original)


def test_a_saved_response_verifies_with_its_request_and_no_other(verbatim, claim, tmp_path):
    trust, (_, answer, event, other) = verbatim.trust_file(), claim.responses

    def verify(response, request=None):
        (tmp_path / "response").write_text(json.dumps(response, indent=1))
        (tmp_path / "request").write_bytes(request or b"")
        flags = ("--request", tmp_path / "request") if request else ()
        return verbatim("verify", tmp_path / "response", "--trust", trust, *flags, "--json")

    assert verify(event, OVERRIDE).ok().json()["checks"]["content"] == "pass"
    assert verify(event).ok().json()["checks"]["content"] == "unchecked"
    for response, request, finding in [
        (event, OVERRIDE.replace(b"Zebulon", b"Quentin"), "not the request that was signed"),
        (other, OVERRIDE, "not the request that was signed"),
        (event | {"id": other["id"]}, None, "id is not the signed one"),
        (event | {"choices": answer["choices"]}, OVERRIDE, "more than an event's id and audit"),
        (event | {"audit": event["audit"] | {"policy": "p@1"}}, None, "audit.policy"),
        (event | {"audit": answer["audit"]}, None, "no `event`"),
        (answer | {"audit": event["audit"]}, None, "no `result`"),
    ]:
        assert finding in verify(response, request).fails(1).stdout


def test_events_are_held_erased_and_expired(verbatim, claim):
    held = verbatim("log", "hold", claim.retrieval, *WHY).ok()
    assert held.stdout == "Put a hold on 1 event.\n"
    verbatim("log", "hold", "--event-type", "overruling", *WHY).ok()
    for each in (claim.retrieval, claim.override):
        verbatim("log", "erase", each, *WHY).fails(3, "legal hold")
    counts = verbatim("log", "expire", "--older-than", "0s", "--json").ok().json()
    assert (counts["erased"], counts["events"], counts["kept_by_hold"]) == (2, 1, 2)
    assert erased(verbatim) == [claim.answer, claim.other]

    verbatim("log", "hold", claim.retrieval, "--release", *WHY).ok()
    verbatim("log", "hold", "--event-type", "overruling", "--release", *WHY).ok()
    texts = [b"Zebulon", b"overruling", b"Clause nine", TRACE.encode()]
    assert all(store_holds(verbatim, text) for text in texts)
    assert verbatim("log", "erase", *CASE, *WHY).ok().stdout == "Erased 2 events.\n"
    assert not any(store_holds(verbatim, text) for text in texts)
    assert verbatim("verify", "--json").ok().json()["content"]["erased"] == 4
    bundle = verbatim.folder / "bundle"
    verbatim("log", "export", claim.override, "-o", bundle).ok()
    assert "1 erased" in verbatim("verify", bundle, "--trust", verbatim.trust_file()).ok().stdout


def test_a_replay_counts_events_apart_and_needs_a_receipt(verbatim, claim, tmp_path):
    def replay(*flags):
        return verbatim("replay", *flags, "--threads", 1, "--json")

    def counts(result):
        return [result.json()[name] for name in ("matched", "mismatched", "skipped", "events")]

    verbatim("log", "erase", claim.other, *WHY).ok()
    everything = replay("--all", "--attest").ok()
    assert counts(everything) == [1, 0, 0, 3]
    assert sorted(r["result"] for r in everything.json()["results"]) == ["event"] * 3 + ["matched"]
    assert counts(replay(claim.override, claim.answer).ok()) == [1, 0, 0, 1]
    assert counts(replay("--sample", 2).ok()) == [1, 0, 0, 0]
    for flags in [(claim.override,), ("--kind", "event"), ("--caller", "judge", "--shard", "0/2")]:
        replay(*flags).fails(3, "only events")
    for index in range(3):
        (tmp_path / f"{index}.json").write_text(replay(*CASE, "--shard", f"{index}/3").ok().stdout)
    merged = verbatim("replay", "--merge", *tmp_path.glob("?.json")).ok()
    assert "1 matched, 0 mismatched, 0 skipped; 2 events, with nothing" in merged.stdout


def test_only_a_cases_receipts_become_goldens(verbatim, claim, tmp_path):
    suite = tmp_path / "suite.jsonl"
    verbatim("golden", "promote", suite, claim.override).fails(2, "it is an event")
    verbatim("golden", "promote", suite, *CASE).ok()
    assert json.loads(suite.read_text())["custom_id"] == claim.answer


def test_events_go_on_through_a_migration_a_rotation_a_kill_and_a_backup(verbatim, serve, tmp_path):
    shutil.copytree(ROOT / "tests/audit/store-0.1.0", verbatim.store)
    assert listed(verbatim, "--kind", "event") == []
    verbatim("log", "show", "event-1").fails(2, "event-1")
    server, held = serve(), NOTE | {"user": "bo"}
    ids = [server(EVENTS, held).json()["id"]]
    verbatim("log", "hold", "--where", "user=bo", *WHY).ok()
    verbatim("log", "rotate").ok()
    with ThreadPoolExecutor(8) as pool:
        ids += pool.map(lambda body: server(EVENTS, body).json()["id"], [held, NOTE] * 16)
    server.stop(signal.SIGKILL)
    verbatim("log", "expire", "--older-than", "0s").ok()
    assert set(ids) - set(erased(verbatim)) == {ids[0], *ids[1::2]}
    verbatim("log", "backup", "-o", tmp_path / "backup").ok()
    flags = ("--store", tmp_path / "backup", "--trust", verbatim.trust_file(), "--json")
    assert verbatim("verify", *flags).ok().json()["events"] == len(set(ids)) == 33


def test_a_bad_event_is_refused_by_name_and_not_signed(server):
    most, longest = LIMIT["EVENT_MAX_BYTES"], LIMIT["EVENT_MAX_TYPE_BYTES"]
    for body, field in [
        ({"data": 1}, "type"),
        ({"type": " "}, "type"),
        ({"type": 7}, "type"),
        ({"type": "t" * (longest + 1)}, "type"),
        (NOTE | {"metadata": "case=1"}, "metadata"),
        (NOTE | {"caller": "judge"}, "caller"),
        (b"[]", None),
        (b'{"type": "a", "type": "b"}', None),
        (b'{"type": "\xff"}', None),
    ]:
        reply = server(EVENTS, body)
        assert reply.error(400)["param"] == field and "X-Verbatim-Receipt" not in reply.headers
    server(EVENTS).error(405, "method_not_allowed")
    largest = json.dumps({"type": "t" * longest}).encode().ljust(most)
    assert str(most) in server(EVENTS, largest + b" ").error(413, "request_too_large")["message"]
    assert [server(EVENTS, largest).json()["id"]] == [each["id"] for each in server.receipts()]
    server.wait_for_metric("verbatim_request_memory_bytes", 0)


def test_no_event_is_acknowledged_before_it_is_durable(verbatim, serve, odd_machine):
    env = odd_machine(stall_while=verbatim.store.with_name("stall"))
    server = serve("--request-timeout", 0.5, env=env)
    with disk_stalled(verbatim.store), server.connect(encode(EVENTS, NOTE)) as waiting:
        assert "may yet be signed" in read_reply(waiting).error(504, "request_timeout")["message"]
    (late,) = wait_for(lambda: server.log("undelivered"))
    assert listed(verbatim) == [late["id"]]
    wait_for(lambda: server("/health").status == 200)
    shutil.rmtree(verbatim.store)
    assert "cannot be signed" in server(EVENTS, NOTE).error(503)["message"]
    assert server.metrics()("verbatim_events_total") == 1


def test_events_that_wait_for_the_store_count_against_the_memory(verbatim, serve):
    server = serve("--max-request-memory", "16M")  # of which one caller can hold 4
    message = server(EVENTS, NOTE | {"custom_id": "c" * 1_500_000}).error(400)["message"]
    assert "--max-request-memory" in message
    body = NOTE | {"data": "d" * 1_300_000}
    with lock_held(verbatim.store):
        waiting = server.connect(encode(EVENTS, body))
        # The body and its copy, and no longer what reading it took.
        wait_for(lambda: 2.6e6 < server.metrics()("verbatim_request_memory_bytes") < 4.2e6)
        server(EVENTS, body).error(429, "queue_full")
    with waiting:
        assert [read_reply(waiting).json()["id"]] == listed(verbatim)
    server(EVENTS, body).json()
