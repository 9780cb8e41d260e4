"""`--mode fast` through the program: its accuracy, its dependence on load, and its receipts.

Run with `pytest tests/kernels_fast -rP` to see the measured errors.
"""

import json
import subprocess
import sys
from statistics import fmean

import pytest

from tests.accuracy.harness import (
    PORTABLE,
    completion,
    greedy_errors,
    load_reference,
    prompt_errors,
)
from tests.harness import ROOT, write_policies
from tools.tiny_models import FAMILIES

FAST = ("--mode", "fast")
HELLO = {"prompt": "Hello", "max_tokens": 4, "temperature": 0}


def assert_within_bf16(program, name, folder, *flags, tokens=None):
    """Scores the reference passage, and decodes each greedy case, against transformers in f32."""
    reference = load_reference(name)
    bound, passage = reference["bf16_error"], reference["tokens"][:tokens]
    cases = reference["greedy"][: 1 if tokens else None]
    bodies = [completion(passage, 1, echo=True)]
    bodies += [completion(case["prompt"], len(case["tokens"])) for case in cases]

    scored, *continued = program.answers(folder, bodies, *FAST, *flags)

    assert scored["audit"]["mode"] == "fast"
    prefill = prompt_errors(reference, len(passage), scored)
    decode = [
        error
        for case, response in zip(cases, continued, strict=True)
        for error in greedy_errors(case, response, bound["worst"])
    ]
    print(
        f"{name} {scored['audit']['arithmetic']}: prefill mean {fmean(prefill):.5f}, decode mean"
        f" {fmean(decode):.5f}, worst {max(prefill + decode):.4f}; transformers in bf16: {bound}"
    )
    assert max(fmean(prefill), fmean(decode)) <= bound["mean"]
    assert max(prefill + decode) <= bound["worst"]


@pytest.mark.parametrize(
    ("family", "profile"), [(name, PORTABLE) for name in FAMILIES] + [("qwen3", "hopper-1")]
)
def test_each_family_is_as_accurate_as_bf16(verbatim, tiny_models, family, profile):
    flags = ("--device", "cpu", "--arithmetic", profile, "--threads", 2)
    assert_within_bf16(verbatim, family, tiny_models(family), *flags)


@pytest.mark.full
def test_the_real_model_is_as_accurate_as_bf16(verbatim, real_model, soaking):
    assert_within_bf16(verbatim, "real", real_model, tokens=None if soaking else 300)


@pytest.mark.full
def test_the_gpu_kernels_are_as_accurate_as_bf16(on_shim, tiny_models, soaking):
    flags = ("--device", "cuda", "--kv-tokens", 4096)
    assert_within_bf16(
        on_shim, "qwen3", tiny_models("qwen3"), *flags, tokens=None if soaking else 140
    )


def fingerprints_by_load(verbatim, model, mode):
    """One request's fingerprint alone, alone again, and among others."""
    control = completion([3 + i * i % 490 for i in range(300)], 8)
    others = [completion([7 + i] * (20 + i), 8) for i in range(7)]
    flags = ("--mode", mode, "--device", "cpu", "--threads", 2, "--speculate", 0)
    return [
        verbatim.answers(model, [control, *load], *flags)[0]["choices"][0]["fingerprint"]
        for load in ([], [], others)
    ]


def test_load_changes_the_bits_in_fast_mode_alone(verbatim, tiny_model):
    alone, again, crowded = fingerprints_by_load(verbatim, tiny_model, "fast")
    assert alone == again != crowded
    assert len(set(fingerprints_by_load(verbatim, tiny_model, "invariant"))) == 1


def test_a_fast_receipt_is_signed_says_so_and_is_not_replayed(verbatim, tiny_model, tmp_path):
    [exact] = verbatim.answers(tiny_model, [HELLO])
    [fast] = verbatim.answers(tiny_model, [HELLO], *FAST)
    assert (exact["audit"]["mode"], fast["audit"]["mode"]) == ("invariant", "fast")

    saved = tmp_path / "response.json"
    saved.write_text(json.dumps(fast))
    trust = verbatim.trust_file()
    verbatim("verify").ok()
    verbatim("verify", saved, "--trust", trust).ok()
    saved.write_text(json.dumps({**fast, "audit": {**fast["audit"], "mode": "invariant"}}))
    assert verbatim("verify", saved, "--trust", trust).status == 1

    by_id = verbatim("replay", fast["audit"]["id"])
    assert by_id.status == 3 and "fast mode" in by_id.stdout + by_id.stderr
    report = verbatim("replay", "--all", "--json").ok().json()
    assert (report["matched"], report["skipped_as"]["fast"]) == (1, 1)


def test_a_policy_s_required_mode_is_the_engine_s(verbatim, tiny_model, tmp_path):
    def run_requiring(mode):
        path = write_policies(tmp_path / "p.json", {f"{mode}@1": {"require": {"mode": mode}}})
        flags = ("--policies", path, "--route", "r", "--max-tokens", 2, *FAST)
        return verbatim("run", "-m", tiny_model, *flags, "Hello")

    run_requiring("fast").ok()
    run_requiring("invariant").fails(2, "invariant@1", "mode")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--mode", "quick"), "use invariant or fast"),
        ((*FAST, "--isa", "reference"), "no fast mode"),
    ],
)
def test_a_mode_that_cannot_run_is_refused(verbatim, tiny_model, flags, words):
    verbatim("run", "-m", tiny_model, *flags, "Hello").fails(2, words)


@pytest.mark.full
def test_bench_modes_gives_the_ratio_of_the_two_rates(verbatim):
    tool = [sys.executable, ROOT / "tools/bench-modes", "--program", verbatim.program]
    command = [*tool, "--rounds", "1", "--json", "--", "--shape", "tiny", "--workload", "2x16+4"]
    command += ["--repeats", "1"]
    [row] = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["workloads"]
    assert row["name"] == "2x16+4" and row["ratio"] == row["fast"] / row["invariant"] > 0
