"""One model in 1, 2 and 4 shares: its bits, each share's memory, and the speed-up."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from gpu_check import real_size
from gpu_check.host import Host, Outcome
from gpu_check.rows import FAIL, MEASURED, PASS, SKIPPED, TOO_LARGE, Check, Row, failure, speed

SHAPE, H100_TARGET = "qwen3.6-27b", 1.8  # on four
COUNTS = [1, 2, 4]
MEMORY_SLACK = 0.10
NO_CARDS_OR_NCCL = "the last GPU is|VERBATIM_NCCL"


def on_cards(count: int, run: Callable[[str], Outcome]) -> tuple[str, Outcome]:
    """A card for each share. With too few, or with no NCCL, the first takes every share."""
    devices = ",".join(f"cuda:{i}" for i in range(count))
    outcome = run(devices)
    if count > 1 and outcome.says(NO_CARDS_OR_NCCL):
        devices = ",".join(["cuda:0"] * count)
        outcome = run(devices)
    return devices, outcome


def bits(host: Host) -> Iterator[Row]:
    base = None
    for count in COUNTS:
        where, outcome = on_cards(
            count, lambda devices: real_size.run(host, "batch", VERBATIM_TEST_DEVICE=devices)
        )
        if outcome.status != 0:
            yield failure(f"shares: {count}, on {where}", outcome)
        elif count == 1:
            (base,) = outcome.objects()
        elif base:
            (other,) = outcome.objects()
            check, graphs = f"shares: 1 and {count}", other["graphs"] > 0 or not base["graphs"]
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
    # The tiny shape has too few heads for four shares.
    flags: list[object] = (
        ["--shape", "smollm2-135m", "--layers", 1] if host.shim else ["--shape", SHAPE]
    )
    flags += ["--weights", "fp8", "--workload", "1x16+4" if host.shim else "1x512+64"]
    flags += ["--repeats", 2, "--kv-tokens", 4096, "--max-batch", 8, "--prefill-chunk", 256]
    flags += ["--snapshot-memory", "1G", "--json"]

    def bench(devices: str) -> Outcome:
        return host.run(
            "shares", host.program("verbatim", "bench", "--device", devices, *flags), 60
        )

    whole = None
    for count in COUNTS:
        _, outcome = on_cards(count, bench)
        if outcome.says(TOO_LARGE):
            yield Row(f"shares: bench on {count}", SKIPPED, outcome.why())
        elif outcome.status != 0:
            yield failure(f"shares: bench on {count}", outcome)
        elif count == 1:
            whole = json.loads(outcome.stdout)
        elif whole:
            yield memory(host, whole, json.loads(outcome.stdout))
            yield speed_up(host, whole, json.loads(outcome.stdout))


CHECKS: list[Check] = [bits, sizes_and_speeds]
