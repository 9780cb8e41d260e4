"""Qwen3.6 as it is published, but for its weights, which are random (tools/random_checkpoint.py).
Only a soak runs these: a checkpoint takes 7 GB."""

import json
import shutil

import pytest

from tests.app.server.harness import Server
from tests.harness import SOAKING
from tools.random_checkpoint import write_checkpoint

pytestmark = pytest.mark.skipif(not SOAKING, reason="only tools/soak writes checkpoints this large")

COMPLETION = {
    "model": "Qwen3.6-27B-FP8",
    "prompt": "Name two planets, as JSON.",
    "max_tokens": 64,
    "stop": ["\n\n"],
    "temperature": 0.2,
    "top_p": 0.9,
    "seed": 42,
    "logprobs": 5,
}
PLANET = {"type": "object", "properties": {"name": {"enum": ["Mars", "Venus"]}}}
PLANET |= {"required": ["name"], "additionalProperties": False}
CHAT = {
    "messages": [{"role": "user", "content": "Look up a planet."}],
    "tools": [{"type": "function", "function": {"name": "look_up", "parameters": PLANET}}],
    "tool_choice": {"type": "function", "function": {"name": "look_up"}},
    "chat_template_kwargs": {"enable_thinking": False},
    "max_tokens": 128,
    "seed": 1,
}


@pytest.fixture
def checkpoint(shared, verbatim, tmp_path):
    def write(name, *args, **text):
        source = shared(f"data/model-configs/{name}")
        return write_checkpoint(source, tmp_path / "models" / name, *args, **text)

    yield write
    for folder in (tmp_path / "models", verbatim.store):  # which keeps a copy
        shutil.rmtree(folder, ignore_errors=True)


def test_four_layers_of_the_27b_serve_and_replay(verbatim, checkpoint):
    model = checkpoint("Qwen3.6-27B-FP8", 4)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    with Server(verbatim, model, "--kv-tokens", 4096, threads=2) as server:
        form = {"Content-Type": "application/x-www-form-urlencoded"}  # as curl -d sends it
        [choice] = server.complete(COMPLETION, form).json()["choices"]
        assert choice["text"] and len(choice["logprobs"]["top_logprobs"][0]) >= 5
        [call] = server.complete(CHAT).json()["choices"][0]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"])["name"] in ("Mars", "Venus")
        seen = server("/v1/chat/completions", {"messages": [{"role": "user", "content": [image]}]})
        assert seen.status == 400 and b"image_url" in seen.body
    assert verbatim("replay", "--all", "-m", model, "--json").ok().json()["matched"] == 2


# All 40 layers of 256 experts, but narrow: the count of tensors is the real one.
NARROW = {"hidden_size": 128, "moe_intermediate_size": 128}


@pytest.mark.parametrize(
    ("name", "layers", "weights", "text"),
    [
        ("Qwen3.6-27B-NVFP4", 4, None, {}),
        ("Qwen3.5-35B-A3B", 4, None, {"num_experts": 32}),
        ("Qwen3.5-35B-A3B", None, "fp8", NARROW),
        ("Qwen3.6-35B-A3B-NVFP4", None, None, NARROW),
    ],
)
def test_its_kin_run_and_replay(verbatim, checkpoint, name, layers, weights, text):
    model = checkpoint(name, layers, weights, **text)
    [answer] = verbatim.answers(model, [{"prompt": "Hello", "max_tokens": 4, "ignore_eos": True}])
    assert answer["usage"]["completion_tokens"] == 4
    assert verbatim("replay", "--all", "-m", model, "--json").ok().json()["matched"] == 1
