"""Fixtures for every test of the program. Helpers that tests import are in harness.py."""

import functools
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests import harness
from tools.tiny_models import write_model


@pytest.fixture(scope="session")
def build_dir():
    """$VERBATIM_BUILD, or build/."""
    return harness.BUILD_DIR


@pytest.fixture(scope="session")
def soaking():
    """Whether tools/soak asked for the full-size form of each test."""
    return harness.SOAKING


@pytest.fixture
def verbatim(tmp_path):
    """The program, with an empty store: `status, stdout, stderr = verbatim("verify")`."""
    return harness.Verbatim(tmp_path)


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """`tiny_models(family, seed=0, **config)` is a model's folder; tools/tiny_models lists the
    families. Tests share these folders, so copy one before changing it."""

    @functools.cache
    def folder(family="default", seed=0, **settings):
        return write_model(tmp_path_factory.mktemp(family), family, seed, **settings)

    return folder


@pytest.fixture(scope="session")
def tiny_model(tiny_models):
    """A two-layer bf16 Llama with 500 tokens, a ChatML template and a context of 4,096."""
    return tiny_models()


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """The folder of SmolLM2-135M-Instruct, downloaded if need be."""
    if "VERBATIM_NO_REAL_MODEL" in os.environ:
        pytest.skip("VERBATIM_NO_REAL_MODEL is set")
    program = harness.Verbatim(tmp_path_factory.mktemp("pull"))
    return Path(program("pull", harness.REAL_MODEL).ok().stdout.rstrip("\n"))


@pytest.fixture(scope="session")
def odd_machine(tmp_path_factory):
    """`odd_machine(clock_shift=-60)` is an environment; support/odd_machine.c lists the names."""
    library = tmp_path_factory.mktemp("odd") / "odd_machine.so"
    source = harness.ROOT / "tests/support/odd_machine.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", library], check=True)
    return lambda **odd: {"LD_PRELOAD": library} | {f"ODD_{k.upper()}": v for k, v in odd.items()}


@pytest.fixture(scope="session")
def shared():
    """`shared("data/audit")` is that path in ../shared. The test is skipped where it is absent."""

    def path(relative):
        found = harness.ROOT.parent / "shared" / relative
        if not found.exists():
            pytest.skip(f"../shared/{relative} is absent")
        return found

    return path


@pytest.fixture(scope="session")
def shim_program():
    """The program with its CUDA kernels on the SIMT shim. Without it, the test is skipped."""
    program = harness.BUILD_DIR / "tests/kernels_invariant/cuda/verbatim-shim"
    if not program.exists():
        pytest.skip("this build has no SIMT shim")
    return program


@pytest.fixture
def on_shim(verbatim, shim_program):
    """As `verbatim`, and with the same store, but on the SIMT shim."""
    return harness.Verbatim(verbatim.folder, shim_program)


@pytest.fixture
def refusing():
    """The URL of a port of our own that nothing listens on."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{port.getsockname()[1]}"
