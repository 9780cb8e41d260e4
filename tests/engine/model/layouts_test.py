"""Every way to store experts, and a text model beside a vision tower, gives the same bits."""

import json

import numpy as np
import pytest

from tests.engine.model.folders import CONFIG, GONE, change
from tests.engine.model.weights import (
    PLAIN,
    PORTABLE,
    fingerprint,
    renamed,
    reshaped,
    rewrite,
    transposed,
    without,
)
from tools import quantised_models, tiny_models
from tools.quantised_models import (
    LAYOUTS,
    fuse_experts,
    stored,
)

EXPERTS = "model.layers.0.mlp.experts"
GATE_UP, DOWN = f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj"


def fused(edit):
    return lambda named: edit(fuse_experts(named))


MLP = ("block_sparse_moe", "mlp")
FORMS = {
    "fused": fuse_experts,
    "fused under mlp": fused(renamed(MLP)),
    "Qwen's names": renamed(MLP, ("w1", "gate_proj"), ("w3", "up_proj"), ("w2", "down_proj")),
}


@pytest.mark.parametrize(
    ("family", "form"),
    [("qwen3_moe", "fused"), ("qwen3_5_moe", "fused"), *(("mixtral", form) for form in FORMS)],
)
def test_plain_experts(verbatim, tiny_models, tmp_path, family, form):
    model = quantised_models.write_model(tmp_path / "model", PLAIN, family)
    want = fingerprint(verbatim, tiny_models(family), PORTABLE)
    assert fingerprint(verbatim, model, PORTABLE) == want
    assert fingerprint(verbatim, rewrite(model, FORMS[form]), PORTABLE) == want


@pytest.mark.parametrize(
    "layout", ["fp8-block", "fp8-block-e8m0", "fp8-tensor", "int4", "int8-packed"]
)
def test_fused_experts_in_codes(verbatim, tmp_path, layout):
    sizes = {"moe_intermediate_size": 256, "hidden_size": 256, "num_hidden_layers": 1}
    model = quantised_models.write_model(tmp_path / "model", layout, "qwen3_moe", **sizes)
    want = fingerprint(verbatim, model, PORTABLE)
    assert fingerprint(verbatim, rewrite(model, fuse_experts), PORTABLE) == want


def both_transposed(named):
    return reshaped(GATE_UP, transposed)(reshaped(DOWN, transposed)(named))


ONE = stored("F32", [1])
FAULTS = {
    "an expert is missing": (
        without(rf"{EXPERTS}\.4\..*"),
        f"tensor {EXPERTS}.4.gate_proj.weight is missing",
    ),
    "a fused tensor is missing": (fused(without(DOWN)), f"there is no {DOWN}"),
    "too few experts": (
        fused(reshaped(GATE_UP, lambda a: a[1:])),
        f"{GATE_UP} has the shape [5, 256, 128], but config.json implies [6, 256, 128]",
    ),
    "flattened": (
        fused(reshaped(DOWN, lambda a: a.reshape(-1, 128))),
        f"{DOWN} has the shape [768, 128]",
    ),
    "transposed": (fused(both_transposed), f"{GATE_UP} is transposed"),
    "both forms": (lambda named: named | fuse_experts(named), "two forms of the same weights"),
    "a bias": (fused(lambda named: named | {f"{DOWN}_bias": ONE}), f"{DOWN}_bias is not supported"),
    "packed": (
        fused(lambda named: named | {DOWN: stored("U8", np.zeros((6, 128, 64)))}),
        f"{DOWN} has the type U8",
    ),
}
FP8_FAULTS = {
    "no scales": (fused(without(f"{DOWN}_scale_inv")), f"{DOWN}_scale_inv is missing"),
    "other scales": (
        fused(reshaped(f"{GATE_UP}_scale_inv", lambda a: a[:, :1])),
        "has the shape [6, 1, 1], but config.json implies [6, 2, 1]",
    ),
    "scales beside plain weights": (
        fused(lambda named: named | {DOWN: stored("F32", np.zeros((6, 128, 128)))}),
        f"{DOWN}_scale_inv is not supported beside F32",
    ),
}


def refused(verbatim, folder, layout, width, edit, words):
    sizes = {"moe_intermediate_size": width, "num_hidden_layers": 1}
    model = rewrite(quantised_models.write_model(folder, layout, "qwen3_moe", **sizes), edit)
    verbatim("run", "-m", model, "Hi").fails(2, "model.safetensors", words)


@pytest.mark.parametrize("fault", FAULTS | FP8_FAULTS)
def test_a_fault_among_the_experts_is_named(verbatim, tmp_path, fault):
    layout = PLAIN if fault in FAULTS else LAYOUTS["fp8-block"]
    refused(verbatim, tmp_path / "model", layout, 128, *(FAULTS | FP8_FAULTS)[fault])


PACKED_FAULTS = [
    ("int4", fused(without(f"{DOWN}_scale")), f"{DOWN}_scale is missing"),
    ("int4", fused(reshaped(f"{DOWN}_packed", lambda a: a[1:])), "gives the shape [5, 128, 16]"),
    ("int4", fused(reshaped(f"{DOWN}_scale", lambda a: a[1:])), "implies [6, 128, 4]"),
    ("int4-zeros", fuse_experts, f"{GATE_UP}_zero_point is not supported"),
    ("int4-zeros", fused(without(f"{EXPERTS}.*_zero_point")), "no scheme of symmetric integers"),
    ("mxfp4", fuse_experts, f"{GATE_UP}_packed has the type U8"),
]


@pytest.mark.parametrize(("layout", "edit", "words"), PACKED_FAULTS)
def test_a_fault_among_packed_experts_is_named(verbatim, tmp_path, layout, edit, words):
    refused(verbatim, tmp_path / "model", layout, 128, edit, words)


def test_a_square_tensor_does_not_hide_that_its_pair_is_transposed(verbatim, tmp_path):
    edit = fused(both_transposed)
    refused(verbatim, tmp_path / "model", PLAIN, 64, edit, f"{DOWN} is transposed")


def test_no_block_of_scales_may_span_a_fused_gate_and_up(verbatim, tmp_path):
    refused(verbatim, tmp_path / "model", "fp8-block", 96, fuse_experts, "an expert's 96 rows")


LINEAR = "model.language_model.layers.0.linear_attn"


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (without(f"{LINEAR}.A_log"), f"tensor {LINEAR}.A_log is missing"),
        (reshaped(f"{LINEAR}.conv1d.weight", transposed), "implies [512, 1, 4]"),
    ],
)
def test_a_fault_in_delta_net_is_named(verbatim, tmp_path, edit, words):
    model = rewrite(tiny_models.write_model(tmp_path / "model", "qwen3_5_moe"), edit)
    verbatim("run", "-m", model, "Hi").fails(2, words)


@pytest.fixture
def outer(tmp_path):
    """A folder whose config has a `text_config`, and those settings."""
    folder = tiny_models.write_model(tmp_path / "model", "qwen3_5_moe")
    return folder, json.loads((folder / CONFIG).read_text())["text_config"]


@pytest.mark.parametrize("root", ["model.", "model.language_model."])
def test_the_text_model_alone(verbatim, outer, root):
    model, text = outer
    want = fingerprint(verbatim, model, PORTABLE)
    rewrite(model, renamed(("model.language_model.", root)))
    assert fingerprint(verbatim, model, PORTABLE) == want
    tiny_models.write_json(model / CONFIG, text | {"architectures": ["Qwen3_5MoeForCausalLM"]})
    assert fingerprint(verbatim, model, PORTABLE) == want


def test_the_outer_config_may_tie_the_head(verbatim, outer):
    model, text = outer
    want = fingerprint(verbatim, model, PORTABLE)
    change(model / CONFIG, {"text_config": text | {"tie_word_embeddings": False}})
    verbatim("run", "-m", model, "Hi").fails(2, "lm_head.weight is missing")
    change(model / CONFIG, {"tie_word_embeddings": True})
    assert fingerprint(verbatim, model, PORTABLE) == want


def test_vision_and_mtp_change_only_the_digest(verbatim, outer):
    model, _ = outer
    want, digests = fingerprint(verbatim, model, PORTABLE), set()
    for value in (1, 2):
        patch = stored("F32", np.full((2, 3, 2, 4, 4), value))
        more = {"model.visual.patch_embed.proj.weight": patch, "mtp.norm.weight": ONE}
        rewrite(model, lambda named, more=more: named | more)
        [answer] = verbatim.answers(model, [{"prompt": "Hi", "max_tokens": 1}])
        digests.add(answer["audit"]["model_digest"])
        assert fingerprint(verbatim, model, PORTABLE) == want
    assert len(digests) == 2


def test_the_text_configs_end_token_and_the_tokenizers_both_stop(verbatim, outer):
    model, _ = outer
    forced = [tiny_models.END_OF_TEXT, tiny_models.END_OF_TURN, tiny_models.START_OF_TURN]
    bodies = [{"prompt": "Hi", "max_tokens": 2, "logit_bias": {i: 100}} for i in forced]
    ends = [a["choices"][0]["finish_reason"] for a in verbatim.answers(model, bodies)]
    assert ends == ["stop", "stop", "length"]


def test_generation_settings_come_from_either_config_and_the_outer_wins(verbatim, outer):
    model, text = outer
    change(model / CONFIG, {"text_config": text | {"max_new_tokens": 3}})
    for setting, want in [(GONE, 3), (None, 3), (2, 2)]:
        change(model / CONFIG, {"max_new_tokens": setting})
        [answer] = verbatim.answers(model, [{"prompt": "Hi", "ignore_eos": True}])
        assert answer["usage"]["completion_tokens"] == want


def test_rope_outside_the_text_config_is_refused_unless_it_says_the_same(verbatim, outer):
    model, text = outer
    change(model / CONFIG, {"rope_scaling": text["rope_parameters"]})
    verbatim("run", "-m", model, "--max-tokens", 1, "Hi").ok()
    change(model / CONFIG, {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}})
    verbatim("run", "-m", model, "Hi").fails(2, "rope_scaling is not supported outside text_config")
