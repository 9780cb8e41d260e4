"""The tiny models that goldens/ names by their digests, so that their bytes may never change."""

from tools import quantised_models
from tools.tiny_models import FAMILIES, POOLED, write_model
from tools.tiny_models.adapters import CASES, write_adapter

PROFILES = ["portable-1", "hopper-1", "ampere-1"]


def profiles_of(dtype):
    return PROFILES if dtype == "bfloat16" else PROFILES[:1]


# Each has its suite, its name and its profiles.
GENERATING = [
    ("features" if name == "default" else "families", name, profiles_of(family.dtype))
    for name, family in FAMILIES.items()
]
POOLING = [
    ("rerank" if model.scores else "embeddings", name, profiles_of(model.config["torch_dtype"]))
    for name, model in POOLED.items()
    if model.scores or model.files  # without files, it has no prompts
]

# The layouts that hold every kind of code between them, or whose matrices are experts.
UNDER_EVERY_PROFILE = [("mixed", "default"), ("fp8-block", "qwen3_5_moe"), ("mxfp4", "gpt_oss")]


def other_weights(folder):
    """Writes each model that is quantised, has an adapter or pools. Gives its suite, what `-m`
    calls it, and its profiles."""
    layouts = {(layout, "default"): PROFILES[:1] for layout in quantised_models.LAYOUTS}
    layouts |= dict.fromkeys(UNDER_EVERY_PROFILE, PROFILES)
    for (layout, family), profiles in layouts.items():
        model = quantised_models.write_model(folder / f"{family}-{layout}", layout, family)
        yield "signed", model, profiles
    for name, case in CASES.items():
        if case.base != "real":
            base = folder / f"{case.base}-{case.layout}"
            if not case.layout:
                write_model(base, case.base)
            settings = case.settings | {"base_model_name_or_path": None}
            adapter = write_adapter(folder / name, base, 0, case.dtype, case.root, **settings)
            yield "signed", f"{base}+{adapter}", PROFILES if case.layout else PROFILES[:1]
    for suite, name, profiles in POOLING:
        yield suite, write_model(folder / name, name), profiles
