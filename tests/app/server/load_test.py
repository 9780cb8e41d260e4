"""The server under load. Each test has a short form, and a full one under soak."""

import concurrent.futures
import http.client
import json
import random
import resource
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.app.server.harness import (
    ENDLESS,
    HELLO,
    SHORT,
    background,
    begin_reply,
    wait_for,
)
from tests.harness import predicate


def in_parallel(work, items, threads):
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def neighbour(draw):
    body = {"prompt": draw.choices(range(3, 490), k=draw.randint(1, 60)), "n": draw.randint(1, 2)}
    body |= {"max_tokens": draw.randint(1, 24), "temperature": draw.choice([0, 0.7, 1.5])}
    options = [{}, {"top_p": 0.8}, {"top_k": 5, "logprobs": 2}, {"repetition_penalty": 1.3}]
    options += [{"stream": True}, {"structured_outputs": {"regex": "[a-z ]{4,20}"}}]
    return body | draw.choice(options)


def fingerprint(reply, streamed):
    return (reply.events()[-2] if streamed else reply.json())["choices"][0]["fingerprint"]


def test_one_request_among_random_others_has_one_fingerprint(serve, verbatim, tiny_model, soaking):
    sends, width = (1000, 250) if soaking else (40, 40)
    ask = {"messages": HELLO, "max_tokens": 24, "ignore_eos": True}
    probes = [ask | {"temperature": 0}, ask | {"temperature": 0.9, "top_p": 0.95, "seed": 7}]
    alone = [verbatim.answers(tiny_model, [p])[0]["choices"][0]["fingerprint"] for p in probes]

    draw = random.Random(5)
    work = [(i, probes[i] | {"stream": draw.random() < 0.5}) for i in (0, 1) * sends]
    work += [(None, neighbour(draw)) for _ in range(2 * sends)]
    draw.shuffle(work)
    server, batches = serve("--prefill-chunk", 48), [0]

    def watch():
        batches.append(server.metrics()("vllm:num_requests_running"))
        time.sleep(0.01)

    with background(watch, 1):
        replies = in_parallel(lambda item: server.complete(item[1]), work, width)
    assert {reply.status for reply in replies} == {200} and max(batches) > 1
    probed = [(i, body, r) for (i, body), r in zip(work, replies, strict=True) if i is not None]
    found = Counter((i, fingerprint(reply, body["stream"])) for i, body, reply in probed)
    assert found == {(0, alone[0]): sends, (1, alone[1]): sends} and alone[0] != alone[1]
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == len(work) + 2
    print(f"the largest batch seen had {max(batches):.0f} sequences")


@pytest.mark.full
def test_open_streams_overload_and_mass_disconnects_leave_nothing(serve, verbatim, soaking):
    streams, batch, excess = (1000, 256, 1000) if soaking else (200, 8, 50)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = serve("--max-batch", batch, "--max-queue", 2 * streams - batch, "--kv-tokens", 8192)
    connections = [server.start(ENDLESS | {"n": 2, "stream": True}) for _ in range(streams - 1)]
    opened = [begin_reply(connection) for connection in connections]
    # The last passes the limit by much, so the queue stays full as the first ones end.
    connections.append(server.start(ENDLESS | {"prompt": ["a"] * 3, "stream": True}))
    opened.append(begin_reply(connections[-1]))
    assert {response.status for response in opened} == {200}
    assert server.metrics()("vllm:kv_cache_usage_perc") > 0

    refusals = in_parallel(lambda _: server.complete(SHORT).status, range(excess), 25)
    for each in opened + connections:
        each.close()
    server.wait_until_empty()
    server.wait_for_metric("verbatim_connections", 1)
    assert Counter(refusals).most_common(1)[0][0] == 429 and set(refusals) <= {200, 429}
    statuses = Counter(receipt["status"] for receipt in server.receipts())
    assert statuses.total() == streams + refusals.count(200) and statuses["cancelled"] > streams / 2
    assert server.complete({"prompt": [5] * 300, "max_tokens": 1}).status == 200
    verbatim("verify").ok()
    assert verbatim("replay", "--all", "--json").ok().json()["mismatched"] == 0


def private_kilobytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


@pytest.mark.full
def test_memory_is_flat(serve, verbatim, soaking):
    """The short form finds only gross leaks; in sanitizer builds, the leak check finds the rest."""
    requests = 20000 if soaking else 600
    server, draw = serve("--kv-tokens", 4096), random.Random(9)

    def send(i):
        body = neighbour(draw) | {"max_tokens": 2, "user": f"user{i}"}
        if i % 10 == 0:
            server.start(body).close()
        else:
            bad = i % 10 == 1
            assert (
                server.complete(body | {"nonsense": 1} if bad else body).status == 200 + 200 * bad
            )

    sizes = []
    for _ in range(4):
        in_parallel(send, range(requests // 4), 16)
        server.wait_until_empty()
        sizes.append(private_kilobytes(server))
    print(f"private KiB after each quarter: {sizes}")
    if b"san_init" not in verbatim.program.read_bytes():  # sanitizers hold on to freed memory
        assert sizes[3] - sizes[1] < (1024 if soaking else 4096), sizes


def test_every_answer_received_whole_survives_sigkill(serve, verbatim, soaking):
    draw, whole = random.Random(3), {}

    def ask(server):
        body = neighbour(draw)
        try:
            reply = server.complete(body)
        except (OSError, http.client.HTTPException) as cut:
            last_events = getattr(cut, "partial", b"").split(b"\n\n")
            if last_events[-2:] == [b"data: [DONE]", b""]:
                whole[json.loads(last_events[-3][6:])["id"]] = None
            return False
        if reply.body:  # a head that is cut short reads as an empty response
            answer = reply.events()[-2] if body.get("stream") else reply.json()
            whole[answer["id"]] = answer
        return True

    for _ in range(200 if soaking else 4):
        server, enough = serve(), len(whole) + draw.randint(1, 20)
        with (
            server.start(ENDLESS | {"n": 1, "prompt": ["a"] * 16}),
            background(lambda server=server: ask(server), 8),
        ):
            wait_for(lambda enough=enough: len(whole) >= enough)
            assert server.stop(signal.SIGKILL) == -signal.SIGKILL

    server = serve()
    statuses = {receipt["id"]: receipt["status"] for receipt in server.receipts()}
    assert {statuses.get(receipt) for receipt in whole} == {"completed"}
    assert set(statuses.values()) == {"completed", "interrupted"}
    indices = [predicate(answer)["index"] for answer in whole.values() if answer]
    assert len(set(indices)) == len(indices)
    checks = verbatim("verify", "--json").ok().json()["checks"]
    assert checks["completeness"] == checks["inclusion"] == checks["content"] == "pass"
    print(f"{len(whole)} answers received whole; receipts: {Counter(statuses.values())}")
