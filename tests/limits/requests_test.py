"""Requests at each limit are served, and those past it are refused by name."""

import json
import shutil

import pytest

from tests.app.server.harness import HELLO, SHORT, encode
from tests.limits.harness import LIMIT, SLOW, bomb, cases, limit_of, nested

CHAT = {"messages": HELLO, "max_tokens": 1}
LAST_TOKENS = {"truncate_prompt_tokens": 8}  # so that a long prompt fits the tiny model


def tools(names):
    listed = [{"type": "function", "function": {"name": name}} for name in names]
    return CHAT | LAST_TOKENS | {"tools": listed}


def constrained(**form):
    return SHORT | {"structured_outputs": form}


def schema(**keywords):
    return constrained(json=keywords)


def chain(n):
    links = {str(i): {"type": "null", "$ref": f"#/$defs/{i + 1}"} for i in range(n)}
    return schema(**{"$ref": "#/$defs/0", "$defs": links | {str(n): {}}})


def calling(arguments, times):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return CHAT | {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call] * times}]}


def repeated(item, times):
    return constrained(grammar="root ::= " + item * times)


def words(n):
    return [f"w{i}" for i in range(n)]


# Each makes a request of size n.
EXACT = {
    "JSON_MAX_DEPTH": lambda n: CHAT | {"chat_template_kwargs": {"a": nested(n - 2)}},
    "MAX_MESSAGES": lambda n: CHAT | LAST_TOKENS | {"messages": HELLO * n},
    "JOB_MAX_PROMPTS": lambda n: {"prompt": [[9]] * n, "max_tokens": 0},
    "JOB_MAX_SAMPLES": lambda n: SHORT | {"n": n},
    "JOB_MAX_TOP_LOGPROBS": lambda n: SHORT | {"logprobs": n},
    "JOB_MAX_STOP_STRINGS": lambda n: SHORT | {"stop": words(n)},
    "JOB_MAX_STOP_BYTES": lambda n: SHORT | {"stop": "a" * n},
    "TOOLS_MAX": lambda n: tools(words(n)),
    "TOOL_MAX_NAME": lambda n: tools(["a" * n]),
    "API_MAX_REFERENCE_BYTES": lambda n: SHORT | {"user": "a" * n},
    "API_MAX_METADATA_BYTES": lambda n: SHORT | {"metadata": {"k": "a" * (n - len('{"k":""}'))}},
    "SCHEMA_MAX_TALLIES": lambda n: schema(allOf=[{"contains": {"const": i}} for i in range(n)]),
    "MOST_UNIQUE_CHOICES": lambda n: schema(items={"enum": words(n)}, uniqueItems=True),
    "SCHEMA_MAX_DIVISOR": lambda n: schema(type="integer", multipleOf=n),
    "SCHEMA_MAX_DIGITS": lambda n: constrained(json=f'{{"type":"integer","maximum":1e{n}}}'),
    "GRAMMAR_MAX_TEXT": lambda n: constrained(grammar='root ::= "a" #'.ljust(n, "x")),
    "GRAMMAR_MAX_NESTING": lambda n: constrained(regex="(" * n + "a" + ")" * n),
}

# Each makes a request that is past n, perhaps by much.
PAST = {
    "JOB_MAX_OUTPUT_ITEMS": lambda n: {"prompt": [[9]] * 64, "n": 128, "max_tokens": n // 8192 + 1},
    "SCHEMA_MAX_VALUES": lambda n: schema(enum=[0] * n),
    "SCHEMA_MAX_CHAIN": lambda n: chain(n + 1),
    "SCHEMA_MAX_CASES": lambda n: schema(dependentRequired={w: [w * 2] for w in words(40)}),
    "SCHEMA_MAX_WITNESSES": lambda n: schema(
        allOf=[{"not": {"additionalProperties": {"const": i}}} for i in range(n + 1)]
    ),
    "GRAMMAR_MAX_PART_DEPTH": lambda n: constrained(grammar='root ::= "a"' + "?" * (n + 1)),
    "GRAMMAR_MAX_DFA_STATES": lambda n: constrained(regex=f"(a{{1000}}){{{n // 1000 + 1}}}"),
    "GRAMMAR_MAX_WORK": lambda n: constrained(regex="(a|b)*a(a|b){40}"),
    "FORM_MAX_STATES": lambda n: repeated("[a-z]{500}", n // 400),
    "FORM_MAX_BYTES": lambda n: constrained(grammar=f"root ::= {'.{500}' * 2000}({'|' * 10**6})"),
}


def refusal(server, body):
    return server.complete(body).error(400)["message"]


@cases(EXACT, slow={"MAX_MESSAGES"})
def test_a_request_at_a_limit_is_served(server, name):
    assert server.complete(EXACT[name](limit_of(name))).json()["choices"]


@cases(EXACT)
def test_a_request_one_past_a_limit_is_refused(server, name):
    assert str(limit_of(name)) in refusal(server, EXACT[name](limit_of(name) + 1))


@cases(PAST, slow={"GRAMMAR_MAX_WORK", "SCHEMA_MAX_VALUES", "GRAMMAR_MAX_DFA_STATES"})
def test_a_request_that_asks_for_too_much_work_is_refused(server, name):
    assert str(limit_of(name)) in refusal(server, PAST[name](limit_of(name)))


def wide(alternatives, firsts):
    """Each of `firsts` leads to places of its own, and each place has so many steps."""
    root = "|".join(f"[{first}] w [{first}]" for first in firsts)
    return constrained(grammar=f"root ::= {root}\nw ::= ([a-z ]{'|[!]' * alternatives}){{0,1000}}")


def test_the_parsers_steps_are_bounded_at_one_place_and_in_one_mask(server):
    place, mask = LIMIT["PARSER_MAX_PLACE_WORK"], LIMIT["MASK_MAX_WORK"]
    assert server.complete(wide(place - 100, " ")).json()["choices"]
    assert "too ambiguous" in refusal(server, wide(place, " "))
    letters = " abcdefghijklmnopqrstuvwxyz"  # the tiny model's tokens then lead to about 40 places
    assert server.complete(wide(mask // 80, letters)).json()["choices"]
    assert "too ambiguous" in refusal(server, wide(mask // 33, letters))


def test_stop_tokens_are_counted(verbatim, tiny_models):
    n, own = LIMIT["JOB_MAX_STOP_TOKENS"], 2
    bodies = [SHORT | {"stop_token_ids": list(range(3, 3 + count - own))} for count in (n, n + 1)]
    command = ("run", "-m", tiny_models(vocab_size=2 * n), "--input", "-")
    result = verbatim(*command, stdin=json.dumps(bodies)).fails(2, "stop tokens", n)
    assert ["choices" in line for line in result.json_lines()] == [True, False]


def test_the_tokens_of_all_pairs_are_counted(verbatim, tiny_models):
    n = LIMIT["POOLED_MAX_TOKENS"]
    model = tiny_models("bert_reranker", max_position_embeddings=1024)
    model = shutil.copytree(model, verbatim.folder / "model")
    (model / "tokenizer_config.json").write_text('{"model_max_length": 1024}')
    body = {"query": "a " * 1020, "documents": ["b"] * (n // 1024 + 1)}
    result = verbatim("run", "-m", model, "--input", "-", stdin=json.dumps(body))
    result.fails(2, f"documents[{n // 1024}]", n)


def test_a_small_body_with_a_huge_tree_is_refused_however_many_come(server):
    body = b'{"prompt": [' + b"{}," * (LIMIT["API_MAX_BODY_BYTES"] // 3 - 9) + b"{}]}"
    assert "256 MiB" in server("/tokenize", body).error(400)["message"]
    body = f'{{"prompt": {bomb(LIMIT["API_MAX_TREE_MIB"])}}}'.encode()
    for connection in [server.connect(encode("/v1/completions", body)) for _ in range(12)]:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 400"


def test_json_inside_strings_is_bounded_too(server):
    most = LIMIT["API_MAX_TREE_MIB"]
    assert "too many values" in refusal(server, constrained(json=bomb(most)))
    assert "too many values" in refusal(server, calling(bomb(most), times=1))


@SLOW
def test_all_the_arguments_of_a_conversation_share_one_limit(server):
    arguments = bomb(LIMIT["API_MAX_TREE_MIB"] // 8)
    assert "tool_calls[7]" in refusal(server, calling(arguments, times=80))


def test_a_huge_prompt_is_refused_for_its_context(server, soaking):
    prompt = "a" * (LIMIT["API_MAX_BODY_BYTES"] - 100 if soaking else 1 << 20)
    server.complete({"prompt": prompt}).error(400, "context_length_exceeded")


@SLOW
@pytest.mark.parametrize("prompt", ["a" * 7_000_000, [499] * 6_000_000], ids=["word", "ids"])
def test_the_largest_prompts_are_read_and_cut(server, prompt):
    assert server.complete(SHORT | LAST_TOKENS | {"prompt": prompt}).json()["choices"]


def test_a_text_that_would_take_more_than_the_machine_has_is_refused(server):
    body = SHORT | LAST_TOKENS | {"prompt": "a" * 30_000_000}
    assert "--max-request-memory" in refusal(server, body)


def health(*headers):
    return "\r\n".join(["GET /health HTTP/1.1", "Host: 127.0.0.1", *headers, "", ""]).encode()


HEADS = {
    "HTTP_MAX_HEAD_BYTES": (lambda n: health("A: " + "a" * (n - len(health("A: ")))), 431),
    "HTTP_MAX_HEADERS": (lambda n: health(*["A: b"] * (n - 1)), 431),
    "HTTP_MAX_UNUSED_BODY_BYTES": (lambda n: health(f"Content-Length: {n}") + b" " * n, 413),
    "API_MAX_BODY_BYTES": (lambda n: encode("/tokenize", b'{"prompt": "a"}'.ljust(n)), 413),
}


@cases(HEADS, slow={"API_MAX_BODY_BYTES"})
def test_http_is_served_at_a_limit_and_refused_one_past_it(server, name):
    make, status = HEADS[name]
    assert server.raw(make(limit_of(name))).status == 200
    refused = server.raw(make(limit_of(name) + 1)[: 1 << 17])  # a body need not arrive
    assert refused.status == status and json.loads(refused.body)["error"]["message"]
