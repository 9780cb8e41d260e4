"""The engine against transformers in float32, as tools/record-references recorded it.

Run with `pytest tests/accuracy -rP` to see the measured errors.
"""

import pytest

from tests.accuracy.harness import (
    BOUNDS,
    PORTABLE,
    compare,
    completion,
    load_reference,
    prompt_errors,
)
from tools.tiny_models import FAMILIES

TINY_CASES = [
    (name, profile)
    for name, family in FAMILIES.items()
    for profile in BOUNDS
    if profile == PORTABLE or family.dtype == "bfloat16"
]


def check(verbatim, name, folder, profile, short):
    reference = load_reference(name)
    print(f"{name}: transformers in bf16: {reference['bf16_error']}")
    compare(verbatim, reference, folder, profile, short)


@pytest.mark.parametrize(("family", "profile"), TINY_CASES)
def test_each_family_matches_transformers(verbatim, tiny_models, family, profile):
    check(verbatim, family, tiny_models(family), profile, short=False)


@pytest.mark.parametrize("profile", BOUNDS)
def test_the_real_model_matches_transformers(verbatim, real_model, soaking, profile):
    check(verbatim, "real", real_model, profile, short=profile != PORTABLE and not soaking)


@pytest.mark.parametrize(
    ("family", "mistake"),
    [
        ("llama2", {"rope_scaling": None}),
        ("llama3", {"rope_scaling": None}),
        ("mistral", {"sliding_window": 101}),
        ("qwen2", {"max_window_layers": 2}),
        ("qwen2", {"rope_scaling": None}),
        ("smollm3", {"no_rope_layer_interval": 3, "no_rope_layers": None}),
        ("granite", {"embedding_multiplier": 1.4}),
        ("granite", {"attention_multiplier": 0.11}),
        ("granite", {"residual_multiplier": 0.75}),
        ("granite", {"logits_scaling": 1.2}),
        ("phi3", {"sliding_window": 151}),
        ("qwen3_5", {"rope_parameters": None}),
        ("qwen3_5_moe", {"num_experts_per_tok": 4}),
        ("qwen3_5_moe", {"partial_rotary_factor": 0.5}),
        ("qwen3_moe", {"norm_topk_prob": True}),
        ("mixtral", {"sliding_window": 201}),
    ],
    ids=str,
)
def test_the_references_expose_a_small_mistake(verbatim, tiny_models, family, mistake):
    reference = load_reference(family)
    body = completion(reference["tokens"], 1, echo=True)
    [scored] = verbatim.answers(tiny_models(family, **mistake), [body], "--arithmetic", PORTABLE)
    errors = prompt_errors(reference, len(reference["tokens"]), scored)
    assert max(errors) > BOUNDS[PORTABLE].worst
