"""The engine against transformers in float32, as tools/record-references recorded it.

Run with `pytest tests/accuracy -rP` to see the measured errors.
"""

import json
import shutil
from statistics import fmean

import numpy as np
import pytest

from tests.accuracy.harness import (
    BOUNDS,
    PORTABLE,
    TENSOR_BOUNDS,
    compare,
    completion,
    load_reference,
    prompt_errors,
)
from tools import quantised_models
from tools.quantised_models import to_float
from tools.tiny_models import FAMILIES, tensor_files, write_model

TINY_CASES = [
    pytest.param(
        name, profile, marks=[pytest.mark.full] * (profile != PORTABLE and name != "default")
    )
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


@pytest.mark.parametrize(
    "profile", [pytest.param(p, marks=[pytest.mark.full] * (p != PORTABLE)) for p in BOUNDS]
)
def test_the_real_model_matches_transformers(verbatim, real_model, soaking, profile):
    check(verbatim, "real", real_model, profile, short=profile != PORTABLE and not soaking)


def test_mxfp4_experts_match_transformers_own_dequantisation(verbatim, tmp_path):
    folder = quantised_models.write_model(tmp_path / "model", "mxfp4", "gpt_oss")
    check(verbatim, "gpt_oss-mxfp4", folder, PORTABLE, short=False)


def with_rope(family, layers=None, **settings):
    rope = FAMILIES[family].settings["rope_parameters"]
    return {"rope_parameters": rope | ({layers: rope[layers] | settings} if layers else settings)}


def errors_of(verbatim, family, folder):
    reference = load_reference(family)
    body = completion(reference["tokens"], 1, echo=True)
    [scored] = verbatim.answers(folder, [body], "--arithmetic", PORTABLE)
    return prompt_errors(reference, len(reference["tokens"]), scored)


def with_constant(original, folder, ending, value):
    """A copy in which every tensor whose name ends so has this one value."""
    shutil.copytree(original, folder)
    for path in original.glob("*.safetensors"):
        named = tensor_files.read(path)
        for name, (kind, values) in named.items():
            if name.endswith(ending):
                named[name] = to_float(np.full(values.shape, value), kind)[0]
        tensor_files.write(folder / path.name, named)
    return folder


@pytest.mark.full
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
        ("gemma3", {"sliding_window": 101}),
        ("gemma3", {"rope_scaling": None}),
        ("gemma3", {"rope_local_base_freq": 12000}),
        ("gemma4", {"final_logit_softcapping": 9}),
        ("gemma4", with_rope("gemma4", "full_attention", partial_rotary_factor=0.375)),
        ("gemma4_moe", {"top_k_experts": 3}),
        ("gpt_oss", {"sliding_window": 129}),
        ("gpt_oss", {"swiglu_limit": 1.6}),
        ("gpt_oss", {"swiglu_alpha": 1.6}),
        ("ministral3", with_rope("ministral3", llama_4_scaling_beta=0.09)),
        ("ministral3", with_rope("ministral3", mscale=0.8)),
    ],
    ids=str,
)
def test_the_references_expose_a_small_mistake(verbatim, tmp_path, family, mistake):
    errors = errors_of(verbatim, family, write_model(tmp_path / "model", family, **mistake))
    assert max(errors) > BOUNDS[PORTABLE].worst


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "ending", "idle"),
    [
        ("gemma4", "layer_scalar", 1),
        ("gemma4_moe", "per_expert_scale", 1),
        ("gemma4_moe", "router.scale", 11.3),
        ("gemma4_moe", "post_feedforward_layernorm_1.weight", 1),
        ("gpt_oss", "sinks", -1000),
        ("gpt_oss", "router.bias", 0),
        ("gpt_oss", "gate_up_proj_bias", 0),
        ("gpt_oss", "down_proj_bias", 0),
    ],
)
def test_the_references_expose_a_tensor_that_does_nothing(
    verbatim, tiny_models, tmp_path, family, ending, idle
):
    folder = with_constant(tiny_models(family), tmp_path / "model", ending, idle)
    errors = errors_of(verbatim, family, folder)
    print(f"{family}, with no {ending}: mean {fmean(errors):.2f}, worst {max(errors):.2f}")
    assert fmean(errors) > TENSOR_BOUNDS.mean


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_the_references_expose_a_state_that_is_lost(verbatim, tiny_models, tmp_path, family):
    """With an A_log of 20, each token erases the state that the earlier ones left."""
    folder = with_constant(tiny_models(family), tmp_path / "model", "A_log", 20)
    errors = errors_of(verbatim, family, folder)
    print(f"{family}, with no state: mean {fmean(errors):.2f}, worst {max(errors):.2f}")
    assert fmean(errors) > 10 * TENSOR_BOUNDS.mean and max(errors) > 5 * TENSOR_BOUNDS.worst


def cut_into_experts(original, folder, count=4):
    """The router is zero and chooses all, so each expert has the weight 1 / count."""
    shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((original / "config.json").read_text())
    config |= {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
    config |= {"num_local_experts": count, "num_experts_per_tok": count}
    config["intermediate_size"] //= count
    (folder / "config.json").write_text(json.dumps(config))
    named = tensor_files.read(original / "model.safetensors")
    for layer in range(config["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        gate, up, down = (
            named.pop(f"{at}.mlp.{part}_proj.weight")[1] for part in ("gate", "up", "down")
        )
        down = to_float((down.astype("<u4") << 16).view("<f4") * count, "BF16")[0].array
        at += ".block_sparse_moe"
        named[f"{at}.gate.weight"] = "BF16", np.zeros((count, config["hidden_size"]), "<u2")
        for name, whole, axis in [("w1", gate, 0), ("w3", up, 0), ("w2", down, 1)]:
            for expert, part in enumerate(np.split(whole, count, axis)):
                named[f"{at}.experts.{expert}.{name}.weight"] = "BF16", part
    tensor_files.write(folder / "model.safetensors", named)
    return folder


@pytest.mark.full
def test_the_real_model_cut_into_experts_matches_the_original(
    verbatim, real_model, tmp_path, soaking
):
    reference = load_reference("real")
    del reference["model_digest"]
    folder = cut_into_experts(real_model, tmp_path / "model")
    for profile in BOUNDS if soaking else [PORTABLE]:
        compare(verbatim, reference, folder, profile, short=profile != PORTABLE or not soaking)
    shutil.rmtree(folder)
