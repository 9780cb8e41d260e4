"""Every character is to us what it is to the `tokenizers` library, in each step that asks."""

import random
import unicodedata

import pytest

from tests import harness
from tests.text.tokenizer.oracle import ALPHABET, BYTES, library_tokenizer, nasty_text
from tests.text.tokenizer.ours import ask, saved
from tools.charsmap import charsmap, precompiled

# Planes 4 to 13 are empty, and 15 and 16 are for private use.
PLANES = range(17) if harness.SOAKING else [0, 1, 2, 3, 14]
CHARACTERS = [chr(plane << 16 | low) for plane in PLANES for low in range(1 << 16)]
CHARACTERS = [c for c in CHARACTERS if unicodedata.category(c) != "Cs"] + ["\U0010fffd"]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Cc Cf Co Cn"


def byte_file(split=None, **members):
    """Each byte is a token. Some ASCII merges with the next byte, to show where words end."""
    steps = {"type": "Sequence", "pretokenizers": [split, BYTES]} if split else BYTES
    merges = [[a, b] for a in "1aes." for b in ALPHABET] if split else []
    vocab = {text: id for id, text in enumerate(ALPHABET + ["".join(pair) for pair in merges])}
    file = {"version": "1.0", "added_tokens": [], "pre_tokenizer": steps, "decoder": BYTES}
    return {**file, "model": {"type": "BPE", "vocab": vocab, "merges": merges}, **members}


def split_by(regex, behavior="Removed"):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": False}


def assert_agrees(file, folder, texts):
    path = saved(file, folder)
    library = library_tokenizer(path)
    answers = ask(path, [{"encode": text} for text in texts])
    for text, ids in zip(texts, answers, strict=True):
        assert ids == list(library.encode(text, add_special_tokens=False).ids), ascii(text)


def each_character(form):
    texts = [form.replace("@", c) for c in CHARACTERS]
    return ["".join(texts[i : i + 64]) for i in range(0, len(texts), 64)]


def bert(option):
    options = ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    return {"type": "BertNormalizer", **{name: name == option for name in options}}


def word(**flags):
    off = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized", "special"], False)
    return [{"id": 256, "content": "zq", **off, **flags}]


STEPS = {
    "nfc": ({"normalizer": {"type": "NFC"}}, "a\u0345@\u0334"),
    "digits": ({"split": {"type": "Digits", "individual_digits": False}}, " 1@"),
    "bert-words": ({"split": {"type": "BertPreTokenizer"}}, " a@"),
    "clean": ({"normalizer": bert("clean_text")}, "@"),
    "han": ({"normalizer": bert("handle_chinese_chars")}, "@"),
    "accents": ({"normalizer": bert("strip_accents")}, "@"),
    "lowercase": ({"normalizer": bert("lowercase")}, "@"),
    "clusters": ({"normalizer": precompiled(charsmap({"a": "b"}))}, "a@ @a\u0301 "),
    "single-word": ({"added_tokens": word(single_word=True)}, " zq@ @zq "),
    "strip": ({"added_tokens": word(lstrip=True, rstrip=True)}, "x@zq@"),
    "spaces": ({"split": split_by(r"\s+|\d+")}, "@"),
    "no-case": ({"split": split_by("(?i:[abcdefghijklmnopqrstuvwxyz])")}, "@"),
}


@pytest.mark.full
@pytest.mark.parametrize("step", STEPS)
def test_a_step_treats_every_character_as_the_library_does(step, tmp_path):
    members, form = STEPS[step]
    assert_agrees(byte_file(**members), tmp_path, each_character(form))


@pytest.mark.full
@pytest.mark.parametrize("bit", range(5))
def test_every_character_has_the_librarys_category(bit, tmp_path):
    """Any two categories are told apart by one of the five classes."""
    names = [name for i, name in enumerate(CATEGORIES.split(), 1) if i >> bit & 1]
    regex = "[" + "".join(rf"\p{{{name}}}" for name in names) + "]"
    assert_agrees(byte_file(split_by(regex)), tmp_path, each_character("@"))


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen3", "smollm2"])
def test_new_characters_get_the_librarys_ids(name, published, tmp_path):
    texts = [f"Name: {c}'s house {c}" for c in CHARACTERS[0x800::7] if c < "\U00040000"]
    assert_agrees(published(name), tmp_path, ["Name: \U00031350's house", *texts])


def test_every_canonical_decomposition_is_composed_as_the_library_does(tmp_path):
    rng = random.Random(4)
    parts = [unicodedata.normalize("NFD", c) for c in CHARACTERS]
    parts = [text for text in parts if len(text) > 1]
    # Unicode 16 has vowels that both join what is before them and decompose.
    parts += map(
        chr, [*range(0x113B8, 0x113CA), *range(0x1611E, 0x1612A), *range(0x16D63, 0x16D6B)]
    )
    groups = [parts[:1100], parts[-40:], [c for c in CHARACTERS if unicodedata.combining(c)]]
    mixed = ["".join(rng.choices(rng.choice(groups), k=3)) for _ in range(20_000)]
    mixed = [a + b for a, b in zip(mixed[::2], mixed[1::2], strict=True)]
    assert_agrees(byte_file(normalizer={"type": "NFC"}), tmp_path, parts + mixed)


def test_a_charsmap_sees_the_librarys_grapheme_clusters(tmp_path):
    """The mark after a letter is lost if, and only if, the two are a cluster by themselves."""
    hangul, indic = "\u1100\u1161\u11a8\uac00\uac01", "\u0915\u0915\u094d\u0903\u200c\u200d"
    groups = [hangul, indic, "\xa9\u2122\u200d\u200d\ufe0f😀", "a\r\n\xad\u0600\U000110bd🇫"]
    known = {c: f"<{ord(c):x}>" for c in "a\r\xa9\u2122\u0915\u0600\u0301" + hangul}
    rng = random.Random(6)
    letters = [rng.choice(groups) + rng.choice(["", *groups]) + "\u0301" for _ in range(10_000)]
    texts = ["".join(rng.choices(some, k=rng.randint(1, 6))) + "\u0301" for some in letters]
    assert_agrees(byte_file(normalizer=precompiled(charsmap(known))), tmp_path, texts)


def random_regex(rng, depth=0):
    sets = (
        r"a e s ' \. \n . \s \S \d \D \p{L} \P{L} \p{Lu} \p{M} [a-f] [^\s\p{N}] [-\]é] 好".split()
    )
    repeats = ["", "", "", "?", "*", "+", "+", "{2}", "{1,3}", "{2,}", "+?", "*?", "??", "++", "?+"]

    def element():
        if depth == 2 or rng.random() < 0.8:
            return rng.choice(sets) + rng.choice(repeats)
        inside = random_regex(rng, depth + 1)
        return rng.choice(["(%s)", "(?:%s)?", "(?=%s)", "(?!%s)"]) % inside

    def sequence():
        elements = [element() for _ in range(rng.randint(0, 2))]
        solid = rng.choice([*sets, "(?i:'s|'ll|[dk])"])
        elements.insert(rng.randint(0, len(elements)), solid)
        return "".join(elements)

    return "|".join(sequence() for _ in range(rng.randint(1, 3)))


@pytest.mark.full
def test_random_patterns_split_as_in_the_library(tmp_path):
    rng = random.Random(5)
    texts = [nasty_text(rng, ["ab"])[:40] for _ in range(40)]
    texts += ["".join(rng.choices("aaes1. '\n-]éS好\u0301", k=20)) for _ in range(60)]
    for _ in range(5000 if harness.SOAKING else 300):
        regex, behavior = random_regex(rng), rng.choice(["Isolated", "Removed"])
        print(regex)
        assert_agrees(byte_file(split_by(regex, behavior)), tmp_path, texts)
