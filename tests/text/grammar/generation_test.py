"""Constrained requests through the whole program."""

import json
import re

import pytest

from tests.text.grammar.harness import errors

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 1, "maxLength": 12},
        "age_in_years": {"type": "integer", "minimum": 0, "maximum": 120},
        "born": {"type": "string", "format": "date"},
        "tags": {"type": "array", "items": {"enum": ["red", "green", "é\t😀"]}, "maxItems": 3},
    },
    "required": ["name", "age_in_years", "born", "tags"],
    "additionalProperties": False,
}
SHAPE = {
    "oneOf": [
        {
            "type": "object",
            "properties": {
                "kind": {"const": kind},
                size: {"type": "integer", "minimum": 1, "maximum": 99},
            },
            "required": ["kind", size],
            "additionalProperties": False,
        }
        for kind, size in [("circle", "radius"), ("square", "side")]
    ]
}
PHONE = r"\([0-9]{3}\) [0-9]{3}-[0-9]{4}"


def as_schema(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    }


# What a request adds, and whether a text fits it.
CONSTRAINTS = [
    (as_schema(PERSON), lambda text: not errors(PERSON, text)),
    ({"structured_outputs": {"json": SHAPE}}, lambda text: not errors(SHAPE, text)),
    ({"structured_outputs": {"regex": PHONE}}, re.compile(PHONE).fullmatch),
    ({"structured_outputs": {"choice": ["yes", "no", "né"]}}, {"yes", "no", "né"}.__contains__),
    (
        {"structured_outputs": {"grammar": 'root ::= n ("+" n){1,3}\nn ::= [1-9]'}},
        re.compile(r"[1-9](\+[1-9]){1,3}").fullmatch,
    ),
]


def requests(rounds):
    return [
        {
            "messages": [{"role": "user", "content": f"Make up example {seed}, as JSON."}],
            "temperature": 1.5,
            "seed": seed,
            "max_tokens": 700,
            "return_token_ids": True,
            **constraint,
        }
        for seed in range(rounds)
        for constraint, _ in CONSTRAINTS
    ]


def assert_all_fit(responses):
    for i, response in enumerate(responses):
        (choice,) = response["choices"]
        fits = CONSTRAINTS[i % len(CONSTRAINTS)][1]
        assert choice["finish_reason"] == "stop" and fits(choice["message"]["content"]), choice


def bits(responses):
    return [(r["choices"][0]["token_ids"], r["choices"][0]["fingerprint"]) for r in responses]


def test_constrained_requests_fit_whatever_the_load_and_replay(verbatim, tiny_model, tmp_path):
    bodies, stats = requests(3), tmp_path / "stats.json"
    alone = verbatim.answers(tiny_model, bodies, "--max-batch", 1, "--speculate", 0)
    assert_all_fit(alone)
    together = verbatim.answers(tiny_model, bodies[::-1], "--speculate", 4, "--stats", stats)
    assert bits(together[::-1]) == bits(alone)
    counters = json.loads(stats.read_text())
    assert counters["max_batch"] > 1 and counters["accepted_drafts"] > 0
    report = verbatim("replay", "--all", "-m", tiny_model, "--json").ok().json()
    assert (report["matched"], report["mismatched"]) == (2 * len(bodies), 0)


def test_output_that_is_cut_off_says_length(verbatim, tiny_model):
    (response,) = verbatim.answers(tiny_model, [{**requests(1)[0], "max_tokens": 5}])
    assert response["choices"][0]["finish_reason"] == "length"
    assert response["choices"][0]["message"]["content"].startswith("{")


def test_the_real_model_fits_at_a_high_temperature(verbatim, soaking, request):
    if not soaking:
        pytest.skip("only under tools/soak")
    assert_all_fit(verbatim.answers(request.getfixturevalue("real_model"), requests(4)))
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 4 * len(CONSTRAINTS)
