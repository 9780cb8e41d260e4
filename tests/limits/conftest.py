import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.app.server.harness import Server
from tests.harness import write_json_lines
from tests.limits.harness import QUESTION, Capped


@pytest.fixture
def verbatim(tmp_path):
    return Capped(tmp_path)


@pytest.fixture
def model(tiny_model, tmp_path):
    """A copy of the tiny model, to change."""
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture(scope="session")
def server(tmp_path_factory, tiny_model):
    program = Capped(tmp_path_factory.mktemp("capped"))
    program.cpu_seconds *= 5  # for all its tests
    running = Server(program, tiny_model)
    yield running
    assert running.stop() == 0


class Evidence(NamedTuple):
    """What one answer leaves behind. Tests share these, so copy one before changing it."""

    store: Path
    request: Path
    response: Path
    trust: Path
    checkpoint: Path
    bundle: Path


@pytest.fixture(scope="session")
def evidence(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("evidence")
    program, e = Capped(folder), Evidence(*(folder / name for name in Evidence._fields))
    write_json_lines(e.request, [QUESTION])
    e.response.write_text(program("run", "-m", tiny_model, "--input", e.request).ok().stdout)
    e.trust.write_text(program("log", "key").ok().stdout)
    e.checkpoint.write_text(program("log", "checkpoint").ok().stdout)
    program("log", "export", "--all", "-o", e.bundle, "--with-model").ok()
    return e


@pytest.fixture
def bundle(evidence, tmp_path):
    return shutil.copytree(evidence.bundle, tmp_path / "bundle")
