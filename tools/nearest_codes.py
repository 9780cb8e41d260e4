"""Quantises a bf16 Llama to the nearest codes, with numpy alone.

For SmolLM2-135M it gives the very bytes that llmcompressor and auto-round give without calibration,
so tests need neither. Every rounding here is one of theirs: llmcompressor computes in bf16, and
auto-round in binary32 with f16 scales. Groups of zeros, which they treat apart, are not handled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, tuple[str, Array]]  # as in tiny_models/tensor_files.py

GROUP, BLOCK, MX_GROUP, NV_GROUP = 64, 128, 32, 16
E4M3_MAX, E2M1_MAX = 448, 6
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
LEAST_F16_SCALE = np.float16(1e-5)
# Engines join each of these sets into one matrix, so in NVFP4 it has one global scale.
JOINED = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("o_proj",), ("down_proj",)]


def widen(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def bf16(values: Array) -> Array:
    """The nearest bf16 values, still as binary32."""
    bits = values.view(np.uint32)
    rounded: Array = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return rounded.view(np.float32)


def stored_bf16(values: Array) -> tuple[str, Array]:
    return "BF16", (values.view(np.uint32) >> 16).astype(np.uint16)


def small_floats(values: Array, exponent: int, fraction: int, largest: int) -> tuple[Array, Array]:
    """The codes and sizes of the nearest floats with fields of these widths. Ties go to even."""
    least = 2 - 2 ** (exponent - 1)
    sizes = np.minimum(np.abs(values), largest)
    binades = np.maximum((sizes.view(np.int32) >> 23) - 127, least)
    step = ((binades + (127 - fraction)) << 23).view(np.float32)
    steps = np.rint(sizes / step)
    codes = ((binades - least).astype(np.uint8) << fraction) + steps.astype(np.uint8)
    return codes | (values < 0).astype(np.uint8) << (exponent + fraction), steps * step


e4m3 = partial(small_floats, exponent=4, fraction=3, largest=E4M3_MAX)
e2m1 = partial(small_floats, exponent=2, fraction=1, largest=E2M1_MAX)


def grouped(w: Array, size: int) -> Array:
    return w.reshape(len(w), -1, size)


def peak(w: Array) -> Array:
    """The largest size along the last axis, which stays."""
    found: Array = np.abs(w).max(-1, keepdims=True)
    return found


def pack(codes: Array, bits: int) -> Array:
    """The bytes of each row of unsigned codes, low bits first."""
    rows = np.ascontiguousarray(codes, np.uint8).reshape(len(codes), -1)
    return rows if bits == 8 else rows[:, ::2] | rows[:, 1::2] << 4


def words(codes: Array, bits: int = 4) -> Array:
    return pack(codes, bits).view(np.int32)


def fp8_block(w: Array) -> Tensors:
    rows, columns = (np.arange(0, n, BLOCK) for n in w.shape)
    peaks = np.maximum.reduceat(np.maximum.reduceat(np.abs(w), columns, 1), rows, 0)
    scale = bf16(peaks / E4M3_MAX)
    spread = scale.repeat(BLOCK, 1).repeat(BLOCK, 0)[: w.shape[0], : w.shape[1]]
    return {"weight": ("F8_E4M3", e4m3(bf16(w / spread))[0]), "weight_scale": stored_bf16(scale)}


def fp8_channel(w: Array) -> Tensors:
    scale = bf16(peak(w) / E4M3_MAX)
    return {"weight": ("F8_E4M3", e4m3(bf16(w / scale))[0]), "weight_scale": stored_bf16(scale)}


def symmetric(w: Array, bits: int) -> tuple[Array, Array]:
    """Signed codes, and a scale for each run of the last axis."""
    half = 2 ** (bits - 1)
    scale = bf16(peak(w) / (half - 0.5))
    return np.rint(bf16(w / scale)).clip(-half, half - 1), scale


def int8(w: Array) -> Tensors:
    codes, scale = symmetric(w, 8)
    return {"weight": ("I8", codes.astype(np.int8)), "weight_scale": stored_bf16(scale)}


def packed_tensors(w: Array, codes: Array, scale: Array, bits: int) -> Tensors:
    return {
        "weight_packed": ("I32", words(codes + 2 ** (bits - 1), bits)),
        "weight_scale": stored_bf16(scale[..., 0]),
        "weight_shape": ("I64", np.array(w.shape, np.int64)),
    }


def packed_symmetric(w: Array, bits: int) -> Tensors:
    return packed_tensors(w, *symmetric(grouped(w, GROUP), bits), bits)


def ends(groups: Array) -> tuple[Array, Array]:
    """Each group's range, stretched to hold 0."""
    return groups.min(-1, keepdims=True, initial=0), groups.max(-1, keepdims=True, initial=0)


def int4_asymmetric(w: Array) -> Tensors:
    groups = grouped(w, GROUP)
    low, high = ends(groups)
    scale = bf16(bf16(high - low) / 15)
    zero = np.rint(bf16(-8 - bf16(low / scale))).clip(-8, 7)
    codes = np.rint(bf16(bf16(groups / scale) + zero)).clip(-8, 7)
    zeros = {"weight_zero_point": ("I32", words(zero[..., 0].T + 8).T)}
    return packed_tensors(w, codes, scale, 4) | zeros


def mxfp4(w: Array) -> Tensors:
    groups = grouped(w, MX_GROUP)
    # A peak is scaled into [3.5, 7), so one of 1.75 times a power of two takes the next exponent.
    exponents = ((peak(groups).view(np.uint32) + (1 << 21)) >> 23) - 2
    codes, _ = e2m1(groups / (exponents << 23).view(np.float32))
    scale = exponents[..., 0].astype(np.uint8)
    return {"weight_packed": ("U8", pack(codes, 4)), "weight_scale": ("U8", scale)}


def nvfp4(w: Array, joint_peak: Array) -> Tensors:
    groups = grouped(w, NV_GROUP)
    overall = bf16(bf16(1 / joint_peak) * (E4M3_MAX * E2M1_MAX))
    scale_codes, scale = e4m3(overall * bf16(peak(groups) / E2M1_MAX))
    return {
        "weight_packed": ("U8", pack(e2m1(groups / (scale / overall))[0], 4)),
        "weight_scale": ("F8_E4M3", scale_codes[..., 0]),
        "weight_global_scale": ("F32", overall),
    }


def gptq(w: Array) -> Tensors:
    """A group's largest weight gets the code for -8, so its scale may be negative."""
    groups = grouped(w, GROUP)
    low, high = ends(groups)
    size = np.maximum((np.maximum(high, -low) / 8).astype(np.float16), LEAST_F16_SCALE)
    scale = np.where(high < -low, size, -size)
    codes = np.rint(groups / scale.astype(np.float32)).clip(-8, 7) + 8
    scales = scale[..., 0].T
    return {
        "qweight": ("I32", words(codes).T),
        "qzeros": ("I32", words(np.full(scales.shape, 8 - 1))),
        "scales": ("F16", scales),
        "g_idx": ("I32", np.arange(w.shape[1], dtype=np.int32) // GROUP),
    }


def awq(w: Array) -> Tensors:
    def by_input(codes: Array) -> tuple[str, Array]:
        columns = codes.astype(np.uint8).reshape(len(codes), -1).T
        return "I32", words(grouped(columns, 8)[..., AWQ_ORDER])

    groups = grouped(w, GROUP)
    low, high = ends(groups)
    scale = np.maximum(((high - low) / 15).astype(np.float16), LEAST_F16_SCALE).astype(np.float32)
    zero = np.rint(-low / scale)
    return {
        "qweight": by_input((np.rint(groups / scale) + zero).clip(0, 15)),
        "qzeros": by_input(zero),
        "scales": ("F16", scale[..., 0].T.astype(np.float16)),
    }


MATRIX_RULES: dict[str, Callable[[Array], Tensors]] = {
    "fp8-block": fp8_block,
    "fp8-channel": fp8_channel,
    "int8": int8,
    "int4": partial(packed_symmetric, bits=4),
    "int4-asym": int4_asymmetric,
    "int8-packed": partial(packed_symmetric, bits=8),
    "mxfp4": mxfp4,
    "gptq": gptq,
    "awq": awq,
}
SCHEMES = [*MATRIX_RULES, "nvfp4"]


def joint_peak(model: Tensors, module: str) -> Array:
    parent, _, own = module.rpartition(".")
    [names] = [names for names in JOINED if own in names]
    sizes = [(model[f"{parent}.{name}.weight"][1] & 0x7FFF).max() for name in names]
    return widen(np.array([max(sizes)]))


def quantise(model: Tensors, scheme: str) -> Tensors:
    """Only the layers' matrices are quantised. auto-round stores the rest as binary32."""
    result: Tensors = {}
    for name, (dtype, bits) in model.items():
        assert dtype == "BF16", name
        module = name.removesuffix(".weight")
        if not module.endswith("_proj"):
            result[name] = ("F32", widen(bits)) if scheme in ("gptq", "awq") else (dtype, bits)
            continue
        w = widen(bits)
        parts = (
            nvfp4(w, joint_peak(model, module)) if scheme == "nvfp4" else MATRIX_RULES[scheme](w)
        )
        result |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
    return result
