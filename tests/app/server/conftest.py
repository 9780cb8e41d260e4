import pytest

from tests.app.server.harness import Server
from tests.harness import Verbatim


@pytest.fixture
def serve(verbatim, tiny_model):
    """`serve(*flags)` starts a server. One that the test leaves running must stop cleanly."""
    started = []

    def start(*flags, model=tiny_model, **options):
        started.append(Server(verbatim, model, *flags, **options))
        return started[-1]

    yield start
    statuses = [server.stop() for server in started if server.process.returncode is None]
    assert not any(statuses)


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_model):
    """One that a file's tests share, with the model's name `tiny`."""
    verbatim = Verbatim(tmp_path_factory.mktemp("server"))
    with Server(verbatim, tiny_model, "--served-model-name", "tiny") as running:
        yield running
