"""base/device/nccl_library against the real NCCL, where the CUDA toolkit has it. No GPU is used."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import ROOT, Verbatim

TOOLKIT = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parent.parent
PLACES = [(TOOLKIT / "include", TOOLKIT / "lib64"), (Path("/usr/include"), Path("/usr/lib"))]


def test_our_calls_are_those_of_nccls_header_and_its_library_loads(tmp_path):
    found = [lib for include, lib in PLACES if (include / "nccl.h").exists()]
    if not found or not (TOOLKIT / "include").exists():
        pytest.skip("NCCL is not installed")
    library = next(iter([*found[0].glob("libnccl.so.2"), *found[0].glob("*/libnccl.so.2")]))
    sources = ["tests/base/nccl_check.c", "base/device/nccl_library.c", "base/diag.c"]
    sources += ["base/buf.c", "base/mem.c", "base/utf8.c", "-ldl", "-lutf8proc"]
    build = ["cc", "-D_GNU_SOURCE", "-I.", "-isystem", TOOLKIT / "include", *sources]
    subprocess.run([*build, "-o", tmp_path / "check"], cwd=ROOT, check=True)
    check = Verbatim(tmp_path, tmp_path / "check")

    versions, failure = check(env={"VERBATIM_NCCL": library}).ok().stdout.splitlines()
    loaded, declared = versions.split()
    assert loaded == declared and failure.startswith("NCCL failed here: unhandled system error")
    assert "has no ncclGetVersion" in check(env={"VERBATIM_NCCL": "libm.so.6"}).ok().stdout
    absent = check(env={"VERBATIM_NCCL": tmp_path / "absent.so"}).ok().stdout
    assert "cannot be loaded" in absent and "absent.so" in absent
