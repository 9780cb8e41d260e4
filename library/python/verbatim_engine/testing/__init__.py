"""The pytest plugin. The fixture `verbatim` is a `Pinned`.

    client -> relay, one for each pytest process -> server, one for the run -> store

The relay notes a test's calls, and `verbatim golden` judges their receipts when the test ends.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pinned:
    """A server whose answers are pinned for this test."""

    base_url: str
    """It ends in /v1, and suits clients that add /v1 themselves too."""

    models: tuple[str, ...]
    """The names that requests may give, in the order of `verbatim_model`."""

    @property
    def model(self) -> str:
        return self.models[0]


class Problem(Exception):
    """What keeps the plugin from its work, in words for the user."""
