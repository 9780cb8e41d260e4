"""LoRA adapters against PEFT in float32, as tools/record-adapters recorded it. The folders are
rebuilt here, with PEFT's own config, and must have the tensors that PEFT saved.

Run with `pytest tests/accuracy -rP` to see the measured errors.
"""

import json
from statistics import fmean

import pytest

from tests.accuracy.harness import BOUNDS, PORTABLE, TENSOR_BOUNDS, compare, load_reference
from tests.harness import SOAKING
from tools import quantised_models
from tools.tiny_models import tensor_files
from tools.tiny_models.adapters import CASES, CONFIG, WEIGHTS, write_adapter

EVERY_CASE = [
    (name, profile)
    for name in CASES
    for profile in BOUNDS
    if profile == PORTABLE or name != "layers"  # whose base is not in bf16
]
USUAL_CASES = [
    *(pytest.param(name, PORTABLE, marks=[pytest.mark.full] * (name == "real")) for name in CASES),
    ("patterns", "hopper-1"),
    ("int4", "ampere-1"),
]


@pytest.fixture
def base(request, name, tiny_models, tmp_path):
    case = CASES[name]
    if case.layout:
        return quantised_models.write_model(tmp_path / "base", case.layout, case.base)
    return request.getfixturevalue("real_model") if case.base == "real" else tiny_models(case.base)


@pytest.mark.parametrize(("name", "profile"), EVERY_CASE if SOAKING else USUAL_CASES)
def test_an_adapter_matches_peft(verbatim, base, tmp_path, name, profile):
    case, reference = CASES[name], load_reference(f"lora-{name}")
    plain = load_reference(case.base)
    moved = [abs(a - b) for a, b in zip(plain["logprobs"], reference["logprobs"], strict=True)]
    assert fmean(moved) > 2 * TENSOR_BOUNDS.mean

    folder = write_adapter(tmp_path / "adapter", base, 0, case.dtype, case.root, **case.settings)
    assert tensor_files.digest(folder / WEIGHTS) == reference["tensors_digest"]
    config = reference["config"] | {"base_model_name_or_path": str(base)}
    (folder / CONFIG).write_text(json.dumps(config))
    reference["tokens"] = plain["tokens"]
    compare(verbatim, reference, folder, profile, short=name == "real" and not SOAKING)
