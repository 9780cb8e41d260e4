"""Writing JSON and safetensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tensor_files

Json = dict[str, Any]
Floats = NDArray[np.float32]


def encode(values: Floats, dtype: str) -> tensor_files.Tensor:
    if dtype == "bfloat16":
        bits = values.view(np.uint32)
        return "BF16", ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")
    name = {"float16": "F16", "float32": "F32"}[dtype]
    return name, values.astype(tensor_files.layout(name))


def write_safetensors(path: Path, named: list[tuple[str, Floats]], dtype: str) -> None:
    tensor_files.write_in_order(path, {name: encode(values, dtype) for name, values in named})


def write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_weights(
    folder: Path, named: list[tuple[str, Floats]], dtype: str, shards: int = 1
) -> None:
    if shards == 1:
        write_safetensors(folder / "model.safetensors", named, dtype)
        return
    places = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        share = named[shard::shards]
        write_safetensors(folder / file, share, dtype)
        places.update({name: file for name, _ in share})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
