"""Runs the steps in their time, retries what fails, and writes the table and the logs' archive."""

import shutil
import signal
import sys
import tarfile
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_check import answers, kernels, real_size, shapes, shares, timings
from gpu_check.host import Host, Outcome
from gpu_check.rows import BLOCKED, CRASH, CRASHED, FAIL, SILENCE, Check, Row

TIME_LIMIT = 575  # seconds, for everything
ARCHIVE = "gpu-check-logs"
FALLBACKS = [{"wgmma"}, {"overlap", "graphs"}, {"wgmma", "overlap", "graphs"}]


class Step(NamedTuple):
    seconds: int  # kept for it, whatever the steps before it take
    checks: list[Check]


# The sanitizer's time is the hardest to foresee, so it comes last.
STEPS = {
    "selftest": Step(30, [kernels.selftest]),
    "sweep": Step(40, [kernels.sweep]),
    "real-size": Step(55, [real_size.real_size]),
    "bench": Step(75, timings.BENCHES),
    "quantised": Step(30, [real_size.quantised, *timings.QUANTISED_BENCHES]),
    "deltanet": Step(45, shapes.checks(shapes.DENSE)),
    "experts": Step(40, shapes.checks(shapes.EXPERTS)),
    "gemma": Step(25, shapes.checks(shapes.GEMMA)),
    "gpt-oss": Step(15, shapes.checks(shapes.GPT_OSS)),
    "shares": Step(45, shares.CHECKS),
    "replay": Step(25, answers.REPLAYS),
    "families": Step(20, answers.MORE_REPLAYS),
    "times": Step(10, [timings.kernel_times]),
    "invariance": Step(70, answers.INVARIANCE),
    "pytorch": Step(20, [timings.pytorch]),
    "ab": Step(10, [answers.ab]),
    "sanitizer": Step(20, kernels.SANITIZERS),
}


def name_crashed_kernel(host: Host, check: str, outcome: Outcome) -> Row:
    """A GPU reports a crash later, at some wait. A launch that blocks reports its own."""
    env = dict(outcome.env or {}, CUDA_LAUNCH_BLOCKING="1")
    env["VERBATIM_CUDA_WITHOUT"] = f"{env.get('VERBATIM_CUDA_WITHOUT', '')},overlap,graphs"
    again = host.run("crashes", outcome.command, 30, **env)
    if found := again.says(CRASHED):
        return Row(check, FAIL, f"the kernel that crashes is {found[1]}")
    ending = "runs out of time" if again.status is None else "does not crash"
    return Row(check, "", f"with one kernel at a time, and no graphs, it {ending}")


def attempt(host: Host, check: Check) -> Iterator[Row]:
    features = sorted(host.without | host.unfit)
    without = f" (without {', '.join(features)})" if features else ""
    named = False
    try:
        for row in check(host):
            yield row._replace(check=row.check + without)
            if row.crashed and not named:
                named = True
                yield name_crashed_kernel(host, row.check + without, row.crashed)
    except Exception as error:  # a fault of this script must not cost the steps after it
        with (host.logs / "gpu-check.log").open("a") as log:
            traceback.print_exc(file=log)
        yield Row("gpu-check itself", FAIL, repr(error))


def with_retries(host: Host, check: Check, seconds: float) -> Iterator[Row]:
    """What avoids a crash is kept for the later checks. A mismatch does not spoil their timings,
    and gets no new try after twice its step's `seconds`, so that they keep their time. A program
    that falls silent may only be slow to start: it counts as a crash when it does so again."""
    before, crashed, silences = host.without, False, 0
    enough = time.monotonic() + 2 * seconds
    lesser = (before | fallback for fallback in FALLBACKS if not fallback <= host.unfit)
    tries = list(dict.fromkeys([before, *lesser]))
    while tries:
        host.without = tries[0]
        causes = set()
        for row in attempt(host, check):
            causes.add(row.cause)
            yield row
        if not causes - {""}:
            host.without = host.without if crashed else before
            return
        silences += SILENCE in causes
        crashed |= CRASH in causes or silences > 1
        if crashed or SILENCE not in causes:
            tries.pop(0)
        if host.seconds_left() < 1 or (not crashed and time.monotonic() > enough):
            break
    host.without = before


class Table:
    def __init__(self, logs: Path, folder: Path) -> None:
        self.logs, self.archive = logs, folder / f"{ARCHIVE}.tar.xz"
        self.results: list[str] = []

    def say(self, line: str) -> None:
        with (self.logs / "table.txt").open("a") as file:
            print(line, file=file)
        print(line, flush=True)

    def add(self, row: Row) -> None:
        self.results.append(row.result)
        self.say(f"{row.check:48}  {row.result:8}  {row.detail}".rstrip())

    def save(self) -> None:
        partial = self.archive.with_suffix(".part")
        with tarfile.open(partial, "w:xz", preset=1) as archive:
            archive.add(self.logs, ARCHIVE)
        partial.replace(self.archive)


def run_steps(host: Host, table: Table, names: list[str]) -> None:
    end = time.monotonic() + TIME_LIMIT * host.patience
    if shutil.which("nvidia-smi"):
        host.run("start", ["nvidia-smi"], 10)
    for index, name in enumerate(names):
        kept = sum(STEPS[later].seconds for later in names[index + 1 :])
        checks = STEPS[name].checks
        for number, check in enumerate(checks, 1):
            share = STEPS[name].seconds * (len(checks) - number) / len(checks)
            host.deadline = end - (kept + share) * host.patience
            for row in with_retries(host, check, STEPS[name].seconds * host.patience):
                table.add(row)
        table.save()


def run(bundle: Path, folder: Path, names: list[str]) -> int:
    start = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(scratch) / "logs"
        logs.mkdir()
        host, table = Host(bundle, logs, Path(scratch)), Table(logs, folder)
        try:
            run_steps(host, table, names)
            failed, blocked = table.results.count(FAIL), table.results.count(BLOCKED)
            where = "on the SIMT shim, not on a GPU" if host.shim else "on this host"
            table.say(
                f"\n{failed} failed and {blocked} blocked, in {time.monotonic() - start:.0f} s "
                f"{where}. Logs: {table.archive}"
            )
        finally:
            host.stop(*host.running)
            table.save()
    return 1 if failed or blocked else 0
