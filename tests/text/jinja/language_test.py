"""Small expressions and templates give Jinja2's text, or fail where it fails."""

import itertools
from pathlib import Path

import pytest

from tests.text.jinja.cases import REQUEST, STATEMENTS
from tests.text.jinja.oracle import assert_same_as_jinja2, render

UNSUPPORTED = {
    "{% include 'x' %}": "the tag 'include'",
    "{% for x in xs recursive %}{% endfor %}": "a recursive loop",
    "\n{{ s | wordwrap }}": "line 2: the filter 'wordwrap'",
    "{{ xs | map('random') | list }}": "the filter 'random'",
    "{{ s is filter }}": "the test 'filter'",
    "{{ s.swapcase() }}": "the function 'swapcase'",
    "{{ lipsum() }}": "the function 'lipsum'",
    "{{ xs | select }}": "printing a generator",
    "{{ 2 ** 64 }}": "an integer past 64 bits",
    "{{ 2 ** 0.3 }}": "a power of floats",
    "{{ '{:,}'.format(1000) }}": "the format ','",
    "{{ (s | safe).replace('l', '<') }}": "'replace' on text marked safe",
}


def check(sources, folder):
    return assert_same_as_jinja2([(source, [REQUEST]) for source in sources], folder)


def test_expressions_match_jinja2(tmp_path):
    lines = Path(__file__).with_name("expressions.txt").read_text("utf-8").splitlines()
    lines = [line for line in lines if not line.startswith("#")]
    results = check(["{{ " + line + " }}" for line in lines], tmp_path)
    # One error in a list of cases would hide the rest.
    lists = [(x, r) for x, r in zip(lines, results, strict=True) if x[0] + x[-1] == "[]"]
    assert [(line, result) for line, result in lists if "error" in result] == []


def test_statements_match_jinja2(tmp_path):
    check(STATEMENTS, tmp_path)


def test_white_space_control_matches_jinja2(tmp_path):
    tags = [("{%", " set a = 1 ", "%}"), ("{{", " 1 ", "}}"), ("{#", " c ", "#}")]
    signs = ["", "-", "+"]
    gaps = ["", " \t", "\n", "x \n\u00a0 ", " \n\n x"]
    sources = [
        (gap + opening + left + inside + right + closing) * 2 + gap + "."
        for (opening, inside, closing), left, right, gap in itertools.product(
            tags, signs, signs, gaps
        )
    ]
    check(sources, tmp_path)


def test_every_slice_matches_jinja2(tmp_path):
    source = (
        "{% set ends = [none, -20, -4, -1, 0, 1, 3, 4, 20] %}{% for a in ends %}{% for b in ends %}"
        "{% for c in [none, 2, -1, -3] %}{{ s[a:b:c] }}{{ xs[a:b:c] }}{% endfor %}"
        "{{ [s.find('l', a, b), s.find('', a, b), s.count('', a, b)] }}{% endfor %}{% endfor %}"
    )
    assert "text" in check([source], tmp_path)[0]


@pytest.mark.parametrize(("source", "words"), UNSUPPORTED.items())
def test_what_is_unsupported_is_refused_by_name(source, words, tmp_path):
    [result] = render([(source, [REQUEST])], tmp_path)
    assert result["unsupported"]
    assert words in result["error"]
