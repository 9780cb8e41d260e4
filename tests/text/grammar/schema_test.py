"""Schemas of our own: random ones against python-jsonschema, generated ones, and refusals."""

import datetime
import decimal
import enum
import json
import random
import uuid
from fractions import Fraction
from typing import Annotated, Literal

import pydantic
import pytest

from tests.text.grammar.generators import random_schema, random_value
from tests.text.grammar.harness import (
    assert_walks_are_valid,
    compact,
    drive,
    errors,
    schema_request,
)


def test_random_schemas_mean_what_python_jsonschema_says(soaking):
    r = random.Random(1)
    schemas = [random_schema(r, 3 if i % 4 == 0 else 2) for i in range(4000 if soaking else 300)]
    values = [[random_value(r) for _ in range(12)] for _ in schemas]
    results = drive(
        [schema_request(s, v, 4, i) for i, (s, v) in enumerate(zip(schemas, values, strict=True))]
    )
    refused = 0
    for schema, instances, result in zip(schemas, values, results, strict=True):
        if "error" in result and "can satisfy" not in result["error"]:
            refused += 1
            continue
        accepted = result.get("accepted", [False] * len(instances))
        for value, verdict in zip(instances, accepted, strict=True):
            assert verdict == (not errors(schema, compact(value))), (compact(schema), value)
    assert refused < 0.02 * len(schemas)
    assert assert_walks_are_valid(schemas, results) > 3 * len(schemas)


def accepted(schema, texts):
    (result,) = drive([{**schema_request(schema), "texts": texts}])
    return [text for text, yes in zip(texts, result["accepted"], strict=True) if yes]


def test_numeric_bounds_are_exact():
    r = random.Random(2)
    marks = ["0", "1", "-1", "0.5", "-0.25", "9.99", "10", "100", "-123.456", "0.001", "65535"]
    steps = ["0", "1", "-1", "0.1", "-0.001", "0.000000001", "-0.000000001", "90"]
    spellings = [f"{decimal.Decimal(m) + decimal.Decimal(s):f}" for m in marks for s in steps]
    spellings += ["-0", "0.0", "1.000", "10.50"]
    for _ in range(25):
        low, high = sorted(r.sample(marks, 2), key=Fraction)
        keywords = (
            r.choice(["minimum", "exclusiveMinimum"]),
            r.choice(["maximum", "exclusiveMaximum"]),
        )
        schema = {keywords[0]: json.loads(low), keywords[1]: json.loads(high)}
        assert accepted(schema, spellings) == [s for s in spellings if not errors(schema, s)]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"exclusiveMaximum": 1}, ["0.9999999999999999"], ["0." + "9" * 20]),
        ({"not": {"type": "integer"}}, ["1.5"], ["1.0", "1e0", "1." + "0" * 20 + "1"]),
        ({"maximum": 2**63 - 1, "type": "integer"}, [str(2**63 - 1)], [str(2**63)]),
        ({"minimum": 0, "maximum": 1}, ["1e-05", "2.5E-10"], ["-1e-05", "2e0", "1e5"]),
        ({"minimum": 1, "exclusiveMinimum": True}, ["1.5"], ["1"]),
        ({"multipleOf": 0.01}, ["0.07", "19.990", "-3"], ["0.071"]),
        (
            {"minLength": 3, "maxLength": 3},
            [r'"\t\"😀"', r'"\ud83d\ude00\u00e9\\"'],
            [r'"\t\""', '"😀😀😀😀"', r'"\ud83d\ude00a"', r'"\ud83dab"', '"a\tb"'],
        ),
        ({"maxLength": 100_000}, ['"' + "é" * 100_000 + '"'], ['"' + "é" * 100_001 + '"']),
        (
            {"properties": {"a": {"type": "null"}}},
            ['{"a":null,"ab":1}', '{"":1}'],
            ['{"a":1}', r'{"\u0061":1}', '{"a":null,"a":1}'],
        ),
        ({"minProperties": 2, "properties": {"a": {}}}, ['{"a":1,"b":1}'], ['{"b":1,"b":1}']),
        (
            {"not": {"additionalProperties": {"type": "null"}}},
            ['{"x":null,"y":1}'],
            ['{"x":1,"x":null}'],
        ),
        ({"not": {"format": "email"}}, ['"me"'], ['"me@example.com"', r'"\"m e\"@example.com"']),
        (
            {"uniqueItems": True, "items": {"enum": ["a", "b"]}},
            ["[]", '["b","a"]'],
            ['["a","a"]', '["a","b","a"]'],
        ),
        ({"items": [{"const": 1}], "additionalItems": False}, ["[1]"], ["[1,1]", "[2]"]),
        ({"type": "array"}, ["[ ]", "[\n" + " " * 40 + "]"], ["[  ]", "[\n" + " " * 41 + "]"]),
    ],
)
def test_spellings(schema, good, bad):
    assert accepted(schema, good + bad) == good


@pytest.mark.parametrize("mark", [2**64 - 1, 9223372036854776000, -(2**63) - 1, 10**400])
@pytest.mark.parametrize(
    "keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "const", "enum"]
)
def test_integers_past_64_bits_are_exact(keyword, mark):
    spellings = [str(n) for n in (0, -mark, mark - 1, mark, mark + 1, 10 * mark)]
    schema = {keyword: ["a", mark] if keyword == "enum" else mark}
    for each in (schema, {"type": "integer", **schema}):
        assert accepted(each, spellings) == [s for s in spellings if not errors(each, s)]
    assert accepted({"const": [mark]}, [f"[{mark}]", f'["{mark}"]', "[false]"]) == [f"[{mark}]"]


def test_reals_past_a_double_are_exact_within_the_limit_on_digits():
    texts = [str(n) for n in (0, 15 * 10**998, 15 * 10**998 + 1)]
    sources = ['{"maximum":1.5E+999}', '{"const":1.5e999}', '{"minimum":-1e999,"maxLength":1e999}']
    results = drive([{"kind": "schema", "source": source, "texts": texts} for source in sources])
    assert [result["accepted"] for result in results] == [
        [True, True, False],
        [False, True, False],
        [True, True, True],
    ]
    for source, why in [
        ('{"maximum":1e99999999999999999999}', "limit of 5000 digits"),
        ('{"pattern":1e999}', "must be a string"),
        ('{"required":[1e999]}', "as strings"),
        ('{"minLength":-1e999}', "0 or more"),
    ]:
        assert why in drive([{"kind": "schema", "source": source}])[0]["error"]


def test_what_stands_beside_a_reference_counts_from_2019_on():
    schema = {"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": {"type": "integer"}}}
    assert accepted(schema, ["1", "2", "null"]) == ["1"]
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    assert accepted(schema, ["1", "2", "null"]) == ["1", "2"]


class Risk(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Card(pydantic.BaseModel):
    kind: Literal["card"]
    last_digits: str = pydantic.Field(pattern=r"^[0-9]{4}$")


class Transfer(pydantic.BaseModel):
    kind: Literal["transfer"]
    reference: uuid.UUID
    batch: pydantic.UUID4
    sender: pydantic.IPvAnyAddress
    gateway: pydantic.IPvAnyInterface


class Invoice(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    payer: str = pydantic.Field(min_length=1, max_length=20)
    total: int = pydantic.Field(ge=5, multiple_of=5)
    share: float = pydantic.Field(gt=0, le=1)
    issued: datetime.date
    seen: datetime.datetime | None = None
    risks: set[Risk]
    position: tuple[int, bool]
    counts: dict[str, int]
    payment: Annotated[Card | Transfer, pydantic.Field(discriminator="kind")]
    corrects: list["Invoice"] = pydantic.Field(default=[], max_length=1)


def test_pydantic_reads_what_its_schema_generates():
    schema = Invoice.model_json_schema()
    (result,) = drive([schema_request(schema, walks=60)])
    assert assert_walks_are_valid([schema], [result]) > 50
    for text in filter(None, result["walks"]):
        Invoice.model_validate_json(text)


def test_zod_style_schemas_with_lookahead():
    """In the manner of Zod 4's toJSONSchema, and of zod-to-json-schema's references."""
    address = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "to": {"type": "string", "format": "email", "pattern": address + "[A-Za-z]{2,}$"},
            "copy": {"anyOf": [{"not": {}}, {"$ref": "#/properties/to"}]},
            "age": {"type": "integer", "exclusiveMinimum": 0, "maximum": 9007199254740991},
            "tags": {"type": "object", "propertyNames": {"type": "string"}},
        },
        "required": ["to", "age"],
        "additionalProperties": False,
    }
    good = ['{"to":"a.b@c.de","copy":"x@y.zw","age":3}']
    assert (
        accepted(schema, [*good, '{"to":"a..b@c.de","age":3}', '{"to":"a@c.de","age":0}']) == good
    )
    assert assert_walks_are_valid([schema], drive([schema_request(schema, walks=20)])) > 15


def test_formats_meet_the_patterns_and_bounds_that_zod_writes_beside_them():
    clock = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
    moment = {"format": "date-time", "pattern": rf"^\d{{4}}-\d\d-\d\dT(?:{clock}(?:Z))$"}
    good = ['"2024-02-29T10:00:00Z"']
    bad = ['"2023-02-29T10:00:00Z"', '"2024-02-29T10:00Z"', '"2024-02-29T10:00:00+01:00"']
    assert accepted(moment, good + bad) == good
    safe = 2**53 - 1
    texts = [str(n) for n in (-safe, safe, -safe - 1, safe + 1)]
    assert accepted({"type": "integer", "minimum": -safe, "maximum": safe}, texts) == texts[:2]


def test_a_required_part_that_nothing_satisfies_is_named():
    nothing = {"type": "integer", "minimum": 3, "maximum": 2}
    rows = {"type": "array", "minItems": 1, "items": nothing}
    schema = {"type": "object", "properties": {"rows": rows}}
    assert accepted(schema, ["{}", '{"rows":[3]}']) == ["{}"]
    (result,) = drive([schema_request({**schema, "required": ["rows"]})])
    assert "#/properties/rows/items: it is required" in result["error"]


@pytest.mark.full
def test_alternatives_that_come_to_nothing_count_as_steps():
    long = {"type": "array", "anyOf": [{"minItems": 2000 + i} for i in range(1000)]}
    short = {"anyOf": [{"maxItems": i} for i in range(1000)]}
    both = {"$ref": "#/$defs/long", "allOf": [{"$ref": "#/$defs/short"}]}
    schema = {"$defs": {"long": long, "short": short}, "anyOf": [both] * 100 + [{"type": "null"}]}
    (result,) = drive([schema_request(schema)])
    assert "limit of 60000000 steps" in result["error"]


CHAIN = {str(i): {"allOf": [{"$ref": f"#/$defs/{i + 1}"}]} for i in range(200)}


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        ({"uniqueItems": True}, '"uniqueItems" at #/properties/a~1b: '),
        ({"not": {"uniqueItems": True}}, '"uniqueItems" at #/properties/a~1b/not: '),
        ({"items": {"pattern": r"(a)\1"}}, '"pattern" at #/properties/a~1b/items: backreferences'),
        ({"format": "regex"}, '"format" at #/properties/a~1b: '),
        ({"minProperties": 2}, '"minProperties" at #/properties/a~1b: '),
        ({"$dynamicRef": "#x"}, '"$dynamicRef" at #/properties/a~1b: '),
        ({"anyOf": [{}], "unevaluatedProperties": False}, '"unevaluatedProperties" at #/prop'),
        ({"$ref": "other.json"}, '"$ref" at #/properties/a~1b: "other.json" is not in'),
        ({"$ref": "#/properties/a~1b"}, "back to itself"),
        ({"not": {"$ref": "#/properties/a~1b"}}, '"not" at #/properties/a~1b: it applies'),
        ({"type": "text"}, '"type" at #/properties/a~1b: '),
        ({"required": True}, '"required" at #/properties/a~1b: it must be a list'),
        ({"maxLength": -1}, '"maxLength" at #/properties/a~1b: '),
        ({"minimum": "1"}, '"minimum" at #/properties/a~1b: '),
        ({"multipleOf": 0}, '"multipleOf" at #/properties/a~1b: '),
        ({"anyOf": [3]}, '"anyOf" at #/properties/a~1b: a schema must be'),
        ({"$ref": "#/$defs/0"}, "more than 128 schemas"),
        ({"enum": [0] * 200_000}, "limit of 200000 values"),
        ({"minItems": 10**8}, '"minItems" at #/properties/a~1b: '),
        ({"pattern": "^[ab]*a[ab]{30}$"}, '"pattern" at #/properties/a~1b: '),
        ({"dependentRequired": {f"k{i}": [f"v{i}"] for i in range(30)}}, "1024 alternatives"),
    ],
)
def test_refusals_name_the_keyword_and_its_place(inner, words):
    (result,) = drive([schema_request({"properties": {"a/b": inner}, "$defs": CHAIN})])
    assert words in result["error"]
