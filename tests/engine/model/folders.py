"""Model folders that say things in each of the places where transformers looks.

record_folders.py writes what transformers makes of them to folders.json.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools import tiny_models

Json = dict[str, Any]

RECORDED = Path(__file__).with_name("folders.json")
CONFIG, GENERATION = "config.json", "generation_config.json"
TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"
MAP, ADDED = "special_tokens_map.json", "added_tokens.json"
DEFAULT_TEMPLATE = "additional_chat_templates/default.jinja"
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
EXTRAS = {MAP, ADDED, DEFAULT_TEMPLATE, TOOL_TEMPLATE}
GONE = object()  # in place of a file or a key, removes it

PROMPT = [40, 300, 350, 77]
TEXTS = ["Hello <think>x<tool_call> <new> the<|im_end|> of", "Hello</s>Hello<pad> water <|new|>"]
MESSAGES = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": {"type": "object"}}}]

SHOWS_TOKENS = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}a{{ image_token }}{{ mark }}"
NO_END = {"chat_template": SHOWS_TOKENS, "eos_token": GONE}  # so a class's default shows
FOR_TOOLS = "Use <tool_call> with {{ tools | tojson }}: {{ messages[0].content }}"
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)


def token(content: str, **flags: bool) -> Json:
    return {"content": content, **FLAGS, **flags}


WRITTEN = tiny_models.tokenizer()["added_tokens"]
DECODER = {str(t["id"]): token(t["content"], special=t["special"]) for t in WRITTEN}
UNNAMED = {"bos_token": GONE, "eos_token": GONE, "pad_token": GONE, "chat_template": SHOWS_TOKENS}


def sentencepiece(scheme: str | None = None) -> Json:
    """In Llama 2's manner: with a normalizer that adds the space, or else a Metaspace."""
    specials = ["<unk>", "<s>", "</s>"]
    words = ["▁H", "ll", "▁He", "llo", "▁Hello", "He", "Hello"]
    tokens = [*specials, *(f"<0x{b:02X}>" for b in range(256)), *"▁Helo", *words]
    merges = [["▁", "H"], ["l", "l"], ["▁H", "e"], ["ll", "o"], ["▁He", "llo"]]
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    prepend = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    restore = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    single = [
        {"SpecialToken": {"id": "<s>", "type_id": 0}},
        {"Sequence": {"id": "A", "type_id": 0}},
    ]
    return {
        "added_tokens": [{"id": i, **token(t, special=True)} for i, t in enumerate(specials)],
        "normalizer": None if scheme else prepend,
        "pre_tokenizer": metaspace if scheme else None,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": [restore, {"type": "ByteFallback"}]},
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {t: i for i, t in enumerate(tokens)},
            "merges": [*merges, ["H", "e"], ["He", "llo"]],
        },
    }


def llama(scheme: str | None = None, **settings: Any) -> Json:
    return {
        TOKENIZER: sentencepiece(scheme),
        SETTINGS: {**UNNAMED, "tokenizer_class": "LlamaTokenizer", **settings},
    }


def wrong_pattern() -> Json:
    split = {"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": False}
    steps = [split, {**tiny_models.tokenizer()["pre_tokenizer"], "use_regex": False}]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def large_tokenizer() -> Json:
    """Of the size from which transformers mends Mistral's pattern, with one that needs it."""
    file = tiny_models.tokenizer()
    vocab = file["model"]["vocab"]
    vocab |= {f"unused{i}": i for i in range(len(vocab), 100_100)}
    return file | {"added_tokens": WRITTEN[:3]} | wrong_pattern()


@dataclass(frozen=True)
class Folder:
    """A tiny model, and changes to its files: text, or members to set in a JSON object."""

    changes: Json
    family: str = "default"
    settings: Json = field(default_factory=lambda: {"vocab_size": 512})
    counts: set[str] = field(default_factory=set)  # the extra files that its digest covers

    def write(self, folder: Path) -> Path:
        tiny_models.write_model(folder, self.family, **self.settings)
        for name, content in self.changes.items():
            change(folder / name, content() if callable(content) else content)
        return folder


def change(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    if content is GONE:
        path.unlink()
    elif isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        merged = (json.loads(path.read_bytes()) if path.exists() else {}) | content
        tiny_models.write_json(path, {k: v for k, v in merged.items() if v is not GONE})


TOKENIZERS = {
    "as written": Folder({}),
    "Qwen3.5 has its own class": Folder({SETTINGS: NO_END, "chat_template.jinja": GONE}, "qwen3_5"),
    "Qwen3.5 has its own pattern": Folder({TOKENIZER: wrong_pattern}, "qwen3_5"),
    "Qwen3-MoE has Qwen2's class": Folder(
        {SETTINGS: NO_END | {"tokenizer_class": GONE}}, "qwen3_moe"
    ),
    "Mixtral has no class": Folder(
        {SETTINGS: NO_END | {"tokenizer_class": "Qwen2Tokenizer"}}, "mixtral"
    ),
    "tokens only in added_tokens_decoder": Folder(
        {TOKENIZER: {"added_tokens": WRITTEN[:3]}, SETTINGS: {"added_tokens_decoder": DECODER}}
    ),
    "a decoder that agrees": Folder({SETTINGS: {"added_tokens_decoder": DECODER}}),
    "a decoder with other flags": Folder(
        {
            SETTINGS: {
                "added_tokens_decoder": DECODER
                | {"496": token("<think>", lstrip=True, special=True), "1": token("<|im_start|>")}
                | {"500": token("<new>", rstrip=True), "501": {"content": "<|new|>"}}
            }
        }
    ),
    "tokens only in added_tokens.json": Folder(
        {ADDED: {"<|new|>": 501, "<new>": 500, "<think>": 496}, SETTINGS: {"sep_token": "<new>"}},
        counts={ADDED},
    ),
    "an added_tokens.json that agrees": Folder({ADDED: {t["content"]: t["id"] for t in WRITTEN}}),
    "tokens that are only named": Folder(
        {SETTINGS: {"pad_token": "<pad>", "additional_special_tokens": ["<new>", "true"]}}
    ),
    "a named token that is not special": Folder({SETTINGS: {"eos_token": "<think>"}}),
    "extra_special_tokens as a list": Folder({SETTINGS: {"extra_special_tokens": ["<|new|>"]}}),
    "extra_special_tokens as a dict": Folder(
        {
            SETTINGS: UNNAMED
            | {"extra_special_tokens": {"image_token": "<|im_start|>", "mark": "<new>"}}
        }
    ),
    "names only in special_tokens_map.json": Folder(
        {
            SETTINGS: UNNAMED,
            MAP: {"bos_token": "<|im_start|>", "eos_token": {"content": "<|im_end|>"}},
        },
        counts={MAP},
    ),
    "a map that disagrees": Folder(
        {
            SETTINGS: {"chat_template": SHOWS_TOKENS, "image_token": "<think>"},
            MAP: {"eos_token": "<|endoftext|>", "image_token": "<|im_start|>"},
        },
        counts={MAP},
    ),
    "a map that adds a token": Folder(
        {MAP: {"additional_special_tokens": ["<new>"]}}, counts={MAP}
    ),
    "a map that agrees": Folder({MAP: {"eos_token": "<|im_end|>", "unk_token": "<|endoftext|>"}}),
    "a map beside a decoder": Folder(
        {
            SETTINGS: {"chat_template": SHOWS_TOKENS, "added_tokens_decoder": DECODER},
            MAP: {"eos_token": "<|endoftext|>"},
            ADDED: {"<new>": 500},
        }
    ),
    "a template for tools": Folder({TOOL_TEMPLATE: FOR_TOOLS}, "qwen3", counts={TOOL_TEMPLATE}),
    "a template for tools that is the default": Folder(
        {TOOL_TEMPLATE: tiny_models.CHAT_TEMPLATE}, "qwen3"
    ),
    "both templates in the folder": Folder(
        {TOOL_TEMPLATE: FOR_TOOLS, DEFAULT_TEMPLATE: SHOWS_TOKENS},
        "qwen3",
        counts={TOOL_TEMPLATE, DEFAULT_TEMPLATE},
    ),
    "templates as an object": Folder(
        {SETTINGS: {"chat_template": {"default": SHOWS_TOKENS, "tool_use": FOR_TOOLS}}}
    ),
    "templates that no request chooses": Folder(
        {
            "additional_chat_templates/rag.jinja": "x",
            "chat_template.json": {"chat_template": SHOWS_TOKENS},
        },
        "qwen3",
    ),
    "add_bos_token and add_eos_token": Folder(
        llama(legacy=True, add_bos_token=False, add_eos_token=True)
    ),
    "legacy turned off": Folder(llama(legacy=False)),
    "legacy turned on": Folder(llama("first", legacy=True)),
    "add_prefix_space turned off": Folder(llama(add_prefix_space=False)),
    "add_prefix_space turned on": Folder(llama("never", add_prefix_space=True)),
    "keys that a Mistral's class does not read": Folder(
        llama(legacy=False, add_prefix_space=False), "mistral"
    ),
    "add_prefix_space in GPT-2's class": Folder(
        {SETTINGS: {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}}
    ),
    "add_prefix_space in the generic class": Folder({SETTINGS: {"add_prefix_space": True}}),
    "Qwen's class": Folder(
        {SETTINGS: UNNAMED | {"additional_special_tokens": ["<think>"]}}, "qwen2", {}
    ),
    "fix_mistral_regex": Folder(
        {TOKENIZER: large_tokenizer, SETTINGS: {"fix_mistral_regex": True}}, "mistral"
    ),
}

ADAPTER = {"adapter_config.json": {"peft_type": "LORA"}, "adapter_model.safetensors": "weights"}

UNTIED = {"tie_word_embeddings": False}


def generating(**settings: Any) -> Folder:
    return Folder({GENERATION: settings}, settings={})


# With nothing set, the answer to PROMPT begins 278, 360, 494.
GENERATIONS = {
    "as written": generating(),
    "a head of its own": Folder({CONFIG: {"tie_word_embeddings": True}}, settings=UNTIED),
    "suppress_tokens": generating(suppress_tokens=[278, 9999]),
    "bad_words_ids": generating(bad_words_ids=[[360], [494]], eos_token_id=494),
    "both kinds of ban": generating(bad_words_ids=[[400]], suppress_tokens=[278]),
    "an end token that is a bad word": generating(bad_words_ids=[[494]], eos_token_id=494),
    "sequence_bias": generating(sequence_bias=[[[278], -50.0], [[7], 3.0]]),
    "min_new_tokens": generating(min_new_tokens=3, eos_token_id=360),
    "min_new_tokens past the limit": generating(min_new_tokens=50, eos_token_id=360),
    "max_length": generating(max_length=7),
    "defaults in config.json": Folder(
        {GENERATION: GONE, CONFIG: {"suppress_tokens": [360], "repetition_penalty": 1.5}},
        settings={},
    ),
    "defaults in both": Folder({CONFIG: {"suppress_tokens": [278]}}, settings={}),
}
MAX_TOKENS = {name: None if name == "max_length" else 6 for name in GENERATIONS}

# Release 0.1.0 answered from these. The files that it listed give the same job today, and for
# ONCE_MISREAD another.
ONCE_ACCEPTED = {
    "an adapter": Folder(ADAPTER, settings={"seed": 1}),
    "logit_scale": Folder({CONFIG: {"logit_scale": 0.5}}),
    "split_special_tokens": Folder({SETTINGS: {"split_special_tokens": True}}),
    "a token out of place": Folder({SETTINGS: {"added_tokens_decoder": {"7": token("<new>")}}}),
    "settings that are refused": generating(num_beams=2, presence_penalty=9),
    "names in a map": TOKENIZERS["names only in special_tokens_map.json"],
    "a template for tools": TOKENIZERS["a template for tools"],
}
ONCE_MISREAD = {
    "a head of its own": GENERATIONS["a head of its own"],
    "suppress_tokens": GENERATIONS["suppress_tokens"],
    "tokens in a decoder": TOKENIZERS["tokens only in added_tokens_decoder"],
}
