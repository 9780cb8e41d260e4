"""This build opens each release's sample of every stored format, and refuses a later format."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from tests.app.server.harness import Server
from tests.audit import buckets
from tests.goldens import samples
from tests.goldens.kept import GOLDENS, copy_of
from tests.goldens.samples import ARCHIVE, KEYS
from tests.harness import ROOT, Verbatim, predicate
from tools.sample_outsiders import running

RELEASES = sorted(folder.name for folder in (GOLDENS / "formats").iterdir())
TRUST = ("--trust", "trust.jsonl")
AB = ("ab", "--a=saved=ab", "--b=invariant", "--tiers=1,2", "--repeats=2", "--similarity=none")


@pytest.fixture(params=RELEASES)
def kept(request, tmp_path):
    if save := samples.FOLDERS.get(request.param):
        return samples.record(save, tmp_path / "recording", tmp_path / "kept")
    return copy_of(GOLDENS / "formats" / request.param, tmp_path)


def of(name):
    """Makes `kept` a folder within a release's samples; and once, that folder as recorded now."""
    released = [f"{path.parent.name}/{name}" for path in sorted(GOLDENS.glob(f"formats/*/{name}"))]
    now = pytest.param(name, marks=pytest.mark.full, id="now")
    return pytest.mark.parametrize("kept", [*released, now], indirect=True)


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


@of("anchored")
def test_anchors_and_grants_verify(there):
    there("verify", "response.txt", *TRUST).ok()
    for source in ("bundle", "backup"):
        outsiders = ("--timestamp-ca=ca.pem", "--witnesses=witnesses")
        found = there("verify", source, *TRUST, *outsiders, "--json").ok().json()["anchors"]
        assert found["timestamp"]["covered"] == found["witness"]["covered"] == 2


@of("dialects")
def test_responses_messages_and_copies_verify_and_replay(there, kept, tiny_model):
    for name in ("responses", "messages"):
        assert '"tide"' in (kept / f"{name}-copy.txt").read_text().replace("\\", "")
        for saved, asked in ((name, name), (f"{name}-copy", name), (f"{name}-stream",) * 2):
            there("verify", f"{saved}.txt", "--request", f"{asked}.request.json", *TRUST).ok()
    assert there("replay", "bundle", *TRUST, "-m", tiny_model, "--json").ok().json()["matched"] == 4
    check = ("golden", "check", "suite.jsonl", "-m", tiny_model)
    there(*check, "--chat-template=chat.jinja").ok()
    assert "--chat-template" in there(*check).fails(1).stdout


@of("cases")
def test_a_whole_case_verifies_replays_and_keeps_its_hold(there, kept, tmp_path):
    for name in ("embeddings", "rerank", "turn-2", "event"):
        there("verify", f"{name}.txt", "--request", f"{name}.request.json", *TRUST).ok()
    with contextlib.closing(sqlite3.connect(kept / "store/audit.db")) as database:
        assert database.execute("SELECT * FROM deltas").fetchall()
    models = samples.case_models(tmp_path)
    for source in (["bundle"], ["--store=store", "--all"]):
        replayed = there("replay", *source, *TRUST, *models, "--json").ok().json()
        assert (replayed["matched"], replayed["events"], replayed["log"]) == (4, 1, "pass")
    merged = there("whatif", "--merge", "whatif-0.json", "whatif-1.json", "--json").ok().json()
    assert merged["unchanged"] == 4

    resumed = json.loads((kept / "verified.json").read_text())
    (note,) = resumed["verified_stores"].values()
    resumed["verified_stores"] = {str((kept / "store").resolve()): note}
    (kept / "verified.json").write_text(json.dumps(resumed))
    there("run", *models[:2], "Hi", "--max-tokens=1", "--metadata=case=1", "--store=store").ok()
    report = there("verify", "store", *TRUST, "--resume=verified.json", "--json").ok().json()
    assert report["receipts"] == 1 and report["not_read_again"]

    case = ("--where", "case=1", "--reason=why", "--store=store")
    there("log", "erase", *case).fails(3, "legal hold")
    there("log", "hold", *case, "--release").ok()
    assert there("log", "erase", *case, "--json").ok().json()["erased"] == 6
    there("verify", "store", *TRUST).ok()


def assert_only_adas_is_left(there, model, *source):
    replayed = there("replay", "--all", *source, *KEYS, *model, "--json").ok().json()
    assert (replayed["matched"], replayed["skipped_as"]["erased"]) == (1, 1)


@of("encrypted")
def test_encrypted_content_is_read_searched_and_erased(there, tiny_model):
    model, store = ("-m", tiny_model), ("--store=store", *KEYS)
    assert_only_adas_is_left(there, model, "--store=store", *TRUST)
    assert_only_adas_is_left(there, model, "--store=backup", "--trust=first-trust.jsonl")
    ada = ("--where", "user=ada", "--reason=why", *store)
    there("log", "erase", *ada).fails(3, "legal hold")
    there("log", "hold", *ada, "--release").ok()
    assert there("log", "erase", *ada, "--json").ok().json()["erased"] == 1
    there("run", *model, "Hi", "--max-tokens=1", *store).ok()
    there("verify", *store, *TRUST).ok()


@of("encrypted")
def test_an_archive_is_read_restored_and_added_to(there, kept, verbatim, tiny_model):
    bucket = buckets.Mock()
    verbatim.env |= buckets.variables(bucket.port) | {"XDG_CACHE_HOME": verbatim.folder}
    for key, version in json.loads((kept / "versions.json").read_text()).items():
        path = (kept / "segments" if "/stores/" in key else tiny_model) / key.rpartition("/")[2]
        bucket.objects[key] = [buckets.Version(path.read_bytes(), until=2**32)]
        bucket.objects[key][0].id = version
    with running(bucket):
        read = ("verify", "--store", ARCHIVE, *TRUST, *KEYS, "--json")
        assert there(*read, "--timestamp-ca=ca.pem").ok().json()["anchors"]["timestamp"]["covered"]
        there("log", "restore", ARCHIVE, "-o", "restored").ok()
        assert_only_adas_is_left(there, (), "--store=restored", *TRUST)
        there("log", "anchor", "--archive", ARCHIVE, "--store=store", *KEYS).ok()
        assert there(*read).ok().json()["events"] == 256


@of("plugin")
def test_the_plugin_finds_and_passes_its_goldens(kept, tmp_path):
    project = samples.plugin_project(tmp_path / "project", (kept / "tests.txt").read_text())
    shutil.copytree(kept / "goldens", project.folder / "goldens")
    assert project.run() == {}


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
    suite = goldens / "features.jsonl"
    suite.write_text(suite.read_text().replace('"max_tokens": ', '"max_tokens": 1', 1))
    before = contents(goldens)
    refused = Verbatim(tmp_path, ROOT / "tools/record-goldens")("--only", part, "--into", goldens)
    refused.fails(1, "is released")
    assert contents(goldens) == before
