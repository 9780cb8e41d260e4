"""Case and classes of characters are Python's, as of Unicode 16."""

import unicodedata

import pytest

from tests.text.jinja.oracle import assert_same_as_jinja2, render

SOURCE = """{% for c in messages[0].content %}
{{ c.upper() }} {{ c.lower() }} {{ (c ~ 'A').title() }} {{ ('a' ~ c ~ 'Σ').lower() }} \
{{ (c ~ 'Σ').lower() }} {{ ('aΣ' ~ c).lower() }} {{ c.isupper() }} {{ c.islower() }} \
{{ c.isalpha() }} {{ c.isalnum() }} {{ c.isspace() }}
{% endfor %}"""
# What Unicode has changed its mind about from version 14 on, so that Pythons differ.
REVISED = "\u019b\u0264\u0295\u10fc\ua7d3\ua7d5\ua7f2\ua7f3\ua7f4\uab69\U0001171e"


def request(text):
    return {"messages": [{"role": "user", "content": text}]}


@pytest.mark.full
def test_every_character_that_python_knows_is_treated_as_there(tmp_path):
    known = [chr(c) for c in range(0x20000) if chr(c) not in REVISED]
    known = [c for c in known if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    requests = [request("".join(known[i : i + 256])) for i in range(0, len(known), 256)]
    assert_same_as_jinja2([(SOURCE, requests)], tmp_path)


def test_the_tables_are_those_of_unicode_16(tmp_path):
    """Garay came with that version, and Beria Erfe with the next."""
    source = "{% set c = messages[0].content %}{{ c.lower() }} {{ c.isalpha() }}"
    results = render([(source, [request("\U00010d50"), request("\U00016ea0")])], tmp_path)
    assert [r["text"] for r in results] == ["\U00010d70 True", "\U00016ea0 False"]
