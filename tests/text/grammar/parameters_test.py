"""Objects as lists of parameters: what the grammar allows parses to what the schema accepts."""

import gzip
import json
import random

import pytest

from tests.text.grammar.generators import random_schema, random_value
from tests.text.grammar.harness import assert_walks_are_valid, drive
from tests.text.grammar.relax_test import spoil

REFUSED = object()
STRING = {"type": "string"}
NULLABLE = {"type": ["string", "null"]}
CLOSE = "\n</parameter>"


def written(*pairs):
    return "".join(f"<parameter={key}>\n{text}{CLOSE}\n" for key, text in pairs) + "</function>"


def request(schema, texts=(), walks=0, seed=0, words="python", kind="schema"):
    source = {"kind": kind, "source": json.dumps(schema), "parameters": words}
    return source | {"texts": list(texts), "walks": walks, "seed": seed}


def closed(**properties):
    return {"properties": properties, "required": list(properties), "additionalProperties": False}


def assert_read(schema, wanted, words="python"):
    """`wanted` gives each text's arguments, or REFUSED."""
    (result,) = drive([request(schema, wanted, walks=20, words=words)])
    for text, accepted, parsed in zip(wanted, result["accepted"], result["parsed"], strict=True):
        assert accepted == (wanted[text] is not REFUSED), text
        # As text, since True == 1 in Python.
        assert not accepted or json.dumps(json.loads(parsed)) == json.dumps(wanted[text]), text
    assert assert_walks_are_valid([schema], [result])


def as_they_are(*texts):
    return {text: text for text in texts}


def refused(*texts):
    return dict.fromkeys(texts, REFUSED)


VALUES = [
    (
        STRING,
        as_they_are("", "\n", "\na\n\n", " 5 ", "5", "null", "True", '"q"', "[1]", "a\\n\t\0é😀")
        | as_they_are("a</parameter>", "\n</parameter", "\n</function>\n</tool_call>", "<")
        | refused(f"a{CLOSE}b", "</parameter>a"),
    ),
    (STRING | {"minLength": 2, "maxLength": 3}, as_they_are("é\n", "\n</") | refused("", "abcd")),
    (STRING | {"pattern": "^a[ \\n]+b$"}, as_they_are("a\nb") | refused("a\\nb", '"a b"')),
    (STRING | {"format": "date"}, as_they_are("2024-02-29") | refused("2023-02-29")),
    ({"const": 'say "hi"\n'}, as_they_are('say "hi"\n') | refused('say "hi"')),
    ({"type": "boolean"}, {"true": True, "True": True, "False": False} | refused("TRUE", "1", "")),
    ({"type": "integer", "minimum": 3}, {"12": 12} | refused("2", '"12"', " 12", "3.5")),
    (NULLABLE, {"null": None, "None": None} | as_they_are("", "nul", "null ", "Nones", "5", "{}")),
    ({"type": ["string", "integer"]}, {"-5": -5} | as_they_are("1.5", "007", "5 kg", "true")),
    ({"enum": ["1", 2, "true", None]}, {"2": 2, "null": None} | as_they_are("1", "true")),
    ({"enum": ["1", 1]}, {"1": 1} | refused('"1"')),
    (
        {"anyOf": [STRING, {"type": "array", "items": {"type": "integer"}}]},
        {"[1, 2]": [1, 2], "[]": []}
        | as_they_are("[INFO] up", "[2024-01-01]", "[", '{"a": 1}')
        | refused('["a"]', "[1] and more"),
    ),
    (
        {},
        {"1e3": 1e3, "False": False, '{"a": [null]}': {"a": [None]}, '["\\n"]': ["\n"]}
        | as_they_are("hello", '"hello"', "{x}", "1e", "[the link](x)")
        | refused('{"a": True}'),
    ),
    (
        {"type": "object", "additionalProperties": STRING},
        {'{\n  "a": "\\n</parameter>"\n}': {"a": CLOSE}} | refused("{'a': 'b'}"),
    ),
]


@pytest.mark.parametrize(("schema", "values"), VALUES)
def test_a_value_is_read_as_its_schema_says(schema, values):
    wanted = {written(("v", text)): v if v is REFUSED else {"v": v} for text, v in values.items()}
    assert_read(closed(v=schema), wanted)


def test_pythons_words_are_text_where_the_template_does_not_write_them():
    wanted = {
        written(("a", "None"), ("b", "true")): {"a": "None", "b": True},
        written(("a", "null"), ("b", "True")): REFUSED,
    }
    assert_read(closed(a=NULLABLE, b={"type": "boolean"}), wanted, words="json")


def test_an_empty_string_needs_no_line_of_its_own():
    text = "<parameter=v>\n</parameter>\n</function>"
    assert_read(closed(v=NULLABLE), {text: {"v": ""}})
    assert_read(closed(v=STRING | {"minLength": 1}), {text: REFUSED})


def test_keys_are_required_optional_or_the_models_own():
    odd = ["a>b", "c>", "d\ne", 'é"', ""]
    properties = dict.fromkeys(["id", *odd, "no>\nway"], STRING)
    schema = {"properties": properties, "required": ["id"]}
    first = ("id", "1")
    wanted = {written(first, (key, "2")): {"id": "1", key: "2"} for key in odd}
    wanted[written(first, ("more", "2"))] = {"id": "1", "more": 2}
    wanted |= refused(written(), written(first, first), written(first, ("x>y", "2")))
    assert_read(schema | {"additionalProperties": {"type": "integer"}}, wanted)


def test_a_schema_need_not_be_a_plain_object():
    tree = {"type": "object", "properties": {"n": STRING, "kid": {"$ref": "#/$defs/tree"}}}
    wanted = {
        written(("n", "1"), ("kid", '{"n": "2"}')): {"n": "1", "kid": {"n": "2"}},
        written(("kid", '{"n": 2}')): REFUSED,
        written(): {},
    }
    assert_read({"$ref": "#/$defs/tree", "$defs": {"tree": tree}}, wanted)
    either = [{"properties": {key: STRING}, "required": [key]} for key in ("zip", "city")]
    assert_read({"oneOf": either}, {written(("zip", "12345")): {"zip": "12345"}})
    assert_read(
        {"anyOf": either}, {written(("city", "1"), ("zip", "2")): {"city": "1", "zip": "2"}}
    )


def test_a_key_is_read_alike_in_every_branch():
    branches = [closed(by={"const": kind}, v={"type": kind}) for kind in ("string", "integer")]
    wanted = {
        written(("by", "string"), ("v", "five")): {"by": "string", "v": "five"},
        written(("by", "integer"), ("v", "5")): {"by": "integer", "v": 5},
        written(("by", "string"), ("v", "5")): REFUSED,
    }
    assert_read({"oneOf": branches}, wanted)


@pytest.mark.parametrize(
    ("schema", "place", "keyword"),
    [
        (closed(v={"const": f"a{CLOSE}"}), "#/properties/v", "const"),
        (closed(**{"a>\nb": STRING}), '"required" at #', "required"),
    ],
)
def test_what_is_required_and_cannot_be_written_is_named(schema, place, keyword):
    strict, relaxed = drive([request(schema), request(schema, walks=1, kind="relaxed")])
    assert place in strict["error"] and "cannot be written" in strict["error"]
    assert [item["keyword"] for item in relaxed["unenforced"]] == [keyword]


def judge(schemas, walks):
    """How many walks were valid, as all must be, and how many schemas were refused."""
    results = drive(
        [request(s, (), walks, i, ["json", "python"][i % 2]) for i, s in enumerate(schemas)]
    )
    return assert_walks_are_valid(schemas, results), sum("error" in each for each in results)


def test_walks_through_random_schemas_are_valid(soaking):
    r = random.Random(5)
    count = 10_000 if soaking else 300
    schemas = [random_schema(r, 2 + i % 2) for i in range(count)]
    schemas += [closed(a=random_schema(r, 2), b=random_schema(r, 1)) for _ in range(count)]
    judged, _ = judge(schemas, 3)
    assert judged > 3 * count


def test_a_tool_that_is_not_strict_is_never_refused(soaking):
    r = random.Random(7)
    schemas = [
        {"type": "object", "allOf": [random_schema(r, 2)], "properties": {"a": random_schema(r, 2)}}
        for _ in range(6000 if soaking else 500)
    ]
    for each in schemas:
        spoil(r, each)
    results = drive([request(each, walks=2, kind="relaxed") for each in schemas])
    for schema, result in zip(schemas, results, strict=True):
        assert "error" not in result and result["dead_ends"] == 0, schema
        assert all(isinstance(json.loads(text), dict) for text in filter(None, result["walks"]))
        if not result["unenforced"]:
            assert_walks_are_valid([schema], [result])
    assert sum(bool(result["unenforced"]) for result in results) > len(schemas) // 5


def test_a_valid_value_is_taken_as_a_template_writes_it(soaking):
    """Whatever a call in JSON could hold, since none of these strings spells another value."""
    r = random.Random(6)
    schemas = [closed(v=random_schema(r, 2)) for _ in range(5000 if soaking else 500)]
    values = [[random_value(r) for _ in range(12)] for _ in schemas]
    listed, plain = [], []
    for schema, each in zip(schemas, values, strict=True):
        texts = [
            json.dumps(v, ensure_ascii=False) if isinstance(v, list | dict) else v for v in each
        ]
        listed.append(request(schema, [written(("v", text)) for text in texts]))
        as_json = [json.dumps({"v": v}, ensure_ascii=False) for v in each]
        plain.append(request(schema, as_json, words=None))
    taken = 0
    for each, got, wanted in zip(values, drive(listed), drive(plain), strict=True):
        if "error" in got:
            assert not any(wanted.get("accepted", []))
            continue
        for value, parsed, ours, theirs in zip(
            each, got["parsed"], got["accepted"], wanted["accepted"], strict=True
        ):
            assert not theirs or (ours and json.loads(parsed) == {"v": value})
            taken += theirs
    assert taken > 3 * len(schemas)


def test_walks_through_real_schemas_are_valid(shared, soaking):
    lines = gzip.decompress(shared("data/real-schemas/sample.jsonl.gz").read_bytes()).splitlines()
    schemas = [json.loads(line)["schema"] for line in lines]
    schemas = [each for each in schemas if each.get("type") == "object"]
    if not soaking:
        schemas = random.Random(2).sample(schemas, 400)
    judged, unfit = judge(schemas, 3 if soaking else 1)
    print(len(schemas), "real schemas,", unfit, "refused,", judged, "walks")
    assert unfit <= 0.05 * len(schemas) and judged >= 0.7 * len(schemas)
