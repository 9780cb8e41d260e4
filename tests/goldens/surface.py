"""Lists the names that a program can depend on, one a line, by using each of them."""

import base64
import functools
import inspect
import json
import re
from pathlib import Path

from library.python import verbatim_engine
from tests.app.server.harness import HELLO, SHORT, Server
from tests.audit import buckets
from tests.goldens.samples import ARCHIVE, KEYS
from tests.harness import ROOT, Verbatim, helps, write_json_lines, write_policies
from tests.request.dialect_bodies import CONVERSATION, MESSAGES, OPTIONS, RESPONSES
from tools.sample_outsiders import authority, make_p256_key, running, witness
from tools.tiny_models import write_model

HEADER = ROOT / "library/verbatim.h"
# Objects whose members are tokens, or the libraries of one build.
KEYED_BY_DATA = ("top_logprobs", "prompt_logprobs", "libraries", "unicode")
KEY = "a-key-for-the-surface"
SCHEMA = {"type": "object", "properties": {"a": {"type": "boolean"}}}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
CHAT = {"messages": HELLO, "max_tokens": 2}
TRACED = {"return_token_ids": True, "prompt_logprobs": 0, "seed": 1}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}, "seed": 1}

# A value that each member of a chat request takes.
FIELDS = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "repetition_penalty"), 0.5),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), 0.5),
    **dict.fromkeys(("top_k", "seed", "n", "best_of", "max_tokens", "max_completion_tokens"), 2),
    **dict.fromkeys(("min_tokens", "thinking_token_budget", "truncate_prompt_tokens"), 2),
    **dict.fromkeys(("ignore_eos", "include_stop_str_in_output", "skip_special_tokens"), True),
    **dict.fromkeys(("parallel_tool_calls", "add_special_tokens", "add_generation_prompt"), True),
    "fit_to_model": True,
    **dict.fromkeys(("return_token_ids", "return_tokens_as_token_ids", "logprobs"), True),
    **dict.fromkeys(("user", "request_id", "prompt_version", "cache_salt", "stop"), "a"),
    **dict.fromkeys(("allowed_token_ids", "stop_token_ids"), (9,)),
    **{"suppress_tokens": [9], "ignore_model_settings": ["num_beams"]},
    **dict.fromkeys(("metadata", "chat_template_kwargs"), {"a": "b"}),
    **{"logit_bias": {"9": 1}, "route": "r", "reasoning_effort": "none", "tools": TOOLS},
    **{"guided_json": SCHEMA, "guided_regex": "a", "guided_choice": ["a"]},
    **{"guided_grammar": 'root ::= "a"', "structured_outputs": {"regex": "a"}},
    **{"response_format": {"type": "json_object"}, "continue_final_message": True},
}


def paths_in(value, path=""):
    """Every member at any depth, as in `choices[].message.content`."""
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, path + "[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            member = f"{path}.{key}" if path else key
            if re.fullmatch(r"[a-z_][A-Za-z0-9_]*", key):  # any other is a datum, such as a file
                yield member
                if key not in KEYED_BY_DATA or path.endswith("content[]"):
                    yield from paths_in(item, member)


def members(where, value):
    return [f"json {where}: {path}" for path in paths_in(value)]


def commands_and_flags(verbatim):
    for words, text in helps(verbatim):
        name = " ".join(("verbatim", *words))
        yield f"command {name}"
        flags = re.findall(r"^  (?:(-\w), )?(--[\w-]+)( [A-Z]\S*)?", text, re.M)
        for letter, flag, value in flags:
            for spelling in filter(None, (letter, flag)):
                yield f"flag {name} {spelling}{' VALUE' if value else ''}"
        yield from (f"variable {found}" for found in re.findall(r"(?:VERBATIM|HF|XDG)_\w+", text))


def functions():
    """The public header's declarations, less their comments and layout."""
    text = re.sub(r"/\*.*?\*/|^#[^\n]*", "", HEADER.read_text(), flags=re.S | re.M)
    for declaration in re.findall(r"[^;{}]*\bverbatim_\w+\)?\([^;{}]*\);", text):
        yield "function " + " ".join(declaration.split())
    yield from (f"constant {found}" for found in re.findall(r"VERBATIM_\w+ = \d+", text))


def python_names():
    """What the module exports, with each class's own members, and the plugin's settings."""
    for name in verbatim_engine.__all__:
        yield f"python {name}"
        value = getattr(verbatim_engine, name)
        if inspect.isclass(value) and "verbatim_engine" in value.__module__:
            yield from (f"python {name}.{each}" for each in vars(value) if each[0] != "_")
    plugin = Path(verbatim_engine.__file__).with_name("testing") / "plugin.py"
    settings = re.findall(r'add(?:ini|option)\(\s*"([\w-]+)"', plugin.read_text())
    yield from (f"pytest {name}" for name in settings)


def policy_file(folder, version):
    entry = {"defaults": {"temperature": version}, "ceilings": {"n": 4}}
    return write_policies(folder / f"policies-{version}.json", {f"p@{version}": entry})


def routes(server):
    def ask(path, body=None, label=None, key=KEY):
        reply = server(path, body, {"Authorization": f"Bearer {key}"})
        route = label or f"{'GET' if body is None else 'POST'} {path}"
        yield f"route {route}: {reply.status} {reply.headers['Content-Type'].split(';')[0]}"
        if reply.headers["Content-Type"] == "text/event-stream":
            yield from members(route, reply.events()[:-1])
        elif reply.headers["Content-Type"] == "application/json":
            yield from members(route, value := json.loads(reply.body))
            if "error" in value:
                yield f"error {route}: {value['error']['type']} {value['error']['code']}"

    chat = "/v1/chat/completions"
    yield from ask("/v1/completions", SHORT | TRACED | {"logprobs": 1, "echo": True})
    yield from ask("/v1/completions", SHORT | STREAMED, "a streamed completion")
    yield from ask(chat, CHAT | TRACED | {"logprobs": True, "top_logprobs": 1})
    yield from ask(chat, CHAT | STREAMED, "a streamed chat")
    call = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 99, "seed": 1}
    yield from ask(chat, CHAT | call, "a tool call")
    yield from ask(f"/routes/r{chat}", CHAT)
    yield from ask("/v1/events", {"type": "t", "data": 1})
    yield from ask("/tokenize", {"prompt": "a"})
    yield from ask("/detokenize", {"tokens": [9]})
    for path in ("models", "models/tiny", "policies", "checkpoint"):
        yield from ask(f"/v1/{path}")
    for path in ("/tokenizer_info", "/health", "/metrics"):
        yield from ask(path)
    yield from ask(f"/v1/receipts/{server.receipts()[0]['id']}", label="GET /v1/receipts/ID")
    copy = f"/v1/receipts/{server.receipts()[0]['id']}/copy"
    yield from ask(copy, label="GET /v1/receipts/ID/copy")
    yield from ask("/v1/receipts/none", label="no such receipt")
    yield from ask("/v1/models", label="a wrong key", key="a-wrong-key")
    yield from ask(chat, CHAT | {"model": "none"}, "no such model")
    yield from ask(chat, CHAT | {"max_tokens": 10**6}, "too long a request")
    for field, value in FIELDS.items():
        body = CHAT | {field: value} | ({"n": 2} if field == "best_of" else {})
        if server(chat, body, {"Authorization": f"Bearer {KEY}"}).status == 200:
            yield f"field {field}"


def dialects(server):
    keyed = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
    forced = {"seed": 1, "max_output_tokens": None, "max_tokens": 99, "return_token_ids": True}
    for place, path in enumerate((RESPONSES, MESSAGES), 1):
        for options in OPTIONS.values():
            body = CONVERSATION[path] | options[place] | forced
            yield from members(f"POST {path}", server(path, body, keyed).json())
            yield from (f"field {path} {field}" for field in CONVERSATION[path] | options[place])
            stream = server(path, body | {"stream": True}, keyed).body.decode()
            yield from (f"event {path} {name}" for name in re.findall("^event: (.*)", stream, re.M))
    for path, counter in ((RESPONSES, "input_tokens"), (MESSAGES, "count_tokens")):
        counted = server(f"{path}/{counter}", CONVERSATION[path], keyed).json()
        yield from members(f"POST {path}/{counter}", counted)
    yield from members("Anthropic's GET /v1/models", server("/v1/models", None, keyed).json())
    yield from members("Anthropic's error", json.loads(server(MESSAGES, {}, keyed).body))


def metrics(text):
    yield from (f"metric {found}" for found in re.findall(r"^# TYPE (.*)", text, re.M))
    for name, labels in re.findall(r"^([\w:]+)\{(.*)\}", text, re.M):
        yield from (f"label {name} {label}" for label in re.findall(r'(\w+)="', labels))


def served(verbatim, model):
    keys = verbatim.folder / "api-keys"
    keys.write_text(f"surface {KEY}\n")
    policies = policy_file(verbatim.folder, 1)
    flags = ("--api-keys", keys, "--policies", policies, "--served-model-name", "tiny")
    with Server(verbatim, model, *flags) as server:
        yield from routes(server)
        yield from dialects(server)
        yield from metrics(server("/metrics").body.decode())
        yield from members("policy status", verbatim("policy", "status", "--json").ok().json())
    yield from members("a request's log line", server.log())


def pooled(verbatim):
    asked = {"return_token_ids": True, "truncate_prompt_tokens": -1}
    bodies = {
        ("bert", "/v1/embeddings"): {"input": "a", "dimensions": 2, "encoding_format": "float"}
        | {"prompt_name": "query"},
        ("bert_reranker", "/v1/rerank", "/rerank", "/v2/rerank"): {"query": "a", "documents": ["b"]}
        | {"top_n": 1, "return_documents": True},
    }
    (folder := verbatim.folder / "pooled").mkdir()
    for (name, *paths), body in bodies.items():
        with Server(Verbatim(folder), write_model(folder / name, name)) as server:
            for path in paths:
                yield from members(f"POST {path}", server(path, body | asked).json())
                yield from (f"field {path} {field}" for field in body | asked)


def command_output(verbatim, name, *words, case=""):
    result = verbatim(*name.split(), *words, "--json", cwd=verbatim.folder)
    yield f"status {name}{case}: {result.status}"
    text = result.stdout.strip()
    while text:  # one value, or one a line
        value, end = json.JSONDecoder().raw_decode(text)
        text = text[end:].strip()
        yield from members(name, value)


def outputs(verbatim, model):
    """Follows `served`, whose receipts it uses."""
    run = functools.partial(command_output, verbatim)
    folder, engine = verbatim.folder, ("-m", model, "--threads", 1)
    old, new = policy_file(folder, 1), policy_file(folder, 2)
    first = verbatim("log", "list", "--json").ok().json()[0]["id"]
    suite = write_json_lines(folder / "x.jsonl", [SHORT | {"custom_id": "a"}])
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    yield from run("pull", model)
    yield from run("run", *engine, "Hi", "--max-tokens=2", "--stats=stats.json", "--policies", new)
    yield from members("run --stats", json.loads((folder / "stats.json").read_text()))
    yield from run("replay", first, "--attest", "--threads", 1)
    yield from run("replay", first, "--shard=0/1", "--threads", 1)
    other = write_model(folder / "other", seed=1)
    yield from run("whatif", first, "-m", other, "--by=caller", "--shard=0/1", "--threads", 1)
    for command in ("verify", "log list", "log key", "log checkpoint", "log index"):
        yield from run(command)
    yield from run("log show", first)
    event = verbatim("log", "list", "--kind=event", "--json").ok().json()[0]["id"]
    yield from run("log export", first, event, "-o", "bundle")
    yield from run("verify", "bundle", case=" with no trust file")
    yield from run("verify", "absent", case=" of nothing")
    yield from run("log hold", first, "--reason=why")
    yield from run("log hold", first, "--reason=why", "--release")
    yield from run("log erase", first, "--reason=why")
    yield from run("replay", first, case=" of an erased receipt")
    yield from run("log expire", "--older-than=180d")
    yield from run("log backup", "-o", "backup")
    yield from run("log rotate")
    yield from run("policy check", old)
    yield from run("policy show", old)
    yield from run("policy diff", old, new)
    yield from run("policy rollback", new)
    yield from run("grammar check", "schema.json", "schema.json")
    yield from run("golden record", suite, *engine, "--arithmetic=portable-1")
    write_json_lines(suite, [SHORT | {"custom_id": "a", "prompt": "Another"}])
    yield from run("golden check", suite, *engine, "--shard=0/1", case=" of a changed case")
    small = ("--tiers=1,2", "--repeats=2", "--filler-tokens=2", "--max-tokens=2")
    yield from run("ab", *engine, *small, "--b=invariant", "--similarity=none")
    yield from run("bench", "--shape=tiny", "--workload=1x8+2", "--repeats=1", "--threads=1")


def selftest(verbatim):
    """It is apart from `observe`, since it takes longer than all of that."""
    flags = ("--isa=reference", "--arithmetic=portable-1", "--threads=1")
    return set(command_output(verbatim, "selftest", *flags))


def evidence(verbatim):
    """Follows `outputs`, whose store it encrypts."""
    run, folder = functools.partial(command_output, verbatim), verbatim.folder
    make_p256_key(folder / "content.pem")
    yield from run("log encrypt", *KEYS)
    yield from run("log backup-keys", "-o", "copy-of-keys")
    yield from run("log hold", "--caller=surface", "--reason=why", *KEYS, case=" that stands")
    yield from run("log hold", "--list", *KEYS, case=" --list")
    bucket, (cosigner, vkey) = buckets.Mock(), witness(folder)
    verbatim.env |= buckets.variables(bucket.port)
    with running(bucket), running(authority(folder)) as stamps, running(cosigner) as cosigns:
        (folder / "witnesses").write_text(f"witness w {vkey} {cosigns}\nquorum w\n")
        outsiders = ("--timestamp-url", stamps, "--witnesses=witnesses", "--archive", ARCHIVE)
        yield from run("log anchor", *outsiders, "--no-model-archive", *KEYS)
        yield from run("log restore", ARCHIVE, "-o", "restored")
    outsiders = ("--timestamp-ca=ca.pem", "--witnesses=witnesses")
    yield from run("verify", *outsiders, *KEYS, case=" with anchors")
    for _ in range(2):
        yield from run("verify", "--resume=verified.json", *KEYS, case=" --resume")


def records(bundle):
    for path in bundle.glob("records/*.json"):
        statement = json.loads(base64.b64decode(json.loads(path.read_text())["payload"]))
        kind = statement["predicateType"]
        yield from members(kind, statement["predicate"])
        yield from (f"subject {kind}: {subject['name']}" for subject in statement["subject"])


def observe(verbatim, model):
    names = {*commands_and_flags(verbatim), *functions(), *python_names()}
    names.update(served(verbatim, model), outputs(verbatim, model), evidence(verbatim))
    names.update(pooled(verbatim))
    return names | set(records(verbatim.folder / "bundle"))
