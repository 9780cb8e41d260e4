import pytest

from tests.app.ab.mock_engine import MockEngine


@pytest.fixture
def ab(verbatim, tiny_model):
    """`verbatim ab` on the tiny model. Flags given as keywords replace these small defaults."""

    def run(*flags, program=verbatim, env=None, **settings):
        small = {"model": tiny_model, "tiers": "1,6", "repeats": 2, "threads": 1}
        chosen = {**small, "filler_tokens": 16, "similarity": "none", **settings}
        named = [f"--{k.replace('_', '-')}={v}" for k, v in chosen.items() if v is not None]
        return program("ab", *named, *flags, env=env)

    return run


@pytest.fixture
def engine():
    with MockEngine() as running:
        yield running
