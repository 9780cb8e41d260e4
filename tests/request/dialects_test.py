"""Responses and Messages: the same job as a chat, in the official clients' own types."""

import base64
import copy
import hashlib
import json
import re
import shutil
import signal

import anthropic
import openai
import pydantic
import pytest

from tests.app.server.harness import Server, begin_reply, encode
from tests.harness import Verbatim, write_json_lines, write_policies
from tests.request import odd_models
from tests.request.dialect_bodies import (
    AGENTS,
    CHAT,
    CONVERSATION,
    MESSAGES,
    OPTIONS,
    PORT,
    RESPONSES,
    USER,
)
from tests.request.dialect_types import events_of, validate
from tests.request.scripts import TEMPLATES

BOTH = pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
KEY = "a-key-for-dialects"
ARGUMENTS = ['{"port": "Cork","at": [1', '.50, {"z"', ': "\\u00e9', '"}]}']
SCRIPT = ["<think>", "Two", " ports.", "</think>", "Looking", " it up."]
SCRIPT += ['\n<tool_call>\n{"name": "tide", "arguments": ', *ARGUMENTS, "}\n</tool_call>"]
OPEN = {"type": "object"}
ASKED = {
    RESPONSES: {"input": [USER]}
    | {"tools": [{"type": "function", "name": "tide", "parameters": OPEN, "strict": False}]},
    MESSAGES: {"messages": [USER], "tools": [{"name": "tide", "input_schema": OPEN}]},
}
HI = {RESPONSES: {"input": "Hi", "max_output_tokens": 2}, MESSAGES: {"messages": [USER]}}
HI[MESSAGES]["max_tokens"] = 2


@pytest.fixture(scope="module")
def model(tmp_path_factory, tiny_model):
    """With a template that shows earlier reasoning, calls and tools."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("qwen") / "model")
    shutil.copy(TEMPLATES / "qwen3.jinja", folder / "chat_template.jinja")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, model):
    verbatim = Verbatim(tmp_path_factory.mktemp("server"))
    with Server(verbatim, model, "--served-model-name", "tiny", "--max-model-len", 1024) as running:
        yield running


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A server whose model reasons, speaks, and then calls a tool."""
    verbatim = Verbatim(tmp_path_factory.mktemp("caller"))
    model = odd_models.scripted(verbatim.folder / "model", SCRIPT, without=["<think>", "</think>"])
    with Server(verbatim, model, "--served-model-name", "tiny") as running:
        running.trust = verbatim.trust_file()
        yield running


def verify(server, saved):
    file = server.verbatim.folder / "saved"
    file.write_bytes(saved if isinstance(saved, bytes) else json.dumps(saved).encode())
    return server.verbatim("verify", file, "--trust", server.trust)


def clients(server, key="none"):
    options = {"api_key": key, "max_retries": 0}
    return (
        openai.OpenAI(base_url=server.url + "/v1", **options),
        anthropic.Anthropic(base_url=server.url, **options),
    )


def refusal(server, path, body, status=400):
    reply = server(path, body)
    assert reply.status == status, reply.body
    error = json.loads(reply.body)
    return (validate(path, error) if path == MESSAGES else error)["error"]


def test_a_conversation_gives_the_same_job_and_bits_in_every_dialect(verbatim, model):
    lines = [
        {"custom_id": f"{name} {path}", "url": path}
        | {"body": body | option | {"seed": 5, "return_token_ids": True}}
        for name, options in OPTIONS.items()
        for (path, body), option in zip(CONVERSATION.items(), options, strict=True)
    ]
    answers = verbatim.answers(model, lines)
    for chat, *others in zip(answers[::3], answers[1::3], answers[2::3], strict=True):
        for other in others:
            for member in ("fingerprint", "token_ids", "prompt_token_ids", "finish_reason"):
                assert other["audit"][member] == chat["choices"][0][member]
    verbatim("golden", "promote", verbatim.folder / "s.jsonl", "--all").ok()
    pinned = (verbatim.folder / "s.golden.jsonl").read_text().splitlines()[1:]
    by_id = {each["promoted_from"]: each for each in map(json.loads, pinned) if "job" in each}
    jobs = [json.dumps([by_id[a["id"]][key] for key in ("job", "choices")]) for a in answers]
    assert jobs[::3] == jobs[1::3] == jobs[2::3] and len(set(jobs)) == len(OPTIONS)
    verbatim("replay", "--all", "-m", model).ok()


def test_the_prompt_has_all_of_the_conversation_and_is_counted(server):
    for body in (CONVERSATION[MESSAGES] | {"thinking": {"type": "disabled"}}, AGENTS[MESSAGES]):
        answer = server(MESSAGES, body | {"return_token_ids": True, "max_tokens": 1}).json()
        counted = server(f"{MESSAGES}/count_tokens?beta=true", body).json()
        assert counted == {"input_tokens": len(answer["audit"]["prompt_token_ids"])}
        prompt = server("/detokenize", {"tokens": answer["audit"]["prompt_token_ids"]}).json()
        shown = ["Two ports.", "Looking.", "Brest", "one\no'clock"] if "o'" in str(body) else []
        assert all(text in prompt["prompt"] for text in ["system\nBe brief.", "High water", *shown])
    body = CONVERSATION[RESPONSES]
    counted = server(f"{RESPONSES}/input_tokens", body).json()
    counted = openai.types.responses.InputTokenCountResponse.model_validate(counted)
    assert counted.input_tokens == server(RESPONSES, body).json()["usage"]["input_tokens"]
    long = [{"role": "user", "content": "x y " * 2000}]
    assert clients(server)[1].messages.count_tokens(model="tiny", messages=long).input_tokens > 1024
    assert "prompt is too long" in refusal(server, MESSAGES, {"messages": long})["message"]


def test_a_last_assistant_message_is_continued(server):
    body = {"messages": [USER, {"role": "assistant", "content": "At"}], "max_tokens": 3, "seed": 1}
    chat = server(CHAT, body | {"continue_final_message": True}).json()["choices"][0]
    assert server(MESSAGES, body).json()["audit"]["fingerprint"] == chat["fingerprint"]


@BOTH
def test_what_coding_agents_send_works(server, path):
    forced = {"tool_choice": "required", "thinking_token_budget": 0, "max_tokens": 60}
    body = AGENTS[path] | {"seed": 1} | (forced if path == RESPONSES else {})
    answer = validate(path, server(path, body).json())
    if path == RESPONSES:
        assert (answer["output"][-1]["namespace"], answer["output"][-1]["name"]) == ("sea", "tide")
        server.trust = server.verbatim.trust_file()
        verify(server, answer).ok()
        server(path, body | {"input": [USER, *answer["output"]]}).json()
    else:
        assert answer["usage"]["input_tokens"] + answer["usage"]["output_tokens"] <= 1024
        (found,) = server.verbatim("log", "list", "--where", "user=u7", "--json").ok().json()[-1:]
        assert found["id"] == answer["id"]


@BOTH
def test_whole_and_streamed_answers_are_valid_and_verify_wherever_they_are_cut(caller, path):
    for limit in range(1, len(SCRIPT) + 2):
        body = ASKED[path] | {"temperature": 0, "max_tokens": limit}
        whole = validate(path, caller(path, body).json())
        stream = caller(path, body | {"stream": True})
        events = events_of(path, stream.body)
        assert stream.headers["X-Verbatim-Receipt"] in json.dumps(events[0])
        verify(caller, whole).ok()
        verify(caller, stream.body).ok()
    if path == RESPONSES:
        thought, text, call = whole["output"]
        shown = [thought["content"][0]["text"], text["content"][0]["text"], call["arguments"]]
        assert shown == ["Two ports.", "Looking it up.", "".join(ARGUMENTS)]
        assert whole["status"] == "completed" and events[-1]["type"] == "response.completed"
    else:
        thought, text, call = whole["content"]
        shown = [thought["thinking"], text["text"], call["input"]]
        assert shown == ["Two ports.", "Looking it up.", json.loads("".join(ARGUMENTS))]
        assert whole["stop_reason"] == "tool_use" and events[-1]["type"] == "message_stop"


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    "limit", [*(pytest.param(n, marks=pytest.mark.full) for n in (8, 9)), 10, 99]
)
def test_what_the_official_clients_save_verifies(caller, limit):
    gpt, claude = clients(caller)
    asked = {"model": "tiny", "extra_body": {"temperature": 0, "max_tokens": limit}}
    for api, body in (
        (gpt.responses, ASKED[RESPONSES]),
        (claude.messages, ASKED[MESSAGES] | {"max_tokens": limit}),
    ):
        saved = [api.create(**asked, **body).model_dump(mode="json")]
        saved.append([event.model_dump() for event in api.create(**asked, **body, stream=True)])
        with api.stream(**asked, **body) as stream:
            saved.append([event.to_dict(mode="json") for event in stream])
            if api is claude.messages:
                saved.append(stream.get_final_message().model_dump())
            elif limit == 99:
                saved.append(stream.get_final_response().model_dump())
        for each in saved:
            verify(caller, each).ok()


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_the_clients_parse_structured_answers_that_verify(verbatim, tmp_path):
    class Tide(pydantic.BaseModel):
        port: str

    model = odd_models.scripted(tmp_path / "model", ['{"port":', '"Cork"}'])
    with Server(verbatim, model, "--served-model-name", "tiny") as server:
        server.trust = verbatim.trust_file()
        gpt, claude = clients(server)
        asked = {"model": "tiny", "extra_body": {"temperature": 0}}
        response = gpt.responses.parse(input="?", text_format=Tide, **asked)
        message = claude.messages.parse(messages=[USER], output_format=Tide, max_tokens=9, **asked)
        assert response.output_parsed == message.parsed_output == Tide(port="Cork")
        verify(server, message.model_dump()).ok()
        verify(server, saved := response.model_dump()).ok()
        saved["output"][0]["content"][0]["parsed"]["port"] = "Brest"
        verify(server, saved).fails(1)


@BOTH
def test_an_edit_that_is_made_everywhere_fails(caller, path):
    """parts_test.c makes each single edit."""
    for streamed in (False, True):
        saved = caller(path, ASKED[path] | {"temperature": 0, "stream": streamed}).body
        verify(caller, saved).ok()
        for old in (b"Two", b"Looking", b"Cork", b'"tide"', b'"call_'):
            forged = saved.replace(old, old[:2] + b"x" + old[3:]).replace(b"cxll_id", b"call_id")
            assert verify(caller, forged).fails(1) and forged != saved


@BOTH
def test_the_specification_is_enough_to_rebuild_the_signed_output(caller, path):
    saved = caller(path, ASKED[path] | {"temperature": 0}).json()
    audit = saved["audit"]
    if path == RESPONSES:
        *items, call = saved["output"]
        thought, text = (item["content"][0]["text"] for item in items)
        call = {"id": call["call_id"], "name": call["name"], "arguments": call["arguments"]}
    else:
        thought, text, call = saved["content"]
        thought, text = thought["thinking"], text["text"]
        call = {"id": call["id"], "name": call["name"], "arguments": audit["arguments"][0]}
    message = {"content": text, "reasoning": thought, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": audit["finish_reason"]}
    output = json.dumps({"choices": [choice]}, separators=(",", ":"), ensure_ascii=False)
    opening = f"verbatim/output/v1\n{audit['salts']['output']}\n{output}".encode()
    statement = base64.b64decode(json.loads(base64.b64decode(audit["receipt"]))["payload"])
    subject = {"name": "output", "digest": {"sha256": hashlib.sha256(opening).hexdigest()}}
    assert subject in json.loads(statement)["subject"]


@BOTH
def test_an_event_keeps_its_name(caller, path):
    saved = caller(path, ASKED[path] | {"temperature": 0, "stream": True}).body
    verify(caller, saved.replace(b"\n\n", b"\r\n")).ok()
    renamed = re.sub(rb"event: \S+delta", b"event: ping", saved, count=1)
    assert "its event's name" in verify(caller, renamed).fails(1).stdout


@pytest.mark.parametrize("path, named", [(RESPONSES, "instructions"), (MESSAGES, "stop_sequence")])
def test_what_is_not_covered_is_said_in_the_dialects_words(caller, path, named):
    for streamed in (False, True):
        said = verify(caller, caller(path, HI[path] | {"stream": streamed}).body).ok().stdout
        assert f"`{named}`" in said and "among its tool calls" in said
        assert "choices" not in said and "vectors" not in said


def test_a_call_cannot_be_edited_together_with_its_text_in_audit(caller):
    saved = caller(MESSAGES, ASKED[MESSAGES] | {"temperature": 0}).json()
    forged = copy.deepcopy(saved)
    forged["content"][-1]["input"], forged["audit"]["arguments"] = {}, ["{}"]
    verify(caller, forged).fails(1)
    saved["stop_reason"], saved["audit"]["finish_reason"] = "max_tokens", "length"
    verify(caller, saved).fails(1)


def test_a_stop_sequence_is_named(caller):
    body = {"messages": [USER], "temperature": 0, "stop_sequences": [" it"]}
    saved = validate(MESSAGES, caller(MESSAGES, body).json())
    assert (saved["stop_reason"], saved["stop_sequence"]) == ("stop_sequence", " it")
    verify(caller, saved).ok()
    verify(caller, saved | {"stop_reason": "end_turn", "stop_sequence": None}).fails(1)


def said(part):
    return [{"role": "user", "content": [part]}]


REFUSED = [
    (RESPONSES, {"previous_response_id": "r"}, "send all its items in input"),
    (RESPONSES, {"conversation": {"id": "c"}}, "send all its items in input"),
    (RESPONSES, {"background": True}, "verbatim run --input"),
    (RESPONSES, {"input": [{"id": "m"}]}, "input[0]: no item is kept here"),
    (RESPONSES, {"input": said({"type": "input_image"})}, "send the text of an image"),
    (RESPONSES, {"tools": [{"type": "web_search"}]}, "offer it as a function"),
    (RESPONSES, {"tools": [{"type": "function", "name": "a" * 129}]}, "1 to 128 letters"),
    (RESPONSES, {"include": ["message.output_text.logprobs"]}, CHAT),
    (RESPONSES, {"max_output_tokens": -1}, "max_output_tokens: "),
    (RESPONSES, {"max_output_tokens": 2000}, "max_output_tokens: the prompt is too long"),
    (RESPONSES, {"reasoning": {"effort": "high"}}, "reasoning.effort: this model has no"),
    (RESPONSES, {"text": {"format": {"schema": {"$ref": "#/x"}}}}, "text.format: "),
    (RESPONSES, {"messages": [USER]}, "does not belong in a responses request"),
    (MESSAGES, {"messages": said({"type": "document"})}, "send the text of an image or a file"),
    (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "for the client to run"),
    (MESSAGES, {"mcp_servers": [{}]}, "call them from the client"),
    (MESSAGES, {"context_management": {"edits": [{"type": "compact"}]}}, "shorten messages"),
    (MESSAGES, {"metadata": {"user_id": "u" * 1025}}, "the limit is 1024"),
    (MESSAGES, {"n": 2}, "gives one answer"),
    (MESSAGES, {"novel": 1}, "is unknown"),
]


def test_what_needs_stored_state_is_refused_with_the_way_round(server):
    for path, body, words in REFUSED:
        error = refusal(server, path, HI[path] | body)
        assert words in error["message"] and error["type"] == "invalid_request_error", error
    assert "/v1/receipts/" in refusal(server, f"{RESPONSES}/r", None, 404)["message"]
    assert (
        refusal(server, MESSAGES, {"model": "x"} | HI[MESSAGES], 404)["type"] == "not_found_error"
    )


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.filterwarnings("ignore:Tool 'tide' not found")
@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_tool_runner_does_without_a_thread(caller, stream):
    beta = clients(caller)[1].beta.messages
    asked = {"model": "tiny", "max_tokens": 99, "extra_body": {"temperature": 0}} | ASKED[MESSAGES]
    with pytest.raises(anthropic.types.ThreadUnsupportedRequestError, match="send all of it"):
        beta.create(**asked, thread={"type": "continue", "previous_message_id": "m"})
    last = beta.tool_runner(**asked, stream=stream, max_iterations=1).until_done()
    verify(caller, last.model_dump()).ok()


def test_limits_count_what_a_body_becomes(server):
    functions = [{"type": "function", "name": f"f{i}"} for i in range(1025)]
    spaces = [{"type": "namespace", "name": name, "tools": functions} for name in "ab"]
    assert "limit is 2048" in refusal(server, RESPONSES, {"input": "a", "tools": spaces})["message"]
    results = [{"type": "tool_result", "tool_use_id": "a"}] * 65537
    body = {"messages": [{"role": "user", "content": results}]}
    assert "65536 messages" in refusal(server, MESSAGES, body)["message"]


def test_keys_policies_and_models_work_with_anthropics_client(verbatim, model, tmp_path):
    (tmp_path / "keys").write_text(f"claims {KEY}\n")
    entry = {"defaults": {"temperature": 0}, "locked": ["temperature"], "schema": PORT}
    policies = write_policies(tmp_path / "policies.json", {"p@1": entry})
    flags = ("--api-keys", tmp_path / "keys", "--policies", policies, "--served-model-name", "tiny")
    with Server(verbatim, model, *flags) as server:
        gpt, claude = clients(server, KEY)
        (listed,) = claude.models.list()
        assert anthropic.types.ModelInfo.model_validate(listed.to_dict()).id == "tiny"
        assert claude.models.retrieve("tiny") == listed and not listed.model_extra
        with pytest.raises(anthropic.AuthenticationError) as refused:
            clients(server, "a-wrong-key")[1].models.list()
        assert validate(MESSAGES, refused.value.body)["error"]["type"] == "authentication_error"
        routed = {"route": "r", "thinking_token_budget": 0}
        for api, path in ((gpt.responses, RESPONSES), (claude.messages, MESSAGES)):
            assert api.create(model="tiny", **HI[path], extra_body=routed).audit["policy"] == "p@1"
            with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="locked"):
                api.create(model="tiny", **HI[path], extra_body=routed | {"temperature": 1})


@BOTH
def test_a_stream_that_is_cut_ends_in_its_own_error_after_its_receipt(verbatim, tiny_models, path):
    server = Server(
        verbatim, tiny_models(max_position_embeddings=1 << 17), "--drain-timeout", 0.001
    )
    server.trust = verbatim.trust_file()
    body = HI[path] | {"max_output_tokens": None, "max_tokens": 100000, "ignore_eos": True}
    with server.connect(encode(path, body | {"stream": True})) as connection:
        reply = begin_reply(connection)
        first = reply.readline()
        server.process.send_signal(signal.SIGTERM)
        saved = first + reply.read()
    server.stop(0)
    *_, ending, error = events_of(path, saved)
    assert error["type"] == "error" and "shutting down" in json.dumps(error)
    assert ending["type"] == ("response.failed" if path == RESPONSES else "message_delta")
    verify(server, saved).ok()


@pytest.mark.full
def test_files_goldens_and_reports_take_these_bodies(verbatim, model, server, tmp_path):
    cases = [{"custom_id": path, "body": CONVERSATION[path]} for path in (RESPONSES, MESSAGES)]
    cases += [{"custom_id": f"by {path}", "url": path, "body": HI[path]} for path in HI]
    answers = verbatim.answers(model, cases)
    assert [a.get("object") or a["type"] for a in answers] == ["response", "message"] * 2
    assert [a["custom_id"] for a in answers] == [case["custom_id"] for case in cases]

    suite, promoted = write_json_lines(tmp_path / "s.jsonl", cases), tmp_path / "promoted.jsonl"
    verbatim("golden", "record", suite, "-m", model, "--arithmetic", "portable-1").ok()
    verbatim("golden", "promote", promoted, "--all").ok()
    assert f'"url":"{MESSAGES}"' in promoted.read_text()
    for each in (suite, promoted):
        verbatim("golden", "check", each, "-m", model).ok()
        verbatim("golden", "check", each, "--url", f"{server.url}/v1").ok()

    verbatim("log", "show", answers[1]["id"], "--report", tmp_path / "case.html").ok()
    assert all(text in (tmp_path / "case.html").read_text() for text in ("Two ports.", "Brest"))
    (tmp_path / "system").write_text("Answer in French.")
    for flags, changed in (((), 0), (("--system", tmp_path / "system"), 4)):
        for where in (("-m", model), ("--url", f"{server.url}/v1")):
            found = verbatim("whatif", "--all", *where, *flags, "--json").ok().json()
            assert found["changed"] + found["unchanged"] == 4
            assert found["changed"] >= changed // 2 and bool(found["changed"]) == bool(changed)
