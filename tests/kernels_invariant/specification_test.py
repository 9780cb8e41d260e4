"""The numpy copy of docs/spec/arithmetic.md and jobs.md takes a job and a model's files, and gives
the program's trace."""

import base64
import functools
import hashlib
import json
import re
import shutil
from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pytest

from tests.engine.model.weights import AWKWARD_FAMILIES, PLAIN, rewrite
from tests.harness import BUILD_DIR, ROOT, Verbatim
from tests.kernels_invariant.specification import F32, LIMITS
from tests.kernels_invariant.specification_choices import Run
from tests.kernels_invariant.specification_weights import Files, widen
from tests.replay.forgery import parts_of
from tools import quantised_models, tiny_models
from tools.tiny_models import tensor_files
from tools.tiny_models.adapters import PATTERNS, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of NaNs and infinities
PROFILES = [*LIMITS]


def in_each_profile(name, cases):
    """Without --full, the cases take the profiles in turn."""
    return pytest.mark.parametrize(
        (name, "profile"),
        [
            pytest.param(case, profile, marks=[pytest.mark.full] * (i % 3 != turn))
            for i, case in enumerate(cases)
            for turn, profile in enumerate(PROFILES)
        ],
    )


def prompt(n):
    return [i * i % 499 for i in range(3, n + 3)]


SHORT = {"prompt": prompt(11), "max_tokens": 2, "temperature": 0, "ignore_eos": True}
PAIRS = {"query": "is it so", "documents": ["the answer", "x, y"]}
SMALL = {"hidden_size": 40, "intermediate_size": 24, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 24}
SLIDING = {"num_hidden_layers": 2, "sliding_window": 5}
SPARSE = {"moe_intermediate_size": 24, "shared_expert_intermediate_size": 16}
RECURRENT = {"num_hidden_layers": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 64}
RECURRENT |= {"linear_num_value_heads": 4, "head_dim": 32}
GROWING = tiny_models.FAMILIES["ministral3"].settings["rope_parameters"]
GROWING = GROWING | {"original_max_position_embeddings": 4}

# A family of tools/tiny_models, with its settings beside SMALL and a request.
MODELS = {
    "llama2": ({}, SHORT),
    "llama3": ({"intermediate_size": 264}, SHORT),  # past the first chunk
    "llama_biased": ({}, SHORT),
    "qwen2": (SLIDING, SHORT),
    "qwen3": ({}, SHORT),
    "smollm3": ({"num_hidden_layers": 2}, SHORT),
    "granite": ({}, SHORT),
    "phi3": ({}, SHORT),
    "qwen3_5": (RECURRENT | {"linear_key_head_dim": 64, "attention_bias": True}, SHORT),
    "qwen3_5_moe": (RECURRENT | SPARSE, SHORT),
    "qwen3_moe": ({"moe_intermediate_size": 24}, SHORT),
    "mixtral": ({}, SHORT),
    "gemma3": (SLIDING, SHORT),
    "gemma4": (SLIDING | {"attention_bias": True}, SHORT | {"prompt": prompt(6)}),  # a head of 512
    "gemma4_moe": (SLIDING | {"moe_intermediate_size": 16, "global_head_dim": 32}, SHORT),
    "gpt_oss": (SLIDING, SHORT),
    "ministral3": ({"rope_parameters": GROWING}, SHORT),
    "bert": ({"num_hidden_layers": 2}, {"input": [[5], prompt(9)], "dimensions": 35}),
    "bert_masked": ({}, {"input": prompt(9)}),
    "xlm_roberta": ({}, {"input": prompt(9)}),
    "bert_reranker": ({}, PAIRS),
    "roberta_reranker": ({}, PAIRS),
    "qwen3_embedding": ({}, {"input": prompt(9)}),
    "mistral_embedding": ({}, {"input": prompt(9)}),
    "qwen3_reranker": ({}, PAIRS),
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    @functools.cache
    def folder(family):
        settings = SMALL | MODELS[family][0]
        return tiny_models.write_model(tmp_path_factory.mktemp(family), family, **settings)

    return folder


def receipt(program, model, body, profile):
    """Its parts."""
    [answer] = program.answers(model, [body], "--device", "cpu", "--arithmetic", profile)
    return parts_of(program, answer)


@pytest.fixture(scope="module")
def usual(small, tmp_path_factory):
    """The receipt of a family's request in MODELS. Tests share it."""
    program = Verbatim(tmp_path_factory.mktemp("usual"))

    @functools.cache
    def parts(family, profile):
        return receipt(program, small(family), MODELS[family][1], profile)

    return lambda family, profile="portable-1": parts(family, profile)


def check(parts, files, profile, language=()):
    guesses = [choice["tokens"][:-1] for choice in parts["trace"]["choices"]]
    assert Run(parts["job"], files, profile, language, guesses).trace() == parts["trace"]


def checked_trace(job, folder, profile, language=()):
    """Of any job, whether or not a request could make it."""
    runner = Verbatim(folder, BUILD_DIR / "tests/engine/job/run_job")
    trace = runner(folder, profile, stdin=json.dumps(job)).ok().json()
    check({"job": job, "trace": trace}, Files(folder), profile, language)
    return trace


def finishes(trace):
    return {choice["finish"] for choice in trace["choices"]}


# ---- Jobs as requests make them ----


@in_each_profile("family", MODELS)
def test_each_family(small, usual, family, profile):
    check(usual(family, profile), Files(small(family)), profile)
    assert "failed" not in finishes(usual(family, profile)["trace"])


# Sliding with sinks, full, and both ways.
LONG_SETTINGS = {"gpt_oss": {"sliding_window": 70, "num_local_experts": 2}, "qwen3": {}, "bert": {}}


@in_each_profile("family", LONG_SETTINGS)
def test_pages_and_segments(verbatim, tiny_models, family, profile):
    narrow = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 1, "head_dim": 16}
    folder, tokens = tiny_models(family, **SMALL | narrow | LONG_SETTINGS[family]), prompt(260)
    body = {"input": tokens} if family == "bert" else SHORT | {"prompt": tokens}
    check(receipt(verbatim, folder, body, profile), Files(folder), profile)


def test_no_family_is_left_out():
    like_others = {"default", "mistral"}
    assert {*MODELS, *like_others} == {*tiny_models.FAMILIES, *tiny_models.POOLED}


def test_draws_and_logprobs(verbatim, tiny_models):
    folder = tiny_models("qwen2", **SMALL, vocab_size=1100)  # past the first tile
    body = SHORT | {"prompt": [prompt(5), prompt(3)], "max_tokens": 12, "n": 2, "seed": 7}
    body |= {"logit_bias": {"17": 7.3}, "repetition_penalty": 1.2, "frequency_penalty": 0.3}
    body |= {"presence_penalty": -0.7, "temperature": 1.3, "min_p": 0.03, "top_k": 40, "top_p": 0.9}
    parts = receipt(verbatim, folder, body | {"logprobs": 3, "echo": True}, "portable-1")
    check(parts, Files(folder), "portable-1")
    assert len(parts["trace"]["prompt_hashes"]) == 2


def test_a_response_has_the_traces_fingerprint(verbatim, small, usual):
    [answer] = verbatim.answers(small("qwen3"), [SHORT], "--device", "cpu")
    hashes = bytes.fromhex(usual("qwen3")["trace"]["choices"][0]["hashes"])
    assert answer["choices"][0]["fingerprint"] == hashlib.sha256(hashes).hexdigest()


def test_a_response_has_the_values_that_the_trace_hashes(verbatim, small, usual):
    def both(family):
        [answer] = verbatim.answers(small(family), [MODELS[family][1]], "--device", "cpu")
        job = usual(family)["job"]
        return answer, [v.tolist() for v in Run(job, Files(small(family)), "portable-1").pooled()]

    answer, vectors = both("bert")
    assert [F32(datum["embedding"]).tolist() for datum in answer["data"]] == vectors
    answer, scores = both("roberta_reranker")
    assert {r["index"]: [F32(r["relevance_score"])] for r in answer["results"]} == dict(
        enumerate(scores)
    )


def check_quantised(verbatim, folder, layout, family, profile):
    """In most of these families, no group, block or word divides the sides."""
    sizes = {"hidden_size": 64, "intermediate_size": 32, "moe_intermediate_size": 32}
    sizes = {"intermediate_size": 138} if family in AWKWARD_FAMILIES else sizes
    quantised_models.write_model(folder, layout, family, **SMALL | sizes)
    if family == "qwen3_moe":
        rewrite(folder, quantised_models.fuse_experts)
    parts = receipt(verbatim, folder, SHORT | {"prompt": prompt(2), "max_tokens": 1}, profile)
    check(parts, Files(folder), profile)


@pytest.mark.parametrize(
    ("layout", "profile", "family"),
    [
        (layout, *turn)
        for layout, turn in zip(
            quantised_models.LAYOUTS, cycle(product(PROFILES, AWKWARD_FAMILIES))
        )
    ],
)
def test_each_layout_of_codes(verbatim, tmp_path, layout, profile, family):
    check_quantised(verbatim, tmp_path / "model", layout, family, profile)


# Between them, every kind of code, scale, zero and map, and each way of fusing experts.
CODES = dict.fromkeys(["mixed", "mxfp8", "gptq-ordered", "modelopt-nvfp4"], "llama2")
CODES |= {"mxfp4": "gpt_oss", "fp8-tensor": "qwen3_moe", "int4": "qwen3_moe"}


@in_each_profile("layout", CODES)
def test_each_kind_of_code(verbatim, tmp_path, layout, profile):
    check_quantised(verbatim, tmp_path / "model", layout, CODES[layout], profile)


# Only with binary32 scales is an integer's weight rounded at all.
WIDE_SCALES = replace(quantised_models.INT8_PACKED, scales="F32", zeros=True)
WHOLE_ZEROS = replace(quantised_models.GPTQ, zero_offset=0)
RARE_LAYOUTS = {
    "binary32 scales": quantised_models.compressed(WIDE_SCALES, replace(WIDE_SCALES, codes="int4")),
    "whole zeros": quantised_models.declared("gptq", WHOLE_ZEROS, bits=4, group_size=32, sym=True),
}


@in_each_profile("name", RARE_LAYOUTS)
def test_rare_layouts_of_codes(verbatim, tmp_path, name, profile):
    check_quantised(verbatim, tmp_path / "model", RARE_LAYOUTS[name], "llama2", profile)


ADAPTERS = {"gemma4": {}, "llama3": PATTERNS, "phi3": {"r": 5, "lora_alpha": 7}}
ADAPTERS |= {"qwen3_5_moe": {"root": "model."}}


@in_each_profile("family", ADAPTERS)
def test_adapters(verbatim, small, tmp_path, family, profile):
    adapter = write_adapter(tmp_path / "adapter", small(family), **ADAPTERS[family])
    parts = receipt(verbatim, adapter, MODELS[family][1], profile)
    check(parts, Files(small(family), adapter), profile)
    with pytest.raises(AssertionError):
        check(parts, Files(small(family)), profile)


NAN, INF, HUGE = np.nan, np.inf, 1e15
# The first values of some tensors are replaced, each tensor by the end of its name.
EXTREMES = {
    "q, k and v saturate": ("llama3", dict.fromkeys(["q_proj", "k_proj", "v_proj"], [HUGE])),
    "DeltaNet saturates": (
        "qwen3_5",
        {"in_proj_qkv": [HUGE], "in_proj_a": [HUGE], "in_proj_b": [HUGE], "conv1d": [9]},
    ),
    "a step is past exp's range": ("qwen3_5", {"dt_bias": [80], "A_log": [-6]}),
    "a decay is NaN": ("qwen3_5", {"A_log": [NAN, INF, -INF]}),
    "a gate is NaN": ("qwen3_5", {"q_proj.bias": [0] * 32 + [NAN, INF, -INF]}),
    "a sink is NaN": ("gpt_oss", {"sinks": [NAN, INF]}),
    "routes saturate and tie": ("gpt_oss", {"router.bias": [HUGE, INF, HUGE, -INF]}),
    "a clamp takes infinities": ("gpt_oss", {"gate_up_proj_bias": [INF, INF, -80, -INF] * 60}),
    "a capped logit is infinite": ("gemma4", {"model.norm": [INF]}),
    "a norm's squares overflow": ("bert", {"0.output.dense.bias": [1e30]}),
    "a pooler takes infinities": ("bert_reranker", {"pooler.dense.bias": [INF, -INF]}),
    "a dropped element is NaN": ("bert", {"1.output.LayerNorm.bias": [0] * 39 + [NAN]}),
    "a length is tiny": ("qwen3_embedding", {"model.norm": [1e-16] * 40}),
    "fails: a key is NaN": ("llama3", {"k_proj": [NAN]}),
    "fails: a step is NaN": ("qwen3_5", {"dt_bias": [NAN]}),
    "fails: a route is NaN": ("gpt_oss", {"1.mlp.router.bias": [NAN]}),
    "fails: a capped logit is NaN": ("gemma4", {"model.norm": [NAN]}),
    "fails: a length overflows": ("qwen3_embedding", {"model.norm": [1e30]}),
    "fails: a score is infinite": ("roberta_reranker", {"out_proj.bias": [INF]}),
    "fails: a pooler takes a NaN": ("bert_reranker", {"pooler.dense.bias": [NAN]}),
}


def replace_first_values(folder, changes):
    unused = set(changes)
    for path in folder.glob("*.safetensors"):
        tensors = quantised_models.read_safetensors(path)
        for name, tensor in tensors.items():
            for ending, first in changes.items():
                if f"model.{name}".removesuffix(".weight").endswith(ending):
                    values = widen(tensor)
                    values.flat[: len(first)] = first
                    tensors[name] = quantised_models.Stored("F32", values)
                    unused.discard(ending)
        tensor_files.write(path, tensors)
    assert not unused


@in_each_profile("case", EXTREMES)
def test_infinities_and_nans(small, usual, tmp_path, case, profile):
    family, changes = EXTREMES[case]
    folder = shutil.copytree(small(family), tmp_path / "model")
    replace_first_values(folder, changes)
    trace = checked_trace(usual(family)["job"], folder, profile)
    assert ("failed" in finishes(trace)) == case.startswith("fails")


def test_no_zero_in_a_vector_has_a_sign(verbatim, small, tmp_path):
    folder = shutil.copytree(small("qwen3_embedding"), tmp_path / "model")
    replace_first_values(folder, {"model.norm": [0] * 16})
    [answer] = verbatim.answers(folder, [{"input": prompt(3), "encoding_format": "base64"}])
    assert base64.b64decode(answer["data"][0]["embedding"]).startswith(bytes(4 * 16))


# ---- Jobs that no request makes ----


def merged(old, changes):
    """The changes of `kinds` go by the type of a block."""
    if isinstance(old, list) and isinstance(changes, dict):
        return [merged(kind, changes.get(kind["type"], {})) for kind in old]
    if not isinstance(old, dict):
        return changes
    return old | {key: merged(old.get(key), value) for key, value in changes.items()}


YARN = {"kind": "yarn", "theta": 50.0, "factor": 3.0, "original_positions": 40, "still_pairs": 1}
YARN |= {"beta_fast": 4.0, "beta_slow": 0.5}
HEADS = {"unturned": 4, "v_norm": True, "growth": 0.3, "growth_span": 2, "scale": 0.3}
CLAMPED = {"activation": "gated_clamped", "limit": 0.5, "slope": 1.5}
GAIN, PLUS_ONE = {"gain": 0.7}, {"norm": {"plus_one": True}}
# Members together that no family has together.
MIXTURES = {
    "gpt_oss": {
        "kinds": {
            "attention": HEADS | GAIN | {"rope": YARN},
            "experts": GAIN | {"renormalise": False},
        },
        "head": GAIN | {"cap": 3.0},
    },
    "qwen3_5_moe": {
        "kinds": {"delta_net": GAIN, "attention": HEADS, "experts": CLAMPED | GAIN},
    },
    "gemma4_moe": {
        "kinds": {"attention": PLUS_ONE, "experts": PLUS_ONE | CLAMPED | {"renormalise": False}}
    },
    "bert": {
        "embedding_gain": 1.5,
        "kinds": {
            "attention": GAIN | {"rope": YARN, "scale": 0.3, "keeps_norm": False},
            "mlp": GAIN | PLUS_ONE | {"norm": {"centred": False, "plus_one": True}},
        },
    },
    "bert_reranker": {"head": {"pooling": "mean", "bias": False}},
}


def mixed(usual, family):
    job = merged(usual(family)["job"], {"architecture": MIXTURES[family]})
    return merged(job, {"pooling": {"skipped": 2}}) if family == "bert_reranker" else job


@in_each_profile("family", MIXTURES)
def test_members_in_other_company(small, usual, family, profile):
    trace = checked_trace(mixed(usual, family), small(family), profile)
    assert "failed" not in finishes(trace)


@in_each_profile("family", ["gemma4_moe"])
def test_separate_experts_and_a_router_with_a_gain_may_have_biases(
    usual, tmp_path, family, profile
):
    def with_biases(named):
        for name in [
            name for name in named if re.search(r"(experts.*|router)\W.*proj.weight", name)
        ]:
            bias = tiny_models.noise(name, named[name].array.shape[:1], 0.5)
            named[name.replace("weight", "bias")] = quantised_models.Stored("F32", bias)
        return named

    folder = quantised_models.write_model(tmp_path, PLAIN, family, **SMALL | MODELS[family][0])
    job = merged(usual(family)["job"], {"architecture": {"kinds": {"experts": {"bias": True}}}})
    assert "failed" not in finishes(checked_trace(job, rewrite(folder, with_biases), profile))


def b64(text):
    return base64.b64encode(text.encode()).decode()


def spelled(*spellings, special=()):
    """Respells the tokens from 10 on, and allows only those and the stop token, 2."""
    tokens = range(10, 10 + len(spellings))
    return {
        "respellings": [
            {"token": token, "bytes": b64(text), "special": text in special}
            for token, text in zip(tokens, spellings, strict=True)
        ],
        "sampling": {"allowed": [2, *tokens]},
    }


LANGUAGE = ["abab", "ababab", "abba", "aabb<a>", "a<a>ab</a>b"]
BUDGET = {"start": b64("<a>"), "end": b64("</a>"), "tokens": 1, "closing": [13, 14]}
TAGS = spelled("a", "b", " <a>", "</", "a>", "<a>")
ENDINGS = {
    "banned and respelled": spelled("a", "b", "ab", "c", "", special=["c"])
    | {"banned": [12], "stop": {"strings": [b64("a"), b64("ba"), b64("aa")], "min_tokens": 2}},
    "a text budget": TAGS | {"text_budget": BUDGET, "banned": [2, 10, 13]},
    "a budget that is open": TAGS | {"text_budget": BUDGET | {"start": "", "tokens": 3}},
    "a prefix": spelled("a", "b", "ab", "ba", special=["ba"]) | {"grammar_prefix": b64("ab")},
    "a prefix that is whole": TAGS | {"grammar_prefix": b64("abba")},
    "a prefix and a budget": TAGS
    | {"grammar_prefix": b64("a"), "text_budget": BUDGET | {"tokens": 0}},
    "a prefix and reasoning": TAGS
    | {"grammar_prefix": b64("aba"), "banned": [13]}
    | {"reasoning": {"start_token": 12, "end_token": 13, "budget": 2}},
}


@pytest.fixture(scope="module")
def constrained(small, tmp_path_factory):
    """A receipt of version 2, whose grammar has LANGUAGE."""
    body = {"prompt": [5], "max_tokens": 7, "n": 8, "temperature": 2, "seed": 1}
    body |= {"guided_choice": LANGUAGE}
    return receipt(Verbatim(tmp_path_factory.mktemp("c")), small("granite"), body, "portable-1")


def ending(constrained, case):
    job = merged(constrained["job"], ENDINGS[case])
    return job if job["grammar_prefix"] else job | {"grammar": ""}


@pytest.mark.parametrize("case", ENDINGS)
def test_masks_and_ends(small, constrained, case):
    language = [text.encode() for text in LANGUAGE]
    checked_trace(ending(constrained, case), small("granite"), "portable-1", language)


def words_in_use(value):
    """The names of members that are not 0 or empty, and the texts that they hold."""
    if isinstance(value, dict):
        yield from (key for key, inner in value.items() if inner)
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from words_in_use(inner)
    elif isinstance(value, str):
        yield value


def test_these_jobs_use_every_member_that_the_page_names(usual, constrained):
    """But for an adapter, which test_adapters has, and the activation that is left out."""
    jobs = [usual(family)["job"] for family in MODELS]
    jobs += [mixed(usual, family) for family in MIXTURES]
    jobs += [ending(constrained, case) for case in ENDINGS]
    page = (ROOT / "docs/spec/jobs.md").read_text()
    table = page.partition("## `job`, version 2")[2].split("\n\n")[2]
    named, used = set(re.findall(r"`(\w+)`", table)), {*words_in_use(jobs)}
    assert len(named) > 80 and named - used == {"adapter", "gated_silu"}
