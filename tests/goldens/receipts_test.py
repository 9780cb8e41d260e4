"""This build opens, verifies and replays what every release has written."""

import pytest

from tests.goldens.kept import GOLDENS, copy_of
from tests.goldens.models import other_weights
from tools.tiny_models import FAMILIES

RELEASES = sorted(folder.name for folder in (GOLDENS / "receipts").iterdir())


@pytest.fixture(params=RELEASES)
def kept(request, tmp_path):
    return copy_of(GOLDENS / "receipts" / request.param, tmp_path)


def test_this_release_has_left_its_own(verbatim):
    assert verbatim("--version").ok().stdout.split()[1] in RELEASES


@pytest.mark.parametrize("source", ["store", "bundle"])
def test_it_verifies_and_replays(verbatim, tiny_model, kept, source):
    named = [kept / source, "--trust", kept / "trust.jsonl"]
    verdict = verbatim("verify", *named, "--checkpoint", kept / "checkpoint", "--json").ok().json()
    for check in ("signature", "trusted_key", "inclusion", "consistency", "content"):
        assert verdict["checks"][check] == "pass"
    replayed = verbatim("replay", *named, "-m", tiny_model, "--json").ok().json()
    assert (replayed["matched"], replayed["skipped_as"]["erased"]) == (6, 1)


def test_every_family_and_profile_replays(verbatim, tiny_models, kept):
    named = [kept / "families/store", "--trust", kept / "families/trust.jsonl"]
    models = [word for family in FAMILIES for word in ("-m", tiny_models(family))]
    replayed = verbatim("replay", *named, *models, "--json").ok().json()
    assert replayed["skipped"] == 0 and replayed["matched"] >= 5 * 17


@pytest.mark.full
@pytest.mark.parametrize("kept", RELEASES[1:], indirect=True)
def test_every_layout_adapter_and_pooled_model_replays(verbatim, kept, tmp_path):
    named = [kept / "weights/store", "--trust", kept / "weights/trust.jsonl"]
    models = [word for _, model, _ in other_weights(tmp_path) for word in ("-m", model)]
    replayed = verbatim("replay", *named, *models, "--json").ok().json()
    assert replayed["skipped"] == 0 and replayed["matched"] >= 68


def test_a_receipt_that_a_later_fix_changes_keeps_its_bits_and_is_no_mismatch(verbatim, tiny_model):
    kept = GOLDENS / "receipts/0.1.0/revised"
    named = [kept / "bundle", "--trust", kept / "trust.jsonl", "-m", tiny_model, "--json"]
    results = verbatim("replay", *named).fails(3, "front-end revision 1").json()["results"]
    assert [(r["result"], r["bits"]) for r in results] == [("unchecked", "pass")] * 4
    assert sum("same text in other tokens" in r["reasons"]["request"] for r in results) == 2


def test_the_store_takes_new_receipts_and_keeps_its_hold(verbatim, tiny_model, kept):
    store = ["--store", kept / "store"]
    verbatim.answers(tiny_model, [{"prompt": "Hello", "max_tokens": 2}], *store)
    verbatim(
        "verify", *store, "--trust", kept / "trust.jsonl", "--checkpoint", kept / "checkpoint"
    ).ok()
    *_, held, _, new = verbatim("log", "list", *store, "--json").ok().json()
    verbatim("log", "erase", held["id"], "--reason", "test", *store).fails(3, "legal hold")
    verbatim("replay", held["id"], new["id"], *store, "-m", tiny_model).ok()
