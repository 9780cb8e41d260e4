"""all-MiniLM-L6-v2 in this engine, against sentence-transformers and `tokenizers`."""

import json
import os
import random
from pathlib import Path

import pytest

from tests import harness
from tests.text.tokenizer.oracle import library_tokenizer, nasty_text

DRIVER = harness.BUILD_DIR / "tests/app/similarity/driver"
REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    if "VERBATIM_NO_REAL_MODEL" in os.environ:
        pytest.skip("VERBATIM_NO_REAL_MODEL is set")
    driver = harness.Verbatim(tmp_path_factory.mktemp("pull"), DRIVER)
    return Path(driver("folder", REFERENCE["model"]).ok().json())


@pytest.fixture
def ask(tmp_path):
    driver = harness.Verbatim(tmp_path, DRIVER)

    def run(question, path, texts, *rest):
        (tmp_path / "texts.json").write_text(json.dumps(texts))
        return driver(question, path, tmp_path / "texts.json", *rest)

    return run


def test_pull_fetches_and_checks_the_encoder(encoder, verbatim, tmp_path):
    assert verbatim("pull", REFERENCE["model"]).ok().stdout == f"{encoder.resolve()}\n"
    assert verbatim("pull", encoder, "--json").ok().json()["name"] == REFERENCE["model"]
    (tmp_path / "cut").mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / "cut" / name).write_bytes((encoder / name).read_bytes()[: 1 << 20])
    verbatim("pull", tmp_path / "cut").fails(2, "model.safetensors")


def test_cosines_match_sentence_transformers(encoder, ask):
    cosines = ask("cosines", encoder, REFERENCE["texts"], 2).ok().json()
    errors = [abs(a - b) for a, b in zip(cosines, REFERENCE["cosines"], strict=True)]
    print(f"largest error of {len(errors)}: {max(errors):.1e}")
    assert max(errors) < 1e-5


def test_the_bits_depend_on_neither_threads_nor_instruction_set(encoder, ask):
    texts = ["Blue light scatters.", "The sky is blue."]
    reference = ask("cosines", encoder, texts, 1, "reference").ok().json()
    assert ask("cosines", encoder, texts, 3).ok().json() == reference


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strip_accents": False},
        {"lowercase": False, "clean_text": False, "handle_chinese_chars": False},
    ],
)
def test_wordpiece_agrees_with_the_library(options, encoder, ask, tmp_path):
    file = json.loads((encoder / "tokenizer.json").read_bytes())
    file.update(truncation=None, padding=None)
    file["normalizer"].update(options)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(file))
    library = library_tokenizer(path)

    rng = random.Random(1)
    added = [token["content"] for token in file["added_tokens"]]
    texts = [nasty_text(rng, added) for _ in range(50_000 if harness.SOAKING else 2_000)]
    texts += [*REFERENCE["texts"], "a" * 100, "a" * 101, "".join(map(chr, range(0x250)))]
    for text, answer in zip(texts, ask("tokens", path, texts).ok().json(), strict=True):
        ids = list(library.encode(text).ids)
        assert answer == [ids, library.decode(ids)], ascii(text)
