"""Tool loops in the formats of gpt-oss, Gemma and Mistral, under real templates where we can."""

import json

import pytest

from tests.app.server.harness import Server
from tests.harness import SOAKING, write_json_lines
from tests.request import odd_models
from tests.request.conversations_test import CONTROL, Templated, assert_text_stays_text, real, say
from tests.request.dialect_bodies import CHAT, MESSAGES, PORT, RESPONSES, TIDE, USER

THOUGHT, TEXT, ARGUMENTS = "Two ports.", "Looking.", '{"port": "Cork"}'
END = "<|im_end|>"
NEXT = ["<|end|>", "<|start|>", "assistant", "<|channel|>"]
THINKING = ["[THINK]", THOUGHT, "[/THINK]"]
LISTED = f'[{{"name": "tide", "arguments": {ARGUMENTS}, "id": "abcdefghi"}}]'

# Ours, for two of Mistral's formats. Like theirs, it takes only ids of nine characters.
MISTRAL = (
    "{{ bos_token }}{% if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}"
    "[/AVAILABLE_TOOLS]{% endif %}"
    "{% macro id(text) %}{{ text if text | length == 9 else raise_exception('id') }}{% endmacro %}"
    "{% for m in messages %}{% if m.role == 'tool' %}"
    "[TOOL_RESULTS]{{ id(m.tool_call_id) }} {{ m.content }}[/TOOL_RESULTS]"
    "{% elif m.role == 'assistant' %}{{ m.content }}@{{ eos_token }}"
    "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
)
OURS = {
    "mistral-list": MISTRAL.replace(
        "@",
        "{% for c in m.tool_calls %}{{ '[TOOL_CALLS][' if loop.first else ', ' }}"
        '{{ (c.function | tojson)[:-1] }}, "id": "{{ id(c.id) }}"}'
        "{{ ']' if loop.last }}{% endfor %}",
    ),
    "mistral-ids": MISTRAL.replace(
        "@",
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ id(c.id) }}"
        "[ARGS]{{ c.function.arguments | tojson }}{% endfor %}",
    ),
}

# For each template: the model's call, what ends its text where it may not call, and the part of the
# call that the template writes alike. In Harmony only the grammar tells one message from the next.
FORMATS = {
    "gptoss": (
        ["<|channel|>", "analysis", "<|message|>", THOUGHT, *NEXT, "commentary to=functions.tide "]
        + ["<|constrain|>", "json", "<|message|>", ARGUMENTS, "<|call|>"],
        ["<|channel|>", "final", "<|message|>", THOUGHT, "<|return|>"],
        f"{THOUGHT}<|end|><|start|>assistant to=functions.tide<|channel|>commentary json"
        f"<|message|>{ARGUMENTS}<|call|>",
    ),
    "Gemma-4-31B-IT-NVFP4": (
        ["<|channel>", "thought\n", THOUGHT, "<channel|>", TEXT, "<|tool_call>", "call:tide{port:"]
        + ['<|"|>', "Cork", '<|"|>', "}", "<tool_call|>", "<|tool_response>"],
        ["<|channel>", "thought\n", THOUGHT, "<channel|>", TEXT, "<turn|>"],
        f'{THOUGHT}\n<channel|>{TEXT}<|tool_call>call:tide{{port:<|"|>Cork<|"|>}}<tool_call|>',
    ),
    "gemma3": (
        [TEXT, "<tool_call>", f'\n{{"name": "tide", "arguments": {ARGUMENTS}}}\n</tool_call>', END],
        [TEXT, END],
        '<tool_call>\n{"name": "tide", "arguments": {"port":"Cork"}}\n</tool_call>',
    ),
    "mistral-list": (
        [TEXT, "[TOOL_CALLS]", LISTED, END],
        [TEXT, END],
        "[TOOL_CALLS]" + LISTED.replace("abcdefghi", "ID"),
    ),
    "mistral-ids": (
        [TEXT, "[TOOL_CALLS]", "tide", "[CALL_ID]", "abcdefghi", "[ARGS]", ARGUMENTS, END],
        [TEXT, END],
        f"[TOOL_CALLS]tide[CALL_ID]ID[ARGS]{ARGUMENTS}",
    ),
    "mistral_medium_3_5": (
        [*THINKING, TEXT, "[TOOL_CALLS]", "tide", "[ARGS]", ARGUMENTS, END],
        [*THINKING, TEXT, END],
        f"[THINK]{THOUGHT}[/THINK]{TEXT}[TOOL_CALLS]tide[ARGS]{ARGUMENTS}",
    ),
}
TOOLS = [{"type": "function", "function": TIDE | {"parameters": PORT}}]
ASKED = {
    CHAT: {"messages": [USER], "tools": TOOLS},
    RESPONSES: {"input": [USER], "tools": [TIDE | {"type": "function", "parameters": PORT}]},
    MESSAGES: {"messages": [USER], "tools": [TIDE | {"input_schema": PORT}], "max_tokens": 99},
}
ALWAYS = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture
def template_of(shared):
    def read(name):
        if name in OURS:
            return OURS[name]
        if name.islower():
            return real(name)
        return shared(f"data/model-configs/{name}/chat_template.jinja").read_text()

    return read


def scripted_model(folder, name, template):
    special = sorted({"<s>", "</s>", "<|constrain|>", *CONTROL.findall(template)})
    config = {"vocab_size": 576, "max_position_embeddings": 8192, "num_hidden_layers": 1}
    model = odd_models.following(folder, FORMATS[name][:2], template, special, **config)
    (model / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    return model


def with_result(path, response):
    """The call's id and arguments, and the body that sends the answer back with a result."""
    if path == CHAT:
        message = response["choices"][0]["message"]
        ((id_, arguments),) = [(c["id"], c["function"]["arguments"]) for c in message["tool_calls"]]
        more = {"messages": [USER, message, say("tool", "Noon", tool_call_id=id_)]}
    elif path == RESPONSES:
        id_, arguments = map(response["output"][-1].get, ["call_id", "arguments"])
        result = {"type": "function_call_output", "call_id": id_, "output": "Noon"}
        more = {"input": [USER, *response["output"], result]}
    else:
        id_, arguments = response["content"][-1]["id"], json.dumps(response["content"][-1]["input"])
        result = [{"type": "tool_result", "tool_use_id": id_, "content": "Noon"}]
        more = {"messages": [USER, say("assistant", response["content"]), say("user", result)]}
    none = {"type": "none"} if path == MESSAGES else "none"
    return id_, arguments, ASKED[path] | more | {"tool_choice": none}


def last_text(path, response):
    if path == CHAT:
        return response["choices"][0]["message"]["content"]
    return (response["output"][-1] if path == RESPONSES else response)["content"][-1]["text"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_tool_loop_runs_in_each_dialect_and_replays(verbatim, template_of, name):
    model = scripted_model(verbatim.folder / "model", name, template_of(name))
    saved = []
    # Without a budget, this model would follow each analysis with another.
    always = ALWAYS | ({"thinking_token_budget": 9} if name == "gptoss" else {})
    with Server(verbatim, model) as server:
        for path, body in ASKED.items():
            saved += [server(path, body | always | {"stream": s}) for s in (True, False)]
            id_, arguments, again = with_result(path, saved[-1].json())
            assert arguments == ARGUMENTS
            answer = server(path, again | always | {"return_token_ids": True}).json()
            assert last_text(path, answer) == FORMATS[name][1][-2]
            tokens = (answer if path == CHAT else answer["audit"])["prompt_token_ids"]
            prompt = server("/detokenize", {"tokens": tokens}).json()["prompt"]
            assert FORMATS[name][2].replace("]ID", f"]{id_}").replace('"ID', f'"{id_}') in prompt
            assert "Noon" in prompt
        trust = verbatim.trust_file()
    for reply in saved if SOAKING else saved[list(FORMATS).index(name) % len(saved) :][:1]:
        (verbatim.folder / "saved").write_bytes(reply.body)
        verbatim("verify", verbatim.folder / "saved", "--trust", trust).ok()
    report = verbatim("replay", "--all", "-m", model, "--json").ok().json()
    assert (report["matched"], report["mismatched"]) == (9, 0)


@pytest.mark.parametrize("name", ["Gemma-4-31B-IT-NVFP4", *OURS])
def test_no_text_changes_the_control_tokens(verbatim, template_of, name):
    with Templated(verbatim, template_of(name)) as server:
        assert_text_stays_text(server, 500 if SOAKING else 5)


def test_a_preamble_goes_back_with_the_reasoning_and_only_until_the_answer(verbatim):
    call = {"id": "a", "function": {"name": "tide", "arguments": ARGUMENTS}}
    turn = say("assistant", TEXT, reasoning=THOUGHT, tool_calls=[call, call | {"id": "b"}])
    history = [USER, turn, *(say("tool", f"Result {i}", tool_call_id=i) for i in "ab")]
    with Templated(verbatim, real("gptoss")) as server:
        prompt = server.prompt(history, tools=TOOLS)
        assert f"analysis<|message|>{THOUGHT}\n\n{TEXT}<|end|>" in prompt
        assert prompt.count("<|call|>") == prompt.count("Result ") == 2
        later = server.prompt([*history, say("assistant", "Noon"), USER], tools=TOOLS)
        assert THOUGHT not in later and "Result b" in later


def test_a_golden_holds_under_a_template_that_writes_the_date(verbatim, tmp_path):
    model = scripted_model(tmp_path / "model", "gptoss", real("gptoss"))
    case = ASKED[CHAT] | {"custom_id": "tide", "temperature": 0, "max_tokens": 99}
    suite = write_json_lines(tmp_path / "suite.jsonl", [case])
    recording = ("--arithmetic", "portable-1", "--template-date", "2020-01-02")
    verbatim("golden", "record", suite, "-m", model, *recording).ok()
    verbatim("golden", "check", suite, "-m", model).ok()


def test_a_token_that_the_model_lacks_is_refused(verbatim, tmp_path):
    model = odd_models.with_template(
        tmp_path / "model", "{{ messages[0].content }}<|far|>", vocab_size=512
    )
    odd_models.add_tokens(model, special=[*(f"<|{i}|>" for i in range(30)), "<|far|>"])
    requests = write_json_lines(tmp_path / "in.jsonl", [{"messages": [USER]}])
    refusal = verbatim("run", "-m", model, "--input", requests).fails(2).json()["error"]
    assert "the model's ids run from 0 to 511" in refusal["message"]
