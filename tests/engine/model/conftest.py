"""Some refusals are of a model on the hub."""

from tests.service.hub.conftest import cache, hub

__all__ = ["cache", "hub"]
