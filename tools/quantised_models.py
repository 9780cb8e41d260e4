"""Writes tiny quantised model folders, one for each layout of checkpoint, and their dense twins.

    python -m tools.quantised_models FOLDER [LAYOUT] [--family NAME] [--twin float32|bfloat16]

The weights are those of tiny_models, rounded to the nearest code. A twin holds the values that
the codes stand for, which are found here before any packing. So a quantised folder must give the
fingerprints of its float32 twin under portable-1, and of its bfloat16 twin under the others.
"""

import argparse
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tools import tiny_models
from tools.tiny_models import Floats, Json, tensor_files, write_json

Integers = NDArray[np.int64]
WHOLE = 1 << 30


class Stored(NamedTuple):
    """A tensor as safetensors holds it. Types that numpy lacks are held as their bits."""

    type: str
    array: NDArray[Any]


Tensors = dict[str, Stored]

FLOAT_NAMES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}


def stored(type_name: str, values: Any) -> Stored:
    return Stored(type_name, np.asarray(values).astype(tensor_files.layout(type_name)))


def magnitudes(exponent_bits: int, fraction_bits: int, count: int) -> Floats:
    """The first values of a small float, in the order of their codes."""
    exponent, fraction = np.divmod(np.arange(count), 1 << fraction_bits)
    significand = fraction + (exponent > 0) * (1 << fraction_bits)
    power = np.maximum(exponent, 1) - (2 ** (exponent_bits - 1) - 1) - fraction_bits
    values: Floats = np.ldexp(significand, power).astype(np.float32)
    return values


SMALL_FLOATS = {"e4m3": (magnitudes(4, 3, 127), 0x80), "e2m1": (magnitudes(2, 1, 8), 0x8)}


def to_small_float(values: Floats, kind: str) -> tuple[Integers, Floats]:
    """The nearest codes, and their values."""
    table, sign = SMALL_FLOATS[kind]
    index = np.searchsorted((table[:-1] + table[1:]) / 2, np.abs(values))
    return index + sign * (values < 0), np.where(values < 0, -table[index], table[index])


def to_float(values: Floats, type_name: str) -> tuple[Stored, Floats]:
    """The values rounded to BF16, F16 or F32: as stored, and as they then are."""
    if type_name != "BF16":
        tensor = stored(type_name, values)
        return tensor, tensor.array.astype(np.float32)
    bits = values.astype(np.float32).view(np.uint32)
    high = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return stored("BF16", high), (high << 16).view(np.float32)


def pack(fields: Integers, bits: int, order: Sequence[int] | None = None) -> Integers:
    """Packs each row into 32-bit words, from the low bits. `order` lists what each place holds."""
    count = 32 // bits
    words = np.pad(fields, [(0, 0), (0, -fields.shape[1] % count)]).reshape(len(fields), -1, count)
    packed: Integers = (words[..., list(order or range(count))] << bits * np.arange(count)).sum(2)
    return packed


@dataclass(frozen=True)
class Scheme:
    """How one matrix is quantised and stored."""

    packing: str  # bytes, pairs, words, gptq or awq
    codes: str  # e4m3, e2m1, int4 or int8
    block: tuple[int, int]  # the rows and columns that share a scale
    scales: str = "BF16"  # or F16 or F32; U8 or F8_E8M0 for powers of two; or F8_E4M3
    factor: str = ""  # the tensor that completes F8_E4M3 scales
    zeros: bool = False  # whether it is asymmetric
    shuffled: bool = False  # whether groups are scattered over the inputs
    zero_offset: int = 0  # what qzeros lack
    names: tuple[str, str] = ("weight", "weight_scale")
    grid: str = "2d"  # or scalar, 1d or 4d
    extras: Tensors = field(default_factory=dict, hash=False)

    @property
    def bits(self) -> int:
        return 4 if self.codes in ("int4", "e2m1") else 8


class Quantised(NamedTuple):
    codes: Integers  # unsigned
    scales: Stored  # [blocks down][blocks across]
    zeros: Integers  # likewise, and unsigned
    factor: np.float32
    group_of: Integers
    dense: Floats


def round_scales(ideal: Floats, s: Scheme) -> tuple[Stored, Floats, np.float32]:
    one = np.float32(1)
    if s.scales in ("U8", "F8_E8M0"):
        power = np.frexp(ideal)[1]
        return stored(s.scales, power + 127), np.ldexp(one, power), one
    if s.scales != "F8_E4M3":
        return *to_float(ideal, s.scales), one
    if s.factor == "weight_global_scale":
        factor = np.float32(448) / ideal.max()
        codes, values = to_small_float(ideal * factor, "e4m3")
        return stored(s.scales, codes), values / factor, factor
    factor = ideal.max() / np.float32(448)
    codes, values = to_small_float(ideal / factor, "e4m3")
    return stored(s.scales, codes), values * factor, factor


def quantise(weights: Floats, s: Scheme, label: str) -> Quantised:
    rows, columns = weights.shape
    band_of, group_of = np.arange(rows) // s.block[0], np.arange(columns) // s.block[1]
    if s.shuffled:  # matrices with the same input have the same order, as after calibration
        group_of = group_of[np.argsort(tiny_models.noise("order", (columns,), 1), kind="stable")]
    grid, place = (band_of.max() + 1, group_of.max() + 1), np.ix_(band_of, group_of)
    reach: Floats = np.full(grid, 2.0**-10, np.float32)
    np.maximum.at(reach, place, np.abs(weights))
    # The weights are uniform, so without this, neighbouring scales would round to the same value.
    reach *= np.float32(1.2) + tiny_models.noise(f"{label} scales", grid, 0.1)
    middle = 1 << s.bits - 1
    zeros = np.full(grid, middle)
    if s.codes in SMALL_FLOATS:
        scales, values, factor = round_scales(reach / SMALL_FLOATS[s.codes][0].max(), s)
        codes, exact = to_small_float(weights / values[place], s.codes)
        return Quantised(codes, scales, zeros, factor, group_of, exact * values[place])
    if s.zeros:
        zeros += np.rint(tiny_models.noise(f"{label} zeros", grid, middle / 8)).astype(np.int64)
        if zeros.size > 2:  # the least and the greatest that can be stored
            zeros.flat[1], zeros.flat[2] = 0, 2 * middle - 1
    if s.packing == "gptq":  # some of its tools choose the sign too
        reach *= np.where(tiny_models.noise(f"{label} signs", grid, 1) < 0, -1, 1)
    scales, values, factor = round_scales(reach / np.float32(middle), s)
    steps = np.rint(weights / values[place]).astype(np.int64)
    codes = np.clip(steps + zeros[place], 0, 2 * middle - 1)
    dense = (codes - zeros[place]).astype(np.float32) * values[place]
    return Quantised(codes, scales, zeros, factor, group_of, dense)


def shaped(grid: NDArray[Any], s: Scheme) -> NDArray[Any]:
    down, across = grid.shape
    shapes = {"scalar": (), "1d": (down,), "2d": (down, across), "4d": (down, 1, across, 1)}
    return grid.reshape(shapes[s.grid])


def transposed_tensors(q: Quantised, s: Scheme) -> Tensors:
    scales = {"scales": Stored(q.scales.type, q.scales.array.T)}
    if s.packing == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return scales | {
            "qweight": stored("I32", pack(q.codes.T, 4, order)),
            "qzeros": stored("I32", pack(q.zeros.T, 4, order)),
        }
    return scales | {
        "qweight": stored("I32", pack(q.codes, s.bits).T),
        "qzeros": stored("I32", pack((q.zeros.T - s.zero_offset) % (1 << s.bits), s.bits)),
        "g_idx": stored("I32", q.group_of),
    }


def module_tensors(q: Quantised, s: Scheme) -> Tensors:
    """By the ends of their names."""
    if s.packing in ("gptq", "awq"):
        return transposed_tensors(q, s)
    weight, scale = s.names
    middle = 1 << s.bits - 1
    out = {scale: Stored(q.scales.type, shaped(q.scales.array, s))}
    if s.packing == "words":
        out[weight] = stored("I32", pack(q.codes, s.bits))
        out["weight_shape"] = stored("I64", q.codes.shape)
    elif s.packing == "pairs":
        out[weight] = stored("U8", q.codes[:, ::2] + 16 * q.codes[:, 1::2])
    elif s.codes == "e4m3":
        out[weight] = stored("F8_E4M3", q.codes)
    else:
        out[weight] = stored("I8", q.codes - middle)
    if s.zeros and s.packing == "words" and s.block[0] == 1:
        out["weight_zero_point"] = stored("I32", pack(q.zeros.T, s.bits).T)
    elif s.zeros:
        out["weight_zero_point"] = stored("I8", shaped(q.zeros - middle, s))
    if s.shuffled:
        out["weight_g_idx"] = stored("I32", q.group_of)
    if s.factor:
        out[s.factor] = stored("F32", q.factor if s.factor == "weight_scale_2" else [q.factor])
    return out


@dataclass(frozen=True)
class Layout:
    """The matrices take the schemes in turn. None leaves one as it is."""

    schemes: Sequence[Scheme | None]
    config: Json  # more members for config.json
    modelopt_file: Json | None = None
    ends: tuple[str, ...] = ()  # which of lm_head and model.embed_tokens are quantised too


def declared(method: str, *schemes: Scheme | None, **settings: Any) -> Layout:
    return Layout(schemes, {"quantization_config": {"quant_method": method, **settings}})


def config_group(s: Scheme) -> Json:
    floats = s.codes in SMALL_FLOATS
    weights: Json = {"num_bits": s.bits, "type": "float" if floats else "int"}
    weights |= {"symmetric": not s.zeros, "actorder": "group" if s.shuffled else None}
    if s.block[1] == WHOLE:
        weights["strategy"] = "channel" if s.block[0] == 1 else "tensor"
    elif s.block[0] == 1:
        weights |= {"strategy": "tensor_group" if s.factor else "group", "group_size": s.block[1]}
    else:
        weights |= {"strategy": "block", "block_structure": s.block}
    kind = {
        "bytes": "mxfp8" if s.scales == "U8" else weights["type"],
        "pairs": "nvfp4-pack" if s.factor else "mxfp4-pack",
        "words": "pack",
    }[s.packing]
    return {"targets": ["Linear"], "weights": weights, "format": f"{kind}-quantized"}


def compressed(*schemes: Scheme | None) -> Layout:
    groups = {f"group_{i}": config_group(s) for i, s in enumerate(schemes) if s}
    kind = groups["group_0"]["format"] if len(groups) == 1 else "mixed-precision"
    return declared(
        "compressed-tensors", *schemes, config_groups=groups, format=kind, sparsity_config={}
    )


def modelopt(algorithm: str, *schemes: Scheme, **settings: Any) -> Layout:
    return Layout(schemes, {}, {"quantization": {"quant_algo": algorithm, **settings}})


TENSOR, CHANNEL = (WHOLE, WHOLE), (1, WHOLE)
INVERSE, PACKED = ("weight", "weight_scale_inv"), ("weight_packed", "weight_scale")
ACTIVATIONS = {"input_scale": stored("F32", 0.3)}

FP8 = Scheme("bytes", "e4m3", TENSOR, "F32", grid="scalar", extras=ACTIVATIONS)
MISTRAL_FP8 = replace(
    FP8, scales="BF16", names=INVERSE, extras={"activation_scale": stored("F32", 0.3)}
)
FP8_CHANNEL = Scheme("bytes", "e4m3", CHANNEL)
FP8_BLOCK = Scheme("bytes", "e4m3", (128, 128), names=INVERSE)
MXFP8 = Scheme("bytes", "e4m3", (1, 32), "U8")
INT8 = Scheme("bytes", "int8", CHANNEL)
INT4 = Scheme("words", "int4", (1, 32), names=PACKED)
INT8_PACKED = replace(INT4, codes="int8", block=(1, 64), scales="F16")
MXFP4 = Scheme("pairs", "e2m1", (1, 32), "U8", names=PACKED)
NVFP4 = Scheme("pairs", "e2m1", (1, 16), "F8_E4M3", "weight_global_scale", names=PACKED)
MODELOPT_NVFP4 = Scheme("pairs", "e2m1", (1, 16), "F8_E4M3", "weight_scale_2", extras=ACTIVATIONS)
GPTQ = Scheme("gptq", "int4", (1, 32), "F16", zero_offset=1)
GPTQ_V2 = replace(GPTQ, zeros=True, zero_offset=0)
AWQ = Scheme("awq", "int4", (1, 64), "F16", zeros=True)

LAYOUTS = {
    "fp8-block": declared("fp8", FP8_BLOCK, fmt="e4m3", weight_block_size=[128, 128]),
    "fp8-block-e8m0": declared(
        "fp8", replace(FP8_BLOCK, block=(32, 64), scales="F8_E8M0"), weight_block_size=[32, 64]
    ),
    "fp8-block-odd": declared(
        "fp8", replace(FP8_BLOCK, block=(24, 40), scales="F32"), weight_block_size=[24, 40]
    ),
    "fp8-tensor": declared("fp8", FP8, activation_scheme="static"),
    "fbgemm": declared("fbgemm_fp8", replace(FP8_CHANNEL, scales="F32")),
    "fp8-channel": compressed(FP8_CHANNEL),
    "fp8-group": compressed(replace(FP8_CHANNEL, block=(1, 64), scales="F16")),
    "mxfp8": compressed(MXFP8),
    "int8": compressed(INT8),
    "int8-zeros": compressed(replace(INT8, zeros=True)),
    "int8-packed": compressed(INT8_PACKED),
    "int8-packed-zeros": compressed(replace(INT8_PACKED, zeros=True)),
    "int4": compressed(INT4),
    "int4-zeros": compressed(replace(INT4, zeros=True)),
    "int4-block-zeros": compressed(replace(INT4, block=(16, 32), zeros=True)),
    "int4-ordered": compressed(replace(INT4, shuffled=True)),
    "int4-unpacked": compressed(Scheme("bytes", "int4", (1, 32))),
    "mxfp4": compressed(MXFP4),
    "nvfp4": compressed(NVFP4),
    "mixed": replace(
        compressed(INT4, replace(FP8, grid="1d"), NVFP4, None, INT8, MXFP4),
        ends=("lm_head", "model.embed_tokens"),
    ),
    "compression-config": Layout(
        [INT8], {"compression_config": compressed(INT8).config["quantization_config"]}
    ),
    "gptq": declared("gptq", GPTQ, bits=4, group_size=32, sym=True),
    "gptq-ordered": declared(
        "gptq", replace(GPTQ, zeros=True, shuffled=True), bits=4, group_size=32, desc_act=True
    ),
    "gptq-8": replace(
        declared(
            "gptq", replace(GPTQ, codes="int8", block=CHANNEL, zeros=True), bits=8, group_size=-1
        ),
        ends=("lm_head",),
    ),
    "gptq-v2": declared(
        "gptq",
        *[GPTQ_V2] * 6,
        replace(GPTQ_V2, codes="int8", block=(1, 64)),
        bits=4,
        group_size=32,
        checkpoint_format="gptq_v2",
        dynamic={r"+:.*down_proj": {"bits": 8, "group_size": 64}},
    ),
    "awq": replace(declared("awq", AWQ, bits=4, group_size=64, version="gemm"), ends=("lm_head",)),
    "auto-round": declared(
        "auto-round", GPTQ_V2, bits=4, group_size=32, packing_format="auto_round"
    ),
    "auto-round-gptq": declared(
        "auto-round", GPTQ, bits=4, group_size=32, packing_format="auto_round:auto_gptq"
    ),
    "auto-round-awq": declared(
        "auto-round", AWQ, bits=4, group_size=64, packing_format="auto_round:auto_awq"
    ),
    "awq-symmetric": declared(
        "awq", replace(AWQ, zeros=False), bits=4, group_size=64, zero_point=False
    ),
    "auto-round-fp8": declared(
        "auto-round",
        Scheme("bytes", "e4m3", (128, 128)),
        bits=8,
        data_type="fp",
        packing_format="auto_round:fp8",
        weight_block_size=[128, 128],
    ),
    "auto-round-mxfp4": declared(
        "auto-round", MXFP4, bits=4, data_type="mx_fp", packing_format="auto_round:llm_compressor"
    ),
    "modelopt-fp8": modelopt("FP8", FP8, kv_cache_quant_algo="FP8"),
    "modelopt-fp8-channel": modelopt(
        "FP8_PER_CHANNEL_PER_TOKEN", replace(FP8, block=CHANNEL, grid="1d")
    ),
    "modelopt-fp8-block": modelopt("fp8_pb_wo", replace(FP8, block=(128, 128), grid="4d")),
    "modelopt-nvfp4": declared("modelopt", MODELOPT_NVFP4, quant_algo="NVFP4"),
    "fp8-mistral": declared("fp8", MISTRAL_FP8, activation_scheme="static", weight_block_size=None),
}


# Only for gpt-oss, whose experts alone it quantises.
WOVEN_MXFP4 = declared("mxfp4", MXFP4)


def read_safetensors(path: Path) -> Tensors:
    return {
        name: Stored(kind, array.copy()) for name, (kind, array) in tensor_files.read(path).items()
    }


def safetensors(named: Tensors) -> tuple[Json, bytes]:
    """A file's header, and the bytes that follow it."""
    return tensor_files.header_of(named), b"".join(t.array.tobytes() for t in named.values())


write_safetensors = tensor_files.write_in_order


def stays_plain(name: str) -> bool:
    """What makers leave alone inside a layer: routers, and DeltaNet's rates."""
    return name.endswith((".gate", "_gate", ".router", ".router.proj", ".in_proj_a", ".in_proj_b"))


def woven_blocks(name: str, values: Floats, twin: str | None) -> Iterator[tuple[str, Stored]]:
    """`values` are [experts][inputs][outputs], and so is a twin. Codes have a row for an output."""
    count, inputs, outputs = values.shape
    q = quantise(values.swapaxes(1, 2).reshape(-1, inputs), MXFP4, name)
    if twin:
        dense = np.ascontiguousarray(q.dense.reshape(count, outputs, inputs).swapaxes(1, 2))
        yield name, to_float(dense, FLOAT_NAMES[twin])[0]
        return
    pairs = module_tensors(q, MXFP4)["weight_packed"].array
    yield f"{name}_blocks", stored("U8", pairs.reshape(count, outputs, -1, 16))
    yield f"{name}_scales", stored("U8", q.scales.array.reshape(count, outputs, -1))


def tensors(config: Json, layout: Layout, twin: str | None = None) -> Iterator[tuple[str, Stored]]:
    """Those of the quantised model, or of its twin of that type. Experts are separate, but for
    gpt-oss's."""
    turn = 0
    dtype = config.get("text_config", config)["torch_dtype"]
    ends = [tiny_models.stored_name(config, end) for end in layout.ends]
    woven = config["model_type"] == "gpt_oss"
    for name, values in tiny_models.tensors(config, 0, fused=woven):
        if layout is WOVEN_MXFP4 and values.ndim == 3:
            yield from woven_blocks(name, values, twin)
            continue
        stem = name.removesuffix(".weight")
        plain, dense = to_float(values, FLOAT_NAMES[dtype])
        scheme = None
        is_matrix = values.ndim == 2 and stem != name and layout is not WOVEN_MXFP4
        if is_matrix and (".layers." in stem and not stays_plain(stem) or stem in ends):
            scheme = layout.schemes[turn % len(layout.schemes)]
            turn += 1
        q = quantise(values, scheme, stem) if scheme else None
        if twin and values.ndim == 2:
            yield name, to_float(q.dense if q else dense, FLOAT_NAMES[twin])[0]
        elif scheme and q:
            parts = module_tensors(q, scheme) | scheme.extras
            yield from ((f"{stem}.{ending}", tensor) for ending, tensor in parts.items())
        else:
            yield name, plain


def fuse_experts(named: Tensors) -> Tensors:
    """Separate experts, plain, in FP8 or packed, with each layer's in two stacks."""
    packed = any(name.endswith(".weight_packed") for name in named)
    out: Tensors = {}
    stacks: dict[str, dict[int, list[Stored]]] = {}
    for name, tensor in sorted(named.items()):
        found = re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.(\w+)", name)
        if not found:
            out[name] = tensor
        elif found[4].startswith("weight") and found[4] != "weight_shape":
            part = "down" if found[3] in ("down_proj", "w2") else "gate_up"
            ending = found[4].removeprefix("weight")
            whole = f"{found[1]}.{part}_proj" + ("_scale_inv" if ending and not packed else ending)
            stacks.setdefault(whole, {}).setdefault(int(found[2]), []).append(tensor)
    for name, members in stacks.items():
        rows = [np.vstack([t.array for t in members[i]]) for i in range(len(members))]
        out[name] = Stored(members[0][0].type, np.stack(rows))
    return out


def write_model(
    folder: Path,
    layout: str | Layout = "int4",
    family: str = "default",
    twin: str | None = None,
    **settings: Any,
) -> Path:
    """With `twin`, which is float32 or bfloat16, writes the dense twin instead. `settings` replace
    those of config.json. A family with shards has each module's tensors spread over them."""
    chosen = LAYOUTS[layout] if isinstance(layout, str) else layout
    chosen = WOVEN_MXFP4 if (layout, family) == ("mxfp4", "gpt_oss") else chosen
    tiny_models.write_model(folder, family, **settings)
    config = json.loads((folder / "config.json").read_text())
    named = list(tensors(config, chosen, twin))
    files = sorted(folder.glob("*.safetensors"))
    for i, path in enumerate(files):
        write_safetensors(path, dict(named[i :: len(files)]))
    if len(files) > 1:
        places = {name: files[i % len(files)].name for i, (name, _) in enumerate(named)}
        write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
    write_json(folder / "config.json", config | ({"torch_dtype": twin} if twin else chosen.config))
    if chosen.modelopt_file and not twin:
        write_json(folder / "hf_quant_config.json", chosen.modelopt_file)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a tiny quantised model, or its twin.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("layout", nargs="?", default="int4", choices=LAYOUTS)
    parser.add_argument("--family", default="default", choices=tiny_models.FAMILIES)
    parser.add_argument("--twin", choices=["float32", "bfloat16"])
    arguments = parser.parse_args()
    write_model(arguments.folder, arguments.layout, arguments.family, arguments.twin)
