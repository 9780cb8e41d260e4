"""Objects in terse notation, as Gemma 4 writes a call's arguments."""

import json
import random

from tests.text.grammar.generators import random_schema, random_value
from tests.text.grammar.harness import assert_walks_are_valid, drive, errors
from tests.text.grammar.parameters_test import closed, request

QUOTE = "\U00080000"


def terse(value):
    if isinstance(value, dict):
        keys = sorted(value, key=str.lower)
        return "{" + ",".join(f"{key or terse(key)}:{terse(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(terse, value)) + "]"
    return QUOTE + value + QUOTE if isinstance(value, str) else json.dumps(value)


def test_walks_through_random_schemas_are_valid(soaking):
    r = random.Random(8)
    count = 10_000 if soaking else 200
    schemas = [random_schema(r, 2 + i % 2) for i in range(count)]
    schemas += [closed(b=random_schema(r, 2), a=random_schema(r, 1)) for _ in range(count)]
    results = drive([request(each, (), 3, i, "terse") for i, each in enumerate(schemas)])
    assert assert_walks_are_valid(schemas, results) > 3 * count


def test_a_value_that_is_taken_reads_back_and_is_valid(soaking):
    r = random.Random(9)
    schemas = [closed(v=random_schema(r, 2)) for _ in range(5000 if soaking else 150)]
    values = [[{"v": random_value(r)} for _ in range(12)] for _ in schemas]
    pairs = list(zip(schemas, values, strict=True))
    results = drive([request(s, list(map(terse, each)), words="terse") for s, each in pairs])
    taken = 0
    for (schema, each), result in zip(pairs, results, strict=True):
        for i, accepted in enumerate(result.get("accepted", [])):
            assert json.loads(result["parsed"][i]) == each[i]
            assert not (accepted and errors(schema, result["parsed"][i]))
            taken += accepted
    assert taken > 3 * len(schemas)


def test_a_key_that_cannot_be_bare_is_quoted_and_no_text_holds_the_quote():
    keys = ["", "a:b", "}", "c[] d"]
    odd = closed(**dict.fromkeys(keys, {"enum": ["x", QUOTE]}))
    (result,) = drive([request(odd | {"required": keys}, walks=20, words="terse")])
    assert [json.loads(text) for text in result["walks"]] == [dict.fromkeys(keys, "x")] * 20
