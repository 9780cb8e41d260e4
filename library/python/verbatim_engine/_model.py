"""A loaded model, and its requests."""

import base64
import contextlib
import json
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _library
from ._library import BadInput, Handle, Option, Path, Unavailable
from ._results import Answer, Chunk, Embeddings, Ranking, Response

Messages = str | Sequence[Mapping[str, Any]]

POLL_MS = 50  # Python sees a signal only between calls


class Stream(Iterator[Chunk]):
    """A request's messages as they come. To close it, or to drop it, cancels the request."""

    def __init__(self, model: "Model", body: Mapping[str, Any], caller: str | None) -> None:
        library = _library.load()
        self._model = model  # which would otherwise close when it is dropped
        self._handle = Handle("stream", library.verbatim_release)
        weakref.finalize(self, self._handle.close)
        arguments = _library.encode(dict(body)), _library.encode_options({"caller": caller})
        while True:
            try:
                with model._handle.use() as pointer:
                    self._handle.open(library.verbatim_submit, pointer, *arguments)
                return
            except Unavailable as why:
                if why.code != "queue_full":
                    raise
            time.sleep(POLL_MS / 1000)

    def __next__(self) -> Chunk:
        status, message = _library.PENDING, None
        try:
            while status == _library.PENDING:
                with self._handle.use() as pointer:
                    read = _library.load().verbatim_read
                    status, message = _library.call_for_json(read, pointer, POLL_MS)
        except BadInput:
            if not self._handle.closed:
                raise
        except BaseException:
            self.close()
            raise
        if message is None:
            self.close()
            raise StopIteration
        return Chunk(message)

    def cancel(self) -> None:
        """Stops the request. What it has said can still be read, up to its receipt."""
        with contextlib.suppress(BadInput), self._handle.use() as pointer:
            _library.load().verbatim_cancel(pointer)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Model:
    """Loads `model`, a folder or a name on the hub, and opens the store for its receipts.

    The options are the program's flags, as in `store="receipts", max_batch=8`. The `fields` of a
    request are those of the server's, as in `max_tokens=16, seed=1`. Any thread may call, and
    requests that overlap run as one batch, which changes no bit of them.
    """

    def __init__(self, model: Path, **options: Option) -> None:
        library = _library.load()
        handle = self._handle = Handle("model", library.verbatim_close)
        encoded = _library.encode_options({**options, "model": model})
        _library.interruptibly(lambda: handle.open(library.verbatim_open, encoded), handle.close)
        weakref.finalize(self, handle.close)

    def generate(self, messages: Messages, **fields: Any) -> Answer:
        """The next turn of a conversation. A string is one message from the user."""
        return Answer(self.request({"messages": _conversation(messages), **fields}))

    def stream(self, messages: Messages, **fields: Any) -> Stream:
        """As `generate`, a chunk at a time."""
        return self.request_stream({"messages": _conversation(messages), **fields})

    def complete(self, prompt: str | Sequence[int], **fields: Any) -> Answer:
        """Continues a text, with no chat template."""
        return Answer(self.request({"prompt": prompt, **fields}))

    def embed(self, texts: str | Sequence[str], **fields: Any) -> Embeddings:
        return Embeddings(self.request({"input": texts, **fields}))

    def rerank(self, query: str, documents: Sequence[str], **fields: Any) -> Ranking:
        return Ranking(self.request({"query": query, "documents": documents, **fields}))

    def request(self, body: Mapping[str, Any], *, caller: str | None = None) -> Response:
        """The response to any body. Receipts record `caller` as they do an API key's name."""
        if body.get("stream"):
            raise BadInput("for a stream, call stream() or request_stream()")
        with Stream(self, body, caller) as messages:
            response = Response(next(messages))
        if self._handle.closed and _signed_status(response) != "completed":
            raise Unavailable(f"the model was closed before {response.id} had ended")
        return response

    def request_stream(self, body: Mapping[str, Any], *, caller: str | None = None) -> Stream:
        """As `request`, a chunk at a time."""
        return Stream(self, {**body, "stream": True}, caller)

    def close(self) -> None:
        """Cancels what is running, and returns once the receipts are written."""
        self._handle.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _conversation(messages: Messages) -> Sequence[Mapping[str, Any]]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _signed_status(response: Response) -> str:
    envelope = json.loads(base64.b64decode(response["audit"]["receipt"]))
    return str(json.loads(base64.b64decode(envelope["payload"]))["predicate"]["status"])
