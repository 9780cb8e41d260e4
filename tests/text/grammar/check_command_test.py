"""verbatim grammar check."""

import json

import pytest

SCHEMA = {
    "type": "object",
    "properties": {"name": {"enum": ["é b"]}, "size": {"type": "integer", "minimum": 1}},
    "required": ["name"],
}


@pytest.fixture
def check(verbatim, tmp_path):
    def run(*texts, flags=()):
        paths = [tmp_path / f"{i}.json" for i in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        return verbatim("grammar", "check", *paths, *flags)

    return run


def test_a_supported_schema_needs_no_instance(check):
    assert check(json.dumps(SCHEMA)).ok().stdout.endswith("0.json: supported\n")


def test_instances_are_compacted_first(check):
    saved = "\ufeff" + json.dumps({"name": "é b", "size": 10**30}, indent=50).replace("\n", "\r\n")
    assert "1.json: could be generated" in check(json.dumps(SCHEMA), saved).ok().stdout


def test_an_instance_that_does_not_fit_is_status_1_with_the_place(check):
    texts = json.dumps(SCHEMA), '{"name": "é b", "size": 0}', '{"name": "é b"}'
    lines = check(*texts).fails(1, "1 of 2").stdout.splitlines()
    assert lines[1].endswith('{"name":"é b","size":0') and "2.json: could be" in lines[2]
    report = check(*texts, flags=["--json"]).fails(1).json()
    assert not report["ok"] and [i["ok"] for i in report["instances"]] == [False, True]


def test_refused_schemas_and_bad_files_are_status_2(check, verbatim):
    check('{"items": {"uniqueItems": true}}').fails(2, "0.json", '"uniqueItems" at #/items')
    check('{"$schema": "http://json-schema.org/draft-03/schema#"}').fails(2, "drafts 4 to")
    check("{").fails(2, "0.json")
    check("{}", '{"a": 1,}').fails(2, "1.json")
    verbatim("grammar", "check", "absent.json").fails(2, "absent.json")
    verbatim("grammar", "check").fails(2, "SCHEMA")
