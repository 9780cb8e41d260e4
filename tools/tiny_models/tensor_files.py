"""Reads, writes and hashes the tensors of safetensors files, with numpy alone."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A type's name in the file, and the elements. Types that numpy lacks are held as their bits.
Tensor = tuple[str, NDArray[Any]]
LAYOUTS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "I8": "i1", "I32": "<i4", "I64": "<i8"}


def layout(dtype: str) -> str:
    return LAYOUTS.get(dtype, "u1")


def read(path: Path) -> dict[str, Tensor]:
    data = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        elements = data[start + begin : start + end].view(layout(entry["dtype"]))
        tensors[name] = entry["dtype"], elements.reshape(entry["shape"])
    return tensors


def header_of(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    header, end = {}, 0
    for name, (dtype, elements) in tensors.items():
        begin, end = end, end + elements.nbytes
        header[name] = {"dtype": dtype, "shape": elements.shape, "data_offsets": [begin, end]}
    return header


def head_of(tensors: Mapping[str, Tensor]) -> bytes:
    """All that comes before the tensors' bytes."""
    header = {"__metadata__": {"format": "pt"}} | header_of(tensors)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_in_order(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with path.open("wb") as file:
        file.write(head_of(tensors))
        for _, elements in tensors.values():
            file.write(elements.tobytes())


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """The widest types come first, so that every tensor is aligned."""
    for name, (dtype, elements) in tensors.items():
        assert elements.dtype == layout(dtype), name
    ordered = sorted(tensors.items(), key=lambda item: (-item[1][1].itemsize, item[0]))
    write_in_order(path, dict(ordered))


def digest(path: Path) -> str:
    """Covers each tensor's name, type, shape and bytes, but not its place in the file."""
    state = hashlib.sha256()
    for name, (dtype, elements) in sorted(read(path).items()):
        state.update(json.dumps([name, dtype, elements.shape]).encode())
        state.update(elements.data)
    return "sha256:" + state.hexdigest()
