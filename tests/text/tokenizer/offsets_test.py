"""An echoed token's text_offset is the one that the `tokenizers` library gives."""

import json
import shutil

import pytest

from tests.text.tokenizer.offset_cases import RECORDED, VARIANTS
from tests.text.tokenizer.ours import ask, saved


def recorded(variant):
    lines = map(json.loads, RECORDED.read_text().splitlines())
    return [line for line in lines if line.get("variant") == variant]


@pytest.mark.parametrize("variant", VARIANTS)
def test_offsets_agree_with_the_library(variant, published, tmp_path):
    base, changes = VARIANTS[variant]
    cases = recorded(variant)
    questions = [{"encode": case["text"], "special": True, "offsets": True} for case in cases]
    answers = ask(saved(published(base) | changes, tmp_path), questions)
    assert len(cases) > 40
    for case, offsets in zip(cases, answers, strict=True):
        assert offsets == case["offsets"], ascii(case["text"])


@pytest.mark.full
def test_an_echo_of_decomposed_text_has_them(verbatim, tiny_models, published, tmp_path):
    folder = shutil.copytree(tiny_models(vocab_size=151_936), tmp_path / "model")
    saved(published("qwen3"), folder)
    case = recorded("nfc")[0]
    body = {"prompt": case["text"], "echo": True, "logprobs": 0, "max_tokens": 0}
    [answer] = verbatim.answers(folder, [body])
    assert answer["choices"][0]["logprobs"]["text_offset"] == case["offsets"]
