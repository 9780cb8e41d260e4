"""An empty cache, and a hub to fill it from."""

import pytest

from tests.service.hub.mock_hub import MockHub


@pytest.fixture
def cache(verbatim, tmp_path):
    """An empty cache, with none of the user's settings."""
    settings = ("HF_", "HUGGING", "TRANSFORMERS_")
    verbatim.env = {k: v for k, v in verbatim.env.items() if not k.startswith(settings)}
    verbatim.env["HF_HOME"] = tmp_path / "hf"
    return tmp_path / "hf" / "hub"


@pytest.fixture(params=["hub", pytest.param("mirror", marks=pytest.mark.full)])
def hub(request, verbatim, cache, tiny_model, odd_machine):
    """The program does not pause between tries, but lists each pause in the file `sleeps`."""
    verbatim.env |= odd_machine(sleeps=verbatim.folder / "sleeps")
    mock = MockHub(mirror=request.param == "mirror")
    mock.publish(tiny_model)
    verbatim.env.update(HF_ENDPOINT=mock.url() + "/", no_proxy="*")
    yield mock
    mock.close()
