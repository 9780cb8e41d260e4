"""The forms in which Gemma, gpt-oss and Mistral's models are published."""

import json

import numpy as np
import pytest

from tests.engine.model.folders import CONFIG, GONE, SETTINGS, change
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
from tools.quantised_models import stored

OLD_ROOT, NEW_ROOT = "language_model.model.", "model.language_model."


def text_config(model):
    return json.loads((model / CONFIG).read_text())["text_config"]


@pytest.mark.parametrize("family", ["gemma3", "ministral3"])
def test_any_root_and_the_text_model_alone(verbatim, tmp_path, family):
    model = tiny_models.write_model(tmp_path / "model", family)
    want = fingerprint(verbatim, model, PORTABLE)
    rewrite(model, renamed((OLD_ROOT, NEW_ROOT), ("language_model.lm_head", "lm_head")))
    assert fingerprint(verbatim, model, PORTABLE) == want
    rewrite(model, renamed((NEW_ROOT, "model.")))
    name = f"{tiny_models.FAMILIES[family].architecture}ForCausalLM"
    tiny_models.write_json(model / CONFIG, text_config(model) | {"architectures": [name]})
    assert fingerprint(verbatim, model, PORTABLE) == want


def test_mistral_small_is_a_mistral_with_its_processors_template(verbatim, tmp_path):
    model = tiny_models.write_model(tmp_path / "model", "mistral")
    chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 2}
    [want] = verbatim.answers(model, [chat])
    text = json.loads((model / CONFIG).read_text())
    outer = {"architectures": ["Mistral3ForConditionalGeneration"], "model_type": "mistral3"}
    tiny_models.write_json(model / CONFIG, outer | {"text_config": text})
    rewrite(model, lambda named: {f"language_model.{name}": t for name, t in named.items()})
    change(model / SETTINGS, {"chat_template": GONE, "processor_class": "PixtralProcessor"})
    template = {"chat_template": tiny_models.CHAT_TEMPLATE}
    tiny_models.write_json(model / "chat_template.json", template)
    [got] = verbatim.answers(model, [chat])
    assert got["choices"] == want["choices"]
    assert "chat_template.json" in verbatim("pull", "--json", model).ok().stdout
    verbatim("replay", got["id"], "-m", model).ok()


def test_a_token_with_no_row_is_refused_in_a_prompt(verbatim, tmp_path):
    """The text-only Gemmas share the tokenizer of those that see."""
    model = tiny_models.write_model(tmp_path / "model", "gemma3")
    added = tiny_models.tokenizer()["added_tokens"]
    image = added[0] | {"id": tiny_models.TOKENIZER_SIZE, "content": "<image_soft_token>"}
    change(model / "tokenizer.json", {"added_tokens": [*added, image]})
    verbatim.answers(model, [{"prompt": "Hi", "max_tokens": 1}])
    asked = tmp_path / "asked.jsonl"
    asked.write_text(json.dumps({"prompt": "Hi <image_soft_token>", "max_tokens": 1}))
    [answer] = verbatim("run", "-m", model, "--input", asked).fails(2).json_lines()
    assert "prompt has the token id 500" in answer["error"]["message"]


def test_gemma_4_may_list_its_heads_by_layer_or_be_unified(verbatim, tmp_path):
    model = tiny_models.write_model(tmp_path / "model", "gemma4")
    want, text = fingerprint(verbatim, model, PORTABLE), text_config(model)
    heads = {"head_dim": text.pop("global_head_dim")}
    heads["num_key_value_heads"] = text.pop("num_global_key_value_heads")
    text["per_layer_config"] = {"01": heads}
    change(model / CONFIG, {"text_config": text})
    assert fingerprint(verbatim, model, PORTABLE) == want
    del text["hidden_size_per_layer_input"]
    outer = {"architectures": ["Gemma4UnifiedForConditionalGeneration"]}
    text["model_type"] = "gemma4_unified_text"
    change(model / CONFIG, outer | {"model_type": "gemma4_unified", "text_config": text})
    assert fingerprint(verbatim, model, PORTABLE) == want


def test_gemmas_experts_may_be_stored_one_by_one(verbatim, tmp_path):
    want = fingerprint(verbatim, tiny_models.write_model(tmp_path / "a", "gemma4_moe"), PORTABLE)
    model = quantised_models.write_model(tmp_path / "b", PLAIN, "gemma4_moe")
    assert fingerprint(verbatim, model, PORTABLE) == want
    rewrite(model, renamed((".experts.", ".moe.experts.")))
    assert fingerprint(verbatim, model, PORTABLE) == want


def test_woven_experts_of_many_pieces(verbatim, tmp_path):
    sizes = {"intermediate_size": 6400, "num_local_experts": 2, "num_hidden_layers": 1}
    model, twin = (
        quantised_models.write_model(tmp_path / f"{twin}", "mxfp4", "gpt_oss", twin, **sizes)
        for twin in (None, "bfloat16")
    )
    assert fingerprint(verbatim, model, PORTABLE) == fingerprint(verbatim, twin, PORTABLE)


DOWN = "model.layers.0.mlp.experts.down_proj"
BLOCKS, SCALES, BIAS = f"{DOWN}_blocks", f"{DOWN}_scales", f"{DOWN}_bias"
PLAIN_DOWN = {DOWN: stored("F32", np.zeros((5, 96, 160)))}
WOVEN_FAULTS = {
    "no codes": (without(BLOCKS), f"{DOWN} is missing, and there is no {BLOCKS}"),
    "no scales": (without(SCALES), f"{SCALES} is missing"),
    "no bias": (without(BIAS), f"{BIAS} is missing"),
    "flat codes": (reshaped(BLOCKS, lambda a: a.reshape(5, 160, 48)), "implies [5, 160, 3, 16]"),
    "other scales": (reshaped(SCALES, transposed), "implies [5, 160, 3]"),
    "a flat bias": (reshaped(BIAS, np.ravel), "implies [5, 160]"),
    "a scale that is NaN": (reshaped(SCALES, lambda a: a | 255), "gives a scale of nan"),
    "both forms": (lambda named: named | PLAIN_DOWN, f"{BLOCKS} is not supported beside F32"),
    "plain rows": (
        lambda named: reshaped(DOWN, transposed)(without(f"{BLOCKS}|{SCALES}")(named) | PLAIN_DOWN),
        "implies [5, 96, 160]",
    ),
}


@pytest.mark.parametrize("fault", WOVEN_FAULTS)
def test_a_fault_among_woven_experts_is_named(verbatim, tmp_path, fault):
    edit, words = WOVEN_FAULTS[fault]
    model = quantised_models.write_model(tmp_path / "m", "mxfp4", "gpt_oss", num_hidden_layers=1)
    verbatim("run", "-m", rewrite(model, edit), "Hi").fails(2, words)


def test_blocks_need_their_method(verbatim, tmp_path):
    model = quantised_models.write_model(tmp_path / "m", "mxfp4", "gpt_oss", num_hidden_layers=1)
    change(model / CONFIG, {"quantization_config": GONE})
    verbatim("run", "-m", model, "Hi").fails(2, "needs the quant_method mxfp4")
