"""The forward pass of docs/spec/arithmetic.md, for an architecture as a job has it."""

import functools
import math

import numpy as np

from tests.kernels_invariant.specification import (
    F32,
    F64,
    H1,
    LIMITS,
    LOG2E,
    TENSOR_STEPS,
    bf16,
    chain,
    chunked,
    exp,
    exp2c,
    exp64,
    fma,
    gate,
    gelu,
    lane_sum,
    log64,
    sigma,
    sincos,
    tanh,
    tree,
)
from tests.kernels_invariant.specification_weights import Tensors


def lifted(old):
    """What an architecture of version 1 stands for."""
    common = {"norm": {"eps": old["norm_eps"]}, "gain": 1}
    attention = old | common | {"type": "attention", "scale": 0}
    mlp = common | {"type": "mlp", "width": old["mlp"], "bias": old["mlp_bias"]}
    layers = ([1 + (layer in old["sliding_layers"]), 0] for layer in range(old["layers"]))
    return old | {
        "embedding_gain": 1,
        "kinds": [mlp, attention | {"window": 0}, attention],
        "blocks": [kind for layer in layers for kind in layer],
        "head": common | {"type": "logits", "tied": old["tied"]},
    }


def frequency(rope, i, size):
    if rope["kind"] == "none" or i >= size // 2 - rope.get("still_pairs", 0):
        return 0
    log_theta, original, s = log64(rope["theta"]), rope["original_positions"], 1
    g = exp64(-2 * i / size * log_theta)
    if rope["kind"] == "default":
        return g
    if rope["kind"] == "llama3":
        high, low = rope["high_freq_factor"], rope["low_freq_factor"]
        s = (high - original * g / (4 * H1)) / (high - low)
    elif rope["kind"] == "yarn":
        betas = rope["beta_fast"], rope["beta_slow"]
        a, b = (size * log64(original / (beta * 4 * H1)) / (2 * log_theta) for beta in betas)
        if rope["truncate"]:
            a, b = math.floor(a), math.ceil(b)
        a, b = max(a, 0), min(b, size - 1)
        s = (i - a) / (b - a or 0.001)
    s = min(max(s, 0), 1)
    return g / rope["factor"] * s + g * (1 - s)


def rotations(rope, size, positions):
    """The sines, and the cosines."""
    gain, turn = 1, functools.cache(sincos)
    if rope["kind"] == "yarn":
        gain = rope["attention_factor"] or 0.1 * log64(rope["factor"]) + 1
    frequencies = np.array([frequency(rope, i, size) for i in range(size // 2)], F32)
    angles = np.arange(positions, dtype=F32)[:, None] * frequencies
    turns = np.array([[turn(angle) for angle in row] for row in angles.tolist()])
    return np.moveaxis((turns * gain).astype(F32), -1, 0)


class Block:
    """One block at work on all of a sequence's positions. The head is one too."""

    def __init__(self, profile, kind, tensors, flagged):
        self.profile, self.kind, self.tensors, self.flagged = profile, kind, tensors, flagged
        self.is_tensor = profile in TENSOR_STEPS

    def rounded(self, x):
        return bf16(x) if self.is_tensor else x

    def apply(self, projection, x):
        w, bias, adapter = projection
        y = chain(self.profile, x, w, F32(0)) if self.is_tensor else chunked(x, w)
        y = y if bias is None else y + bias
        if adapter is None:
            return y
        a, b, s = adapter
        t = chunked(self.rounded(x), self.rounded(a))
        return fma(s, chain("portable-1", t, self.rounded(b), F32(0)), y)

    def product(self, role, x, biased=False):
        return self.apply(self.tensors.projection(role, x.shape[1], biased), x)

    def unweighted(self, x):
        mean_square = lane_sum(x, x, 32) / F32(x.shape[-1])
        return x * (F32(1) / np.sqrt(mean_square + F32(self.kind["norm"]["eps"])))[..., None]

    def norm(self, role, x):
        rules, w = self.kind["norm"], self.tensors.values(role)
        if rules.get("centred"):
            y = x - (lane_sum(x, np.ones_like(x), 32) / F32(x.shape[-1]))[..., None]
            return self.unweighted(y) * w + self.tensors.values(role, bias=True)
        return self.unweighted(x) * (F32(1) + w if rules.get("plus_one") else w)

    def clamped(self, x):
        return np.where(
            np.isnan(x), F32(0), np.clip(x, -LIMITS[self.profile], LIMITS[self.profile])
        )

    def saturated(self, x):
        self.flagged |= np.isnan(x).reshape(len(x), -1).any(-1)
        return self.clamped(x)

    def gated_mlp(self, product, h):
        rules = {k: self.kind[k] for k in ("activation", "limit", "slope") if k in self.kind}
        return product("down", gate(product("gate", h), product("up", h), **rules))

    def run(self, x):
        h = self.norm("norm", x)
        y = self.f(h, x)
        if not self.kind.get("normed_after"):
            return (h if self.kind.get("keeps_norm") else x) + y * F32(self.kind["gain"])
        x = x + self.norm("after", y)
        return x * self.tensors.values("rescale") if self.kind.get("rescaled") else x


class Mlp(Block):
    def f(self, h, _):
        product = functools.partial(self.product, biased=self.kind["bias"])
        if self.kind.get("activation") == "gelu":
            return product("down", gelu(product("up", h)))
        return self.gated_mlp(product, h)


class Attention(Block):
    def heads(self, role, h, sin, cos):
        """As [head][position][element]."""
        kind, n = self.kind, len(h)
        y = self.product(role, h, kind["qkv_bias"]).reshape(n, -1, kind["head_dim"])
        if role != "v":
            y = self.norm(f"{role}_norm", y) if kind["qk_norm"] else y
            a, b, rest = np.split(y, [cos.shape[-1], 2 * cos.shape[-1]], -1)
            y = np.concatenate([fma(a, cos, -(b * sin)), fma(b, cos, a * sin), rest], -1)
        elif kind.get("v_norm"):
            y = self.unweighted(y)
        if role == "q" and "growth_span" in kind:
            factors = [kind["growth"] * log64(p // kind["growth_span"] + 1) + 1 for p in range(n)]
            y = y * np.array(factors, F32)[:, None, None]
        y = self.saturated(y).swapaxes(0, 1)
        if role == "q":
            return y
        return bf16(y) if self.is_tensor else y.astype(np.float16).astype(F32)

    def scale(self, unit):
        given = self.kind["scale"]
        return F32(unit * given if given else unit / math.sqrt(self.kind["head_dim"]))

    def weigh(self, s, m):
        if self.is_tensor:
            return exp2c((s - m) * self.scale(LOG2E))
        return exp((s - m) * self.scale(1))

    def attend(self, q, k, v, sink):
        n = len(q)
        back = np.arange(n)[:, None] - np.arange(n)
        seen = (back >= 0) & (back < (self.kind["window"] or n)) | self.kind.get("both_ways", False)
        scores = np.where(seen, chain(self.profile, q, k, F32(0)), F32(-np.inf))
        empty = np.full((n, 1), -(2.0**100), F32), np.zeros((n, 1), F32), np.zeros_like(q)
        total_m, total_sum, total_out = empty
        for segment in range(0, n, 256):
            m, weight, out = empty
            for page in (slice(j, j + 64) for j in range(segment, min(segment + 256, n), 64)):
                peak = np.maximum(m, scores[:, page].max(-1, keepdims=True))
                f, w, m = self.weigh(m, peak), self.weigh(scores[:, page], peak), peak
                out = chain(self.profile, w, v[page].T, out * f)
                if self.is_tensor:
                    weight = chain(self.profile, w, np.ones_like(w[:1]), weight * f)
                else:
                    weight = fma(
                        weight, f, tree(np.pad(w, ((0, 0), (0, 64 - w.shape[1]))))[:, None]
                    )
            peak = np.maximum(total_m, m)
            a, b, total_m = self.weigh(total_m, peak), self.weigh(m, peak), peak
            total_sum, total_out = fma(weight, b, total_sum * a), fma(out, b, total_out * a)
        if sink is not None:
            total_sum = total_sum + exp(fma(-total_m, self.scale(1), sink))
        return fma(total_out, F32(1) / total_sum, 0)

    def f(self, h, _):
        kind = self.kind
        turns = rotations(kind["rope"], kind["head_dim"] - kind.get("unturned", 0), len(h))
        q, k, v = (self.heads(role, h, *turns[:, :, None]) for role in "qkv")
        k, v = (each.repeat(kind["heads"] // kind["kv_heads"], 0) for each in (k, v))
        sinks = self.tensors.values("sinks") if kind.get("sinks") else [None] * len(q)
        out = np.hstack([self.attend(*head) for head in zip(q, k, v, sinks, strict=True)])
        if kind.get("gated"):
            out = sigma(self.product("g", h, kind["qkv_bias"]), out)
        return self.product("o", out, kind["out_bias"])


class DeltaNet(Block):
    def f(self, h, _):
        u, z, a, b = (self.product(role, h) for role in ("qkv", "z", "a", "b"))
        heads, key_heads, dim = (self.kind[k] for k in ("value_heads", "key_heads", "key_dim"))
        n, u, c = len(h), np.pad(self.saturated(u), ((3, 0), (0, 0))), F32(0)
        for j in range(4):
            c = fma(self.tensors.values("taps")[:, 0, j], u[j : j + n], c)
        q, k, v = np.split(self.saturated(sigma(c, c)), [key_heads * dim, 2 * key_heads * dim], 1)
        q, k = (x.reshape(n, key_heads, 1, dim).repeat(heads // key_heads, 1) for x in (q, k))
        q, k = (x * (F32(1) / np.sqrt(lane_sum(x, x, 32) + F32(1e-6)))[..., None] for x in (q, k))
        q, v = q * F32(1 / math.sqrt(dim)), v.reshape(n, heads, self.kind["value_dim"])
        s = self.saturated(a + self.tensors.values("step_bias"))
        softplus = np.where(s > 20, s, np.vectorize(log64)(1 + exp(s).astype(F64)).astype(F32))
        alpha = exp(-exp(self.tensors.values("log_decay")) * softplus)
        beta = sigma(self.saturated(b), F32(1))
        columns, o = np.zeros((*v.shape[1:], dim), F32), np.empty_like(v)
        for t in range(n):
            columns = columns * alpha[t, :, None, None]
            d = (v[t] - lane_sum(k[t], columns, 8)) * beta[t, :, None]
            columns = fma(k[t], d[..., None], columns)
            o[t] = lane_sum(q[t], columns, 8)
        normed = self.unweighted(o) * self.tensors.values("heads_norm")
        return self.product("out", gate(z, normed.reshape(z.shape)))


class Experts(Block):
    def expert_product(self, number, role, x):
        return self.apply(self.tensors.expert(number, role, x.shape[1], self.kind.get("bias")), x)

    def logits(self, h, x):
        gain, biased = self.kind.get("router_gain"), self.kind.get("bias")
        if gain:
            return self.product("router", self.norm("router_norm", x), biased) * F32(gain)
        shared = [self.product("shared_router", h)] if self.kind["shared_width"] else []
        return np.hstack([self.product("router", h, biased), *shared])

    def f(self, h, x):
        kind, raw = self.kind, self.logits(h, x)
        logits, shared = np.split(self.clamped(raw), [kind["count"]], 1)
        chosen = np.argsort(np.argsort(-logits, kind="stable")) < kind["chosen"]
        w = exp(logits - logits.max(-1, keepdims=True))
        total = functools.reduce(np.add, (w * chosen if kind["renormalise"] else w).T, F32(0))
        weights = w / total[:, None]
        if kind.get("expert_gains"):
            weights = weights * self.tensors.values("gains")
        weights[np.isnan(raw).any(-1)] = np.nan
        y = np.zeros_like(h)
        for number, rows in enumerate(chosen.T):
            result = self.gated_mlp(functools.partial(self.expert_product, number), h[rows])
            y[rows] = fma(weights[rows, number, None], result, y[rows])
        if kind["shared_width"]:
            return fma(sigma(shared, F32(1)), self.gated_mlp(self.product, h), y)
        if "beside_width" in kind:
            beside = self.gated_mlp(self.product, self.norm("beside_norm", x))
            return self.norm("routed_after", y) + self.norm("beside_after", beside)
        return y


BLOCKS = {"attention": Attention, "mlp": Mlp, "delta_net": DeltaNet, "experts": Experts}


class Forward:
    """A sequence that has been through all the blocks."""

    def __init__(self, architecture, files, profile, tokens, second_part=math.inf):
        blocks, head = architecture["blocks"], architecture["head"]
        self.flagged, self.hidden = np.zeros(len(tokens), bool), architecture["hidden"]
        self.head = Block(profile, head, Tensors(files, len(blocks), head), self.flagged)
        x = self.rows("embedding", tokens) * F32(architecture["embedding_gain"])
        added, positions = architecture.get("added", {}), np.arange(len(tokens))
        if added.get("parts"):
            x = x + self.rows("parts", 1 * (positions >= second_part))
        if added.get("positions"):
            x = x + self.rows("positions", added["first_position"] + positions)
        for number, kind in enumerate(architecture["kinds"][i] for i in blocks):
            tensors = Tensors(files, number, kind)
            x = BLOCKS[kind["type"]](profile, kind, tensors, self.flagged).run(x)
        self.h = self.head.norm("norm", x)

    def rows(self, table, indices):
        return self.head.rounded(self.head.tensors.projection(table, self.hidden).w[indices])

    def logits(self, first):
        """Of the positions from `first`."""
        kind = self.head.kind
        y = self.head.product("embedding" if kind["tied"] else "head", self.h[first:])
        y = y * F32(kind["gain"])
        return F32(kind["cap"]) * tanh(y / F32(kind["cap"])) if "cap" in kind else y

    def pooled(self, skipped=0, dimensions=0, normalise=False, **_):
        """Its values, or None if it fails."""
        head, kind = self.head, self.head.kind
        v = self.h[0 if kind["pooling"] == "first" else -1]
        if kind["pooling"] == "mean":
            v = functools.reduce(np.add, self.h[skipped:]) / F32(len(self.h) - skipped)
        if kind["type"] == "score":
            v = tanh(head.product("pooler", v[None], kind["bias"]))[0] if kind["pooler"] else v
            checked = head.product("score", v[None], kind["bias"])[0]
            values = sigma(checked, F32(1)) if normalise else checked
        else:
            checked = values = v[: dimensions or None]
            if normalise:
                checked = np.sqrt(lane_sum(values, values, 32))
                values = values / np.maximum(checked, F32(1e-12))
        return None if self.flagged.any() or not np.isfinite(checked).all() else values + F32(0)
