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


def following(folder, scripts, template, special=(), without=(), **config):
    """Says pieces of `scripts`, a token each. After a piece it prefers what follows that earliest
    in them, and then " work". After any other token it prefers their first pieces."""
    with_template(folder, template, **{"vocab_size": 512, "tie_word_embeddings": False, **config})
    pieces = list(dict.fromkeys(piece for script in scripts for piece in script[:-1]))
    ids = add_tokens(folder, [*pieces, " work"], special, without)
    config = json.loads((folder / "config.json").read_bytes())
    tensors = {name: np.zeros_like(values) for name, values in tiny_models.tensors(config, 0)}
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    tensors["model.norm.weight"] += 1
    embedding[:, 0] = 1
    head[ids[" work"]] = 1
    places = {piece: place for place, piece in enumerate([None, *pieces])}
    for piece in pieces:
        embedding[ids[piece]] = np.eye(len(embedding[0]))[places[piece]]
    pairs = [pair for script in scripts for pair in zip([None, *script], script, strict=False)]
    for piece, place in places.items():
        after = dict.fromkeys(second for first, second in pairs if first == piece)
        for rank, second in enumerate(after):
            head[ids[second], place] = 2 - rank / len(after)
    tiny_models.write_safetensors(folder / "model.safetensors", list(tensors.items()), "float32")
    return folder


def scripted(folder, script, template=tiny_models.CHAT_TEMPLATE, special=(), without=()):
    """Says the pieces of `script` and ends its turn. Its second choice is always " work"."""
    return following(folder, [[*script, "<|im_end|>"]], template, special, without)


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
