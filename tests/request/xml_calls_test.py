"""Calls in the XML of Qwen3.5 and its kin, under their templates and through OpenAI's client."""

import json

import openai
import pytest

from tests.app.server.harness import Server
from tests.request import odd_models
from tests.request.conversations_test import Templated, real, say
from tests.request.scripts import ASK
from tests.text.grammar.harness import errors

NOTE = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "maxLength": 9},
        "urgent": {"type": "boolean"},
        "by": {"type": ["string", "null"], "maxLength": 4},
        "days": {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2},
    },
    "required": ["text", "urgent"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "note", "parameters": NOTE, "strict": True}},
    {"type": "function", "function": {"name": "wait"}},
]
NAMED = {"type": "function", "function": {"name": "note"}}
ARGUMENTS = {"text": '12\n"é"\n', "urgent": True, "by": None, "days": [1, 2]}
# Whether each writes True and None.
PYTHONS = {
    "qwen3_5_think": True,
    "qwen3_5_nothink": True,
    "qwen3_6": False,
    "qwen3_8": False,
    "qwen3_coder": True,
    "qwen3_coder_next": False,
    "nemotron_3_nano": True,
}
USUAL = ["qwen3_5_think", "qwen3_6", "nemotron_3_nano"]


def called(*functions):
    """An answer with these calls, and their results."""
    calls = [{"id": f"c{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    results = [say("tool", f"Result {call['id']}", tool_call_id=call["id"]) for call in calls]
    return [say("assistant", None, tool_calls=calls, reasoning_content="Pondered"), *results]


FUNCTIONS = [
    {"name": "note", "arguments": json.dumps(ARGUMENTS, ensure_ascii=False)},
    {"name": "wait", "arguments": "{}"},
]
HISTORY = [*ASK, *called(*FUNCTIONS)]


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def both_ways(verbatim, client, **body):
    """The choice, once its stream has joined to the same, and both have verified as saved."""
    whole = client.chat.completions.create(model="model", tools=TOOLS, **body)
    chunks = list(client.chat.completions.create(model="model", tools=TOOLS, stream=True, **body))
    joined = {}
    for chunk in chunks:
        for part in chunk.choices[0].delta.tool_calls or [] if chunk.choices else []:
            joined[part.index] = joined.get(part.index, "") + (part.function.arguments or "")
    (choice,) = whole.choices
    assert list(joined.values()) == [c.function.arguments for c in choice.message.tool_calls or []]
    for saved in (whole.to_dict(), [chunk.to_dict() for chunk in chunks]):
        (verbatim.folder / "saved.json").write_text(json.dumps(saved))
        verbatim("verify", verbatim.folder / "saved.json", "--trust", verbatim.trust_file()).ok()
    return choice


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in USUAL else pytest.mark.full) for n in PYTHONS]
)
def test_calls_as_the_template_writes_them_are_read_back(verbatim, tmp_path, name):
    with Templated(verbatim, real(name)) as server:
        prompt = server.prompt(HISTORY, tools=TOOLS)
    start = prompt.index("<tool_call>\n<function=note>")
    turn = prompt[start : prompt.index("<|im_end|>", start)]
    assert ("\nTrue\n" in turn) == PYTHONS[name] and "Result c1" in prompt
    script = [turn[:30], turn[30:55], turn[55:]]
    model = odd_models.scripted(tmp_path / "scripted", script, real(name))
    body = {"messages": ASK, "tools": TOOLS, "temperature": 0, "reasoning_effort": "none"}
    if "coder" in name:
        del body["reasoning_effort"]
    bodies = [body | {"tool_choice": mode} for mode in ("auto", "required")]
    for response in verbatim.answers(model, bodies):
        (choice,) = response["choices"]
        assert [call["function"] for call in choice["message"]["tool_calls"]] == FUNCTIONS
        assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")


def test_a_call_that_comes_straight_from_the_reasoning_is_made_and_replays(verbatim, tmp_path):
    script = ["Soon.\n", "<tool_call>", "\n<function=wait>\n</function>\n", "</tool_call>"]
    model = odd_models.scripted(tmp_path / "model", script, real("qwen3_6"))
    body = {"messages": ASK, "tools": TOOLS, "temperature": 0, "max_tokens": 20}
    for response in verbatim.answers(model, [body, body | {"thinking_token_budget": 3}]):
        (choice,) = response["choices"]
        assert (choice["message"]["reasoning"], choice["finish_reason"]) == ("Soon.", "tool_calls")
        assert [call["function"] for call in choice["message"]["tool_calls"]] == FUNCTIONS[1:]
    verbatim("replay", "--all", "-m", model).ok()


def test_a_client_gets_valid_calls_that_verify_and_replay(verbatim, tmp_path):
    config = {"max_position_embeddings": 4096, "num_hidden_layers": 1}
    model = odd_models.with_template(tmp_path / "model", real("qwen3_6"), **config)
    with Server(verbatim, model) as server:
        client = client_of(server)
        for seed in range(4):
            thinks, named = seed % 2 == 1, seed < 2
            extra = {"chat_template_kwargs": {"enable_thinking": thinks}}
            choice = both_ways(
                verbatim,
                client,
                messages=HISTORY,
                tool_choice=NAMED if named else "required",
                seed=seed,
                max_tokens=1500,
                extra_body=extra | {"thinking_token_budget": 4},
            )
            assert choice.finish_reason == "tool_calls"
            assert bool(choice.message.to_dict().get("reasoning")) == thinks
            assert len(choice.message.tool_calls) == 1 or not named
            for call in choice.message.tool_calls:
                schema = NOTE if call.function.name == "note" else {"const": {}}
                assert not errors(schema, call.function.arguments)
        body = {"tool_choice": NAMED, "reasoning_effort": "none", "seed": 0}
        whole = both_ways(verbatim, client, messages=ASK, max_tokens=900, **body)
        cut = both_ways(verbatim, client, messages=ASK, max_tokens=40, **body)
        (begun,) = [call.function.to_dict() for call in cut.message.tool_calls]
        assert cut.finish_reason == "length" and begun["arguments"]
        assert whole.message.tool_calls[0].function.arguments.startswith(begun["arguments"])
        sent_back = {"messages": [*ASK, *called(begun)], "tools": TOOLS}
        assert server("/tokenize", sent_back).status == 200
    report = verbatim("replay", "--all", "-m", model, "--json").ok().json()
    assert (report["matched"], report["mismatched"]) == (12, 0)


def test_earlier_reasoning_is_kept_where_it_is_asked_for(verbatim):
    later = [*HISTORY, say("assistant", "Noted"), *ASK]
    with Templated(verbatim, real("qwen3_6")) as server:
        assert "Pondered" in server.prompt(HISTORY) and "Pondered" not in server.prompt(later)
        assert "Pondered" in server.prompt(later, chat_template_kwargs={"preserve_thinking": True})


def test_an_effort_of_none_turns_off_a_template_that_lists_its_efforts(verbatim):
    with Templated(verbatim, real("qwen3_8")) as server:

        def ask(effort):
            body = {"messages": ASK, "max_tokens": 1, "return_token_ids": True}
            return server.complete(body | {"reasoning_effort": effort})

        def prompt(effort):
            tokens = ask(effort).json()["prompt_token_ids"]
            return server("/detokenize", {"tokens": tokens}).json()["prompt"]

        assert prompt("none").endswith("<think>\n\n</think>\n\n")
        assert "set to low" in prompt("low") and prompt("low").endswith("<think>\n")
        assert "Supported types are" in ask("high").error(400)["message"]


def test_a_call_that_the_template_would_drop_is_spelled_out_in_its_form(verbatim):
    source = real("qwen3_6")
    dropping = source.replace("in message.tool_calls %}", "in message.tool_calls if loop_on %}")
    dropping = "{% set loop_on = messages | length < 4 %}" + dropping
    with Templated(verbatim, dropping) as server:
        prompt = server.prompt(HISTORY, tools=TOOLS)
    assert '<function=note>\n<parameter=text>\n12\n"é"\n\n</parameter>\n<parameter=urg' in prompt
    assert "[1,2]\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=wait>" in prompt
