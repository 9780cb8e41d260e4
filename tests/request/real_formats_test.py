"""Tools under the chat templates that real models ship, as PyPI's trl package keeps them."""

import importlib.metadata
import json
import shutil

import pytest

from tests.harness import write_json_lines

TEMPLATES = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
SCHEMA = {"enum": [{"city": "Oslo"}]}
CALL = {"name": "weather", "arguments": '{"city":"Bergen"}'}
BODY = {
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Rain?"}]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "abcdefghi", "type": "function", "function": CALL}],
        },
        {"role": "tool", "tool_call_id": "abcdefghi", "content": "drizzle"},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "weather"}},
    "thinking_token_budget": 0,
    "max_tokens": 150,
    "seed": 1,
    "logprobs": True,
    "prompt_logprobs": 0,
}
TAGGED = '<tool_call>\n{"name": "weather", "arguments": {'
BARE = '{"name": "weather", "parameters": {'


@pytest.fixture
def with_template(tiny_model, tmp_path):
    def copy(name):
        folder = shutil.copytree(tiny_model, tmp_path / "model")
        shutil.copy(TEMPLATES / f"{name}.jinja", folder / "chat_template.jinja")
        return folder

    return copy


@pytest.mark.parametrize(
    ("template", "opening"),
    [
        ("qwen2_5", TAGGED),
        ("qwen3", TAGGED),
        ("qwen3_instruct_2507", TAGGED),
        ("qwen3_thinking_2507", TAGGED),
        ("smollm2", TAGGED),
        ("llama3_1", BARE),
        ("llama3_2", BARE),
    ],
)
def test_a_call_is_made_as_the_template_writes_them(verbatim, with_template, template, opening):
    (response,) = verbatim.answers(with_template(template), [BODY])
    (choice,) = response["choices"]
    written = b"".join(bytes(entry["bytes"]) for entry in choice["logprobs"]["content"]).decode()
    prompt = "".join(
        token["decoded_token"]
        for entry in response["prompt_logprobs"][1:]
        for token in entry.values()
    )
    assert opening in written and opening + '"city":' in prompt and "drizzle" in prompt
    (call,) = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}


def test_auto_is_refused_for_a_format_that_has_no_parser(verbatim, with_template, tmp_path):
    requests = write_json_lines(tmp_path / "in.jsonl", [{**BODY, "tool_choice": "auto"}])
    result = verbatim("run", "-m", with_template("glm4moe"), "--input", requests).fails(2)
    assert result.json()["error"]["param"] == "tool_choice"
