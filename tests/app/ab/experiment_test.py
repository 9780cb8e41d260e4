"""What `ab` finds in this engine, and what it sends."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import harness
from tests.app.ab.mock_engine import CALM, SECONDS

PUBLISHED_TIERS = [1, 9, 18, 26, 35, 43, 52]


def figures(arm, key):
    return [tier[key] for tier in arm["tiers"]]


@pytest.mark.full
def test_the_published_experiment_gives_one_fingerprint_in_600(ab, tiny_models, tmp_path):
    out = tmp_path / "out"
    defaults = {"tiers": None, "repeats": None, "filler_tokens": None}
    if not harness.SOAKING:
        defaults |= {"filler_tokens": 8, "model": tiny_models(num_hidden_layers=1)}
    [arm] = ab("--b", "none", "--json", out=out, **defaults).ok().json()["arms"]
    loads = figures(arm, "load")
    assert (len(loads), loads[:7], loads[-1]) == (30, PUBLISHED_TIERS, 250)
    assert (arm["overall"]["answers"], arm["overall"]["distinct_fingerprints"]) == (600, 1)
    assert arm["overall"]["mean_completion_tokens"] == 10 and not arm["diverged"]
    with (out / "inferences.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 601 and len({row["fingerprint"] for row in rows}) == 1


def test_the_control_shares_its_steps_with_the_load(ab):
    # Long fillers, so that the batch stays full even if the client's thread is kept waiting.
    result = ab("--b", "none", "--json", tiers="1,48", rounds=1, filler_tokens=800)
    [arm] = result.ok().json()["arms"]
    for load, batch in zip(figures(arm, "load"), figures(arm, "mean_batch"), strict=True):
        assert 0.7 * load <= batch <= 1.3 * load  # counters are read in mid-step
    alone, crowded = figures(arm, "peak_kv_bytes")
    assert crowded >= 48 * alone > 0


def test_an_order_dependent_kernel_is_caught(ab, tmp_path):
    faulty = harness.Verbatim(tmp_path, harness.BUILD_DIR / "tests/app/ab/verbatim-faulty")
    flags = ["--b", "none", "--isa", "reference", "--no-prefix-cache", "--speculate", 0, "--json"]
    settings = {"tiers": "1,8", "rounds": 1, "max_tokens": 3, "prompt": "Why", "filler_tokens": 8}
    assert ab(*flags, **settings).ok().json()["ok"]

    out = tmp_path / "out"
    result = ab(*flags, program=faulty, out=out, **settings).fails(1, "invariant", "depend on load")
    assert figures(result.json()["arms"][0], "fingerprint_off_unloaded")[0] == 0
    assert figures(result.json()["arms"][0], "fingerprint_off_unloaded")[1] > 0
    assert "An invariant arm diverged" in (out / "report.html").read_text()


def test_ablation_runs_each_fast_operation_alone(ab):
    named = ["--b", "fast", "--b", "fast=matmul"]
    report = ab(*named, "--ablate", "--json", tiers="1,24", threads=2).ok().json()
    arms = {arm["name"]: arm for arm in report["arms"]}
    assert [arm["name"] for arm in report["arms"]] == [
        "invariant",
        "fast",
        "fast=matmul",
        "fast=attention",
    ]
    assert [arm["invariant"] for arm in arms.values()] == [True, False, False, False]
    assert report["ablation"] == {n: arms[f"fast={n}"]["diverged"] for n in ("matmul", "attention")}
    assert report["ablation"]["matmul"] and not arms["invariant"]["diverged"]
    assert all(arm["tiers"][0]["fingerprint_off_unloaded"] == 0 for arm in arms.values())
    cost = report["cost_of_invariance"]
    assert cost["pairs"] == 4 and cost["low"] <= cost["ratio"] <= cost["high"]


def test_two_profiles_differ_from_each_other_but_not_under_load(ab, tmp_path):
    report = ab("--b", "arithmetic=hopper-1", "--json", out=tmp_path).ok().json()
    assert [arm["setup"]["arithmetic"] for arm in report["arms"]] == ["portable-1", "hopper-1"]
    assert [arm["overall"]["distinct_fingerprints"] for arm in report["arms"]] == [1, 1]
    assert report["cost_of_invariance"] is None
    with (tmp_path / "inferences.csv").open(newline="") as file:
        assert len({row["fingerprint"] for row in csv.DictReader(file)}) == 2


def test_policies_are_compared_on_validity_finishes_and_tokens(ab, tmp_path):
    strict = {"defaults": {"temperature": 0.9}, "locked": ["temperature"]}
    policies = {
        "short@1": {"owner": "a", "ceilings": {"max_tokens": 3}},
        "json@1": {"owner": "b", "schema": {"type": "boolean"}} | strict,
    }
    path = tmp_path / "policies.json"
    path.write_text(json.dumps({"format": 1, "policies": policies, "routes": {}}))
    arms = ["--a", "policy=short@1", "--b", "policy=json@1", "--policies", path, "--temperature", 0]
    short, schema = (a["overall"] for a in ab(*arms, "--json", max_tokens=40).ok().json()["arms"])
    assert (short["valid_json"], short["finish_reasons"]) == (0, {"length": 4})
    assert short["mean_completion_tokens"] == 3
    assert (schema["valid_json"], schema["finish_reasons"]) == (1, {"stop": 4})
    assert "finish reasons" in ab(*arms).ok().stdout


def test_own_requests_keep_their_settings_and_get_a_seed(ab, verbatim, tiny_model, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5, "temperature": 1}
    plain = {"prompt": "Once", "max_tokens": 4, "n": 2}
    lines = [{"custom_id": "=greeting", "body": chat | {"stream": True}}, plain]
    path = harness.write_json_lines(tmp_path / "in.jsonl", lines)
    [arm] = ab("--b", "none", "--json", input=path, out=tmp_path).ok().json()["arms"]
    assert figures(arm, "answers") == [4, 4] and figures(arm, "distinct_fingerprints") == [1, 1]

    first, second = verbatim.answers(tiny_model, [chat | {"seed": 42}, plain | {"temperature": 0}])
    assert [(w["prompt"], w["text"]) for w in arm["wordings"]] == [
        ("=greeting", first["choices"][0]["message"]["content"]),
        ("line 2", "\n\n".join(choice["text"] for choice in second["choices"])),
    ]
    with (tmp_path / "inferences.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert (row["prompt"], row["fingerprint"]) == ("'=greeting", first["choices"][0]["fingerprint"])


def test_traffic_runs_as_it_was_recorded(ab, verbatim, tiny_model, tiny_models):
    routed = {"prompt": "Name a", "max_tokens": 6, "route": "brainstorm"}
    bodies = [routed | {"user": user} for user in ("ann", "bob", "ann")]
    policies = harness.ROOT / "policies/example.json"
    responses = verbatim.answers(tiny_model, bodies, "--policies", policies)
    verbatim.answers(tiny_models("bert"), [{"input": "passed over", "user": "ann"}])
    [arm] = ab("--b", "none", "--traffic", "--json", where="user=ann").ok().json()["arms"]
    wanted = {r["id"]: r["choices"][0]["text"] for r in responses[::2]}
    assert {w["prompt"]: w["text"] for w in arm["wordings"]} == wanted
    ab("--traffic", where="user=eve").fails(2, "no completed request")


def test_another_server_is_measured_beside_ours_over_http(ab, engine):
    result = ab("--b", engine.arm, "--json", tiers="1,12", repeats=4).ok()
    ours, other = result.json()["arms"]
    assert "{" not in result.stderr  # the server's log
    assert (ours["setup"]["transport"], ours["overall"]["distinct_fingerprints"]) == ("http", 1)
    assert figures(other, "fingerprint_off_unloaded")[0] == 0 and other["diverged"]
    assert other["overall"]["distinct_outputs"] == other["overall"]["distinct_fingerprints"] == 2
    assert (other["overall"]["first_diff"], other["overall"]["first_diff_margin"]) == (2, 0.125)
    assert other["overall"]["peak_kv_bytes"] is None and ours["overall"]["peak_kv_bytes"] > 0
    control = {"model": "other", "seed": 42, "temperature": 0, "max_tokens": 10, "logprobs": 2}
    assert engine.bodies[0].items() > control.items()


def test_the_password_of_a_url_is_written_nowhere(ab, engine, refusing, tmp_path):
    secret = engine.arm.replace("//", "//me:hunter2@")
    results = [ab("--a", secret, "--b", "none", tiers="1", out=tmp_path).ok()]
    engine.fails_after = 0
    results += [
        ab("--a", secret).fails(3, "answered 500"),
        ab("--a", "url=" + refusing.replace("//", "//me:hunter2@")).fails(3, refusing),
        ab("--a", secret.removeprefix("url=")).fails(2, "unknown arm"),
        ab("--a", secret.replace("http://", "")).fails(2, "must start with"),
    ]
    written = [path.read_text() for path in tmp_path.iterdir()]
    assert "hunter2" not in "".join(written + [r.stdout + r.stderr for r in results])


@pytest.mark.full
def test_arms_on_one_gpu_get_the_same_batch_of_a_recurrent_model(ab, on_shim, tiny_models):
    flags = ("--b", "invariant", "--json", "--device", "cuda", "--kv-tokens", 256)
    small = {"tiers": "1", "repeats": 1, "max_tokens": 1, "prompt": "a", "prefill_chunk": 64}
    result = ab(*flags, program=on_shim, model=tiny_models("qwen3_5"), max_batch=256, **small).ok()
    first, second = (arm["setup"]["configuration"]["max_batch"] for arm in result.json()["arms"])
    assert first == second < 256 and "start again" in result.stderr


def test_chat_logprobs_are_read_and_none_are_needed(ab, engine):
    alone = ["--a", engine.arm, "--b", "none", "--json"]
    [arm] = ab(*alone, "--chat", model=None, tiers="12").ok().json()["arms"]
    assert (arm["overall"]["first_diff"], arm["overall"]["first_diff_margin"]) == (2, 0.125)
    [arm] = ab(*alone, "--no-logprobs", model=None, tiers="12").ok().json()["arms"]
    assert arm["diverged"] and arm["overall"]["distinct_fingerprints"] is None


def test_fillers_follow_the_seed_and_keep_to_the_load(ab, engine):
    def first_fillers(seed):
        engine.bodies.clear()
        ab("--a", engine.arm, "--b", "none", tiers="5", repeats=1, seed=seed).ok()
        prompts = {body["prompt"] for body in engine.bodies[2:]}
        assert len(prompts) > 5
        return prompts

    first = first_fillers(7)
    assert engine.peak <= 5
    assert len(first & first_fillers(7)) > 5 > len(first & first_fillers(8))


@pytest.mark.full
def test_no_filler_is_still_running_when_the_next_load_starts(ab, engine):
    delays = iter([2.5])
    engine.seconds_for = lambda body: SECONDS if "logprobs" in body else next(delays, SECONDS)
    ab("--a", engine.arm, "--b", "none", tiers="2", rounds=2).ok()
    assert (engine.peak, engine.in_flight) == (2, 0)


def test_a_server_that_queues_is_credited_with_no_more_than_it_can_do(ab, engine):
    engine.slots = ThreadPoolExecutor(1)
    [arm] = ab("--a", engine.arm, "--b", "none", "--json", tiers="16", rounds=1).ok().json()["arms"]
    assert 0 < arm["overall"]["tokens_per_s"] < 1.15 * len(CALM) / SECONDS


def test_arms_take_turns_in_reversing_order(ab, engine):
    other = engine.arm + "/second"
    ab("--a", engine.arm, "--b", other, tiers="1", repeats=3, model=None).ok()
    assert [int("second" in path) for path in engine.paths] == [0, 0, 1, 1, 1, 0, 0, 1, 1, 0]


def test_a_run_that_failed_resumes_where_it_stopped(ab, engine, tmp_path):
    flags = ["--a", engine.arm, "--b", "none", "--json", "--out", tmp_path / "out"]
    engine.fails_after = 4
    ab(*flags, tiers="1", repeats=5).fails(3, "at load 1", "control", r"out of memory\u001b")
    with (tmp_path / "out/a.jsonl").open("a") as file:
        file.write('{"load":1,"round":2,"answ')  # as a crash would leave it

    engine.fails_after = float("inf")
    engine.bodies.clear()
    resumed = ab(*flags, tiers="1", repeats=5).ok()
    assert "3 loads done" in resumed.stderr and len(engine.bodies) == 1 + 3  # with a warm-up
    assert resumed.json()["arms"][0]["overall"]["answers"] == 5
    assert ab(*flags, tiers="1", repeats=5).ok().stdout == resumed.stdout

    kept = (tmp_path / "out/a.jsonl").read_bytes()
    ab(*flags, tiers="1", repeats=6).fails(2, "a.jsonl", 'differs in "repeats"')
    assert (tmp_path / "out/a.jsonl").read_bytes() == kept


def test_a_run_that_measured_nothing_leaves_its_folder_free(ab, tmp_path):
    ab("--b", "none", out=tmp_path, max_tokens=5000).fails(2, "control: ")
    ab("--b", "none", out=tmp_path).ok()

    (tmp_path / "a.jsonl").write_text('{"prompt": "mine"}\n')
    ab("--b", "none", out=tmp_path).fails(2, "a.jsonl", "line 1")
    assert (tmp_path / "a.jsonl").read_text() == '{"prompt": "mine"}\n'


def test_a_long_run_warns_if_it_keeps_nothing(ab, tmp_path):
    long = {"tiers": "1", "repeats": 600, "max_tokens": 1}
    assert "--out DIR" in ab("--b", "none", **long).ok().stderr
    assert "--out DIR" not in ab("--b", "none", out=tmp_path, **long).ok().stderr


def test_a_saved_arm_stands_in_for_its_engine(ab, engine, tmp_path):
    [then] = ab("--a", engine.arm, "--b", "none", "--json", out=tmp_path).ok().json()["arms"]
    ours, saved = ab("--b", f"saved={tmp_path}", "--json").ok().json()["arms"]
    assert saved["tiers"] == then["tiers"] and ours["setup"]["transport"] == "http"
    ab("--b", f"saved={tmp_path}", prompt="Another").fails(2, 'differs in "prompts"')


def test_an_answer_that_is_no_response_is_an_error(ab, engine):
    engine.override = {"result": "fine"}
    ab("--a", engine.arm, "--b", "none").fails(3, "no response with choices", "fine")


@pytest.mark.parametrize(
    ("flags", "settings", "words"),
    [
        (["--a", "quick"], {}, 'unknown arm "quick"'),
        (["--a", "fast=norm"], {}, "matmul, attention"),
        (["--a", "arithmetic=x"], {}, "unknown arithmetic profile"),
        (["--a", "policy=x@1"], {}, "needs --policies"),
        (["--a", "url=localhost"], {}, "http://"),
        (["--a", "saved=nowhere"], {}, "nowhere"),
        (["--b", "fast"] * 16, {}, "more than 16 arms"),
        ([], {"tiers": "1,,8"}, "--tiers"),
        ([], {"tiers": "4097"}, "from 1 to 4096"),
        ([], {"rounds": 3}, "--rounds"),
        ([], {"model": None}, "-m"),
        (["--traffic", "--chat"], {}, "choose one"),
        (["--since", "1d"], {}, "needs --traffic"),
        ([], {"max_tokens": 5000}, "control: "),
    ],
)
def test_bad_usage_is_named(flags, settings, words, ab):
    ab(*flags, **settings).fails(2, words)


def test_a_bad_line_is_named_before_anything_runs(ab, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"prompt": "a"}\r\n\r\n{"promt": "b"}')
    ab(input=path, model="absent").fails(2, "in.jsonl, line 3", "messages or a prompt")
