"""Writes the bundle: programs, the libraries that they load, tiny models, these scripts,
and what `rebuild` needs."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check.answers import MORE_FAMILIES
from gpu_check.recipe import add_recipe

TOOLS = Path(__file__).resolve().parent.parent
MOST_BYTES = 48 << 20
CUDA_TESTS = "tests/kernels_invariant/cuda"
# Each program's build target for a GPU, and for the shim.
PROGRAMS = {
    "verbatim": ("verbatim", f"{CUDA_TESTS}/verbatim-shim"),
    "invariance": ("tests/engine_schedule_invariance", f"{CUDA_TESTS}/invariance-shim"),
    "sweep": (f"{CUDA_TESTS}/sweep", f"{CUDA_TESTS}/sweep-shim"),
    "real-size": (f"{CUDA_TESTS}/real_size", f"{CUDA_TESTS}/real_size-shim"),
}
# Head sizes 64 and 128, with biases, a window and q/k norms between them; f16 weights; encoders.
MODELS = ["qwen2", "qwen3", "llama2", "bert", "bert_reranker", *MORE_FAMILIES]
# These go apart, for a host whose own C library is too old. The driver needs the last three.
C_LIBRARY = r"ld-linux.*|lib(c|m|resolv)\.so\.\d+"
DRIVER_NEEDS = ["libdl.so.2", "libpthread.so.0", "librt.so.1"]


def add_libraries(program: Path, into: Path) -> None:
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    for path in map(Path, re.findall(r"(/\S+) \(0x", listing)):
        shutil.copy(path, into / ("libc" if re.fullmatch(C_LIBRARY, path.name) else "lib"))
        if path.name == "libc.so.6":
            for name in DRIVER_NEEDS:
                shutil.copy(path.parent / name, into / "libc")


def add_models(into: Path) -> None:
    from tiny_models import write_model  # not above, since a bundle has neither it nor numpy

    for family in MODELS:
        write_model(into / family, family, 0)


def assemble(into: Path, build: Path, targets: dict[str, str], shim: bool) -> None:
    for folder in ["bin", "lib", "libc", "models"]:
        (into / folder).mkdir(parents=True)
    for name, target in targets.items():
        subprocess.run(["strip", "-o", into / "bin" / name, build / target], check=True)
        add_libraries(build / target, into)
    add_models(into / "models")
    shutil.copy(TOOLS / "gpu-check", into)
    shutil.copytree(
        TOOLS / "gpu_check", into / "gpu_check", ignore=shutil.ignore_patterns("__pycache__")
    )
    recipe = add_recipe(into, build.resolve(), targets, shim)
    (into / "bundle.json").write_text(json.dumps({"shim": shim} | recipe) + "\n")


def pack(bundle: Path, build: Path, shim: bool) -> int:
    targets = {name: choices[shim] for name, choices in PROGRAMS.items()}
    if subprocess.run(["ninja", "-C", build, *targets.values()], check=False).returncode:
        needs = "-Dtests=true" + ("" if shim else " -Dcuda=enabled")
        print(f"cannot build the programs; is {build} configured with {needs}?", file=sys.stderr)
        return 3
    with tempfile.TemporaryDirectory() as scratch:
        assemble(Path(scratch) / "gpu-check", build, targets, shim)
        subprocess.run(["tar", "-caf", bundle.resolve(), "-C", scratch, "gpu-check"], check=True)
    size = bundle.stat().st_size
    print(f"{bundle}: {size / 2**20:.1f} MiB")
    if size >= MOST_BYTES and not shim:
        print("that is 48 MiB or more; name a .tar.xz, or lower -Dgpu_archs", file=sys.stderr)
        return 1
    return 0
