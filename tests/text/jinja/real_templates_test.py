"""Published chat templates give the text that they give in Jinja2, over seeded conversations."""

import importlib.metadata
import json
import random

import pytest

from tests import harness
from tests.text.jinja.oracle import assert_same_as_jinja2

# Found without importing trl, which would need PyTorch.
TRL_FOLDER = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
TEMPLATES = {path.stem: path for path in sorted(TRL_FOLDER.glob("*.jinja"))}
MAIN = [name for name in TEMPLATES if name.startswith(("qwen", "llama")) and "training" not in name]
OTHERS = [name for name in TEMPLATES if name not in MAIN]

PIECES = [
    *[
        "Hello",
        "world",
        "What is 2 + 2?",
        " ",
        "  ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "\u00a0",
        "\u3000",
    ],
    *[
        "naïve",
        "日本語",
        "🙂",
        "ß",
        "it's",
        '"quoted"',
        "back\\slash",
        "<b>&amp;</b>",
        "\x00",
        "\x7f",
    ],
    *["{{ x }}", "{% if %}", "<think>", "</think>", "<tool_response>", "</tool_response>"],
]
SCHEMAS = [
    {"type": "string", "description": "A city's name"},
    {"type": "string", "enum": ["°C", "°F"], "default": "°C"},
    {"type": "number", "minimum": 0.5, "maximum": 1e21, "description": "How <much>"},
    {"type": "array", "items": {"type": "integer"}, "description": "Days"},
    {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]},
    {"type": ["string", "null"], "nullable": True},
]
SWITCHES = {
    "enable_thinking": [True, False],
    "preserve_thinking": [True, False],
    "reasoning_effort": ["low", "high"],
    "date_string": ["01 Jan 2030"],
    "tools_in_user_message": [True, False],
    "builtin_tools": [["code_interpreter", "search"], ["tool_0"]],
}


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(0, 6)))


def json_value(rng, depth=0):
    scalars = [text(rng), text(rng), rng.randint(-9, 10**12), rng.random() * 1e-3, 2.0, True, None]
    if depth == 2 or rng.random() < 0.7:
        return rng.choice(scalars)
    items = [json_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return rng.choice([items, {f"k{9 - i}": item for i, item in enumerate(items)}])


def tool(rng, number):
    properties = {f"arg_{9 - i}": rng.choice(SCHEMAS) for i in range(rng.randint(0, 3))}
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": f"tool_{number}", "description": text(rng), "parameters": parameters}
    return {"type": "function", "function": function}


def tool_turns(rng):
    calls = [
        {
            "id": f"call{rng.randrange(10**5):05}",
            "type": "function",
            "function": {
                "name": f"tool_{i}",
                "arguments": {f"arg_{9 - k}": json_value(rng) for k in range(rng.randint(0, 3))},
            },
        }
        for i in range(rng.choice([1, 1, 1, 2]))
    ]
    content = rng.choice([{"content": ""}, {"content": text(rng)}, {"content": None}, {}])
    yield {"role": "assistant", "tool_calls": calls} | content
    for call in calls:
        name = call["function"]["name"]
        yield {"role": "tool", "tool_call_id": call["id"], "name": name, "content": text(rng)}


def conversation(rng):
    tools = [tool(rng, i) for i in range(rng.choice([0, 0, 1, 3]))]
    messages = [{"role": "system", "content": text(rng)}] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 4)):
        parts = [{"type": "text", "text": text(rng)}]
        messages.append({"role": "user", "content": parts if rng.random() < 0.08 else text(rng)})
        if tools and rng.random() < 0.6:
            messages += tool_turns(rng)
        reasoning = {"reasoning_content": text(rng)} if rng.random() < 0.3 else {}
        messages.append({"role": "assistant", "content": text(rng)} | reasoning)
    ending = rng.choice(["add_generation_prompt"] * 3 + ["continue_final_message", "neither"])
    if ending == "add_generation_prompt":
        messages.pop()
        if rng.random() < 0.15:  # an order that some templates refuse
            rng.shuffle(messages)
    return {
        "messages": messages,
        "tools": tools or None,
        "documents": [{"title": text(rng), "text": text(rng)}] if rng.random() < 0.1 else None,
        "kwargs": {key: rng.choice(v) for key, v in SWITCHES.items() if rng.random() < 0.2},
        ending: True,
    }


def check(name, source, count, folder):
    requests = [conversation(random.Random(f"{name} {i}")) for i in range(count)]
    results = assert_same_as_jinja2([(source, requests)], folder)
    assert not any(result.get("unsupported") for result in results)
    assert any("text" in result for result in results), "agreeing only on errors shows little"


def test_trl_has_the_main_templates():
    assert {"qwen2_5", "qwen3", "qwen3_6", "llama3_1", "llama3_2"} <= set(MAIN)


@pytest.mark.parametrize("name", MAIN)
def test_qwen_and_llama_templates_match_jinja2(name, tmp_path):
    check(name, TEMPLATES[name].read_text("utf-8"), 1000 if harness.SOAKING else 100, tmp_path)


# Jinja2 takes long to compile them all.
@pytest.mark.full
@pytest.mark.parametrize("name", OTHERS if harness.SOAKING else OTHERS[::5])
def test_other_templates_match_jinja2(name, tmp_path):
    check(name, TEMPLATES[name].read_text("utf-8"), 100 if harness.SOAKING else 30, tmp_path)


@pytest.mark.parametrize(
    "name",
    ["Qwen3.5-35B-A3B", "Qwen3.6-27B-FP8", "Qwen3.8-27B-template", "Nemotron-3-Nano-30B-A3B-BF16"]
    + ["gemma-3", "Gemma-4-31B-IT-NVFP4", "gpt-oss-20b"],
)
def test_templates_from_models_folders_match_jinja2(name, shared, tmp_path):
    source = shared(f"data/model-configs/{name}/chat_template.jinja").read_text("utf-8")
    check(name, source, 1000 if harness.SOAKING else 50, tmp_path)


@pytest.mark.parametrize("name", ["mistral_v2", "mistral_v3", "mistral_medium_3_5"])
def test_mistrals_templates_match_jinja2(name, tmp_path):
    check(name, TEMPLATES[name].read_text("utf-8"), 50, tmp_path)


def test_the_real_model_matches_jinja2(real_model, tmp_path):
    config = json.loads((real_model / "tokenizer_config.json").read_text("utf-8"))
    check("real", config["chat_template"], 100, tmp_path)


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_6", "llama3_2"])
def test_a_long_conversation_fits_the_limits(name, tmp_path):
    turns = 50_000 if harness.SOAKING else 5_000
    messages = [
        {"role": ["user", "assistant"][i % 2], "content": f"{i} " + "lorem ipsüm " * 25}
        for i in range(turns)
    ]
    case = (TEMPLATES[name].read_text("utf-8"), [{"messages": messages}])
    [result] = assert_same_as_jinja2([case], tmp_path)
    assert len(result["text"]) > 300 * turns
