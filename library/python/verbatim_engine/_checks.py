"""Verifying and replaying, which need no open model. Each takes its command's flags as options,
and gives the report that the command prints with --json. What does not hold raises CheckFailed,
and what could not be checked raises Unavailable; either has the report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _library
from ._library import BadInput, Json, Option, Path

Saved = str | bytes | Mapping[str, Any]


def _check(function: Callable[..., int], *arguments: bytes | None) -> Json:
    report: Json = _library.interruptibly(lambda: _library.call_for_json(function, *arguments))[1]
    return report


def _text(saved: Saved | Sequence[Mapping[str, Any]]) -> bytes:
    if not isinstance(saved, str | bytes):
        return _library.encode(saved)
    text = saved.encode() if isinstance(saved, str) else saved
    if b"\0" in text:  # the library would see only what comes before it
        raise BadInput("this is not JSON in UTF-8: it has a NUL byte")
    return text


def verify(**options: Option) -> Json:
    """`verbatim verify`, of the store or of `bundle`."""
    return _check(_library.load().verbatim_verify, _library.encode_options(options))


def verify_response(
    response: Saved | Sequence[Mapping[str, Any]],
    *,
    trust: Path,
    request: Saved | None = None,
    **options: Option,
) -> Json:
    """Holds a response, or a list of a stream's chunks, against its receipt and the keys in the
    file `trust`; and with `request`, the body that it answers too."""
    body = None if request is None else _text(request)
    flags = _library.encode_options({**options, "trust": trust})
    return _check(_library.load().verbatim_verify_response, _text(response), body, flags)


def replay(*ids: str, **options: Option) -> Json:
    """`verbatim replay`, of these receipts, or of `bundle`, `all` or a selection."""
    flags = {**options, "id": ids} if ids else options
    return _check(_library.load().verbatim_replay, _library.encode_options(flags))
