"""Valid JSON that not every parser takes, wherever a request is read."""

import json

import pytest

from tests.app.server.harness import HELLO, SHORT, Server
from tests.harness import write_json_lines, write_policies
from tests.replay.golden_harness import Suite

LONG = 123456789012345678901
PLAIN = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}, "seed": 1}


@pytest.fixture
def server(verbatim, tiny_model):
    with Server(verbatim, tiny_model) as running:
        yield running


def tool(schema):
    parameters = {"properties": {"x": schema}, "required": ["x"], "additionalProperties": False}
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


@pytest.mark.parametrize("most", [2**64 - 1, 9223372036854776000])
def test_a_tool_may_have_a_bound_past_64_bits(server, most):
    tools = [tool({"type": "integer", "minimum": most - 1, "maximum": most})]
    response = server.complete({**PLAIN, "tools": tools, "tool_choice": "required"}).json()
    call = response["choices"][0]["message"]["tool_calls"][0]
    assert json.loads(call["function"]["arguments"])["x"] in (most - 1, most)


def test_a_long_number_is_a_number_to_every_field(server):
    def seed(value):
        return server.complete({**SHORT, "seed": value}).json()["audit"]["seed"]

    assert seed(2**64 - 1) == seed(str(2**64 - 1)) == str(2**64 - 1)
    for field, value, wanted in [
        ("seed", 2**64, "64-bit whole number"),
        ("seed", -(2**63) - 1, "64-bit whole number"),
        ("max_tokens", LONG, "whole number from 0"),
        ("temperature", LONG, "number from 0 to 2"),
        ("user", LONG, "a string"),
        ("stop", LONG, "a string"),
        ("stop", [LONG], "a string"),
        ("prompt", LONG, "string"),
        ("prompt", [LONG], "prompt"),
        ("guided_regex", LONG, "a string"),
        ("guided_choice", [LONG], "strings"),
        ("reasoning_effort", LONG, "a string"),
    ]:
        body = PLAIN if field == "reasoning_effort" else SHORT
        error = server.complete({**body, field: value}).error(400)
        assert error["param"] == field and wanted in error["message"], error
    message = {"role": "user", "content": LONG}
    assert "content" in server.complete({"messages": [message]}).error(400)["message"]


def test_a_lone_surrogate_is_the_replacement_character(server):
    def tokens(text):
        return server("/tokenize", {"prompt": text}).json()["tokens"]

    assert tokens("cut \ud83d") == tokens("cut \ufffd")
    assert server.complete({**SHORT, "prompt": "\ude00 cut"}).json()["choices"]


@pytest.mark.parametrize("extra", [b'"prompt":"b"', b'"metadata":{"a\\u0000b":1}'])
def test_json_that_readers_take_differently_is_refused(server, extra):
    error = server("/v1/completions", b'{"prompt":"a",%b}' % extra).error(400)
    assert "readers differ" in error["message"]


def test_a_receipt_with_long_numbers_is_found_verified_replayed_and_promoted(verbatim, tiny_model):
    schema = {"enum": [LONG]}
    policies = write_policies(verbatim.folder / "p.json", {"p@1": {"owner": "o", "schema": schema}})
    body = {**PLAIN, "route": "r", "metadata": {"case": LONG, "far": "FAR"}, "prompt_version": LONG}
    line = json.dumps({"custom_id": LONG, "body": body}).replace('"FAR"', "1E+999")
    run = verbatim("run", "-m", tiny_model, "--policies", policies, "--input", "-", stdin=line).ok()
    response = run.json()
    assert response["custom_id"] == LONG
    assert response["choices"][0]["message"]["content"] == str(LONG)

    for where in (f"case={LONG}", f"custom_id={LONG}", f"prompt_version={LONG}"):
        assert len(verbatim("log", "list", "--json", "--where", where).ok().json()) == 1
    assert '"far":1E+999' in verbatim("log", "show", response["id"], "--json").ok().stdout
    saved = write_json_lines(verbatim.folder / "response.json", [response])
    verbatim("verify", saved, "--trust", verbatim.trust_file()).ok()
    verbatim("replay", response["id"], "-m", tiny_model).ok()

    suite = Suite(verbatim, tiny_model)
    suite.path.unlink()
    suite.policies = policies
    verbatim("golden", "promote", suite.path, response["id"]).ok()
    assert len(suite.check()) == 1


def test_a_suite_may_hold_long_numbers(verbatim, tiny_model):
    suite = Suite(verbatim, tiny_model)
    suite.write({"a": {**PLAIN, "structured_outputs": {"json": {"const": LONG}}}})
    suite.record()
    assert list(suite.check()) == ["a"]
    assert f'"{LONG}"' in suite.golden.read_text()
