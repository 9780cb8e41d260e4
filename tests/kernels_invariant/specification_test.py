"""The numpy copy of docs/spec/arithmetic.md gives the program's tokens, logprobs, fingerprints,
vectors and scores."""

import hashlib

import numpy as np
import pytest

from tests.kernels_invariant.specification import (
    F32,
    Encoder,
    Model,
    draw,
    fingerprint,
    logprob,
    mean,
    sigmoid_times,
    tanh,
    unit_length,
)
from tests.kernels_invariant.specification_families import MODELS
from tests.replay.replay_forgery_test import forger
from tools.quantised_models import read_safetensors, write_model
from tools.tiny_models.adapters import WEIGHTS, WRAPPER, write_adapter


@pytest.mark.parametrize(
    ("family", "profile", "settings"),
    [
        ("qwen2", "portable-1", {"num_hidden_layers": 2, "sliding_window": 70}),
        ("qwen3", "hopper-1", {"num_hidden_layers": 1}),
        ("llama3", "ampere-1", {"num_hidden_layers": 1}),
        ("granite", "portable-1", {"num_hidden_layers": 1, "rope_theta": 10000}),
        ("granite", "hopper-1", {"num_hidden_layers": 1, "rope_theta": 10000}),
        ("smollm3", "portable-1", {"num_hidden_layers": 2, "rope_theta": 2e6}),
        ("qwen3_5_moe", "portable-1", {"linear_num_value_heads": 4}),
        ("qwen3_5_moe", "hopper-1", {"linear_num_value_heads": 2}),
        ("qwen3_moe", "portable-1", {"num_hidden_layers": 1}),
    ],
)
def test_the_page_is_enough_to_reproduce_the_bits(verbatim, tiny_models, family, profile, settings):
    shape = {"hidden_size": 40, "intermediate_size": 264, "vocab_size": 1100, "head_dim": 16}
    folder = tiny_models(family, num_attention_heads=2, num_key_value_heads=1, **shape, **settings)
    body = {
        "prompt": [i * i % 499 for i in range(246)],
        "max_tokens": 20,  # past the first segment
        "n": 2,
        "seed": 7,
        "logit_bias": {"17": 7.3},
        "repetition_penalty": 1.2,
        "frequency_penalty": 0.3,
        "presence_penalty": -0.7,
        "temperature": 1.3,
        "min_p": 0.03,
        "top_k": 40,
        "top_p": 0.9,
        "ignore_eos": True,
        "logprobs": 0,
        "return_token_ids": True,
    }
    [response] = verbatim.answers(folder, [body], "--device", "cpu", "--arithmetic", profile)
    choice = response["choices"][1]
    output = choice["token_ids"]
    rows = Model(folder, profile).logits(body["prompt"] + output[:-1], len(body["prompt"]) - 1)
    assert fingerprint(rows) == choice["fingerprint"]
    assert [draw(row, body, 1, output[:i]) for i, row in enumerate(rows)] == output
    assert list(map(logprob, rows, output)) == list(map(F32, choice["logprobs"]["token_logprobs"]))


SMALL = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "num_attention_heads": 2}
SMALL |= {"num_key_value_heads": 1, "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("family", "profile", "settings"),
    [
        ("gemma3", "ampere-1", {}),
        ("gemma4", "portable-1", {"num_attention_heads": 1}),  # of 512
        ("gemma4_moe", "portable-1", {"global_head_dim": 32}),
        ("gemma4_moe", "hopper-1", {"global_head_dim": 32}),
        ("gpt_oss", "portable-1", {}),
        ("gpt_oss", "hopper-1", {}),
        ("ministral3", "portable-1", {}),
    ],
)
def test_the_page_is_enough_for_the_rarer_fields(verbatim, tiny_models, family, profile, settings):
    """The prompt passes each window, and Ministral's span."""
    folder = tiny_models(family, **SMALL | settings)
    body = {"prompt": [i * i % 499 for i in range(260 if profile == "portable-1" else 155)]}
    body |= {"max_tokens": 3, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    [response] = verbatim.answers(folder, [body], "--device", "cpu", "--arithmetic", profile)
    [choice] = response["choices"]
    tokens = body["prompt"] + choice["token_ids"][:-1]
    rows = MODELS[family](folder, profile).logits(tokens, len(body["prompt"]) - 1)
    assert fingerprint(rows) == choice["fingerprint"]


def e4m3(code):
    e, m = (code >> 3 & 15).astype(int), (code & 7).astype(int)
    return np.where(code & 128, -1, 1) * np.where(e, np.ldexp(8 + m, e - 10), np.ldexp(m, -9))


def e2m1(code):
    return np.where(code & 8, -1, 1) * np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[code & 7]


def nvfp4_weights(stored, stem):
    pairs, scales, whole_scale = (
        stored[f"{stem}.weight_{part}"].array for part in ("packed", "scale", "global_scale")
    )
    codes = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(len(pairs), -1)
    return e2m1(codes).astype(F32) * (e4m3(scales).astype(F32) / whole_scale).repeat(16, axis=1)


@pytest.mark.parametrize("profile", ["portable-1", "hopper-1"])
def test_the_page_is_enough_for_a_quantised_model(verbatim, tmp_path, profile):
    shape = {"hidden_size": 48, "intermediate_size": 272, "num_hidden_layers": 1, "head_dim": 16}
    folder = write_model(tmp_path / "m", "nvfp4", "qwen3", **shape)
    model, stored = Model(folder, profile), read_safetensors(folder / "model.safetensors")
    for stem in (name.removesuffix(".weight_packed") for name in stored if "packed" in name):
        model.weights[f"{stem}.weight"] = nvfp4_weights(stored, stem)
    body = {"prompt": [5, 80, 7, 300, 41], "max_tokens": 1}
    [response] = verbatim.answers(folder, [body], "--device", "cpu", "--arithmetic", profile)
    assert fingerprint(model.logits(body["prompt"], 4)) == response["choices"][0]["fingerprint"]


@pytest.mark.parametrize("profile", ["portable-1", "hopper-1"])
def test_the_page_is_enough_for_an_adapter(verbatim, tiny_models, tmp_path, profile):
    shape = {"hidden_size": 40, "intermediate_size": 520, "num_hidden_layers": 1, "head_dim": 16}
    base = tiny_models("qwen2", num_attention_heads=2, num_key_value_heads=1, **shape)
    folder = write_adapter(tmp_path / "adapter", base, r=5, lora_alpha=7)
    model, stored = Model(base, profile), read_safetensors(folder / WEIGHTS)
    model.adapter = {
        name.removeprefix(WRAPPER).removesuffix(".lora_A.weight"): (
            a.array,
            stored[name.replace("lora_A", "lora_B")].array,
            F32(7 / 5),
        )
        for name, a in stored.items()
        if "lora_A" in name
    }
    body = {"prompt": [5, 80, 7, 300, 41], "max_tokens": 1}
    [response] = verbatim.answers(folder, [body], "--device", "cpu", "--arithmetic", profile)
    assert len(model.adapter) == 7
    assert fingerprint(model.logits(body["prompt"], 4)) == response["choices"][0]["fingerprint"]


ENCODER = {"hidden_size": 40, "intermediate_size": 264, "num_attention_heads": 2}
ENCODER |= {"num_hidden_layers": 1, "torch_dtype": "float32"}


def pooled_answer(verbatim, folder, profile, **body):
    flags = ("--device", "cpu", "--arithmetic", profile)
    [response] = verbatim.answers(folder, [body | {"return_token_ids": True}], *flags)
    return response


def assert_same_vector(datum, want):
    assert np.array(datum["embedding"], F32).tobytes() == (want + F32(0)).tobytes()


@pytest.mark.parametrize("profile", ["portable-1", "hopper-1", "ampere-1"])
def test_the_page_is_enough_for_a_mean_that_is_cut(verbatim, tiny_models, profile):
    folder = tiny_models("bert", **ENCODER | {"hidden_size": 96, "num_attention_heads": 3})
    texts = [[5], [i * i % 499 for i in range(260 if profile == "portable-1" else 70)]]
    response = pooled_answer(verbatim, folder, profile, input=texts, dimensions=45)
    for tokens, datum in zip(texts, response["data"], strict=True):
        rows = Encoder(folder, profile).last_rows(tokens)
        assert_same_vector(datum, unit_length(mean(rows)[:45]))


def test_the_page_is_enough_for_a_mean_that_skips_its_prompt(verbatim, tiny_models):
    folder = tiny_models("bert", **ENCODER | {"hidden_size": 96, "num_attention_heads": 3})
    response = pooled_answer(verbatim, folder, "portable-1", input="a b", prompt_name="query")
    [tokens] = response["prompt_token_ids"]
    rows = Encoder(folder, "portable-1").last_rows(tokens)
    assert_same_vector(response["data"][0], unit_length(mean(rows[-3:])))  # a, b and [SEP]


@pytest.mark.parametrize("profile", ["portable-1", "hopper-1"])
def test_the_page_is_enough_for_a_decoder_that_pools_and_its_hash(verbatim, tiny_models, profile):
    folder, tokens = tiny_models("qwen3_embedding", num_hidden_layers=1), [5, 80, 7, 300, 41]
    response = pooled_answer(verbatim, folder, profile, input=tokens)
    vector = unit_length(Model(folder, profile).last_rows(tokens)[-1])
    assert_same_vector(response["data"][0], vector)
    trace = forger(verbatim.folder)(verbatim.store, response["id"]).ok().json()["trace"]
    [choice] = trace["choices"]
    assert hashlib.sha256(bytes.fromhex(choice["hashes"])).hexdigest() == fingerprint([vector])


@pytest.mark.parametrize("profile", ["portable-1", "hopper-1"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_page_is_enough_for_a_score(verbatim, tiny_models, family, profile):
    folder = tiny_models(f"{family}_reranker", **ENCODER | {"num_hidden_layers": 2})
    documents = ["the answer", "b", "x, y and z"]
    response = pooled_answer(verbatim, folder, profile, query="is it so", documents=documents)
    model = Encoder(folder, profile)
    assert len(response["results"]) == len(documents)
    for result in response["results"]:
        tokens = response["prompt_token_ids"][result["index"]]
        if family == "bert":
            v = model.last_rows(tokens, second_part=tokens.index(tokens[-1]) + 1)[:1]
            score = model.product("classifier", tanh(model.product("model.pooler.dense", v)))
        else:
            hidden = tanh(model.product("classifier.dense", model.last_rows(tokens)[:1]))
            score = sigmoid_times(model.product("classifier.out_proj", hidden), F32(1))
        assert F32(result["relevance_score"]) == score.item()
