"""tools/gpu-check, with the programs that run on the SIMT shim."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from tests.harness import ROOT, SOAKING, Verbatim
from tests.limits.harness import SLOW

pytestmark = pytest.mark.full

# The invariance suite takes minutes on the shim.
STEPS = ["selftest", "sweep", "real-size", "bench", "replay", "times", "ab"]
STEPS += ["invariance"] * SOAKING
LIBRARY_HEADERS = ["check.h", "jansson.h", "sodium.h", "sqlite3.h", "xxhash.h"]


def unpacked(archive, build_dir, *flags):
    python = Verbatim(archive.parent, sys.executable)
    python(ROOT / "tools/gpu-check", "pack", archive, "--build", build_dir, *flags).ok()
    subprocess.run(["tar", "xf", archive], cwd=archive.parent, check=True)
    return archive.parent / "gpu-check"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, build_dir, shim_program):
    return unpacked(tmp_path_factory.mktemp("bundle") / "bundle.tar", build_dir, "--shim")


def only(steps):
    return [word for step in steps for word in ("--only", step)]


@pytest.fixture
def gpu_check(bundle, tmp_path):
    def run(*steps, **env):
        python = Verbatim(tmp_path, sys.executable)
        return python(
            bundle / "gpu-check", "run", "--logs", tmp_path / "out", *only(steps), env=env
        )

    return run


def rows_of(table):
    """Each check's results and details, by its name less what it was run without."""
    rows = {}
    for check, result, detail in re.findall(r"^(\S.*?)  +(\w+)  +(.*)", table, re.M):
        rows.setdefault(re.sub(r" \(without .*\)", "", check), []).append((result, detail))
    return rows


def ending(rows, result):
    return {check for check, attempts in rows.items() if attempts[-1][0] == result}


def logs_in(folder):
    assert [path.name for path in folder.iterdir()] == ["gpu-check-logs.tar.xz"]
    with tarfile.open(folder / "gpu-check-logs.tar.xz") as archive:
        files = filter(tarfile.TarInfo.isfile, archive)
        return {os.path.basename(f.name): archive.extractfile(f).read().decode() for f in files}


def in_isolation(folder, *command, **options):
    """Runs a bundle's script with the checkout hidden, where this user may hide it."""
    python = shutil.which("python3", path="/usr/bin")
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]
    if not python or subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("the checkout cannot be hidden here")
    return Verbatim(folder, hide[0])(*hide[1:], python, *command, cwd=folder, **options)


def test_a_sound_device_passes_with_the_checkout_out_of_reach(bundle, tmp_path, build_dir):
    run = [bundle / "gpu-check", "run", "--logs", "out", *only([*STEPS, "quantised"])]
    table = in_isolation(tmp_path, *run).ok().stdout
    assert re.search(r"A/B, invariant +pass +4 answers; distinct texts: 1, fingerprints: 1", table)
    assert "0 failed and 0 blocked" in table and "not on a GPU" in table
    assert "tokens/s" not in table and "(without" not in table
    assert_complete(rows_of(table))
    assert re.search(r"real size: int4, batch 1 and 4 +pass +16 rows agree", table)
    assert len(re.findall(r"bench tiny \S+, (int4|fp8) +ran", table)) == 4

    logs = logs_in(tmp_path / "out")
    assert logs["table.txt"] == table
    decode, prefill = logs["kernel-times.txt"].split("One step of ")[1:]
    assert "decode attention" in decode and "prefill attention" not in decode
    assert "prefill attention" in prefill and "decode attention" not in prefill

    recorded = tmp_path / "recordings/shim.txt"
    recorded.parent.mkdir()
    reader = Verbatim(tmp_path, build_dir / "tests/kernels_invariant_tensor_step")
    recorded.write_text(logs["tensor-core-steps.txt"])
    reader(env={"VERBATIM_RECORDINGS": recorded.parent}).ok()
    recorded.write_text(logs["tensor-core-steps.txt"].replace("hopper-1", "ampere-1"))
    assert "shim.txt, case" in reader(env={"VERBATIM_RECORDINGS": recorded.parent}).fails(1).stdout


@pytest.mark.parametrize("step", ["experts"] + ["deltanet", "gemma", "gpt-oss"] * SOAKING)
def test_other_shapes_agree_in_every_way_and_their_kernels_are_timed(gpu_check, tmp_path, step):
    rows = rows_of(gpu_check(step).ok().stdout)
    ways = {check.partition(", ")[2] for check in ending(rows, "pass")}
    assert ways == {
        "one kernel at a time",
        "batch 1 and 4",
        "chunks and drafts",
        "replay on the CPU",
    }
    alone, widest, prefill = logs_in(tmp_path / "out")["kernel-times.txt"].split("One step of ")[1:]
    assert "norm, 1 blocks" in alone and "norm, 4 blocks" in widest
    if step in ("experts", "deltanet"):
        assert "recurrence, 4 blocks" in alone and "recurrence, 16 blocks" in widest
    assert "prefill attention" in prefill and "prefill attention" not in widest


@SLOW
def test_receipts_of_more_families_cross_both_ways_under_both_profiles(gpu_check):
    table = gpu_check("families").ok().stdout
    assert len(re.findall(r"more families +pass +10 of 10 receipts match", table)) == 4


def assert_complete(rows):
    for pattern, count in {
        r"portable-1 \w+: .*": 91,
        r"hopper-1 BF16: (?!.*mma|codes).*": 36,
        r"hopper-1 BF16: codes-.*": 5,
        r"hopper-1 BF16: mma-.*": 8,
        r"hopper-1 BF16: wgmma-.*": 7,
        r"hopper-1: the \w+ rule": 3,
        r"sweep: mma-.*": 8,
        r"sweep: codes-.*": 5,
        r"matmuls in (bf16|int4|fp8), .*": 3,
        r"real size: (?!int4).*": 6,
        r"bench .*, (invariant|fast)": 8,
        r"replay .* on .*, portable-1": 2,
        r"kernel times, .*": 2,
    }.items():
        assert sum(bool(re.fullmatch(pattern, check)) for check in rows) == count, pattern


@SLOW
def test_another_corner_rule_is_named_and_blocks_only_what_signs_under_it(gpu_check):
    rows = rows_of(gpu_check(*STEPS, VERBATIM_SHIM_FAULT="lost").fails(1).stdout)
    assert_complete(rows)
    assert ending(rows, "FAIL") == {"hopper-1 BF16: tensor-core step", "hopper-1: the carry rule"}
    assert rows["hopper-1: the carry rule"] == [
        ("FAIL", "lost, by 1024 steps; in hopper-1 it is kept")
    ]
    own = "the GPU's own profile"
    soaked = [f"invariance, {kind}{own}" for kind in ("", "recurrent, ", "sliding, ")] * SOAKING
    blocked = {f"replay, {own}", "quick A/B", *soaked}
    assert ending(rows, "BLOCKED") == blocked


@SLOW
@pytest.mark.parametrize(("fault", "words"), [("crash", "crashed: "), ("stall", "stalled: wgmma")])
def test_a_wgmma_crash_or_stall_is_named_and_the_rest_runs_without(gpu_check, fault, words):
    table = gpu_check(*STEPS, VERBATIM_SHIM_FAULT=fault).fails(1).stdout
    rows = rows_of(table)
    assert_complete(rows)
    assert ending(rows, "FAIL") == {check for check in rows if "wgmma-" in check}
    assert all(rows[check][0][1].startswith(words) for check in ending(rows, "FAIL"))
    assert re.search(r"replay cuda on cpu, hopper-1 \(without wgmma\) +pass", table)


@SLOW
def test_a_crash_of_clusters_costs_only_the_variants_that_form_them(gpu_check):
    table = gpu_check("selftest", "sweep", "bench", VERBATIM_SHIM_FAULT="cluster").fails(1).stdout
    assert re.search(r"sweep: wgmma-128x256-s4-c1 \(without clusters\) +pass +5 whole", table)
    assert re.search(r"bench tiny 2x70, invariant \(without clusters\) +ran +[^;]*$", table, re.M)


def test_a_timing_says_when_it_had_no_wgmma_or_a_failed_self_test(gpu_check):
    table = gpu_check("bench", VERBATIM_SHIM_FAULT="wgmma").ok().stdout
    assert re.search(r"bench tiny 2x70, invariant .*; no wgmma kernel ran", table)
    table = gpu_check("bench", VERBATIM_SHIM_FAULT="lost").ok().stdout
    assert re.search(r"bench tiny 2x70, invariant .*; the self-test had failed", table)


@SLOW
def test_a_sweep_that_crashes_while_timing_passes_no_variant(gpu_check):
    table = gpu_check("sweep", VERBATIM_SHIM_FAULT="graph").fails(1).stdout
    first = table.partition("(without")[0]
    assert re.search(r"sweep: mma-\S+ +FAIL +on qkv, 9 rows: crashed", first)
    assert " BLOCKED " in first and " pass " not in first


@pytest.mark.parametrize(
    ("scripts", "tries", "kept"),
    [
        (["sleep 9", "true"], ["", ""], ""),
        (["sleep 9", "sleep 9", "true"], ["", "", "wgmma"], "wgmma"),
        (["while :; do echo; sleep 0.01; done"], [""], ""),
    ],
)
def test_running_out_of_time_costs_wgmma_only_after_two_silences(
    bundle, tmp_path, monkeypatch, scripts, tries, kept
):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from gpu_check import host, rows, run

    machine, seen = host.Host(bundle, tmp_path, tmp_path), []

    def check(machine):
        seen.append(",".join(machine.without))
        yield rows.verdict("it", machine.run("it", ["sh", "-c", scripts[len(seen) - 1]], 0.1))

    list(run.with_retries(machine, check, 600))
    assert (seen, ",".join(machine.without)) == (tries, kept)


@SLOW
def test_one_wrong_element_in_a_large_matrix_is_found_by_the_sweep_and_at_real_size(gpu_check):
    table = gpu_check(*STEPS, VERBATIM_SHIM_FAULT="long-wgmma").fails(1).stdout
    rows = rows_of(table)
    assert_complete(rows)
    assert ending(rows, "FAIL") == {check for check in rows if "sweep: wgmma-" in check}
    ((_, detail),) = rows["sweep: wgmma-128x256-s4-c2"]
    assert re.match(r"on down, 9 rows: .* 1 of 576 values, first at row 0, output 0: \w{8}", detail)
    assert re.search(r"wgmma and mma.sync +FAIL +\d+ of 32 rows differ, first answer", table)
    assert re.search(r"replay on the CPU \(without wgmma\) +pass", table)
    assert re.search(r"bench tiny 2x70, fast +ran", table)  # a mismatch does not cost the timings


@SLOW
def test_a_crash_that_only_a_large_matrix_shows_is_pinned_on_its_kernel(gpu_check):
    table = gpu_check("real-size", "times", VERBATIM_SHIM_FAULT="long-crash").fails(1).stdout
    assert re.search(r"real size +FAIL +the kernel that crashes is wgmma-\d+x\d+", table)
    assert re.search(r"kernel times, decode, \S+ \(without wgmma\) +ran", table)
    table = gpu_check("sweep", VERBATIM_SHIM_FAULT="long-crash").fails(1).stdout
    assert len(re.findall(r"sweep: wgmma-\S+ +FAIL +on down, 9 rows: crashed", table)) == 3
    assert re.search(r"sweep: mma-128x256\S+ \(without wgmma\) +pass +5 whole", table)


@pytest.mark.parametrize("fault", ["graph", pytest.param("overlap", marks=SLOW)])
def test_it_does_without_graphs_and_overlap_next_and_then_keeps_wgmma(gpu_check, fault):
    table = gpu_check("bench", VERBATIM_SHIM_FAULT=fault).fails(1).stdout
    assert re.search(r"bench, invariant \(without wgmma\) +FAIL .*illegal memory access", table)
    assert "with one kernel at a time, and no graphs, it does not crash" in table
    assert len(re.findall(r"\(without graphs, overlap\) +ran", table)) == 8


def test_rows_come_as_they_finish_and_a_run_that_is_stopped_leaves_its_logs(bundle, tmp_path):
    python = Verbatim(tmp_path, sys.executable)
    flags = ["--logs", tmp_path / "out", *only(["bench", "selftest"])]
    fault = {"VERBATIM_SHIM_FAULT": "graph"}
    with python.start(bundle / "gpu-check", "run", *flags, env=fault) as process:
        first = process.stdout.readline().decode()
        process.terminate()
        assert process.wait() == 143
    logs = logs_in(tmp_path / "out")
    assert first.startswith("bench, invariant") and logs["table.txt"].startswith(first)
    assert "illegal memory access" in logs["bench.log"]


def test_a_host_with_no_gpu_fails_each_check_once_and_says_why(gpu_check):
    result = gpu_check(*STEPS[:7], VERBATIM_SHIM_FAULT="no-gpu").fails(1)
    assert len(re.findall(r"FAIL .*sees no GPU", result.stdout)) == 10
    assert "(without" not in result.stdout


@pytest.mark.parametrize(
    ("says", "status", "row"),
    [
        ("ERROR SUMMARY: 2 errors", 1, "FAIL +ERROR SUMMARY: 2 errors"),
        ("Error: Device not supported", 0, "skipped +it does not support"),
    ],
)
def test_the_sanitizers_findings_reach_the_table(gpu_check, tmp_path, says, status, row):
    mock = tmp_path / "compute-sanitizer"
    mock.write_text(f"#!/bin/sh\necho '{says}'\nexit 9\n")
    mock.chmod(0o755)
    result = gpu_check("sanitizer", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert result.status == status and re.search(row, result.stdout)


def add_tile(bundle):
    source = bundle / "src/kernels_invariant/cuda/matmul.cu"
    line = "    MMA(.weights = 32, .tokens = 8, .warps = {2, 1}, .depth = 4, .stages = 4),\n"
    added = "    MMA(.weights = 16, .tokens = 16, .warps = {1, 1}, .depth = 2, .stages = 5),\n"
    source.write_text(source.read_text().replace(line, line + added))
    return "mma-16x16-w1x1-d2-s5"


@pytest.fixture
def rebuild(tmp_path):
    """As on a host that has none of the libraries' headers."""
    for name in LIBRARY_HEADERS:
        (tmp_path / name).write_text("#error not on this host\n")
    return lambda bundle, *flags: in_isolation(
        tmp_path, bundle / "gpu-check", "rebuild", *flags, env={"CPATH": tmp_path}
    )


@SLOW
def test_the_gpus_bundle_relinks_after_a_change_to_a_kernel(tmp_path, build_dir, rebuild):
    if not list(build_dir.glob("kernels_invariant/cuda/*.o")):
        pytest.skip("this build has no CUDA kernels")
    bundle = unpacked(tmp_path / "bundle.tar.xz", build_dir)
    assert (tmp_path / "bundle.tar.xz").stat().st_size < 48 << 20
    assert rebuild(bundle).ok().stdout.startswith("0 files compiled")
    tile = add_tile(bundle)
    choice = bundle / "src/kernels_invariant/cuda/matmul_choice.c"
    sound = choice.read_text()
    choice.write_text(sound + "mistake\n")
    rebuild(bundle).fails(3, "matmul_choice.c", "mistake")
    choice.write_text(sound)
    for unit in json.loads((bundle / "bundle.json").read_text())["units"].values():
        if unit["sources"][0].endswith(".c"):
            with (bundle / "src" / unit["sources"][0]).open("a") as file:
                file.write("\n")
    assert ".cu\n" not in rebuild(bundle).ok().stdout  # which the failed run had compiled
    assert all(tile.encode() in program.read_bytes() for program in (bundle / "bin").iterdir())
    relinked = Verbatim(tmp_path, bundle / "bin/verbatim")
    relinked("selftest", "--device", "cpu", "--arithmetic", "portable-1").ok()

    with (bundle / "src/kernels_invariant/table.h").open("a") as file:
        file.write("\n")
    rebuild(bundle).fails(3, "kernels_invariant/table.h changed", "pack a new bundle")


def test_a_tile_that_is_added_on_the_host_is_checked_by_the_next_run(bundle, tmp_path, rebuild):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    tile = add_tile(copy)
    checkout = shutil.move(copy / "src", tmp_path / "checkout")
    (checkout / "engine/schedule").mkdir(parents=True, exist_ok=True)
    (checkout / "engine/schedule/plan.c").write_text("another\n")
    rebuild(copy, "--source", checkout).fails(3, "plan.c changed", "pack a new bundle")
    (checkout / "engine/schedule/plan.c").unlink()
    with (checkout / "kernels_invariant/profile.c").open("a") as file:
        file.write("\n")
    assert "2 files compiled" in rebuild(copy, "--source", checkout).ok().stdout
    table = in_isolation(tmp_path, copy / "gpu-check", "run", "--only", "sweep").ok().stdout
    assert re.search(rf"sweep: {tile} +pass +5 whole outputs agree", table)


@SLOW
@pytest.mark.parametrize(
    ("cards", "fault", "two", "four"),
    [
        (4, "", "cuda:0,cuda:1", "cuda:0,cuda:1,cuda:2,cuda:3"),
        (2, "", "cuda:0,cuda:1", "cuda:0,cuda:0,cuda:0,cuda:0"),
        (4, "no-nccl", "cuda:0,cuda:0", "cuda:0,cuda:0,cuda:0,cuda:0"),
    ],
)
def test_shares_are_compared_on_whatever_cards_there_are(gpu_check, cards, fault, two, four):
    table = gpu_check("shares", VERBATIM_SHIM_GPUS=cards, VERBATIM_SHIM_FAULT=fault).ok().stdout
    rows = rows_of(table)
    assert ending(rows, "pass") == {"shares: 1 and 2", "shares: 1 and 4"}
    assert rows["shares: 1 and 2"][0][1].endswith(f" on {two}")
    assert rows["shares: 1 and 4"][0][1].endswith(f" on {four}")
    assert ending(rows, "measured") == {"shares: memory of 2", "shares: memory of 4"}
    assert ending(rows, "ran") == {"shares: decode on 2", "shares: decode on 4"}
