"""Chats with a recurrent model, under Qwen3.6's template, start from the prefix cache."""

import pytest

from tests.app.server.harness import Server
from tests.request import odd_models
from tests.request.conversations_test import real, say
from tests.request.scripts import TOOLS

SYSTEM = say("system", "You know the tides of every port, and you answer in few words.")


@pytest.fixture
def server(verbatim, tmp_path):
    config = {"name": "qwen3_5_moe", "max_position_embeddings": 4096}
    model = odd_models.with_template(tmp_path / "model", real("qwen3_6"), **config)
    with Server(verbatim, model) as running:
        yield running


@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}], ids=["plain", "tools"])
def test_a_system_prompt_and_the_next_turn_are_cached(server, thinking, tools):
    common = {"chat_template_kwargs": {"enable_thinking": thinking}, **tools}

    def hits():
        return int(server.metrics()("vllm:prefix_cache_hits_total"))

    def cached_text(*messages, user):
        chat = {"messages": messages, **common}
        before = hits()
        server.complete(chat | {"max_tokens": 6, "user": user}).json()
        cached = hits() - before
        tokens = server("/tokenize", chat).json()["tokens"][:cached]
        return server("/detokenize", {"tokens": tokens}).json()["prompt"]

    question = say("user", "When is high tide in Cork?")
    assert cached_text(SYSTEM, question, user="one") == ""
    other = cached_text(SYSTEM, say("user", "And in Brest?"), user="another")
    assert other.endswith(SYSTEM["content"] + "<|im_end|>")

    answer = say("assistant", "At noon.", reasoning_content="Pondered")
    turns = [SYSTEM, question, answer, say("user", "And low tide?")]
    assert cached_text(*turns, user="one").endswith("Cork?<|im_end|>\n<|im_start|>assistant\n")
    assert cached_text(*turns, user="another") == other

    call = {"id": "c", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    turns += [answer | {"tool_calls": [call]}, say("tool", "Six", tool_call_id="c")]
    assert cached_text(*turns, user="one").endswith("tide?<|im_end|>\n<|im_start|>assistant\n")
