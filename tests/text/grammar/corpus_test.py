"""The JSON Schema Test Suite and real schemas. `pytest -s` prints the counts in the docs."""

import gzip
import json
import random
from collections import Counter

import pytest

from tests.text.grammar.harness import assert_walks_are_valid, drive, schema_request


def judge(cases, walks):
    """Counts the schemas by result, after checking that nothing invalid gets through."""
    results = drive(
        [
            schema_request(case["schema"], [test["data"] for test in case["tests"]], walks, seed)
            for seed, case in enumerate(cases)
        ]
    )
    counts = Counter()
    for case, result in zip(cases, results, strict=True):
        if "error" in result:
            counts["refused"] += 1
            continue
        pairs = list(zip(case["tests"], result["accepted"], strict=True))
        for test, accepted in pairs:
            assert test["valid"] or not accepted, (case["schema"], test["data"])
        counts["passed" if all(t["valid"] == a for t, a in pairs) else "narrower"] += 1
    counts["walks"] = assert_walks_are_valid([case["schema"] for case in cases], results)
    return counts


def test_the_suite_has_no_invalid_instance_accepted(shared, soaking):
    least_passed = {"core": 169, "formats": 7, "optional": 27, "usually-unsupported": 102}
    for folder, least in least_passed.items():
        files = sorted(shared(f"data/json-schema/{folder}").glob("*.json"))
        counts = judge([c for f in files for c in json.loads(f.read_bytes())], 20 if soaking else 4)
        print(folder, dict(counts))
        assert counts["passed"] >= least and counts["walks"] > least // 2


@pytest.mark.full
def test_real_schemas_pass(shared, soaking):
    lines = gzip.decompress(shared("data/real-schemas/sample.jsonl.gz").read_bytes()).splitlines()
    cases = [json.loads(line) for line in lines]
    if not soaking:
        cases = random.Random(1).sample(cases, 250)
    counts = judge(cases, 3 if soaking else 1)
    print(len(cases), "real schemas", dict(counts))
    assert counts["passed"] >= 0.93 * len(cases) and counts["walks"] >= 0.8 * len(cases)
