"""The whole program on the SIMT shim: its receipts and the CPU's replay on each other."""

import json
import struct

import pytest

from tests.app.server.harness import Server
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
    ("qwen3_5_moe", 90, "hopper-1"),
    ("gpt_oss", 90, "hopper-1"),
    ("gemma4_moe", 80, "portable-1"),
]
if SOAKING:
    CASES += [("qwen2", 90, "hopper-1"), ("llama3", 86, "ampere-1"), ("llama2", 80, "portable-1")]
    CASES += [
        ("qwen3_5", 90, "hopper-1"),
        ("mixtral", 80, "ampere-1"),
        ("qwen3_5_moe", 80, "ampere-1"),
        ("qwen3_moe", 90, "hopper-1"),
        ("gemma3", 80, "ampere-1"),
        ("gemma4", 86, "ampere-1"),
        ("gemma4", 90, "portable-1"),
        ("gemma4_moe", 90, "hopper-1"),
        ("gpt_oss", 80, "portable-1"),
        ("ministral3", 90, "hopper-1"),
    ]


def full_but_the_first(cases):
    return [cases[0], *(pytest.param(*case, marks=pytest.mark.full) for case in cases[1:])]


@pytest.mark.parametrize(("family", "gpu", "arithmetic"), full_but_the_first(CASES))
def test_gpu_and_cpu_give_one_answer_and_replay_each_other(
    verbatim, on_shim, tiny_models, tmp_path, family, gpu, arithmetic
):
    model, stats = tiny_models(family), tmp_path / "stats.json"
    on_shim.env["VERBATIM_SHIM_GPU"] = gpu
    chunked = ["--prefill-chunk", 75, "--stats", stats, *SMALL_CACHE]
    chunked += ["--arithmetic", arithmetic] * (arithmetic == "portable-1")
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


TEXTS = ["a", "the quick fox " * 12, "one more time"]
POOLED = [("xlm_roberta", 90, "hopper-1"), ("qwen3_embedding", 80, "ampere-1")]
if SOAKING:
    POOLED += [("bert", 90, "portable-1"), ("bert_masked", 80, "portable-1")]
    POOLED += [("bert_reranker", 80, "ampere-1"), ("roberta_reranker", 90, "hopper-1")]
    POOLED += [("mistral_embedding", 90, "hopper-1"), ("qwen3_reranker", 90, "portable-1")]


@pytest.mark.parametrize(("family", "gpu", "arithmetic"), POOLED)
def test_gpu_and_cpu_give_the_same_vectors_and_scores(
    verbatim, on_shim, tiny_models, family, gpu, arithmetic
):
    on_shim.env["VERBATIM_SHIM_GPU"] = gpu
    ranks = family.endswith("reranker")
    body = {"query": "the fox", "documents": TEXTS} if ranks else {"input": TEXTS}
    flags = ["--arithmetic", arithmetic, *SMALL_CACHE]
    (from_gpu,) = on_shim.answers(tiny_models(family), [body], "--device", "cuda", *flags)
    assert verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()["matched"] == 1
    (from_cpu,) = verbatim.answers(tiny_models(family), [body], "--device", "cpu", *flags)
    key = "results" if ranks else "data"
    assert from_gpu[key] == from_cpu[key] and len(from_gpu[key]) == len(TEXTS)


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
        ("mma", 1, "tensor-core step differs"),
        ("ldmatrix", 1, "mma-32x8-w2x1-d4-s4 differs"),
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
    assert "not used" not in result.stderr
    assert statuses(verbatim) == ["completed"]


def test_a_gpu_that_crashes_in_a_step_fails_the_request(verbatim, on_shim, tiny_model):
    flags = ["--speculate", 0, *HELLO]
    result = on_shim("run", "-m", tiny_model, *flags, env={"VERBATIM_SHIM_FAULT": "graph"})
    result.fails(3, "illegal memory access")
    assert statuses(verbatim) == ["failed"]


def test_a_server_whose_gpu_has_crashed_is_not_healthy(on_shim, tiny_model):
    on_shim.env["VERBATIM_SHIM_FAULT"] = "graph"
    with Server(on_shim, tiny_model, "--speculate", 0, *SMALL_CACHE) as server:
        assert server("/health").status == 200
        for _ in range(2):  # it does not recover
            failed = server.complete({"prompt": "Hello", "max_tokens": 8, "ignore_eos": True})
            assert "illegal memory access" in failed.error(503)["message"]
            assert "restart" in server("/health").error(503, "device_failed")["message"]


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


def first_lines_of_self_test(on_shim, fault, count, *flags):
    """The tensor-core step comes first, and the rest is slow."""
    command = ["selftest", "--arithmetic", "hopper-1", *flags]
    with on_shim.start(*command, env={"VERBATIM_SHIM_FAULT": fault}) as process:
        lines = [process.stdout.readline().decode() for _ in range(count)]
        process.kill()
    return lines


def test_the_sign_of_an_underflow_refuses_no_gpu(verbatim, on_shim, tiny_model):
    result = on_shim("run", "-m", tiny_model, *HELLO, env={"VERBATIM_SHIM_FAULT": "signed"})
    assert "self-test" not in result.ok().stderr
    verbatim("replay", "--all", "--device", "cpu").ok()
    _, step, rule = first_lines_of_self_test(on_shim, "signed", 3)
    assert "matches the reference" in step and "156 zeros have the other sign" in step
    assert "the underflow rule: signed" in rule


def test_the_self_test_gives_operands_from_which_the_difference_can_be_computed(on_shim):
    _, *lines = first_lines_of_self_test(on_shim, "lost", 5, "--json")
    step, *others = (json.loads(line.removeprefix(", ")) for line in lines)
    assert not step["matched"] and all(kernel["matched"] for kernel in others)
    assert [corner["device"] for corner in step["corners"]] == ["positive", "stored", "lost"]

    def values(words):
        return [struct.unpack(">f", bytes.fromhex(w.ljust(8, "0")))[0] for w in words.split()]

    a, b, (c,) = (values(step["first"]["operands"][name]) for name in "abc")
    exact = c + sum(x * y for x, y in zip(a, b, strict=True))
    assert values(step["first"]["want"]) == [pytest.approx(exact)]
    assert values(step["first"]["got"]) == [pytest.approx(exact - 64)]


@pytest.mark.full
def test_the_self_test_outlives_a_kernel_that_never_ends(on_shim):
    flags = [
        "--arithmetic",
        "hopper-1",
        "--json",
        "--patience",
        0.1,
    ]  # which cuts sound kernels short too
    report = on_shim("selftest", *flags, env={"VERBATIM_SHIM_FAULT": "hang"}).fails(1).json()
    hung = [kernel for kernel in report["kernels"] if kernel["kernel"].startswith("wgmma")]
    assert hung and all(
        k["stalled"] and k["failure"] == "it had not ended after 0.1 s" for k in hung
    )
    assert not report["ok"] and report["kernels"][-1]["kernel"] == "adapt"


def test_bench_runs_on_a_gpu_that_may_sign_nothing_and_says_so(on_shim):
    flags = ["--shape", "tiny", "--workload", "1x8+2", "--repeats", 1, "--json", *SMALL_CACHE]
    result = on_shim("bench", *flags, env={"VERBATIM_SHIM_FAULT": "lost"}).ok()
    assert (
        "self-test failed" in result.stderr
        and not result.json()["workloads"][0]["self_test_passed"]
    )


def test_drafts_and_the_end_of_a_long_prompt_take_decode_attention(
    verbatim, on_shim, tiny_model, tmp_path
):
    body = {"prompt": prompt(260) + [7] * 10, "max_tokens": 12, "logit_bias": {"7": 100}, "seed": 1}
    stats, times = tmp_path / "stats.json", tmp_path / "times.jsonl"
    flags = ["--prefill-chunk", 256, "--stats", stats, *SMALL_CACHE]
    on_shim.answers(tiny_model, [body], *flags, env={"VERBATIM_CUDA_TIMES": times})
    assert json.loads(stats.read_text())["accepted_drafts"] >= 8
    first, *later = ({k[0] for k in json.loads(line)} for line in times.read_text().splitlines())
    assert "prefill attention" in first and len(later) >= 2
    assert all("decode attention" in step and "prefill attention" not in step for step in later)
    assert verbatim("replay", "--all", "--device", "cpu", "--json").ok().json()["matched"] == 1


def test_an_unknown_feature_to_do_without_is_refused(on_shim):
    on_shim("selftest", env={"VERBATIM_CUDA_WITHOUT": "graphs,pdl"}).fails(2, '"pdl"', "overlap")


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
