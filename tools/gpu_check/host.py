"""Runs the bundle's programs within a time limit, and keeps a log of each."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

TIME_LIMIT = 470  # seconds, for everything
SHIM_SLOWDOWN = 10


class Outcome(NamedTuple):
    status: int | None  # None if it ran out of time
    stdout: str
    stderr: str

    def why(self) -> str:
        if self.status is None:
            return "ran out of time"
        lines = (self.stderr.strip() or self.stdout.strip()).splitlines()
        return lines[-1] if lines else f"status {self.status}"


class Host:
    def __init__(self, bundle: Path, logs: Path, scratch: Path) -> None:
        self.bundle, self.logs, self.scratch = bundle, logs, scratch
        self.shim: bool = json.loads((bundle / "bundle.json").read_text())["shim"]
        self.patience = SHIM_SLOWDOWN if self.shim else 1
        self.deadline = time.monotonic() + TIME_LIMIT * self.patience
        self.libraries = [str(bundle / "lib"), *filter(None, [os.getenv("LD_LIBRARY_PATH")])]
        self.loader: list[object] = []
        if self.run("start", 10, self.program("verbatim", "--version")).status != 0:
            self.libraries.insert(0, str(bundle / "libc"))
            loader = next((bundle / "libc").glob("ld-linux*"))
            self.loader = [loader, "--library-path", ":".join(self.libraries)]

    def program(self, name: str, *args: object) -> list[object]:
        """The command for one of the bundle's programs."""
        found = self.loader or ["env", f"LD_LIBRARY_PATH={':'.join(self.libraries)}"]
        return [*found, self.bundle / "bin" / name, *args]

    def run(self, log: str, seconds: float, command: Sequence[object], **env: str) -> Outcome:
        words = [str(word) for word in command]
        left = min(seconds * self.patience, self.deadline - time.monotonic())
        with subprocess.Popen(
            words,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=max(left, 0))
                outcome = Outcome(process.returncode, out, err)
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as cause:
                os.killpg(process.pid, signal.SIGKILL)
                if isinstance(cause, KeyboardInterrupt):
                    raise
                outcome = Outcome(None, *process.communicate())
        with (self.logs / f"{log}.log").open("a") as file:
            file.write(f"$ {' '.join(words)}\n{outcome.stdout}{outcome.stderr}\n")
        return outcome
