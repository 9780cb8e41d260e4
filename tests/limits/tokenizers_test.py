"""Unigram tokenizers at their limits and past them."""

import json

import pytest

from tests.limits.harness import LIMIT, Capped, cases, limit_of
from tests.text.tokenizer.input_cases import METASPACE, unigram, word_piece
from tests.text.tokenizer.ours import DRIVER, ask, saved
from tools.charsmap import charsmap, precompiled


def small(token="b", put="b"):
    model = {"type": "Unigram", "unk_id": 0, "vocab": [["?", 0], [token, 0]]}
    return {"model": model, "decoder": METASPACE, "normalizer": precompiled(charsmap({"a": put}))}


# Each is a file that has n of something, and a text that it makes one token of.
FILES = {
    "UNIGRAM_MAX_BYTES": lambda n: (small(token="b" * n), "a" * n),
    "CHARSMAP_MAX_REPLACEMENT": lambda n: (small(token="b" * n, put="b" * n), "a"),
}


@cases(FILES)
def test_a_limit_is_exact(name, tmp_path):
    file, text = FILES[name](limit_of(name))
    assert ask(saved(file, tmp_path), [{"encode": text}]) == [[1]]
    file, _ = FILES[name](limit_of(name) + 1)
    Capped(tmp_path, DRIVER)(saved(file, tmp_path)).fails(2, f" {limit_of(name)} bytes")


def test_a_charsmap_cannot_make_a_text_longer_than_any_may_be(tmp_path):
    most, growth = LIMIT["TOKENIZER_MAX_TEXT"], LIMIT["CHARSMAP_MAX_REPLACEMENT"]
    path = saved(small(put="b" * growth), tmp_path)
    [refusal] = ask(path, [{"input": ["a" * (most // growth + 1)]}])
    assert f"{most} bytes once it is normalized" in refusal


@pytest.mark.parametrize("make", [unigram, word_piece])
def test_a_model_that_generates_is_refused_an_encoders_tokenizer(verbatim, model, make):
    file = make()
    (model / "tokenizer.json").write_text(json.dumps(file))
    verbatim("run", "-m", model, "Hi").fails(2, f"model {file['model']['type']}", "embedding")
