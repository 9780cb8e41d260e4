"""Schemas that are enforced as far as they can be, against python-jsonschema."""

import random

import pytest

from tests.text.grammar.generators import random_schema, random_value
from tests.text.grammar.harness import (
    assert_walks_are_valid,
    compact,
    drive,
    errors,
    schema_request,
)

BEHIND = {"pattern": "(?<=a)b"}
UNIQUE = {"items": {"type": "integer"}, "uniqueItems": True}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def request(schema, instances=(), walks=0):
    return {**schema_request(schema, instances, walks), "kind": "relaxed"}


def holding(schema):
    return {"type": "object", "properties": {"v": schema}, "required": ["v"]}


def places(result):
    assert all(item["reason"] for item in result["unenforced"])
    return sorted(f"{item['at']}/{item['keyword']}" for item in result["unenforced"])


def spoil(r, schema):
    """Adds keywords that cannot be enforced, at any depth."""
    if not isinstance(schema, dict):
        return
    for name, inside in schema.items():
        if name in ("properties", "patternProperties"):
            subschemas = inside.values()
        elif name in ("enum", "dependentRequired"):
            subschemas = []
        else:
            subschemas = inside if isinstance(inside, list) else [inside]
        for each in subschemas:
            spoil(r, each)
    if r.random() < 0.3:
        keys = {"patternProperties": {"(?<!x)o": {"type": "integer"}}}
        unevaluated = {"unevaluatedProperties": False}
        schema |= r.choice([BEHIND, {"uniqueItems": True}, keys, unevaluated, {"minProperties": 3}])


def test_no_valid_value_is_lost_and_nothing_is_dropped_in_silence(soaking):
    r = random.Random(3)
    inner = [random_schema(r, 2 + i % 2) for i in range(6000 if soaking else 500)]
    for each in inner:
        spoil(r, each)
    schemas = [{"type": "object", "properties": {"v": each}} for each in inner]
    values = [[{"v": random_value(r)} for _ in range(16)] for _ in schemas]
    results = drive([request(s, v, 2) for s, v in zip(schemas, values, strict=True)])
    strict = drive([schema_request(schema) for schema in schemas])
    relaxed = 0
    for schema, instances, result, exact in zip(schemas, values, results, strict, strict=True):
        assert "error" not in result and result["dead_ends"] == 0, compact(schema)
        for value, verdict in zip(instances, result["accepted"], strict=True):
            assert verdict or errors(schema, compact(value)), (compact(schema), value)
        assert bool(result["unenforced"]) == ("error" in exact), compact(schema)
        relaxed += "error" in exact
        if "error" not in exact:
            assert (result["digest"], result["tries"]) == (exact["digest"], 1)
            assert_walks_are_valid([schema], [result])
    assert len(schemas) / 4 < relaxed < len(schemas) * 3 / 4


# The schema of a value; what is listed, below that value; what is allowed; and what is not.
CASES = {
    "unique items": ({**UNIQUE, "maxItems": 2}, ["/uniqueItems"], [[1, 1]], [["a"], [1, 2, 3]]),
    "lookbehind": ({**BEHIND, "maxLength": 2}, ["/pattern"], ["ab", "x"], ["abc"]),
    "format": ({"format": "regex", "type": "string"}, ["/format"], ["("], [1]),
    "remote": ({"$ref": "other.json", "minimum": 1}, ["/$ref"], [1, "a"], [0]),
    "not reached": ({"type": "integer", **BEHIND, "$defs": {"a": UNIQUE}}, [], [1], ["ab"]),
    "malformed": (
        {"type": "str", "minLength": "1", "maxLength": 1},
        ["/minLength", "/type"],
        [""],
        ["ab"],
    ),
    "no schema": (
        {"properties": {"a/b": "string", "c": {"type": "null"}}},
        ["/properties"],
        [{"a/b": 1}],
        [{"c": 1}],
    ),
    "escaped place": ({"properties": {"a/~": BEHIND}}, ["/properties/a~1~0/pattern"], [{}], []),
    "negated": (
        {"type": "string", "not": BEHIND},
        ["/not", "/not/pattern"],
        ["x"],
        [1],
    ),
    "negated through a reference": (
        {"not": {"$ref": "#/properties/v/$defs/a"}, "$defs": {"a": {"items": BEHIND}}},
        ["/$defs/a/items/pattern", "/not"],
        [["x"]],
        [],
    ),
    "tagged union": (
        {"oneOf": [{"type": "string", **BEHIND}, {"type": "integer"}, {"type": "number"}]},
        ["/oneOf/0/pattern"],
        ["ab", 1.5],
        [1, None],
    ),
    "overlapping union": (
        {"type": "string", "oneOf": [BEHIND, {"maxLength": 1}]},
        ["/oneOf", "/oneOf/0/pattern"],
        ["ab", "x"],
        [1],
    ),
    "condition": (
        {"if": BEHIND, "then": {"maxLength": 2}, "else": {"minLength": 4}},
        ["/if", "/if/pattern"],
        ["ab", "xxxx"],
        ["xxx"],
    ),
    "counted": (
        {"contains": {"type": "string", **BEHIND}, "maxContains": 1},
        ["/contains/pattern", "/maxContains"],
        [["ab", "x"]],
        [[1]],
    ),
    "keys": (
        {"patternProperties": {"(?<=a)b": {}}, "additionalProperties": False, "maxProperties": 1},
        ["/additionalProperties", "/patternProperties"],
        [{"ab": 1}],
        [{"ab": 1, "abc": 1}],
    ),
    "unevaluated": (
        {"anyOf": [{"required": ["a"]}], "unevaluatedProperties": False},
        ["/unevaluatedProperties"],
        [{"a": 1}],
        [{}],
    ),
    "no value": (
        {"type": "string", "format": "time", "pattern": r"^\d\d:\d\d$"},
        ["/pattern"],
        ["10:00:00Z"],
        ["x"],
    ),
    "itself": ({"type": "null", "allOf": [{"$ref": "#/properties/v"}]}, ["/allOf"], [None], [1]),
    "divisor": ({"multipleOf": 86400, "minimum": 0}, ["/multipleOf"], [86400], [-86400]),
    "alternatives": (
        {"type": "object", "dependentRequired": {f"a{i}": [f"b{i}"] for i in range(40)}},
        ["/dependentRequired"],
        [{}],
        [1],
    ),
    "states": ({"type": "string", "minLength": 5_000_000}, ["/minLength"], [""], [1]),
    "steps": ({"pattern": "^(a|b)*a(a|b){40}$", "maxLength": 50}, ["/pattern"], [""], ["a" * 51]),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_cannot_be_enforced_is_dropped(case):
    inner, listed, good, bad = CASES[case]
    (result,) = drive([request(holding(inner), [{}, *({"v": value} for value in good + bad)])])
    assert places(result) == ["/properties/v" + place for place in listed]
    assert result["accepted"] == [False] + [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize(
    ("schema", "listed", "good", "bad"),
    [
        ({"type": "string", "required": ["a"]}, ["/type"], {"a": 1}, {}),
        ({"$schema": DRAFT_7.replace("7", "3"), **holding({})}, ["/$schema"], {"v": 1}, {}),
        ({"$schema": DRAFT_7, "$ref": "other.json", "required": ["a"]}, ["/$ref"], {}, 1),
        (holding({"enum": [0] * 200_000}), ["/properties", "/required"], {}, 1),
        (holding({"$ref": "#"}), ["/properties", "/required"], {}, 1),
    ],
)
def test_faults_of_the_whole_schema(schema, listed, good, bad):
    (result,) = drive([request(schema, [good, bad])])
    assert (places(result), result["accepted"]) == (listed, [True, False])


def test_thousands_of_keywords_take_one_more_try():
    kinds = [BEHIND, UNIQUE, {"$ref": "other.json"}, {"minProperties": 5}]
    schema = {"properties": {f"p{i}": kinds[i % 4] for i in range(4000)}}
    (result,) = drive([request(schema, [{"p1": [1, 1]}, {"p1": ["a"]}])])
    assert (len(result["unenforced"]), result["tries"]) == (4000, 2)
    assert result["accepted"] == [True, False]


@pytest.mark.full
def test_many_costly_keywords_leave_the_structure_after_a_few_tries():
    costly = {f"p{i}": {"type": "string", "minLength": 5_000_000 + i} for i in range(50)}
    (result,) = drive([request({"properties": costly}, [{"p0": ""}, {"p49": 1}])])
    assert result["tries"] <= 8 and result["accepted"] == [True, False]
    assert [item["keyword"] for item in result["unenforced"]] == ["minLength"] * 50


def test_the_list_is_bounded():
    schema = {"properties": {"k" * 50_000: {"properties": {f"p{i}": BEHIND for i in range(200)}}}}
    (result,) = drive([request(schema)])
    *listed, rest = result["unenforced"]
    assert len(compact(listed)) < 4 << 20
    assert rest["keyword"] == "*" and f"{200 - len(listed)} more" in rest["reason"]
