"""`verbatim run`: one chat turn, and answers that do not depend on their neighbours."""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess

import pytest

from tests.app.server.harness import wait_for
from tests.harness import predicate, write_json_lines, write_policies

ENDLESS = {"prompt": "Hello", "max_tokens": 4000, "ignore_eos": True, "n": 16, "seed": 1}
IMAGE = "sha256:" + "ab" * 32


def receipt_id(stderr):
    return re.search(r"^receipt (\S+)$", stderr, re.MULTILINE)[1]


def mixed_requests(count, seed):
    """Long prompts with a common start, under many sampling settings."""
    draw = random.Random(seed)
    shared = [draw.randrange(10, 490) for _ in range(140)]
    settings = [
        {"temperature": 0},
        {"temperature": 0.9, "top_p": 0.9, "logprobs": 2},
        {"temperature": 1.2, "top_k": 20, "n": 2},
        {"temperature": 1, "min_p": 0.02, "repetition_penalty": 1.2, "stop": ["the", "e w"]},
    ]
    return [
        {
            "prompt": shared + [draw.randrange(10, 490) for _ in range(draw.randrange(1, 140))],
            "max_tokens": 70,
            "ignore_eos": True,
            "seed": i,
            **settings[i % len(settings)],
        }
        for i in range(count)
    ]


def test_a_turn_streams_the_text_that_json_gives_and_names_its_receipt(verbatim, tiny_model):
    ask = ("run", "-m", tiny_model, "--seed", 7, "--max-tokens", 30, "--system", "Be brief.", "Hi")
    streamed = verbatim(*ask).ok()
    whole = verbatim(*ask, "--json").ok()
    response = whole.json()
    assert streamed.stdout.rstrip("\n") == response["choices"][0]["message"]["content"].rstrip("\n")
    assert receipt_id(whole.stderr) == response["id"] == response["audit"]["id"]
    assert (response["audit"]["seed"], response["audit"]["policy"]) == ("7", "default@1")
    verbatim("replay", receipt_id(streamed.stderr), response["id"]).ok()


def test_flags_give_the_answer_of_the_request_with_those_fields(verbatim, tiny_model):
    fields = {"temperature": 0.8, "top_p": 0.9, "top_k": 30, "min_p": 0.01, "max_tokens": 25}
    fields |= {"repetition_penalty": 1.3, "frequency_penalty": 0.5, "presence_penalty": -0.5}
    fields |= {"seed": 2**53 + 1, "stop": " the"}
    flags = [x for name, value in fields.items() for x in ("--" + name.replace("_", "-"), value)]
    turn = verbatim("run", "-m", tiny_model, "--json", *flags, "-", stdin="Hi").ok().json()
    body = {"messages": [{"role": "user", "content": "Hi"}], **fields}
    assert turn["choices"] == verbatim.answers(tiny_model, [body])[0]["choices"]


def test_a_prompt_is_read_from_a_socket_too(verbatim, tiny_model):
    """Node and systemd give a child sockets, which /dev/stdin cannot open."""
    flags = ["run", "-m", tiny_model, "--max-tokens", 8, "--seed", 1]
    ours, theirs = socket.socketpair()
    with ours, theirs, verbatim.start(*flags, "-", stdin=theirs) as process:
        ours.sendall(b"Hello")
        ours.shutdown(socket.SHUT_WR)
        answer, complaint = process.communicate()
    assert answer.decode() == verbatim(*flags, "Hello").ok().stdout, complaint


def test_a_drawn_seed_is_reported_and_gives_the_answer_again(verbatim, tiny_model):
    body = {"prompt": "Hello", "temperature": 1, "ignore_eos": True}
    first, second = verbatim.answers(tiny_model, [body, body])
    (again,) = verbatim.answers(tiny_model, [{**body, "seed": first["audit"]["seed"]}])
    assert again["choices"] == first["choices"] != second["choices"]


def test_an_answer_is_the_same_alone_and_in_a_busy_batch(verbatim, tiny_model, tmp_path, soaking):
    bodies = mixed_requests(200 if soaking else 12, seed=1)
    stats = tmp_path / "stats.json"
    quiet = ("--max-batch", 1, "--no-prefix-cache", "--threads", 1, "--speculate", 0)
    alone = verbatim.answers(tiny_model, bodies, *quiet, "--stats", stats)
    counters = json.loads(stats.read_text())
    assert [counters[name] for name in ("max_batch", "cache_hits", "preemptions")] == [1, 0, 0]

    crowded = ("--prefill-chunk", 37, "--kv-tokens", 1024, "--threads", 2)
    busy = verbatim.answers(tiny_model, bodies, *crowded, "--stats", stats)
    counters = json.loads(stats.read_text())
    assert counters["max_batch"] >= 4 and counters["prefill_chunks"] > 2 * len(bodies)
    assert counters["cache_hits"] > 0 and counters["preemptions"] > 0
    assert counters["prefill_tokens_per_s"] > 0 and counters["decode_tokens_per_s"] > 0
    assert [r["choices"] for r in busy] == [r["choices"] for r in alone]
    assert len({r["choices"][0]["fingerprint"] for r in busy}) == len(bodies)

    replayed = verbatim("replay", "--all", "--json").ok().json()
    assert replayed["matched"] == 2 * len(bodies)


def test_generated_tokens_scored_as_a_prompt_give_the_same_logprobs(verbatim, tiny_model):
    body = {"prompt": [5, 6, 7], "max_tokens": 300, "ignore_eos": True, "seed": 3, "logprobs": 2}
    (made,) = verbatim.answers(tiny_model, [{**body, "return_token_ids": True}])
    choice = made["choices"][0]
    scoring = {"prompt": [5, 6, 7, *choice["token_ids"]], "max_tokens": 0, "echo": True}
    (scored,) = verbatim.answers(tiny_model, [{**scoring, "logprobs": 2}])
    for member in ("token_logprobs", "top_logprobs"):
        assert len(choice["logprobs"][member]) == 300
        assert scored["choices"][0]["logprobs"][member][3:] == choice["logprobs"][member]
    verbatim("replay", "--all").ok()


def test_cached_prefixes_are_shared_only_under_one_salt(verbatim, tiny_model, tmp_path):
    stats = tmp_path / "stats.json"
    body = {"prompt": list(range(10, 200)), "max_tokens": 1}
    bodies = [{**body, "cache_salt": salt} for salt in ("a", "b", "a", "c")]
    verbatim.answers(tiny_model, bodies, "--max-batch", 1, "--stats", stats)
    assert json.loads(stats.read_text())["cache_hits"] == 1


def test_a_receipt_has_its_provenance_and_no_content(verbatim, tiny_model):
    body = {"prompt": "a secret", "max_tokens": 3, "ignore_eos": True, "user": "secret"}
    (plain,) = verbatim.answers(tiny_model, [body], "--device", "cpu")
    signed = predicate(plain)
    names = sorted(path.name for path in tiny_model.iterdir())
    sums = "".join(
        f"{hashlib.sha256((tiny_model / n).read_bytes()).hexdigest()}  {n}\n" for n in names
    )
    assert signed["model"]["digest"] == "sha256:" + hashlib.sha256(sums.encode()).hexdigest()
    assert signed["model"]["digest"] == plain["audit"]["model_digest"]
    assert signed["container"] == {"digest": None, "source": None}
    assert signed["cuda"] == {"runtime": None, "driver": None}
    assert (signed["status"], signed["mode"], signed["arithmetic"]) == (
        "completed",
        "invariant",
        "portable-1",
    )
    assert signed["finish_reasons"] == {"length": 1} and signed["seed"] == plain["audit"]["seed"]
    assert "secret" not in json.dumps(signed)

    (flagged,) = verbatim.answers(tiny_model, [body], "--container-digest", f"app@{IMAGE}")
    assert predicate(flagged)["container"] == {"digest": IMAGE, "source": "flag"}
    (inherited,) = verbatim.answers(tiny_model, [body], env={"VERBATIM_CONTAINER_DIGEST": IMAGE})
    assert predicate(inherited)["container"] == {"digest": IMAGE, "source": "environment"}


def test_policies_govern_a_run(verbatim, tiny_model, tmp_path):
    path = tmp_path / "policies.json"
    rules = {"defaults": {"temperature": 0}, "locked": ["temperature"]}
    ask = ("run", "-m", tiny_model, "--policies", path, "--route", "extract", "--json", "Hi")
    write_policies(path, {"extract@1": rules | {"ceilings": {"max_tokens": 4}}}, "extract")
    response = verbatim(*ask).ok().json()
    assert response["audit"]["policy"] == "extract@1"
    assert response["usage"]["completion_tokens"] <= 4
    verbatim(*ask, "--temperature", 1).fails(2, "temperature")

    write_policies(path, {"extract@1": rules | {"ceilings": {"max_tokens": 5}}}, "extract")
    verbatim(*ask).fails(2, "extract@1", "version")
    write_policies(path, {"extract@1": {"require": {"arithmetic": "hopper-1"}}}, "extract")
    verbatim(*ask, "--arithmetic", "portable-1").fails(2, "hopper-1")
    path.unlink()
    verbatim("replay", response["id"]).ok()


def test_ctrl_c_gives_cancelled_receipts_that_replay(verbatim, tiny_model, tmp_path):
    quick = {"prompt": "Hello", "max_tokens": 5, "ignore_eos": True}
    requests = write_json_lines(tmp_path / "in.jsonl", [quick, ENDLESS])
    with verbatim.start("run", "-m", tiny_model, "--input", requests) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        cancelled = json.loads(process.stdout.readline())
    assert process.returncode == 3
    assert predicate(cancelled)["status"] == "cancelled"
    assert cancelled["usage"]["completion_tokens"] > 0
    replayed = verbatim("replay", "--all", "--json").ok().json()
    assert (replayed["matched"], replayed["ended_early"]["cancelled"]) == (2, 1)


@pytest.mark.parametrize("how", ["signal", "closed pipe"])
def test_a_turn_that_is_stopped_has_a_cancelled_receipt(verbatim, tiny_model, how):
    slow = ("--isa", "reference", "--temperature", 0, "--repetition-penalty", 0.01)
    with verbatim.start("run", "-m", tiny_model, *slow, "Hello there") as process:
        process.stdout.read(1)
        if how == "signal":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
        stderr = process.stderr.read().decode()
    assert process.returncode == 3
    (result,) = verbatim("replay", receipt_id(stderr), "--json").ok().json()["results"]
    assert (result["status"], result["result"]) == ("cancelled", "matched")


@pytest.mark.full
@pytest.mark.parametrize("stalled", ["a turn", "a file", "closing"])
def test_a_stalled_disk_does_not_outlast_sigterm(
    verbatim, tiny_model, odd_machine, tmp_path, stalled
):
    slow = ("--isa", "reference", "--temperature", 0, "--repetition-penalty", 0.01, "Hello there")
    form, stall = slow if stalled == "a turn" else ("--input", "-"), tmp_path / "stall"
    options = {"env": odd_machine(stall_while=stall), "stdin": subprocess.PIPE, "bufsize": 0}
    with verbatim.start("run", "-m", tiny_model, *form, **options) as process:
        try:
            if stalled != "a turn":
                process.stdin.write(b'{"prompt": "Hello", "max_tokens": 1}\n')
            process.stdout.read(1)
            stall.touch()
            if stalled == "a file":
                process.stdin.write(b'{"prompt": "Quixotic", "max_tokens": 1}\n')
                wait_for(lambda: b"Quixotic" in (verbatim.store / "audit.db-wal").read_bytes())
            process.terminate()
            assert process.wait(60) == 3
        finally:
            process.kill()
        assert b"stopping without the store" in process.stderr.read()
        assert process.stdout.read().count(b'"audit"') == (stalled != "a turn")
    verbatim("verify").ok()


def test_no_answer_leaves_without_a_store(verbatim, tiny_model, tmp_path):
    (tmp_path / "file").touch()
    result = verbatim("run", "-m", tiny_model, "--store", tmp_path / "file/store", "Hi")
    assert result.fails(3, "file").stdout == ""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give a prompt"),
        ([b"caf\xe9"], "the prompt is not UTF-8 (byte 0xe9 at offset 3)"),
        (["--system", b"\xff", "Hi"], "--system is not UTF-8"),
        (["Hi", "--input", os.devnull], "not both"),
        (["--input", os.devnull, "--seed", "1"], "--seed is for a single prompt"),
        (["--input", "missing.jsonl"], "missing.jsonl"),
        (["--input", "/"], "is a folder"),
        (["Hi", "--temperature", "warm"], "--temperature"),
        (["Hi", "--top-p", "2"], "top_p"),
        (["Hi", "--metadata", "case"], "KEY=VALUE"),
        (["Hi", "--container-digest", "latest"], "--container-digest"),
        (["Hi", "--route", "nowhere"], "nowhere"),
        (["Hello " * 5000], "context length"),
        (["Hello " * 100, "--kv-tokens", "64"], "--kv-tokens"),
        (["Hi", "--max-tokens", "100", "--kv-tokens", "64"], "--kv-tokens"),
    ],
)
def test_bad_usage_is_named(verbatim, tiny_model, arguments, words):
    assert verbatim("run", "-m", tiny_model, *arguments).fails(2, words).stdout == ""


@pytest.mark.parametrize("drafts", [0, 8])
def test_a_small_cache_gives_the_same_answer_or_none(verbatim, tiny_model, drafts):
    def answer(*flags, **more):
        body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, **more}
        words = ("run", "-m", tiny_model, "--input", "-", "--speculate", drafts, *flags)
        return verbatim(*words, stdin=json.dumps(body))

    small = ("--kv-tokens", 64)
    (start,) = answer(max_tokens=8, return_token_ids=True).ok().json()["choices"]
    ends_soon = {"stop_token_ids": start["token_ids"][-1:]}
    roomy, cramped = (answer(*flags, **ends_soon).ok().json() for flags in ((), small))
    assert roomy["choices"] == cramped["choices"]
    outgrown = answer(*small, ignore_eos=True).fails(3).json()
    assert "outgrew the KV cache of 64" in outgrown["error"]["message"]
    assert verbatim("log", "list", "--json").ok().json()[-1]["status"] == "failed"
    results = verbatim("replay", "--all", *small, "--json").ok().json()["results"]
    assert [result["result"] for result in results] == ["matched"] * 4


def test_pull_and_run_refuse_the_same_default_temperatures(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    for temperature, status in ((2, 0), (2.5, 2)):
        (model / "generation_config.json").write_text(json.dumps({"temperature": temperature}))
        words = ("generation_config.json", "from 0 to 2") if status else ()
        verbatim("pull", model).fails(status, *words)
        verbatim("run", "-m", model, "Hi", "--max-tokens", 1).fails(status, *words)


def test_the_real_model_answers_and_replays(verbatim, real_model):
    question = "What is the capital of France?"
    result = verbatim("run", "-m", real_model, "--temperature", 0, "--max-tokens", 10, question)
    assert "Paris" in result.ok().stdout
    verbatim("replay", receipt_id(result.stderr), "--threads", 1).ok()
