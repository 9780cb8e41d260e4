"""`serve` with vLLM's command line."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.app.server.harness import HELLO, SHORT, Server, bearing
from tests.app.server.models_test import manifests
from tests.harness import ROOT

KEY, OTHER_KEY = "sk-0d5e7b42a8f3", "sk-91c7aa20be64"
USUAL = shlex.split("""
    --served-model-name first second --max_model_len 1k --max-num-seqs=7 --dtype auto -tp 1 -O3
    --max-num-batched-tokens 2K --gpu-memory-utilization 0.9 --trust-remote-code --enforce-eager
    --enable-prefix-caching --no-enable-prefix-caching --enable-auto-tool-choice --no-enable-lora
    --tool-call-parser hermes --reasoning-parser qwen3 --generation-config auto --runner generate
    --kv-cache-dtype auto --revision main --swap-space 4 --disable-log-requests -cc.mode=3
    --limit-mm-per-prompt '{"image": 0}' --no-async-scheduling --pipeline-parallel-size 1
""")


def configuration(verbatim, *flags):
    (manifest,) = manifests(verbatim, *flags).values()
    return manifest["configuration"]


def names(server, headers=None):
    return [model["id"] for model in server("/v1/models", headers=headers).json()["data"]]


def test_a_usual_command_line_is_honoured_and_moves_no_bit(serve, verbatim, tiny_model):
    server = serve(tiny_model, *USUAL, model=None)
    assert names(server) == ["first", "second"]
    assert server("/v1/models/second").json()["id"] == "second"
    body = SHORT | {"seed": 1, "model": "second"}
    answer = server.complete(body).json()
    assert answer["model"] == "first"
    found = configuration(verbatim)
    wanted = {"max_context": 1000, "max_batch": 7, "prefill_chunk": 2048, "prefix_cache": False}
    assert {name: found[name] for name in wanted} == wanted
    assert verbatim.answers(tiny_model, [body])[0]["choices"] == answer["choices"]


def test_the_guide_has_the_table_and_each_row_holds(verbatim):
    table = verbatim("serve", "--help-vllm").ok().stdout
    assert table in (ROOT / "docs/guides/vllm.md").read_text()
    rows = re.findall(r"^\| (`.*?) \| (.*?) \| (\w+).*? \| (.*) \|$", table, re.M)
    assert len(rows) == table.count("\n") - 2
    for flags, values, fate, why in rows:
        listed = re.findall("`(.*?)`", flags.replace("*", "x"))
        value = (re.findall("`(.*?)`", values) or ["7"])[-1]
        expected = f"is refused: {why}" if fate == "refused" else "name a model"
        for flag in listed if fate == "honoured" else listed[-1:]:
            result = verbatim("serve", f"{flag}={value}")
            if "takes no value" in result.stderr:
                result = verbatim("serve", flag)
            result.fails(2, "cannot open 7" if flag == "--config" else expected)


@pytest.mark.parametrize(
    "line, said",
    [
        ("-pp 2", "--pipeline-parallel-size 2 is refused: a model is split only by"),
        ("--lora_dtype float16", "decides every rounding"),
        ("--lora-modules a=b c", "--lora-modules c: write NAME=MODEL"),
        ("--kv-cache-dtype fp8", "it would change answers"),
        ("--hf-overrides.rope_theta 5", "make the change in a copy"),
        ("--dtype.x auto", "is refused"),
        ("--seed.x 1", "has no members"),
        ("--dtype half", "would convert the model"),
        ("-q awq_marlin", "the model is not quantised"),
        ("--task embed", "the model's is generate"),
        ("--runner pooling", "the model's is generate"),
        ("--tokenizer other/model", "is not the model's own"),
        ("--max-model-len 1.5K", '"1.5K", but must be a whole number'),
        ("--max-model-len 4t", '"4000000000000", but must be'),
        ("--gpu-memory-utilization 90", "from 0.001 to 1"),
        ("--max-num-seqs --enforce-eager", "--max-num-seqs needs a value"),
        ("--enable-dbo", "unknown flag --enable-dbo"),
        ("--no-api-key", "unknown flag"),
        ("--api-key --port 0", "--api-key needs a value"),
        ("--api-key ''", "an API key is empty"),
        (f"--api-key {KEY} --api-keys file", "not both"),
        (f"--api-key={KEY} -m model", "belongs to no flag"),
        (f"--api-key={OTHER_KEY} {KEY}", "stray key"),
        (f"--api-key {OTHER_KEY} -{KEY}", "stray key"),
        (f"'--api-key {KEY}'", "--api-key and its value are one word"),
        ("--tool-call-parser pythonic", "only the formats of"),
        ("--no-enable-reasoning", "it is always on"),
        ("--allow-remote-without-keys --no-allow-remote-without-keys --host 0.0.0.0", "loopback"),
        (f"--hf-token {KEY}", "set HF_TOKEN"),
        ("--api-key EMPTY --host 0.0.0.0", "easy to guess"),
        ("--api-key " + " ".join([KEY] * 17), "takes 16 keys"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_reason(verbatim, tiny_model, line, said):
    result = verbatim("serve", tiny_model, *shlex.split(line)).fails(2, said)
    assert KEY not in result.stderr and not verbatim.store.exists()


def test_a_model_that_is_as_the_flags_say_gets_past_them(verbatim, tiny_models, tmp_path):
    def passes(model, *flags):  # The next thing to fail is the store.
        (tmp_path / "file").touch()
        verbatim("serve", model, "--port", 0, "--store", tmp_path / "file/store", *flags).fails(
            3, "cannot create the folder"
        )

    passes(
        tiny_models(), "--dtype", "bfloat16", "--tokenizer", tiny_models(), "--max-model-len", -1
    )
    for calls, reasoning in (("openai", "openai_gptoss"), ("gemma4",) * 2, ("mistral",) * 2):
        passes(tiny_models(), "--tool-call-parser", calls, "--reasoning-parser", reasoning)
    passes(tiny_models("bert"), "--runner", "pooling", "--convert", "embed")
    model = shutil.copytree(tiny_models(), tmp_path / "model")
    config = json.loads((model / "config.json").read_text()) | {"torch_dtype": "float16"}
    config["quantization_config"] = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 32,
        "version": "gemm",
    }
    (model / "config.json").write_text(json.dumps(config))
    passes(model, "--dtype", "half", "--quantization", "awq_marlin")
    verbatim("serve", model, "--port", 0, "-q", "gptq").fails(2, "stored as awq")
    verbatim("serve", model, "--port", 0, "--dtype", "bfloat16").fails(2, "dtype is float16")


def test_each_key_is_its_own_caller_and_is_written_nowhere(serve, verbatim):
    server = serve("--api-key", KEY, OTHER_KEY, env={"VLLM_API_KEY": "the-variable"})
    path = f"/v1/receipts/{server.complete(SHORT, bearing(KEY)).json()['id']}/copy"
    server(path, headers=bearing(OTHER_KEY)).error(404, "receipt_not_found")
    server.process.send_signal(signal.SIGHUP)
    for refused in (None, bearing("the-variable")):
        server.complete(SHORT, refused).error(401, "invalid_api_key")
    seen = Path(f"/proc/{server.process.pid}/cmdline").read_bytes()
    assert server.stop() == 0
    seen += b"".join(p.read_bytes() for p in verbatim.folder.rglob("*") if p.is_file())
    assert b"--api-key" in seen and KEY.encode() not in seen and OTHER_KEY.encode() not in seen

    serve("--api-key", OTHER_KEY)(path, headers=bearing(OTHER_KEY)).error(404, "receipt_not_found")
    by_variable = serve(env={"VLLM_API_KEY": KEY})
    by_variable(path).error(401, "invalid_api_key")
    assert by_variable(path, headers=bearing(KEY)).status == 200


def test_a_key_that_could_be_guessed_keeps_the_guard_against_web_pages(serve):
    server = serve("--api-key", "EMPTY")
    assert names(server, bearing("EMPTY"))
    from_page = bearing("EMPTY") | {"Origin": "https://example.com"}
    server("/v1/models", headers=from_page).error(403, "host_not_allowed")


def test_a_seed_gives_requests_their_seeds_in_turn(serve):
    def seeds(seed):
        server = serve("--seed", seed)
        return [
            server.complete(b).json()["audit"]["seed"] for b in (SHORT, SHORT, SHORT | {"seed": 5})
        ]

    first = seeds(0)
    assert first == seeds(0) and first[0] not in (first[1], seeds(1)[0]) and first[2] == "5"


def test_a_config_file_gives_what_the_command_line_does_not(serve, verbatim, tiny_model, tmp_path):
    config = tmp_path / "serve.yaml"
    lines = f"""\ufeff# production
model: {tiny_model}
served-model-name: [a, "on"]
api_key:
  - {KEY}
port: 1
max-num-seqs: 3  # few
tensor-parallel-size: 8
enable-prefix-caching: false
enable-lora: no
no-model-archive: true
allow-remote-without-keys: false
compilation-config: {{pass_config: {{fuse: [true]}}}}
"""
    config.write_text(lines, newline="\r\n")
    server = serve("--config", config, "-tp", 1, model=None)
    assert names(server, bearing(KEY)) == ["a", "on"]
    server.complete({"messages": HELLO, "max_tokens": 1}, bearing(KEY)).json()
    found = configuration(verbatim)
    assert (found["max_batch"], found["prefix_cache"]) == (3, False)
    assert not (verbatim.store / "models").exists()


@pytest.mark.parametrize(
    "text, said",
    [
        ("pipeline-parallel-size: 8", "is refused"),
        (f"api-key:{KEY}", "one mapping"),
        (f"api-key: '{KEY}", "is not YAML"),
        (f"port: 0\n? api-key:{KEY}", "line 2"),
        ("api-key:", "has no value"),
        ("api-key: []", "one or more"),
        ("api-key: false", "unknown flag"),
        ('api-key: "a\\0b"', "NUL"),
        ("api-key: {a: b}", "has no members"),
        ("port: &p 0\nseed: *p", "alias"),
        ("port: 0\n---\napi-key: k", "one mapping"),
        ("# nothing\n", "has no flags"),
        ("port: 0\n\nserved-model-name: caf\udce9\n", "line 3"),
        ("config: other.yaml", "another config file"),
    ],
)
def test_a_bad_config_file_is_refused(verbatim, tmp_path, text, said):
    (tmp_path / "serve.yaml").write_text(text, errors="surrogateescape")
    result = verbatim("serve", "--config", tmp_path / "serve.yaml").fails(2, "serve.yaml", said)
    assert KEY not in result.stderr


@pytest.mark.full
def test_a_share_of_a_gpu_bounds_the_cache(on_shim, tiny_model):
    def kv_tokens(share):
        store = ("--store", on_shim.folder / str(share))
        flags = ("--device", "cuda", "--gpu-memory-utilization", share, *store)
        with Server(on_shim, tiny_model, *flags) as server:
            server.complete({"prompt": [5], "max_tokens": 1}).json()
        return configuration(on_shim, *store)["kv_tokens"]

    assert 0.2 < kv_tokens(0.5) / kv_tokens(1) <= 0.5
