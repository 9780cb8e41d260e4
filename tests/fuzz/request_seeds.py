"""Seeds for what users write and send. Each is a list of the parts that its target takes."""

import json
import re

from tests.fuzz import audit_seeds
from tests.harness import ROOT
from tests.request.dialect_bodies import AGENTS, CONVERSATION, OPTIONS

GOLDENS = ROOT / "goldens"
CASES = [
    case
    for case in map(json.loads, (GOLDENS / "features.jsonl").read_text().splitlines())
    if case["custom_id"] != "long-prompt"
]
POOLED_CASES = {
    name: [json.loads(line) for line in (GOLDENS / f"{name}.jsonl").read_text().splitlines()]
    for name in ("embeddings", "rerank")
}
POLICIES = json.loads((GOLDENS / "policies.json").read_text())
DOCUMENTED_POLICIES = json.loads(
    re.search(r"```json\n(.*?)```", (ROOT / "docs/reference/policies.md").read_text(), re.DOTALL)[1]
)
SETTINGS = {
    "temperature": 0.5,
    "top_k": -1,
    "logit_bias": {"5": -1.5},
    "allowed_token_ids": [5, 6],
    "seed": "7",
    "stop": ["\n"],
    "ignore_eos": True,
    "truncate_prompt_tokens": 9,
    "chat_template_kwargs": {"enable_thinking": False},
}

# By the digit of each format that is made of tokens.
TOKEN_CALLS = {
    "6": "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b"
    "<|end|><|start|>assistant to=functions.f<|channel|>commentary <|constrain|>json<|message|>{}",
    "7": '<|channel>thought\na<channel|>b<|tool_call>call:f{s:<|"|>é"<|"|>,x:[{y:1}]}<tool_call|>',
    "8": 'b[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abcdefghi"}, {"name": "f", "a',
    "9": '[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{"s": "}"}[TOOL_CALLS]f[ARGS]{}',
    ":": "[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{}",
}
# The same, from models that leave out a mark or write one too many.
CARELESS = [
    ("6", "<|channel|>analysis<|message|>a<|channel|>commentary b<|end|><|start|>assistant c"),
    ("7", "<|channel>thought\na<channel|><|channel>thought\nb<|tool_call>call:f{}<tool_call|>"),
    ("7", "a<|channel>thought\nb<channel|>c"),
    ("9", "[THINK]a[TOOL_CALLS]f[ARGS]{}"),
    ("4", "<think>a<tool_call>\n<function=f>\n</function>\n</tool_call>"),
]
FORMAT_TOKENS = re.findall(r"<[^<>]+>|\[/?[A-Z_]+\]", "".join(TOKEN_CALLS.values()))


def requests():
    for case in CASES:
        yield case, "é😀 the", "1", POLICIES if "route" in case else ""
    tools = [{"type": "function", "function": {"name": "f", "description": "d", "strict": True}}]
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}], "name": "n"},
        {"role": "assistant", "reasoning_content": "r", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
    ]
    chat = {"messages": messages, "max_completion_tokens": 200, "logprobs": True, "top_logprobs": 1}
    chat |= {"stream": True, "stream_options": {"include_usage": True}}
    qwen = '<think>a</think>b <tool_call>\n{"name": "f", "arguments": {"x": "}"}}\n</tool_call>'
    for tool_format in "0123":
        answer = '{"name": "f", "parameters": {}}' if tool_format == "2" else qwen
        yield chat | {"tools": tools, "parallel_tool_calls": False}, answer, tool_format
    for options in OPTIONS.values():
        for body, option in zip(CONVERSATION.values(), options, strict=True):
            yield body | option | {"max_output_tokens": None, "max_tokens": 200}, qwen, "1"
    for body in AGENTS.values():
        yield body, qwen[:-20].replace('"f"', '"sea.tide"'), "1"
    schema = {"properties": {"s": {"type": "string"}, "n": {"type": ["string", "null"]}}}
    typed = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    values = {"s": 'é"\n', "n": "None", "x": "[1]"}
    listed = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    xml = f"<tool_call>\n<function=f>\n{listed}</function>\n</tool_call>"
    for tool_format in "45":
        yield chat | {"tools": typed}, xml, tool_format
    for tool_format, answer in TOKEN_CALLS.items():
        yield chat | {"tools": typed, "thinking_token_budget": 3}, answer, tool_format
        for body in CONVERSATION.values():
            yield body | {"max_output_tokens": None, "max_tokens": 200}, answer, tool_format
    for tool_format, answer in CARELESS:
        yield from ((body, answer, tool_format) for body in (chat, chat | {"tools": typed}))
    yield (
        chat | {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "f"}}},
        qwen,
    )
    yield chat | SETTINGS | {"documents": [{"text": "t"}], "reasoning_effort": "low"}, "a"
    yield chat | {"response_format": {"type": "json_object"}, "metadata": {"case": "1"}}, "{}"
    yield (
        {"prompt": [[5, 6], [7]], "prompt_logprobs": 1, "return_token_ids": True, "user": "u"},
        "a",
    )
    yield (
        {"prompt": "a", "guided_choice": ["yes", "no"], "request_id": "r", "cache_salt": "s"},
        "no",
    )
    yield {"prompt": "a", "route": "extract", "guided_json": '{"maxLength":2}'}, "", "1", POLICIES
    yield {"prompt": "a", "route": "extract"}, "{}", "1", DOCUMENTED_POLICIES
    yield [{"tokens": [5, 300]}]
    for case in sum(POOLED_CASES.values(), []):
        yield case, "some values <=>?"
    yield [{"query": "a", "documents": [{"text": "b"}], "return_token_ids": True, "stream": False}]


def events():
    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    metadata = {"case": 4711, "to": {"name": "é"}, "tags": ["a", 1.5]}
    body = {"type": "override", "data": {"to": "approve"}, "metadata": metadata}
    yield body, "case=4711, step = d%C3%A9cide,,", trace, "r", "to.name=e\u0301"
    references = {"user": "u", "safety_identifier": [1], "custom_id": 2, "prompt_version": "1"}
    yield body | references, "user=v", f"01{trace[2:]}-more", "", "request.user=v"


def policy_files():
    yield POLICIES, DOCUMENTED_POLICIES
    yield DOCUMENTED_POLICIES, DOCUMENTED_POLICIES
    yield (ROOT / "policies/example.json").read_text(), POLICIES
    policy = {"owner": "o", "description": "d", "defaults": SETTINGS, "locked": ["stop", "seed"]}
    full = {"format": 1, "policies": {"p@1": policy}, "routes": {"default": [{"policy": "p@1"}]}}
    yield full, full


def lines_of(values, end="\n"):
    return "".join(json.dumps(value) + end for value in values)


def answered_suites(golden):
    """A case for each receipt, which is given the seed and date that the target records with."""
    for records in audit_seeds.bundles():
        texts = dict(part.partition("\n")[::2] for part in records if isinstance(part, str))
        if "request" not in texts:
            continue
        context = json.loads(texts["context"]) | {"drawn_seed": "1", "clock_ms": "0"}
        old, new = f"context\n{texts['context']}", f"context\n{json.dumps(context)}"
        *_, last = (part for part in records if isinstance(part, dict))
        case = {"custom_id": "a", "body": json.loads(texts["request"])}
        ids = {"a": last["predicate"]["id"]}
        yield case, golden, "", ids, *(new if p == old else p for p in records)


def suites():
    recorded = GOLDENS / "expected/features.default.portable-1.golden.jsonl"
    head, *halves = map(json.loads, recorded.read_text().splitlines())
    for cases in zip(CASES, CASES[1:], strict=False):
        names = [case["custom_id"] for case in cases]
        golden = lines_of([head, *(half for half in halves if half["custom_id"] in names)])
        yield lines_of(cases), golden, POLICIES if "route" in cases[1] else ""
    for name, model in {"embeddings": "bert", "rerank": "bert_reranker"}.items():
        recorded = GOLDENS / f"expected/{name}.{model}.portable-1.golden.jsonl"
        yield lines_of(POOLED_CASES[name]), recorded.read_text()
    batch = {"custom_id": "b", "method": "POST", "url": "/v1/completions", "body": CASES[0]}
    yield ["\ufeff" + lines_of([batch, CASES[1]], "\r\n\r\n")]
    yield [json.dumps([batch, CASES[1]], indent=1)]
    yield [json.dumps(batch, indent=1) + "\n{broken\n" + json.dumps(CASES[1])]
    yield from answered_suites(lines_of([head]))


def connections():
    post = "POST /v1/completions?a=b HTTP/1.1\r\nHost: [::1]:80\r\nOrigin: http://localhost:1\r\n"
    yield ["GET http://h/a%20%C3%A9 HTTP/1.0\nHost: 127.0.0.1\nConnection: close\n\n"]
    yield [post + "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n{}HEAD / HTTP/1.0\r\n\r\n"]
    yield [
        post + "Transfer-Encoding: chunked\r\n\r\n1;x\r\n{\r\nA\r\n0123456789\r\n0\r\nT: v\r\n\r\n"
    ]


def command_lines():
    keys = f"\ufeff# keys\r\nalice: not-a-real-key # hers\r\n\r\nbob=sha256:{'ab' * 32}"
    options = {"threads": 2, "no-prefix-cache": True, "where": ["a=b"], "since": None}
    for line in [
        "--since 2026-01-31T09:30:00.25+01:00 --shard=1/4 org/name@refs/pr/1 a../b..@c../d",
        "--since=90d --threads 2 --mode fast --kv-tokens 64 -- label:fast=matmul url=x",
        "--tiers 1,8 --repeats 2 --temperature 0.5 --prompt hi --chat --seed 1 arithmetic=a",
        '-m a --lora-modules n=b --lora-modules {"name":"c","path":"d"} --max-tokens 9 4x8+2,top-p',
    ]:
        yield keys, options, *line.split()
    config = "port: 0\napi_key: [a, 'b']\nenable-lora: no\ncompilation-config:\n  a: {b: [1]}\n"
    line = "m --served-model-name a b --max_model_len 2.5k -tp 1 -O3 -cc.a=1 --no-enforce-eager"
    yield keys, config, *line.split()
