"""Shapes with other blocks than Llama's, for bits and for speed."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from gpu_check import real_size, timings
from gpu_check.host import Host
from gpu_check.rows import SKIPPED, TOO_LARGE, Check, Row, failure

DENSE, EXPERTS = "qwen3.6-27b", "qwen3.6-35b-a3b"
GEMMA, GPT_OSS = "gemma-4-26b-a4b", "gpt-oss-20b"
WEIGHTS = {DENSE: "fp8", EXPERTS: "fp8", GEMMA: "bf16", GPT_OSS: "mxfp4"}
# Tokens a second, for Qwen's dense one on an H100.
H100_TARGETS = {"1x512+64": 80, "32x512+64": 1800, "2x2048": 11000}


def blocks_of(step: timings.Launches, kernel: str) -> int:
    return max((blocks for name, blocks, _ in step if name == kernel), default=0)


def one_at_a_time(host: Host, base: Any, shape: str) -> Iterator[Row]:
    """With no graph or overlap, which also times each kernel. The last answer is made alone."""
    check, path = f"{shape}, one kernel at a time", host.new_folder() / "steps.jsonl"
    outcome = real_size.run(host, "--shape", shape, "batch", "alone", VERBATIM_CUDA_TIMES=str(path))
    if outcome.status != 0:
        yield failure(f"real size: {check}", outcome)
        return
    batch, alone = outcome.objects()
    how = f"{base['graphs']} launches of graphs and {batch['graphs']}"
    yield real_size.compare(check, base, batch, not batch["graphs"], how)
    yield real_size.by_themselves(base, alone, f"{shape}, ")

    rows_of = partial(blocks_of, kernel="rope_store_kv")
    steps = list(filter(rows_of, timings.steps_in(path)))
    decodes = [step for step in steps if blocks_of(step, "decode attention")]
    decodes = [step for step in decodes if not blocks_of(step, "prefill attention")]
    prefills = [step for step in steps if blocks_of(step, "prefill attention")]
    for name, step in [
        ("decode alone", decodes[-1]),
        ("the widest decode", max(decodes, key=rows_of)),
        ("the longest prefill", max(prefills, key=rows_of)),
    ]:
        yield timings.step_times(host, f"{shape}, {name}", step)


def some_layers(host: Host, shape: str) -> Iterator[Row]:
    outcome = real_size.run(host, "--shape", shape, "batch")
    if outcome.status != 0:
        yield failure(f"real size: {shape}", outcome)
        return
    (base,) = outcome.objects()

    def others() -> Iterator[Row]:
        yield from one_at_a_time(host, base, shape)
        yield real_size.in_chunks(host, base, f"{shape}, ", "--shape", shape)

    yield from real_size.with_replay(host, base, others(), f"{shape}, ", "--shape", shape)


def whole(host: Host, shape: str) -> Iterator[Row]:
    if host.shim:
        yield Row(f"bench {shape}", SKIPPED, "it is too large for the shim")
        return

    def target(name: str, _: float) -> str:
        return f"; the H100 target is {H100_TARGETS[name]:,}" if shape == DENSE else ""

    flags = ["--weights", WEIGHTS[shape], "--repeats", 2]
    command = timings.bench_command(host, list(H100_TARGETS), *flags, of=shape)
    label = f"bench {shape} {{}}, {WEIGHTS[shape]}"
    outcome = yield from timings.timed(host, label, command, 60, target)
    if outcome.says(TOO_LARGE):
        yield Row(f"bench {shape}", SKIPPED, outcome.why())
    elif outcome.status != 0:
        yield failure(f"bench {shape}", outcome)


def checks(shape: str) -> list[Check]:
    return [partial(some_layers, shape=shape), partial(whole, shape=shape)]
