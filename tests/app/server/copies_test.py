"""What an application that kept only a receipt's id can fetch, and the echo of its own id."""

import json

import pytest

from tests.app.server.harness import HELLO, SHORT, Server, bearing
from tests.harness import Verbatim

ALICE, BOB = (bearing(f"the-key-of-{name}") for name in ("alice", "bob"))
ASKED = {
    "chat": ("/v1/chat/completions", {"messages": HELLO, "max_tokens": 3}),
    "stream": ("/v1/completions", SHORT | {"prompt": "Un café\n", "stream": True}),
    "responses": ("/v1/responses", {"input": "Hello", "max_output_tokens": 16, "stream": True}),
    "messages": ("/v1/messages", {"messages": HELLO, "max_tokens": 3, "stream": True}),
    "failed": ("/v1/completions", SHORT | {"allowed_token_ids": [2], "min_tokens": 2}),
    "vector": ("/v1/embeddings", {"input": "a"}),
    "event": ("/v1/events", {"type": "note", "data": "x" * 100_000}),
}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, tiny_models):
    verbatim = Verbatim(tmp_path_factory.mktemp("copies"))
    flags = ("-m", tiny_models("bert"), "--api-key", "the-key-of-alice", "the-key-of-bob")
    with Server(verbatim, tiny_models(), *flags) as server:
        server.trust = verbatim.trust_file()
        yield server


def copy_path(server, kind):
    reply = server(*ASKED[kind], ALICE | {"X-Verbatim-Metadata": "case=4711"})
    assert reply.headers["X-Request-Id"] == reply.headers["X-Verbatim-Receipt"]
    return f"/v1/receipts/{reply.headers['X-Verbatim-Receipt']}/copy"


def verify(server, copy, *flags):
    saved = server.verbatim.folder / "copy.json"
    saved.write_text(json.dumps(copy, indent=1, sort_keys=True))
    return server.verbatim("verify", saved, "--trust", server.trust, "--json", *flags)


def passed(result):
    return {name for name, state in result.ok().json()["checks"].items() if state == "pass"}


@pytest.mark.parametrize("kind", ASKED)
def test_a_copy_verifies_with_its_content_and_goes_only_to_its_caller(keyed, kind):
    path = copy_path(keyed, kind)
    copy = keyed(path, headers=ALICE).json()
    opened = {name: each["content"] for name, each in copy["openings"].items()}
    assert opened["request"] == json.dumps(ASKED[kind][1])
    assert json.loads(opened["context"])["metadata"] == {"case": "4711"}
    assert ("output" in opened) == (kind != "event")
    assert passed(verify(keyed, copy)) == {"signature", "trusted_key", "content"}
    envelope = keyed(path.removesuffix("/copy"), headers=ALICE).json()
    assert passed(verify(keyed, envelope)) == {"signature", "trusted_key"}
    keyed(path, headers=BOB).error(404, "receipt_not_found")
    keyed(path).error(401, "invalid_api_key")


def test_no_part_of_a_copy_can_be_changed(keyed, tmp_path):
    copy, other = (keyed(copy_path(keyed, "chat"), headers=ALICE).json() for _ in range(2))
    openings, envelope = copy["openings"], copy["envelope"]
    forged = [
        copy | {"id": other["id"]},
        copy | {"answer": "yes"},
        copy | {"envelope": other["envelope"]},
        copy | {"envelope": envelope | {"payload": other["envelope"]["payload"]}},
        copy | {"envelope": envelope | {"answer": "yes"}},
        copy | {"openings": openings | {"job": openings["request"]}},
        envelope | {"openings": openings},
    ]
    for name, one in openings.items():
        forged.append(copy | {"openings": {k: v for k, v in openings.items() if k != name}})
        for change in ({"content": one["content"] + " "}, {"text": "yes"}):
            forged.append(copy | {"openings": openings | {name: one | change}})
    for each in forged:
        verify(keyed, each).fails(1)
    request = tmp_path / "request.json"
    request.write_text(json.dumps(ASKED["chat"][1]))
    verify(keyed, copy, "--request", request).ok()
    request.write_text(json.dumps(SHORT))
    verify(keyed, copy, "--request", request).fails(1)


def test_an_erased_receipt_has_no_copy(keyed):
    for kind in ("chat", "event"):
        path = copy_path(keyed, kind)
        keyed.verbatim("log", "erase", path.split("/")[3], "--reason", "a test").ok()
        keyed(path, headers=ALICE).error(404, "receipt_not_found")


def test_a_copy_counts_against_the_memory_of_requests(serve):
    name = serve()("/v1/events", {"type": "t", "data": "x" * 2_000_000}).json()["id"]
    tight = serve("--max-request-memory", "16M")
    assert (
        "log export"
        in tight(f"/v1/receipts/{name}/copy").error(507, "response_too_large")["message"]
    )


def test_a_request_id_comes_back_if_it_is_plain(keyed):
    def echo(value, *request, key=ALICE):
        return keyed(*request, headers=key | {"X-Request-Id": value}).headers["X-Request-Id"]

    for request in (*ASKED.values(), ("/v1/models",), ("/nowhere",)):
        assert echo("job 7/%s", *request) == "job 7/%s"
    assert echo("a" * 1024, "/v1/models", key={}) == "a" * 1024
    for odd in ("a" * 1025, "café", "a\tb", "a\rSet-Cookie: b"):
        assert echo(odd, "/v1/models") is None
