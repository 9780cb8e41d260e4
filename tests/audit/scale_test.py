"""What the search index and `verify --resume` look like from the command line."""

import json

import pytest

from tests.audit.conftest import ask, listed, tamper


@pytest.mark.full
def test_a_large_selection_is_drawn_from_and_a_damaged_index_is_made_again(verbatim, tiny_model):
    ids = ask(verbatim, tiny_model, *({"metadata": {"case": i}} for i in range(1020)))

    def sample(seed, *flags):
        report = verbatim("replay", "--sample", 4, "--seed", seed, "--json", *flags).ok().json()
        return [result["id"] for result in report["results"]]

    drawn = sample(1)
    assert len(set(drawn)) == 4 and set(drawn) <= set(ids) and sample(2) != drawn
    assert sorted(sample(1, "--shard", "0/2") + sample(1, "--shard", "1/2")) == sorted(drawn)

    tamper(verbatim, "DELETE FROM index_cells WHERE cell = 0")
    verbatim("log", "list", "--where", "case=7").fails(1, "log index --rebuild")
    assert len(listed(verbatim)) == len(ids)
    assert verbatim("log", "index", "--rebuild", "--json").ok().json()["records"] > 2 * len(ids)
    assert listed(verbatim, "--where", "case=7") == [ids[7]]


def test_verify_goes_on_and_says_what_it_did_not_read(verbatim, audited, tiny_model, tmp_path):
    resume = ("verify", "--trust", audited.trust, "--resume", tmp_path / "verified.json")
    first = verbatim(*resume, "--json").ok().json()
    assert first["not_read_again"] == [] and first["receipts"] == 3
    verbatim("log", "hold", "--where", "case=4711", "--reason", "appeal").ok()
    held = verbatim(*resume, "--json").ok().json()
    assert [unread["records"] for unread in held["not_read_again"]] == [first["records"]]
    assert held["checks"]["consistency"] == "pass"

    verbatim("log", "hold", "--release", "--where", "case=4711", "--reason", "ended").ok()
    ask(verbatim, tiny_model, {})
    tamper(verbatim, "UPDATE openings SET bytes = x'00' WHERE n = 1")
    said = verbatim(*resume, "--report", tmp_path / "report.html").ok().stdout
    for text in (said, (tmp_path / "report.html").read_text()):
        assert f"Not read again: the first {first['records'] + held['records']} records" in text
        assert "1 receipt in 5 new records" in text and "would not show" in text
        assert f"verified between {held['not_read_again'][0]['verified']} and" in text
    assert verbatim("verify").status == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "a new file, or one that it wrote"),
        ('{"origin": "a trust file"}', "is not a file that `verify --resume` wrote"),
        (json.dumps({"format": 1, "verified_stores": {"/a": {}}}), "is not a file that"),
        ('{"format": 2}', "use a later release"),
    ],
)
def test_another_file_is_neither_believed_nor_replaced(verbatim, audited, tmp_path, text, words):
    path = tmp_path / "other"
    path.write_text(text)
    verbatim("verify", "--resume", path).fails(2, words)
    assert path.read_text() == text


def test_only_stores_are_resumed(verbatim, audited, tmp_path):
    verbatim("log", "export", "--all", "-o", tmp_path / "bundle").ok()
    for operand in (tmp_path / "bundle", audited.checkpoint):
        verbatim("verify", operand, "--resume", tmp_path / "new").fails(2, "goes with stores")
    verbatim("verify", "--resume", tmp_path / "no/such").fails(2, "cannot write")
