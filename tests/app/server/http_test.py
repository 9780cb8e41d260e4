"""HTTP as clients and proxies speak it, and as they get it wrong."""

import io
import json
import socket
import types

import pytest

from tests.app.server.harness import SHORT, encode, read_reply

POST = b"POST /v1/completions HTTP/1.1\r\nHost: test\r\n"
GET = b"GET /health HTTP/1.1\r\nHost: test\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
BODY = json.dumps(SHORT | {"seed": 1}).encode()


def read_to_end(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def replies_in(data):
    stream = io.BytesIO(data)
    stream.close = lambda: None
    replies = []
    while stream.tell() < len(data):
        replies.append(read_reply(types.SimpleNamespace(makefile=lambda _: stream)))
    return replies


BAD = {
    "not http": (b"\x16\x03\x01 hello\r\n\r\n", 400),
    "version": (b"GET /health HTTP/2.0\r\n\r\n", 505),
    "nul in path": (b"GET /health%00 HTTP/1.1\r\n\r\n", 400),
    "malformed version": (b"GET /health HTTP/1.1 \r\nHost: test\r\n\r\n", 400),
    "no host": (b"GET /health HTTP/1.1\r\n\r\n", 400),
    "url and no host": (b"GET http://test/health HTTP/1.1\r\n\r\n", 400),
    "two hosts": (GET + b"host: test\r\n\r\n", 400),
    "two old hosts": (GET.replace(b"1.1", b"1.0") + b"Host: test\r\n\r\n", 400),
    **{
        f"host {host}": (GET.replace(b"test", host.encode()) + b"\r\n", 400)
        for host in ("a b", "a/b", "me@test", "test:port", "[::1", "[::1]x")
    },
    **{
        f"target {target!r}": (GET.replace(b"/health", target.encode()) + b"\r\n", 400)
        for target in ("", "health", "*", "/health\t", "http:///health", "http://me@test/health")
    },
    "chunks not last": (POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n", 400),
    "chunks twice": (POST + b"Transfer-Encoding: chunked, chunked\r\n\r\n", 400),
    "no coding": (POST + b"Transfer-Encoding:\r\n\r\n", 400),
    "old chunks": (CHUNKED.replace(b"1.1", b"1.0"), 400),
    "space in a size": (CHUNKED + b"1 2\r\n", 400),
    "bad trailer": (CHUNKED + b"0\r\nGET /health HTTP/1.1\r\n\r\n", 400),
    "space before colon": (POST + b"Content-Length : 2\r\n\r\n{}", 400),
    "folded header": (POST + b"A: b\r\n c\r\n\r\n", 400),
    "bare cr": (POST + b"A: b\rContent-Length: 2\r\n\r\n", 400),
    "signed length": (POST + b"Content-Length: -2\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400),
    "length and chunks": (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    "other coding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 501),
    "compressed": (POST + b"Content-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx", 415),
    "chunk size": (CHUNKED + b"0x2\r\n{}\r\n", 400),
    "long chunk": (CHUNKED + b"1\r\n{}\r\n", 400),
    "huge chunk": (CHUNKED + b"f" * 20 + b"\r\n", 413),
    "huge length": (POST + b"Content-Length: 99999999999\r\n\r\n", 413),
    "get with a body": (GET + b"Content-Length: 4097\r\n\r\n" + b"a" * 4097, 413),
    "long head": (POST + b"A: " + b"a" * 70000, 431),
    "many headers": (POST + b"A: a\r\n" * 300, 431),
    "endless trailers": (CHUNKED + b"0\r\n" + b"A: a\r\n" * 12000, 431),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_http_gets_a_json_error_and_a_closed_connection(server, case):
    data, status = BAD[case]
    (reply,) = replies_in(read_to_end(server.connect(data)))
    reply.error(status, "request_too_large" if status in (413, 431) else "malformed_http")


GOOD = {
    "space before an extension": CHUNKED
    + b"%x \t; a = b\r\n%s\r\n0 ;c\r\n\r\n" % (len(BODY), BODY),
    "empty list items": CHUNKED.replace(b"chunked", b", Chunked ,")
    + b"%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
    "blank line first": b"\r\n" + GET + b"\r\n",
    "later minor version": GET.replace(b"1.1", b"1.2") + b"\r\n",
    "empty host": GET.replace(b"test", b"") + b"\r\n",
    "address and port": GET.replace(b"test", b"[::1]:80") + b"\r\n",
    "whole url": b"GET HTTP://test:80/health?a=b HTTP/1.1\r\nHost: example.com\r\n\r\n",
}


@pytest.mark.parametrize("case", GOOD)
def test_rare_forms_that_the_standard_allows_are_accepted(server, case):
    assert server.raw(GOOD[case]).status == 200


def test_a_whole_url_names_the_host_and_its_query_is_no_path(server):
    server("http://example.com/health").error(403, "host_not_allowed")
    server("http://test?/health").error(404, "unknown_path")


def test_close_is_a_whole_word_in_any_connection_header(server):
    stays = GET + b"Connection: not-close\r\n\r\n"
    closes = GET + b"Connection: keep-alive\r\nConnection: a, Close\r\n\r\n"
    replies = replies_in(read_to_end(server.connect(stays + closes + stays)))
    assert [reply.status for reply in replies] == [200, 200]


def test_wrong_paths_methods_and_bodies_get_json_errors(server):
    assert "/v1" in server("/chat/completions", SHORT).error(404, "unknown_path")["message"]
    server("/routes//v1/models").error(404, "unknown_path")
    server("/v1/models/other").error(404, "model_not_found")
    for reply, allowed in (
        (server("/v1/completions"), "POST"),
        (server("/health", {}), "GET, HEAD"),
    ):
        reply.error(405, "method_not_allowed")
        assert reply.headers["Allow"] == allowed
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 10000):
        server("/v1/completions", body).error(400)


@pytest.mark.parametrize("route", ["", "/routes/r"])
def test_the_base_url_is_blamed_only_where_it_is_wrong(server, route):
    def message(path):
        return server(route + path, SHORT).error(404, "unknown_path")["message"]

    for path in (
        "/v1/moderations",
        "/v1/assistants",
        "/v1/tokenize",
        "/v1/completions/",
        "/api/chat",
    ):
        assert "no such endpoint" in message(path) and "base URL" not in message(path)
        assert path in message(path) and "/v1/chat/completions" in message(path)
    for path in ("/chat/completions", "/models", "/v1/v1/completions"):
        assert "base URL" in message(path)


def test_a_chunked_body_sent_a_byte_at_a_time_gives_the_same_answer(server):
    pieces = b"".join(b"%x;note\r\n%s\r\n" % (len(p), p) for p in (BODY[:11], BODY[11:]))
    with server.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in CHUNKED + pieces + b"0\r\nTrailer: x\r\n\r\n":
            connection.send(bytes([byte]))
        answer = read_reply(connection).json()
    assert answer["choices"] == server("/v1/completions", BODY).json()["choices"]


def test_pipelined_requests_are_answered_in_order(server):
    requests = [
        encode("/v1/completions", SHORT | {"stream": True}),
        encode("/nowhere"),
        encode("/v1/completions", SHORT | {"n": 3}),
        encode("/v1/models/%74iny?x=1", headers={"Connection": "close"}),
    ]
    stream, missing, three, model = replies_in(read_to_end(server.connect(b"".join(requests))))
    assert stream.events()[-1] == "[DONE]" and missing.status == 404
    assert len(three.json()["choices"]) == 3 and model.json()["id"] == "tiny"


def test_a_client_that_asks_first_is_told_to_continue(server):
    head = POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(BODY)
    with server.connect(head) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_reply(connection).status == 200


def test_head_has_no_body_and_an_old_proxy_gets_no_chunks(server):
    head = read_to_end(server.connect(b"HEAD /health HTTP/1.0\r\n\r\n"))
    assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n")
    old = encode("/v1/completions", SHORT | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0")
    (reply,) = replies_in(read_to_end(server.connect(old)))
    assert "Transfer-Encoding" not in reply.headers and reply.events()[-1] == "[DONE]"
