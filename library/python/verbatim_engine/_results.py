"""Responses. Each is the server's JSON as a dict, with properties for what is most often read."""

import base64
import struct
from typing import Any


class Response(dict[str, Any]):
    @property
    def id(self) -> str:
        """The receipt's id."""
        return str(self["id"])


class Answer(Response):
    """A chat completion, a plain one, or a message if its fields were Anthropic's."""

    @property
    def text(self) -> str:
        """The first choice's, without its reasoning or tool calls."""
        if "choices" not in self:
            return "".join(block.get("text", "") for block in self["content"])
        choice = self["choices"][0]
        return str((choice["message"]["content"] if "message" in choice else choice["text"]) or "")


class Chunk(Response):
    """One message of a stream. The last has the receipt."""

    @property
    def text(self) -> str:
        """What it adds to the first choice's text."""
        for choice in self.get("choices", ()):
            if choice["index"] == 0:
                return str(choice.get("delta", {}).get("content") or choice.get("text") or "")
        if self.get("type") == "content_block_delta":
            return str(self["delta"].get("text", ""))
        return str(self["delta"]) if self.get("type") == "response.output_text.delta" else ""


class Embeddings(Response):
    @property
    def vectors(self) -> list[list[float]]:
        """One for each input."""
        return [_values(item["embedding"]) for item in self["data"]]


class Ranking(Response):
    @property
    def scores(self) -> list[tuple[int, float]]:
        """Each document's index and score, the best first."""
        return [(item["index"], item["relevance_score"]) for item in self["results"]]


def _values(embedding: str | list[float]) -> list[float]:
    if isinstance(embedding, list):
        return embedding
    return [value for (value,) in struct.iter_unpack("<f", base64.b64decode(embedding))]
