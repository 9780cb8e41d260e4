"""tools/check-ptx passes this build's kernels, and catches kernels that break each of its rules."""

import shutil
import subprocess

import pytest

from tests.harness import ROOT, Verbatim

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")

BAD_KERNELS = r"""
#include "kernels_invariant/cuda/ptx.cuh"
extern "C" {
__global__ void approximate(float *x) { *x = __expf(*x); }
__global__ void flushing(float *x) { asm("add.rn.ftz.f32 %0, %0, %0;" : "+f"(*x)); }
__global__ void atomic(float *x) { atomicAdd(x, 1.0f); }
__global__ void fusable(float *x) { asm("{ .reg .f32 t; mul.f32 %0, %0, %0; }" : "+f"(*x)); }
__global__ void cached(float *x) { wait_for_previous_kernel(); *x = __ldg(x + 1); }
__global__ void spilling(int *x) {
    int table[64];
    for (int i = 0; i < 64; i++) table[x[i]] = i;
    *x = table[*x];
}
__global__ void serial(float *x, uint64_t a) {
    float d[8][4] = {};
    wgmma_fence();
    for (int i = 0; i < *x; i++) { wgmma(d, a, a); d[0][0] *= x[i]; }
    wgmma_commit();
    wgmma_wait<0>();
    for (int i = 0; i < 32; i++) x[i] = d[i / 4][i % 4];
}
__global__ void __launch_bounds__(384, 1) greedy() {
    if (threadIdx.x < 256) take_registers<248>(); else give_up_registers<40>();
}
__global__ void sound(float *x) { *x = x[1] * x[2] + x[3] / sqrtf(x[4]); }
}
"""


@pytest.fixture
def check_ptx(tmp_path):
    return Verbatim(tmp_path, ROOT / "tools/check-ptx")


def test_the_kernels_of_this_build_pass(check_ptx, build_dir):
    if not list(build_dir.glob("kernels_invariant/cuda/*.o")):
        pytest.skip("this build has no CUDA kernels")
    assert " 0 problems" in check_ptx(build_dir).ok().stdout


@pytest.mark.full
def test_the_machine_code_has_what_the_speed_rests_on(tmp_path, build_dir):
    report = build_dir / "kernels_invariant/cuda/matmul.o.kept/report.txt"
    if not report.exists() or "sm_90a" not in report.read_text():
        pytest.skip("this build has no kernels for sm_90a")
    figures = Verbatim(tmp_path, ROOT / "tools/check-sass")(build_dir).ok().stdout
    assert len(figures.splitlines()) == 21 and "FAIL" not in figures


def test_a_build_with_no_kernels_does_not_pass(check_ptx, tmp_path):
    check_ptx(tmp_path).fails(2, "no compiled kernels")


@pytest.mark.skipif(not NVCC, reason="there is no nvcc")
@pytest.mark.full
def test_each_rule_catches_its_kernel(check_ptx, tmp_path):
    folder = tmp_path / "kernels_invariant/cuda"
    folder.mkdir(parents=True)
    (folder / "bad.cu").write_text(BAD_KERNELS)
    compile_script = ROOT / "kernels_invariant/cuda/compile"
    subprocess.run(
        [compile_script, NVCC, "90a", "bad.cu", "bad.o", f"-I{ROOT}"], cwd=folder, check=True
    )
    result = check_ptx(tmp_path).fails(
        1,
        "approximate on sm_90a: ex2.approx.f32 is approximate",
        "flushing on sm_90a: add.rn.ftz.f32 flushes",
        "atomic on sm_90a: atom.global.add.f32 is a float atomic",
        "fusable on sm_90a: mul.f32 may be contracted",
        "cached on sm_90a: ld.global.nc.f32 reads through",
        "spilling on sm_90a: spills",
        "greedy on sm_90a: setmaxnreg would hang",
        "in function 'serial'",
    )
    assert "sound" not in result.stderr
