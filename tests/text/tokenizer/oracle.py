"""The `tokenizers` library, and awkward texts to compare with it on."""

import tokenizers

# No character here is newer than Unicode 9, so all libraries' tables agree on them.
FRAGMENTS = [
    "the quick brown fox Hello WORLD camelCase snake_case naïve İstanbul straße ǅ".split(),
    "'s 'S 't 're 'RE 've 'm 'll 'LL 'd 'ſ ’s ' ''".split(),
    "0 7 42 123 1234 1234567 3.14 ² ½ Ⅳ ٣ ３ 𝟗 〇".split(),
    [" ", " ", " ", "  ", "\t", "\n", "\r\n", "\n\n", " \n "],
    list("\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"),
    list("\x00\x04\x06\x13\x1b\x1d\x7f\xad\ufffd\uffff\ue000\U00040000\U0010ffff"),
    '! ... -- () {} => // _ \\ " < > | <| |> $ ▁ ▁▁ Ġ Ċ <0x41> Ⓐ'.split(),
    "你好 世界 こんにちは 한국어 привет مرحبا שלום नमस्ते ไทย 😀 👩\u200d💻 🇫🇷 𠀀".split(),
    list("ae\u0301\u0300\u0323\u0327\u0308\u0344\u0345\u05b0\u0f73\u212b\u2126\u1e69\ufb2c"),
    list("\u1100\u1161\u11a7\u11a8\uac00\uac01\u0958\u09c7\u09be\uf900\U0001d160"),
]

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
ALPHABET = [*map(chr, PRINTABLE), *map(chr, range(0x100, 0x144))]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def nasty_text(rng, added):
    groups = rng.sample([*FRAGMENTS, added, [token[:-1] for token in added]], rng.randint(1, 5))
    groups.append([" "])
    return "".join(
        rng.choice(rng.choice(groups)) * rng.choice([1] * 20 + [2, 3, rng.randint(4, 40)])
        for _ in range(rng.randint(0, 12))
    )


def library_tokenizer(path):
    library = tokenizers.Tokenizer.from_file(str(path))
    return library.compile() if hasattr(library, "compile") else library  # from version 1
