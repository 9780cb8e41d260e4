"""The same ids and text as the `tokenizers` library, on real files and on variants of them."""

import json
import random

import pytest

from tests import harness
from tests.text.tokenizer.oracle import library_tokenizer, nasty_text
from tests.text.tokenizer.ours import ask, saved

# SmolLM2 has no token for a byte of each of these. The library drops that byte.
LACKING = dict.fromkeys(map(ord, "\x04\x06\x13\x1d\U00040000"))


def assert_agrees(file, folder, count, lacking=None):
    path = saved(file, folder)
    library = library_tokenizer(path)

    rng = random.Random(1)
    added = [token["content"] for token in file["added_tokens"]]
    cases = []
    for i in range(count):
        text, special = nasty_text(rng, added).translate(lacking or {}), i % 2 == 0
        ids = list(library.encode(text, add_special_tokens=special).ids)
        cases.append(({"encode": text, "special": special}, ids))
        if i % 5 == 0:  # a sample of the ids cuts characters apart
            some = ids if i % 3 else rng.sample(ids, len(ids) // 2)
            wanted = library.decode(some, skip_special_tokens=not special)
            cases.append(({"decode": some, "special": special}, wanted))
    answers = ask(path, [question for question, _ in cases])
    for (question, wanted), answer in zip(cases, answers, strict=True):
        assert answer == wanted, ascii(question)


@pytest.mark.parametrize("name", ["smollm2", "qwen3", "mistral"])
def test_published_files_agree_with_the_library(name, published, tmp_path):
    count = 100_000 if harness.SOAKING else 10_000
    assert_agrees(published(name), tmp_path, count, LACKING if name == "smollm2" else None)


def test_a_byte_that_has_no_token_becomes_the_replacement_character(published, tmp_path):
    path = saved(published("smollm2"), tmp_path)
    wanted = list(library_tokenizer(path).encode("Pay 1\ufffd5").ids)
    questions = [{"encode": f"Pay 1{c}5"} for c in "\x04\x06\x13\x14\x16\x1d"]
    assert ask(path, questions) == [wanted] * len(questions)


def test_a_character_with_no_fallback_and_no_unknown_token_is_replaced_too(published, tmp_path):
    file = published("mistral")
    file["model"].update(byte_fallback=False, unk_token=None)
    path = saved(file, tmp_path)
    wanted = list(library_tokenizer(path).encode("a\ufffdb", add_special_tokens=False).ids)
    assert ask(path, [{"encode": "a\U00020000b"}]) == [wanted]


def test_llama_3_style_agrees_with_the_library(published, tmp_path):
    file = published("qwen3-small")
    file["normalizer"] = None
    pattern = file["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = pattern["Regex"].replace(r"|\p{N}|", r"|\p{N}{1,3}|")
    # With most merges gone, only ignore_merges reaches most tokens.
    merges = [" ".join(pair) for pair in file["model"]["merges"][:2_000]]
    file["model"].update(ignore_merges=True, merges=merges)
    template = published("mistral")["post_processor"]
    file["post_processor"] = {"type": "Sequence", "processors": [file["post_processor"], template]}
    assert_agrees(file, tmp_path, 10_000 if harness.SOAKING else 3_000)


def test_qwen_3_5s_pattern_agrees_with_the_library(published, shared, tmp_path):
    config = shared("data/model-configs/Qwen3.5-tokenizer/tokenizer_config.json")
    file = published("qwen3-small")
    pattern = file["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    pattern["Regex"] = json.loads(config.read_bytes())["pretokenize_regex"]
    assert r"[\p{L}\p{M}]+" in pattern["Regex"]
    assert_agrees(file, tmp_path, 100_000 if harness.SOAKING else 5_000)


# Words split where their case changes. gpt-oss's take a contraction, and its numbers three digits.
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = {"tekken": ("", ""), "o200k_harmony": ("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "{1,3}")}


@pytest.mark.parametrize("name", CASED)
def test_patterns_that_heed_case_agree_with_the_library(name, published, tmp_path):
    ending, digits = CASED[name]
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{ending}" for a, b in ("*+", "+*")]
    rest = [r"\p{N}" + digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"]
    file = published("qwen3-small")
    file["normalizer"] = None
    file["model"].update(ignore_merges=True, merges=file["model"]["merges"][:2_000])
    file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = "|".join(words + rest)
    assert_agrees(file, tmp_path, 100_000 if harness.SOAKING else 2_000)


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


def as_gemma(file):
    """Spaces become marks before the split looks for them, and none is put first."""
    file["normalizer"] = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
    file["pre_tokenizer"] = split | {"invert": False}
    file["decoder"]["decoders"] = [s for s in file["decoder"]["decoders"] if s["type"] != "Strip"]


VARIANTS = {
    "gemma": [as_gemma],
    "split-merged": [split_on("MergedWithPrevious", False, Regex=r"[e▁]|\p{P}+")],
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


@pytest.mark.parametrize(("name", "prefix"), [("qwen3-small", ""), ("mistral", " ")])
def test_the_bytes_of_a_texts_tokens_are_the_text(name, prefix, published, tmp_path):
    path = saved(published(name), tmp_path)
    text = "".join(map(chr, range(0x300))) + " 你好 😀 <think>\U0010ffff"
    [ids] = ask(path, [{"encode": text}])
    assert ask(path, [{"bytes": ids}]) == [(prefix + text).encode().hex()]
