"""tools/gpu-check, with the programs that run on the SIMT shim."""

import os
import re
import subprocess
import sys

import pytest

from tests.harness import ROOT, SOAKING, Verbatim


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, build_dir, shim_program):
    folder = tmp_path_factory.mktemp("bundle")
    archive = folder / ("bundle.tar.xz" if SOAKING else "bundle.tar.gz")
    python = Verbatim(folder, sys.executable)
    python(ROOT / "tools/gpu-check", "pack", archive, "--build", build_dir, "--shim").ok()
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder / "gpu-check"


@pytest.fixture
def gpu_check(bundle, tmp_path):
    def run(*steps, **env):
        only = [word for step in steps for word in ("--only", step)]
        python = Verbatim(tmp_path, sys.executable)
        return python(bundle / "gpu-check", "run", "--logs", tmp_path / "logs", *only, env=env)

    return run


def test_a_sound_device_passes_and_the_shim_is_not_called_a_gpu(gpu_check):
    table = gpu_check(*([] if SOAKING else ["ab", "bench", "sweep"])).ok().stdout
    assert re.search(r"A/B, invariant +pass +4 answers; distinct texts: 1, fingerprints: 1", table)
    assert re.search(r"A/B, fast +ran +4 answers", table)
    assert re.search(r"bench tiny \S+, fast +ran", table)
    assert re.search(r"variants and candidates +pass +\d+ match", table)
    assert "0 failed" in table and "not on a GPU" in table
    assert "tokens/s" not in table


def test_one_variant_that_differs_fails_the_check(gpu_check):
    result = gpu_check("selftest" if SOAKING else "sweep", VERBATIM_SHIM_FAULT="wgmma").fails(1)
    assert re.search(r"FAIL +wgmma-128x256", result.stdout)


def test_a_host_with_no_gpu_fails_each_step_and_says_why(gpu_check):
    steps = ["selftest", "replay", "ab", "bench", "sweep"]
    result = gpu_check(*steps, VERBATIM_SHIM_FAULT="no-gpu").fails(1)
    assert len(re.findall(r"FAIL .*sees no GPU", result.stdout)) == len(steps) + 1  # two benches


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
