"""Real answers from a tiny model: their shape, their constraints and their receipts."""

import json

import jsonschema
import pytest

from tests.harness import write_json_lines
from tests.request.openai_schemas import validator

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 6}, "days": {"enum": [1, 2, 3]}},
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
FORMAT = {"type": "json_schema", "json_schema": {"name": "trip", "schema": SCHEMA}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 5}
DIRECT = {"chat_template_kwargs": {"enable_thinking": False}}
ONE_CALL = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
TOOL_CALL = 498  # <tool_call>


def chat(**fields):
    return {"messages": HELLO, "seed": 1, "max_tokens": 250, **fields}


def test_responses_fit_openais_schemas(verbatim, tiny_model, tmp_path, shared):
    validate = validator(shared)
    cases = [
        ("CreateCompletionResponse", {"prompt": ["a", "b"], "n": 2, "logprobs": 5}),
        ("CreateCompletionResponse", {"prompt": [5, 6], "echo": True, "prompt_logprobs": 1}),
        ("CreateChatCompletionResponse", chat(max_tokens=9, logprobs=True, top_logprobs=20)),
        ("CreateChatCompletionResponse", chat(**ONE_CALL, **THINKING, return_token_ids=True)),
        ("CreateChatCompletionResponse", chat(response_format=FORMAT)),
        ("ErrorResponse", chat(temperature=3)),
        ("ErrorResponse", {"prompt": "a", "max_tokens": 5000}),
    ]
    requests = write_json_lines(tmp_path / "in.jsonl", [body for _, body in cases])
    responses = verbatim("run", "-m", tiny_model, "--input", requests).fails(2).json_lines()
    for (name, _), response in zip(cases, responses, strict=True):
        validate(name, response)
    with pytest.raises(jsonschema.ValidationError):
        validate("CreateChatCompletionResponse", responses[0])


def test_scoring_as_lm_evaluation_harness_does_it(verbatim, tiny_model):
    body = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
    start = {"prompt": [7, 8], "temperature": 0, "max_tokens": 3, "ignore_eos": True}
    (made,) = verbatim.answers(tiny_model, [{**start, "return_token_ids": True}])
    greedy = [7, 8, *made["choices"][0]["token_ids"]]
    prompts = [greedy, [7, 8, greedy[2] ^ 1]]
    (scored,) = verbatim.answers(tiny_model, [{**body, "prompt": prompts}])

    def is_greedy(choice, prompt):
        scores = choice["logprobs"]
        assert len(scores["token_logprobs"]) == len(prompt) + 1
        pairs = zip(scores["token_logprobs"][2:-1], scores["top_logprobs"][2:-1], strict=True)
        return all(logprob == max(top.values()) for logprob, top in pairs)

    assert list(map(is_greedy, scored["choices"], prompts)) == [True, False]


def test_constraints_start_after_the_reasoning_and_replay(verbatim, tiny_model, tmp_path):
    bodies = [
        chat(n=3, response_format=FORMAT, **THINKING),
        chat(n=3, **ONE_CALL, **THINKING),
        # The bias makes the model begin a call, which it must then finish well.
        chat(n=3, tools=TOOLS, parallel_tool_calls=False, logit_bias={TOOL_CALL: 100}, **DIRECT),
    ]
    formatted, required, auto = verbatim.answers(tiny_model, bodies)
    for choice in formatted["choices"]:
        assert choice["finish_reason"] == "stop" and choice["message"]["reasoning"]
        jsonschema.validate(json.loads(choice["message"]["content"]), SCHEMA)
    assert formatted["usage"]["completion_tokens_details"]["reasoning_tokens"] == 3 * (5 + 1)
    for choice in required["choices"] + auto["choices"]:
        (call,) = choice["message"]["tool_calls"]
        assert (choice["finish_reason"], call["function"]["name"]) == ("tool_calls", "weather")
        jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)
    assert verbatim("replay", "--all", "-m", tiny_model, "--json").ok().json()["matched"] == 3

    saved, trust = tmp_path / "response.json", verbatim.trust_file()
    saved.write_text(json.dumps(required, indent=2, sort_keys=True))
    verbatim("verify", saved, "--trust", trust).ok()
    required["choices"][1]["message"]["tool_calls"][0]["function"]["arguments"] += " "
    saved.write_text(json.dumps(required))
    verbatim("verify", saved, "--trust", trust).fails(1)


def test_a_cut_off_answer_says_length(verbatim, tiny_model):
    bodies = [
        chat(max_tokens=3, **DIRECT, **how) for how in ({"response_format": FORMAT}, ONE_CALL)
    ]
    for response in verbatim.answers(tiny_model, bodies):
        assert response["choices"][0]["finish_reason"] == "length"
