"""Small templates, and what they are given: for tests, and as the fuzzer's seeds."""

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
