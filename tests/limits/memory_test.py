"""Under the cap on memory, the largest requests get answers or refusals, however they are mixed."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.app.server.harness import HELLO, SHORT, Server
from tests.harness import SOAKING
from tests.limits.harness import LIMIT, Capped, bomb
from tests.limits.requests_test import (
    CHAT,
    EXACT,
    LAST_TOKENS,
    PAST,
    calling,
    constrained,
    repeated,
)

MIB = 1 << 20


def scored(r, size):
    body = {"prompt": [9] * 4000, "max_tokens": 1, "n": size(128), "stream": r.random() < 0.3}
    return body | r.choice([{"prompt_logprobs": 20}, {"echo": True, "logprobs": 20}])


def at_a_limit(r, _):
    name, make = r.choice(sorted((EXACT | PAST).items()))
    return make(LIMIT[name])


# Each is given `size`, which draws a number up to a limit.
KINDS = [
    scored,
    at_a_limit,
    lambda r, size: {"prompt": [[9]] * size(2048), "n": 128, "max_tokens": r.choice([0, 1, 64])},
    lambda r, size: {"messages": HELLO, "n": size(128), "logprobs": True, "top_logprobs": 20},
    lambda r, size: {"prompt": [[499] * 4000] * size(32), "n": 128, "echo": True, "max_tokens": 0},
    lambda r, size: SHORT | r.choice([LAST_TOKENS, {}]) | {"prompt": "a" * size(31 * MIB)},
    lambda r, size: SHORT | LAST_TOKENS | {"prompt": [499] * size(6_000_000)},
    lambda r, size: SHORT | {"safety_identifier": "a" * size(31 * MIB)},
    lambda r, size: CHAT | {"messages": [HELLO[0] | {"x": json.loads(bomb(size(250 * MIB)))}]},
    lambda r, size: calling(bomb(size(32 * MIB)), times=8),
    lambda r, size: constrained(json=bomb(size(250 * MIB))),
    lambda r, size: repeated("[a-z]{500}", size(1500)),
    lambda r, size: constrained(regex=f"{r.random()}(a|b)*a(a|b){{{size(17)}}}") | {"n": 128},
]


def mix(seed, count):
    r = random.Random(seed)
    for number in range(count):
        body = KINDS[number % len(KINDS)](r, lambda most: r.choice([most, most // 3, most // 10]))
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        yield path, json.dumps(body, separators=(",", ":")).encode()


class Patient(Capped):
    cpu_seconds = 3600


@pytest.mark.full
def test_a_server_answers_or_refuses_a_seeded_mix_of_the_largest_requests(tmp_path, tiny_model):
    (tmp_path / "keys").write_text("".join(f"key{i} sk-number-{i}\n" for i in range(4)))
    flags = ("--api-keys", tmp_path / "keys", "--request-timeout", 60 if SOAKING else 4)
    with Server(Patient(tmp_path), tiny_model, *flags) as server:

        def send(numbered):
            number, (path, body) = numbered
            reply = server(path, body, {"Authorization": f"Bearer sk-number-{number % 4}"})
            return reply.status, reply.status == 200 or json.loads(reply.body)["error"]["message"]

        with ThreadPoolExecutor(16) as pool:
            results = list(pool.map(send, enumerate(mix(1, (20 if SOAKING else 2) * len(KINDS)))))
        statuses = [status for status, _ in results]
        peak = Path(f"/proc/{server.process.pid}/status").read_text().partition("VmPeak:")[2]
        print(f"at most {int(peak.split()[0]) >> 10} MiB of address space")
        print({status: statuses.count(status) for status in sorted(set(statuses))})
        assert {200, 400} <= set(statuses) <= {200, 400, 429, 504, 507}, results
        server.wait_for_metric("verbatim_request_memory_bytes", 0)
        assert server.complete(SHORT, {"Authorization": "Bearer sk-number-0"}).status == 200


@pytest.mark.full
def test_a_file_of_large_requests_waits_for_memory(tmp_path, tiny_model):
    large = {"prompt": ["\1" * 4000] * 4, "n": 128, "echo": True, "max_tokens": 0}  # gives 12 MB
    huge = {"prompt": [9] * 4000, "n": 128, "prompt_logprobs": 20, "max_tokens": 1}
    lines = "".join(json.dumps(body) + "\n" for body in [huge, *[large] * 6])
    command = ("run", "-m", tiny_model, "--input", "-", "--max-request-memory", "192M")
    first, *rest = Capped(tmp_path)(*command, stdin=lines).fails(2, "1 of 7").json_lines()
    assert "--max-request-memory" in first["error"]["message"]
    assert [len(response["choices"]) for response in rest] == [512] * 6
