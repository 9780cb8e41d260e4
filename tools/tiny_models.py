"""Writes tiny Hugging Face model folders with seeded weights, one for each family of models.

    python tools/tiny_models.py FOLDER [FAMILY]

The weights come from an integer hash and correctly rounded operations alone, so a folder's bytes
are the same on every machine and with every numpy. References and goldens depend on that.
"""

import argparse
import hashlib
import json
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Floats = NDArray[np.float32]

TOKENIZER_SIZE = 500
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]  # added, but not special
END_OF_TEXT, START_OF_TURN, END_OF_TURN = range(3)

# Every prefix of each becomes a token, until the vocabulary is full. Some prefixes end inside a
# character, and some tokens cross JSON's punctuation, as in real vocabularies.
WORDS = (
    '\n\n|    |":|",|{"|"}| "|é|日本|😀|user|assistant|system|true|false|null|name|arguments|Hello'
    "| the| of| and| to| in| is| that| for| it| with| as| was| on| be| at| by| this| have| from"
    "| or| one| not| what| all| we| when| you| can| there| use| each| which| how| will| up| about"
    "| many| then| some| make| like| time| look| two| more| write| go| see| number| way| could"
    "| people| water| call| find| long| down| day| get| come| part| over| new| sound| take| only"
    "| little| work| know| place| year| live| back| give| most| very| after| thing| just| good"
).split("|")

CHAT_TEMPLATE = r"""{%- if tools %}
    {{- '<|im_start|>system\nTools:\n' }}
    {%- for tool in tools %}
        {{- tool | tojson ~ '\n' }}
    {%- endfor %}
    {{- 'Call one like this:\n<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>' }}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' ~ (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\n{"name": ' ~ call.function.name | tojson }}
        {{- ', "arguments": ' ~ call.function.arguments | tojson ~ '}\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is defined %}
        {{- '<think>\n' if enable_thinking else '<think>\n\n</think>\n\n' }}
    {%- endif %}
{%- endif %}
"""

# As Qwen3.6's: it reasons unless told not to, forgets earlier turns' reasoning, and calls in XML.
XML_TEMPLATE = r"""{%- if tools %}
    {{- '<|im_start|>system\nTools:\n' }}
    {%- for tool in tools %}
        {{- tool | tojson ~ '\n' }}
    {%- endfor %}
    {{- 'Call one like this:\n<tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n' }}
    {{- '</parameter>\n</function>\n</tool_call><|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' ~ message.role ~ '\n' }}
    {%- set asked_since = messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}
    {%- if message.role == 'assistant' and (preserve_thinking or not asked_since) %}
        {{- '<think>\n' ~ (message.reasoning_content or '') | trim ~ '\n</think>\n\n' }}
    {%- endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '\n' if not loop.first else '\n\n' if message.content else '' }}
        {{- '<tool_call>\n<function=' ~ call.function.name ~ '>\n' }}
        {%- for key, value in call.function.arguments | items %}
            {{- '<parameter=' ~ key ~ '>\n' ~ (value if value is string else value | tojson) }}
            {{- '\n</parameter>\n' }}
        {%- endfor %}
        {{- '</function>\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' }}
    {{- '\n</think>\n\n' if enable_thinking is false else '' }}
{%- endif %}
"""


@dataclass(frozen=True)
class Family:
    architecture: str
    dtype: str
    settings: Json
    shards: int = 1
    template_file: bool = False
    outer: bool = False  # laid out as a model with a vision tower, whose template is XML_TEMPLATE

    @property
    def model_type(self) -> str:
        return self.architecture.lower().replace("moe", "_moe")


COMMON: Json = {
    "hidden_act": "silu",
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "vocab_size": TOKENIZER_SIZE,
    "bos_token_id": START_OF_TURN,
    "eos_token_id": END_OF_TURN,
}

FAMILIES = {
    "default": Family(
        "Llama",
        "bfloat16",
        {"num_key_value_heads": 1, "rope_theta": 100000, "tie_word_embeddings": True},
    ),
    "llama2": Family(
        "Llama",
        "float16",
        {
            "num_attention_heads": 4,
            "intermediate_size": 344,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
        shards=3,
    ),
    "llama3": Family(
        "Llama",
        "bfloat16",
        {
            "hidden_size": 256,
            "num_attention_heads": 4,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "rope_theta": 500000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 256,
            },
        },
    ),
    "llama_biased": Family(
        "Llama",
        "float32",
        {
            "hidden_size": 72,
            "intermediate_size": 530,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "attention_bias": True,
            "mlp_bias": True,
        },
    ),
    "mistral": Family(
        "Mistral",
        "bfloat16",
        {
            "hidden_size": 192,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "sliding_window": 100,
        },
        shards=2,
    ),
    "qwen2": Family(
        "Qwen2",
        "bfloat16",
        {
            "hidden_size": 256,
            "intermediate_size": 576,
            "num_hidden_layers": 3,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "vocab_size": 544,
            "rms_norm_eps": 1e-6,
            "use_sliding_window": True,
            "sliding_window": 300,
            "max_window_layers": 1,
            "rope_theta": 1000000.0,
            "rope_scaling": {
                "type": "yarn",
                "factor": 4.0,
                "original_max_position_embeddings": 1024,
            },
        },
    ),
    "qwen3": Family(
        "Qwen3",
        "bfloat16",
        {
            "head_dim": 128,
            "num_key_value_heads": 1,
            "vocab_size": 512,
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000000},
        },
        template_file=True,
    ),
    "smollm3": Family(
        "SmolLM3",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "num_key_value_heads": 1,
            "no_rope_layers": [1, 0, 1],
            "tie_word_embeddings": True,
            "pad_token_id": END_OF_TEXT,
        },
        template_file=True,
    ),
    "granite": Family(
        "Granite",
        "bfloat16",
        {
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "embedding_multiplier": 1.5,
            "attention_multiplier": 0.1,
            "residual_multiplier": 0.7,
            "logits_scaling": 1.25,
        },
    ),
    "phi3": Family(
        "Phi3",
        "bfloat16",
        {
            "hidden_size": 192,
            "intermediate_size": 328,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "sliding_window": 150,
            "pad_token_id": END_OF_TEXT,
        },
        shards=2,
    ),
    "qwen3_5": Family(
        "Qwen3_5",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "full_attention_interval": 2,
            "head_dim": 256,
            "num_key_value_heads": 1,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "vocab_size": 512,
            "rms_norm_eps": 1e-6,
            "eos_token_id": END_OF_TEXT,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000000,
                "partial_rotary_factor": 0.25,
                "mrope_section": [11, 11, 10],
                "mrope_interleaved": True,
            },
        },
        template_file=True,
        outer=True,
    ),
    "qwen3_5_moe": Family(
        "Qwen3_5Moe",
        "bfloat16",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "head_dim": 128,
            "num_key_value_heads": 1,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 64,
            "num_experts": 8,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 64,
            "shared_expert_intermediate_size": 96,
            "rms_norm_eps": 1e-6,
            "eos_token_id": END_OF_TEXT,
            "tie_word_embeddings": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 100000,
                "factor": 4.0,
                "original_max_position_embeddings": 1024,
                "mrope_section": [6, 5, 5],
                "mrope_interleaved": True,
            },
        },
        template_file=True,
        outer=True,
    ),
    "qwen3_moe": Family(
        "Qwen3Moe",
        "bfloat16",
        {
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "head_dim": 64,
            "num_key_value_heads": 1,
            "num_experts": 6,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 96,
            "norm_topk_prob": False,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1000000.0,
        },
    ),
    "mixtral": Family(
        "Mixtral",
        "bfloat16",
        {
            "intermediate_size": 136,
            "num_key_value_heads": 1,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "sliding_window": 200,
        },
        shards=2,
    ),
}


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


def attention(config: Json, at: str, gain: float) -> Iterator[Plan]:
    kind, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    q, kv = heads * head_dim, config.get("num_key_value_heads", heads) * head_dim
    out_bias = config.get("attention_bias", False)
    qkv_bias = out_bias or kind == "qwen2"
    # Qwen2's queries are smaller, since its YaRN scales the scores up.
    q_gain = 1 if kind == "qwen2" else 1.4
    yield from linear(f"{at}.q_proj", q << is_hybrid(config), hidden, q_gain, qkv_bias)
    yield from linear(f"{at}.k_proj", kv, hidden, 1.3, qkv_bias)
    yield from linear(f"{at}.v_proj", kv, hidden, 1, qkv_bias)
    yield from linear(f"{at}.o_proj", hidden, q, gain, out_bias)
    if kind.startswith("qwen3"):
        yield norm(config, f"{at}.q_norm", head_dim, 1.4)
        yield norm(config, f"{at}.k_norm", head_dim, 1.3)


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
    yield from linear(f"{at}.gate_proj", width, hidden, 1, bias)
    yield from linear(f"{at}.up_proj", width, hidden, 1, bias)
    yield from linear(f"{at}.down_proj", hidden, width, 4, bias)


def expert_count(config: Json) -> int:
    return int(config.get("num_experts") or config.get("num_local_experts") or 0)


def experts(config: Json, at: str) -> Iterator[Plan]:
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    yield from linear(f"{at}.gate", expert_count(config), config["hidden_size"], 1)
    for expert in range(expert_count(config)):
        yield from mlp(config, f"{at}.experts.{expert}", width)
    if shared := config.get("shared_expert_intermediate_size"):
        yield from mlp(config, f"{at}.shared_expert", shared)
        yield from linear(f"{at}.shared_expert_gate", 1, config["hidden_size"], 1)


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
    yield from linear("model.embed_tokens", text["vocab_size"], text["hidden_size"], 2)
    for layer in range(text["num_hidden_layers"]):
        yield from layer_plans(text, f"model.layers.{layer}", layer)
    yield norm(text, "model.norm", text["hidden_size"])
    if not text.get("tie_word_embeddings"):
        yield from linear("lm_head", text["vocab_size"], text["hidden_size"], 2)


def stored_name(config: Json, name: str, fused: bool = False) -> str:
    """Tensors that get one name are stored as one."""
    if fused:
        name = re.sub(r"experts\.\d+\.(gate|up)_proj.weight", "experts.gate_up_proj", name)
        name = re.sub(r"experts\.\d+\.down_proj.weight", "experts.down_proj", name)
    elif config["model_type"] == "mixtral":
        name = name.replace(".mlp.", ".block_sparse_moe.").replace("gate_proj", "w1")
        name = name.replace("down_proj", "w2").replace("up_proj", "w3")
    if config["model_type"] == "phi3":
        name = re.sub(r"\b(gate|up)_proj", "gate_up_proj", re.sub(r"[qkv]_proj", "qkv_proj", name))
    return name.replace("model.", "model.language_model.") if "text_config" in config else name


def tensors(config: Json, seed: int, fused: bool | None = None) -> Iterator[tuple[str, Floats]]:
    """As the family stores them, unless `fused` says how to store experts."""
    fused = config["model_type"].startswith("qwen3_5") if fused is None else fused
    parts: dict[str, list[Floats]] = {}
    for plan in plans(config):
        parts.setdefault(stored_name(config, plan.name, fused), []).append(plan.values(seed))
    for name, rows in parts.items():
        values = np.concatenate(rows)
        if name.endswith("_proj"):
            count = expert_count(config.get("text_config", config))
            values = values.reshape(count, -1, values.shape[1])
        yield name, values


def encode(values: Floats, dtype: str) -> tuple[str, bytes]:
    if dtype == "bfloat16":
        bits = values.view(np.uint32)
        return "BF16", ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes()
    name, layout = {"float16": ("F16", "<f2"), "float32": ("F32", "<f4")}[dtype]
    return name, values.astype(layout).tobytes()


def write_safetensors(path: Path, named: list[tuple[str, Floats]], dtype: str) -> None:
    header: Json = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in named:
        type_name, raw = encode(values, dtype)
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": type_name, "shape": values.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_json(path: Path, value: Json) -> None:
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_weights(folder: Path, named: list[tuple[str, Floats]], family: Family) -> None:
    if family.shards == 1:
        write_safetensors(folder / "model.safetensors", named, family.dtype)
        return
    places = {}
    for shard in range(family.shards):
        file = f"model-{shard + 1:05}-of-{family.shards:05}.safetensors"
        share = named[shard :: family.shards]
        write_safetensors(folder / file, share, family.dtype)
        places.update({name: file for name, _ in share})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": places})


def byte_alphabet() -> list[str]:
    """Byte-level BPE's spelling of each byte: itself if printable, else the next from U+0100."""
    hidden = [b for b in range(256) if b <= 0x20 or 0x7F <= b <= 0xA0 or b == 0xAD]
    return [chr(256 + hidden.index(b) if b in hidden else b) for b in range(256)]


def tokenizer() -> Json:
    alphabet = byte_alphabet()
    tokens = SPECIAL_TOKENS + alphabet
    merges = []
    for word in WORDS:
        spelled = "".join(alphabet[b] for b in word.encode())
        for n in range(2, len(spelled) + 1):
            if spelled[:n] not in tokens and len(tokens) < TOKENIZER_SIZE - len(MARKERS):
                tokens.append(spelled[:n])
                merges.append([spelled[: n - 1], spelled[n - 1]])
    assert len(tokens) + len(MARKERS) == TOKENIZER_SIZE
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": text, **plain, "special": text in SPECIAL_TOKENS}
            for i, text in [*enumerate(SPECIAL_TOKENS), *enumerate(MARKERS, len(tokens))]
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": merges},
    }


def write_text_files(folder: Path, family: Family) -> None:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None,
        "eos_token": SPECIAL_TOKENS[END_OF_TURN],
        "pad_token": SPECIAL_TOKENS[END_OF_TEXT],
        "model_max_length": int(1e30),  # as transformers writes "no limit"
    }
    template = XML_TEMPLATE if family.outer else CHAT_TEMPLATE
    if family.template_file:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    else:
        settings["chat_template"] = template
    write_json(folder / "tokenizer.json", tokenizer())
    write_json(folder / "tokenizer_config.json", settings)
    if not family.outer:
        write_json(folder / "generation_config.json", {"eos_token_id": [END_OF_TURN, END_OF_TEXT]})


def config_of(family: Family, **settings: Any) -> Json:
    config = {
        "architectures": [f"{family.architecture}ForCausalLM"],
        "model_type": family.model_type + "_text" * family.outer,
        "torch_dtype": family.dtype,
        **COMMON,
        **family.settings,
        **settings,
    }
    if not family.outer:
        return config
    del config["architectures"]
    return {
        "architectures": [f"{family.architecture}ForConditionalGeneration"],
        "model_type": family.model_type,
        "text_config": config,
    }


def write_model(folder: Path, name: str = "default", seed: int = 0, **settings: Any) -> Path:
    """Another `seed` changes only the weights. `settings` replace those of the text model."""
    family = FAMILIES[name]
    config = config_of(family, **settings)
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_weights(folder, list(tensors(config, seed)), family)
    write_text_files(folder, family)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a tiny model with seeded weights.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("family", nargs="?", default="default", choices=FAMILIES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_model(arguments.folder, arguments.family, arguments.seed)
