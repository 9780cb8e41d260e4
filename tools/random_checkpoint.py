"""Writes a Qwen3.5 or 3.6 checkpoint of its published shape, with random weights.

    python -m tools.random_checkpoint Qwen3.6-27B-FP8 FOLDER [--layers N] [--format fp8|int4]

The name is a folder of ../shared/data/model-configs. The config, the template and the tensors'
names, types and shapes are the published ones, with the MTP head and a part of the vision tower.
The tokenizer is Qwen3's, filled up to the size and the special ids of Qwen3.5's. Each tensor is cut
from a short ring of seeded values, so a model of any size is written at the speed of the disk.
"""

import argparse
import functools
import gzip
import json
import math
import re
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tools import quantised_models, tiny_models
from tools.quantised_models import to_float, to_small_float
from tools.tiny_models import Json, Plan, linear, noise, tensor_files, write_json

CONFIGS = Path(__file__).resolve().parents[2] / "shared/data/model-configs"
RING = 1048573  # a prime above any matrix's rows, so that no two rows are alike
BLOCK = 128
INT4 = replace(quantised_models.INT4, block=(1, BLOCK))
FORMATS = {"fp8": quantised_models.LAYOUTS["fp8-block"], "int4": quantised_models.compressed(INT4)}
# The deviation of the values that each kind of code is made to stand for.
E4M3_SPREAD, E2M1_SPREAD, INT4_SPREAD = 256, 3.4, 4.3


class Part(NamedTuple):
    """A stored tensor, whose elements run round `ring`."""

    name: str
    type: str
    shape: tuple[int, ...]
    ring: NDArray[Any]


@functools.cache
def ring(kind: str, deviation: float, centre: float = 0) -> NDArray[Any]:
    """Elements of a safetensors type. U8 and I32 hold packed codes of four bits."""
    count = {"U8": 2, "I32": 8}.get(kind, 1)
    values = np.float32(centre) + noise(kind, (RING, count), deviation)
    elements: NDArray[Any]
    if kind == "F8_E4M3":
        elements = to_small_float(values, "e4m3")[0]
    elif kind == "U8":
        elements = to_small_float(values, "e2m1")[0] @ [1, 16]
    elif kind == "I32":
        elements = quantised_models.pack(np.rint(values).astype(np.int64) + 8, 4)
    else:
        elements = to_float(values, kind)[0].array
    return elements.astype(tensor_files.layout(kind)).ravel()


def format_of(config: Json, stem: str) -> str | None:
    """The scheme that the config gives a matrix; or None."""
    settings = config.get("quantization_config")
    if not settings:
        return None
    if "quantized_layers" in settings:
        listed = settings["quantized_layers"].get(re.sub(r"(?<=\.experts)\..*", "", stem))
        return str(listed["quant_algo"]) if listed else None
    in_a_layer = ".layers." in stem and not quantised_models.stays_plain(stem)
    return str(settings["quant_method"]) if in_a_layer else None


def quantised_parts(stem: str, plan: Plan, scheme: str) -> Iterator[Part]:
    rows, columns = plan.shape

    def codes(ending: str, kind: str, packed: int, spread: float) -> Part:
        return Part(f"{stem}.{ending}", kind, (rows, columns // packed), ring(kind, spread))

    def scales(ending: str, kind: str, shape: tuple[int, ...], size: float) -> Part:
        return Part(f"{stem}.{ending}", kind, shape, ring(kind, size / 10, size))

    if scheme == "fp8":
        grid = (-(-rows // BLOCK), -(-columns // BLOCK))
        yield codes("weight", "F8_E4M3", 1, E4M3_SPREAD)
        yield scales("weight_scale_inv", "BF16", grid, plan.deviation / E4M3_SPREAD)
    elif scheme == "FP8":
        yield codes("weight", "F8_E4M3", 1, E4M3_SPREAD)
        yield scales("weight_scale", "F32", (), plan.deviation / E4M3_SPREAD)
        yield scales("input_scale", "F32", (), 1)
    elif scheme.endswith("NVFP4"):
        yield codes("weight", "U8", 2, E2M1_SPREAD)
        yield scales("weight_scale", "F8_E4M3", (rows, columns // 16), E4M3_SPREAD)
        yield scales("weight_scale_2", "F32", (), plan.deviation / E2M1_SPREAD / E4M3_SPREAD)
        yield scales("input_scale", "F32", (), 1)
    else:
        yield codes("weight_packed", "I32", 8, INT4_SPREAD)
        yield scales("weight_scale", "BF16", (rows, columns // BLOCK), plan.deviation / INT4_SPREAD)


def unused_plans(config: Json) -> Iterator[Plan]:
    text, vision = config["text_config"], config["vision_config"]
    hidden, width, side = text["hidden_size"], vision["hidden_size"], vision["patch_size"]
    patch = (width, vision["in_channels"], vision["temporal_patch_size"], side, side)
    yield Plan("model.visual.patch_embed.proj.weight", patch, 0.02)
    yield from linear("model.visual.blocks.0.attn.qkv", 3 * width, width, 1, bias=True)
    yield from linear("model.visual.blocks.0.attn.proj", width, width, 1, bias=True)
    yield from linear("mtp.fc", hidden, 2 * hidden, 1)
    for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        yield tiny_models.norm(text, f"mtp.{name}", hidden)
    one_layer = text | {"layer_types": ["full_attention"]}
    yield from tiny_models.layer_plans(one_layer, "mtp.layers.0", 0)


def parts(config: Json) -> Iterator[Part]:
    """As published, experts are fused only where nothing is quantised."""
    fused = "quantization_config" not in config
    count = tiny_models.expert_count(config["text_config"])
    for plan in [*tiny_models.plans(config), *unused_plans(config)]:
        name, shape = plan.name, plan.shape
        if "visual" not in name:
            name = tiny_models.stored_name(config, name, fused)
        if name.endswith("_proj"):  # the parts of one name come to one tensor
            shape = (count, shape[0] << name.endswith("gate_up_proj"), shape[1])
        stem = name.removesuffix(".weight")
        if len(shape) == 2 and (scheme := format_of(config, stem)):
            yield from quantised_parts(stem, plan, scheme)
        else:
            yield Part(name, "BF16", shape, ring("BF16", plan.deviation, plan.centre))


def write_part(file: BinaryIO, part: Part) -> None:
    start, left = zlib.crc32(part.name.encode()) % RING, math.prod(part.shape)
    while left:
        piece = part.ring[start : start + left]
        file.write(piece.data)
        start, left = 0, left - len(piece)


def shard_of(name: str) -> str:
    layer = re.search(r"language_model\.layers\.(\d+)", name)
    return f"layers-{layer[1]}" if layer else "mtp" if name.startswith("mtp.") else "outside"


def write_weights(folder: Path, config: Json) -> None:
    shards: dict[str, dict[str, Part]] = {}
    for part in parts(config):
        shards.setdefault(f"{shard_of(part.name)}.safetensors", {})[part.name] = part
    for shard, named in shards.items():
        ordered = sorted(named.values(), key=lambda part: (-part.ring.itemsize, part.name))
        outlines = {p.name: (p.type, np.broadcast_to(p.ring[0], p.shape)) for p in ordered}
        with (folder / shard).open("wb") as file:
            file.write(tensor_files.head_of(outlines))
            for part in ordered:
                write_part(file, part)
    places = {name: shard for shard, named in shards.items() for name in named}
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})


def write_tokenizer(folder: Path, configs: Path) -> None:
    """No merge leads to the tokens that fill it up, but a model may emit them."""
    shutil.copyfile(
        configs / "Qwen3.5-tokenizer/tokenizer_config.json", folder / "tokenizer_config.json"
    )
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    file = json.loads(gzip.decompress((configs / "Qwen3-tokenizer/tokenizer.json.gz").read_bytes()))
    added = [{"id": int(i), **token} for i, token in settings["added_tokens_decoder"].items()]
    vocab = file["model"]["vocab"]
    vocab |= {f"Ġw{i}": i for i in range(len(vocab), added[0]["id"])}
    file["added_tokens"] = added
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = settings["pretokenize_regex"]
    (folder / "tokenizer.json").write_text(json.dumps(file, ensure_ascii=False), encoding="utf-8")


def write_checkpoint(
    source: Path, folder: Path, layers: int | None = None, weights: str | None = None, **text: Any
) -> Path:
    """`weights` is one of FORMATS, in place of the config's. `text` replaces its settings."""
    config = json.loads((source / "config.json").read_bytes())
    if layers:
        types = config["text_config"]["layer_types"][:layers]
        text |= {"num_hidden_layers": len(types), "layer_types": types}
    config["text_config"] |= text
    config |= FORMATS[weights].config if weights else {}
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    template = source / "chat_template.jinja"
    if not template.exists():
        template = source.parent / "Qwen3.6-27B-FP8" / template.name
    shutil.copyfile(template, folder / template.name)
    write_tokenizer(folder, source.parent)
    write_weights(folder, config)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a published shape with random weights.")
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, help="keep only the first of them; at least 4")
    parser.add_argument("--format", choices=FORMATS, help="in place of the config's own")
    given = parser.parse_args()
    write_checkpoint(CONFIGS / given.name, given.folder, given.layers, given.format)
