"""The official clients' own types, for responses and events."""

import json

import pydantic
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

from tests.request.dialect_bodies import MESSAGES, RESPONSES

TYPES = {
    RESPONSES: (pydantic.TypeAdapter(Response), pydantic.TypeAdapter(ResponseStreamEvent)),
    MESSAGES: (pydantic.TypeAdapter(Message), pydantic.TypeAdapter(RawMessageStreamEvent)),
}


def extras(value):
    """The names of the members, at any depth, that the types do not have."""
    if isinstance(value, pydantic.BaseModel):
        yield from value.model_extra or {}
        for name in type(value).model_fields:
            yield from extras(getattr(value, name))
    elif isinstance(value, list):
        for item in value:
            yield from extras(item)


def validate(path, value, is_event=False):
    adapter = TYPES[path][is_event]
    if path == MESSAGES and value["type"] == "error":
        adapter = pydantic.TypeAdapter(ErrorResponse)
    assert set(extras(adapter.validate_json(json.dumps(value), strict=True))) <= {"audit"}
    return value


def events_of(path, body):
    """A stream's events, each named for its type and valid."""
    *framed, rest = body.decode().split("\n\n")
    assert rest == ""
    events = []
    for name, data in (event.split("\n") for event in framed):
        events.append(validate(path, json.loads(data.removeprefix("data: ")), True))
        assert name == f"event: {events[-1]['type']}"
    if path == RESPONSES:
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events
