"""One reading of selectors, which refuses what is empty or ambiguous."""

import shutil
import sqlite3
import unicodedata
from contextlib import closing

import pytest

from tests.app.server.harness import wait_for
from tests.audit.conftest import ask, erased, listed, store_holds
from tests.harness import ROOT

ERASE = ("log", "erase", "--reason", "asked")


@pytest.mark.parametrize(
    "selector",
    [
        *[(flag, "") for flag in ("--model-digest", "--caller", "--policy", "--status")],
        *[(flag, "") for flag in ("--since", "--until", "--where")],
        ("--model-digest", "sha256:"),
        ("--caller", " "),
        ("--where", "user="),
        ("",),
    ],
    ids=str,
)
def test_an_empty_selector_is_refused_by_every_command(verbatim, audited, tmp_path, selector):
    for command in (
        ERASE,
        ("log", "hold", "--reason", "appeal"),
        ("log", "export", "-o", tmp_path / "bundle"),
        ("log", "list"),
        ("log", "show"),
        ("replay",),
        ("golden", "promote", tmp_path / "suite.jsonl"),
    ):
        verbatim(*command, *selector).fails(2, "empty")
    assert erased(verbatim) == []


def test_a_digests_first_letters_must_name_one_model(verbatim, tiny_models):
    by_first_digit = {}
    for seed in range(17):
        (receipt,) = ask(verbatim, tiny_models(seed=seed), {})
        digest = verbatim("log", "list", receipt, "--json").json()[0]["model_digest"]
        if by_first_digit.setdefault(digest[7], digest) != digest:
            break
    verbatim(*ERASE, "--model-digest", digest[7]).fails(2, "give more digits")
    verbatim(*ERASE, "--model-digest", "sha").fails(2, "no receipt matches")
    assert erased(verbatim) == [] and listed(verbatim, "--model-digest", digest[:20]) == [receipt]


def test_what_destroys_refuses_the_future_and_minutes(verbatim, audited):
    verbatim("log", "expire", "--until", "2062-01-01").fails(2, "future")
    verbatim(*ERASE, "--until", "2062-01-01").fails(2, "future")
    verbatim(*ERASE, "--until", "0m").fails(2, "minutes or months")
    verbatim("log", "list", "--since", "1d", "--until", "2d").fails(2, "not before")
    assert erased(verbatim) == []
    assert "Erased 0" in verbatim("log", "expire", "--older-than", "9d").ok().stdout


def test_a_dry_run_says_what_would_go_and_changes_nothing(verbatim, audited):
    before = (verbatim.store / "audit.db").read_bytes()
    said = verbatim("log", "erase", "--where", "user=ann", "--dry-run").ok().stdout
    assert said == f"{audited.id(1)}\nWould erase 1 receipt.\n"
    said = verbatim("log", "expire", "--older-than", "0s", "--dry-run").ok().stdout
    assert said == "Would erase 3 receipts, and drop 1 model.\n"
    assert (verbatim.store / "audit.db").read_bytes() == before
    assert erased(verbatim) == [] and len(list((verbatim.store / "models").iterdir())) == 1


def test_a_field_and_a_metadata_key_are_distinct(verbatim, tiny_model):
    hers, his = ask(
        verbatim, tiny_model, {"user": "ada"}, {"user": "bob", "metadata": {"user": "ada"}}
    )
    assert listed(verbatim, "--where", "user=ada") == [hers]
    assert listed(verbatim, "--where", "metadata.user=ada") == [his]
    shown = verbatim("log", "list", his, "--json").json()[0]["references"]
    assert shown == {"user": "bob", "metadata.user": "ada"}

    ask(verbatim, tiny_model, {"metadata": {"user": "ada"}})
    verbatim(*ERASE, "--where", "user=ada").fails(2, "ambiguous", "request.user", "metadata.user")
    assert erased(verbatim) == []
    verbatim(*ERASE, "--where", "request.user=ada").ok()
    assert erased(verbatim) == [hers]


def test_erasure_finds_every_reference_and_says_when_it_finds_none(verbatim, tiny_model):
    composed = "José Kovács"
    decomposed = unicodedata.normalize("NFD", composed)
    fields = [{"user": composed}, {"user": decomposed}, {"safety_identifier": "s-1"}]
    ids = ask(verbatim, tiny_model, *fields, {"custom_id": 7}, {"metadata": {"\u212a": "\u212a"}})
    batch_line = {"custom_id": "line-9", "body": {"prompt": "Quixotic", "max_tokens": 1}}
    ids.append(verbatim.answers(tiny_model, [batch_line])[0]["id"])

    verbatim(*ERASE, "--where", "usr=ada").fails(2, 'none has the key "usr"')
    assert "key" not in verbatim(*ERASE, "--where", "user=ada").fails(2, "no receipt").stderr
    assert listed(verbatim, "--where", f"user={composed}") == ids[:2]
    for condition in f"user={decomposed},safety_identifier=s-1,custom_id=7,K=K".split(","):
        verbatim(*ERASE, "--where", condition).ok()
    verbatim(*ERASE, "--where", "custom_id=line-9").ok()
    assert erased(verbatim) == ids and not store_holds(verbatim, b"Quixotic")


def test_a_key_that_repeats_takes_either_value_and_dots_lead_into_metadata(verbatim, tiny_model):
    cases = [{"case": 4710, "claim": {"id": 7}}, {"case": "4711", "claim.id": 8}, {"case": [1, 2]}]
    ids = ask(verbatim, tiny_model, *[{"metadata": case} for case in cases])
    either = ("--where", "case=4710", "--where", "metadata.case=4711")
    assert listed(verbatim, *either) == ids[:2]
    assert listed(verbatim, *either, "--where", "claim.id=7") == ids[:1]
    assert listed(verbatim, "--where", "claim.id=8") == ids[1:2]
    assert listed(verbatim, "--where", "case=2") == ids[2:]


def test_a_search_says_how_many_erased_receipts_it_could_not_read(verbatim, tiny_model, tmp_path):
    ids = ask(verbatim, tiny_model, *[{"metadata": {"case": 1}}] * 3)
    verbatim(*ERASE, ids[0]).ok()
    case, words = ("--where", "case=1"), "erased receipts cannot be searched, and 1 lies in that"
    replayed = verbatim("replay", *case, "--report", tmp_path / "page.html").ok().stdout
    assert "2 matched" in replayed and words in replayed
    assert words in (tmp_path / "page.html").read_text()
    assert verbatim("replay", *case, "--json").json()["erased_unsearched"] == 1
    assert words in verbatim("log", "export", *case, "-o", tmp_path / "b").ok().stderr
    assert verbatim("log", "list", *case, "--until", "2020-01-01").ok().stderr == ""


def test_a_store_of_the_first_release_is_migrated_and_its_requests_are_searched(verbatim):
    """Release 0.1.0 made it with `run --input`, for two bodies whose safety_identifier differs."""
    shutil.copytree(ROOT / "tests/audit/store-0.1.0", verbatim.store)
    before = (verbatim.store / "audit.db").read_bytes()
    verbatim(*ERASE, "--until", "2062-01-01").fails(2, "future")
    verbatim("log", "expire", "--older-than", "0s", "--dry-run").ok()
    (sought,) = listed(verbatim, "--where", "safety_identifier=s-1")
    assert (verbatim.store / "audit.db").read_bytes() == before
    verbatim("log", "hold", "--where", "safety_identifier=s-1", "--reason", "appeal").ok()
    verbatim("log", "expire", "--older-than", "0s").ok()
    assert sought not in erased(verbatim) and len(erased(verbatim)) == 1
    verbatim("verify").ok()
    with closing(sqlite3.connect(verbatim.store / "audit.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_a_writer_that_dies_while_it_migrates_leaves_a_whole_store(verbatim, odd_machine, tmp_path):
    shutil.copytree(ROOT / "tests/audit/store-0.1.0", verbatim.store)
    (tmp_path / "stall").touch()
    expire = ("log", "expire", "--until", "2020-01-01")
    with verbatim.start(*expire, env=odd_machine(stall_while=tmp_path / "stall")) as writer:
        log = verbatim.store / "audit.db-wal"
        wait_for(lambda: log.exists() and log.stat().st_size)
        writer.kill()
    assert verbatim("verify", "--json").ok().json()["receipts"] == 2
    verbatim(*expire).ok()
    assert verbatim("verify", "--json").ok().json()["receipts"] == 2


def test_a_store_that_sqlite_has_copied_can_be_written(verbatim, audited, tiny_model):
    database = verbatim.store / "audit.db"
    with closing(sqlite3.connect(database)) as db:
        db.execute("VACUUM INTO ?", [str(verbatim.folder / "copy.db")])  # with no write-ahead log
    (verbatim.folder / "copy.db").replace(database)
    ask(verbatim, tiny_model, {})
