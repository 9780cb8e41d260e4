"""Vectors and scores against what tools/record-pooled recorded from sentence-transformers."""

import base64
import os

import numpy as np
import pytest

from tests import harness
from tests.accuracy.harness import PORTABLE, load_reference
from tools.tiny_models import POOLED

# Of a score, or of a vector's difference beside its length. The second implies far better than
# 1e-4 in cosine.
BOUNDS = {PORTABLE: 2e-3, "hopper-1": 0.05}


def unpacked(texts):
    return np.array([np.frombuffer(base64.b64decode(text), "<f4") for text in texts], np.float64)


def nearest_first(vectors):
    """The others, by their cosine with the first."""
    return list(np.argsort(-vectors[1:] @ vectors[0] / np.linalg.norm(vectors[1:], axis=1)))


def worst_error(case, response, ordered):
    if "scores" in case:
        want, results = np.array(case["scores"]), response["results"]
        assert not ordered or [r["index"] for r in results] == list(np.argsort(-want))
        assert len(results) == len(want)
        return max(abs(r["relevance_score"] - want[r["index"]]) for r in results)
    want, got = unpacked(case["vectors"]), np.array([d["embedding"] for d in response["data"]])
    assert got.shape == want.shape
    assert not ordered or nearest_first(got) == nearest_first(want)
    return max(np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1))


def compare(verbatim, name, model, *flags, ordered=True):
    cases = load_reference(f"pooled-{name}")["cases"]
    responses = verbatim.answers(model, [case["body"] for case in cases], *flags)
    error = max(worst_error(c, r, ordered) for c, r in zip(cases, responses, strict=True))
    print(f"{name} {' '.join(flags)}: {error:.1e}")
    return error


@pytest.mark.parametrize("name", POOLED)
@pytest.mark.parametrize("profile", [PORTABLE, pytest.param("hopper-1", marks=pytest.mark.full)])
def test_each_tiny_model_matches(verbatim, tiny_models, name, profile):
    flags = ("--arithmetic", profile, "--device", "cpu")
    error = compare(verbatim, name, tiny_models(name), *flags, ordered=profile == PORTABLE)
    assert error < BOUNDS[profile]


@pytest.mark.parametrize("name", ["bert", "bert_reranker", "qwen3_embedding"])
def test_fast_mode_matches(verbatim, tiny_models, name):
    assert (
        compare(verbatim, name, tiny_models(name), "--mode=fast", "--device", "cpu")
        < BOUNDS[PORTABLE]
    )


@pytest.mark.parametrize(
    ("name", "mistake"),
    [("bert", {"layer_norm_eps": 1e-3}), ("roberta_reranker", {"pad_token_id": 0})],
)
def test_the_references_expose_a_small_mistake(verbatim, tiny_models, name, mistake):
    model = tiny_models(name, **mistake)
    assert compare(verbatim, name, model, "--device", "cpu", ordered=False) > BOUNDS[PORTABLE]


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "ms_marco", *["e5", "multilingual"] * harness.SOAKING])
def test_each_real_model_matches(verbatim, name):
    if "VERBATIM_NO_REAL_MODEL" in os.environ:
        pytest.skip("VERBATIM_NO_REAL_MODEL is set")
    model = load_reference(f"pooled-{name}")["model"]
    assert compare(verbatim, name, model, "--arithmetic", PORTABLE) < BOUNDS[PORTABLE]
