"""Receipts and goldens of embeddings and rankings."""

import json
import shutil

import pytest

from tests.app.server.harness import Server
from tests.harness import write_json_lines
from tests.replay.forgery import HASH_DIGITS, parts_of, replay, verdicts

TEXTS = ["the quick fox", "one more time", "a", "b c", "the end of it"]
CASES = {
    "bert": {
        "plain": {"input": TEXTS},
        "short": {"input": "a", "dimensions": 8, "encoding_format": "base64"},
    },
    "bert_reranker": {
        "plain": {"query": "the fox", "documents": TEXTS},
        "short": {"query": "a", "documents": TEXTS, "top_n": 3, "return_documents": False},
    },
}
each_kind = pytest.mark.parametrize("family", CASES)


@each_kind
def test_receipts_replay_from_a_store_a_bundle_and_block_by_block(verbatim, tiny_models, family):
    verbatim.answers(tiny_models(family), CASES[family].values())
    bundle = verbatim.folder / "bundle"
    verbatim("log", "export", "--all", "-o", bundle, "--with-model").ok()
    trusted = (bundle, "--trust", verbatim.trust_file())
    for words in (["--all"], trusted, ["--all", "--max-memory", "1G"]):
        report = verbatim("replay", *words, "--json").ok().json()
        assert (report["matched"], report["skipped"]) == (2, 0) and report["tokens"] > 20


def answered_parts(verbatim, model, body):
    (response,) = verbatim.answers(model, [body])
    return parts_of(verbatim, response)


def test_a_vector_that_the_model_did_not_give_is_named(verbatim, tiny_models):
    parts = answered_parts(verbatim, tiny_models("bert"), CASES["bert"]["plain"])
    parts["trace"]["choices"][2]["hashes"] = "0" * HASH_DIGITS
    result = replay(verbatim, parts, 1)
    assert verdicts(result) == ["fail", "unchecked", "pass"]
    assert (result["first_diff"]["kind"], result["first_diff"]["choice"]) == ("values", 2)
    assert "for input 2" in result["reasons"]["bits"]


@each_kind
def test_a_delivered_output_that_the_model_did_not_give(verbatim, tiny_models, family):
    parts = answered_parts(verbatim, tiny_models(family), CASES[family]["plain"])
    (items,) = parts["output"].values()
    key = "embedding" if family == "bert" else "index"
    items[0][key], items[1][key] = items[1][key], items[0][key]
    assert verdicts(replay(verbatim, parts, 1)) == ["pass", "fail", "pass"]


@each_kind
def test_an_input_that_was_cancelled_replays_as_null(verbatim, tiny_models, family):
    body = {"input": ["a"]} if family == "bert" else {"query": "a", "documents": ["b"]}
    parts = answered_parts(verbatim, tiny_models(family), body)
    parts["status"] = "cancelled"
    parts["trace"]["choices"][0] |= {"hashes": "", "finish": "cancelled"}
    parts["fields"]["finish_reasons"] = {"cancelled": 1}
    assert verdicts(replay(verbatim, parts, 1)) == ["pass", "fail", "pass"]
    (items,) = parts["output"].values()
    items[0]["embedding" if family == "bert" else "relevance_score"] = None
    assert verdicts(replay(verbatim, parts, 0)) == ["pass"] * 3


# ---- Goldens ----


def suite_of(verbatim, cases):
    lines = [{"custom_id": name, **body} for name, body in cases.items()]
    return write_json_lines(verbatim.folder / "x.jsonl", lines)


def check(verbatim, suite, *flags, status=0):
    report = verbatim("golden", "check", suite, "--json", *flags).fails(status).json()
    assert report["cases"]
    return {row["custom_id"]: row for row in report["cases"]}


def nearly(model, folder):
    """A copy whose norms differ a little."""
    config = shutil.copytree(model, folder / "nearly") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_eps": 1e-7}))
    return config.parent


@each_kind
def test_the_levels_tell_other_bits_from_another_answer(verbatim, tiny_models, family):
    suite, model = suite_of(verbatim, CASES[family]), tiny_models(family)
    verbatim("golden", "record", suite, "-m", model, "--arithmetic", "portable-1").ok()
    check(verbatim, suite, "-m", model)
    check(verbatim, suite, "-m", model, "--max-memory", "1G")

    near = ("-m", nearly(model, verbatim.folder))
    row = check(verbatim, suite, *near, status=1)["plain"]
    assert (row["cause"], row["first_diff"]["kind"]) == ("model", "values") and row["same_tokens"]
    assert ("cosine of 1.0000" if family == "bert" else "in the same order") in row["message"]
    for level in ("tokens", "json"):
        check(verbatim, suite, *near, "--level", level)

    other = ("-m", tiny_models(family, seed=1))
    row = check(verbatim, suite, *other, "--level", "json", status=1)["plain"]
    assert ("5 of 5 vectors changed" if family == "bert" else "is now document") in row["message"]
    assert not row["same_tokens"] and (family == "bert" or "relevance_score" in row["diff"])
    verbatim("golden", "check", suite, *other, "--update").ok()
    check(verbatim, suite, *other)


def test_an_edited_case_blames_its_request(verbatim, tiny_models):
    suite, model = suite_of(verbatim, CASES["bert"]), ("-m", tiny_models("bert"))
    verbatim("golden", "record", suite, *model, "--arithmetic", "portable-1").ok()
    suite_of(verbatim, {"plain": {"input": TEXTS[:2]}, "short": {"input": "a", "dimensions": 9}})
    rows = check(verbatim, suite, *model, "--level", "text", status=1)
    assert {row["cause"] for row in rows.values()} == {"prompt"}
    assert "had 5 vectors and now has 2 vectors" in rows["plain"]["message"]
    assert "other dimensions" in rows["short"]["message"]


@each_kind
def test_a_file_recorded_either_way_checks_either_way(verbatim, tiny_models, family):
    suite, model = suite_of(verbatim, CASES[family]), tiny_models(family)
    with Server(verbatim, model) as server:
        ways = [("-m", model), ("--url", server.url, "--trust", verbatim.trust_file())]
        for recorder, checker in (ways, ways[::-1]):
            suite.with_suffix(".golden.jsonl").unlink(missing_ok=True)
            verbatim("golden", "record", suite, *recorder, "--arithmetic", "portable-1").ok()
            assert not any(row["changes"] for row in check(verbatim, suite, *checker).values())
    near = ("-m", nearly(model, verbatim.folder))
    check(verbatim, suite, *near, status=1)
    check(verbatim, suite, *near, "--level", "text")


@each_kind
def test_receipts_are_promoted(verbatim, tiny_models, family):
    suite, model = verbatim.folder / "x.jsonl", tiny_models(family)
    verbatim.answers(model, CASES[family].values())
    verbatim("golden", "promote", suite, "--all").ok()
    rows = check(verbatim, suite, "-m", model)
    assert len(rows) == 2 and not any(row["changes"] for row in rows.values())
    near = ("-m", nearly(model, verbatim.folder), "--level", "text")
    if family == "bert":
        rows = check(verbatim, suite, *near, status=1)
        assert all("recorded only as a digest" in row["message"] for row in rows.values())
        verbatim("golden", "check", suite, "-m", model, "--update").ok()
    check(verbatim, suite, *near)
