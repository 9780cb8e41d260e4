import pytest

from tools.tiny_models.adapters import write_adapter


@pytest.fixture
def adapt(tmp_path, tiny_model):
    """`adapt(name, **config)` writes an adapter of the tiny model."""
    return lambda name="a", base=tiny_model, **rest: write_adapter(tmp_path / name, base, **rest)
