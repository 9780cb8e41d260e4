"""One test's calls as suites, one for each model. `verbatim golden` records and judges them from
their receipts; this only says which call is which case."""

import contextlib
import difflib
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._library import Json
from . import Problem
from .relay import Call
from .server import DATE, SEED, Server, program

GOLDEN = ".golden.jsonl"
LONGEST_NAME = 100  # in bytes; a file's has a test's and a model's
MOST_REQUEST_LINES = 40


def file_name(name: str) -> str:
    """A name that had to change ends in a digest, so that no two become one."""
    safe = re.sub(r"[^\w.\[\]=,+-]|(?<=\.)golden", "_", name, flags=re.ASCII)[:LONGEST_NAME]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return name if safe == name else f"{safe}-{digest[:8]}"


def _golden_of(suite: Path) -> Path:
    return suite.with_name(suite.name.removesuffix(".jsonl") + GOLDEN)


def _lines_of(path: Path) -> list[Json]:
    """The objects with a custom_id. If the file is damaged, `golden check` says how."""
    found = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with contextlib.suppress(ValueError):
            value = json.loads(line)
            if isinstance(value, dict) and isinstance(value.get("custom_id"), str):
                found.append(value)
    return found


def _pins_in(golden: Path) -> dict[str, Json]:
    return {line["custom_id"]: line for line in _lines_of(golden) if "request" in line}


def _number_in(case: str) -> int:
    digits = re.search(r"#(\d{1,9})$", case)
    return int(digits[1]) if digits else 0


def _laid_out(body: object) -> list[str]:
    return json.dumps(body, indent=1, ensure_ascii=False).splitlines()


@dataclass(eq=False)
class _Answered:
    call: Call
    pins: Json


@dataclass
class Finding:
    """A suite that is not as it was recorded."""

    suite: Path
    cases: dict[str, _Answered]
    text: str


class Goldens:
    """Those of the test `name`, in `folder`."""

    def __init__(self, folder: Path, name: str, arithmetic: str) -> None:
        self._folder, self._name, self._arithmetic = folder, file_name(name), arithmetic

    def recorded(self) -> list[Path]:
        """The suites that have a golden file."""
        names = os.listdir(self._folder) if self._folder.is_dir() else []
        stems = [name.removesuffix(GOLDEN) for name in sorted(names) if name.endswith(GOLDEN)]
        return [self._folder / f"{s}.jsonl" for s in stems if s.partition("@")[0] == self._name]

    def judge(self, calls: list[Call], server: Server | None, whole: bool) -> list[Finding]:
        """Unless the calls are `whole`, those that are missing do not count."""
        suites: dict[Path, list[_Answered]] = {s: [] for s in self.recorded() if whole}
        if calls and server:
            first = next(iter(server.models))
            for each in self._read_pins(calls, server):
                digest = each.pins["model"]
                name = file_name(server.models[digest].replace("/", "--"))
                mark = "" if digest == first else f"@{name}"
                suites.setdefault(self._folder / f"{self._name}{mark}.jsonl", []).append(each)
        findings = []
        for suite, answered in suites.items():
            cases = self._pair(answered, _pins_in(_golden_of(suite)))
            if text := self._check(suite, cases, server, whole):
                findings.append(Finding(suite, cases, text))
        return findings

    def accept(self, finding: Finding, server: Server | None) -> None:
        suite, golden = finding.suite, _golden_of(finding.suite)
        if not finding.cases:
            suite.unlink(missing_ok=True)
            golden.unlink()
            return
        with tempfile.TemporaryDirectory(prefix="verbatim-") as scratch:
            made = self._record(Path(scratch), finding.cases, server)
            self._folder.mkdir(parents=True, exist_ok=True)
            for source, target in (made, suite), (_golden_of(made), golden):
                partial = target.with_name(f".{target.name}.{os.getpid()}")
                shutil.copyfile(source, partial)
                partial.replace(target)

    def _golden(
        self, scratch: Path, cases: dict[str, _Answered], server: Server | None, *words: str
    ) -> subprocess.CompletedProcess[str]:
        """Runs `verbatim golden` on these cases, as the suite scratch/calls.jsonl."""
        lines = [
            {"custom_id": case, "url": each.call.url, "body": each.call.body}
            for case, each in cases.items()
        ]
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        (scratch / "calls.jsonl").write_text(text, "utf-8", "backslashreplace")
        receipts = {case: each.call.receipt for case, each in cases.items()}
        (scratch / "receipts.json").write_text(json.dumps(receipts))
        flags = ["--receipts", "receipts.json", "--store", server.store if server else "."]
        return subprocess.run(
            [program(), "golden", *words, *flags, "--arithmetic", self._arithmetic],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )

    def _record(self, scratch: Path, cases: dict[str, _Answered], server: Server | None) -> Path:
        fixed = "--seed", SEED, "--template-date", DATE
        done = self._golden(scratch, cases, server, "record", "calls.jsonl", *fixed)
        if done.returncode != 0:
            raise Problem(f"this test's calls cannot be pinned: {done.stderr.strip()}")
        return scratch / "calls.jsonl"

    def _read_pins(self, calls: list[Call], server: Server) -> list[_Answered]:
        cases = {f"call {n}": _Answered(call, {}) for n, call in enumerate(calls, 1)}
        with tempfile.TemporaryDirectory(prefix="verbatim-") as scratch:
            pins = _pins_in(_golden_of(self._record(Path(scratch), cases, server)))
        return [_Answered(each.call, pins[case]) for case, each in cases.items()]

    def _pair(self, answered: list[_Answered], recorded: dict[str, Json]) -> dict[str, _Answered]:
        """Calls that overlap arrive in any order, so each takes a recorded case that asks the same.
        The others take what is left, in order, and then new names."""
        free = sorted(recorded, key=_number_in)
        cases: dict[str, _Answered] = {}
        for alike in ("request", "job"), ("job",), ("request",), ("prompt",), ():
            left = []
            for each in answered:
                same = (c for c in free if all(recorded[c].get(p) == each.pins[p] for p in alike))
                if (case := next(same, None)) is None:
                    left.append(each)
                else:
                    free.remove(case)
                    cases[case] = each
            answered = left
        last = max(map(_number_in, recorded), default=0)
        cases.update({f"{self._name}#{n}": each for n, each in enumerate(answered, last + 1)})
        return {case: cases[case] for case in sorted(cases, key=_number_in)}

    def _check(
        self, suite: Path, cases: dict[str, _Answered], server: Server | None, whole: bool
    ) -> str:
        """What is wrong, if anything is."""
        golden = _golden_of(suite)
        if not golden.is_file():
            calls = f"{len(cases)} call{'s' * (len(cases) != 1)}"
            return f"no golden is recorded for the {calls} of this test"
        words = ["check", "calls.jsonl", *(() if whole else cases), "--golden", str(golden)]
        with tempfile.TemporaryDirectory(prefix="verbatim-") as scratch:
            done = self._golden(Path(scratch), cases, server, *words)
        if done.returncode == 0:
            return "" if suite.is_file() else "the suite's file is missing"
        # After a report, its last words only advise a command that does not apply here.
        report = done.stdout.strip() or done.stderr.strip()
        report = report.replace(
            "the suite no longer has this case under this policy", "the test no longer makes it"
        )
        return "\n".join([report, *self._changed_requests(suite, cases)])

    def _changed_requests(self, suite: Path, cases: dict[str, _Answered]) -> Iterable[str]:
        """A golden file has only a request's digest, so the report cannot show these."""
        before = {line["custom_id"]: line.get("body") for line in _lines_of(suite)}
        pins = _pins_in(_golden_of(suite))
        for case in sorted({*before, *cases}, key=_number_in):
            now = cases.get(case)
            if now and any(pins.get(case, {}).get(p) == now.pins[p] for p in ("request", "job")):
                continue
            old = _laid_out(before[case]) if case in before else []
            new = _laid_out(now.call.body) if now else []
            lines = list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
            lines = [line for line in lines if not line.startswith("@@")]
            if lines:
                yield f"The request of {case}:"
                yield from (f"    {line}" for line in lines[:MOST_REQUEST_LINES])
                yield from ["    ..."] * (len(lines) > MOST_REQUEST_LINES)
