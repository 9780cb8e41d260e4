"""A folder is run as transformers runs it. refusals_test.py has those that are refused."""

import gzip
import json
import shutil

import pytest

from tests import harness
from tests.engine.model import folders
from tests.engine.model.folders import GENERATION, GENERATIONS, PROMPT, TOKENIZERS, Folder
from tools import quantised_models, tiny_models

RECORDED = json.loads(folders.RECORDED.read_text())
GREEDY = {"prompt": PROMPT, "temperature": 0, "max_tokens": 6, "return_token_ids": True}
PLAIN = RECORDED["answer: as written"]


def tokens(verbatim, folder, *flags, **fields):
    [response] = verbatim.answers(folder, [GREEDY | fields], *flags)
    return response["choices"][0]["token_ids"]


def refusal(verbatim, folder, *flags, **fields):
    requests = harness.write_json_lines(verbatim.folder / "refused.jsonl", [GREEDY | fields])
    [line] = verbatim("run", "-m", folder, "--input", requests, *flags).fails(2).json_lines()
    return line["error"]


def flags_of(entries):
    listed = [[t["id"], t["content"], [f for f in folders.FLAGS if t[f]]] for t in entries]
    return sorted(listed)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_prompts_get_the_ids_of_transformers(verbatim, tmp_path, name):
    folder, want = TOKENIZERS[name].write(tmp_path / "model"), RECORDED[f"tokenizer: {name}"]
    bodies = [{"prompt": text} for text in folders.TEXTS] + [{"messages": folders.MESSAGES}]
    wanted = [*want["texts"], want["chat"]]
    if want["chat_with_tools"] != want["chat"]:  # else the front end teaches the tools itself
        bodies.append({"messages": folders.MESSAGES, "tools": folders.TOOLS})
        wanted.append(want["chat_with_tools"])
    asked = [body | {"max_tokens": 1, "return_token_ids": True} for body in bodies]
    got = [r["choices"][0]["prompt_token_ids"] for r in verbatim.answers(folder, asked)]
    assert got == wanted

    shutil.rmtree(folder)  # so the store's copy must hold every file that counts
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == len(asked)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_added_tokens_are_those_of_transformers(build_dir, tmp_path, name):
    folder = TOKENIZERS[name].write(tmp_path / "model")
    got = harness.Verbatim(tmp_path, build_dir / "tests/engine/model/driver")(folder).ok().json()
    want = RECORDED[f"tokenizer: {name}"]["added"]
    assert flags_of(got["added_tokens"]) == want
    written = json.loads((folder / folders.TOKENIZER).read_bytes())["added_tokens"]
    assert got["completed"] == (flags_of(written) != want)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_an_extra_file_is_in_the_digest_only_where_it_changes_something(verbatim, tmp_path, name):
    folder = TOKENIZERS[name].write(tmp_path / "model")
    report = verbatim("pull", "--json", folder).ok().json()
    assert set(report["files"]) & folders.EXTRAS == TOKENIZERS[name].counts
    [response] = verbatim.answers(folder, [GREEDY])
    assert harness.predicate(response)["model"]["digest"] == report["model_digest"]


def test_a_bundle_carries_the_template_for_tools(verbatim, tmp_path):
    folder = TOKENIZERS["a template for tools"].write(tmp_path / "model")
    body = {"messages": folders.MESSAGES, "tools": folders.TOOLS, "max_tokens": 2}
    verbatim.answers(folder, [body])
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", "--all", "--with-model", "--output", bundle).ok()
    verbatim("replay", bundle, "--trust", trust).ok()
    (bundle / "model" / folders.TOOL_TEMPLATE).write_text("another")
    result = verbatim("replay", bundle, "--trust", trust).fails(3)
    assert "tool_use.jinja has SHA-256" in result.stdout + result.stderr


def test_a_named_token_with_no_row_in_the_embedding_stays_text(verbatim, tiny_model, tmp_path):
    folder = Folder({folders.SETTINGS: {"pad_token": "<pad>"}}, settings={}).write(tmp_path / "m")
    assert tokens(verbatim, folder, prompt="<pad>") == tokens(verbatim, tiny_model, prompt="<pad>")


def test_an_end_token_in_special_tokens_map_ends_the_answer(verbatim, tmp_path):
    folder = Folder({folders.MAP: {"eos_token": "<think>"}}).write(tmp_path / "model")
    assert tokens(verbatim, folder, logit_bias={"496": 100}) == [496]


@pytest.mark.parametrize("name", GENERATIONS)
def test_answers_are_those_of_transformers(verbatim, tmp_path, name):
    folder = GENERATIONS[name].write(tmp_path / "model")
    got = tokens(verbatim, folder, max_tokens=folders.MAX_TOKENS[name])
    assert got == RECORDED[f"answer: {name}"]
    verbatim("replay", "--all").ok()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_head_that_repeats_the_embedding_stays_tied(verbatim, tmp_path, dtype):
    """In another type it could not be used, so that one shows that it is not."""
    folder = tiny_models.write_model(tmp_path / "model")
    [embedding, *_] = tiny_models.tensors(json.loads((folder / folders.CONFIG).read_text()), 0)
    _, head = quantised_models.to_float(embedding[1], "BF16")
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    tiny_models.write_safetensors(folder / "b.safetensors", [("lm_head.weight", head)], dtype)
    index = {"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}
    tiny_models.write_json(folder / "model.safetensors.index.json", index)
    assert tokens(verbatim, folder) == PLAIN

    head = head[:-1]
    tiny_models.write_safetensors(folder / "b.safetensors", [("lm_head.weight", head)], dtype)
    verbatim("pull", folder).fails(2, "lm_head.weight has the shape")


LETTERS = {"allowed_token_ids": [68, 69, 70], "max_tokens": 12}


@pytest.mark.parametrize(
    ("key", "field", "value", "off", "beside"),
    [
        ("presence_penalty", "presence_penalty", -2, 0, LETTERS),
        ("frequency_penalty", "frequency_penalty", 2, 0, LETTERS),
        ("skip_special_tokens", "skip_special_tokens", False, True, {"logit_bias": {"1": 100}}),
        ("stop_strings", "stop", ["A", "CC"], [], LETTERS),
        ("min_new_tokens", "min_tokens", 3, 0, {"logit_bias": {"2": 100}}),
        ("suppress_tokens", "suppress_tokens", [278], [], {}),
    ],
)
def test_a_default_acts_as_its_field_and_gives_way_to_it(
    verbatim, tiny_model, tmp_path, key, field, value, off, beside
):
    def texts(folder, *changes):
        responses = verbatim.answers(folder, [GREEDY | beside | change for change in changes])
        return [response["choices"][0]["text"] for response in responses]

    folder = folders.generating(**{key: value}).write(tmp_path / "model")
    on, plain = texts(tiny_model, {field: value}, {})
    assert on != plain
    assert texts(folder, {}, {field: off}) == [on, plain]


def test_suppress_tokens_narrows_what_is_allowed(verbatim, tiny_model):
    assert tokens(verbatim, tiny_model, allowed_token_ids=[5, 9], suppress_tokens=[9, 3]) == [5] * 6
    for fields in [{"allowed_token_ids": [5], "suppress_tokens": [5]}, {"suppress_tokens": [500]}]:
        assert refusal(verbatim, tiny_model, **fields)["param"] == "suppress_tokens"


def test_a_lock_on_the_allowed_tokens_covers_suppress_tokens(verbatim, tiny_model, tmp_path):
    locks = {"p@1": {"locked": ["allowed_token_ids"]}}
    policies = ["--policies", harness.write_policies(tmp_path / "policies.json", locks, "default")]
    error = refusal(verbatim, tiny_model, *policies, suppress_tokens=[278])
    assert "suppress_tokens is locked" in error["message"]


def test_an_empty_list_of_allowed_tokens_is_refused(verbatim, tiny_model):
    assert refusal(verbatim, tiny_model, allowed_token_ids=[])["param"] == "allowed_token_ids"


UNHONOURED = {
    "bad_words_ids": [[7], [278, 360]],
    "begin_suppress_tokens": [278],
    "cache_implementation": "quantized",
    "dola_layers": "high",
    "encoder_repetition_penalty": 1.2,
    "exponential_decay_length_penalty": [2, 1.5],
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 2,
    "guidance_scale": 1.5,
    "max_time": 10,
    "min_length": 8,
    "no_repeat_ngram_size": 2,
    "num_beams": 4,
    "penalty_alpha": 0.6,
    "sequence_bias": [[[7, 8], 1.0]],
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
}


@pytest.mark.parametrize("key", UNHONOURED)
def test_a_setting_that_cannot_be_honoured_is_refused_until_overridden(verbatim, tmp_path, key):
    folder = folders.generating(**{key: UNHONOURED[key]}).write(tmp_path / "model")
    assert f'{GENERATION} sets "{key}"' in refusal(verbatim, folder)["message"]
    assert tokens(verbatim, folder, ignore_model_settings=[key]) == PLAIN


def test_a_policy_or_a_like_field_overrides_such_a_setting(verbatim, tmp_path):
    changes = {GENERATION: folders.GONE, folders.CONFIG: {"num_beams": 2, "min_length": 9}}
    folder = Folder(changes, settings={}).write(tmp_path / "model")
    ignores = {"p@1": {"defaults": {"ignore_model_settings": "num_beams"}}}
    policies = ["--policies", harness.write_policies(tmp_path / "p.json", ignores, "default")]
    assert 'config.json sets "min_length",' in refusal(verbatim, folder, *policies)["message"]
    assert tokens(verbatim, folder, *policies, min_tokens=0) == PLAIN
    assert (
        "temperature" in refusal(verbatim, folder, ignore_model_settings="temperature")["message"]
    )


def test_such_a_setting_is_no_obstacle_where_it_does_nothing(verbatim, tmp_path):
    off = {"num_beams": 1, "no_repeat_ngram_size": 0, "bad_words_ids": None, "min_length": 0}
    idle = {"max_length": 20, "length_penalty": 2.0, "cache_implementation": "static"}
    folder = folders.generating(typical_p=0.9, **off, **idle).write(tmp_path / "model")
    assert tokens(verbatim, folder) == PLAIN
    assert len(tokens(verbatim, folder, prompt=PROMPT * 6, max_tokens=None, ignore_eos=True)) == 16
    assert tokens(verbatim, folder, temperature=1, max_tokens=0) == []
    assert "typical_p" in refusal(verbatim, folder, temperature=1)["message"]


def test_a_prompt_past_max_length_needs_max_tokens(verbatim, tmp_path):
    folder = folders.generating(max_length=4).write(tmp_path / "model")
    assert "max_length" in refusal(verbatim, folder, max_tokens=None)["message"]
    assert tokens(verbatim, folder) == PLAIN


@pytest.mark.parametrize(
    ("name", "family"), [("Qwen3-tokenizer", "qwen3"), ("Mistral-7B-Instruct-v0.2", "default")]
)
def test_published_files_agree_and_the_config_restores_what_is_cut(
    build_dir, shared, tmp_path, name, family
):
    published = shared(f"data/model-configs/{name}")
    file = json.loads(gzip.decompress((published / "tokenizer.json.gz").read_bytes()))
    folder = tiny_models.write_model(tmp_path / "model", family)
    shutil.copyfile(published / folders.SETTINGS, folder / folders.SETTINGS)
    driver = harness.Verbatim(tmp_path, build_dir / "tests/engine/model/driver")
    for kept in (None, 2):
        cut = file | {"added_tokens": file["added_tokens"][:kept]}
        (folder / folders.TOKENIZER).write_text(json.dumps(cut))
        got = driver(folder).ok().json()
        assert got == {"completed": bool(kept), "added_tokens": file["added_tokens"]}
