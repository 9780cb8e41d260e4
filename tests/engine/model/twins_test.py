"""A quantised model gives the fingerprints of its dense twin, which holds the values that its codes
stand for: in f32 under portable-1, and in bf16 under the other profiles."""

from dataclasses import replace
from itertools import cycle, product

import pytest

from tests.engine.model.weights import AWKWARD_FAMILIES, PORTABLE, SPARSE_AND_RECURRENT, fingerprint
from tests.harness import SOAKING
from tools import quantised_models
from tools.quantised_models import LAYOUTS, read_safetensors, to_float, write_safetensors

PROFILES = {PORTABLE: "float32", "hopper-1": "bfloat16", "ampere-1": "bfloat16"}
GPUS = {PORTABLE: 90, "hopper-1": 90, "ampere-1": 80}

# As they are published. Under GPTQ, a matrix that gives both keys and values is stored transposed.
SLIDING_AND_GROWING = [
    ("mxfp4", "gpt_oss", PORTABLE),
    ("mxfp4", "gpt_oss", "hopper-1"),
    ("modelopt-nvfp4", "gemma4", "hopper-1"),
    ("nvfp4", "gemma4_moe", PORTABLE),
    ("gptq-ordered", "gemma4", PORTABLE),
    ("fp8-channel", "gemma3", PORTABLE),
    ("fp8-mistral", "ministral3", "ampere-1"),
]
PUBLISHED = SPARSE_AND_RECURRENT + SLIDING_AND_GROWING


def twins(folder, layout, family, profile):
    return [
        quantised_models.write_model(folder / f"{twin}", layout, family, twin)
        for twin in (None, PROFILES[profile])
    ]


def cases():
    """Every combination when soaking. specification_test.py always reads each layout."""
    if SOAKING:
        others = dict.fromkeys(family for _, family, _ in PUBLISHED)
        return list(product(LAYOUTS, ["default", "qwen2", *AWKWARD_FAMILIES, *others], PROFILES))
    return [
        pytest.param(*case, marks=[pytest.mark.full] * (PORTABLE not in case)) for case in PUBLISHED
    ]


@pytest.mark.parametrize(("layout", "family", "profile"), cases())
def test_on_the_cpu(verbatim, tmp_path, layout, family, profile):
    model, twin = twins(tmp_path, layout, family, profile)
    got, want = (fingerprint(verbatim, m, profile, "--device", "cpu") for m in (model, twin))
    assert got == want


SHIM_CASES = [
    pytest.param("fp8-block", "default", "hopper-1", marks=pytest.mark.full),
    pytest.param("gptq-ordered", "default", "ampere-1", marks=pytest.mark.full),
    ("mixed", "default", PORTABLE),
]


def all_shim_cases():
    """A GPU's own profile takes only the usual sizes of head."""
    usual, any_size = cycle(["default", "phi3", "qwen2"]), cycle(AWKWARD_FAMILIES)
    return [
        (layout, next(any_size if profile == PORTABLE else usual), profile)
        for layout, profile in product(LAYOUTS, PROFILES)
    ]


@pytest.mark.parametrize(
    ("layout", "family", "profile"), all_shim_cases() if SOAKING else SHIM_CASES
)
def test_on_the_shim(verbatim, on_shim, tmp_path, layout, family, profile):
    model, twin = twins(tmp_path, layout, family, profile)
    on_shim.env["VERBATIM_SHIM_GPU"] = GPUS[profile]
    want = fingerprint(verbatim, twin, profile, "--device", "cpu")
    assert fingerprint(on_shim, model, profile, "--device", "cuda") == want


@pytest.mark.full
@pytest.mark.parametrize("layout", ["fp8-block", "int4-zeros", "gptq-8", "awq"])
def test_a_tensor_of_many_pieces(verbatim, tmp_path, layout):
    model, twin = (
        quantised_models.write_model(
            tmp_path / f"{twin}", layout, "phi3", twin, intermediate_size=6000, num_hidden_layers=1
        )
        for twin in (None, "float32")
    )
    assert fingerprint(verbatim, model, PORTABLE) == fingerprint(verbatim, twin, PORTABLE)


@pytest.mark.parametrize("layout", ["gptq", "fp8-channel"])
def test_routers_and_rates_may_be_quantised_too(verbatim, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(quantised_models, "stays_plain", lambda name: False)
    model, twin = twins(tmp_path, layout, "qwen3_5_moe", PORTABLE)
    assert fingerprint(verbatim, model, PORTABLE) == fingerprint(verbatim, twin, PORTABLE)


@pytest.mark.parametrize(("bits", "sym"), [(4, True), (8, True), (4, False)])
def test_symmetric_gptq_may_store_its_zero_whole(verbatim, tmp_path, bits, sym):
    scheme = replace(quantised_models.GPTQ, codes=f"int{bits}", zero_offset=0)
    layout = quantised_models.declared("gptq", scheme, bits=bits, group_size=32, sym=sym)
    model, twin = twins(tmp_path, layout, "qwen3_5", PORTABLE)
    assert (fingerprint(verbatim, model, PORTABLE) == fingerprint(verbatim, twin, PORTABLE)) == sym


def test_the_profiles_twins_are_not_each_others(verbatim, tmp_path):
    model, rounded = twins(tmp_path, "int4", "default", "hopper-1")
    assert fingerprint(verbatim, model, PORTABLE) != fingerprint(verbatim, rounded, PORTABLE)


def test_a_quantised_head_is_used_although_the_config_ties_it(verbatim, tmp_path):
    model, twin = twins(tmp_path, "awq", "llama2", PORTABLE)
    config = model / "config.json"
    config.write_text(config.read_text().replace("{", '{"tie_word_embeddings": true,', 1))
    assert fingerprint(verbatim, model, PORTABLE) == fingerprint(verbatim, twin, PORTABLE)


@pytest.mark.parametrize("profile", PROFILES)
def test_plain_matrices_may_differ_in_type(verbatim, tmp_path, profile):
    """A tensor profile rounds each to bf16."""
    mixed, twin = (
        quantised_models.write_model(tmp_path / name, twin="float32") for name in ("mixed", "twin")
    )
    tensors, widened = read_safetensors(mixed / "model.safetensors"), {}
    for i, (name, tensor) in enumerate(tensors.items()):
        if tensor.array.ndim == 2:
            tensors[name], values = to_float(tensor.array, ["BF16", "F16", "F32"][i % 3])
            widened[name] = to_float(values, "F32" if profile == PORTABLE else "BF16")[0]
    write_safetensors(mixed / "model.safetensors", tensors)
    write_safetensors(twin / "model.safetensors", tensors | widened)
    assert fingerprint(verbatim, mixed, profile) == fingerprint(verbatim, twin, profile)
