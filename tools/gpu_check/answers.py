"""The checks of whole answers on tiny models: invariance, replay and the quick A/B."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from gpu_check.host import Host
from gpu_check.rows import Check, Row, failure, judged, verdict

SHIM_LOADS = ["--tiers", "1,4", "--repeats", "2", "--rounds", "1", "--filler-tokens", "4"]
OWN = "the GPU's own profile"
MORE_FAMILIES = ["gemma3", "gemma4", "gemma4_moe", "gpt_oss", "ministral3"]


def invariance(host: Host, name: str, seeds: str) -> Iterator[Row]:
    command = host.program("invariance")
    outcome = host.run(
        "invariance", command, 60, VERBATIM_TEST_DEVICE="cuda", VERBATIM_TEST_SEEDS=seeds
    )
    yield verdict(f"invariance, {name}", outcome, outcome.stdout.strip().split("\n")[-1])


# Seeds 25 and 28 have DeltaNet with experts, and 26 with MLPs. From 48 on, the blocks are
# Gemma's and gpt-oss's.
INVARIANCE: list[Check] = [
    partial(invariance, name=name, seeds=seeds)
    for name, seeds in [
        (OWN, "1 4"),
        ("portable-1", "0 1"),
        (f"recurrent, {OWN}", "25 27"),
        ("recurrent, portable-1", "28 29"),
        (f"sliding, {OWN}", "49 52"),
        ("sliding, portable-1", "48 49"),
    ]
]


def run_command(
    host: Host, folder: Path, family: str, bodies: Sequence[object], *flags: str
) -> list[object]:
    requests = folder / f"{family}.jsonl"
    requests.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    model = host.bundle / "models" / family
    return host.program(
        "verbatim",
        *["run", "-m", model, "--input", requests, "--store", folder / "store"],
        *["--prefill-chunk", 100, "--kv-tokens", 4096, *flags],
    )


def generation(host: Host, folder: Path, family: str, count: int, *flags: str) -> list[object]:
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
    return run_command(host, folder, family, bodies, *flags)


def pooling(host: Host, folder: Path, family: str, count: int, *flags: str) -> list[object]:
    """A command that embeds or ranks texts of mixed lengths."""
    texts = [" ".join(["the quick fox"] * n) for n in [1, 9, 2, 31, 14, 22][:count]]
    key, rest = ("documents", {"query": "a fox"}) if "reranker" in family else ("input", {})
    return run_command(
        host, folder, family, [{key: texts[i:]} | rest for i in range(count)], *flags
    )


def replay_across(
    host: Host, source: str, target: str, arithmetic: str, decoders: Sequence[str]
) -> Row:
    check, folder = f"replay {source} on {target}, {arithmetic}", host.new_folder()
    count = 2 if host.shim else 6
    portable = arithmetic == "portable-1"
    families = dict.fromkeys(decoders, generation) or {
        "qwen3": generation,
        "llama2" if portable else "qwen2": generation,
        "bert" if portable else "bert_reranker": pooling,
    }
    check += ", more families" if decoders else ""
    for family, command_for in families.items():
        flags = ["--device", source, "--arithmetic", arithmetic]
        made = host.run("replay", command_for(host, folder, family, count, *flags), 20)
        if made.status != 0:
            return failure(check, made)
    command = host.program("verbatim", "replay", "--all", "--store", folder / "store", "--json")
    replayed = host.run("replay", [*command, "--device", target, "--kv-tokens", 4096], 30)
    if replayed.status not in (0, 1) or replayed.says("self-test failed"):
        return failure(check, replayed)
    matched, expected = json.loads(replayed.stdout or "{}").get("matched", 0), count * len(families)
    holds = replayed.status == 0 and matched == expected
    return judged(check, holds, f"{matched} of {expected} receipts match")


def replay(host: Host, arithmetic: str, decoders: Sequence[str] = ()) -> Iterator[Row]:
    if arithmetic == OWN:
        command = generation(host, host.new_folder(), "qwen3", 1, "--device", "cuda")
        first = host.run("replay", command, 20)
        if first.status != 0:
            yield failure(f"replay, {OWN}", first)
            return
        arithmetic = first.objects()[0]["audit"]["arithmetic"]
    yield replay_across(host, "cuda", "cpu", arithmetic, decoders)
    yield replay_across(host, "cpu", "cuda", arithmetic, decoders)


REPLAYS: list[Check] = [partial(replay, arithmetic=name) for name in (OWN, "portable-1")]
MORE_REPLAYS: list[Check] = [
    partial(replay, arithmetic=name, decoders=MORE_FAMILIES) for name in (OWN, "portable-1")
]


def ab(host: Host) -> Iterator[Row]:
    """A tiny model shows divergence but not cost, which is `bench`'s to show."""
    command = host.program(
        "verbatim",
        *["ab", "-m", host.bundle / "models" / "qwen3", "--device", "cuda", "--json"],
        *["--similarity", "none", *(SHIM_LOADS if host.shim else ["--quick"])],
    )
    outcome = host.run("ab", command, 40)
    for report in outcome.objects():
        for arm in report["arms"]:
            figures = arm["overall"]
            detail = (
                f"{figures['answers']} answers; distinct texts: {figures['distinct_outputs']}, "
                f"fingerprints: {figures['distinct_fingerprints']}"
            )
            row = judged(f"quick A/B, {arm['name']}", not arm["diverged"], detail)
            yield row if arm["invariant"] else Row(row.check, "ran", detail)
    if outcome.status != 0:
        yield failure("quick A/B", outcome)
