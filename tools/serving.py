"""What the benchmarks share: the program, and a server on 127.0.0.1 with a store of its own."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
BUILT = Path(__file__).resolve().parent.parent / "build" / "verbatim"


class Server:
    def __init__(self, pid: int, address: str) -> None:
        self.pid = pid
        self.address = address

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def thread_nanoseconds(self) -> Counter[tuple[str, str]]:
        """The CPU time of each thread that is running, by its name and id."""
        spent: Counter[tuple[str, str]] = Counter()
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                name = (task / "comm").read_text().strip()
                spent[name, task.name] = int((task / "schedstat").read_text().split()[0])
        return spent

    def lines(self, path: str, body: Json | None = None) -> Iterator[str]:
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            if response.status != 200:
                sys.exit(response.read().decode())
            yield from (line.decode() for line in response)

    def metric(self, name: str) -> float:
        """The sum of its series."""
        series = (line.split() for line in self.lines("/metrics"))
        return sum(float(words[-1]) for words in series if words[0].partition("{")[0] == name)


@contextlib.contextmanager
def serving(program: Path, model: str, *flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryFile("w+") as log:
        command = [str(program), "serve", "-m", model, "--port", "0", "--store", store, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                ready = process.stdout.readline() if process.stdout else ""
                if not ready:
                    log.seek(0)
                    sys.exit(log.read())
                yield Server(process.pid, ready.strip().removeprefix("listening on http://"))
            finally:
                process.terminate()
