"""`golden record` and `golden check`, with answers from receipts."""

import json

import pytest

from tests.app.server.harness import Server
from tests.audit.keys import key_in_file
from tests.harness import write_json_lines

BODIES = {"a": {"prompt": "A", "max_tokens": 6}, "b": {"prompt": "B", "max_tokens": 6}}
FIXED = "--default-seed", 7, "--template-date", "2025-03-04"


@pytest.fixture
def golden(verbatim):
    lines = [{"custom_id": name, **body} for name, body in BODIES.items()]
    suite = write_json_lines(verbatim.folder / "x.jsonl", lines)

    def run(command, ids, *flags):
        path = verbatim.folder / "ids.json"
        path.write_text(json.dumps(ids))
        return verbatim("golden", command, suite, "--receipts", path, *flags)

    return run


def answered(verbatim, model, *flags):
    with Server(verbatim, model, *flags) as server:
        return {name: server.complete(body).json()["id"] for name, body in BODIES.items()}


def test_receipts_stand_for_a_model(verbatim, golden, tiny_model):
    ids = answered(verbatim, tiny_model, *FIXED)
    golden("record", ids, "--arithmetic", "portable-1", "--seed", *FIXED[1:]).ok()
    verbatim("golden", "check", verbatim.folder / "x.jsonl", "-m", tiny_model).ok()
    assert golden("check", answered(verbatim, tiny_model, *FIXED), "--json").json()["passed"] == 2

    advice = "--default-seed 7 --template-date 2025-03-04"
    for wrong, words in [
        (ids["a"], "answers another request"),
        (None, "names no receipt"),
        ("rcpt-0", "rcpt-0"),
        (answered(verbatim, tiny_model, *FIXED[:2])["b"], advice),
        (answered(verbatim, tiny_model, *FIXED[2:])["b"], advice),
    ]:
        golden("check", {**ids, "b": wrong}).fails(3, "1 of 2", words)
    golden("check", list(ids)).fails(2, "ids.json", "an object")
    golden("check", ids, "-m", tiny_model).fails(2, "--model has no use")
    flags = "-m", tiny_model, "--store", verbatim.store
    verbatim("golden", "check", verbatim.folder / "x.jsonl", *flags).fails(2, "with --receipts")


def test_receipts_are_read_from_an_encrypted_store(verbatim, golden, tiny_model, tmp_path):
    keys = "--content-key", key_in_file(tmp_path / "pem"), "--content-key-store", tmp_path / "keys"
    ids = answered(verbatim, tiny_model, *FIXED, *keys)
    flags = "--arithmetic", "portable-1", "--seed", *FIXED[1:]
    golden("record", ids, *flags).fails(3, "--content-key")
    golden("record", ids, *flags, *keys).ok()
