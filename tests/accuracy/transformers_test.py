"""The engine against transformers in float32, as tools/record-references recorded it.

Run with `pytest tests/accuracy -rP` to see the measured errors.
"""

from statistics import fmean
from typing import NamedTuple

import pytest

from tests.accuracy.harness import (
    PORTABLE,
    completion,
    greedy_errors,
    load_reference,
    prompt_errors,
)
from tools.tiny_models import FAMILIES


class Bounds(NamedTuple):
    mean: float
    worst: float
    margin: float  # greedy decoding may pick another token only where the lead is smaller


TENSOR_BOUNDS = Bounds(mean=0.025, worst=0.4, margin=0.4)
BOUNDS = {
    PORTABLE: Bounds(mean=0.002, worst=0.03, margin=0.02),
    "hopper-1": TENSOR_BOUNDS,
    "ampere-1": TENSOR_BOUNDS,
}
TINY_CASES = [
    (name, profile)
    for name, family in FAMILIES.items()
    for profile in BOUNDS
    if profile == PORTABLE or family.dtype == "bfloat16"
]
# Just past the first attention segment, for the profiles that a CPU must simulate.
SHORT_TOKENS = 270


def compare(verbatim, name, folder, profile, short):
    reference, bounds = load_reference(name), BOUNDS[profile]
    n = SHORT_TOKENS if short else len(reference["tokens"])
    cases = reference["greedy"][:1] if short else reference["greedy"]
    lengths = [len(case["tokens"]) // (2 if short else 1) for case in cases]
    bodies = [completion(reference["tokens"][:n], 1, echo=True)]
    bodies += [completion(case["prompt"], k) for case, k in zip(cases, lengths, strict=True)]

    scored, *continued = verbatim.answers(folder, bodies, "--arithmetic", profile)

    assert scored["audit"]["arithmetic"] == profile
    assert scored["audit"]["model_digest"] == reference["model_digest"], reference["made_by"]
    assert [len(response["choices"][0]["token_ids"]) for response in continued] == lengths
    prefill = prompt_errors(reference, n, scored)
    decode = [
        error
        for case, response in zip(cases, continued, strict=True)
        for error in greedy_errors(case, response, bounds.margin)
    ]
    print(
        f"{name} {profile}: {len(prefill)} prompt tokens, mean {fmean(prefill):.5f},"
        f" worst {max(prefill):.4f}; {len(decode)} of {sum(lengths)} greedy tokens agree,"
        f" worst {max(decode):.4f}; transformers in bf16: {reference['bf16_error']}"
    )
    assert fmean(prefill) <= bounds.mean and fmean(prefill + decode) <= bounds.mean
    assert max(prefill + decode) <= bounds.worst


@pytest.mark.parametrize(("family", "profile"), TINY_CASES)
def test_each_family_matches_transformers(verbatim, tiny_models, family, profile):
    compare(verbatim, family, tiny_models(family), profile, short=False)


@pytest.mark.parametrize("profile", BOUNDS)
def test_the_real_model_matches_transformers(verbatim, real_model, soaking, profile):
    compare(verbatim, "real", real_model, profile, short=profile != PORTABLE and not soaking)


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
    ],
    ids=str,
)
def test_the_references_expose_a_small_mistake(verbatim, tiny_models, family, mistake):
    reference = load_reference(family)
    body = completion(reference["tokens"], 1, echo=True)
    [scored] = verbatim.answers(tiny_models(family, **mistake), [body], "--arithmetic", PORTABLE)
    errors = prompt_errors(reference, len(reference["tokens"]), scored)
    assert max(errors) > BOUNDS[PORTABLE].worst
