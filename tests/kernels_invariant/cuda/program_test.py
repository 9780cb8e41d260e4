"""The whole program on the SIMT shim: its receipts and the CPU's replay on each other."""

import json

import pytest

from tests.harness import SOAKING

SMALL_CACHE = ["--kv-tokens", 4096]
HELLO = ["--max-tokens", 3, "--seed", 1, *SMALL_CACHE, "Hello"]


def prompt(length):
    return [3 + (i * i + length) % 490 for i in range(length)]


# One decodes across a segment's edge, and several share each chunk of prefill.
BODIES = [
    {"prompt": prompt(5), "max_tokens": 9, "temperature": 0, "logprobs": 4},
    {"prompt": prompt(253), "max_tokens": 8, "seed": 1, "top_p": 0.9, "presence_penalty": 1},
    {"prompt": prompt(37), "max_tokens": 5, "seed": 2, "top_k": 30, "n": 2},
    {"prompt": prompt(18), "max_tokens": 1, "seed": 3, "echo": True, "logprobs": 1},
]
CASES = [
    ("qwen3", 90, "hopper-1"),
    ("mistral", 80, "ampere-1"),
    ("llama_biased", 90, "portable-1"),
]
if SOAKING:
    CASES += [("qwen2", 90, "hopper-1"), ("llama3", 86, "ampere-1"), ("llama2", 80, "portable-1")]


@pytest.mark.parametrize(("family", "gpu", "arithmetic"), CASES)
def test_gpu_and_cpu_give_one_answer_and_replay_each_other(
    verbatim, on_shim, tiny_models, tmp_path, family, gpu, arithmetic
):
    model, stats = tiny_models(family), tmp_path / "stats.json"
    on_shim.env["VERBATIM_SHIM_GPU"] = gpu
    chunked = ["--prefill-chunk", 75, "--stats", stats, *SMALL_CACHE]
    from_gpu = on_shim.answers(model, BODIES, *chunked)
    counters = json.loads(stats.read_text())
    assert counters["max_batch"] > 1 and counters["prefill_chunks"] > len(BODIES)
    assert {answer["audit"]["arithmetic"] for answer in from_gpu} == {arithmetic}
    assert verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()["matched"] == 4

    store = ["--store", tmp_path / "cpu-store"]
    alone = ["--device", "cpu", "--arithmetic", arithmetic, "--max-batch", 2, *store]
    from_cpu = verbatim.answers(model, BODIES, *alone)
    assert [a["choices"] for a in from_gpu] == [a["choices"] for a in from_cpu]
    replayed = on_shim("replay", "--all", "--device", "cuda", "--json", *store, *SMALL_CACHE)
    assert replayed.ok().json()["matched"] == 4


def test_a_receipt_names_the_gpu_and_its_software(verbatim, on_shim, tiny_model):
    on_shim("run", "-m", tiny_model, *HELLO).ok()
    result = verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()["results"][0]
    recorded = {change["field"]: change["recorded"] for change in result["provenance"]}
    assert recorded["device"] == "SIMT shim as sm_90"
    assert recorded["cuda.runtime"] == recorded["cuda.driver"] == "13.0"


def test_another_generations_receipt_replays_on_the_cpu_of_a_gpu_host(
    verbatim, on_shim, tiny_model
):
    verbatim("run", "-m", tiny_model, "--device", "cpu", "--arithmetic", "ampere-1", *HELLO).ok()
    assert "does not run ampere-1, so the CPU does" in on_shim("replay", "--all").ok().stderr
    assert on_shim("replay", "--all", "--device", "cuda").status == 3


def statuses(verbatim):
    return [row["status"] for row in verbatim("log", "list", "--json").ok().json()]


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("mma", 1, "the tensor-core step"),
        ("ldmatrix", 1, "matmul mma-"),
        ("shuffle", 1, "differs from the reference"),
        ("old-driver", 3, "the NVIDIA driver cannot be used"),
    ],
)
def test_a_faulty_gpu_signs_nothing_and_is_not_left_for_the_cpu(
    verbatim, on_shim, tiny_model, fault, status, words
):
    verbatim("run", "-m", tiny_model, "--device", "cpu", *HELLO).ok()
    result = on_shim("run", "-m", tiny_model, *HELLO, env={"VERBATIM_SHIM_FAULT": fault})
    assert result.fails(status, words).stdout == ""
    assert "is not used" not in result.stderr
    assert statuses(verbatim) == ["completed"]


def test_a_gpu_that_crashes_in_a_step_fails_the_request(verbatim, on_shim, tiny_model):
    flags = ["--speculate", 0, *HELLO]
    result = on_shim("run", "-m", tiny_model, *flags, env={"VERBATIM_SHIM_FAULT": "graph"})
    result.fails(3, "illegal memory access")
    assert statuses(verbatim) == ["failed"]


def test_without_its_wgmma_variants_a_gpu_still_answers_and_says_so(verbatim, on_shim, tiny_model):
    result = on_shim("run", "-m", tiny_model, *HELLO, env={"VERBATIM_SHIM_FAULT": "stall"}).ok()
    assert "wgmma-" in result.stderr
    verbatim("replay", "--all", "--device", "cpu").ok()


def test_a_gpu_that_wgmma_crashes_answers_on_mma_sync_alone(verbatim, on_shim, tiny_model):
    on_shim.env["VERBATIM_SHIM_FAULT"] = "cluster"
    on_shim("run", "-m", tiny_model, *HELLO).fails(3, "wgmma-", "--isa cuda-mma does without")
    result = on_shim("run", "-m", tiny_model, "--isa", "cuda-mma", "--json", *HELLO).ok()
    assert "wgmma" not in result.stderr and result.json()["audit"]["arithmetic"] == "hopper-1"
    replayed = verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()["results"][0]
    recorded = {change["field"]: change["recorded"] for change in replayed["provenance"]}
    assert recorded["configuration.kernels"] == "cuda-mma"


def test_fast_mode_does_without_wgmma_too(on_shim, tiny_model):
    flags = ["--isa", "cuda-mma", "--mode", "fast", *SMALL_CACHE]
    on_shim.env["VERBATIM_SHIM_FAULT"] = "cluster"
    on_shim.answers(tiny_model, [{"prompt": prompt(140), "max_tokens": 1}], *flags)


def test_isa_and_device_must_agree(on_shim, tiny_model):
    run = ["run", "-m", tiny_model, *HELLO]
    on_shim(*run, "--isa", "cuda-mma", "--device", "cpu").fails(2, "picks GPU kernels")
    on_shim(*run, "--isa", "reference", "--device", "cuda").fails(2, "picks CPU kernels")
    on_shim(*run, "--isa", "mma", "--device", "cuda").fails(2, "unknown", "cuda-mma")
    on_shim(*run, "--isa", "cuda-mma", env={"VERBATIM_SHIM_FAULT": "no-gpu"}).fails(3, "no GPU")


@pytest.mark.parametrize("lack", ["no-driver", "no-gpu"])
def test_with_no_gpu_auto_takes_the_cpu_and_cuda_is_refused(on_shim, tiny_model, lack):
    on_shim.env["VERBATIM_SHIM_FAULT"] = lack
    answer = on_shim("run", "-m", tiny_model, "--json", *HELLO).ok().json()
    assert answer["audit"]["arithmetic"] == "portable-1"
    on_shim("run", "-m", tiny_model, "--device", "cuda", *HELLO).fails(3, "NVIDIA driver")


def test_a_cache_too_large_for_the_gpu_gets_a_clear_message(on_shim, tiny_model):
    result = on_shim("run", "-m", tiny_model, "--kv-tokens", 4_000_000, "Hello")
    result.fails(3, "not enough GPU memory for the KV cache", "MiB free")
