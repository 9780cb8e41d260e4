"""Bits at a real size: one set of answers, made in several ways and compared row by row."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpu_check.host import Host, Outcome
from gpu_check.rows import FAIL, PASS, SKIPPED, Row, failure, judged

FOUR_GIB = 1 << 32


def run(host: Host, *words: object, without: str = "", **env: str) -> Outcome:
    command = host.program("real-size", *(["--tiny"] if host.shim else []), *words)
    log, seconds = ("real-size-cpu", 120) if "cpu" in words else ("real-size", 40)
    return host.run(log, command, seconds, VERBATIM_CUDA_WITHOUT=without, **env)


def compare(check: str, base: Any, other: Any, happened: bool, how: str) -> Row:
    """`happened` is whether the counters show that the two runs did differ in that way."""
    check = f"real size: {check}"
    differences = [
        f"answer {index}, row {place}: hash, token and logprobs {got}, not {want}"
        for index, rows in other["answers"].items()
        for place, (got, want) in enumerate(zip(rows, base["answers"][index], strict=False))
        if got != want
    ]
    count = sum(map(len, other["answers"].values()))
    if differences:
        return judged(
            check, False, f"{len(differences)} of {count} rows differ, first {differences[0]}"
        )
    if count != sum(len(base["answers"][index]) for index in other["answers"]):
        return judged(check, False, "the answers have other lengths")
    if not happened:
        return Row(check, FAIL, f"it shows nothing, with {how}")
    return Row(check, PASS, f"{count} rows agree; {how}")


def without_feature(host: Host, base: Any, check: str, counter: str, without: str) -> Row:
    if counter in host.without | host.unfit or (counter == "wgmma" and base["capability"] != 90):
        return Row(f"real size: {check}", SKIPPED, f"every run here is without {counter}")
    outcome = run(host, "batch", without=without)
    if outcome.status != 0:
        return failure(f"real size: {check}", outcome)
    (other,) = outcome.objects()
    how = f"{base[counter]} launches of {counter} and {other[counter]}"
    return compare(check, base, other, base[counter] > 0 == other[counter], how)


def in_chunks(host: Host, base: Any, name: str = "", *shape: str) -> Row:
    outcome = run(host, *shape, "chunks")
    if outcome.status != 0:
        return failure(f"real size: {name}chunks and drafts", outcome)
    (other,) = outcome.objects()
    happened = other["chunks"] > base["chunks"] and other["drafts"] > 0 == base["drafts"]
    how = f"{base['chunks']} chunks and {other['chunks']}, with {other['drafts']} drafts accepted"
    return compare(f"{name}chunks and drafts", base, other, happened, how)


def by_themselves(base: Any, alone: Any, name: str = "") -> Row:
    together = base["most_together"]
    happened = together == len(base["answers"]) and not alone["cached"]
    return compare(f"{name}batch 1 and {together}", base, alone, happened, "each prompt anew")


def with_replay(
    host: Host, base: Any, others: Iterator[Row], name: str = "", *shape: str
) -> Iterator[Row]:
    """The `others`, and meanwhile a replay on the CPU, which takes a while to load the weights."""
    with ThreadPoolExecutor(1) as pool:
        tokens = [token for _, token, _ in base["answers"]["0"]]
        replayed = pool.submit(run, host, *shape, "cpu", base["arithmetic"], *tokens)
        try:
            yield from others
            cpu = replayed.result()
        finally:
            host.stop(*host.running)
    if cpu.status != 0:
        yield failure(f"real size: {name}replay on the CPU", cpu)._replace(cause="")
    else:
        yield compare(f"{name}replay on the CPU", base, cpu.objects()[0], True, base["arithmetic"])


def quantised(host: Host) -> Iterator[Row]:
    """The shortest prompt has its matrices widened in the batch, and streams them alone."""
    outcome = run(host, "int4", "batch", "alone")
    if outcome.status != 0:
        yield failure("real size: int4", outcome)
        return
    base, alone = outcome.objects()
    yield by_themselves(base, alone, "int4, ")


def real_size(host: Host) -> Iterator[Row]:
    outcome = run(host, "batch", "repeat", "alone")
    if outcome.status != 0:
        yield failure("real size", outcome)
        return
    base, repeat, alone = outcome.objects()

    def others() -> Iterator[Row]:
        how = f"{base['kv_bytes'] / 2**30:.1f} GiB of the KV cache in use"
        large = host.shim or base["kv_bytes"] > FOUR_GIB
        yield compare("a repeat", base, repeat, large and not repeat["cached"], how)
        yield by_themselves(base, alone)
        yield in_chunks(host, base)
        yield without_feature(host, base, "wgmma and mma.sync", "wgmma", "wgmma")
        yield without_feature(host, base, "graphs on and off", "graphs", "graphs,overlap")

    yield from with_replay(host, base, others())
