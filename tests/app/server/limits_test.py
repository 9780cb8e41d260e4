"""Limits that hold whatever a client does, and what is left afterwards."""

import http.client
import json
import resource
import select
import signal
import socket
import struct
import subprocess
import time

import pytest

from tests.app.server.harness import (
    ENDLESS,
    HELLO,
    SHORT,
    begin_reply,
    encode,
    end_reply,
    read_reply,
    wait_for,
)
from tests.harness import predicate

STREAM = {"stream": True}
BLOWING_UP = SHORT | {"structured_outputs": {"regex": "(a|b)*a(a|b){40}"}}


def test_token_ceilings_and_the_context_are_enforced(serve):
    server = serve("--max-model-len", 64, "--max-tokens", 8)
    assert server.complete(SHORT | {"max_tokens": 9}).error(400)["param"] == "max_tokens"
    server.complete({"prompt": [5] * 60, "max_tokens": 5}).error(400, "context_length_exceeded")
    answer = server.complete({"messages": HELLO, "ignore_eos": True}).json()
    assert answer["usage"]["completion_tokens"] == 8


def test_an_answer_that_outgrows_the_cache_is_not_to_be_tried_again(serve):
    server, body = serve("--kv-tokens", 64), {"messages": HELLO, "ignore_eos": True}
    reply = server.complete(body)
    assert "--kv-tokens" in reply.error(507, "kv_cache_exceeded")["message"]
    assert reply.headers["X-Should-Retry"] == "false" and "Retry-After" not in reply.headers
    streamed = server.complete(body | STREAM)
    assert b'"code":"kv_cache_exceeded"' in streamed.body and b"[DONE]" not in streamed.body
    server.wait_until_empty()


def test_a_client_that_sends_all_of_a_large_body_still_reads_its_413(serve):
    server = serve("--max-body-bytes", 1000)
    error = server.complete({"prompt": "a" * (8 << 20)}).error(413, "request_too_large")
    assert "1000 bytes" in error["message"]
    assert server("/v1/completions", json.dumps(SHORT).ljust(1000).encode()).status == 200


def test_bodies_held_at_once_are_bounded_and_their_room_comes_back(serve):
    server = serve("--max-body-bytes", 1000, "--max-held-bytes", 1500)
    short, endless = (json.dumps(body).ljust(1000).encode() for body in (SHORT, ENDLESS))
    with server.start(endless):
        server.wait_for_metric("verbatim_requests_in_flight", 1)
        assert "bodies" in server("/v1/completions", short).error(429, "queue_full")["message"]
        assert server("/tokenize", {"prompt": "a"}).status == 200
    server.wait_until_empty()
    assert server("/v1/completions", short).status == 200


def test_connections_past_the_limit_get_a_503(serve):
    server = serve("--max-connections", 3)
    held = [server.connect() for _ in range(3)]
    for _ in range(100):
        refused = server("/health")
        refused.error(503, "too_many_connections")
    assert refused.headers["Retry-After"] == "1"
    for connection in held:
        connection.close()
    wait_for(lambda: server("/health").status == 200)


def test_slow_senders_and_idle_connections_are_ended(serve):
    server = serve("--read-timeout", 0.3, "--idle-timeout", 0.3)
    with server.connect() as idle, server.connect(b"GET /health HTTP/1.1\r\nA: ") as dripping:
        while not select.select([dripping], [], [], 0.05)[0]:
            dripping.send(b"a")
        assert "head" in read_reply(dripping).error(408, "read_timeout")["message"]
        assert idle.recv(1) == b""
    cut = server.raw(encode("/v1/completions", SHORT)[:-1])
    assert "body" in cut.error(408, "read_timeout")["message"]


def test_a_full_queue_gives_429_and_then_recovers(serve):
    server = serve("--max-batch", 2, "--max-queue", 1)
    earlier = server.complete(SHORT).json()["id"]
    held = [server.start(ENDLESS)]  # one request, whose choices take every place
    server.wait_for_metric("vllm:num_requests_running", 2)
    refused = server.complete(SHORT)
    assert refused.error(429, "queue_full") and refused.headers["Retry-After"] == "1"
    for path in ("/health", "/v1/checkpoint", f"/v1/receipts/{earlier}"):
        assert server(path).status == 200
    for connection in held:
        connection.close()
    server.wait_until_empty()
    assert server.complete(SHORT).status == 200


def test_the_queue_counts_each_choice_of_each_prompt(serve):
    server = serve("--max-batch", 1, "--max-queue", 128 + 5)
    with server.start(ENDLESS):
        server.wait_for_metric("vllm:num_requests_waiting", 127)
        with server.start(SHORT | {"prompt": ["a", "b", "c"], "n": 2}):
            server.wait_for_metric("vllm:num_requests_waiting", 127 + 6)
            for body in (SHORT, SHORT | {"guided_choice": ["a"]}):
                assert "134 sequences" in server.complete(body).error(429, "queue_full")["message"]
    server.wait_until_empty()
    assert len(server.complete(SHORT | {"n": 128, "prompt": ["a", "b"]}).json()["choices"]) == 256


def test_bodies_that_wait_to_be_compiled_keep_nobody_out_and_leave_with_their_clients(serve):
    server = serve("--max-batch", 1, "--max-queue", 15)
    slow = [server.start(BLOWING_UP) for _ in range(16)]  # twice as many as there are threads
    server.wait_for_metric("verbatim_requests_in_flight", 16)
    assert "constrained" in server.complete(BLOWING_UP).error(429, "queue_full")["message"]
    assert server("/tokenize", {"prompt": "a"}).status == 200
    for connection in slow[8:]:
        connection.close()
    server.wait_for_metric("verbatim_errors_total", 8, **{"class": "client_gone"})
    assert select.select(slow[:8], [], [], 0)[0] == []
    server.stop(signal.SIGKILL)  # a drain would wait for the compilers
    for connection in slow[:8]:
        connection.close()


@pytest.mark.full
def test_unread_responses_are_bounded_by_dropping_the_stalest_reader(serve):
    server = serve("--max-unread-bytes", 1 << 20)
    large = {"prompt": ["\1" * 4000] * 4, "n": 128, "echo": True, "max_tokens": 0}  # gives 12 MB
    with server.start(large, window=1024) as stale:
        dropped = begin_reply(stale)
        assert len(server.complete(large).json()["choices"]) == 512
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            end_reply(dropped)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_slot_and_its_receipt_replays(serve, verbatim, stream):
    server = serve("--max-batch", 1)
    for way in ("close", "reset", "pipeline"):
        with server.start(ENDLESS | {"stream": stream}) as connection:
            server.wait_for_metric("vllm:num_requests_running", 1)
            if way == "reset":
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if way == "pipeline":
                connection.sendall(encode("/health") * 10000)
        server.wait_until_empty()
    assert [receipt["status"] for receipt in server.receipts()] == ["cancelled"] * 3
    assert server.metrics()("verbatim_errors_total", **{"class": "client_gone"}) == 3
    results = verbatim("replay", "--all", "--json").ok().json()["results"]
    assert len(results) == 3 and all(result["result"] == "matched" for result in results), results


def test_a_timeout_is_an_error_with_a_cancelled_receipt(serve):
    server = serve("--request-timeout", 1, "--max-batch", 2)
    with server.start(ENDLESS | STREAM) as connection:
        *_, last, error = read_reply(connection).events()
    assert error["error"]["code"] == "request_timeout"
    assert predicate(last)["status"] == "cancelled"
    reply = server.complete(ENDLESS)
    receipt = server.receipts()[1]
    assert receipt["id"] in reply.error(504, "request_timeout")["message"]
    assert receipt["status"] == "cancelled" and reply.headers["X-Should-Retry"] == "false"
    server.wait_until_empty()


def is_running_or_dropped(metric):
    """A small backlog can fill between two looks."""
    dropped = metric("verbatim_errors_total", **{"class": "slow_reader"})
    return dropped or metric("vllm:num_requests_running") == 128


@pytest.mark.parametrize(
    "limit",
    [("--max-backlog-bytes", 65536), ("--max-backlog-bytes", 2**30, "--write-timeout", 0.3)],
)
def test_a_client_that_stops_reading_delays_nobody_and_is_dropped(serve, limit):
    server = serve(*limit)
    with server.start(ENDLESS | STREAM | {"logprobs": 20}, window=1024):
        wait_for(lambda: is_running_or_dropped(server.metrics()))
        assert server.complete(SHORT | STREAM).events()[-1] == "[DONE]"
        server.wait_for_metric("verbatim_errors_total", 1, **{"class": "slow_reader"})
        server.wait_until_empty()
    assert sorted(receipt["status"] for receipt in server.receipts()) == ["cancelled", "completed"]


@pytest.mark.full
def test_slow_parsing_and_compiling_hold_up_no_other_request(serve):
    server = serve()
    slow = [server.start(BLOWING_UP) for _ in range(4)]  # as many as there are quick threads
    server.wait_for_metric("verbatim_requests_in_flight", 4)
    assert server("/tokenize", {"prompt": "a"}).status == 200
    assert select.select(slow, [], [], 0)[0] == []
    assert server.complete(SHORT).status == 200
    for connection in slow:
        with connection:
            assert "limit" in read_reply(connection).error(400)["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_fails_names_its_receipt(server, stream):
    stuck = SHORT | {"allowed_token_ids": [2], "min_tokens": 2, "stream": stream}  # 2 ends a turn
    reply = server.complete(stuck)
    receipt = server.receipts()[-1]
    assert receipt["status"] == "failed" and receipt["id"].encode() in reply.body
    assert server(f"/v1/receipts/{receipt['id']}").status == 200


def test_a_full_disk_withholds_answers_until_there_is_room(serve, verbatim):
    server = serve(stderr=subprocess.DEVNULL)
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    for body in (SHORT, SHORT | STREAM, ENDLESS):
        reply = server.complete(body)
        assert b"withheld" in reply.body and b"choices" not in reply.body
    reply.error(503)
    server.wait_until_empty()
    wait_for(lambda: server("/health").status != 200)
    time.sleep(0.5)  # it must stay so through later probes
    server("/health").error(503, "store_unwritable")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
    wait_for(lambda: server("/health").status == 200)  # with no request to show it
    answer = server.complete(SHORT).json()
    assert server.stop() == 0
    assert [receipt["id"] for receipt in server.receipts()] == [answer["id"]]
    verbatim("verify").ok()


def test_a_log_that_nobody_reads_holds_up_nothing(serve):
    server = serve(stderr=subprocess.PIPE)
    with server.connect() as connection:
        for _ in range(500):  # several times what a pipe holds
            connection.sendall(encode("/" + "a" * 250))
            assert read_reply(connection).status == 404
    assert server.complete(SHORT).status == 200


def test_a_line_break_after_a_body_leaves_the_connection_idle(serve):
    server = serve("--read-timeout", 1, "--idle-timeout", 1)
    with server.connect(b"\r\n" + encode("/v1/completions", SHORT) + b"\r\n") as connection:
        assert read_reply(connection).status == 200
        assert connection.recv(100) == b""


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_requests_in_flight_end(serve):
    server = serve("--max-batch", 1, "--drain-timeout", 600)
    with server.start(ENDLESS) as blocker, server.connect() as idle:
        server.wait_for_metric("vllm:num_requests_running", 1)
        with server.start(SHORT) as plain, server.start(SHORT | STREAM) as streamed:
            stream = begin_reply(streamed)  # a queued stream gets its head
            server.wait_for_metric("verbatim_requests_in_flight", 3)
            server.process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b"" and refuses_connections(server)
            blocker.close()
            assert read_reply(plain).json()["audit"] and end_reply(stream).events()[-1] == "[DONE]"
    server.process.wait()
    assert server.stop() == 0
    assert sorted(r["status"] for r in server.receipts()) == ["cancelled", "completed", "completed"]


def test_a_drain_that_runs_out_of_time_cancels_with_receipts(serve, verbatim):
    server = serve("--max-batch", 1, "--drain-timeout", 0.1)
    with server.start(ENDLESS) as connection:
        server.wait_for_metric("vllm:num_requests_running", 1)
        assert server.stop() == 0
        message = read_reply(connection).error(503, "shutting_down")["message"]
    (receipt,) = server.receipts()
    assert receipt["status"] == "cancelled" and receipt["id"] in message
    verbatim("verify").ok()


def test_bad_flags_and_a_taken_port_are_named(serve, verbatim, tiny_model):
    verbatim("serve", "-m", tiny_model, "--port", 70000).fails(2, "--port")
    verbatim("serve", "-m", tiny_model, "--checkpoint-every", 1).fails(2, "--checkpoint-dir")
    port = serve().port
    verbatim("serve", "-m", tiny_model, "--port", port).fails(3, port, "in use")
