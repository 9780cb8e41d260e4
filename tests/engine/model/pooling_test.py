"""Which files a model that pools has, and what they may not ask for."""

import json
import shutil

import pytest

from tests import harness
from tools.tiny_models import POOLED

MODULES, MODE = "modules.json", "1_Pooling/config.json"
MODEL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
CONFIG, SETTINGS = "config.json", "tokenizer_config.json"
CHAIN = POOLED["bert"].files[MODULES]
DENSE = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
TEXT = {"input": "Is it covered?"}
PAIR = {"query": "Is it covered?", "documents": ["It is.", "No"]}


@pytest.fixture
def changed(tiny_models, tmp_path):
    """A copy of a model. An object joins its file's, None removes the file, and all else is it."""

    def copy(name, changes):
        folder = shutil.copytree(tiny_models(name), tmp_path / "changed")
        for file, change in changes.items():
            path = folder / file
            path.parent.mkdir(exist_ok=True)
            if isinstance(change, dict) and path.exists():
                change = json.loads(path.read_text()) | change
            path.unlink() if change is None else path.write_text(json.dumps(change))
        return folder

    return copy


def files_of(verbatim, folder):
    return verbatim("pull", "--json", folder).ok().json()["files"]


REFUSED = [
    ("bert", MODULES, [*CHAIN[:2], DENSE], "models.Dense is not supported"),
    ("bert", MODULES, [CHAIN[0] | {"type": "own_code.Transformer"}], "own_code.Transformer"),
    ("bert", MODULES, [CHAIN[0] | {"path": "0_BERT"}, CHAIN[1]], '"0_BERT"'),
    ("bert", MODULES, CHAIN[:1], "a list of modules"),
    ("bert", MODULES, "text", "a list of modules"),
    ("bert", MODULES, [1], "type is missing"),
    ("bert", MODE, None, "cannot open"),
    ("bert", MODE, {"pooling_mode": "max"}, "max pooling"),
    ("bert", MODE, {"pooling_mode": 3}, "pooling_mode must be"),
    ("bert", MODE, {"pooling_mode_cls_token": True}, "several modes"),
    ("bert", MODE, {"pooling_mode": ["mean", "cls"]}, "several modes"),
    ("bert", MODE, {"pooling_mode": ["cls"]}, "without include_prompt"),
    ("bert", MODEL, {"model_type": "SparseEncoder"}, "SparseEncoder"),
    ("bert", MODEL, {"truncate_dim": 8}, "truncate_dim"),
    ("bert", MODEL, {"default_prompt_name": "other"}, '"other" is not among'),
    ("bert", MODEL, {"prompts": {"query": 1}}, "must be a string"),
    ("bert", TRANSFORMER, {"max_seq_length": 0}, "max_seq_length"),
    ("bert", TRANSFORMER, {"config_args": {"num_hidden_layers": 1}}, "config_args"),
    ("bert", TRANSFORMER, {"tokenizer_args": {"do_lower_case": False}}, "tokenizer_args"),
    ("bert", TRANSFORMER, {"modality_config": {"message": {}}}, '"message"'),
    ("bert", "2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "token_emb"),
    ("bert", CONFIG, {"position_embedding_type": "relative_key"}, "relative_key"),
    ("bert", CONFIG, {"hidden_act": "gelu_new"}, "gelu_new"),
    ("bert", CONFIG, {"is_decoder": True}, "is_decoder"),
    ("bert", CONFIG, {"num_attention_heads": 7}, "no multiple of num_attention_heads"),
    ("bert", CONFIG, {"num_hidden_layers": 3}, "encoder.layer.2.attention.self.query.weight"),
    ("bert", CONFIG, {"architectures": ["BertForTokenClassification"]}, "ForTokenClassification"),
    ("bert_reranker", CONFIG, {"id2label": {"0": "no", "1": "yes"}}, "2 labels"),
    ("bert_reranker", CONFIG, {"sbert_ce_default_activation_function": "torch.nn.Tanh"}, "Tanh"),
    ("bert_reranker", MODULES, CHAIN, "models.Pooling is not supported"),
    ("qwen3_embedding", MODE, {"pooling_mode": "cls"}, "a decoder's first token"),
    ("qwen3_embedding", CONFIG, {"is_causal": False}, "is_causal"),
    ("qwen3_embedding", "sentence_roberta_config.json", {}, "rename"),
]


@pytest.mark.parametrize(("name", "file", "change", "words"), REFUSED)
def test_what_would_run_wrongly_is_refused_by_name(verbatim, changed, name, file, change, words):
    verbatim("pull", changed(name, {file: change})).fails(2, words)


def test_a_decoder_must_say_how_it_pools(verbatim, changed):
    verbatim("pull", changed("mistral_embedding", {MODULES: None})).fails(2, "no modules.json")


def test_a_classifier_with_a_chat_template_is_refused(verbatim, changed):
    folder = changed("qwen3_reranker", {SETTINGS: {"chat_template": "{{ messages }}"}})
    verbatim("pull", folder).fails(2, "chat template")


def test_a_model_that_generates_has_no_use_for_the_files(verbatim, tiny_models, changed):
    folder = changed("qwen3", POOLED["qwen3_embedding"].files)
    assert files_of(verbatim, folder) == files_of(verbatim, tiny_models("qwen3"))
    verbatim("run", "-m", folder, "--max-tokens", 1, "Hi").ok()


def test_without_modules_json_the_others_do_not_count(verbatim, changed):
    assert not set(files_of(verbatim, changed("bert", {MODULES: None}))) & set(POOLED["bert"].files)


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({TRANSFORMER: None, SETTINGS: {"model_max_length": 20}}, 20),
        ({TRANSFORMER: {"max_seq_length": 30}, SETTINGS: {"model_max_length": 20}}, 30),
        ({TRANSFORMER: {"tokenizer_args": {"model_max_length": 10}}}, 10),
        ({TRANSFORMER: {"max_seq_length": 1e30}}, 512),
    ],
)
def test_the_length_is_found_as_sentence_transformers_finds_it(verbatim, changed, changes, limit):
    body = {"input": "a " * 600, "truncate_prompt_tokens": -1}
    [response] = verbatim.answers(changed("bert", changes), [body])
    assert response["usage"]["prompt_tokens"] == limit


def test_type_ids_count_where_transformers_would_give_them(verbatim, changed):
    def scores(**settings):
        folder = changed("bert_reranker", {SETTINGS: settings})
        [response] = verbatim.answers(folder, [PAIR])
        shutil.rmtree(folder)
        return response["results"]

    generic = "PreTrainedTokenizerFast"
    typed, untyped = scores(), scores(model_input_names=["input_ids", "attention_mask"])
    assert typed != untyped
    assert scores(tokenizer_class=generic) == untyped
    assert scores(tokenizer_class=generic, model_input_names=["token_type_ids"]) == typed


@pytest.mark.parametrize("name", POOLED)
def test_the_files_are_signed_and_kept_for_a_replay(verbatim, changed, name):
    folder = changed(name, {})
    pulled = verbatim("pull", "--json", folder).ok().json()
    assert set(POOLED[name].files) <= set(pulled["files"])
    [response] = verbatim.answers(folder, [PAIR if POOLED[name].scores else TEXT])
    assert harness.predicate(response)["model"]["digest"] == pulled["model_digest"]
    shutil.rmtree(folder)
    verbatim("replay", "--all").ok()
    verbatim("replay", "--all", "--max-memory", "1T").ok()
