"""The commands, when a model goes block by block. memory_test.py holds them to their caps."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.harness import change_a_weight, write_json_lines
from tests.replay.forgery import parts_of, sign
from tests.replay.golden_harness import CASES, Suite
from tools.tiny_models import tensor_files

CAP = ("--max-memory", "3G")
SLOWLY = ("--isa", "reference", "--threads", 1)
PREFIX = list(range(10, 210))
SCORED = {"max_tokens": 0, "echo": True, "logprobs": 2}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
BODIES = [
    {"prompt": [*PREFIX, 7], "max_tokens": 9, "seed": 1},
    {"prompt": [*PREFIX, 8], "max_tokens": 9, "seed": 2, "n": 3, "logprobs": 2},
    {"prompt": [PREFIX, PREFIX[:70]], "max_tokens": 3, "seed": 3, "echo": True, "logprobs": 1},
    {"prompt": PREFIX[:9], **SCORED},
    {"prompt": [5], "max_tokens": 0},
    {"prompt": "Count", "max_tokens": 20, "seed": 4, "structured_outputs": {"json": SCHEMA}},
    {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9, "frequency_penalty": 1},
]
LONG = [{"prompt": [i + 3] * 1000, "max_tokens": 1} for i in range(8)]


def read_until(stream, words):
    assert any(words in line.decode() for line in stream), f"no {words!r}"


@pytest.mark.parametrize("family", ["default", "qwen3_5_moe", "gemma4", "gpt_oss"])
def test_the_report_is_that_of_the_whole_model(verbatim, tiny_models, family):
    verbatim.answers(tiny_models(family), BODIES)
    erased = verbatim.answers(tiny_models(family), BODIES[:2], "--arithmetic", "hopper-1")[0]
    verbatim("log", "erase", erased["id"], "--reason", "asked").ok()
    database = (verbatim.store / "audit.db").read_bytes()
    result = verbatim("replay", "--all", "--json", *CAP).ok()
    assert result.json() == verbatim("replay", "--all", "--json").ok().json()
    assert result.json()["matched"] == len(BODIES) + 1
    hashing, estimate = result.stderr.split("\n")[:2]
    assert "block by block; hashing" in hashing
    assert f"{len(BODIES)} receipts, with about" in estimate and "should take about" in estimate
    assert (verbatim.store / "audit.db").read_bytes() == database


def test_a_bundle_replays_in_shards(verbatim, tiny_model, tmp_path):
    verbatim.answers(tiny_model, BODIES)
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", "--all", "--with-model", "-o", bundle).ok()
    reports = [tmp_path / f"{i}.json" for i in range(2)]
    for i, report in enumerate(reports):
        flags = ("--trust", trust, "--json", "--shard", f"{i}/2", *CAP)
        report.write_text(verbatim("replay", bundle, *flags).ok().stdout)
    assert verbatim("replay", "--merge", *reports, "--json").ok().json()["matched"] == len(BODIES)


def test_a_gpu_replays_what_a_cpu_made(verbatim, on_shim, tiny_model):
    verbatim.answers(tiny_model, [{"prompt": "Hello", "max_tokens": 3, "n": 2}])
    result = on_shim("replay", "--all", "--json", "--max-memory", "1G").ok()
    assert "block by block" in result.stderr and result.json()["matched"] == 1
    assert any("device" in change["field"] for change in result.json()["results"][0]["provenance"])


def test_a_forged_token_is_found_among_true_receipts(verbatim, tiny_model):
    first = verbatim.answers(tiny_model, [{**BODIES[0], "ignore_eos": True}, BODIES[1]])[0]
    parts = parts_of(verbatim, first)
    tokens = parts["trace"]["choices"][0]["tokens"]
    tokens[4] = (tokens[4] + 1) % 500
    sign(verbatim, parts)
    report = verbatim("replay", "--all", "--json", *CAP).fails(1).json()
    assert (report["matched"], report["results"][2]["first_diff"]["position"]) == (2, 4)
    assert report == verbatim("replay", "--all", "--json").json()


def test_a_nan_fails_only_the_requests_that_reach_it(verbatim, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models(tie_word_embeddings=False), tmp_path / "model")
    tensors = tensor_files.read(model / "model.safetensors")
    tensors = {name: (dtype, np.array(values)) for name, (dtype, values) in tensors.items()}
    tensors["model.embed_tokens.weight"][1][PREFIX[100], 0] = 0x7F80
    tensor_files.write(model / "model.safetensors", tensors)
    bodies = [{"prompt": PREFIX[:n], **SCORED} for n in (200, 90, 150)]
    run = ("run", "-m", model, "--input", write_json_lines(tmp_path / "in.jsonl", bodies))
    for flags in ((), CAP):
        lines = verbatim(*run, *flags).fails(3, "at position 100", "2 of 3").json_lines()
        assert ["error" in line for line in lines] == [True, False, True]
    report = verbatim("replay", "--all", "--json", *CAP).ok().json()
    assert (report["matched"], report["ended_early"]["failed"]) == (6, 4)


def test_scores_are_those_of_the_whole_model_and_generating_is_refused(verbatim, tiny_model):
    one_token = {"prompt": PREFIX, "max_tokens": 1, "seed": 1, "n": 2, "prompt_logprobs": 1}
    bodies = [*({"prompt": [5, 6, i], **SCORED} for i in range(3, 303)), one_token]
    stats = verbatim.folder / "stats.json"
    swept = verbatim.answers(tiny_model, bodies, *CAP, "--stats", stats)
    assert json.loads(stats.read_text())["passes"] == 1
    some = slice(-3, None)
    whole = verbatim.answers(tiny_model, bodies[some])
    assert [r["choices"] for r in swept[some]] == [r["choices"] for r in whole]
    assert verbatim("replay", swept[-1]["id"], "--json").ok().json()["matched"] == 1

    mixed = write_json_lines(verbatim.folder / "mixed.jsonl", [bodies[0], BODIES[0], bodies[1]])
    result = verbatim("run", "-m", tiny_model, "--input", mixed, *CAP).fails(2, "one new token")
    assert ["error" in line for line in result.json_lines()] == [False, True, False]
    verbatim("run", "-m", tiny_model, *CAP, "Hi").fails(2, "--max-memory", "--input")


def test_scoring_catches_a_file_that_changed_between_passes(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    line = json.dumps(BODIES[3]).encode() + b"\n"
    with verbatim.start("run", "-m", model, "--input", "-", *CAP, stdin=subprocess.PIPE) as run:
        run.stdin.write(line)
        run.stdin.flush()
        assert "choices" in json.loads(run.stdout.readline())
        change_a_weight(model)
        out, _ = run.communicate(line)
    assert run.returncode == 3 and "model.safetensors" in json.loads(out)["error"]["message"]


def test_replay_gives_no_verdict_on_a_file_that_changed(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    verbatim.answers(tiny_model, BODIES[:1])
    with verbatim.start("replay", "--follow", "-m", model, *CAP) as replay:
        try:
            read_until(replay.stdout, " matched")
            change_a_weight(model)
            verbatim.answers(tiny_model, BODIES[:1])
            assert b" unchecked" in replay.stdout.readline()
        finally:
            replay.send_signal(signal.SIGINT)
        err = replay.communicate()[1]
    assert replay.returncode == 3 and b"model.safetensors" in err


@pytest.mark.full
def test_ctrl_c_ends_a_pass(verbatim, tiny_model):
    """Neither pass could end before the signal, and no verdict is given on what was not run."""

    def stopped(*words):
        with verbatim.start(*words, *CAP, *SLOWLY) as process:
            read_until(process.stderr, "should take about")
            process.send_signal(signal.SIGINT)
            return process.communicate()[0].decode(), process.returncode

    verbatim.answers(tiny_model, LONG)
    out, status = stopped("replay", "--follow")
    assert (out, status) == ("0 matched, 0 mismatched, 0 skipped\n", 0)
    requests = write_json_lines(verbatim.folder / "long.jsonl", LONG)
    assert stopped("run", "-m", tiny_model, "--input", requests)[1] == 3
    assert verbatim("log", "list").ok().stdout.count("cancelled") == len(LONG)


@pytest.fixture
def suite(verbatim, tiny_model):
    recorded = Suite(verbatim, tiny_model)
    recorded.record()
    return recorded


def test_goldens_hold_and_a_new_case_is_not_run(suite):
    assert suite.check(*CAP) == suite.check()
    suite.write(CASES | {"fresh": {"prompt": "New", "max_tokens": 5}})
    assert suite.check(*CAP, status=1)["fresh"]["status"] == "new"
    suite("check", "--update", *CAP).fails(2, "--update", "--max-memory")


def test_a_case_that_differs_names_its_first_token_and_goes_no_further(suite):
    changed = {
        "greedy": CASES["greedy"] | {"max_tokens": 20, "ignore_eos": True},
        "sampled": CASES["sampled"] | {"n": 3},
        "chat": CASES["chat"] | {"seed": 99},
    }
    suite.write(CASES | changed)
    swept, whole = suite.check(*CAP, status=1), suite.check(status=1)
    for name in changed:
        row = swept[name]
        assert row["first_diff"] == whole[name]["first_diff"] and row["first_diff"]["margin"] > 0
        assert (row["status"], row["cause"], row["diff"]) == ("fail", "prompt", None)
        assert "not generated further" in row["message"]
    assert swept["routed"] == whole["routed"]
    assert suite.check(*CAP, "--level", "text", status=3)["chat"]["status"] == "unchecked"
