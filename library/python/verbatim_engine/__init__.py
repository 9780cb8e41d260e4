"""Verbatim in your process: answers that do not depend on load, with receipts that replay.

with verbatim_engine.Model("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    answer = model.generate("Name a colour.", max_tokens=16)
verbatim_engine.replay(answer.id)
"""

from ._checks import replay, verify, verify_response
from ._library import BadInput, CheckFailed, Error, Json, Option, Unavailable, version
from ._model import Model, Stream
from ._results import Answer, Chunk, Embeddings, Ranking, Response

__all__ = [
    "Answer",
    "BadInput",
    "CheckFailed",
    "Chunk",
    "Embeddings",
    "Error",
    "Json",
    "Model",
    "Option",
    "Ranking",
    "Response",
    "Stream",
    "Unavailable",
    "replay",
    "verify",
    "verify_response",
    "version",
]
