"""libverbatim's calls (verbatim.h), with JSON as values and statuses as exceptions."""

import atexit
import contextlib
import ctypes
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from ctypes import POINTER, byref, c_char_p, c_int, c_void_p
from typing import Any, TypeVar

from . import _files

Json = dict[str, Any]
Path = str | os.PathLike[str]
Option = Path | int | bool | Sequence[Path] | None
T = TypeVar("T")

PENDING, END = 4, 5


class Error(Exception):
    """`param` and `code` are as in the server's errors. A check that ran has its `report`."""

    param: str | None = None
    code: str | None = None
    report: Json | None = None


class CheckFailed(Error):
    """A mismatch, or tampering."""


class BadInput(Error, ValueError):
    """An option, a request or a model is not valid."""


class Unavailable(Error):
    """It could not be done, or could not be checked."""


_ERRORS = {1: CheckFailed, 2: BadInput, 3: Unavailable}
_OUT = POINTER(c_void_p)
_CALLS: dict[str, tuple[Any, list[Any]]] = {
    "version": (c_char_p, []),
    "free": (None, [c_void_p]),
    "open": (c_int, [c_char_p, _OUT, _OUT]),
    "close": (None, [c_void_p]),
    "submit": (c_int, [c_void_p, c_char_p, c_char_p, _OUT, _OUT]),
    "read": (c_int, [c_void_p, c_int, _OUT, _OUT]),
    "cancel": (None, [c_void_p]),
    "release": (None, [c_void_p]),
    "verify": (c_int, [c_char_p, _OUT, _OUT]),
    "verify_response": (c_int, [c_char_p, c_char_p, c_char_p, _OUT, _OUT]),
    "replay": (c_int, [c_char_p, _OUT, _OUT]),
}


@functools.cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(_files.library())
    except OSError as why:
        raise Unavailable(f"cannot load Verbatim's library: {why}") from None
    for name, (result, arguments) in _CALLS.items():
        function = getattr(library, f"verbatim_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def version() -> str:
    """The library's release, such as "0.1.0"."""
    return str(load().verbatim_version().decode())


def encode(value: object) -> bytes:
    try:
        return json.dumps(value, allow_nan=False).encode()
    except ValueError as why:
        raise BadInput(str(why)) from None


def encode_options(options: Mapping[str, Option]) -> bytes:
    flags = {name.replace("_", "-"): value for name, value in options.items()}
    return json.dumps(flags, default=os.fspath).encode()


def _take(text: c_void_p) -> Any:
    try:
        return json.loads(ctypes.string_at(text)) if text else None
    finally:
        load().verbatim_free(text)


def _raise_for(status: int, error: c_void_p, report: Json | None = None) -> None:
    if status in _ERRORS:
        told = _take(error)["error"]
        raised = _ERRORS[status](told["message"])
        raised.param, raised.code, raised.report = told["param"], told["code"], report
        raise raised


def call_for_json(function: Callable[..., int], *arguments: object) -> tuple[int, Any]:
    """The status, unless it is an error, and the message or report."""
    text, error = c_void_p(), c_void_p()
    status = function(*arguments, byref(text), byref(error))
    value = _take(text)
    _raise_for(status, error, value)
    return status, value


class Handle:
    """A model or a request, which is never freed while a thread uses it."""

    def __init__(self, what: str, free: Callable[[c_void_p], None]) -> None:
        self._what, self._free = what, free
        self._pointer = c_void_p()
        self._process = os.getpid()
        self._idle = threading.Condition()
        self._users = 0
        self.closed = False

    def open(self, function: Callable[..., int], *arguments: object) -> None:
        error = c_void_p()
        _raise_for(function(*arguments, byref(self._pointer), byref(error)), error)

    @contextlib.contextmanager
    def use(self) -> Iterator[c_void_p]:
        if os.getpid() != self._process:
            raise BadInput(f"the {self._what} was opened before a fork; open models after forking")
        with self._idle:
            if self.closed:
                raise BadInput(f"the {self._what} is closed")
            self._users += 1
        try:
            yield self._pointer
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify_all()

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        with self._idle:
            self.closed = True
            self._idle.wait_for(lambda: self._users == 0)
            pointer, self._pointer = self._pointer, c_void_p()
            self._free(pointer)


_at_work: set[threading.Thread] = set()


def interruptibly(work: Callable[[], T], undo: Callable[[], None] | None = None) -> T:
    """Runs a call that cannot be cancelled on a thread of its own, so that Ctrl-C still ends the
    wait for it. It then runs on, and `undo` follows it."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as why:
            outcome.set_exception(why)
        finally:
            _at_work.discard(thread)

    thread = threading.Thread(target=run, name="verbatim", daemon=True)
    _at_work.add(thread)
    thread.start()
    try:
        return outcome.result()
    except BaseException:
        if undo:
            outcome.add_done_callback(lambda _: undo())
        raise


@atexit.register
def _await_work() -> None:
    """C's exit handlers would pull OpenSSL from under such a call. After a Ctrl-C that nothing
    caught, Python ends by that signal, and they do not run."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in list(_at_work):
            if thread.is_alive():
                thread.join()
