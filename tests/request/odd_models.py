"""Tiny models that always say the same, or that carry another model's template or tokenizer."""

import gzip
import json

import numpy as np

from tools import tiny_models


def add_tokens(folder, plain=(), special=(), without=()):
    """Rewrites the added tokens that follow the vocabulary, and returns every token's id."""
    file = json.loads((folder / "tokenizer.json").read_bytes())
    ids = dict(file["model"]["vocab"])
    kept = [token for token in file["added_tokens"] if token["content"] in ids]
    usual = [marker for marker in tiny_models.MARKERS if marker not in without]
    for text in dict.fromkeys([*usual, *plain, *special]):
        if text not in ids:
            ids[text] = len(ids)
            kept.append({**kept[0], "id": ids[text], "content": text, "special": text in special})
    tiny_models.write_json(folder / "tokenizer.json", {**file, "added_tokens": kept})
    return ids


def with_template(folder, template, **config):
    tiny_models.write_model(folder, **config)
    (folder / "chat_template.jinja").write_text(template)
    return folder


def scripted(folder, script, template=tiny_models.CHAT_TEMPLATE, special=(), without=()):
    """Says the pieces of `script`, a token each, and ends its turn. Its second choice is always
    " work". A token that is no piece is followed by the first."""
    size = 512
    with_template(folder, template, vocab_size=size, tie_word_embeddings=False)
    ids = add_tokens(folder, [*script, " work"], special, without)
    config = json.loads((folder / "config.json").read_bytes())
    tensors = {name: np.zeros_like(values) for name, values in tiny_models.tensors(config, 0)}
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    tensors["model.norm.weight"] += 1
    embedding[:, 0] = 1
    head[ids[" work"]] = 1
    for place, piece in enumerate([*script, "<|im_end|>"]):
        head[ids[piece], place] = 2
        embedding[ids[piece]] = np.eye(len(embedding[0]))[(place + 1) % (len(script) + 1)]
    tiny_models.write_safetensors(folder / "model.safetensors", list(tensors.items()), "float32")
    return folder


def with_mistral_tokenizer(folder, configs):
    """`configs` is Mistral-7B-Instruct-v0.2's folder in ../shared/data/model-configs."""
    with_template(
        folder, "{% for m in messages %}[INST] {{ m.content }}{% endfor %}", vocab_size=32000
    )
    packed = (configs / "tokenizer.json.gz").read_bytes()
    (folder / "tokenizer.json").write_bytes(gzip.decompress(packed))
    (folder / "tokenizer_config.json").write_bytes((configs / "tokenizer_config.json").read_bytes())
    tiny_models.write_json(folder / "generation_config.json", {"eos_token_id": 2})
    return folder
