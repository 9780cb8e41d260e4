"""What would make transformers or vLLM answer otherwise is refused by name. Receipts that release
0.1.0 made from such folders still replay; record_old_receipts.py made them."""

import shutil
from pathlib import Path

import pytest

from tests.engine.model import folders
from tests.engine.model.folders import ADAPTER, ADDED, CONFIG, GENERATION, MAP, SETTINGS, Folder
from tests.service.hub.mock_hub import NAME
from tools.tiny_models import FAMILIES

YARN = {"rope_type": "yarn", "factor": 2.0}
# The family, its config's members, and the key to be named if that is not the first of them.
REFUSED = [
    ("default", {"sliding_window": 16}),
    ("default", {"auto_map": {"AutoModelForCausalLM": "modeling.Own"}}),
    ("granite", {"sliding_window": 8}),
    ("default", {"auto_map": {"AutoConfig": "configuration.Own"}}),
    ("default", {"transformers_weights": "tuned.safetensors"}),
    ("default", {"configuration_files": ["config.4.0.0.json"]}),
    ("default", {"logit_scale": 0.0625}),
    ("default", {"bias": True}),
    ("default", {"qkv_bias": True}),
    ("llama_biased", {"qkv_bias": False}),
    ("mistral", {"attention_bias": True}),
    ("mistral", {"mlp_bias": True}),
    ("qwen2", {"qk_norm": True}),
    ("mistral", {"llama_4_scaling": {"beta": 0.1, "original_max_position_embeddings": 64}}),
    ("mistral", {"ada_rms_norm_t_cond": True}),
    ("mistral", {"interleaved_sliding_window": [None, 64]}),
    ("default", {"attention_chunk_size": 64}),
    ("default", {"per_layer_config": {"1": {"sliding_window": 8}}}),
    ("default", {"rope_parameters": {"llama_4_scaling_beta": 0.1}}, "llama_4_scaling_beta"),
    ("default", {"rope_scaling": YARN | {"attn_factor": 0.88}}, "attn_factor"),
    ("default", {"rope_scaling": YARN | {"apply_yarn_scaling": False}}, "apply_yarn_scaling"),
    (
        "smollm3",
        {"rope_scaling": YARN | {"attn_factor": 0.88}, "no_rope_layers": [0, 1, 1]},
        "attn_factor",
    ),
    ("qwen3_5", {"attn_output_gate": False}),
    ("qwen3_5", {"layer_scale": True}),
    ("qwen3_5", {"output_gate_type": "sigmoid"}, 'output_gate_type "sigmoid"'),
    ("qwen3_5_moe", {"norm_topk_prob": False}),
    ("qwen3_moe", {"shared_expert_intermediate_size": 64}),
    ("mixtral", {"mlp_bias": True}),
    ("mixtral", {"swiglu_limit": 7.0}),
    ("gemma3", {"attn_logit_softcapping": 50.0}),
    ("gemma3", {"use_bidirectional_attention": True}),
    ("gemma4", {"use_bidirectional_attention": "all"}),
    ("gemma4", {"num_kv_shared_layers": 1}),
    ("gemma4", {"sliding_window_pattern": 2}),
]
IDLE = [
    ("qwen3_5", {"attn_output_gate": True, "output_gate_type": "swish"}),
    ("qwen3_5_moe", {"norm_topk_prob": True, "mamba_ssm_dtype": "float32"}),
    ("default", {"sliding_window": None, "logit_scale": 1.0, "bias": False, "qk_norm": False}),
    ("default", {"sliding_window": 4096, "llama_4_scaling": None, "auto_map": {}}),
    ("phi3", {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}),
    ("default", {"auto_map": {"AutoModelForSequenceClassification": "modeling.Own"}}),
    ("default", {"transformers_weights": "model.safetensors", "pretraining_tp": 2}),
    ("llama_biased", {"bias": True, "qkv_bias": True}),
    ("qwen2", {"attention_bias": True, "qkv_bias": True}),
    ("qwen3", {"qk_norm": True, "sliding_window": 16}),
]
OTHER_FILES = [
    (SETTINGS, {"auto_map": {"AutoTokenizer": ["tokenization.Own", None]}}, "auto_map"),
    (SETTINGS, {"auto_map": ["tokenization.Own", None]}, "auto_map"),
    (SETTINGS, {"split_special_tokens": True}, "split_special_tokens"),
    (SETTINGS, {"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}, "fast_tokenizer_files"),
    (SETTINGS, {"added_tokens_decoder": {"496": {"content": "<new>"}}}, "next free id is 500"),
    (SETTINGS, {"added_tokens_decoder": {"505": {"content": "<new>"}}}, "next free id is 500"),
    (SETTINGS, {"added_tokens_decoder": {"x": {"content": "<new>"}}}, "must be a token id"),
    (SETTINGS, {"added_tokens_decoder": []}, "added_tokens_decoder"),
    (ADDED, {"<new>": 501}, "next free id is 500"),
    (ADDED, {"<new>": "500"}, "lead to its id"),
    (MAP, "{", "invalid JSON"),
    (GENERATION, {"presence_penalty": 3}, "presence_penalty must be"),
    (GENERATION, {"suppress_tokens": ["a"]}, "suppress_tokens must be"),
    (GENERATION, {"bad_words_ids": 7}, "bad_words_ids must be"),
    (GENERATION, {"stop_strings": [""]}, "stop_strings must be"),
    (GENERATION, {"skip_special_tokens": "no"}, "skip_special_tokens must be"),
    (GENERATION, {"max_length": 0}, "max_length must be"),
]


def configured(folder, family, members):
    if FAMILIES[family].outer:
        return Folder({}, family, members).write(folder)
    return Folder({CONFIG: members}, family, {}).write(folder)


@pytest.mark.parametrize("case", REFUSED, ids=str)
def test_a_key_of_the_config_is_named(verbatim, tmp_path, case):
    family, members, *named = case
    folder = configured(tmp_path / "model", family, members)
    key = [*named, *members][0]
    verbatim("run", "-m", folder, "Hi").fails(2, folder / CONFIG, f"{key} is not supported")


@pytest.mark.parametrize("case", IDLE, ids=str)
def test_such_a_key_passes_where_it_changes_nothing(verbatim, tiny_models, tmp_path, case):
    body = {"prompt": folders.PROMPT, "temperature": 0, "max_tokens": 2}
    [got] = verbatim.answers(configured(tmp_path / "model", *case), [body])
    [want] = verbatim.answers(tiny_models(case[0]), [body])
    assert got["choices"] == want["choices"]


@pytest.mark.parametrize(("name", "content", "words"), OTHER_FILES, ids=str)
def test_a_key_of_another_file_is_named(verbatim, tmp_path, name, content, words):
    folder = Folder({name: content}).write(tmp_path / "model")
    verbatim("pull", folder).fails(2, folder, name, words)
    verbatim("run", "-m", folder, "Hi").fails(2, folder, name, words)


@pytest.mark.parametrize(
    ("usual", "own"), [(CONFIG, "params.json"), ("tokenizer.json", "tekken.json")]
)
def test_mistrals_own_format_is_named(verbatim, hub, tmp_path, usual, own):
    folder = Folder({own: {}}, "ministral3").write(tmp_path / "model")
    verbatim("pull", folder).ok()
    (folder / usual).unlink()
    verbatim("run", "-m", folder, "Hi").fails(2, f"has {own} and no {usual}")
    hub.publish(folder)
    verbatim("pull", NAME).fails(2, f"has {own} and no {usual}")
    assert not hub.downloads(".safetensors")


def test_an_adapter_beside_a_whole_model_is_named(verbatim, tmp_path):
    folder = Folder(ADAPTER).write(tmp_path / "model")
    verbatim("run", "-m", folder, "Hi").fails(2, folder / "adapter_config.json", "merge")
    (folder / CONFIG).unlink()
    verbatim("pull", folder).fails(2, folder / "adapter_config.json", "merge")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("an adapter", "adapter_config.json"),
        ("logit_scale", "logit_scale"),
        ("split_special_tokens", "split_special_tokens"),
    ],
)
def test_on_the_hub_they_are_refused_before_the_weights_come(verbatim, hub, tmp_path, name, words):
    hub.publish(folders.ONCE_ACCEPTED[name].write(tmp_path / "model"))
    verbatim("pull", NAME).fails(2, words)
    verbatim("run", "-m", NAME, "Hi").fails(2, words)
    assert not hub.downloads(".safetensors")


@pytest.fixture
def replay_old(verbatim, tmp_path):
    """Replays release 0.1.0's receipt of the folder `name`."""
    store = shutil.copytree(Path(__file__).with_name("store-0.1.0"), tmp_path / "old")

    def replay(name, model):
        return verbatim(
            "replay", "--store", store, "--where", f"user={name}", "-m", model, "--json"
        )

    return replay


@pytest.mark.parametrize("name", folders.ONCE_ACCEPTED)
def test_an_old_receipt_replays_from_the_files_that_it_lists(replay_old, tmp_path, name):
    folder = folders.ONCE_ACCEPTED[name].write(tmp_path / "model")
    assert replay_old(name, folder).ok().json()["matched"] == 1


def test_replay_downloads_a_model_that_is_refused_for_serving(replay_old, verbatim, hub, tmp_path):
    hub.publish(folders.ONCE_ACCEPTED["an adapter"].write(tmp_path / "model"))
    assert replay_old("an adapter", NAME).ok().json()["matched"] == 1
    verbatim("run", "-m", NAME, "Hi", env={"HF_HUB_OFFLINE": 1}).fails(2, "adapter_config.json")


@pytest.mark.parametrize("name", folders.ONCE_MISREAD)
def test_an_old_receipt_keeps_its_bits_where_its_job_has_changed(replay_old, tmp_path, name):
    folder = folders.ONCE_MISREAD[name].write(tmp_path / "model")
    [result] = replay_old(name, folder).fails(3).json()["results"]
    assert (result["bits"], result["request"]) == ("pass", "unchecked")
