"""An authority and two witnesses, and a store for them to anchor."""

import pytest

from examples.timestamp_authority import Authority
from tests.audit.anchor.harness import Log
from tests.audit.outsiders import Witness, running


@pytest.fixture
def verbatim(verbatim):
    verbatim.env |= {"no_proxy": "127.0.0.1"}
    return verbatim


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    with running(Authority(tmp_path_factory.mktemp("authority"))) as server:
        yield server


@pytest.fixture(scope="session")
def witnesses(tmp_path_factory):
    started = []
    try:
        for name in ("ann", "bob"):
            started.append(Witness(tmp_path_factory.mktemp(name), name))
        yield started
    finally:
        for witness in started:
            witness.stop()


@pytest.fixture
def stamped(verbatim, tiny_model, authority):
    return Log(verbatim, tiny_model, authority)


@pytest.fixture
def witnessed(verbatim, tiny_model, authority, witnesses):
    return Log(verbatim, tiny_model, authority, witnesses)
