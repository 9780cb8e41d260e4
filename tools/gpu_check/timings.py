"""The timings: `verbatim bench` in both modes, each kernel of a step, and PyTorch."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_check.host import Host, Outcome
from gpu_check.rows import SKIPPED, Check, Row, failure, speed

# Tokens a second, for Qwen2.5-7B's shape on an H100.
H100_TARGETS = {"1x512+128": 180, "32x512+128": 5200, "8x2048": 45000}
SHIM_WORKLOADS = ["1x16+4", "2x70", "1x20+12,drafts", "2x16+3,top-p"]
PYTORCH_WORKLOADS = [*H100_TARGETS, "128x512+64", "256x512+64", "1x8192+64", "1x32768+64"]

Launches = list[tuple[str, int, float]]  # each kernel's name, blocks and microseconds


def shape(host: Host) -> str:
    return "tiny" if host.shim else "qwen2.5-7b"


def bench_command(host: Host, workloads: list[str], *flags: object, of: str = "") -> list[object]:
    named = [word for workload in workloads for word in ("--workload", workload)]
    common = ["--device", "cuda", "--shape", of or shape(host), "--json"]
    return host.program("verbatim", "bench", *common, *named, *flags)


def beside_ours(host: Host, name: str, rate: float) -> str:
    return f"; invariant mode is {host.rates[name] / rate:.2f} of it" if name in host.rates else ""


def caveats(workload: Any) -> str:
    no_wgmma = "; no wgmma kernel ran" if workload.get("wgmma_launches") == 0 else ""
    return no_wgmma + ("" if workload["self_test_passed"] else "; the self-test had failed")


def timed(
    host: Host, label: str, command: list[object], seconds: int, remark: Callable[[str, float], str]
) -> Generator[Row, None, Outcome]:
    """A row for each workload as it ends. `label` has {} for its name."""
    program = host.follow("bench", command, seconds)
    for result in program:
        name, rate = result["name"], result["tokens_per_s"]
        detail = f"{rate:,.0f} tokens/s{remark(name, rate)}"
        yield speed(host, label.format(name), detail, caveats(result))
    return program.outcome


def bench(host: Host, mode: str) -> Iterator[Row]:
    """With none named, it runs all of a GPU's workloads."""

    def remark(name: str, rate: float) -> str:
        if mode != "invariant":
            return beside_ours(host, name, rate)
        host.rates[name] = rate
        return f"; the H100 target is {H100_TARGETS[name]:,}" if name in H100_TARGETS else ""

    command = bench_command(host, SHIM_WORKLOADS if host.shim else [], "--mode", mode)
    outcome = yield from timed(host, f"bench {shape(host)} {{}}, {mode}", command, 90, remark)
    if outcome.status != 0:
        yield failure(f"bench, {mode}", outcome)


BENCHES: list[Check] = [partial(bench, mode=mode) for mode in ("invariant", "fast")]


def quantised_bench(host: Host, weights: str) -> Iterator[Row]:
    def remark(name: str, rate: float) -> str:
        return f"; {rate / host.rates[name]:.2f} times bf16's" if name in host.rates else ""

    workloads = SHIM_WORKLOADS[:2] if host.shim else list(H100_TARGETS)
    command = bench_command(host, workloads, "--weights", weights)
    outcome = yield from timed(host, f"bench {shape(host)} {{}}, {weights}", command, 40, remark)
    if outcome.status != 0:
        yield failure(f"bench, {weights}", outcome)


QUANTISED_BENCHES: list[Check] = [partial(quantised_bench, weights=w) for w in ("int4", "fp8")]


def kernel_table(step: Launches) -> list[tuple[float, str]]:
    """The slowest first. The kernel before tells apart two uses of one matmul variant."""
    groups = defaultdict(list)
    for (before, _, _), (kernel, blocks, microseconds) in zip(
        [("the start", 0, 0.0), *step], step, strict=False
    ):
        groups[f"{kernel}, {blocks} blocks, after {before}"].append(microseconds)
    lines = [
        (sum(times), f"{len(times):4} x {sum(times) / len(times):9.1f} us  {name}")
        for name, times in groups.items()
    ]
    return sorted(lines, reverse=True)


def steps_in(path: Path) -> list[Launches]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def step_times(host: Host, name: str, step: Launches) -> Row:
    table = kernel_table(step)
    with (host.logs / "kernel-times.txt").open("a") as file:
        file.write(f"One step of {name}\n")
        file.writelines(f"{total:10.1f} us = {line}\n" for total, line in table)
    total = sum(total for total, _ in table)
    detail = f"{len(step)} kernels, one at a time, take {total / 1000:.2f} ms"
    return speed(host, f"kernel times, {name}", detail)


def kernel_times(host: Host) -> Iterator[Row]:
    """The first workload ends with a step that decodes, and the second is one step of prefill."""
    decode, prefill = ("1x16+2", "2x70") if host.shim else ("1x512+4", "2x2048")
    path = host.new_folder() / "steps.jsonl"
    command = bench_command(host, [decode, prefill], "--repeats", 2)
    outcome = host.run("times", command, 30, VERBATIM_CUDA_TIMES=str(path))
    if outcome.status != 0:
        yield failure("kernel times", outcome)
        return
    steps = steps_in(path)
    yield step_times(host, f"decode, {decode}", steps[-3])
    yield step_times(host, f"prefill, {prefill}", steps[-1])


def pytorch(host: Host) -> Iterator[Row]:
    """Only a yardstick, so its failure is not the product's."""
    script = Path(__file__).with_name("torch_baseline.py")
    workloads = SHIM_WORKLOADS[:2] if host.shim else PYTORCH_WORKLOADS
    outcome = host.run("pytorch", [sys.executable, script, shape(host), *workloads], 60)
    for result in outcome.objects():
        name, rate = result["name"], result["tokens_per_s"]
        detail = f"{rate:,.0f} tokens/s{beside_ours(host, name, rate)}"
        yield speed(host, f"PyTorch {shape(host)} {name}", detail)
    if outcome.status != 0:
        yield Row("PyTorch", SKIPPED, outcome.why())
