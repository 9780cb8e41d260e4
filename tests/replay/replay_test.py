"""`verbatim replay` of honest receipts: choosing them, finding their model, and reporting."""

import base64
import json
import shutil
import signal
import sqlite3

import pytest

from tests.harness import change_a_weight, write_json_lines

SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
CHAT = [{"role": "user", "content": "Hello there"}]
VARIED = [
    {"prompt": "Hello", "max_tokens": 70, "ignore_eos": True, "temperature": 0},
    {"prompt": ["one", "two"], "n": 3, "logprobs": 3, "echo": True, "logit_bias": {"40": 3}},
    {"prompt": "scored only", "max_tokens": 0, "echo": True, "logprobs": 0},
    {"prompt": "a", "max_tokens": 200, "stop": ["e", "é"], "min_tokens": 5, "presence_penalty": 1},
    {"messages": CHAT, "logit_bias": {"2": 6}, "logprobs": True, "top_logprobs": 2},
    {
        "messages": CHAT,
        "max_tokens": 30,
        "chat_template_kwargs": {"enable_thinking": True},
        "thinking_token_budget": 4,
        "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
    },
]


def short(count, **fields):
    return [
        {"prompt": [9 + i], "max_tokens": 3, "ignore_eos": True, **fields} for i in range(count)
    ]


def ids(items):
    return [item["id"] for item in items]


def replayed_ids(verbatim, *arguments):
    return ids(verbatim("replay", "--json", *arguments).ok().json()["results"])


@pytest.fixture
def own_model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def test_receipts_replay_on_other_kernels_threads_and_schedules(verbatim, tiny_model):
    bodies = [{**body, "seed": i} for i, body in enumerate(VARIED)]
    responses = verbatim.answers(tiny_model, bodies, "--threads", 2, "--device", "cpu")
    elsewhere = ("--isa", "reference", "--threads", 1, "--prefill-chunk", 7, "--kv-tokens", 512)
    for flags in (("--threads", 2), elsewhere):
        report = verbatim("replay", *ids(responses), "--json", *flags).ok().json()
        assert (report["matched"], report["mismatched"], report["skipped"]) == (len(bodies), 0, 0)
        assert report["tokens"] == sum(r["usage"]["completion_tokens"] for r in responses)
        assert ids(report["results"]) == ids(responses)
        for result in report["results"]:
            assert [result[name] for name in ("bits", "text", "request")] == ["pass"] * 3
            assert result["first_diff"] is None
    assert {"field": "configuration.threads", "recorded": "2", "now": "1"} in result["provenance"]


def test_each_receipt_replays_with_its_own_model_and_profile(verbatim, tiny_models):
    for family, profile in [("default", "portable-1"), ("qwen3", "hopper-1")] * 2:
        verbatim.answers(tiny_models(family), short(2), "--arithmetic", profile, "--device", "cpu")
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 8


def test_another_container_is_reported_and_the_bits_match(verbatim, tiny_model):
    image = "sha256:" + "cd" * 32
    verbatim.answers(tiny_model, short(2), "--container-digest", image)
    printed = verbatim("replay", "--all").ok().stdout
    assert "2 matched" in printed and printed.count(image) == 1


def test_a_selection_picks_receipts(verbatim, tiny_model):
    wanted = verbatim.answers(tiny_model, short(2, metadata={"case": "4711"}))
    verbatim.answers(tiny_model, short(2, metadata={"case": "other"}))
    assert set(replayed_ids(verbatim, "--where", "case=4711")) == set(ids(wanted))
    verbatim("replay", "--where", "case=none").fails(3, "no receipt")


def test_a_sample_follows_its_seed(verbatim, tiny_model):
    everything = set(ids(verbatim.answers(tiny_model, short(60))))
    first, again, other = (replayed_ids(verbatim, "--sample", 10, "--seed", s) for s in (1, 1, 2))
    assert first == again != other and len(set(first) & everything) == 10
    assert 8 < len(replayed_ids(verbatim, "--sample", "50%")) < 52
    assert set(replayed_ids(verbatim, "--sample", 100)) == everything
    drawn = verbatim("replay", "--sample", 5, "--json").ok().json()
    assert replayed_ids(verbatim, "--sample", 5, "--seed", drawn["seed"]) == ids(drawn["results"])


def test_follow_keeps_replaying_a_live_store(verbatim, tiny_model):
    (first,) = verbatim.answers(tiny_model, short(1))
    with verbatim.start("replay", "--follow") as process:
        assert first["id"] in process.stdout.readline().decode()
        (later,) = verbatim.answers(tiny_model, short(1))
        assert later["id"] in process.stdout.readline().decode()
        process.send_signal(signal.SIGTERM)
        assert "2 matched" in process.stdout.read().decode()
    assert process.returncode == 0


def test_attest_signs_what_matched_and_nothing_else_appends(verbatim, tiny_model):
    responses = verbatim.answers(tiny_model, short(3))
    before = verbatim("log", "checkpoint").ok().stdout
    verbatim("replay", "--all").ok()
    assert verbatim("log", "checkpoint").ok().stdout == before

    verbatim("replay", "--all", "--attest", "--isa", "reference").ok()
    verbatim("verify").ok()
    with sqlite3.connect(verbatim.store / "audit.db") as db:
        [(envelope,)] = db.execute("SELECT envelope FROM records WHERE kind = 'replay'")
        [(opening,)] = db.execute("SELECT bytes FROM openings WHERE name = 'report'")
    signed = json.loads(base64.b64decode(json.loads(envelope)["payload"]))["predicate"]
    report = json.loads(opening.split(b"\n", 2)[2])
    assert (signed["matched"], signed["mismatched"]) == (3, 0)
    assert set(ids(report["results"])) == set(ids(responses))
    assert report["runtime"]["configuration"]["kernels"] == "reference"


def test_a_moved_model_is_found_by_flag_or_in_the_archive(verbatim, own_model, tmp_path):
    archive = tmp_path / "archive"
    (response,) = verbatim.answers(own_model, short(1), "--model-archive", archive)
    digest = response["audit"]["model_digest"]
    assert [path.name for path in archive.iterdir()] == [digest.removeprefix("sha256:")]
    moved = own_model.rename(tmp_path / "moved")
    missing = verbatim("replay", "--all").fails(3)
    assert digest in missing.stdout and "-m" in missing.stdout
    verbatim("replay", "--all", "-m", moved).ok()

    change_a_weight(next(archive.iterdir()))
    verbatim("replay", "--all", "--model-archive", archive).fails(3, "model.safetensors")
    verbatim.answers(moved, short(1), "--model-archive", archive)  # which mends the copy
    shutil.rmtree(moved)
    verbatim("replay", "--all", "--model-archive", archive).ok()


def test_a_moved_model_is_found_in_the_cache(verbatim, own_model, tmp_path):
    verbatim.answers(own_model, short(1))
    shutil.move(own_model, tmp_path / "hub/models--org--tiny/snapshots" / ("a" * 40))
    verbatim("replay", "--all", env={"HF_HUB_CACHE": tmp_path / "hub"}).ok()


def test_a_wrong_model_is_named_before_any_compute(verbatim, tiny_model, tiny_models, own_model):
    (response,) = verbatim.answers(tiny_model, short(1))
    change_a_weight(own_model)
    for folder, file in ((own_model, "model.safetensors"), (tiny_models("qwen3"), ".json")):
        report = verbatim("replay", response["id"], "-m", folder, "--json").fails(3).json()
        reason = report["results"][0]["reasons"]["bits"]
        assert (report["matched"], report["skipped"], report["tokens"]) == (0, 1, 0)
        assert response["audit"]["model_digest"] in reason and file in reason


def test_a_case_replays_from_its_bundle_alone_after_a_rotation(verbatim, own_model, tmp_path):
    verbatim.answers(own_model, short(1, metadata={"case": "4711"}) + short(2))
    verbatim("log", "rotate").ok()
    verbatim.answers(own_model, short(1))
    (found,) = verbatim("log", "list", "--where", "case=4711", "--json").ok().json()
    bundle = tmp_path / "bundle"
    verbatim("log", "export", found["id"], "-o", bundle, "--with-model").ok()
    trust = verbatim.trust_file()
    shutil.rmtree(verbatim.store)
    shutil.rmtree(own_model)
    verbatim.env |= {"HF_HUB_CACHE": tmp_path / "no-cache", "HF_HUB_OFFLINE": 1}

    assert replayed_ids(verbatim, bundle, "--trust", trust) == [found["id"]]
    assert not verbatim.store.exists()
    verbatim("replay", bundle).fails(3, "--trust")
    change_a_weight(next(bundle.rglob("model.safetensors")).parent)
    assert "model.safetensors" in verbatim("replay", bundle, "--trust", trust).fails(3).stdout


def test_a_receipt_is_verified_before_it_is_replayed(verbatim, tiny_model):
    verbatim.answers(tiny_model, [{"prompt": "Approved", "max_tokens": 2}, *short(1)])
    with sqlite3.connect(verbatim.store / "audit.db") as db:
        db.execute(
            "UPDATE openings SET bytes = CAST(replace(bytes, 'Approved', 'Rejected') AS BLOB)"
        )
    report = verbatim("replay", "--all", "--json").fails(1).json()
    (damaged,) = (result for result in report["results"] if result["result"] == "mismatched")
    assert (report["matched"], damaged["record"], damaged["bits"]) == (1, "fail", "unchecked")
    assert "request" in damaged["reasons"]["record"]


def test_a_deleted_receipt_fails_a_replay_of_all(verbatim, tiny_model):
    gone, _ = verbatim.answers(tiny_model, short(2))
    verbatim.answers(tiny_model, short(1))
    with sqlite3.connect(verbatim.store / "audit.db") as db:
        db.execute("DELETE FROM records WHERE kind = 'result' AND id = ?", [gone["id"]])
    assert verbatim("replay", "--all", "--json").fails(1, "the log").json()["log"] == "fail"


def test_several_stores_replay_together_under_their_trusted_keys(verbatim, tiny_model, tmp_path):
    stores = [("--store", tmp_path / name) for name in ("a", "b")]
    answered = [verbatim.answers(tiny_model, short(1), *store)[0] for store in stores]
    assert replayed_ids(verbatim, "--all", *stores[0], *stores[1]) == ids(answered)
    trust = verbatim.trust_file(*stores[0])
    verbatim("replay", "--all", *stores[0], "--trust", trust).ok()
    verbatim("replay", "--all", *stores[1], "--trust", trust).fails(1)


def test_erased_and_interrupted_receipts_are_counted_apart(verbatim, tiny_model, tmp_path):
    endless = {"prompt": "Hello", "max_tokens": 4000, "ignore_eos": True, "n": 16}
    requests = write_json_lines(tmp_path / "in.jsonl", [*short(1), endless])
    with verbatim.start("run", "-m", tiny_model, "--input", requests) as process:
        erased = json.loads(process.stdout.readline())["id"]
        process.kill()
    verbatim.answers(tiny_model, short(1))
    verbatim("log", "erase", erased, "--reason", "asked to").ok()

    report = verbatim("replay", "--all", "--json").ok().json()
    assert (report["matched"], report["skipped"]) == (1, 2)
    assert report["skipped_as"] == {"unchecked": 0, "erased": 1, "interrupted": 1, "fast": 0}
    for result in report["results"]:
        if result["result"] != "matched":
            assert result["result"] in verbatim("replay", result["id"]).fails(3).stdout


def test_a_failed_receipt_replays_as_far_as_it_went(verbatim, tiny_model):
    stuck = {"prompt": "a", "allowed_token_ids": [2], "min_tokens": 2}
    result = verbatim("run", "-m", tiny_model, "--input", "-", stdin=json.dumps(stuck))
    assert result.status != 0 and "error" in result.json()
    report = verbatim("replay", "--all", "--json").ok().json()
    assert (report["matched"], report["ended_early"]["failed"]) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--all"),
        (["no-such-id"], "no-such-id"),
        (["some-id", "--all"], "not both"),
        (["--sample", "many"], "--sample"),
        (["--sample", "101%"], "--sample"),
        (["--sample", "5", "--follow"], "percentage"),
        (["--all", "--seed", "1"], "--sample"),
        (["--all", "--isa", "mmx"], "mmx"),
    ],
)
def test_bad_usage_is_named(verbatim, tiny_model, arguments, words):
    verbatim.answers(tiny_model, short(1))
    verbatim("replay", *arguments).fails(2, words)
