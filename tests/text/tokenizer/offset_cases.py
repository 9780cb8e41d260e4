"""The files whose offsets record_offsets.py records: a published one, and changes to it."""

from pathlib import Path

RECORDED = Path(__file__).resolve().with_name("offsets.jsonl")
SHARED = {"qwen3": "Qwen3-tokenizer", "mistral": "Mistral-7B-Instruct-v0.2"}

BERT = {"type": "BertNormalizer", "strip_accents": None}
BERT |= dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
SQUEEZE = {"type": "Replace", "pattern": {"String": "  "}, "content": "_"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTES = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False, "use_regex": True}

VARIANTS = {
    "nfc": ("qwen3", {}),
    "bert": ("qwen3", {"normalizer": BERT}),
    "replace": ("qwen3", {"normalizer": SQUEEZE, "pre_tokenizer": BYTES}),
    "prepend": ("mistral", {}),
    "metaspace": ("mistral", {"normalizer": {"type": "NFC"}, "pre_tokenizer": METASPACE}),
}
