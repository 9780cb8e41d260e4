"""Runs driver.c, and judges its outputs with python-jsonschema."""

import functools
import json
import re
import subprocess
from fractions import Fraction

import jsonschema

from tests.harness import BUILD_DIR, TIME_LIMIT

DRIVER = BUILD_DIR / "tests/text/grammar/grammar_driver"
# Escapes in patterns that Python lacks, or reads otherwise than ECMA-262, JSON Schema's dialect.
_OTHER_DIALECT = re.compile(r"\\\\[pcWD]|\^\\\\[sS]\$")


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def drive(requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(
        [DRIVER], input=lines.encode(), capture_output=True, timeout=TIME_LIMIT, check=False
    )
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode(errors="replace")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(requests)
    return results


def schema_request(schema, instances=(), walks=0, seed=0):
    texts = [compact(instance) for instance in instances]
    return {
        "kind": "schema",
        "source": json.dumps(schema),
        "texts": texts,
        "walks": walks,
        "seed": seed,
    }


def _exact_multiple(validator, divisor, instance, schema):
    """The library divides doubles, and so finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(instance, "number"):
        written = getattr(instance, "written", repr(instance))
        if Fraction(written) % Fraction(repr(divisor)):
            yield jsonschema.ValidationError(f"{written} is not a multiple of {divisor}")


class _Real(float):
    def __init__(self, written):
        self.written = written


@functools.cache
def _exact(draft):
    return jsonschema.validators.extend(draft, {"multipleOf": _exact_multiple})


def errors(schema, text):
    """What python-jsonschema holds against a JSON text, with formats checked where it can."""
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    if isinstance(schema, dict):  # else a reference to the root would switch back to the library's
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    validator = _exact(draft)(schema, format_checker=draft.FORMAT_CHECKER)
    return list(validator.iter_errors(json.loads(text, parse_float=_Real)))


def assert_walks_are_valid(schemas, results):
    """Returns how many finished walks were judged."""
    judged = 0
    for schema, result in zip(schemas, results, strict=True):
        assert result.get("error") or result["dead_ends"] == 0, schema
        if _OTHER_DIALECT.search(json.dumps(schema)):
            continue
        for text in filter(None, result.get("walks", [])):
            found = errors(schema, text)
            assert not found, f"{text!r}\n{found[0].message}\n{compact(found[0].schema)[:500]}"
            judged += 1
    return judged
