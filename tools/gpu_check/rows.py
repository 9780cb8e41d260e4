"""A row of the table, and what a program's outcome makes of one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpu_check.host import Host, Outcome

PASS, FAIL, BLOCKED, SKIPPED, MEASURED = "pass", "FAIL", "BLOCKED", "skipped", "measured"
# What a failure was, if doing without some feature might avoid it.
CRASH, MISMATCH, SILENCE = "crash", "mismatch", "silence"
CRASHED = r"GPU \d+ failed in (.*): "
STALLED = r"gave up waiting at a barrier"
TOO_LARGE = "not enough GPU memory|no memory for|did not hold the prompts"


class Row(NamedTuple):
    check: str
    result: str
    detail: str
    cause: str = ""
    crashed: Outcome | None = None  # to run again, if no kernel has been named


Check = Callable[[Host], Iterator[Row]]


def failure(check: str, outcome: Outcome) -> Row:
    if outcome.says(CRASHED):
        return Row(check, FAIL, outcome.why(), CRASH, outcome)
    if outcome.says(STALLED):
        return Row(check, FAIL, outcome.why(), CRASH)
    if outcome.status is None:
        return Row(check, FAIL, outcome.why(), "" if outcome.printing else SILENCE)
    if outcome.status == 1 and outcome.says("self-test failed"):
        return Row(check, BLOCKED, "it signs under a profile that this GPU's self-test refuses")
    return Row(check, FAIL, outcome.why(), "" if outcome.status in (2, 3) else MISMATCH)


def verdict(check: str, outcome: Outcome, detail: str = "") -> Row:
    return Row(check, PASS, detail) if outcome.status == 0 else failure(check, outcome)


def judged(check: str, holds: bool, detail: str) -> Row:
    return Row(check, PASS, detail) if holds else Row(check, FAIL, detail, MISMATCH)


def speed(host: Host, check: str, detail: str, caveat: str = "") -> Row:
    result, detail = ("ran", "the shim has no speed") if host.shim else (MEASURED, detail)
    return Row(check, result, detail + caveat)
