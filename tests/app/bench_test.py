"""`bench` and `selftest`: what they report and refuse. No test depends on a timing."""

import pytest

CPU = ["--device", "cpu", "--threads", 1]
UNMEASURED = ["--isa", "reference"]  # which spends no time on measuring the machine


def test_bench_gives_each_workload_as_a_share_of_the_limits_beside_it(verbatim):
    flags = ["--shape", "tiny", "--workload", "3x40+4", "--repeats", 1, "--json", *CPU]
    (row,) = verbatim("bench", *flags).ok().json()["workloads"]
    # Two layers of 128 x (2 x 128 + 2 x 64 + 3 x 256), a head of 128 x 512, and 42 keys a layer.
    weights, keys = 2 * 128 * 1152 + 128 * 512, 2 * 42
    fmas, reads = weights + 2 * 128 * keys, 2 * weights / 3 + 4 * 64 * keys
    rate = row["tokens_per_s"]
    assert row["name"] == "3x40+4"
    assert row["share_of_fma_peak"] == pytest.approx(rate * fmas / row["fmas_per_s"])
    assert row["share_of_bandwidth"] == pytest.approx(rate * reads / row["read_bytes_per_s"])


@pytest.mark.parametrize(
    ("weights", "words", "bytes_a_weight"),
    [
        ("bf16", "bf16", 2),
        ("fp8", "fp8 in blocks of 128", 1 + 4 / (128 * 16)),
        ("int8", "int8 in groups of 32", 1 + 2 / 32),
        ("int4", "int4 in groups of 32", 0.5 + 2 / 32),
    ],
)
def test_bench_names_the_weights_and_counts_their_bytes(verbatim, weights, words, bytes_a_weight):
    flags = ["--shape", "tiny", "--weights", weights, "--workload", "1x2", "--repeats", 1, *CPU]
    flags += UNMEASURED
    assert f"weights: {words};" in verbatim("bench", *flags).ok().stdout
    report = verbatim("bench", *flags, "--json").ok().json()
    matrices = 2 * 128 * 1152 * bytes_a_weight + 128 * 512 * 2
    assert (report["weights"], report["weight_bytes_per_step"]) == (words, matrices)


def test_a_cut_shape_keeps_the_heads_share_of_the_weights(verbatim):
    flags = ["--shape", "tiny", "--layers", 1, "--workload", "1x2", "--repeats", 1, "--json", *CPU]
    report = verbatim("bench", *flags, *UNMEASURED).ok().json()
    assert report["weight_bytes_per_step"] == 2 * (128 * 1152 + 128 * 256)


@pytest.mark.full
def test_a_models_bytes_are_those_of_its_own_type(verbatim, tiny_models):
    flags = ["--workload", "1x2", "--repeats", 1, "--arithmetic", "portable-1", "--json", *CPU]
    report = verbatim("bench", "-m", tiny_models("llama_biased"), *flags).ok().json()
    # Two layers of 72 x (2 x 72 + 2 x 24 + 3 x 530), and the head. No step reads all the embedding.
    assert report["weight_bytes_per_step"] == 4 * (2 * 72 * 1782 + 72 * 500)
    assert report["weights"] == "f32"
    (row,) = report["workloads"]
    reads = row["share_of_bandwidth"] * row["read_bytes_per_s"] / row["tokens_per_s"]
    assert reads == pytest.approx(report["weight_bytes_per_step"] / 2)


@pytest.mark.full
def test_a_prefill_is_credited_only_with_the_work_that_it_needs(verbatim):
    flags = ["--shape", "tiny", "--workload", "1x40", "--repeats", 1, "--json", *CPU]
    (row,) = verbatim("bench", *flags).ok().json()["workloads"]
    # Every row: a layer with 20 keys, and the last layer's q, k and v. One row: the rest.
    fmas = 128 * (1152 + 2 * 20 + 256) + 128 * (896 + 512) / 40
    assert row["share_of_fma_peak"] == pytest.approx(row["tokens_per_s"] * fmas / row["fmas_per_s"])


@pytest.mark.full
def test_a_sliding_window_is_credited_only_with_the_keys_in_it(verbatim, tiny_models):
    work = []
    for window in (None, 100):
        model = tiny_models("mistral", sliding_window=window)
        flags = ["-m", model, "--workload", "1x200", "--repeats", 1, "--json", *CPU]
        (row,) = verbatim("bench", *flags).ok().json()["workloads"]
        work.append(row["share_of_fma_peak"] * row["fmas_per_s"] / row["tokens_per_s"])
    # The first 100 rows see 50 keys on average and the rest see 100: 75, in place of 100.
    # That counts in one layer, whose queries have 192 values.
    assert work[0] - work[1] == pytest.approx(2 * 192 * 25, rel=1e-3)


def test_only_a_workload_that_asks_for_drafts_makes_them(verbatim):
    workloads = [f"--workload=2x20+36{more}" for more in ("", ",top-p", ",drafts", ",drafts,top-p")]
    flags = ["--shape", "tiny", "--repeats", 1, "--json", *CPU, *UNMEASURED]
    report = verbatim("bench", *flags, *workloads).ok().json()
    shares = [row["share_of_drafts"] for row in report["workloads"]]
    assert shares[:2] == [0, 0] and min(shares[2:]) > 0.8


@pytest.mark.full
def test_workloads_with_adapters_run_beside_those_without(verbatim):
    names = ["6x40+4,adapters", "2x40,adapters", "6x40+4"]
    flags = [f"--workload={name}" for name in names] + ["--repeats", 1]
    report = verbatim("bench", "--shape", "tiny", *flags, "--json", *CPU).ok().json()
    assert [row["name"] for row in report["workloads"] if row["self_test_passed"]] == names


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--workload", "4x8+2,top-k"], '",top-p"'),
        (["--workload", "4x8,drafts"], "SEQUENCESxPROMPT"),
        (["--workload", "4x"], "SEQUENCESxPROMPT"),
        (["--workload", "4x8+"], "SEQUENCESxPROMPT"),
        (["--shape", "tiny", "--workload", "2048x4000000"], "workload 2048x4000000"),
        (["--weights", "int3"], "bf16, fp8, int8, int4 or mxfp4"),
        (["-m", "any", "--weights", "int4"], "--weights is for --shape"),
        (["-m", "any", "--layers", "1"], "--layers is for --shape"),
        (["--shape", "tiny", "--layers", "3"], "has only 2"),
        (["--shape", "huge"], "qwen2.5-7b"),
        (["--shape", "tiny", "--isa", "mmx"], "unknown instruction set"),
        (["--shape", "tiny", "--arithmetic", "x"], "portable-1, hopper-1, ampere-1"),
    ],
)
def test_bench_names_what_it_cannot_take(verbatim, flags, words):
    verbatim("bench", *flags, *CPU).fails(2, words)


@pytest.mark.full
def test_selftest_compares_every_kernel(verbatim):
    report = verbatim("selftest", "--arithmetic", "portable-1", "--json", *CPU).ok().json()
    assert report["ok"] and all(k["matched"] and k["cases"] for k in report["kernels"])
    assert {k["weights"] for k in report["kernels"]} == {"BF16", "F16", "F32"}
    assert {"matmul", "norm", "sample"} <= {k["kernel"] for k in report["kernels"]}


def test_a_model_that_pools_is_refused_by_name(verbatim, tiny_models):
    verbatim("bench", "-m", tiny_models("bert"), *CPU).fails(2, "embeds or reranks")
