"""A file that a cached snapshot lacks is absent only if the hub, or its record, says so."""

import json
import shutil

import pytest

from tests import harness
from tests.engine.model import folders
from tests.service.hub.mock_hub import NAME, contents, tree_entry

HI = [{"prompt": "Hi", "max_tokens": 1}]
OFFLINE = {"HF_HUB_OFFLINE": 1}
# Each of its files changes an answer.
FULL = folders.Folder(
    {folders.TOOL_TEMPLATE: folders.FOR_TOOLS, folders.MAP: {"bos_token": "<|im_start|>"}}
    | {folders.ADDED: {"<new>": 500}},
    "qwen3",
)
OPTIONAL = [folders.GENERATION, folders.SETTINGS, "chat_template.jinja", *FULL.changes]


def fill(cache, hub, without=()):
    """Lays the hub's main commit out as release 0.1.0 and other tools do, with no record."""
    repo, commit = cache / "models--org--tiny", hub.refs["main"]
    for folder in ("blobs", "refs"):
        (repo / folder).mkdir(parents=True, exist_ok=True)
    (repo / "refs/main").write_text(commit)
    for name, data in hub.commits[commit].items():
        if name not in without:
            entry, link = tree_entry(name, data), repo / "snapshots" / commit / name
            blob = entry.get("lfs", entry)["oid"]
            (repo / "blobs" / blob).write_bytes(data)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to("../" * (2 + name.count("/")) + f"blobs/{blob}")
    return repo / "snapshots" / commit


def digest_of(verbatim, folder):
    return verbatim("pull", "--json", folder).ok().json()["model_digest"]


def signed_digest(verbatim, *flags, model=NAME, **options):
    [response] = verbatim.answers(model, HI, *flags, **options)
    return harness.predicate(response)["model"]["digest"]


@pytest.mark.parametrize("left_out", OPTIONAL)
def test_what_another_tool_left_out_is_fetched_or_missed(verbatim, hub, cache, tmp_path, left_out):
    whole = FULL.write(tmp_path / "model")
    hub.publish(whole)
    snapshot = fill(cache, hub, without=[left_out])
    for model in (NAME, snapshot):
        result = verbatim("run", "-m", model, "Hi", env=OFFLINE)
        result.fails(3, f"verbatim pull {NAME}@{snapshot.name}", "HF_HUB_OFFLINE")

    assert signed_digest(verbatim) == digest_of(verbatim, whole)
    assert [seen.path.split(f"{snapshot.name}/")[1] for seen in hub.downloads()] == [left_out]
    assert contents(snapshot) == contents(whole)
    assert signed_digest(verbatim, "--store", tmp_path / "new", env=OFFLINE)


def test_making_it_whole_stays_on_its_commit(verbatim, hub, cache, tiny_model, tiny_models):
    snapshot = fill(cache, hub, without=[folders.GENERATION])
    hub.publish(tiny_models(seed=1))
    assert signed_digest(verbatim) == digest_of(verbatim, tiny_model)
    assert (snapshot.parent.parent / "refs/main").read_text() == snapshot.name


def test_the_hub_is_asked_once(verbatim, hub, cache):
    snapshot = fill(cache, hub)
    signed_digest(verbatim)
    assert hub.seen and not hub.downloads()
    assert (cache / "models--org--tiny/.no_exist" / snapshot.name / "chat_template.jinja").is_file()
    hub.seen.clear()
    signed_digest(verbatim)
    assert not hub.seen


def test_an_adapter_that_was_left_behind_is_found(verbatim, hub, cache, tmp_path):
    hub.publish(folders.Folder(folders.ADAPTER).write(tmp_path / "model"))
    signed_digest(
        verbatim, model=shutil.copytree(fill(cache, hub, folders.ADAPTER), tmp_path / "b")
    )
    verbatim("run", "-m", NAME, "Hi").fails(2, "adapter_config.json")
    verbatim("run", "-m", NAME, "Hi", env=OFFLINE).fails(2, "adapter_config.json")


def test_files_that_transformers_would_not_read_are_not_fetched(verbatim, hub, tmp_path):
    hub.publish(folders.TOKENIZERS["a map beside a decoder"].write(tmp_path / "model"))
    verbatim("pull", NAME).ok()
    assert not hub.downloads(folders.MAP)
    assert signed_digest(verbatim, env=OFFLINE) == digest_of(verbatim, tmp_path / "model")


@pytest.mark.parametrize("left_out", [None, folders.GENERATION])
def test_huggingface_hubs_own_listing_is_a_record(verbatim, hub, cache, tiny_model, left_out):
    signed_digest(verbatim, model=tiny_model)
    snapshot = fill(cache, hub, without=[left_out])
    files = {name: {"size": len(data)} for name, data in contents(tiny_model).items()}
    listing = cache / f"models--org--tiny/trees/{snapshot.name}.json"
    listing.parent.mkdir()
    listing.write_text(json.dumps({"format_version": 1, "files": files}))
    if left_out:  # even though the store names the digest without it
        signed_digest(verbatim, model=shutil.copytree(snapshot, verbatim.folder / "copy"))
        verbatim("run", "-m", NAME, "Hi", env=OFFLINE).fails(3, left_out, "one of its files")
        verbatim("pull", NAME, env=OFFLINE).fails(3, left_out)
    else:
        signed_digest(verbatim, "--store", verbatim.folder / "new")
        assert not hub.seen


@pytest.fixture(params=["offline", pytest.param("down", marks=pytest.mark.full)])
def unrecorded(request, verbatim, hub, cache):
    """A whole snapshot with no record, and no hub to ask."""
    snapshot = fill(cache, hub)
    hub.down = True
    verbatim.env |= OFFLINE if request.param == "offline" else {}
    verbatim("run", "-m", NAME, "Hi").fails(3, "verbatim pull", "chat_template.jinja")
    return snapshot


def test_it_runs_if_the_store_names_its_digest(verbatim, unrecorded, tiny_model, tiny_models):
    signed_digest(verbatim, model=tiny_models(seed=1))
    verbatim("run", "-m", NAME, "Hi").fails(3, "verbatim pull")
    digest = signed_digest(verbatim, model=tiny_model)
    assert signed_digest(verbatim) == signed_digest(verbatim, model=unrecorded) == digest
    verbatim("replay", "--all", "-m", NAME, "-m", tiny_models(seed=1)).ok()


def test_it_runs_if_a_policy_names_its_digest(verbatim, unrecorded, tiny_model, tmp_path):
    def requiring(digest):
        policies = {"p@1": {"require": {"model_digest": digest}}}
        return ["--policies", harness.write_policies(tmp_path / "policies.json", policies)]

    verbatim("run", "-m", NAME, "Hi", *requiring("sha256:" + "0" * 64)).fails(3, "verbatim pull")
    digest = digest_of(verbatim, tiny_model)
    assert signed_digest(verbatim, *requiring(digest)) == digest


def test_it_runs_if_a_golden_names_its_digest(verbatim, unrecorded, tiny_model, tmp_path):
    suite = harness.write_json_lines(tmp_path / "suite.jsonl", [{"custom_id": "a", **HI[0]}])
    record = ["golden", "record", suite, "--arithmetic", "portable-1", "-m"]
    verbatim(*record, NAME).fails(3, "verbatim pull")
    verbatim(*record, tiny_model).ok()
    verbatim("golden", "check", suite, "-m", NAME).ok()


def test_pull_says_what_it_cannot_tell(verbatim, unrecorded):
    result = verbatim("pull", NAME).ok()
    assert result.stdout == f"{unrecorded}\n" and "may not be whole" in result.stderr


@pytest.mark.parametrize("name", ["xlm_roberta", "qwen3_embedding"])
@pytest.mark.parametrize("left_out", ["modules.json", "1_Pooling/config.json"])
def test_a_model_that_pools_needs_its_files(verbatim, hub, cache, tiny_models, name, left_out):
    hub.publish(tiny_models(name))
    snapshot = fill(cache, hub, without=[left_out])
    verbatim("run", "-m", NAME, "Hi", env=OFFLINE).fails(3, "verbatim pull")
    verbatim("run", "-m", NAME, "Hi").ok()
    assert contents(snapshot) == contents(tiny_models(name))
    verbatim("run", "-m", NAME, "--store", verbatim.folder / "new", "Hi", env=OFFLINE).ok()
