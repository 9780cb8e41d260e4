"""An adapter's folder is honoured in full, or refused by name."""

import json
import shutil

import numpy as np
import pytest

from tests.harness import SOAKING
from tools.tiny_models import CHAT_TEMPLATE, FAMILIES, tensor_files
from tools.tiny_models.adapters import CONFIG, WEIGHTS, WRAPPER

Q = f"{WRAPPER}model.layers.0.self_attn.q_proj"
TEXT = {"prompt": "Hello", "max_tokens": 4, "temperature": 0, "logprobs": 0}
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "return_token_ids": True}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_tensors(folder, change):
    named = {k: (t, np.array(v)) for k, (t, v) in tensor_files.read(folder / WEIGHTS).items()}
    tensor_files.write(folder / WEIGHTS, change(named))


def logprobs(verbatim, model):
    return verbatim.answers(model, [TEXT])[0]["choices"][0]["logprobs"]["token_logprobs"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"bias": "lora_only"}, "lora_only"),
        ({"lora_bias": True}, "biases"),
        ({"modules_to_save": ["lm_head"]}, "whole modules"),
        ({"trainable_token_indices": [1]}, "embedding"),
        ({"alora_invocation_tokens": [1]}, "aLoRA"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "routed experts"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "repeated layers"),
        ({"init_lora_weights": "pissa_niter_4"}, "changed base"),
        ({"init_lora_weights": "loftq"}, "changed base"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"use_the_next_thing": 1}, "switched on"),
        ({"kasa_config": {}}, "switched on"),
        ({"r": 0}, "rank 0"),
        ({"r": "8"}, "r "),
        ({"lora_alpha": 1e300}, "not finite"),
        ({"rank_pattern": {"q_proj": 2.5}}, "rank 2.5"),
        ({"alpha_pattern": {"(q": 1}}, '"(q"'),
        ({"target_modules": [1]}, "a string"),
        ({"target_modules": ["q_proj"]}, "leave out"),
        ({"target_modules": r".*\.q_proj"}, "leave out"),
        ({"exclude_modules": ["layers.1.mlp.up_proj"]}, "leave out"),
        ({"layers_to_transform": 0}, "leave out"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_honoured_is_named(verbatim, adapt, changes, words):
    edit(adapt() / CONFIG, **changes)
    verbatim("pull", verbatim.folder / "a").fails(2, *changes, words)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        (f"{Q}.lora_magnitude_vector", ("F32", np.ones(4, "<f4")), "DoRA"),
        (f"{Q}.lora_B.bias", ("F32", np.ones(4, "<f4")), "biases"),
        (f"{WRAPPER}lm_head.weight", ("F32", np.ones(4, "<f4")), "head"),
        (f"{WRAPPER}model.embed_tokens.lora_embedding_A", ("F32", np.ones(4, "<f4")), "embedding"),
        (
            f"{WRAPPER}model.layers.0.mlp.experts.0.up_proj.lora_A.weight",
            ("F32", np.ones(4, "<f4")),
            "routed",
        ),
        (f"{Q}.lora_A.weight".replace(".0.", ".2."), ("F32", np.ones(4, "<f4")), "this base"),
        (f"{Q}.lora_A.weight", ("F32", np.ones((8, 3), "<f4")), "another base"),
        (f"{Q}.lora_A.weight", ("I32", np.ones(4, "<i4")), "I32"),
        (f"{Q}.lora_B.weight", None, "missing"),
    ],
    ids=range(9),
)
def test_a_tensor_that_cannot_be_honoured_is_named(verbatim, adapt, name, tensor, words):
    folder = adapt()
    change_tensors(folder, lambda named: {k: v for k, v in (named | {name: tensor}).items() if v})
    verbatim("run", "-m", folder, "Hi").fails(2, name, words)


def test_bad_weights_are_refused(verbatim, adapt, tiny_models):
    def spoil(named):
        named[f"{Q}.lora_B.weight"][1][-1, -1] = np.inf
        return named

    folder = adapt()
    verbatim("pull", f"{tiny_models(num_hidden_layers=3)}+{folder}").fails(2, "layers.2", "missing")
    verbatim("pull", f"{tiny_models('bert')}+{folder}").fails(2, "models that generate")
    verbatim("pull", f"{folder}+{folder}").fails(2, "another's base")
    change_tensors(folder, spoil)
    verbatim("pull", folder).fails(2, Q, "not finite")
    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-1])
    verbatim("pull", folder).fails(2, WEIGHTS)
    tensor_files.write(folder / WEIGHTS, {})
    verbatim("pull", folder).fails(2, "no tensors")
    (folder / WEIGHTS).rename(folder / "adapter_model.bin")
    verbatim("pull", folder).fails(2, "pickle")


def test_harmless_settings_change_nothing(verbatim, adapt, tiny_model):
    folder = adapt()
    wanted = logprobs(verbatim, folder)
    assert wanted != logprobs(verbatim, tiny_model)
    for targets in (
        "all-linear",
        r"^(?!.*visual).*_proj",
        r"(?:\bmodel\.layers\.[\d]{1,}\..*?_proj)",
    ):
        edit(
            folder / CONFIG,
            target_modules=targets,
            lora_dropout=0.5,
            init_lora_weights="eva",
            next_thing=False,
        )
        assert logprobs(verbatim, folder) == wanted


def test_the_first_pattern_that_matches_decides(verbatim, adapt):
    folder, found = adapt(), []
    broad, narrow = {"q_proj": 2}, {"self_attn.q_proj": 40}
    for patterns in (broad, broad | narrow, narrow | broad):
        edit(folder / CONFIG, alpha_pattern=patterns)
        found.append(logprobs(verbatim, folder))
    assert found[0] == found[1] != found[2]


@pytest.mark.parametrize("root", ["model.", "language_model.model."])
def test_the_text_of_a_model_that_sees_may_have_any_root(verbatim, adapt, tiny_models, root):
    folder = adapt(base=tiny_models("qwen3_5"))
    wanted = logprobs(verbatim, folder)
    tower = {f"{WRAPPER}model.visual.blocks.0.attn.qkv.lora_A.weight": ("F32", np.ones(4, "<f4"))}
    change_tensors(
        folder,
        lambda named: (
            {k.replace("model.language_model.", root): v for k, v in named.items()} | tower
        ),
    )
    assert logprobs(verbatim, folder) == wanted
    assert "1 tensors" in verbatim("pull", folder).ok().stderr


def test_a_path_of_the_trainers_has_a_way_out(verbatim, adapt, tiny_model):
    folder = adapt("a+b", base_model_name_or_path="/nowhere/llama")
    verbatim("run", "-m", folder, "Hi").fails(3, "/nowhere/llama", "BASE+ADAPTER")
    assert logprobs(verbatim, f"{tiny_model}+{folder}") == logprobs(verbatim, adapt())


def test_what_is_saved_beside_an_adapter_takes_the_bases_place(verbatim, adapt, tiny_model):
    def prompt(model):
        return verbatim.answers(model, [CHAT])[0]["prompt_token_ids"]

    plain, folder = prompt(tiny_model), adapt()
    assert prompt(folder) == plain
    (folder / "chat_template.jinja").write_text("Q" + CHAT_TEMPLATE)
    assert prompt(folder)[1:] == plain

    (folder / "chat_template.jinja").unlink()
    settings = shutil.copy(tiny_model / "tokenizer_config.json", folder / "tokenizer_config.json")
    edit(settings, chat_template="<|tool|>{{ messages[0].content }}")
    text = (tiny_model / "tokenizer.json").read_text(encoding="utf-8")
    (folder / "tokenizer.json").write_text(text.replace("<|im_start|>", "<|tool|>"), "utf-8")
    assert prompt(folder)[0] == plain[0] and len(prompt(folder)) < 4
    forced = {
        "prompt": "a",
        "max_tokens": 1,
        "allowed_token_ids": plain[:1],
        "skip_special_tokens": False,
    }
    assert verbatim.answers(folder, [forced])[0]["choices"][0]["text"] == "<|tool|>"

    (folder / "generation_config.json").write_text('{"max_new_tokens": 3}')
    [short] = verbatim.answers(folder, [{"prompt": "a", "ignore_eos": True}])
    assert short["usage"]["completion_tokens"] == 3
    edit(settings, chat_template=None)
    verbatim("run", "-m", folder, "--input", "-", stdin=json.dumps(CHAT)).fails(2)
    report = verbatim("replay", "--all", "--json").ok().json()
    assert report["matched"] == 7


@pytest.mark.parametrize("family", FAMILIES if SOAKING else ["gemma4_moe", "qwen3_5_moe"])
def test_a_family_takes_an_adapter_on_all_its_projections(verbatim, adapt, tiny_models, family):
    base = tiny_models(family)
    bodies = [TEXT, TEXT | {"model": "a"}]
    plain, adapted = verbatim.answers(base, bodies, f"--lora-modules=a={adapt(base=base)}")
    assert plain["choices"][0]["logprobs"] != adapted["choices"][0]["logprobs"]
