"""The checks. Each step gives rows of one table."""

import json
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpu_check.host import Host, Outcome

PASS, FAIL, SKIPPED, MEASURED = "pass", "FAIL", "skipped", "measured"
# Workloads of `verbatim bench` on Qwen2.5-7B's shape, and the tokens a second aimed at on an H100.
H100_TARGETS = {"1x512+128": 180, "32x512+128": 5200, "8x2048": 45000}
SHIM_WORKLOADS = ["1x16+4", "2x70"]
SHIM_LOADS = ["--tiers", "1,4", "--repeats", "2", "--rounds", "1", "--filler-tokens", "4"]
LAYERS = 28


class Row(NamedTuple):
    check: str
    result: str
    detail: str


def verdict(check: str, outcome: Outcome, detail: str = "") -> Row:
    return Row(check, PASS, detail) if outcome.status == 0 else Row(check, FAIL, outcome.why())


def json_lines(outcome: Outcome) -> list[Any]:
    """A program that was stopped may have left half a line."""
    return [json.loads(line) for line in outcome.stdout.split("\n")[:-1] if line.startswith("{")]


def selftest(host: Host) -> Iterator[Row]:
    outcome = host.run(
        "selftest", 60, host.program("verbatim", "selftest", "--device", "cuda", "--json")
    )
    kernels = [kernel for report in json_lines(outcome) for kernel in report["kernels"]]
    if kernels:
        yield Row("device", "", kernels[0]["device"])
    for kernel in kernels:
        if not kernel["matched"]:
            yield Row(f"self-test, {kernel['arithmetic']}", FAIL, kernel["kernel"])
    yield verdict("self-test", outcome, f"{sum(kernel['cases'] for kernel in kernels)} cases")


def invariance(host: Host) -> Iterator[Row]:
    outcome = host.run("invariance", 120, host.program("invariance"), VERBATIM_TEST_DEVICE="cuda")
    yield verdict("invariance suite", outcome, outcome.stdout.strip().split("\n")[-1])


def generation(host: Host, store: Path, family: str, count: int, *flags: str) -> list[object]:
    """A command that answers a batch of prompts, in chunks, under mixed sampling settings."""
    lengths = [5, 270, 63, 130, 330, 17][:count]
    settings: list[dict[str, object]] = [
        {"temperature": 0, "logprobs": 3},
        {"top_p": 0.9, "frequency_penalty": 0.5},
        {"top_k": 20, "min_p": 0.01},
    ]
    bodies = [
        {"prompt": [3 + (i * i + n) % 490 for i in range(n)], "seed": n, "max_tokens": 2 * count}
        | settings[index % len(settings)]
        for index, n in enumerate(lengths)
    ]
    requests = host.scratch / "requests.jsonl"
    requests.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    model = host.bundle / "models" / family
    return host.program(
        "verbatim",
        *["run", "-m", model, "--input", requests, "--store", store],
        *["--prefill-chunk", 100, "--kv-tokens", 4096, *flags],
    )


def replay_across(host: Host, source: str, target: str, cases: list[tuple[str, str]]) -> Row:
    check, store = f"replay {source} on {target}", host.scratch / f"from-{source}"
    count = 2 if host.shim else 6
    for family, arithmetic in cases:
        flags = ["--device", source, "--arithmetic", arithmetic]
        made = host.run("replay", 20, generation(host, store, family, count, *flags))
        if made.status != 0:
            return verdict(check, made)
    command = host.program("verbatim", "replay", "--all", "--store", store, "--device", target)
    replayed = host.run("replay", 30, [*command, "--kv-tokens", 4096, "--json"])
    if replayed.status not in (0, 1):
        return verdict(check, replayed)
    matched, expected = json.loads(replayed.stdout or "{}").get("matched", 0), count * len(cases)
    profiles = " and ".join(sorted({arithmetic for _, arithmetic in cases}))
    result = PASS if replayed.status == 0 and matched == expected else FAIL
    return Row(check, result, f"{matched} of {expected} receipts match, under {profiles}")


def replay(host: Host) -> Iterator[Row]:
    store = host.scratch / "first"
    first = host.run("replay", 20, generation(host, store, "qwen3", 1, "--device", "cuda"))
    if first.status != 0:
        yield verdict("replay", first)
        return
    native = json_lines(first)[0]["audit"]["arithmetic"]
    cases = [
        ("qwen2", native),
        ("qwen3", native),
        ("qwen3", "portable-1"),
        ("llama2", "portable-1"),
    ]
    yield replay_across(host, "cuda", "cpu", cases)
    yield replay_across(host, "cpu", "cuda", cases)


def workloads(host: Host) -> list[str]:
    return SHIM_WORKLOADS if host.shim else list(H100_TARGETS)


def shape(host: Host) -> str:
    return "tiny" if host.shim else "qwen2.5-7b"


def speed(host: Host, check: str, detail: str) -> Row:
    return Row(check, *(("ran", "the shim has no speed") if host.shim else (MEASURED, detail)))


def bench_in(host: Host, mode: str) -> Iterator[Row]:
    flags = [word for workload in workloads(host) for word in ("--workload", workload)]
    command = host.program("verbatim", "bench", "--device", "cuda", "--shape", shape(host))
    outcome = host.run("bench", 150, [*command, "--mode", mode, "--json", *flags])
    if outcome.status != 0:
        yield verdict(f"bench, {mode}", outcome)
        return
    for result in json.loads(outcome.stdout)["workloads"]:
        detail = f"{result['tokens_per_s']:,.0f} tokens/s"
        if mode == "invariant":
            detail += f" (the H100 target is {H100_TARGETS.get(result['name'], 0):,})"
        yield speed(host, f"bench {shape(host)} {result['name']}, {mode}", detail)


def bench(host: Host) -> Iterator[Row]:
    yield from bench_in(host, "invariant")
    yield from bench_in(host, "fast")


def ab(host: Host) -> Iterator[Row]:
    """A tiny model shows divergence but not cost, which is `bench`'s to show."""
    command = host.program(
        "verbatim",
        *["ab", "-m", host.bundle / "models" / "qwen3", "--device", "cuda", "--json"],
        *["--similarity", "none", *(SHIM_LOADS if host.shim else ["--quick"])],
    )
    outcome = host.run("ab", 40, command)
    for report in json_lines(outcome):
        for arm in report["arms"]:
            figures = arm["overall"]
            detail = (
                f"{figures['answers']} answers; distinct texts: {figures['distinct_outputs']}, "
                f"fingerprints: {figures['distinct_fingerprints']}"
            )
            result = (FAIL if arm["diverged"] else PASS) if arm["invariant"] else "ran"
            yield Row(f"quick A/B, {arm['name']}", result, detail)
    if outcome.status != 0:
        yield verdict("quick A/B", outcome)


def pytorch(host: Host) -> Iterator[Row]:
    """Only a yardstick, so its failure is not the product's."""
    script = Path(__file__).with_name("torch_baseline.py")
    outcome = host.run("pytorch", 60, [sys.executable, script, shape(host), *workloads(host)])
    for result in json_lines(outcome):
        yield speed(
            host,
            f"PyTorch {shape(host)} {result['name']}",
            f"{result['tokens_per_s']:,.0f} tokens/s",
        )
    if outcome.status != 0:
        yield Row("PyTorch", SKIPPED, outcome.why())


def step_summary(timings: list[Any]) -> str:
    """The matmuls of one step: as dispatched, with the best variants, and with no wgmma."""
    by_matrix = defaultdict(list)
    for timing in timings:
        by_matrix[timing["matrix"]].append(timing)

    def milliseconds(wanted: Callable[[Any], bool]) -> float:
        total = 0.0
        for matrix, found in by_matrix.items():
            least = min((t["microseconds"] for t in found if wanted(t)), default=float("nan"))
            total += least * (1 if matrix == "logits" else LAYERS) / 1000
        return total

    return (
        f"{milliseconds(lambda t: t['chosen']):.2f} ms a step; "
        f"best variants {milliseconds(lambda t: True):.2f}, "
        f"best on mma.sync {milliseconds(lambda t: t['variant'].startswith('mma')):.2f}"
    )


def sweep(host: Host) -> Iterator[Row]:
    outcome = host.run("sweep", 60, host.program("sweep", *(["--tiny"] if host.shim else [])))
    lines = json_lines(outcome)
    checks = [line for line in lines if "kernel" in line]
    yield from (Row("variant", FAIL, check["kernel"]) for check in checks if not check["matched"])
    yield verdict("variants and candidates", outcome, f"{len(checks) - 1} match the reference")
    for rows in sorted({line["rows"] for line in lines if "rows" in line}):
        timings = [line for line in lines if line.get("rows") == rows]
        yield speed(host, f"matmuls, {rows} rows", step_summary(timings))


def sanitizer(host: Host) -> Iterator[Row]:
    """Start-up runs every kernel and variant on small cases, so a short answer covers them all."""
    program = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if not program:
        yield Row("compute-sanitizer", SKIPPED, "this host does not have it")
        return
    cases = [
        ("memcheck", "qwen3"),
        ("memcheck", "llama2"),
        ("synccheck", "qwen2"),
        ("racecheck", "qwen3"),
    ]
    for tool, family in cases:
        options = ["--tool", tool, "--error-exitcode", 9, "--target-processes", "all"]
        command = generation(host, host.scratch / "sanitized", family, 2, "--device", "cuda")
        outcome = host.run("sanitizer", 60, [program, *options, *command])
        if "Device not supported" in outcome.stdout + outcome.stderr:
            yield Row("compute-sanitizer", SKIPPED, "it does not support this device")
            return
        yield verdict(f"compute-sanitizer {tool}, {family}", outcome._replace(stderr=""))


# The sanitizer's time is the hardest to foresee, so it comes last.
STEPS = {
    step.__name__: step
    for step in [selftest, invariance, replay, ab, bench, pytorch, sweep, sanitizer]
}


def run(bundle: Path, logs: Path, steps: list[str]) -> int:
    if not (bundle / "bundle.json").exists():
        print("run this from an unpacked bundle; `gpu-check pack` makes one", file=sys.stderr)
        return 2
    start = time.monotonic()
    logs.mkdir(parents=True, exist_ok=True)
    rows = [Row("check", "result", "")]
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(bundle, logs, Path(scratch))
        for name in steps:
            print(f"{name}...", file=sys.stderr, flush=True)
            rows += STEPS[name](host)
    width = max(len(row.check) for row in rows)
    lines = [f"{row.check:{width}}  {row.result:8}  {row.detail}".rstrip() for row in rows]
    failures = sum(row.result == FAIL for row in rows)
    where = "on the SIMT shim, not on a GPU" if host.shim else "on this host"
    lines.append(f"\n{failures} failed, in {time.monotonic() - start:.0f} s {where}. Logs: {logs}")
    (logs / "table.txt").write_text("\n".join(lines) + "\n")
    print("\n".join(lines))
    return 1 if failures else 0
