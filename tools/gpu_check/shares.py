"""One model in 1, 2 and 4 shares: its bits, each share's memory, and the speed-up."""

import json
from collections.abc import Iterator
from typing import Any

from gpu_check import real_size
from gpu_check.host import Host
from gpu_check.rows import FAIL, MEASURED, PASS, SKIPPED, Check, Row, failure, speed

SHAPE, H100_TARGET = "qwen3.6-27b", 1.8  # on four
MEMORY_SLACK = 0.10


def counts(host: Host) -> list[int]:
    """The shim's tiny shape has two heads."""
    return [1, 2] if host.shim else [1, 2, 4]


def count_cards(host: Host) -> int:
    """The program names the last GPU when it is asked for one that is not there."""
    outcome = host.run("shares", host.program("verbatim", "selftest", "--device", "cuda:999"), 10)
    last = outcome.says(r"the last GPU is cuda:(\d+)")
    return int(last[1]) + 1 if last else 1


def devices(count: int, cards: int) -> str:
    """With too few cards, the first takes every share."""
    return ",".join(f"cuda:{i if count <= cards else 0}" for i in range(count))


def bits(host: Host) -> Iterator[Row]:
    cards, base = count_cards(host), None
    for count in counts(host):
        check, where = f"shares: 1 and {count}", devices(count, cards)
        outcome = real_size.run(host, "batch", VERBATIM_TEST_DEVICE=where)
        if outcome.status != 0:
            yield failure(f"shares: {count}, on {where}", outcome)
        elif count == 1:
            (base,) = outcome.objects()
        elif base:
            (other,) = outcome.objects()
            graphs = other["graphs"] > 0 or not base["graphs"]
            how = f"{other['gathers']} gathers and {other['graphs']} launches of graphs on {where}"
            row = real_size.compare(check, base, other, graphs and other["gathers"] > 0, how)
            yield row._replace(check=check)


def memory(host: Host, whole: Any, split: Any) -> Row:
    """A tiny model's memory is mostly scratch, which every share has."""
    shares = split["devices"]
    part = whole["devices"][0]["reserved_bytes"] / len(shares)
    over = max(share["reserved_bytes"] for share in shares) / part - 1
    reserved, used = (
        ", ".join(f"{share[key] / 2**20:,.0f}" for share in shares)
        for key in ("reserved_bytes", "used_bytes")
    )
    detail = f"{reserved} MiB, the largest {over:+.1%} from its part; the driver counts {used}"
    result = MEASURED if host.shim else PASS if over <= MEMORY_SLACK else FAIL
    return Row(f"shares: memory of {len(shares)}", result, detail)


def speed_up(host: Host, whole: Any, split: Any) -> Row:
    places = [share["place"] for share in split["devices"]]
    one, many = (report["workloads"][0]["tokens_per_s"] for report in (whole, split))
    detail = f"{many:,.0f} tokens/s, {many / one:.2f} times one share's"
    if len(set(places)) == 1:
        detail += "; all are on one card, so this is only what splitting costs"
    elif len(places) == 4:
        detail += f"; the H100 target is {H100_TARGET}"
    return speed(host, f"shares: decode on {len(places)}", detail)


def sizes_and_speeds(host: Host) -> Iterator[Row]:
    shape, workload = ("tiny", "1x16+4") if host.shim else (SHAPE, "1x512+64")
    flags = ["--shape", shape, "--weights", "fp8", "--workload", workload, "--repeats", 2]
    flags += ["--kv-tokens", 4096, "--max-batch", 8, "--prefill-chunk", 256]
    flags += ["--snapshot-memory", "1G", "--json"]
    cards, whole = count_cards(host), None
    for count in counts(host):
        command = host.program("verbatim", "bench", "--device", devices(count, cards), *flags)
        outcome = host.run("shares", command, 60)
        if outcome.says("not enough GPU memory|no memory for"):
            yield Row(f"shares: bench on {count}", SKIPPED, outcome.why())
        elif outcome.status != 0:
            yield failure(f"shares: bench on {count}", outcome)
        elif count == 1:
            whole = json.loads(outcome.stdout)
        elif whole:
            yield memory(host, whole, json.loads(outcome.stdout))
            yield speed_up(host, whole, json.loads(outcome.stdout))


CHECKS: list[Check] = [bits, sizes_and_speeds]
