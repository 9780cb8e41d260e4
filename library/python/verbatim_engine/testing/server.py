"""The one `verbatim serve` of a run. The process that pytest began with keeps it, and starts it
when it or one of xdist's workers first asks."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from .. import _files
from . import Problem

LOOPBACK = "127.0.0.1"
SEED, DATE = "1", "2026-01-01"


def program() -> str:
    found = _files.program()
    if not found:
        raise Problem("the program `verbatim` is neither installed with this package nor in PATH")
    return found


@dataclass(frozen=True)
class Server:
    port: int
    store: str
    models: dict[str, str]  # each one's name, by its digest


def find_server(keeper_port: int) -> Server:
    """Waits until it has started."""
    with socket.create_connection((LOOPBACK, keeper_port)) as line, line.makefile("rb") as reply:
        told = json.loads(reply.read() or '{"problem": "pytest is ending"}')
    if "problem" in told:
        raise Problem(told["problem"])
    return Server(**told)


def _models_of(port: int) -> dict[str, str]:
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
        connection.request("GET", "/v1/models")
        response = connection.getresponse()
        if response.status == http.HTTPStatus.UNAUTHORIZED:
            raise Problem("the tests' server takes any API key, so give none in verbatim_flags")
        listing = json.load(response)
    models: dict[str, str] = {}
    for model in listing["data"]:
        models.setdefault(model["digest"], model["id"])
    return models


class Keeper:
    """Tells whoever connects to `port` where the server is."""

    def __init__(self, flags: list[str], cwd: Path) -> None:
        self._flags, self._cwd = flags, cwd
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()  # guards the next three
        self._closed = False
        self._folder: Path | None = None
        self._process: subprocess.Popen[str] | None = None
        self._thread = threading.Thread(target=self._answer, name="verbatim", daemon=True)
        self._thread.start()

    def _answer(self) -> None:
        """The server is tethered to this thread."""
        reply = None
        while not self._closed:
            with contextlib.suppress(OSError), self._listener.accept()[0] as line:
                try:
                    reply = reply or vars(self._start())
                except Exception as why:  # whoever asked would otherwise wait for ever
                    reply = {"problem": str(why)}
                line.sendall(json.dumps(reply).encode())

    def _start(self) -> Server:
        tether = [sys.executable, "-IS", str(Path(__file__).with_name("tether.py"))]
        command = [*tether, str(os.getpid()), program(), "serve", "--host", LOOPBACK, "--port", "0"]
        command += ["--default-seed", SEED, "--template-date", DATE, "--no-model-archive"]
        with self._lock:
            if self._closed:
                raise Problem("pytest is ending")
            self._folder = Path(tempfile.mkdtemp(prefix="verbatim-"))
            store, log = str(self._folder / "store"), self._folder / "log"
            with log.open("w") as errors:
                process = self._process = subprocess.Popen(
                    [*command, "--store", store, *self._flags],
                    cwd=self._cwd,
                    env={**os.environ, "VLLM_API_KEY": ""},  # which is the application's
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    start_new_session=True,  # out of Ctrl-C's reach
                )
        assert process.stdout
        with process.stdout:
            ready = process.stdout.readline()
        if not ready.startswith("listening on "):
            process.kill()
            said = log.read_text(errors="replace").strip()
            raise Problem(f"the server did not start:\n{said}")
        if not ready.startswith("listening on http://"):
            raise Problem("the tests' server speaks no TLS, so give none in verbatim_flags")
        port = int(ready.rpartition(":")[2])
        return Server(port, store, _models_of(port))

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._process:
            self._process.kill()  # nothing of its store is kept
            self._process.wait()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
