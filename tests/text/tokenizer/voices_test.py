"""Only a voice that may spell a special token or a marker makes one."""

import random

import pytest

from tests.text.tokenizer.oracle import library_tokenizer, nasty_text
from tests.text.tokenizer.ours import ask, saved

TEXT, MARKED, CONTROL = range(3)


def voiced(*parts):
    """A question from pairs of a voice and its text."""
    runs, end = [], 0
    for voice, text in parts:
        end += len(text.encode())
        runs.append([end, voice])
    return {"encode": "".join(text for _, text in parts), "voices": runs}


def added(id, content, special=True, **flags):
    off = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    return {"id": id, "content": content, "special": special, **off, **flags}


@pytest.mark.parametrize("name", ["qwen3-small", "mistral"])
def test_text_is_encoded_as_if_the_file_had_no_special_tokens(name, published, tmp_path):
    file = published(name)
    library = library_tokenizer(saved(file, tmp_path))
    rng = random.Random(2)
    spellings = [token["content"] for token in file["added_tokens"]]
    texts = [nasty_text(rng, spellings) for _ in range(3000)]
    answers = ask(tmp_path / "tokenizer.json", [voiced((TEXT, text)) for text in texts])
    for text, ids in zip(texts, answers, strict=True):
        wanted = library.encode(text, add_special_tokens=False, encode_special_tokens=True)
        assert ids == list(wanted.ids), ascii(text)


@pytest.mark.parametrize("name", ["smollm2", "qwen3-small", "mistral"])
def test_voices_change_nothing_where_no_token_is_spelled(name, published, tmp_path):
    file = published(name)
    rng = random.Random(3)
    special = [token["content"] for token in file["added_tokens"] if token["special"]]
    questions = []
    for _ in range(2000):
        parts = [(rng.randrange(3), nasty_text(rng, ["ab"])) for _ in range(3)]
        parts.insert(rng.randrange(4), (CONTROL, rng.choice(special)))
        questions += [voiced(*parts), {"encode": voiced(*parts)["encode"]}]
    answers = ask(saved(file, tmp_path), questions)
    assert answers[::2] == answers[1::2]


def small_file(tokens, normalizer=None, words=(), **model):
    """Each character is a token, and `words` are reached by merges from the left."""
    vocab = {c: i for i, c in enumerate("<>/abes ▁é\u0301\ufffd")}
    merges = []
    for word in words:
        for n in range(2, len(word) + 1):
            vocab.setdefault(word[:n], len(vocab))
            merges.append([word[: n - 1], word[n - 1]])
    ids = dict(vocab)
    listed = [added(ids.setdefault(text, len(ids)), text, **flags) for text, flags in tokens]
    return {
        "added_tokens": listed,
        "normalizer": normalizer,
        "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, **model},
    }


def tokens_of(file, folder, *parts, markers=()):
    names = {id: text for text, id in file["model"]["vocab"].items()}
    names |= {token["id"]: token["content"] for token in file["added_tokens"]}
    [ids] = ask(saved(file, folder), [voiced(*parts)], *markers)
    return "|".join(names[id] for id in ids)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("parts", "wanted"),
    [
        ([(CONTROL, "<s><b>ab")], "<s>|<b>|ab"),
        ([(MARKED, "<s><b>ab")], "<|s|>|<b>|ab"),
        ([(TEXT, "<s><b>ab")], "<|s|>|<|b|>|ab"),
        ([(CONTROL, "<"), (TEXT, "s"), (CONTROL, ">")], "<|s|>"),
        ([(CONTROL, "<b"), (MARKED, ">")], "<b>"),
        ([(CONTROL, "<s>a")], "<s>a"),
        ([(CONTROL, "<s>"), (TEXT, "a")], "<s>|a"),  # the shorter token
        ([(TEXT, "<"), (CONTROL, "<s>")], "<|<s>"),  # the later token
        ([(TEXT, "e\u0301e\u0301"), (CONTROL, "<s>"), (TEXT, "<s>")], "é|é|<s>|<|s|>"),
        ([(TEXT, "a "), (CONTROL, "<e>"), (TEXT, " a")], "a|<e>|a"),
        ([(TEXT, "a <e> a")], "a| |<|e|>| |a"),
        ([(CONTROL, "a /s")], "a| |/s"),
        ([(CONTROL, "a "), (TEXT, "/s")], "a| |/|s"),
    ],
)
def test_every_byte_of_a_token_needs_the_voice(parts, wanted, normalized, tmp_path):
    tokens = {"<s>": {}, "<s>a": {}, "<<s>": {}, "<b>": {"special": False}}
    tokens |= {"ab": {"special": False}, "<e>": {"lstrip": True, "rstrip": True}}
    tokens |= {"/s": {"single_word": True}}
    listed = [(text, {"normalized": normalized, **flags}) for text, flags in tokens.items()]
    file = small_file(listed, {"type": "NFC"})
    assert tokens_of(file, tmp_path, *parts, markers=["<b>"]) == wanted


def test_a_character_composed_from_two_voices_has_the_lesser(tmp_path):
    file = small_file([("<é", {"normalized": True})], {"type": "NFC"})
    assert tokens_of(file, tmp_path, (CONTROL, "<e\u0301")) == "<é"
    assert tokens_of(file, tmp_path, (CONTROL, "<e"), (TEXT, "\u0301")) == "<|é"


def test_the_space_that_a_normalizer_puts_before_a_token_may_be_a_users(tmp_path):
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    steps = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]}
    file = small_file([("<s>", {"normalized": True})], steps)
    assert tokens_of(file, tmp_path, (TEXT, "a "), (CONTROL, "<s>")) == "▁|a|<s>"
    assert tokens_of(file, tmp_path, (TEXT, "<s>")) == "▁|<|s|>"


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_the_models_own_vocabulary_does_not_make_a_forbidden_token(ignore_merges, tmp_path):
    tokens = [("<s>", {}), ("/", {})]
    file = small_file(tokens, words=["<s>", "<b>", "ab"], ignore_merges=ignore_merges)
    for parts, wanted in [
        ([(TEXT, "<s>")], "<s|>"),
        ([(MARKED, "ab<s><b>")], "ab|<s|>|<b>"),
        ([(TEXT, "<b>"), (CONTROL, "<b>")], "<b|>|<b>"),  # a marker that is not an added token
        ([(TEXT, "a/b")], "a|\ufffd|b"),  # there is no other way to spell it
    ]:
        assert tokens_of(file, tmp_path, *parts, markers=["<b>"]) == wanted


def test_word_pieces_do_not_make_a_forbidden_token(tmp_path):
    vocab = {text: id for id, text in enumerate(["[UNK]", "[SEP]", "[", "##SEP", "##]"])}
    file = {
        "added_tokens": [added(0, "[UNK]"), added(1, "[SEP]")],
        "decoder": {"type": "WordPiece", "prefix": "##"},
        "model": {"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]"},
    }
    file["model"].update(continuing_subword_prefix="##", max_input_chars_per_word=100)
    assert tokens_of(file, tmp_path, (CONTROL, "[SEP]"), (TEXT, "[SEP]")) == "[SEP]|[|##SEP|##]"
