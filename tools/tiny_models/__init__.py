"""Writes tiny Hugging Face model folders with seeded weights, one for each family of models.

    python tools/tiny_models FOLDER [FAMILY]

The weights come from an integer hash and correctly rounded operations alone, so a folder's bytes
are the same on every machine and with every numpy. References and goldens depend on that.
"""

from pathlib import Path
from typing import Any

from .families import FAMILIES, Family, config_of
from .files import Floats, Json, write_json, write_safetensors, write_weights
from .pooled import POOLED, write_pooled
from .text import (
    CHAT_TEMPLATE,
    END_OF_TEXT,
    END_OF_TURN,
    MARKERS,
    SPECIAL_TOKENS,
    START_OF_TURN,
    TOKENIZER_SIZE,
    XML_TEMPLATE,
    tokenizer,
)
from .weights import (
    Plan,
    expert_count,
    layer_plans,
    linear,
    noise,
    norm,
    plans,
    stored_name,
    tensors,
)

__all__ = [
    "CHAT_TEMPLATE",
    "END_OF_TEXT",
    "END_OF_TURN",
    "FAMILIES",
    "Floats",
    "Json",
    "MARKERS",
    "POOLED",
    "Plan",
    "START_OF_TURN",
    "TOKENIZER_SIZE",
    "config_of",
    "expert_count",
    "layer_plans",
    "linear",
    "noise",
    "norm",
    "plans",
    "stored_name",
    "tensors",
    "tokenizer",
    "write_json",
    "write_model",
    "write_safetensors",
]


def write_text_files(folder: Path, family: Family) -> None:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None,
        "eos_token": SPECIAL_TOKENS[END_OF_TURN],
        "pad_token": SPECIAL_TOKENS[END_OF_TEXT],
        "model_max_length": int(1e30),  # as transformers writes "no limit"
    }
    template = XML_TEMPLATE if family.is_qwen3_5 else CHAT_TEMPLATE
    if family.template_file:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    else:
        settings["chat_template"] = template
    write_json(folder / "tokenizer.json", tokenizer())
    write_json(folder / "tokenizer_config.json", settings)
    if not family.is_qwen3_5:
        write_json(folder / "generation_config.json", {"eos_token_id": [END_OF_TURN, END_OF_TEXT]})


def write_model(folder: Path, name: str = "default", seed: int = 0, **settings: Any) -> Path:
    """Another `seed` changes only the weights. `settings` replace those of the text model."""
    if name in POOLED:
        return write_pooled(folder, name, seed, **settings)
    family = FAMILIES[name]
    config = config_of(family, **settings)
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_weights(folder, list(tensors(config, seed)), family.dtype, family.shards)
    write_text_files(folder, family)
    return folder
