"""Where docs/spec/jobs.md says that a job's weights are: their names, their codes, and adapters."""

import json
import math
import re
from typing import NamedTuple

import numpy as np

from tests.kernels_invariant.specification import F32
from tools.tiny_models import tensor_files

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], F32)
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def e4m3(code):
    e, m = (code >> 3 & 15).astype(int), (code & 7).astype(int)
    magnitude = np.where(e, np.ldexp(8.0 + m, e - 10), np.ldexp(1.0 * m, -9))
    return np.where(code & 128, -magnitude, magnitude).astype(F32)


def widen(tensor):
    kind, array = tensor
    if kind == "BF16":
        return (array.astype(np.uint32) << 16).view(F32)
    if kind in ("U8", "F8_E8M0"):
        return np.ldexp(1.0, array.astype(int) - 127).astype(F32)
    return e4m3(array) if kind == "F8_E4M3" else array.astype(F32)


def unpack(words, bits, count, awq=False):
    """The first `count` fields of each row."""
    fields = words.astype(np.int64)[..., None] >> np.arange(0, 8 * words.itemsize, bits)
    fields = fields[..., np.argsort(AWQ_ORDER)] if awq else fields
    return (fields % 2**bits).reshape(len(words), -1)[:, :count]


def settings_named(config, *keys):
    """Their values, at any depth."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from settings_named(value, *keys)
        elif key in keys and value is not None:
            yield value


def qzeros(words, bits, outputs, awq, config):
    zeros = unpack(words, bits, outputs, awq).T
    method = next(settings_named(config, "packing_format"), None)
    method = method or next(settings_named(config, "checkpoint_format"), None)
    method = method or next(settings_named(config, "quant_method"))
    if method not in ("gptq", "auto_round:auto_gptq", "auto_round:gptq"):
        return zeros
    if any(settings_named(config, "sym")) and (zeros == 2 ** (bits - 1)).all():
        return zeros
    return (zeros + 1) % 2**bits


def codes_of(module, inputs, config):
    """And the grid of their zeros, or their one zero."""
    if "qweight" in module:
        words, outputs = module["qweight"][1], module["scales"][1].shape[1]
        awq, bits = len(words) == inputs, 8 if len(words) == math.ceil(inputs / 4) else 4
        codes = unpack(words, 4, outputs, awq).T if awq else unpack(words.T, bits, inputs)
        return codes, qzeros(module["qzeros"][1], bits, outputs, awq, config)
    kind, array = module.get("weight") or module["weight_packed"]
    if kind == "F8_E4M3":
        return e4m3(array), 0
    if kind == "U8":
        pairs = unpack(array, 4, inputs)
        return np.where(pairs & 8, -E2M1[pairs & 7], E2M1[pairs & 7]), 0
    bits = 8 if kind == "I8" or array.shape[1] == math.ceil(inputs / 4) else 4
    codes = array.astype(int) + 128 if kind == "I8" else unpack(array, bits, inputs)
    kind, zeros = module.get("weight_zero_point", ("I8", np.zeros(())))
    if kind == "I32":
        return codes, unpack(zeros.T, bits, len(codes)).T
    return codes, zeros.astype(int) + 2 ** (bits - 1)


def scales_of(module):
    if "scales" in module:
        return widen(module["scales"]).T
    scales = widen(module.get("weight_scale") or module["weight_scale_inv"])
    if "weight_global_scale" in module:
        scales = scales / widen(module["weight_global_scale"])
    if "weight_scale_2" in module:
        scales = scales * widen(module["weight_scale_2"])
    return np.reshape(scales, (len(scales) if scales.ndim else 1, -1))


def matrix_of(module, inputs, config):
    """`module` has its tensors by the ends of their names."""
    if module.get("weight", [None])[0] in ("BF16", "F16", "F32"):
        return widen(module["weight"])
    (codes, zeros), scales = codes_of(module, inputs, config), scales_of(module)
    blocks = [*settings_named(config, "weight_block_size", "block_structure")]
    blocks += [(1, size) for size in settings_named(config, "group_size")]
    blocks += [(128, 128), (1, 32), (1, 16)]  # of methods that need not say
    bands, groups = (
        np.arange(n) // next((s for s in sides if math.ceil(n / s) == count), n // count)
        for n, count, sides in zip(codes.shape, scales.shape, np.transpose(blocks), strict=True)
    )
    groups = module.get("g_idx", module.get("weight_g_idx", (None, groups)))[1]
    place = np.ix_(bands, groups)
    zeros = np.reshape(zeros, scales.shape)[place] if np.ndim(zeros) else zeros
    return (codes - zeros).astype(F32) * scales[place]


def projections(prefix, *names):
    return {name: f"{prefix}{name}_proj" for name in names}


MLP = ("gate", "up", "down")
DENSE = projections("mlp.", *MLP)
# By the type of a block, or of the head, and then by what arithmetic.md calls the tensor.
NAMES = {
    "attention": projections("self_attn.", *"qkvo")
    | {name: f"self_attn.{name}" for name in ("q_norm", "k_norm", "sinks")}
    | {"norm": "input_layernorm", "g": "self_attn.q_proj"},
    "mlp": DENSE | {"norm": "post_attention_layernorm"},
    "delta_net": {name: f"linear_attn.in_proj_{name}" for name in ("qkv", "z", "a", "b")}
    | {"norm": "input_layernorm", "taps": "linear_attn.conv1d", "out": "linear_attn.out_proj"}
    | {"log_decay": "linear_attn.A_log", "step_bias": "linear_attn.dt_bias"}
    | {"heads_norm": "linear_attn.norm"},
    "experts": projections("mlp.shared_expert.", *MLP)
    | {"norm": "post_attention_layernorm", "router": "mlp.gate", "experts": "mlp.experts"}
    | {"shared_router": "mlp.shared_expert_gate"},
    "head": {"embedding": "model.embed_tokens", "norm": "model.norm"}
    | {"head": "lm_head", "score": "score"},
}
GEMMA_MLP = {"norm": "pre_feedforward_layernorm", "after": "post_feedforward_layernorm"}
GEMMA_MLP |= {"rescale": "layer_scalar"}
ENCODER = {
    "attention": {name[0]: f"attention.self.{name}" for name in ("query", "key", "value")}
    | {"o": "attention.output.dense"},
    "mlp": {
        "norm": "attention.output.LayerNorm",
        "up": "intermediate.dense",
        "down": "output.dense",
    },
    "head": {"embedding": "model.embeddings.word_embeddings"}
    | {"parts": "model.embeddings.token_type_embeddings"}
    | {"positions": "model.embeddings.position_embeddings"}
    | {"pooler": "classifier.dense", "score": "classifier.out_proj"},
}
OTHER_NAMES = {
    "phi3": {
        "attention": dict.fromkeys("qkv", "self_attn.qkv_proj"),
        "mlp": dict.fromkeys(["gate", "up"], "mlp.gate_up_proj"),
    },
    "gpt_oss": {"experts": {"router": "mlp.router"}},
    "gemma": {
        "attention": {"after": "post_attention_layernorm"},
        "mlp": GEMMA_MLP,
        "experts": DENSE
        | GEMMA_MLP
        | {"norm": "pre_feedforward_layernorm_2", "routed_after": "post_feedforward_layernorm_2"}
        | {"beside_norm": GEMMA_MLP["norm"], "beside_after": "post_feedforward_layernorm_1"}
        | {"router_norm": "router.scale", "router": "router.proj", "experts": "experts"}
        | {"gains": "router.per_expert_scale"},
    },
    "bert": ENCODER
    | {"head": ENCODER["head"] | {"pooler": "model.pooler.dense", "score": "classifier"}},
    "roberta": ENCODER,
}


class Projection(NamedTuple):
    w: np.ndarray
    bias: np.ndarray | None = None
    adapter: tuple | None = None  # A, B and s


class Files:
    def __init__(self, folder, adapter=None):
        self.folder, self.config = folder, json.loads((folder / "config.json").read_text())
        self.family = re.sub(r"^xlm-|(?<=gemma).*", "", self.config["model_type"])
        self.is_encoder = self.family in ("bert", "roberta")
        self.stored = {}
        for path in folder.glob("*.safetensors"):
            self.stored |= tensor_files.read(path)
        roots = ["model.language_model.", "model.", "language_model.model.", f"{self.family}.", ""]
        self.root = next(root for root in roots if self.under(root))
        self.factors = tensor_files.read(adapter / "adapter_model.safetensors") if adapter else {}
        self.lora = json.loads((adapter / "adapter_config.json").read_text()) if adapter else {}

    def under(self, start):
        return {k.removeprefix(start): v for k, v in self.stored.items() if k.startswith(start)}

    def adapter(self, layers_on, rows):
        for root in ("model.", "model.language_model.", "language_model.model."):
            name = root + layers_on
            a, b = (self.factors.get(f"base_model.model.{name}.lora_{x}.weight") for x in "AB")
            if a:
                patterns = self.lora.get("alpha_pattern", {}).items()
                alphas = (v for key, v in patterns if re.fullmatch(rf"(.*\.)?({key})", name))
                alpha, rank = next(alphas, self.lora.get("lora_alpha", 8)), len(a[1])
                scale = alpha / (math.sqrt(rank) if self.lora.get("use_rslora") else rank)
                return widen(a), widen(b)[rows], F32(scale)
        return None


class Tensors:
    """Those of the block of that number, or with `kind` a head's, of the model's two ends."""

    def __init__(self, files, number, kind):
        self.files, self.kind, self.layer = files, kind, number // 2
        part = kind["type"] if kind["type"] in NAMES else "head"
        self.names = NAMES[part] | OTHER_NAMES.get(files.family, {}).get(part, {})
        self.is_head = part == "head"
        if kind.get("values_from_keys"):
            self.names["v"] = self.names["k"]
        if files.is_encoder and part != "mlp":
            earlier = f"encoder.layer.{self.layer - 1}.output" if self.layer else "embeddings"
            self.names["norm"] = f"model.{earlier}.LayerNorm"
        if files.family == "mixtral" and any("block_sparse_moe" in k for k in files.stored):
            self.names |= {"router": "block_sparse_moe.gate", "experts": "block_sparse_moe.experts"}

    def name_of(self, role):
        name, files = self.names[role], self.files
        if name.startswith("model."):
            return files.root + name.removeprefix("model.")
        if self.is_head:
            return f"language_model.{name}" if files.under(f"language_model.{name}.") else name
        layers = "encoder.layer" if files.is_encoder else "layers"
        return f"{files.root}{layers}.{self.layer}.{name}"

    def values(self, role, bias=False):
        endings = [".bias", ".beta"] if bias else ["", ".weight", ".gamma"]
        found = (self.files.stored.get(self.name_of(role) + ending) for ending in endings)
        return widen(next(filter(None, found)))

    def rows_of(self, role):
        """Among those of its module."""
        kind = self.kind
        if kind.get("gated") and role in ("q", "g"):
            rows = np.arange(2 * kind["heads"] * kind["head_dim"]).reshape(kind["heads"], 2, -1)
            return rows[:, int(role == "g")].ravel()
        if self.files.family == "phi3" and role in ("gate", "up"):
            return np.arange(kind["width"]) + kind["width"] * (role == "up")
        if self.files.family == "phi3" and role in ("q", "k", "v"):
            ends = np.cumsum([0, kind["heads"], *[kind["kv_heads"]] * 2]) * kind["head_dim"]
            return np.arange(*ends["qkv".index(role) :][:2])
        return slice(None)

    def projection(self, role, inputs, biased=False):
        name, rows, files = self.name_of(role), self.rows_of(role), self.files
        return Projection(
            matrix_of(files.under(f"{name}."), inputs, files.config)[rows],
            self.values(role, bias=True)[rows] if biased else None,
            files.adapter(name.removeprefix(files.root), rows),
        )

    def expert(self, number, role, inputs, biased):
        files, at = self.files, self.name_of("experts")
        old = {"gate": "w1", "up": "w3", "down": "w2"}[role]
        for name in (f"{at}.{number}.{role}_proj.", f"{at}.{number}.{old}."):
            if module := files.under(name) or files.under(name.replace("experts", "moe.experts")):
                bias = widen(module["bias"]) if biased else None
                return Projection(matrix_of(module, inputs, files.config), bias)
        fused = files.under(f"{at}.down_proj" if role == "down" else f"{at}.gate_up_proj")
        own = {f"weight{end}": (kind, array[number]) for end, (kind, array) in fused.items()}
        if "weight_blocks" in own:
            pairs = own["weight_blocks"][1]
            own["weight_packed"] = "U8", pairs.reshape(len(pairs), -1)
            own["weight_scale"] = own["weight_scales"]
        w = matrix_of(own, inputs, files.config)
        if files.family != "gpt_oss":
            return Projection(w if role == "down" else np.split(w, 2)[role == "up"])
        rows = slice(None) if role == "down" else slice(role == "up", None, 2)
        bias = widen(own["weight_bias"])[rows] if biased else None
        return Projection((w.T if "weight" in own else w)[rows], bias)
