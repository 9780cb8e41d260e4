"""Clients that people already have, unchanged, and OpenAI's own schemas."""

import json
import os
import shutil
import subprocess
from typing import Literal

import openai
import pydantic
import pytest

from tests.app.server.harness import HELLO, SHORT
from tests.harness import TIME_LIMIT, write_json_lines
from tests.request.openai_schemas import validator

# The client has deprecated its `completions`, which people still use.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


class Trip(pydantic.BaseModel):
    city: Literal["Oslo", "Lima", "Pune"]
    days: int = pydantic.Field(ge=1, le=9)
    booked: bool


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0) as opened:
        yield opened


def test_the_client_lists_completes_and_streams(client):
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert client.models.retrieve("tiny").max_model_len == 4096
    ask = {"model": "tiny", "seed": 3, "n": 2, "max_tokens": 12}
    whole = client.completions.create(prompt=["a", "b"], logprobs=2, **ask)
    texts = [""] * 4
    for chunk in client.completions.create(prompt=["a", "b"], stream=True, **ask):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in whole.choices] and all(texts)

    chat = client.chat.completions.create(messages=HELLO, logprobs=True, **ask)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(messages=HELLO, **options, **ask)
    deltas = [
        chunk.choices[0].delta.content or "" for chunk in chunks if not chunk.choices[0].index
    ]
    assert "".join(deltas) == chat.choices[0].message.content
    assert last.usage == chat.usage and last.audit["id"] == last.id


def test_the_client_parses_a_pydantic_model(client):
    ask = {"model": "tiny", "messages": HELLO, "response_format": Trip, "seed": 1}
    ask["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
    parsed = client.chat.completions.parse(**ask).choices[0].message.parsed
    assert isinstance(parsed, Trip)
    with client.chat.completions.stream(**ask) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed


def test_the_client_calls_a_tool_and_sends_its_result_back(client):
    ask = {"model": "tiny", "tools": [openai.pydantic_function_tool(Trip)], "seed": 1}
    force = {"tool_choice": "required", "parallel_tool_calls": False, "messages": HELLO}
    force["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
    choice = client.chat.completions.parse(**ask, **force).choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and isinstance(call.function.parsed_arguments, Trip)
    with client.chat.completions.stream(**ask, **force) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
    assert (streamed.id, streamed.function.arguments) == (call.id, call.function.arguments)

    turns = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "done"}]
    assert client.chat.completions.create(messages=turns, max_tokens=2, **ask).usage.total_tokens


def test_the_client_raises_its_own_errors(client):
    with pytest.raises(openai.NotFoundError) as raised:
        client.completions.create(model="other", prompt="a")
    assert raised.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as raised:
        client.completions.create(model="tiny", prompt="a", max_tokens=5000, stream=True)
    assert raised.value.code == "context_length_exceeded"
    with pytest.raises(openai.BadRequestError) as raised:
        client.completions.create(model="tiny", prompt="a", suffix="b")
    assert raised.value.param == "suffix"


@pytest.mark.parametrize(
    "ask",
    [
        {"messages": [{"role": "user", "content": "Hello " * 5000}]},
        {"messages": HELLO, "max_completion_tokens": 4096, "stream": True},
        {"prompt": "Hello " * 5000},
        {"prompt": ["Hello", "Hello " * 5000]},
        {"prompt": [5] * 4096},
        {"prompt": [5] * 4000, "max_tokens": 97},
        {"prompt": "Hello " * 5000, "truncate_prompt_tokens": 4090, "max_tokens": 7},
    ],
)
def test_frameworks_see_an_overflow_wherever_a_prompt_is_too_long(server, ask):
    """LiteLLM 1.115 (is_error_str_context_window_exceeded) and langchain-openai 1.8
    (_handle_openai_bad_request) both look for these words."""
    error = server.complete(ask).error(400, "context_length_exceeded")
    assert "prompt is too long" in error["message"]


def test_responses_fit_openais_schemas(server, shared):
    validate = validator(shared)
    chat = {"messages": HELLO, "max_tokens": 6, "n": 2, "logprobs": True, "top_logprobs": 2}
    validate("ListModelsResponse", server("/v1/models").json())
    validate("Model", server("/v1/models/tiny").json())
    validate("CreateCompletionResponse", server.complete(SHORT | {"logprobs": 1}).json())
    validate("CreateChatCompletionResponse", server.complete(chat).json())
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, done = server.complete(chat | stream).events()
    assert len(chunks) > 2 and done == "[DONE]"
    for chunk in chunks:
        validate("CreateChatCompletionStreamResponse", chunk)
    for reply in (server("/nowhere"), server.complete({"prompt": 1.5}), server.raw(b"what\r\n")):
        validate("ErrorResponse", json.loads(reply.body))


def test_tokenizing_gives_the_tokens_that_a_request_runs_on(server):
    for body in ({"prompt": "Hello, 日本"}, {"messages": HELLO}):
        tokens = server("/tokenize", body).json()["tokens"]
        answer = server.complete(body | {"max_tokens": 1, "return_token_ids": True}).json()
        assert answer["choices"][0]["prompt_token_ids"] == tokens
    assert "user\nHello" in server("/detokenize", {"tokens": tokens}).json()["prompt"]
    assert server("/tokenizer_info").json()["eos_token"]
    assert server("/detokenize", {"tokens": [10**6]}).error(400)["param"] == "tokens"


FACTS = [
    ("The capital of France is", ["Paris", "Berlin", "Madrid"]),
    ("The opposite of hot is", ["cold", "green", "seven"]),
    ("Monday, Tuesday, Wednesday,", ["Thursday", "Sunday", "January"]),
    ("One, two, three, four,", ["five", "nine", "apple"]),
]


def write_tasks(folder):
    rows = [{"question": q, "choices": choices, "answer": choices[0]} for q, choices in FACTS]
    data = str(write_json_lines(folder / "facts.jsonl", rows))
    common = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": data}}}
    common |= {"test_split": "test", "doc_to_text": "question"}
    pick = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0}
    say = {"output_type": "generate_until", "doc_to_target": "answer"}
    say["generation_kwargs"] = {"until": [".", ",", "\n"], "max_gen_toks": 4}
    say["filter_list"] = [
        {
            "name": "word",
            "filter": [
                {"function": "regex", "regex_pattern": r"(\w+)"},
                {"function": "take_first"},
            ],
        }
    ]
    for name, task, metric in (("pick", pick, "acc"), ("say", say, "exact_match")):
        measured = {"metric": metric, "aggregation": "mean", "higher_is_better": True}
        described = {"task": name, **common, **task, "metric_list": [measured]}
        (folder / f"{name}.yaml").write_text(json.dumps(described))


def test_lm_evaluation_harness_scores_and_generates(request, serve, soaking, tmp_path):
    program = os.environ.get("VERBATIM_LM_EVAL") or shutil.which("lm_eval")
    if not soaking or not program:
        pytest.skip("needs VERBATIM_SOAK, and lm_eval on PATH or in VERBATIM_LM_EVAL")
    server = serve("--served-model-name", "real", model=request.getfixturevalue("real_model"))
    write_tasks(tmp_path)
    settings = f"model=real,base_url={server.url}/v1/completions,num_concurrent=4"
    command = [program, "--model", "local-completions", "--model_args", settings]
    command += [
        "--include_path",
        tmp_path,
        "--tasks",
        "pick,say",
        "--output_path",
        tmp_path / "out",
    ]
    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    subprocess.run(command, env=os.environ | offline, check=True, timeout=TIME_LIMIT)
    (report,) = (tmp_path / "out").rglob("results*.json")
    results = json.loads(report.read_text())["results"]
    assert results["pick"]["acc,none"] == 1 and results["say"]["exact_match,word"] >= 0.75
    assert {line["status"] for line in server.log()} == {200}
