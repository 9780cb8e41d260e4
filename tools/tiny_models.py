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
from typing import Any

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


@dataclass(frozen=True)
class Family:
    architecture: str
    dtype: str
    settings: Json
    shards: int = 1
    template_file: bool = False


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


def separate_tensors(config: Json, seed: int) -> Iterator[tuple[str, Floats]]:
    """Attention scores and logits get a deviation of about 2, and each sum to the residual
    counts. So an answer depends on every earlier token and on its position. The layers far
    outweigh the embedding, or a tied model would keep repeating its last token."""
    kind, hidden, mlp = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    q, kv = heads * head_dim, config.get("num_key_value_heads", heads) * head_dim
    out_bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    qkv_bias = out_bias or kind == "qwen2"

    def norm(name: str, n: int, gain: float = 1) -> Iterator[tuple[str, Floats]]:
        yield f"{name}.weight", np.float32(gain) + noise(f"{seed} {name}", (n,), 0.2)

    def linear(
        name: str, rows: int, columns: int, gain: float, bias: bool = False
    ) -> Iterator[tuple[str, Floats]]:
        yield f"{name}.weight", noise(f"{seed} {name}", (rows, columns), gain / math.sqrt(columns))
        if bias:
            yield f"{name}.bias", noise(f"{seed} {name} bias", (rows,), 0.2 * gain)

    yield from linear("model.embed_tokens", config["vocab_size"], hidden, 2)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        yield from norm(f"{at}.input_layernorm", hidden)
        # Qwen2's queries are smaller, since its YaRN scales the scores up.
        yield from linear(
            f"{at}.self_attn.q_proj", q, hidden, 1 if kind == "qwen2" else 1.4, qkv_bias
        )
        yield from linear(f"{at}.self_attn.k_proj", kv, hidden, 1.3, qkv_bias)
        yield from linear(f"{at}.self_attn.v_proj", kv, hidden, 1, qkv_bias)
        yield from linear(f"{at}.self_attn.o_proj", hidden, q, 2 if layer else 0.5, out_bias)
        if kind == "qwen3":
            yield from norm(f"{at}.self_attn.q_norm", head_dim, 1.4)
            yield from norm(f"{at}.self_attn.k_norm", head_dim, 1.3)
        yield from norm(f"{at}.post_attention_layernorm", hidden)
        yield from linear(f"{at}.mlp.gate_proj", mlp, hidden, 1, mlp_bias)
        yield from linear(f"{at}.mlp.up_proj", mlp, hidden, 1, mlp_bias)
        yield from linear(f"{at}.mlp.down_proj", hidden, mlp, 4, mlp_bias)
    yield from norm("model.norm", hidden)
    if not config.get("tie_word_embeddings"):
        yield from linear("lm_head", config["vocab_size"], hidden, 2)


def tensors(config: Json, seed: int) -> Iterator[tuple[str, Floats]]:
    """As the family stores them."""
    fused = dict.fromkeys("qkv", "qkv") | dict.fromkeys(["gate", "up"], "gate_up")
    parts: dict[str, list[Floats]] = {}
    for name, values in separate_tensors(config, seed):
        if config["model_type"] == "phi3":
            name = re.sub(r"\w+(?=_proj)", lambda found: fused.get(found[0], found[0]), name)
        parts.setdefault(name, []).append(values)
    return ((name, np.concatenate(rows)) for name, rows in parts.items())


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
    if family.template_file:
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")
    else:
        settings["chat_template"] = CHAT_TEMPLATE
    write_json(folder / "tokenizer.json", tokenizer())
    write_json(folder / "tokenizer_config.json", settings)
    write_json(folder / "generation_config.json", {"eos_token_id": [END_OF_TURN, END_OF_TEXT]})


def write_model(folder: Path, name: str = "default", seed: int = 0, **settings: Any) -> Path:
    """Another `seed` changes only the weights. `settings` replace those of config.json."""
    family = FAMILIES[name]
    config = {
        "architectures": [f"{family.architecture}ForCausalLM"],
        "model_type": family.architecture.lower(),
        "torch_dtype": family.dtype,
        **COMMON,
        **family.settings,
        **settings,
    }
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
