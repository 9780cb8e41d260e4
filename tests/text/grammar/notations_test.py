"""Regular expressions against Python's `re`, and GBNF against the languages that it derives."""

import itertools
import random
import re

import pytest

from tests.text.grammar.generators import LONGEST, random_grammar, random_regex
from tests.text.grammar.harness import drive

TEXTS = ["".join(t) for n in range(LONGEST + 1) for t in itertools.product("abé", repeat=n)]


def test_random_regexes_match_as_pythons_do(soaking):
    r = random.Random(1)
    patterns = [random_regex(r, 4) for _ in range(5000 if soaking else 300)]
    results = drive([{"kind": "regex", "source": p, "texts": TEXTS, "walks": 2} for p in patterns])
    for pattern, result in zip(patterns, results, strict=True):
        matches = re.compile(pattern, re.ASCII).fullmatch
        expected = [bool(matches(text)) for text in TEXTS]
        if "error" in result:
            assert "can satisfy" in result["error"] and not any(expected), pattern
        else:
            assert result["accepted"] == expected and result["dead_ends"] == 0, pattern


def test_classes_that_split_the_bytes_of_a_character_match_as_pythons_do():
    r = random.Random(2)
    marks = [0x80, 0xC0, 0x800, 0x1000, 0x1040, 0xD7FE, 0xE001, 0x10000, 0x11000, 0x10FFFE]
    texts = [chr(mark + step) + end for mark in marks for step in (-1, 0, 1) for end in "xy"]

    def some_class():
        a, b, c, d = sorted(r.sample([text[0] for text in texts[::2]], 4))
        return f"[{a}-{b}{c}-{d}]"

    patterns = [f"{some_class()}x|{some_class()}y" for _ in range(100)]
    results = drive([{"kind": "regex", "source": p, "texts": texts, "walks": 2} for p in patterns])
    for pattern, result in zip(patterns, results, strict=True):
        assert result["accepted"] == [bool(re.fullmatch(pattern, text)) for text in texts], pattern
        assert result["dead_ends"] == 0


def test_categories_are_those_of_unicode_16():
    """The first three came with versions 15, 16 and 17."""
    texts = ["\U00031350", "\U00010d50", "\U00016ea0", "é", "\U00010d40"]
    patterns = [r"\p{L}", r"\p{Lu}", r"\P{L}", r"\p{Nd}"]
    results = drive([{"kind": "regex", "source": p, "texts": texts} for p in patterns])
    accepted = [[i for i, yes in enumerate(result["accepted"]) if yes] for result in results]
    assert accepted == [[0, 1, 3], [1], [2, 4], [4]]


def test_random_ambiguous_and_recursive_grammars_derive_their_languages(soaking):
    r = random.Random(1)
    grammars = [random_grammar(r) for _ in range(1000 if soaking else 60)]
    results = drive([{"kind": "gbnf", "source": source, "texts": TEXTS} for source, _ in grammars])
    for (source, language), result in zip(grammars, results, strict=True):
        accepted = result.get("accepted", [False] * len(TEXTS))
        assert set(itertools.compress(TEXTS, accepted)) == language, source


SUMS = r"""
# Sums, with a comment.
root  ::= term (" "? [-+] term)*   # another
term  ::= digit+ | "(" root ")"
        | "\x41\u00e9\U0001F600\"#"
digit ::=
    [0-9] [^\x00-\x7f\]]?
"""


@pytest.mark.parametrize("source", [SUMS, "\ufeff" + SUMS.replace("\n", "\r\n"), SUMS.strip()])
def test_gbnf_as_people_save_it(source):
    texts = ["12 +(3é-4)", 'Aé😀"#', "1+", "(1", "1a"]
    (result,) = drive([{"kind": "gbnf", "source": source, "texts": texts}])
    assert result["accepted"] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("kind", "source", "words"),
    [
        ("regex", "a(b", "')' is missing (line 1, column 4)"),
        ("regex", "a)", "closes no group"),
        ("regex", "[b-a]", "out of order"),
        ("regex", "a**", "nothing to repeat"),
        ("regex", "(?<=a)b", "lookbehind"),
        ("regex", r"\bword", "word boundaries"),
        ("regex", "(?i)a", "flags"),
        ("regex", "[[:alpha:]]", "POSIX"),
        ("regex", "a{,3}", "write {0,n}"),
        ("regex", r"\p{Greek}", "general categories"),
        ("regex", "a(?!)", "no output can satisfy"),
        pytest.param("regex", "(" * 5000, "nest deeper", id="deep-regex"),
        pytest.param("regex", "a" * (2**20 + 1), "longer than the limit", id="long-regex"),
        ("regex", "((a{999}){999}){999}", "limit"),
        ("gbnf", 'root ::= "a"\n  other', "the rule other is not defined (line 2, column 3)"),
        ("gbnf", 'start ::= "a"', "the rule root is not defined"),
        ("gbnf", 'root ::= "a"\nroot ::= "b"', "defined twice (line 2"),
        ("gbnf", 'root ::= "a', "'\"' is missing"),
        ("gbnf", 'root ::= "a" )', "expected a rule"),
        ("gbnf", "root ::= <think>", "references to tokens"),
        ("gbnf", 'root ::= "a" root', "no output can satisfy"),
        pytest.param("gbnf", "root ::= " + "(" * 5000, "nest deeper", id="deep-gbnf"),
        pytest.param("gbnf", 'root ::= "a"' + "?" * 5000, "nests deeper", id="many-repeats"),
    ],
)
def test_refusals(kind, source, words):
    (result,) = drive([{"kind": kind, "source": source}])
    assert words in result["error"]
