"""Small expressions and templates give Jinja2's text, or fail where it fails."""

import itertools
from pathlib import Path

import pytest

from tests.pipeline.text.jinja.oracle import assert_same_as_jinja2, render

REQUEST = {
    "messages": [],
    "kwargs": {
        "s": "héllo 🙂 wörld",
        "xs": [3, 1, 2, 1],
        "d": {"k": "v", "items": 1.5, "B": None},
        "people": [
            {"name": "Zoë", "age": 30, "pet": {"kind": "cat"}},
            {"name": "al", "age": 25},
            {"name": "Bo", "age": 30},
        ],
    },
}

STATEMENTS = [
    "",
    "a\r\nb\rc\n\n",
    "{% if true %}\r\n  a\r\n  {% endif %}\r\n{{ 'x\r\ny' }}\r\n",
    "{ a } {{ '}}' }} {{ {'a': {'b': 1}}}} {# {{ #} %} }}",
    "a\n  {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% if 0 %}a{% elif none %}b{% elif s: %}c{% else %}d{% endif %}",
    "{% if false %}{{ s | unheard_of }}{% endif %}ok",
    "{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.depth,"
    " loop.changed(x > 1)] }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}{{ loop.last }}{{ loop.length }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for c in s %}{{ c }}.{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}",
    "{% for a, b in [(1, 2, 3)] %}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs %}a{% else %}b{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}else{% endfor %}",
    "{% for x in xs %}{% for y in xs if loop.first %}{{ y }}{% endfor %}{{ loop.index }}"
    "{% endfor %}",
    "{% set n = namespace(on=true) %}{% for x in xs if n.on %}{{ x }}{% set n.on = x > 1 %}"
    "{% endfor %}",
    "{% set a = 1 %}{% for x in xs %}{{ a }}{{ b }}{% set a = x %}{% set b = x %}{{ a }}"
    "{% endfor %}{{ a }}{{ x }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}{% set s = s[:2] %}{{ s }}",
    "{% set d.k = 1 %}",
    "{% set a = s + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ a }}{{ b }}{{ c }}",
    "{% set a = xs + [1] %}{% set b = a + [2] %}{% set c = a + [3] %}{{ a }}{{ b }}{{ c }}",
    "{% set g = xs | select %}{{ g | first }}{{ 1 in g }}{{ g | list }}{{ g | list }}",
    "{% set a %} x{{ 1 }}{% set b = 2 %} {% endset %}[{{ a }}{{ b }}]",
    "{% set a | trim | upper %} x {% endset %}{{ a }}",
    "{% filter replace('a', 'b') | upper %}a{{ s }}{% endfilter %}",
    "{% with a = 1, s = s[0] %}{{ a }}{{ s }}{% endwith %}{{ a }}{{ s }}",
    "{% generation %}a{% set b = 1 %}{% endgeneration %}{{ b }}",
    "{% macro m(a, b=a ~ '!', c=2) %}{{ [a, b, c] }}{% endmacro %}{{ m(1) }}{{ m(c=3) }}"
    "{{ m(1, 2, 3) | length }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(50) }}",
    "{% macro m() %}{{ late }}{{ x }}{% endmacro %}{% set late = 1 %}"
    "{% for x in xs %}{{ m() }}{% endfor %}",
    "{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, 3, 4, 5, 6, z=3) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(x) m(1) %}{{ x }}{{ s }}{% endcall %}",
    "{% if true %}",
    "{% if true %}{% endfor %}",
    "{% endif %}",
    "{% break %}",
    "{{ 'open }}",
    "{{ 1",
    "{# open",
    "{{ (1] }}",
    "{{ a $ b }}",
    "{{ }}",
]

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
