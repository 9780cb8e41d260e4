"""Encoders' tokenizers, small and published, and the texts and pairs that they are asked about."""

import hashlib
import json
import random
import unicodedata
from pathlib import Path

from tests.text.tokenizer.oracle import FRAGMENTS, nasty_text
from tests.text.tokenizer.unicode_test import ALPHABET, BYTES
from tools.charsmap import charsmap, precompiled

RECORDED = Path(__file__).with_name("inputs.json")
BLOCK = 500  # answers to a recorded digest
PUBLISHED = [
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
]
WORDS = [word for group in FRAGMENTS[:3] for word in group]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def file_of(special, model, decoder, **steps):
    off = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    added = [{"id": i, "content": text, "special": True, **off} for i, text in enumerate(special)]
    cut = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    pad = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    pad |= {"pad_id": 0, "pad_type_id": 0, "pad_token": special[0]}
    file = {"version": "1.0", "truncation": cut, "padding": pad, "added_tokens": added}
    return file | {"model": model, "decoder": decoder, **steps}


def parts_of_words():
    parts = {w[i:j] for w in WORDS for i in range(len(w)) for j in range(i + 1, i + 4)}
    return sorted(parts | {"<", ">", "/", "[", "]", "p", "sep", "你", "你好", "aa", "aaa"})


def template(single, pair, tokens):
    def item(name, type_id="0"):
        return {
            "SpecialToken" if name in tokens else "Sequence": {"id": name, "type_id": int(type_id)}
        }

    layouts = {"single": single, "pair": pair}
    return {
        "type": "TemplateProcessing",
        **{key: [item(*word.split(":")) for word in text.split()] for key, text in layouts.items()},
        "special_tokens": {t: {"id": t, "ids": [i], "tokens": [t]} for i, t in enumerate(tokens)},
    }


def unigram(**steps):
    """Its scores are coarse, so that many ways to spell a word tie."""
    rng = random.Random(1)
    pieces = ["▁", *(lead + part for part in parts_of_words() for lead in ("", "▁"))]
    vocab = [[t, 0.0] for t in ROBERTA_TOKENS] + [[p, -rng.randint(4, 12) / 2] for p in pieces]
    known = "".join(text for group in FRAGMENTS for text in group) + "＜＞／"
    rules = {c: unicodedata.normalize("NFKC", c) for c in sorted(set(known))}
    rules = {c: made for c, made in rules.items() if made != c}
    rules |= {"\t": " ", "\r": " ", "\x7f": "", "e\u0301": "é", "a\u0300": "à"}
    spaces = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    normalizers = [precompiled(charsmap(rules)), strip, spaces]
    steps = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": METASPACE,
        "post_processor": template("<s> A </s>", "<s> A </s> </s> B </s>", ROBERTA_TOKENS),
    } | steps
    model = {"type": "Unigram", "unk_id": 3, "vocab": vocab}
    return file_of(ROBERTA_TOKENS, model, METASPACE, **steps)


def word_piece(**steps):
    pieces = [lead + part for part in parts_of_words() for lead in ("", "##")]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model["max_input_chars_per_word"] = 100
    model["vocab"] = {text: i for i, text in enumerate(BERT_TOKENS + pieces)}
    steps = {
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    } | steps
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    return file_of(BERT_TOKENS, model, decoder, **steps)


def byte_pairs(**steps):
    vocab = {text: i for i, text in enumerate([*ROBERTA_TOKENS, *ALPHABET, "Ġt", "he"])}
    model = {"type": "BPE", "vocab": vocab, "merges": ["Ġ t", "h e"]}
    return file_of(ROBERTA_TOKENS, model, BYTES, pre_tokenizer=BYTES, **steps)


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
ROBERTA = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}
ROBERTA |= {"trim_offsets": True, "add_prefix_space": False}
TYPED = template("<s> A", "<s> A <s>:1 B:1", ROBERTA_TOKENS)

# The model_type, tokenizer_config.json and tokenizer.json of each.
SMALL = {
    "unigram": ("bert", GENERIC, unigram),
    "xlm-roberta": ("xlm-roberta", {}, lambda: unigram() | {"added_tokens": []}),
    "xlm-roberta-bare": (
        "bert",
        {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False},
        lambda: unigram(post_processor=None),
    ),
    "word-piece": ("bert", GENERIC, word_piece),
    "bert": ("bert", {}, lambda: word_piece(post_processor=None) | {"added_tokens": []}),
    "bert-cased": ("bert", {"do_lower_case": False, "tokenize_chinese_chars": False}, word_piece),
    "roberta": ("roberta", {"add_prefix_space": True}, byte_pairs),
    "roberta-processing": ("roberta", GENERIC, lambda: byte_pairs(post_processor=ROBERTA)),
    "no-processor": ("llama", GENERIC, byte_pairs),
    "sequence": (
        "llama",
        GENERIC,
        lambda: byte_pairs(post_processor={"type": "Sequence", "processors": [BYTES, TYPED]}),
    ),
}


def folder_of(name, folder):
    """Writes a small tokenizer there, or downloads a published one."""
    if name in SMALL:
        model_type, config, make = SMALL[name]
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_text(json.dumps(make()))
        return folder
    from huggingface_hub import snapshot_download

    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    return Path(snapshot_download(name, allow_patterns=files, local_dir=folder))


def questions_for(name, folder):
    """As many texts as pairs, two in three of them cut."""
    rng = random.Random(name)
    vocab = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    pieces = [entry[0] if isinstance(entry, list) else entry for entry in vocab]
    pieces = [piece.replace("▁", " ").replace("Ġ", " ").removeprefix("##") for piece in pieces]
    ranges = [(0x20, 0x250), (0x300, 0x370), (0x370, 0x1100), (0x2000, 0x3400), (0xFB00, 0xFFF0)]

    def text():
        kind, n = rng.randrange(4), rng.randint(0, 30)
        if kind == 0:
            return "".join(rng.choice(pieces) * rng.choice([1, 1, 1, 3, 7]) for _ in range(n))
        if kind == 1:
            return "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(n))
        return nasty_text(rng, [*ROBERTA_TOKENS, *BERT_TOKENS, "＜／s＞"])

    questions = []
    for i in range(BLOCK if name in SMALL else 20_000):
        question = {"input": [text() for _ in range(1 + i % 2)], "trusts_all": True}
        if i % 3:
            question |= {"cut": rng.choice(["left", "right"]), "max": rng.randint(6, 60)}
        questions.append(question)
    return questions


def digests(answers):
    blocks = (json.dumps(answers[i : i + BLOCK]) for i in range(0, len(answers), BLOCK))
    return [hashlib.sha256(block.encode()).hexdigest()[:16] for block in blocks]
