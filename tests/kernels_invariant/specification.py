"""docs/spec/arithmetic.md, written out again in numpy: its functions and its chains. The files
beside this one have the rest of that page and of jobs.md, and follow only their text."""

import ctypes
import ctypes.util
import functools
import math

import numpy as np

F32, F64, HEX = np.float32, np.float64, float.fromhex
TENSOR_STEPS = {"hopper-1": (16, 25, -133), "ampere-1": (8, 24, -132)}
LIMITS = {"portable-1": F32(65504), "hopper-1": F32(2**40), "ampere-1": F32(2**40)}
R, LOG2E = HEX("1.8p52"), HEX("1.71547652b82fep0")
L1, L2 = HEX("1.62e42fefa39efp-1"), HEX("1.abc9e3b39803fp-56")
H1, H2 = HEX("1.921fb54442d18p0"), HEX("1.1a62633145c07p-54")


def c_function(library, name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)(
        (name, ctypes.CDLL(ctypes.util.find_library(library)))
    )


fma64 = c_function("m", "fma", *[ctypes.c_double] * 4)
XXH64 = c_function(
    "xxhash", "XXH64", ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
)


def xxh64(values, layout):
    data = np.asarray(values, layout).tobytes()
    return XXH64(data, len(data), 0)


def fma(a, b, c):
    """The product is exact in f64, and a sum that is rounded to odd can be rounded again."""
    p, c = np.asarray(a, F32).astype(F64) * np.asarray(b, F32), np.asarray(c, F32).astype(F64)
    s = np.asarray(p + c)
    lost = (p - (s - (s - p))) + (c - (s - p))
    toward_zero = s.view(np.int64) - (lost * s < 0)
    return np.asarray(toward_zero | (abs(lost) > 0)).view(F64).astype(F32)


def bf16(x):
    bits = np.asarray(x, F32).view(np.uint32)
    return np.where(np.isnan(x), x, ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(F32))


def tree(v):
    while v.shape[-1] > 1:
        v = np.add(*np.split(v, 2, axis=-1))
    return v[..., 0]


def scaled_polynomial(coefficients, r, t):
    p = F32(HEX(coefficients[0]))
    for c in coefficients[1:]:
        p = fma(p, r, HEX(c))
    return (p.view(np.uint32) + (t.view(np.uint32) << 23)).view(F32)


def exp(y):
    x = np.clip(y, -64, 64)
    t = fma(x, HEX("1.715476p0"), HEX("1.8p23"))
    n = t - F32(HEX("1.8p23"))
    r = fma(n, HEX("1.05c610p-29"), fma(n, HEX("-1.62e430p-1"), x))
    c = ["1.6a23fp-10", "1.123a0cp-7", "1.5558f2p-5", "1.555492p-3", "1.fffffcp-2", "1", "1"]
    return np.where(y >= -64, scaled_polynomial(c, r, t), F32(0))


def exp2c(y):
    x, rounder = np.maximum(y, F32(-127)), F32(HEX("1.8p23"))
    t = x + rounder
    return scaled_polynomial(["1.c2a3p-5", "1.f00dp-3", "1.62f6p-1", "1"], x - (t - rounder), t)


def gelu(x):
    t, p = F32(1) / fma(abs(x), HEX("1.da671p-3"), 1), F32(HEX("1.0fb844p-1"))
    for c in ["-1.7401c6p-1", "1.6be1c6p-1", "-1.23531cp-3", "1.04f20cp-3"]:
        p = fma(p, t, HEX(c))
    tail = p * t * exp(x * x * F32(-0.5))
    return x * np.where(x < 0, tail, F32(1) - tail)


def tanh(x):
    return np.where(np.isnan(x), x, F32(1) - F32(2) / (F32(1) + exp(x + x)))


def exp64(x):
    n = fma64(x, LOG2E, R) - R
    r, p = fma64(n, -L2, fma64(n, -L1, x)), 1.0
    for i in range(13, 0, -1):
        p = fma64(r / i, p, 1)
    return math.ldexp(p, int(n))


def log64(x):
    m, e = math.frexp(x)
    m, e = (2 * m, e - 1) if m < HEX("1.6a09e667f3bcdp-1") else (m, e)
    s, p = (m - 1) / (m + 1), 0.0
    for i in range(21, 0, -2):
        p = fma64(p, s * s, 2 / i)
    return fma64(e, L1, fma64(e, L2, s * p))


def sincos(x):
    n = (x / H1 + R) - R
    r, s, c = fma64(n, -H2, fma64(n, -H1, x)), 1.0, 1.0
    for i in range(16, 0, -2):
        s, c = fma64(-(r * r) / (i * (i + 1)), s, 1), fma64(-(r * r) / (i * (i - 1)), c, 1)
    s *= r
    return [(s, c), (c, -s), (-s, -c), (-c, s)][int(n) % 4]


def sigma(a, x):
    return x / (F32(1) + exp(-a))


def gate(g, u, activation="gated_silu", limit=0, slope=0):
    if activation == "gated_gelu":
        return sigma(g * fma(g * g, HEX("1.2444f2p-4"), HEX("1.988454p0")), g) * u
    if activation == "gated_clamped":
        g, u = np.minimum(g, F32(limit)), np.clip(u, -F32(limit), F32(limit))
        return sigma(g * F32(slope), g) * (u + F32(1))
    return sigma(g, g) * u


def lane_sum(x, y, n_lanes):
    """Of the products along the last axis."""
    lanes = np.zeros((*np.broadcast(x, y).shape[:-1], n_lanes), F32)
    for i in range(0, x.shape[-1], n_lanes):
        part = fma(x[..., i : i + n_lanes], y[..., i : i + n_lanes], lanes[..., : x.shape[-1] - i])
        lanes[..., : part.shape[-1]] = part
    return tree(lanes)


def exponent(x):
    return np.where(x == 0, -999, np.maximum(np.frexp(x)[1] - 1, -126))


def chain(profile, x, y, c):
    """Each row of x with each row of y."""
    if profile not in TENSOR_STEPS:
        for i in range(x.shape[1]):
            c = fma(x[:, i, None], y[:, i], c)
        return c
    size, kept, floor = TENSOR_STEPS[profile]
    x, y = bf16(x).astype(F64)[:, None], bf16(y).astype(F64)
    x_exponents, y_exponents = exponent(x), exponent(y)
    for block in (slice(i, i + size) for i in range(0, y.shape[1], size)):
        products = x[..., block] * y[:, block]
        largest = (x_exponents[..., block] + y_exponents[:, block]).max(-1, initial=floor)
        unit = np.ldexp(1.0, np.maximum(largest, exponent(c)) - kept)
        total = (np.trunc(products / unit[..., None]).sum(-1) + np.trunc(c / unit)) * unit
        near = total.astype(F32)
        too_far = (abs(near) > abs(total)) & (abs(total) < 2.0**128)
        c = np.where(too_far, np.nextafter(near, F32(0)), near) + F32(0)
    return c


def chunked(x, w):
    """W·x as portable-1 has it."""
    cuts = (slice(k, k + 256) for k in range(0, w.shape[1], 256))
    return functools.reduce(np.add, (chain("portable-1", x[:, k], w[:, k], F32(0)) for k in cuts))
