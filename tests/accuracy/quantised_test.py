"""SmolLM2-135M as llmcompressor and auto-round quantise it, against transformers in float32 on the
dequantised weights. tools/record-quantised recorded both; the folders are rebuilt here, and must
have the digests of the tools' own.

Run with `pytest tests/accuracy -rP` to see the measured errors.
"""

import json
import shutil

import pytest

from tests.accuracy.harness import BOUNDS, PORTABLE, compare, load_reference
from tests.harness import SOAKING
from tools import nearest_codes
from tools.tiny_models import tensor_files

EVERY_CASE = [(scheme, profile) for scheme in nearest_codes.SCHEMES for profile in BOUNDS]
USUAL_CASES = [
    ("fp8-block", PORTABLE),
    ("int4-asym", PORTABLE),
    ("nvfp4", PORTABLE),
    ("awq", PORTABLE),
    ("gptq", "hopper-1"),
]


@pytest.fixture
def reference(scheme):
    return {"tokens": load_reference("real")["tokens"], **load_reference(f"real-{scheme}")}


@pytest.fixture
def makers_folder(real_model, scheme, reference, tmp_path):
    folder, weights = tmp_path / scheme, "model.safetensors"
    shutil.copytree(real_model, folder, ignore=shutil.ignore_patterns(weights))
    (folder / "config.json").write_text(json.dumps(reference["config"]))
    original = tensor_files.read(real_model / weights)
    tensor_files.write(folder / weights, nearest_codes.quantise(original, scheme))
    found = tensor_files.digest(folder / weights)
    assert found == reference["tensors_digest"], f"not the tensors of {reference['made_by']}"
    yield folder
    shutil.rmtree(folder)


@pytest.mark.full
@pytest.mark.parametrize(("scheme", "profile"), EVERY_CASE if SOAKING else USUAL_CASES)
def test_a_makers_checkpoint_matches_transformers(verbatim, makers_folder, reference, profile):
    compare(verbatim, reference, makers_folder, profile, short=profile != PORTABLE and not SOAKING)


@pytest.mark.parametrize("scheme", nearest_codes.SCHEMES)
def test_the_original_weights_would_not_pass(reference):
    pairs = zip(reference["logprobs"], load_reference("real")["logprobs"], strict=True)
    assert max(abs(a - b) for a, b in pairs) > BOUNDS[PORTABLE].worst
