"""LoRA adapters with seeded weights, in folders as PEFT saves them."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .files import Floats, Json, write_json, write_safetensors
from .weights import noise, plans, stored_name

WRAPPER = "base_model.model."
WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"
INNER_ROOT = "model.language_model."


class Case(NamedTuple):
    """An adapter that PEFT has scored, in tests/accuracy/references."""

    base: str  # a family, or `real`
    dtype: str
    settings: Json
    layout: str | None = None  # of tools/quantised_models.py
    root: str = INNER_ROOT  # of the text in a model that sees, as transformers loads it


PATTERNS: Json = {
    "use_rslora": True,
    "rank_pattern": {"v_proj": 3, r"^model\.layers\.1\..*_proj": 5},
    "alpha_pattern": {"layers.0.mlp.down_proj": 2, "(q|k)_proj": 5},
}
SECOND_LAYER = {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1], "r": 40}
CASES = {
    "patterns": Case("default", "float32", PATTERNS),
    "layers": Case("llama_biased", "float16", SECOND_LAYER),
    "phi3": Case("phi3", "bfloat16", {}),
    "qwen3_5": Case("qwen3_5", "bfloat16", {}, root="model."),
    "gemma4": Case("gemma4", "bfloat16", {}),
    "int4": Case("default", "float32", {}, "int4"),
    "real": Case("real", "float32", {"r": 16, "lora_alpha": 8}),
}


def projections(config: Json) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each module that may have an adapter."""
    found: dict[str, tuple[int, int]] = {}
    for plan in plans(config):
        name = stored_name(config, plan.name)
        if re.search(r"\.layers\..*_proj\w*\.weight", name) and ".experts." not in name:
            path = name.removesuffix(".weight")
            found[path] = (found.get(path, (0, 0))[0] + plan.shape[0], plan.shape[1])
    return found


def factors(config: Json, settings: Json, seed: int) -> Iterator[tuple[str, Floats]]:
    for path, (outputs, inputs) in projections(config).items():
        layer = int(re.findall(r"\d+", path)[0])
        if path.rpartition(".")[2] not in settings["target_modules"]:
            continue
        if layer not in (settings.get("layers_to_transform") or [layer]):
            continue
        ranks = settings.get("rank_pattern", {})
        matching = (r for key, r in ranks.items() if re.fullmatch(rf"(.*\.)?({key})", path))
        rank = next(matching, settings["r"])
        # Named without the root, so that the values are the same inside a model that sees.
        label = f"{seed} {path[path.index('layers.') :]}"
        a = noise(f"{label} A", (rank, inputs), 1 / math.sqrt(inputs))
        b = noise(f"{label} B", (outputs, rank), 0.15 / math.sqrt(rank))
        yield f"{WRAPPER}{path}.lora_A.weight", a
        yield f"{WRAPPER}{path}.lora_B.weight", b


def write_adapter(
    folder: Path,
    base: Path,
    seed: int = 0,
    dtype: str = "float32",
    root: str = INNER_ROOT,
    **changes: Any,
) -> Path:
    """For the model in `base`, and by default on all its projections. `changes` replace the
    members of adapter_config.json."""
    config = json.loads((base / "config.json").read_text())
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(base),
        "r": 8,
        "lora_alpha": 16,
        "target_modules": sorted({path.rpartition(".")[2] for path in projections(config)}),
        **changes,
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / CONFIG, settings)
    named = [(name.replace(INNER_ROOT, root), v) for name, v in factors(config, settings, seed)]
    write_safetensors(folder / WEIGHTS, named, dtype)
    return folder


def write_portable_pair(folder: Path, base: Path) -> str:
    """The name of an adapter with its base. It holds no path, so its digest is always the same."""
    return f"{base}+{write_adapter(folder, base, base_model_name_or_path=None, **PATTERNS)}"
