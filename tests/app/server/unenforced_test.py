"""Tools whose parameters cannot all be enforced."""

import json

import openai
import pytest

from tests.app.server.harness import HELLO

ASK = {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}, "seed": 1}
UNIQUE = {"items": {"const": 7}, "type": "array", "minItems": 2, "maxItems": 2, "uniqueItems": True}


def tool(name, schema, **more):
    parameters = {"properties": {"x": schema}, "required": ["x"], "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


@pytest.mark.parametrize("strict", [{}, {"strict": False}, {"strict": None}])
def test_the_rest_is_enforced_and_the_response_says_what_is_not(server, strict):
    tools = [tool("plain", {"const": [7, 7]}, strict=True), tool("loose", UNIQUE, **strict)]
    response = server.complete({**ASK, "tools": tools, "tool_choice": "required"}).json()
    call = response["choices"][0]["message"]["tool_calls"][0]
    assert json.loads(call["function"]["arguments"]) == {"x": [7, 7]}
    reason = "it can be enforced only where the items come from at most 12 strings"
    assert response["unenforced"] == [
        {"tool": "loose", "keyword": "uniqueItems", "at": "/properties/x", "reason": reason}
    ]
    only = {"type": "function", "function": {"name": "plain"}}
    assert "unenforced" not in server.complete({**ASK, "tools": tools, "tool_choice": only}).json()


def test_strict_tools_and_response_formats_are_still_refused(server):
    loose = tool("loose", UNIQUE)
    error = server.complete({**ASK, "tools": [loose, tool("f", UNIQUE, strict=True)]}).error(400)
    assert error["param"] == "tools[1].function.parameters" and "uniqueItems" in error["message"]
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": UNIQUE, "strict": False}}
    error = server.complete({**ASK, "tools": [loose], "response_format": form}).error(400)
    assert error["param"] == "response_format" and "uniqueItems" in error["message"]


def test_tools_that_pass_a_limit_only_together_lose_only_their_costliest_keywords(server):
    tools = [tool(f"f{i}", {"type": "string", "minLength": 200_000 + i}) for i in range(4)]
    tools.append(tool("small", {"type": "string", "minLength": 2}))
    listed = server.complete({**ASK, "tools": tools, "max_tokens": 1}).json()["unenforced"]
    assert 0 < len(listed) < 4
    assert all(item["keyword"] == "minLength" and item["tool"] != "small" for item in listed)


def test_the_first_chunk_says_it_and_what_is_saved_verifies_and_replays(
    server, tiny_model, tmp_path
):
    ask = {**ASK, "tools": [tool("f", {"pattern": "(?<=a)b"})], "n": 2, "max_tokens": 8}
    whole, stream = server.complete(ask), server.complete({**ask, "stream": True})
    first, *others, _ = stream.events()
    assert first["unenforced"] == whole.json()["unenforced"] != []
    assert not any("unenforced" in chunk for chunk in others)
    for reply in (whole, stream):
        (tmp_path / "saved").write_bytes(reply.body)
        server.verbatim("verify", tmp_path / "saved", "--trust", server.verbatim.trust_file()).ok()
    server.verbatim("replay", first["id"], "-m", tiny_model).ok()
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused") as client:
        parsed = client.chat.completions.create(
            model="tiny", messages=HELLO, tools=ask["tools"], max_tokens=1
        )
    assert parsed.unenforced == first["unenforced"]
