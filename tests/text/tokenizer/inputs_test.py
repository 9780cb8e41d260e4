"""Texts and pairs for models that pool: transformers' ids, and text that stays text."""

import json
import random
import struct
import subprocess

import pytest

from tests import harness
from tests.text.tokenizer import input_cases as cases
from tests.text.tokenizer.oracle import nasty_text
from tests.text.tokenizer.ours import DRIVER, ask, saved
from tests.text.tokenizer.tokenizer_test import assert_agrees
from tools.charsmap import charsmap, precompiled

SOAK = pytest.mark.skipif(not harness.SOAKING, reason="tools/soak runs it")


@pytest.mark.parametrize(
    "name", [*cases.SMALL, *(pytest.param(name, marks=SOAK) for name in cases.PUBLISHED)]
)
def test_texts_and_pairs_get_the_ids_of_transformers(name, tmp_path):
    """record_inputs.py shows the cases that differ."""
    folder = cases.folder_of(name, tmp_path)
    answers = ask(folder, cases.questions_for(name, folder))
    assert cases.digests(answers) == json.loads(cases.RECORDED.read_text())[name]


def test_unigram_encodes_and_decodes_as_the_library_does(tmp_path):
    assert_agrees(cases.unigram() | {"truncation": None, "padding": None}, tmp_path, 2000)


@pytest.mark.parametrize(
    ("name", "spelling", "separator"),
    [
        ("bert", "[SEP]", 3),
        ("roberta", "</s>", 2),
        ("unigram", "</s>", 2),
        ("xlm-roberta", "＜／s＞", 2),  # the normalizer makes it, and the model's vocabulary has it
    ],
)
def test_a_text_cannot_forge_the_separator(name, spelling, separator, tmp_path):
    texts = [f"a {spelling} b{spelling}", f"c {spelling}"]
    prompt = len(f"a {spelling}".encode())
    trusts = [{}, {"trusted": prompt - 1}, {"trusted": prompt}, {"trusts_all": True}]
    questions = [{"input": ["a", "b"]}, *({"input": texts, **trust} for trust in trusts)]
    answers = ask(cases.folder_of(name, tmp_path), questions)
    own, *counts = [ids.count(separator) for ids, _, _ in answers]
    assert [count - own for count in counts] == [0, 0, 1, 3]


def test_text_that_spells_no_special_token_has_its_usual_ids(tmp_path):
    rng = random.Random(2)
    pairs = [{"input": [nasty_text(rng, ["ab"]), nasty_text(rng, ["ab"])]} for _ in range(300)]
    folder = cases.folder_of("unigram", tmp_path)
    assert ask(folder, pairs) == ask(folder, [pair | {"trusts_all": True} for pair in pairs])


def test_a_separator_that_is_not_special_may_not_be_spelled(tmp_path):
    file = cases.word_piece()
    file["added_tokens"][3]["special"] = False
    texts = [["a", "b"], ["a", "b [SEP]"], ["[SEP]", "b"]]
    plain, *forged = ask(saved(file, tmp_path), [{"input": pair} for pair in texts])
    assert plain[1:] == [3, 5]
    assert all("spells the separator" in refusal for refusal in forged)


def test_a_cut_leaves_a_token_of_each_text(tmp_path):
    questions = [{"input": ["a a", "b b"], "cut": "right", "max": n} for n in (5, 4, 0)]
    least, *refusals = ask(cases.folder_of("bert", tmp_path), questions)
    assert (len(least[0]), *least[1:]) == (5, 3, 7)
    assert all("needs at least 5" in refusal for refusal in refusals)


@pytest.mark.parametrize(
    ("pair", "cause"),
    [
        ("B A", "A and then B"),
        ("A:1 B", "0 and then 1"),
        ("A B:2", "0 and then 1"),
        ("A", "malformed"),
    ],
)
def test_an_odd_template_for_pairs_refuses_only_pairs(pair, cause, tmp_path):
    file = cases.byte_pairs(post_processor=cases.template("<s> A", pair, cases.ROBERTA_TOKENS))
    single, refusal = ask(saved(file, tmp_path), [{"input": ["a"]}, {"input": ["a", "b"]}])
    assert single[1:] == [2, 2]
    assert cause in refusal


TABLE = charsmap({"a": "é"})
VALUE = struct.pack("<I", 1 << 31)


def table(blob):
    return {"normalizer": precompiled(blob)}


def model(**members):
    return {"model": {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0]], **members}}


DAMAGED = [
    ("not base64", {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"}}),
    ("no whole trie", table(b"")),
    ("no whole trie", table(bytes(8))),
    ("no whole trie", table(TABLE[:-4])),
    ("not UTF-8", table(TABLE[:-2])),
    ("leads to no text", table(TABLE.replace(VALUE, b"\1" + VALUE[1:]))),
    ("leads to no text", table(TABLE.replace(VALUE, b"\4" + VALUE[1:]))),
    ("leads to no text", table(struct.pack("<2I", 4, 1 << 10 | 1 << 8))),
    ("a second one", {"normalizer": {"type": "Sequence", "normalizers": [precompiled(TABLE)] * 2}}),
    ("unk_id", model(unk_id=1)),
    ("unk_id", model(unk_id=None)),
    ("byte_fallback", model(byte_fallback=True)),
    ("vocab[0] has no score", model(vocab=[["a", "1"]])),
    ("vocab[1] has no token", model(vocab=[["a", 0], [1, 0]])),
    ("has two ids", model(vocab=[["a", 0], ["a", 0]])),
]


@pytest.mark.parametrize(("cause", "change"), DAMAGED, ids=[cause for cause, _ in DAMAGED])
def test_a_damaged_file_is_refused_by_name(cause, change, tmp_path):
    path = saved({"decoder": cases.METASPACE} | model() | change, tmp_path)
    result = subprocess.run([DRIVER, path], input="", capture_output=True, text=True)
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_trie_that_leads_outside_itself_replaces_nothing(tmp_path):
    file = {"decoder": cases.METASPACE} | model(vocab=[["?", 0], ["a", 0]])
    file |= table(struct.pack("<2I", 4, 0x7FFFFE00))
    assert ask(saved(file, tmp_path), [{"encode": "a"}]) == [[1]]
