"""The whole program on several of the shim's GPUs, and on the CPU several times."""

import pytest

from tests.app.server.harness import Server
from tests.harness import SOAKING, Verbatim
from tests.kernels_invariant.cuda.program_test import HELLO, SMALL_CACHE, statuses

BODY = {"prompt": [5, 6, 7], "max_tokens": 6, "seed": 1, "ignore_eos": True, "logprobs": 2}
QUICK = ["--isa", "cuda-mma", "--speculate", 0]
TWO = ["--tensor-parallel-size", 2, *QUICK]


@pytest.fixture
def two_gpus(on_shim):
    on_shim.env |= {"VERBATIM_SHIM_GPUS": 2, "VERBATIM_CUDA_PATIENCE": 5}
    return on_shim


def test_a_split_changes_the_manifest_and_nothing_else(verbatim, two_gpus, tiny_model):
    on_cpu = ["--arithmetic", "hopper-1", "--device"]
    answers = [
        program.answers(tiny_model, [BODY], *flags, *SMALL_CACHE)[0]
        for program, flags in [
            (verbatim, [*on_cpu, "cpu"]),
            (verbatim, [*on_cpu, "cpu,cpu"]),
            (two_gpus, ["--device", "cuda:1,cuda:1", *QUICK]),
            (two_gpus, TWO),
        ]
    ]
    assert all(answer["choices"] == answers[0]["choices"] for answer in answers)
    shown = [verbatim("log", "show", answer["id"], "--json").ok().json() for answer in answers]
    manifests = [one["manifest"] for one in shown]
    assert [[d["place"] for d in m.get("devices", [])] for m in manifests] == [
        [],
        ["cpu", "cpu"],
        ["cuda:1", "cuda:1"],
        ["cuda:0", "cuda:1"],
    ]
    assert [m.get("nccl") for m in manifests] == [None, None, None, "2.28.9"]

    replayed = verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()
    assert replayed["matched"] == 4
    changed = [{change["field"] for change in one["provenance"]} for one in replayed["results"]]
    assert sorted("devices" in fields for fields in changed) == [False, True, True, True]


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({"VERBATIM_SHIM_GPUS": 1}, 3, "needs as many GPUs: the last GPU is cuda:0"),
        ({"VERBATIM_SHIM_LAST_GPU": 80}, 3, "cuda:1 (SIMT shim as sm_80) is sm_80"),
        ({"VERBATIM_SHIM_FAULT": "no-nccl"}, 3, "several GPUs need NCCL"),
        ({"VERBATIM_SHIM_FAULT": "mma"}, 1, "cuda:1: self-test failed: tensor-core step"),
        ({"VERBATIM_CUDA_PATIENCE": 86401}, 2, "it takes 1 to 86400 seconds"),
        *[({"VERBATIM_SHIM_FAULT": "nccl-flip"}, 1, "on cuda:1 (share 1)")] * SOAKING,
    ],
)
def test_what_several_gpus_lack_is_named(verbatim, two_gpus, tiny_model, env, status, words):
    verbatim("run", "-m", tiny_model, "--device", "cpu", *HELLO).ok()
    assert (
        two_gpus("run", "-m", tiny_model, *TWO, *HELLO, env=env).fails(status, words).stdout == ""
    )
    assert statuses(verbatim) == ["completed"]


def test_a_gpu_that_crashes_in_a_step_is_named_in_a_receipt(verbatim, two_gpus, tiny_model):
    two_gpus.env["VERBATIM_SHIM_FAULT"] = "late-crash"
    two_gpus("run", "-m", tiny_model, *TWO, *HELLO).fails(3, "GPU 1 failed", "illegal memory")
    assert statuses(verbatim) == ["failed"]
    verbatim("verify").ok()


def test_a_server_whose_gpu_hangs_answers_signs_and_stops(verbatim, two_gpus, tiny_model):
    two_gpus.env |= {"VERBATIM_SHIM_FAULT": "late-hang", "VERBATIM_CUDA_PATIENCE": 1}
    with Server(two_gpus, tiny_model, "-tp", 2, *QUICK, *SMALL_CACHE) as server:
        for _ in range(2):
            assert "GPU 1 hangs" in server.complete(BODY).error(503)["message"]
        server("/health").error(503, "device_failed")
    assert statuses(verbatim) == ["failed", "failed"]
    verbatim("verify").ok()


@pytest.mark.skipif(not SOAKING, reason="the whole self-test of two GPUs is for the soak")
def test_the_self_test_has_rows_for_each_gpu_and_for_the_gather(two_gpus):
    flags = ["--arithmetic", "hopper-1", "--json", *TWO]
    report = two_gpus("selftest", *flags, env={"VERBATIM_SHIM_FAULT": "ldmatrix"}).fails(1).json()
    first, second = (f"SIMT shim as sm_90 (cuda:{i})" for i in range(2))
    assert {row["device"] for row in report["kernels"]} == {first, second, "cuda:0,cuda:1"}
    assert {row["device"] for row in report["kernels"] if not row["matched"]} == {second}
    assert report["kernels"][-1]["kernel"] == "gather"


# Dense with adapters; quantised; and both, with DeltaNet and experts. gpu_check_test.py has the
# shares all on one GPU.
@pytest.mark.skipif(not SOAKING, reason="the invariance suite takes minutes on the shim")
@pytest.mark.parametrize("seed", [1, 4, 25])
def test_the_invariance_property_holds_on_one_to_four_gpus(shim_program, tmp_path, seed):
    suite = Verbatim(tmp_path, shim_program.with_name("invariance-shim"))
    suite.env |= {"VERBATIM_SHIM_GPUS": 4, "VERBATIM_TEST_DEVICE": "auto", "VERBATIM_SOAK": None}
    suite.env |= {"VERBATIM_TEST_SEEDS": f"{seed} {seed + 1}", "CK_TIMEOUT_MULTIPLIER": 6}
    assert "Checks: 1, Failures: 0, Errors: 0" in suite().ok().stdout
