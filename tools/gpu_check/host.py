"""Runs the bundle's programs within a time limit, and keeps a log of each."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

SHIM_SLOWDOWN = 10
POLL_SECONDS = 0.05


def objects_in(text: str) -> list[Any]:
    """The JSON objects that fill a line, also where the program was stopped halfway."""
    lines = (line.removeprefix(", ") for line in text.split("\n")[:-1])
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


def text_of(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), file.tell(), 0).decode(errors="replace")


class Outcome(NamedTuple):
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str
    command: Sequence[object] = ()
    env: dict[str, str] | None = None
    printing: bool = False  # it had new output in the last third of its time

    def why(self) -> str:
        if self.status is None:
            return "ran out of time"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        failures = [line for line in lines if re.search(r"\.c:\d+:[FE]:", line)]  # Check's
        return (failures or lines)[-1] if lines else f"status {self.status}"

    def says(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.stderr + self.stdout)

    def objects(self) -> list[Any]:
        return objects_in(self.stdout)


class Following:
    """Gives a program's objects as it prints them. After the last, `outcome` is set."""

    outcome: Outcome

    def __init__(self, source: Generator[Any, None, Outcome]) -> None:
        self.source = source

    def __iter__(self) -> Iterator[Any]:
        self.outcome = yield from self.source


class Host:
    def __init__(self, bundle: Path, logs: Path, scratch: Path) -> None:
        self.bundle, self.logs, self.scratch = bundle, logs, scratch
        self.shim: bool = json.loads((bundle / "bundle.json").read_text())["shim"]
        self.patience = SHIM_SLOWDOWN if self.shim else 1
        self.deadline = float("inf")
        self.without: frozenset[str] = frozenset()  # for VERBATIM_CUDA_WITHOUT
        self.unfit: frozenset[str] = frozenset()  # likewise, whatever a retry shows
        self.rates: dict[str, float] = {}  # invariant mode's tokens a second, by workload
        self.running: set[int] = set()
        self.libraries = [str(bundle / "lib"), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
        self.loader: list[object] = []
        if self.run("start", self.program("verbatim", "--version"), 10).status != 0:
            self.libraries.insert(0, str(bundle / "libc"))
            loader = next((bundle / "libc").glob("ld-linux*"))
            self.loader = [loader, "--library-path", ":".join(self.libraries)]

    def program(self, name: str, *args: object) -> list[object]:
        """The command for one of the bundle's programs."""
        found = self.loader or ["env", f"LD_LIBRARY_PATH={':'.join(self.libraries)}"]
        return [*found, self.bundle / "bin" / name, *args]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, log: str, command: Sequence[object], seconds: float, **env: str) -> Outcome:
        """Any thread may call it. A name in VERBATIM_CUDA_WITHOUT adds to the host's own."""
        following = self.follow(log, command, seconds, **env)
        list(following)
        return following.outcome

    def follow(self, log: str, command: Sequence[object], seconds: float, **env: str) -> Following:
        return Following(self.objects_of(log, command, seconds, env))

    def objects_of(
        self, log: str, command: Sequence[object], seconds: float, env: dict[str, str]
    ) -> Generator[Any, None, Outcome]:
        named = env.get("VERBATIM_CUDA_WITHOUT", "").split(",")
        without = {*self.without, *self.unfit, *named} - {""}
        settings = env | {"VERBATIM_CUDA_WITHOUT": ",".join(sorted(without))}
        words = [str(word) for word in command]
        path = self.logs / f"{log}.log"
        with path.open("a") as file:
            file.write(f"$ {' '.join([*map('='.join, settings.items()), *words])}\n")
        # The output goes to files, so that a program which cannot be killed holds nothing up.
        with tempfile.TemporaryFile(buffering=0) as out, tempfile.TemporaryFile(buffering=0) as err:
            process = subprocess.Popen(
                words,
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
            self.running.add(process.pid)
            start = printed = time.monotonic()
            limit, size, given = min(seconds * self.patience, self.seconds_left()), 0, 0
            try:
                while process.returncode is None and time.monotonic() < start + limit:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(POLL_SECONDS)
                    if out.tell() > size:
                        printed, size = time.monotonic(), out.tell()
                        found = objects_in(text_of(out))
                        yield from found[given:]
                        given = len(found)
            finally:
                self.stop(process.pid)
                stdout, stderr = text_of(out), text_of(err)
                with path.open("a") as file:
                    file.write(f"{stdout}{stderr}\n")
        return Outcome(
            process.returncode, stdout, stderr, command, env, printed > start + 2 * limit / 3
        )

    def stop(self, *groups: int) -> None:
        for group in groups:
            self.running.discard(group)
            try:
                os.killpg(group, signal.SIGKILL)
            except ProcessLookupError:
                pass
