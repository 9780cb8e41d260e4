"""docs/spec/arithmetic.md, written out again in numpy. Infinities, NaN and saturation are left to
the kernels' own tests."""

import ctypes
import ctypes.util
import functools
import hashlib
import json
import math
import struct
from types import MappingProxyType

import numpy as np

from tools.tiny_models import plans
from tools.tiny_models.pooled import encoder_plans, score_plans

F32, F64, HEX = np.float32, np.float64, float.fromhex
TENSOR_STEPS = {"hopper-1": (16, 25, -133), "ampere-1": (8, 24, -132)}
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
    return np.asarray(toward_zero | (lost != 0)).view(F64).astype(F32)


def bf16(x):
    bits = np.asarray(x, F32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(F32)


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
    return np.where(y < -64, F32(0), scaled_polynomial(c, r, t))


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
    return F32(1) - F32(2) / (F32(1) + exp(x + x))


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


def scale(x, gain, added_to=None):
    y = x * F32(gain)
    return y if added_to is None else added_to + y


def sigmoid_times(gate, x):
    return x / (F32(1) + exp(-gate))


def silu(g, u):
    return sigmoid_times(g, g) * u


def gated_gelu(g, u):
    return sigmoid_times(g * fma(g * g, HEX("1.2444f2p-4"), HEX("1.988454p0")), g) * u


def gated_clamped(g, u, limit, slope):
    g, u = np.minimum(g, F32(limit)), np.clip(u, -F32(limit), F32(limit))
    return sigmoid_times(g * F32(slope), g) * (u + F32(1))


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
    for i in range(0, x.shape[1], size):
        a, b = bf16(x)[:, None, i : i + size].astype(F64), bf16(y)[None, :, i : i + size]
        largest = np.maximum((exponent(a) + exponent(b)).max(-1, initial=floor), exponent(c))
        unit = np.ldexp(1.0, largest - kept)
        total = (np.trunc(a * b / unit[..., None]).sum(-1) + np.trunc(c / unit)) * unit + 0
        near = total.astype(F32)
        c = np.where(abs(near) > abs(total), np.nextafter(near, F32(0)), near)
    return c


def chunked(profile, x, w, size):
    cuts = (slice(k, k + size) for k in range(0, w.shape[1], size))
    return functools.reduce(np.add, (chain(profile, x[:, k], w[:, k], F32(0)) for k in cuts))


def frequency(rope, i, size):
    """And RoPE's gain."""
    log_theta = log64(rope["rope_theta"])
    g, kind = exp64(-2 * i / size * log_theta), rope.get("rope_type") or rope["type"]
    if kind == "default":
        return g, 1
    if kind == "proportional":
        return g * (i < rope["partial_rotary_factor"] * size / 2), 1
    original, gain, s = rope.get("original_max_position_embeddings"), 1, 1
    if kind == "llama3":
        high, low = rope["high_freq_factor"], rope["low_freq_factor"]
        s = (high - original * g / (4 * H1)) / (high - low)
    elif kind == "yarn":
        a, b = (size * log64(original / (beta * 4 * H1)) / (2 * log_theta) for beta in (32, 1))
        if rope.get("truncate", True):
            a, b = math.floor(a), math.ceil(b)
        a, b = max(a, 0), min(b, size - 1)
        s = (i - a) / (b - a or 0.001)
        gain = rope.get("attention_factor") or 0.1 * log64(rope["factor"]) + 1
    s = min(max(s, 0), 1)
    return g / rope["factor"] * s + g * (1 - s), gain


class Model:
    gate, router = staticmethod(silu), "gate"
    plus_one = v_norm = False
    adapter = MappingProxyType({})  # A, B and s, by the name of the projection

    def __init__(self, folder, profile):
        config = json.loads((folder / "config.json").read_text())
        self.config = config.get("text_config", config)
        self.weights = {plan.name: bf16(plan.values(0)) for plan in plans(config)}
        self.profile, self.tensor = profile, profile in TENSOR_STEPS
        self.size, self.hybrid = self.config["head_dim"], "linear_num_key_heads" in self.config
        self.turned = self.size // 4 if self.hybrid else self.size
        self.plus_one |= self.hybrid
        self.score_scale = self.config.get("attention_multiplier")
        given = self.config.get("rope_scaling") or self.config.get("rope_parameters", {})
        self.rope = {"type": "default", "rope_theta": self.config.get("rope_theta")} | given

    def product(self, name, x):
        w = self.weights[f"{name}.weight"]
        y = chunked(self.profile, x, w, w.shape[1] if self.tensor else 256)
        y = y + self.weights[f"{name}.bias"] if f"{name}.bias" in self.weights else y
        if name not in self.adapter:
            return y
        *both, s = self.adapter[name]
        a, b, x = (bf16(each) if self.tensor else each for each in (*both, x))
        return fma(s, chain("portable-1", chunked("portable-1", x, a, 256), b, F32(0)), y)

    def unit_norm(self, x):
        mean = lane_sum(x, x, 32) / F32(x.shape[-1])
        return x * (F32(1) / np.sqrt(mean + F32(self.config["rms_norm_eps"])))[..., None]

    def norm(self, name, x, plus_one=True):
        w = self.weights[f"{name}.weight"]
        return self.unit_norm(x) * (F32(1) + w if self.plus_one and plus_one else w)

    def rotations(self, n):
        pairs = [frequency(self.rope, i, self.turned) for i in range(self.turned // 2)]
        turn = functools.cache(sincos)
        turns = [[turn(float(F32(p) * F32(g))) for g, _ in pairs] for p in range(n)]
        return np.moveaxis((np.array(turns) * pairs[0][1]).astype(F32), -1, 0)

    def grown(self, q):
        return q

    def heads(self, at, letter, y, rotations):
        y = y.reshape(len(y), -1, self.size).swapaxes(0, 1)
        if f"{at}.{letter}_norm.weight" in self.weights:
            y = self.norm(f"{at}.{letter}_norm", y)
        if letter != "v":
            (a, b, rest), (sin, cos) = np.split(y, [self.turned // 2, self.turned], -1), rotations
            y = np.concatenate([fma(a, cos, -(b * sin)), fma(b, cos, a * sin), rest], axis=-1)
        elif self.v_norm:
            y = self.unit_norm(y)
        if letter == "q":
            return self.grown(y)
        return bf16(y) if self.tensor else y.astype(np.float16).astype(F32)

    def score_factor(self, unit):
        return F32(unit * self.score_scale if self.score_scale else unit / math.sqrt(self.size))

    def weigh(self, s, m):
        factor = self.score_factor(LOG2E if self.tensor else 1)
        return (exp2c if self.tensor else exp)((s - m) * factor)

    def attend(self, q, k, v, window, both_ways=False, sink=None):
        n = len(q)
        k, v = (np.pad(each, ((0, -n % 64), (0, 0))) for each in (k, v))
        back = np.arange(n)[:, None] - np.arange(len(k))
        if both_ways:
            back = np.broadcast_to(back[-1], back.shape)
        empty = np.full((n, 1), -(2.0**100), F32), np.zeros((n, 1), F32), np.zeros_like(q)
        total_m, total_sum, total_out = empty
        for segment in range(0, n, 256):
            m, weight, out = empty
            for keys in (slice(j, j + 64) for j in range(segment, min(segment + 256, n), 64)):
                seen = (back[:, keys] >= 0) & (back[:, keys] < window)
                s = np.where(seen, chain(self.profile, q, k[keys], F32(0)), F32(-np.inf))
                peak = np.maximum(m, s.max(-1, keepdims=True))
                f, w, m = self.weigh(m, peak), self.weigh(s, peak), peak
                out = chain(self.profile, w, v[keys].T, out * f)
                if self.tensor:
                    weight = chain(self.profile, w, np.ones((1, 64), F32), weight * f)
                else:
                    weight = fma(weight, f, tree(w)[:, None])
            peak = np.maximum(total_m, m)
            a, b, total_m = self.weigh(total_m, peak), self.weigh(m, peak), peak
            total_sum, total_out = fma(weight, b, total_sum * a), fma(out, b, total_out * a)
        if sink is not None:
            total_sum = total_sum + exp(fma(-total_m, self.score_factor(1), sink))
        return fma(total_out, F32(1) / total_sum, 0)

    def attention(self, at, h, rotations, window):
        y = {letter: self.product(f"{at}.{letter}_proj", h) for letter in "qk"}
        y["v"] = (
            self.product(f"{at}.v_proj", h) if f"{at}.v_proj.weight" in self.weights else y["k"]
        )
        if self.hybrid:
            y["q"], gate = np.split(y["q"].reshape(len(h), -1, 2 * self.size), 2, axis=-1)
        q, k, v = (self.heads(at, letter, y[letter], rotations) for letter in "qkv")
        group, sinks = len(q) // len(k), self.weights.get(f"{at}.sinks", [None] * len(q))
        out = np.hstack(
            [
                self.attend(q[n], k[n // group], v[n // group], window, sink=sinks[n])
                for n in range(len(q))
            ]
        )
        return self.product(
            f"{at}.o_proj", sigmoid_times(gate.reshape(out.shape), out) if self.hybrid else out
        )

    def delta_net(self, at, h):
        u, z, a, b = (self.product(f"{at}.in_proj_{part}", h) for part in ("qkv", "z", "a", "b"))
        n, heads, key_heads = len(h), a.shape[1], self.config["linear_num_key_heads"]
        dim, c = self.config["linear_key_head_dim"], F32(0)
        for j in range(4):
            c = fma(
                self.weights[f"{at}.conv1d.weight"][:, 0, j],
                np.pad(u, ((3, 0), (0, 0)))[j : j + n],
                c,
            )
        q, k, v = np.split(sigmoid_times(c, c), [key_heads * dim, 2 * key_heads * dim], axis=1)
        q, k = (x.reshape(n, key_heads, 1, dim).repeat(heads // key_heads, 1) for x in (q, k))
        q, k = (x * (F32(1) / np.sqrt(lane_sum(x, x, 32) + F32(1e-6)))[..., None] for x in (q, k))
        q, v = q * F32(1 / math.sqrt(dim)), v.reshape(n, heads, -1)
        s = a + self.weights[f"{at}.dt_bias"]
        softplus = np.where(s > 20, s, np.vectorize(log64)(1 + exp(s).astype(F64)).astype(F32))
        alpha, beta = exp(-exp(self.weights[f"{at}.A_log"]) * softplus), sigmoid_times(b, F32(1))
        columns, o = np.zeros((heads, v.shape[-1], dim), F32), np.empty_like(v)
        for t in range(n):
            columns = columns * alpha[t, :, None, None]
            d = (v[t] - lane_sum(k[t], columns, 8)) * beta[t, :, None]
            columns = fma(k[t], d[..., None], columns)
            o[t] = lane_sum(q[t], columns, 8)
        normed = self.norm(f"{at}.norm", o, plus_one=False).reshape(z.shape)
        return self.product(f"{at}.out_proj", silu(z, normed))

    def mlp(self, at, h):
        g, u = (self.product(f"{at}.{part}_proj", h) for part in ("gate", "up"))
        return self.product(f"{at}.down_proj", self.gate(g, u))

    def routed(self, at, h, logits, n_chosen, gains=None):
        y, total = np.zeros_like(h), F32(0)
        ranks = np.argsort(np.argsort(-logits, kind="stable"))
        chosen = ranks < n_chosen
        weights = exp(logits - logits.max(-1, keepdims=True))
        for w in (weights * chosen if self.config.get("norm_topk_prob", True) else weights).T:
            total = total + w
        for e, rows in enumerate(chosen.T):
            p = (weights[:, e] / total)[rows, None] * (F32(1) if gains is None else gains[e])
            y[rows] = fma(p, self.mlp(f"{at}.experts.{e}", h[rows]), y[rows])
        return y

    def experts(self, at, h):
        logits = self.product(f"{at}.{self.router}", h)
        y = self.routed(at, h, logits, self.config["num_experts_per_tok"])
        if not self.hybrid:
            return y
        p = sigmoid_times(self.product(f"{at}.shared_expert_gate", h), F32(1))
        return fma(p, self.mlp(f"{at}.shared_expert", h), y)

    def slides(self, layer):
        return layer >= self.config.get("max_window_layers", 99)

    def last_rows(self, tokens):
        """After the head's norm."""
        x, n = self.weights["model.embed_tokens.weight"][tokens], len(tokens)
        x = scale(x, self.config.get("embedding_multiplier", 1))
        turning, gain = self.rotations(n), self.config.get("residual_multiplier", 1)
        for layer in range(self.config["num_hidden_layers"]):
            has_rope = "no_rope_layers" not in self.config or self.config["no_rope_layers"][layer]
            rotations = turning if has_rope else (F32(0), F32(1))
            at = f"model.layers.{layer}"
            normed = self.norm(f"{at}.input_layernorm", x)
            if f"{at}.linear_attn.A_log" in self.weights:
                y = self.delta_net(f"{at}.linear_attn", normed)
            else:
                window = self.config["sliding_window"] if self.slides(layer) else n
                y = self.attention(f"{at}.self_attn", normed, rotations, window)
            x = scale(y, gain, x)
            block = self.experts if f"{at}.mlp.{self.router}.weight" in self.weights else self.mlp
            x = scale(block(f"{at}.mlp", self.norm(f"{at}.post_attention_layernorm", x)), gain, x)
        return self.norm("model.norm", x)

    def logits(self, tokens, first_row):
        head = "lm_head" if "lm_head.weight" in self.weights else "model.embed_tokens"
        logits = self.product(head, self.last_rows(tokens)[first_row:])
        logits = scale(logits, 1 / self.config.get("logits_scaling", 1))
        cap = self.config.get("final_logit_softcapping")
        return F32(cap) * tanh(logits / F32(cap)) if cap else logits


class Encoder(Model):
    score_scale = None

    def __init__(self, folder, profile):
        self.config = config = json.loads((folder / "config.json").read_text())
        self.profile, self.tensor = profile, profile in TENSOR_STEPS
        self.size = self.turned = config["hidden_size"] // config["num_attention_heads"]
        every = [*encoder_plans(config), *score_plans(config)]
        self.weights = {plan.name: plan.values(0) for plan in every}

    def norm(self, name, x):
        n, eps = F32(x.shape[-1]), F32(self.config.get("layer_norm_eps", 1e-12))
        y = x - (lane_sum(x, np.ones_like(x), 32) / n)[:, None]
        f = F32(1) / np.sqrt(lane_sum(y, y, 32) / n + eps)
        w, b = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return y * f[:, None] * w + b

    def rows(self, table, indices):
        rows = self.weights[f"model.embeddings.{table}_embeddings.weight"][indices]
        return bf16(rows) if self.tensor else rows

    def attention(self, at, h):
        q, k, v = (
            self.heads(at, name[0], self.product(f"{at}.self.{name}", h), (F32(0), F32(1)))
            for name in ("query", "key", "value")
        )
        out = [self.attend(*head, len(h), both_ways=True) for head in zip(q, k, v, strict=True)]
        return self.product(f"{at}.output.dense", np.hstack(out))

    def last_rows(self, tokens, second_part=math.inf):
        first = 0 if self.config["model_type"] == "bert" else self.config["pad_token_id"] + 1
        places = np.arange(len(tokens))
        x = self.rows("word", tokens) + self.rows("token_type", 1 * (places >= second_part))
        h = self.norm("model.embeddings", x + self.rows("position", first + places))
        for layer in range(self.config["num_hidden_layers"]):
            at = f"model.encoder.layer.{layer}"
            h = self.norm(f"{at}.attention.output", h + self.attention(f"{at}.attention", h))
            wide = gelu(self.product(f"{at}.intermediate.dense", h))
            h = self.norm(f"{at}.output", h + self.product(f"{at}.output.dense", wide))
        return h


def mean(rows):
    return functools.reduce(np.add, rows) / F32(len(rows))


def unit_length(v):
    return v / np.maximum(np.sqrt(lane_sum(v, v, 32)), F32(1e-12))


def whole(share):
    return (np.asarray(share, F32).astype(F64) * 2**40).astype(np.int64)


def logprob(row, token):
    total = int(whole(exp(row - row.max())).sum())
    return (row[token] - row.max()) - F32(log64(total * 2.0**-40))


def draw(row, body, sample, output):
    row = row.copy()
    for token, bias in body["logit_bias"].items():
        row[int(token)] += F32(bias)
    for token in {*body["prompt"], *output}:
        penalty, n = F32(body["repetition_penalty"]), output.count(token)
        row[token] = row[token] / penalty if row[token] > 0 else row[token] * penalty
        if n:
            row[token] -= F32(body["frequency_penalty"]) * F32(n)
            row[token] -= F32(body["presence_penalty"])
    weights = whole(exp((row - row.max()) / F32(body["temperature"])))
    weights[weights < whole(body["min_p"])] = 0
    best = np.argsort(-row, kind="stable")[: body["top_k"]]
    wanted = -(-int(weights[best].sum()) * int(whole(body["top_p"])) >> 40)
    kept = np.sort(best[: np.searchsorted(weights[best].cumsum(), wanted) + 1])
    u = xxh64([body["seed"], xxh64(body["prompt"], "<i4"), sample, len(output)], "<u8")
    point = u * int(weights[kept].sum()) >> 64
    return kept[np.searchsorted(weights[kept].cumsum(), point, side="right")]


def fingerprint(rows):
    tiles = [
        [xxh64(row[i : i + 1024] + 0, "<f4") for i in range(0, len(row), 1024)] for row in rows
    ]
    return hashlib.sha256(b"".join(struct.pack("<Q", xxh64(t, "<u8")) for t in tiles)).hexdigest()
