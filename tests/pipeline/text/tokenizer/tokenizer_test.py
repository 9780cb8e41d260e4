"""The same ids and text as the `tokenizers` library, on real files and on variants of them."""

import gzip
import json
import random
import subprocess

import pytest

from tests import harness
from tests.pipeline.text.tokenizer.oracle import library_tokenizer, nasty_text

DRIVER = harness.BUILD_DIR / "tests/pipeline/text/tokenizer/driver"
SHARED = {"qwen3": "Qwen3-tokenizer", "mistral": "Mistral-7B-Instruct-v0.2"}


def ask(path, questions):
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    result = subprocess.run([DRIVER, path], input=lines.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_agrees(file, folder, count):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(file))
    library = library_tokenizer(path)

    rng = random.Random(1)
    added = [token["content"] for token in file["added_tokens"]]
    cases = []
    for i in range(count):
        text, special = nasty_text(rng, added), i % 2 == 0
        ids = list(library.encode(text, add_special_tokens=special).ids)
        cases.append(({"encode": text, "special": special}, ids))
        if i % 5 == 0:  # a sample of the ids cuts characters apart
            some = ids if i % 3 else rng.sample(ids, len(ids) // 2)
            wanted = library.decode(some, skip_special_tokens=not special)
            cases.append(({"decode": some, "special": special}, wanted))
    answers = ask(path, [question for question, _ in cases])
    for (question, wanted), answer in zip(cases, answers, strict=True):
        assert answer == wanted, ascii(question)


@pytest.fixture
def published(request, shared):
    def read(name):
        if name == "smollm2":
            folder = request.getfixturevalue("real_model")
            return json.loads((folder / "tokenizer.json").read_bytes())
        packed = shared(f"data/model-configs/{SHARED[name]}/tokenizer.json.gz")
        return json.loads(gzip.decompress(packed.read_bytes()))

    return read


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "mistral"])
def test_published_files_agree_with_the_library(name, published, tmp_path):
    assert_agrees(published(name), tmp_path, 100_000 if harness.SOAKING else 10_000)


def test_llama_3_style_agrees_with_the_library(published, tmp_path):
    file = published("qwen3")
    file["normalizer"] = None
    pattern = file["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = pattern["Regex"].replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    # With most merges gone, only ignore_merges reaches most tokens.
    merges = [" ".join(pair) for pair in file["model"]["merges"][:20_000]]
    file["model"].update(ignore_merges=True, merges=merges)
    template = published("mistral")["post_processor"]
    file["post_processor"] = {"type": "Sequence", "processors": [file["post_processor"], template]}
    assert_agrees(file, tmp_path, 10_000)


def metaspace(scheme, split):
    def change(file):
        step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
        file.update(normalizer=None, pre_tokenizer=step)
        if split:
            file["decoder"] = step

    return change


def unknown_tokens(fuse):
    return lambda file: file["model"].update(byte_fallback=False, fuse_unk=fuse)


def flagged_tokens(file):
    flags = ["lstrip", "rstrip", "single_word", "normalized"]
    for i in range(16):
        token = {flag: bool(i >> bit & 1) for bit, flag in enumerate(flags)}
        token.update(id=32000 + i, content=f"zq{i}", special=False)
        file["added_tokens"].append(token)


def split_on(behavior, invert, **pattern):
    step = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}
    steps = [step, {"type": "Digits", "individual_digits": False}]
    return lambda file: file.update(pre_tokenizer={"type": "Sequence", "pretokenizers": steps})


VARIANTS = {
    "metaspace-first": [metaspace("first", False)],
    "metaspace-always": [metaspace("always", True)],
    "metaspace-never": [metaspace("never", True)],
    "unknown-fused": [unknown_tokens(True)],
    "unknown-apart": [unknown_tokens(False)],
    "flags": [metaspace("first", False), flagged_tokens],
    "split-removed": [split_on("Removed", False, String=".")],
    "split-inverted": [split_on("Removed", True, Regex=r"[^\s\p{P}]+")],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_options_agree_with_the_library(variant, published, tmp_path):
    file = published("mistral")
    for change in VARIANTS[variant]:
        change(file)
    assert_agrees(file, tmp_path, 20_000 if harness.SOAKING else 1_500)


@pytest.mark.parametrize(("name", "prefix"), [("qwen3", ""), ("mistral", " ")])
def test_the_bytes_of_a_texts_tokens_are_the_text(name, prefix, published, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(published(name)))
    text = "".join(map(chr, range(0x300))) + " 你好 😀 <think>\U0010ffff"
    [ids] = ask(path, [{"encode": text}])
    assert ask(path, [{"bytes": ids}]) == [(prefix + text).encode().hex()]
