"""Tiny models that give vectors or scores. Between them they have each way of pooling and of
naming tensors, and sentence-transformers' files in its old layout and its new one."""

import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import weights
from .families import COMMON, FAMILIES, config_of
from .files import Floats, Json, write_json, write_weights
from .text import END_OF_TEXT, END_OF_TURN, SPECIAL_TOKENS, TOKENIZER_SIZE, WORDS, tokenizer
from .weights import Plan, linear

ONE_LABEL: Json = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
PROMPTS = {"prompts": {"query": "Find the answer: ", "document": ""}}


@dataclass(frozen=True)
class Pooled:
    config: Json
    root: str = ""  # before the names of the tensors under the head
    files: dict[str, Any] = field(default_factory=dict)
    old_norms: bool = False  # gamma and beta

    @property
    def scores(self) -> bool:
        return "id2label" in self.config


def encoder(model_type: str, architecture: str, dtype: str = "float32", **settings: Any) -> Json:
    config = {"architectures": [architecture], "model_type": model_type, "torch_dtype": dtype}
    sizes = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
    config |= {key: COMMON[key] for key in [*sizes, "vocab_size"]} | {"hidden_act": "gelu"}
    bert = {"max_position_embeddings": 512, "type_vocab_size": 2, "pad_token_id": 0}
    roberta = {"max_position_embeddings": 514, "type_vocab_size": 1, "pad_token_id": 1}
    return config | (bert if model_type == "bert" else roberta) | settings


def modules(*classes: str) -> Json:
    names = [name.rpartition(".")[2] for name in classes]
    paths = ["", *(f"{i}_{name}" for i, name in enumerate(names) if i)]
    return {
        "modules.json": [
            {"idx": i, "name": str(i), "path": paths[i], "type": f"sentence_transformers.{name}"}
            for i, name in enumerate(classes)
        ]
    }


def old_layout(mode: str, width: int, normalize: bool, **pooling: Any) -> Json:
    switches = {f"pooling_mode_{m}": m == mode for m in ["cls_token", "mean_tokens", "lasttoken"]}
    classes = ["models.Transformer", "models.Pooling", *["models.Normalize"] * normalize]
    return modules(*classes) | {
        "1_Pooling/config.json": {"word_embedding_dimension": width, **switches, **pooling},
        "config_sentence_transformers.json": PROMPTS,
    }


def new_transformer(task: str, output: str, name: str) -> Json:
    modalities = {"text": {"method": "forward", "method_output_name": output}}
    return {"transformer_task": task, "modality_config": modalities, "module_output_name": name}


POOLED = {
    "bert": Pooled(
        encoder("bert", "BertModel", hidden_size=96, num_attention_heads=3),
        files=old_layout("mean_tokens", 96, True, include_prompt=False)
        | {"sentence_bert_config.json": {"max_seq_length": 400, "do_lower_case": False}},
    ),
    "bert_masked": Pooled(encoder("bert", "BertForMaskedLM", "float16"), "bert.", old_norms=True),
    "bert_reranker": Pooled(
        encoder("bert", "BertForSequenceClassification", **ONE_LABEL)
        | {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"},
        "bert.",
    ),
    "xlm_roberta": Pooled(
        encoder("xlm-roberta", "XLMRobertaModel", "bfloat16", layer_norm_eps=1e-5),
        files=modules(
            "base.modules.transformer.Transformer",
            "sentence_transformer.modules.pooling.Pooling",
            "base.modules.normalize.Normalize",
        )
        | {
            "config_sentence_transformers.json": PROMPTS
            | {"model_type": "SentenceTransformer", "default_prompt_name": "query"},
            "sentence_bert_config.json": {"do_lower_case": True}
            | new_transformer("feature-extraction", "last_hidden_state", "token_embeddings"),
            "1_Pooling/config.json": {"embedding_dimension": 128, "pooling_mode": "cls"},
            "2_Normalize/config.json": {"module_input_name": "sentence_embedding"},
        },
    ),
    "roberta_reranker": Pooled(
        encoder("roberta", "RobertaForSequenceClassification", **ONE_LABEL)
        | {"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}},
        "roberta.",
        modules("base.modules.transformer.Transformer")
        | {
            "config_sentence_transformers.json": {
                "model_type": "CrossEncoder",
                "activation_fn": "torch.nn.modules.activation.Sigmoid",
            },
            "sentence_bert_config.json": new_transformer(
                "sequence-classification", "logits", "scores"
            ),
        },
    ),
    "qwen3_embedding": Pooled(
        config_of(FAMILIES["qwen3"]), files=old_layout("lasttoken", 128, True)
    ),
    "mistral_embedding": Pooled(
        config_of(FAMILIES["mistral"], architectures=["MistralModel"]),
        files=old_layout("mean_tokens", 192, False),
    ),
    "qwen3_reranker": Pooled(
        config_of(FAMILIES["qwen3"], architectures=["Qwen3ForSequenceClassification"], **ONE_LABEL)
        | {"pad_token_id": END_OF_TEXT},
        "model.",
    ),
}


def is_encoder(config: Json) -> bool:
    return "type_vocab_size" in config


def layer_norm(at: str, hidden: int) -> Iterator[Plan]:
    yield Plan(f"{at}.LayerNorm.weight", (hidden,), 0.2, 1)
    yield Plan(f"{at}.LayerNorm.bias", (hidden,), 0.2)


def encoder_plans(config: Json) -> Iterator[Plan]:
    """Scores are sharp, or all rows would come to be their mean, and hide what each token did."""
    hidden, width = config["hidden_size"], config["intermediate_size"]
    tables = {"word": "vocab_size", "position": "max_position_embeddings"}
    for name, rows in (tables | {"token_type": "type_vocab_size"}).items():
        yield Plan(f"model.embeddings.{name}_embeddings.weight", (config[rows], hidden), 0.1, 0.02)
    yield from layer_norm("model.embeddings", hidden)
    for layer in range(config["num_hidden_layers"]):
        at = f"model.encoder.layer.{layer}"
        for name in ["self.query", "self.key", "self.value", "output.dense"]:
            yield from linear(f"{at}.attention.{name}", hidden, hidden, 1.3, True)
        yield from layer_norm(f"{at}.attention.output", hidden)
        yield from linear(f"{at}.intermediate.dense", width, hidden, 1.5, True)
        yield from linear(f"{at}.output.dense", hidden, width, 1, True)
        yield from layer_norm(f"{at}.output", hidden)


def score_plans(config: Json) -> Iterator[Plan]:
    hidden, bert = config["hidden_size"], config["model_type"] == "bert"
    if not is_encoder(config):
        yield from linear("score", 1, hidden, 1)
        return
    yield from linear("model.pooler.dense" if bert else "classifier.dense", hidden, hidden, 1, True)
    yield from linear("classifier" if bert else "classifier.out_proj", 1, hidden, 2, True)


def tensors(model: Pooled, config: Json, seed: int) -> Iterator[tuple[str, Floats]]:
    body = encoder_plans(config) if is_encoder(config) else weights.plans(config)
    for plan in [*body, *(score_plans(config) if model.scores else [])]:
        name = plan.name.replace("model.", model.root)
        if model.old_norms:
            name = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        if not name.startswith("lm_head"):
            yield name, plan.values(seed)


def frame(single: str, pair: str, ids: dict[str, int]) -> Json:
    """In `tokenizers`' short notation, as "[CLS] $A [SEP] $B:1"."""

    def piece(word: str) -> Json:
        name, _, part = word.partition(":")
        kind = "Sequence" if name.startswith("$") else "SpecialToken"
        return {kind: {"id": name.removeprefix("$"), "type_id": int(part or 0)}}

    return {
        "type": "TemplateProcessing",
        "single": [piece(word) for word in single.split()],
        "pair": [piece(word) for word in pair.split()],
        "special_tokens": {t: {"id": t, "ids": [i], "tokens": [t]} for t, i in ids.items()},
    }


def word_pieces() -> Json:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = string.ascii_lowercase + string.digits
    words = [word.strip() for word in WORDS if word.isascii() and word.strip().isalpha()]
    pieces = [*special, *letters, *string.punctuation, *(f"##{c}" for c in letters), *words]
    vocab = {piece: i for i, piece in enumerate(dict.fromkeys(pieces))}
    assert len(vocab) <= TOKENIZER_SIZE
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    cleaning = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    ends = {name: vocab[name] for name in ("[CLS]", "[SEP]")}
    return {
        "version": "1.0",
        "added_tokens": [{"id": vocab[t], "content": t, **plain, "special": True} for t in special],
        "normalizer": {"type": "BertNormalizer", **cleaning, "strip_accents": None},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": frame("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", ends),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocab,
        },
    }


def text_files(config: Json) -> Json:
    if config["model_type"] == "bert":
        settings = {"tokenizer_class": "BertTokenizer", "model_max_length": 512}
        return {"tokenizer.json": word_pieces(), "tokenizer_config.json": settings}
    start, end = SPECIAL_TOKENS[END_OF_TEXT], SPECIAL_TOKENS[END_OF_TURN]
    forms = [f"$A {end}", f"$A {end} $B {end}"]
    if is_encoder(config):
        forms = [f"{start} $A {end}", f"{start} $A {end} {end} $B {end}"]
    framed = {"post_processor": frame(forms[0], forms[1], {start: END_OF_TEXT, end: END_OF_TURN})}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 512}
    settings["pad_token"] = SPECIAL_TOKENS[config.get("pad_token_id", END_OF_TEXT)]
    return {"tokenizer.json": tokenizer() | framed, "tokenizer_config.json": settings}


def write_pooled(folder: Path, name: str, seed: int, **settings: Any) -> Path:
    model = POOLED[name]
    config = model.config | settings
    for file, content in {"config.json": config, **text_files(config), **model.files}.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        write_json(folder / file, content)
    write_weights(folder, list(tensors(model, config, seed)), config["torch_dtype"])
    return folder
