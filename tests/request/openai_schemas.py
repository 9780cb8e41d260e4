"""OpenAI's own schemas for its responses."""

import json

import jsonschema


def allow_nulls(schema):
    """OpenAI's file says `nullable`, which is not JSON Schema."""
    if isinstance(schema, list):
        return [allow_nulls(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    converted = {key: allow_nulls(value) for key, value in schema.items()}
    return {"anyOf": [converted, {"type": "null"}]} if schema.get("nullable") is True else converted


def validator(shared):
    """A function `validate(name, value)`, which raises unless the value fits that schema."""
    document = allow_nulls(json.loads(shared("data/openai/schemas.json").read_text()))

    def validate(name, value):
        schema = {**document, "$ref": f"#/components/schemas/{name}"}
        jsonschema.Draft202012Validator(schema).validate(value)

    return validate
