"""A decoder's tensors, and their seeded values."""

import hashlib
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .files import Floats, Json


def noise(label: str, shape: tuple[int, ...], deviation: float) -> Floats:
    """Uniform values with this standard deviation: SplitMix64, started from the label."""
    start = np.uint64(int.from_bytes(hashlib.sha256(label.encode()).digest()[:8], "little"))
    z = start + np.arange(math.prod(shape), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    whole: Floats = (z >> np.uint64(40)).astype(np.float32) - np.float32(2**23)
    whole *= np.float32(deviation * math.sqrt(3) / 2**23)
    return whole.reshape(shape)


class Plan(NamedTuple):
    """A tensor whose values lie evenly around a centre."""

    name: str
    shape: tuple[int, ...]
    deviation: float
    centre: float = 0

    def values(self, seed: int) -> Floats:
        label = self.name.removesuffix(".weight").replace(".bias", " bias")
        spread = noise(f"{seed} {label}", self.shape, self.deviation)
        return np.float32(self.centre) + spread if self.centre else spread


def linear(name: str, rows: int, columns: int, gain: float, bias: bool = False) -> Iterator[Plan]:
    yield Plan(f"{name}.weight", (rows, columns), gain / math.sqrt(columns))
    if bias:
        yield Plan(f"{name}.bias", (rows,), 0.2 * gain)


def is_hybrid(config: Json) -> bool:
    return "linear_num_key_heads" in config


def norm(config: Json, name: str, n: int, gain: float = 1) -> Plan:
    return Plan(f"{name}.weight", (n,), 0.2, gain - is_hybrid(config))


def is_gemma(config: Json) -> bool:
    return bool(config["model_type"].startswith("gemma"))


def gemma_norm(config: Json, name: str, n: int, gain: float = 1) -> Plan:
    return Plan(f"{name}.weight", (n,), 0.2 * gain, gain - (config["model_type"] == "gemma3_text"))


def attention(config: Json, at: str, gain: float) -> Iterator[Plan]:
    kind, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    q, kv = heads * head_dim, config.get("num_key_value_heads", heads) * head_dim
    out_bias = config.get("attention_bias", False)
    qkv_bias = out_bias or kind == "qwen2"
    # These have smaller queries, since their YaRN scales the scores up.
    q_gain = 1 if kind in ("qwen2", "gpt_oss") else 1.4
    yield from linear(f"{at}.q_proj", q << is_hybrid(config), hidden, q_gain, qkv_bias)
    yield from linear(f"{at}.k_proj", kv, hidden, 1.3, qkv_bias)
    yield from linear(f"{at}.v_proj", kv, hidden, 1, qkv_bias)
    yield from linear(f"{at}.o_proj", hidden, q, gain, out_bias)
    if kind.startswith("qwen3"):
        yield norm(config, f"{at}.q_norm", head_dim, 1.4)
        yield norm(config, f"{at}.k_norm", head_dim, 1.3)
    if kind == "gpt_oss":  # about as heavy as all of a window's keys
        yield Plan(f"{at}.sinks", (heads,), 1, 5)


def delta_net(config: Json, at: str, gain: float) -> Iterator[Plan]:
    """A_log lies in (-7, 1), so some heads forget in a token and some in a thousand."""
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    for name, rows in [("qkv", channels), ("z", values), ("a", heads), ("b", heads)]:
        yield from linear(f"{at}.in_proj_{name}", rows, hidden, 1)
    yield Plan(f"{at}.conv1d.weight", (channels, 1, 4), 0.5)
    yield Plan(f"{at}.A_log", (heads,), 4 / math.sqrt(3), -3)
    yield Plan(f"{at}.dt_bias", (heads,), 0.5)
    yield Plan(f"{at}.norm.weight", (config["linear_value_head_dim"],), 0.2, 1)
    yield from linear(f"{at}.out_proj", hidden, values, gain)


def mlp(config: Json, at: str, width: int) -> Iterator[Plan]:
    hidden, bias = config["hidden_size"], config.get("mlp_bias", False)
    bias |= config["model_type"] == "gpt_oss"
    yield from linear(f"{at}.gate_proj", width, hidden, 1, bias)
    yield from linear(f"{at}.up_proj", width, hidden, 1, bias)
    yield from linear(f"{at}.down_proj", hidden, width, 4, bias)


def expert_count(config: Json) -> int:
    return int(config.get("num_experts") or config.get("num_local_experts") or 0)


def experts(config: Json, at: str) -> Iterator[Plan]:
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    biased = config["model_type"] == "gpt_oss"
    router = "router" if biased else "gate"
    yield from linear(f"{at}.{router}", expert_count(config), config["hidden_size"], 1, biased)
    for expert in range(expert_count(config)):
        yield from mlp(config, f"{at}.experts.{expert}", width)
    if shared := config.get("shared_expert_intermediate_size"):
        yield from mlp(config, f"{at}.shared_expert", shared)
        yield from linear(f"{at}.shared_expert_gate", 1, config["hidden_size"], 1)


def gemma_attention(config: Json, at: str, layer: int) -> Iterator[Plan]:
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head_dim, kv_heads, has_values = config["head_dim"], config["num_key_value_heads"], True
    if "global_head_dim" in config and config["layer_types"][layer] == "full_attention":
        head_dim, has_values = config["global_head_dim"], not config["attention_k_eq_v"]
        kv_heads = kv_heads if has_values else config["num_global_key_value_heads"]
    bias = config.get("attention_bias", False)
    yield from linear(f"{at}.q_proj", heads * head_dim, hidden, 1, bias)
    yield from linear(f"{at}.k_proj", kv_heads * head_dim, hidden, 1, bias)
    if has_values:
        yield from linear(f"{at}.v_proj", kv_heads * head_dim, hidden, 1, bias)
    yield from linear(f"{at}.o_proj", hidden, heads * head_dim, 1, bias)
    scale = math.sqrt(config.get("query_pre_attn_scalar", 1) / head_dim)
    yield gemma_norm(config, f"{at}.q_norm", head_dim, 1.3 * scale)
    yield gemma_norm(config, f"{at}.k_norm", head_dim, 1.3)


def gemma_experts(config: Json, at: str) -> Iterator[Plan]:
    hidden, count = config["hidden_size"], config["num_experts"]
    yield Plan(f"{at}.router.scale", (hidden,), 0.2 * math.sqrt(hidden), math.sqrt(hidden))
    yield from linear(f"{at}.router.proj", count, hidden, 1)
    yield Plan(f"{at}.router.per_expert_scale", (count,), 0.3, 1)
    for expert in range(count):
        yield from mlp(config, f"{at}.experts.{expert}", config["moe_intermediate_size"])
    yield gemma_norm(config, f"{at}.pre_feedforward_layernorm_2", hidden)
    yield gemma_norm(config, f"{at}.post_feedforward_layernorm_1", hidden)
    yield gemma_norm(config, f"{at}.post_feedforward_layernorm_2", hidden)


def gemma_layer(config: Json, at: str, layer: int) -> Iterator[Plan]:
    """The norms that end its blocks set their gains."""
    hidden = config["hidden_size"]
    yield gemma_norm(config, f"{at}.input_layernorm", hidden)
    yield from gemma_attention(config, f"{at}.self_attn", layer)
    yield gemma_norm(config, f"{at}.post_attention_layernorm", hidden, 1 if layer else 0.125)
    yield gemma_norm(config, f"{at}.pre_feedforward_layernorm", hidden)
    yield from mlp(config, f"{at}.mlp", config["intermediate_size"])
    if config.get("enable_moe_block"):
        yield from gemma_experts(config, at)
    yield gemma_norm(config, f"{at}.post_feedforward_layernorm", hidden, 2)
    if config["model_type"] != "gemma3_text":
        yield Plan(f"{at}.layer_scalar", (1,), 0.05, 0.75)


def gemma_plans(config: Json) -> Iterator[Plan]:
    """The embedding is multiplied by the root of its width. So it is small here, and the last
    norm makes up for that."""
    yield from linear("model.embed_tokens", config["vocab_size"], config["hidden_size"], 0.25)
    for layer in range(config["num_hidden_layers"]):
        yield from gemma_layer(config, f"model.layers.{layer}", layer)
    yield gemma_norm(config, "model.norm", config["hidden_size"], 8)


def is_recurrent(config: Json, layer: int) -> bool:
    if "layer_types" in config:
        return bool(config["layer_types"][layer] == "linear_attention")
    return is_hybrid(config) and (layer + 1) % config["full_attention_interval"] != 0


def layer_plans(config: Json, at: str, layer: int) -> Iterator[Plan]:
    hidden, gain = config["hidden_size"], 2 if layer else 0.5
    yield norm(config, f"{at}.input_layernorm", hidden)
    if is_recurrent(config, layer):
        yield from delta_net(config, f"{at}.linear_attn", gain)
    else:
        yield from attention(config, f"{at}.self_attn", gain)
    yield norm(config, f"{at}.post_attention_layernorm", hidden)
    if expert_count(config) and layer not in config.get("mlp_only_layers", []):
        yield from experts(config, f"{at}.mlp")
    else:
        yield from mlp(config, f"{at}.mlp", config["intermediate_size"])


def plans(config: Json) -> Iterator[Plan]:
    """Attention scores and logits get a deviation of about 2, and each sum to the residual
    counts. So an answer depends on every earlier token and on its position. The layers far
    outweigh the embedding, or a tied model would keep repeating its last token."""
    text = config.get("text_config", config)
    if is_gemma(text):
        yield from gemma_plans(text)
        return
    yield from linear("model.embed_tokens", text["vocab_size"], text["hidden_size"], 2)
    for layer in range(text["num_hidden_layers"]):
        yield from layer_plans(text, f"model.layers.{layer}", layer)
    yield norm(text, "model.norm", text["hidden_size"])
    if not text.get("tie_word_embeddings"):
        yield from linear("lm_head", text["vocab_size"], text["hidden_size"], 2)


def stored_name(config: Json, name: str, fused: bool = False) -> str:
    """Tensors that get one name are stored as one."""
    if fused:
        name = re.sub(r"experts\.\d+\.(gate|up)_proj.bias", "experts.gate_up_proj_bias", name)
        name = re.sub(r"experts\.\d+\.down_proj.bias", "experts.down_proj_bias", name)
        name = re.sub(r"experts\.\d+\.(gate|up)_proj.weight", "experts.gate_up_proj", name)
        name = re.sub(r"experts\.\d+\.down_proj.weight", "experts.down_proj", name)
    elif config["model_type"] == "mixtral":
        name = name.replace(".mlp.", ".block_sparse_moe.").replace("gate_proj", "w1")
        name = name.replace("down_proj", "w2").replace("up_proj", "w3")
    if config["model_type"] == "phi3":
        name = re.sub(r"\b(gate|up)_proj", "gate_up_proj", re.sub(r"[qkv]_proj", "qkv_proj", name))
    if config["model_type"] in ("gemma3", "mistral3"):
        return f"language_model.{name}"
    return name.replace("model.", "model.language_model.") if "text_config" in config else name


def weave(name: str, values: Floats, count: int) -> Floats:
    """gpt-oss's experts, from their rows in order: gate and up take turns, and a matrix has a
    column for each output."""
    halves = values.reshape(count, 1 + ("gate_up" in name), -1, *values.shape[1:])
    woven = halves.swapaxes(1, 2).reshape(count, -1, *values.shape[1:])
    return np.ascontiguousarray(woven.swapaxes(1, -1))


def tensors(config: Json, seed: int, fused: bool | None = None) -> Iterator[tuple[str, Floats]]:
    """As the family stores them, unless `fused` says how to store experts."""
    kind, count = config["model_type"], expert_count(config.get("text_config", config))
    fused = kind.startswith(("qwen3_5", "gemma4", "gpt_oss")) if fused is None else fused
    parts: dict[str, list[Floats]] = {}
    for plan in plans(config):
        parts.setdefault(stored_name(config, plan.name, fused), []).append(plan.values(seed))
    for name, rows in parts.items():
        values = np.concatenate(rows)
        if kind == "gpt_oss" and name.endswith(("_proj", "_proj_bias")):
            values = weave(name, values, count)
        elif name.endswith("_proj"):
            values = values.reshape(count, -1, values.shape[1])
        yield name, values
