"""This build opens each release's sample of every stored format, and refuses a later format."""

import contextlib
import functools
import json
import shutil
import sqlite3
import sys

import pytest

from tests.app.server.harness import Server
from tests.harness import BUILD_DIR, ROOT, Verbatim, predicate

GOLDENS = ROOT / "goldens"
RELEASES = sorted(folder.name for folder in (GOLDENS / "formats").iterdir())
TRUST = ("--trust", "trust.jsonl")
AB = ("ab", "--a=saved=ab", "--b=invariant", "--tiers=1,2", "--repeats=2", "--similarity=none")


@pytest.fixture(params=RELEASES)
def kept(request, tmp_path):
    return shutil.copytree(GOLDENS / "formats" / request.param, tmp_path / "kept")


@pytest.fixture
def there(verbatim, kept):
    """The program, run in the samples' folder."""
    return lambda *words: verbatim(*words, cwd=kept)


def test_this_release_has_left_its_own(verbatim):
    assert verbatim("--version").ok().stdout.split()[1] in RELEASES


@pytest.mark.parametrize("source", ["backup", "bundle"])
def test_two_logs_with_a_retired_key_verify_and_replay(there, tiny_model, source):
    there("verify", source, *TRUST).ok()
    replayed = there("replay", source, *TRUST, "-m", tiny_model, "--json").ok().json()
    assert (replayed["matched"], replayed["skipped"]) == (3, 1)  # one is from fast mode


@pytest.mark.parametrize("saved", ["response", "stream"])
def test_a_saved_answer_verifies(there, saved):
    there(
        "verify", f"{saved}.txt", "--request", f"{saved}.request.json", "--trust=first-trust.jsonl"
    ).ok()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Finds the folders of a name: as they are recorded now, and as they were released."""
    root = tmp_path_factory.mktemp("recording")
    for name in ("tools", "examples"):
        shutil.copytree(ROOT / name, root / name)
    (root / "goldens/formats").mkdir(parents=True)
    env = {"VERBATIM_BUILD": BUILD_DIR, "no_proxy": "127.0.0.1"}
    Verbatim(root, sys.executable)(root / "tools/record-goldens", "--only=formats", env=env).ok()
    (fresh,) = root.glob("goldens/formats/*")
    return lambda name: (fresh / name, *GOLDENS.glob(f"formats/*/{name}"))


def test_anchors_and_grants_open_as_released_and_as_recorded_now(verbatim, samples, tmp_path):
    for i, folder in enumerate(samples("anchored")):
        there = functools.partial(verbatim, cwd=shutil.copytree(folder, tmp_path / str(i)))
        there("verify", "response.txt", *TRUST).ok()
        for source in ("bundle", "backup"):
            outsiders = ("--timestamp-ca=ca.pem", "--witnesses=witnesses")
            found = there("verify", source, *TRUST, *outsiders, "--json").ok().json()["anchors"]
            assert found["timestamp"]["covered"] == found["witness"]["covered"] == 2


def test_the_dialects_samples_open_as_released_and_as_recorded_now(verbatim, tiny_model, samples):
    for folder in samples("dialects"):
        there = functools.partial(verbatim, cwd=folder)
        for name in ("responses", "messages"):
            assert '"tide"' in (folder / f"{name}-copy.txt").read_text().replace("\\", "")
            for saved, asked in ((name, name), (f"{name}-copy", name), (f"{name}-stream",) * 2):
                there("verify", f"{saved}.txt", "--request", f"{asked}.request.json", *TRUST).ok()
        replayed = there("replay", "bundle", *TRUST, "-m", tiny_model, "--json").ok().json()
        assert replayed["matched"] == 4
        check = ("golden", "check", "suite.jsonl", "-m", tiny_model)
        there(*check, "--chat-template=chat.jinja").ok()
        assert "--chat-template" in there(*check).fails(1).stdout


def test_a_policy_file_keeps_its_digests_and_a_key_file_its_keys(there, kept, verbatim, tiny_model):
    signed = predicate(json.loads((kept / "response.txt").read_text()))["policy"]["digest"]
    assert signed in there("policy", "show", "policies.json", "sample@1", "--json").ok().stdout
    with Server(verbatim, tiny_model, "--api-keys", kept / "api-keys") as server:
        for key, status in (("a-plain-sample-key", 200), ("a-hashed-sample-key", 200), ("x", 401)):
            assert server("/v1/models", headers={"Authorization": f"Bearer {key}"}).status == status


def test_a_golden_file_checks_and_shards_merge(there, tiny_model):
    check = ("golden", "check", "suite.jsonl", "-m", tiny_model, "--policies=policies.json")
    assert there(*check, "--json").ok().json()["passed"] == 4
    merged = there("golden", "merge", "golden-0.json", "golden-1.json", "--json").ok().json()
    assert merged["passed"] == 4
    merged = there("replay", "--merge", "replay-0.json", "replay-1.json", "--json").ok().json()
    assert merged["matched"] == 3


def test_saved_ab_results_are_an_arm(there, tiny_model):
    saved, fresh = there(*AB, "-m", tiny_model, "--json").ok().json()["arms"]
    assert [tier["distinct_fingerprints"] for tier in saved["tiers"]] == [1, 1]
    assert [tier["load"] for tier in saved["tiers"]] == [tier["load"] for tier in fresh["tiers"]]


def contents(folder):
    """Less the empty lock and the index that any look at a store may leave."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".db-shm")
    return {path: data for path in files if (data := path.read_bytes())}


@pytest.mark.parametrize(
    "path, old, new, status, words",
    [
        ("bundle/format", "1", "99", 3, ("verify", "bundle", *TRUST)),
        ("bundle/format", "1", "99", 3, ("replay", "bundle", *TRUST)),
        ("trust.jsonl", "{", '{"format":99,', 2, ("verify", "bundle", *TRUST)),
        ("policies.json", '"format": 1', '"format": 99', 2, ("policy", "check", "policies.json")),
        ("suite.golden.jsonl", ":1,", ":99,", 3, ("golden", "record", "suite.jsonl", "-m", "M")),
        ("golden-0.json", '"format":1', '"format":99', 3, ("golden", "merge", "golden-0.json")),
        ("replay-0.json", '"format":1', '"format":99', 3, ("replay", "--merge", "replay-0.json")),
        ("ab/a.jsonl", '"format":1', '"format":99', 3, (*AB, "-m", "M")),
    ],
)
def test_a_later_file_is_refused_and_left_alone(
    there, kept, tiny_model, path, old, new, status, words
):
    (kept / path).write_text((kept / path).read_text().replace(old, new, 1))
    before = contents(kept)
    refused = there(*(tiny_model if word == "M" else word for word in words))
    refused.fails(status, "format 99", "use a later release")
    assert contents(kept) == before


def test_a_later_store_is_refused_and_left_alone(verbatim, tiny_model):
    (answer,) = verbatim.answers(tiny_model, [{"prompt": "Hello", "max_tokens": 1}])
    with contextlib.closing(sqlite3.connect(verbatim.store / "audit.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = contents(verbatim.store)
    for words in (
        ("verify",),
        ("replay", "--all"),
        ("run", "-m", tiny_model, "Hello"),
        ("log", "erase", answer["id"], "--reason=why"),
        ("log", "rotate"),
        ("log", "backup", "-o", verbatim.folder / "backup"),
    ):
        verbatim(*words).fails(3, "format 99", "use a later release")
    assert contents(verbatim.store) == before


@pytest.mark.parametrize("part", ["expected", "receipts", "formats", "surface"])
def test_the_recording_tool_overwrites_nothing_that_was_released(tmp_path, part):
    goldens = shutil.copytree(GOLDENS, tmp_path / "goldens")
    tools = shutil.copytree(ROOT / "tools", tmp_path / "tools")
    suite = goldens / "features.jsonl"
    suite.write_text(suite.read_text().replace('"max_tokens": ', '"max_tokens": 1', 1))
    before = contents(goldens)
    python = Verbatim(tmp_path, sys.executable)
    refused = python(tools / "record-goldens", "--only", part, env={"VERBATIM_BUILD": BUILD_DIR})
    refused.fails(1, "is released")
    assert contents(goldens) == before
