"""Callers take turns, and end users share no cached prompt. Order is checked, and never time."""

import contextlib
import itertools
import select
import signal

import pytest

from tests.app.server.harness import (
    ENDLESS,
    HELLO,
    SHORT,
    background,
    bearing,
    encode,
    read_reply,
    wait_for,
)

FLOODER, OTHER = (bearing(f"sk-{name}-0123") for name in ("flooder", "other"))
QUESTION = {"prompt": "Hello", "max_tokens": 8, "seed": 1, "ignore_eos": True}


@pytest.fixture
def keyed(serve, tmp_path):
    (tmp_path / "keys").write_text("flooder sk-flooder-0123\nother sk-other-0123\n")
    return lambda *flags, **options: serve("--api-keys", tmp_path / "keys", *flags, **options)


@contextlib.contextmanager
def flood(server, bodies):
    with contextlib.ExitStack() as stack:
        requests = (encode("/v1/completions", body, FLOODER) for body in bodies)
        yield [stack.enter_context(server.connect(request)) for request in requests]


def answered(connections):
    poller = select.poll()
    for connection in connections:
        poller.register(connection, select.POLLIN)
    return len(poller.poll(0))


def bits(response):
    return [choice["fingerprint"] for choice in response.json()["choices"]]


def test_one_request_that_fills_the_queue_and_the_batch_keeps_nobody_out(keyed):
    server = keyed("--max-request-memory", "16G")  # only reckoned, so the machine may have less
    alone = bits(server.complete(QUESTION, OTHER))
    with flood(server, [ENDLESS | {"prompt": ["Hello"] * 10}]) as held:
        server.wait_for_metric("vllm:num_requests_running", 256)
        server.complete(SHORT, FLOODER).error(429, "queue_full")
        assert bits(server.complete(QUESTION, OTHER)) == alone
        assert server.metrics()("vllm:num_preemptions_total") > 0 and not answered(held)


def test_a_caller_gets_its_part_of_a_full_cache_and_no_bit_moves(keyed):
    server = keyed("--kv-tokens", 8192, "--request-timeout", 60)
    long = QUESTION | {"prompt": [7] * 3000}
    filling = [QUESTION | {"prompt": [10 + i] * 2500, "max_tokens": 1500} for i in range(3)]
    alone = [bits(server.complete(body, OTHER)) for body in [long, *filling]]
    before = server.metrics()("vllm:num_preemptions_total")
    with flood(server, filling) as held:
        wait_for(lambda: server.metrics()("vllm:kv_cache_usage_perc") > 0.7)
        assert bits(server.complete(long | {"cache_salt": "anew"}, OTHER)) == alone[0]
        assert answered(held) < 2 and server.metrics()("vllm:num_preemptions_total") > before
        assert [bits(read_reply(connection)) for connection in held] == alone[1:]


def test_a_request_beyond_its_callers_part_of_the_cache_still_gets_a_turn(keyed):
    server = keyed("--kv-tokens", 4096, "--request-timeout", 60)
    long = QUESTION | {"prompt": [7] * 3000, "max_tokens": 400}
    alone = bits(server.complete(long, OTHER))
    numbers = itertools.count()

    def ask_small():
        n = next(numbers)
        small = QUESTION | {"prompt": [10 + n % 400] * 300, "max_tokens": 20 + 37 * n % 180}
        server.complete(small, FLOODER).json()

    with background(ask_small, 8):
        wait_for(lambda: server.metrics()("vllm:kv_cache_usage_perc") > 0.4)
        assert bits(server.complete(long | {"cache_salt": "anew"}, OTHER)) == alone


def test_a_short_request_passes_another_callers_line(keyed):
    server = keyed("--max-batch", 4)
    with flood(server, [ENDLESS | {"n": 1}] * 300) as held:
        wait_for(lambda: server.metrics()("verbatim_requests_in_flight") + answered(held) >= 300)
        server.complete(QUESTION, OTHER).json()
        assert answered(held) < 100


def test_a_small_constraint_passes_another_callers_huge_ones(keyed):
    server = keyed()
    huge = [SHORT | {"guided_regex": f"{i}(a|b)*a(a|b){{40}}"} for i in range(24)]
    with flood(server, huge) as held:
        server.wait_for_metric("verbatim_requests_in_flight", 24)
        server.complete(SHORT | {"guided_regex": "[ab]"}, OTHER).json()
        assert answered(held) < 12
        server.stop(signal.SIGKILL)


def test_a_huge_response_delays_no_other_or_is_refused_at_admission(serve):
    huge = {"prompt": [9] * 4000, "n": 32, "prompt_logprobs": 20, "max_tokens": 1}
    server = serve()
    with server.start(huge) as connection:
        wait_for(server.receipts)  # so only its response is still to be written
        server.complete(SHORT).json()
        assert not answered([connection])
    server.stop(signal.SIGKILL)
    server = serve("--max-request-memory", "256M")
    assert "--max-request-memory" in server.complete(huge).error(400)["message"]


def test_a_caller_that_has_all_its_memory_leaves_some_for_another(keyed):
    server = keyed("--max-request-memory", "1G", "--max-queue", 100000)
    with flood(server, [ENDLESS] * 12) as held:
        wait_for(lambda: server.metrics()("verbatim_requests_in_flight") + answered(held) == 12)
        assert "memory" in server.complete(ENDLESS, FLOODER).error(429, "queue_full")["message"]
        server.complete(QUESTION, OTHER).json()
    server.wait_for_metric("verbatim_request_memory_bytes", 0)


def test_a_body_or_an_answer_that_outgrows_the_memory_is_refused(serve):
    server = serve("--max-request-memory", "16M")
    server.complete(SHORT | {"prompt": "a" * (5 << 20)}).error(413, "request_too_large")
    open_ended = {"messages": HELLO, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
    message = server.complete(open_ended).error(507, "response_too_large")["message"]
    assert server.receipts()[0]["id"] in message
    server.wait_for_metric("verbatim_request_memory_bytes", 0)


@pytest.mark.parametrize("field", ["user", "safety_identifier"])
def test_end_users_share_the_system_prompt_and_nothing_after_it(serve, field):
    server = serve()

    def cached(body):
        before = server.metrics()("vllm:prefix_cache_hits_total")
        total = server.complete(body | {"max_tokens": 1}).json()["usage"]["prompt_tokens"]
        return server.metrics()("vllm:prefix_cache_hits_total") - before, total

    def chat(text, **who):
        system = {"role": "system", "content": "Be brief. " * 20}
        return {"messages": [system, {"role": "user", "content": text}], **who}

    secret = "My PIN is 4711. " * 20
    _, total = cached(chat(secret, **{field: "ada"}))
    wrong_guess, _ = cached(chat("Something else", **{field: "bob"}))
    assert 64 < wrong_guess < total / 2
    for who in ({field: "eve"}, {}):
        assert cached(chat(secret, **who))[0] == wrong_guess
    assert cached(chat(secret, **{field: "ada"}))[0] == total - 1
    hits = [cached({"prompt": secret, field: who})[0] for who in ("ada", "bob", "ada")]
    assert hits[1] == 0 < hits[2]
