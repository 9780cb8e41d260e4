"""References that come in headers, and the header that names the receipt."""

import pytest

from tests.app.server.harness import ENDLESS, HELLO, SHORT, encode

METADATA, RECEIPT = "X-Verbatim-Metadata", "X-Verbatim-Receipt"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def references(server, reply):
    rows = server.verbatim("log", "list", reply.json()["id"], "--json").ok().json()
    return rows[0]["references"]


def found(server, condition):
    rows = server.verbatim("log", "list", "--where", condition, "--json").ok().json()
    return {row["id"] for row in rows}


def with_header_twice(name, first, second):
    return encode("/v1/completions", SHORT, {name: first, name.upper(): second})


def test_the_header_joins_the_bodys_metadata_and_changes_no_answer(server):
    body = SHORT | {"seed": 1, "metadata": {"case": 4711, "desk": "north"}}
    header = "case=4711,, step = triage ,who=M%C3%BCller%2c Jörg,sum=a+b=%25,none="
    reply = server.complete(body, {METADATA: header})
    joined = {"step": "triage", "who": "Müller, Jörg", "sum": "a+b=%", "none": ""}
    assert references(server, reply) == body["metadata"] | joined
    assert found(server, "step=triage") == {reply.json()["id"]}
    assert reply.json()["choices"] == server.complete(body).json()["choices"]
    server.verbatim("replay", reply.json()["id"], "--threads", 1).ok()


def test_every_metadata_header_counts(server):
    reply = server.raw(with_header_twice(METADATA, "a=1, b=2", "b=2, c=3"))
    assert references(server, reply) == {"a": "1", "b": "2", "c": "3"}


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("a=1, b", "item 2 is not KEY=VALUE"),
        ("=1", "item 1 is not KEY=VALUE"),
        ('a="x, y"', "quotation mark"),
        ("a=50%", "two hex digits"),
        ("a=%4g", "two hex digits"),
        ("a=%FF", "not UTF-8"),
        ("a%00=1", "not UTF-8"),
        ("a=1, a=2", '"a" has another value'),
        ("case=2", '"case" has another value'),
        ("a=" + "x" * 30000, "the limit is 65536"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_metadata_header_is_refused(server, header, cause):
    body = SHORT | {"metadata": {"case": 1, "long": "x" * 40000}}
    reply = server.complete(body, {METADATA: header})
    error = reply.error(400)
    assert METADATA in error["message"] and cause in error["message"]
    assert error["param"] == "metadata" and RECEIPT not in reply.headers


def test_only_a_valid_traceparent_gives_a_trace_id(server):
    valid = [f"00-{TRACE}-{PARENT}-01", f"01-{TRACE}-{PARENT}-00", f"cc-{TRACE}-{PARENT}-09-more"]
    invalid = [
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{TRACE}-{PARENT}-01-more",
        f"01-{TRACE}-{PARENT}-01.more",
        f"00-{TRACE.upper()}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"00-{TRACE}0-{PARENT}-01",
        f"00-{TRACE}-{PARENT}",
    ]
    ids = [server.complete(SHORT, {"traceparent": t}).json()["id"] for t in valid + invalid]
    server.raw(with_header_twice("traceparent", valid[2], valid[0])).json()
    server.complete(SHORT | {"trace_id": TRACE})
    rows = server.verbatim("log", "list", "--json").ok().json()
    assert {row["id"] for row in rows if "trace_id" in row["references"]} == set(ids[:3])
    server.verbatim("replay", ids[0], "--threads", 1).ok()

    in_metadata = server.complete(SHORT | {"metadata": {"trace_id": TRACE}})
    assert references(server, in_metadata) == {"trace_id": TRACE}
    assert found(server, f"trace_id={TRACE}") == {*ids[:3], in_metadata.json()["id"]}
    assert found(server, f"request.trace_id={TRACE}") == set(ids[:3])


def test_a_response_names_its_receipt(server):
    whole = server.complete({"messages": HELLO, "max_tokens": 2})
    name = whole.json()["id"]
    assert whole.headers[RECEIPT] == server(f"/v1/receipts/{name}").headers[RECEIPT] == name
    stream = server.complete(SHORT | {"stream": True})
    assert stream.headers[RECEIPT] == stream.events()[0]["id"]
    assert RECEIPT not in server("/v1/receipts/none").headers


def test_an_answer_that_timed_out_names_its_receipt(serve):
    server = serve("--request-timeout", 0.5)
    reply = server.complete(ENDLESS | {"n": 8})
    reply.error(504, "request_timeout")
    assert [reply.headers[RECEIPT]] == [row["id"] for row in server.receipts()]
