"""No name or link in a model or a bundle leads to the reader's other files. What lies outside is
always the right file, so following the path would succeed. pull_test.py covers a hub's names."""

import hashlib
import json
import os
import shutil

import pytest

INDEX = "model.safetensors.index.json"


@pytest.fixture
def sharded(tiny_models, tmp_path):
    return shutil.copytree(tiny_models("mistral"), tmp_path / "model")


def first_shard(folder):
    return min(folder.glob("*.safetensors"))


def move_and_link(path, to):
    to.parent.mkdir(parents=True, exist_ok=True)
    path.rename(to)
    path.symlink_to(os.path.relpath(to, path.parent))


@pytest.mark.parametrize(
    "name",
    [
        "../x",
        "{outside}/x",
        "sub/../../x",
        "sub/x",
        "./x",
        "..\\x",
        "%2e%2e%2fx",
        ".x",
        "-x",
        "x\n",
    ],
)
def test_an_index_names_only_plain_files_beside_it(verbatim, sharded, tmp_path, name):
    name, shard = name.format(outside=tmp_path) + ".safetensors", first_shard(sharded)
    (sharded / "sub").mkdir()
    shard.rename(sharded / name)
    index = (sharded / INDEX).read_text()
    (sharded / INDEX).write_text(index.replace(json.dumps(shard.name), json.dumps(name)))
    verbatim("pull", sharded).fails(2, INDEX, "not the plain name")


@pytest.mark.parametrize(
    "place", ["outside/x", "model-twin/x.safetensors", "my{}", "{}.old", "{}/x", "a" * 29]
)
def test_a_shard_may_not_link_out_to_another_name(verbatim, sharded, tmp_path, place):
    shard = first_shard(sharded)
    move_and_link(shard, tmp_path / place.format(shard.name))
    verbatim("pull", sharded).fails(2, shard, "link out of")
    verbatim("run", "-m", sharded, "Hi").fails(2, shard, "link out of")


def test_a_link_may_not_leave_by_way_of_another(verbatim, sharded, tmp_path):
    shard = first_shard(sharded)
    move_and_link(shard, sharded / "data" / "x")
    verbatim("pull", sharded).ok()
    move_and_link(sharded / "data", tmp_path / "outside")
    verbatim("pull", sharded).fails(2, shard, "link out of")


def test_a_template_may_not_link_to_a_private_file(verbatim, model, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    (model / "chat_template.jinja").symlink_to(tmp_path / "secret")
    verbatim("run", "-m", model, "Hi").fails(2, "chat_template.jinja", "link out of")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_a_shard_is_a_regular_file(verbatim, sharded, make):
    (shard := first_shard(sharded)).unlink()
    make(shard)
    verbatim("pull", sharded).fails(2, shard)


@pytest.mark.parametrize(
    "layout",
    [
        "blobs/{sha256}",  # the Hugging Face cache
        ".git/annex/objects/Xy/zW/SHA256E-s1--{sha256}.json",
        ".dvc/cache/files/md5/ab/{sha256:.30}",
        "nix/store/0c0fnkfpxbmq6s5x8ynvk3zq1g7w9ihr-{name}",
        "another-disk/{name}",
        "model/..2026_01_31/{name}",  # a Kubernetes volume
    ],
)
def test_the_links_that_people_have_are_followed(verbatim, sharded, tmp_path, layout):
    def digests(folder):
        return verbatim("pull", "--json", folder).ok().json()["files"]

    clean = digests(sharded)
    for path in list(sharded.iterdir()):
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        move_and_link(path, tmp_path / layout.format(sha256=sha256, name=path.name))
    (tmp_path / "current").symlink_to(sharded)
    assert digests(tmp_path / "current") == clean


PARTS = ["checkpoint", "records", "records/*", "proofs/*", "openings", "openings/*", "model"]
PARTS += ["model/*", "model/**/config.json"]


@pytest.mark.parametrize("part", PARTS)
def test_a_bundle_may_hold_no_link(verbatim, evidence, bundle, tmp_path, part):
    move_and_link(path := min(bundle.glob(part)), tmp_path / "outside" / path.name)
    for command in (["verify"], ["replay"], ["log", "show"]):
        result = verbatim(*command, bundle, "--trust", evidence.trust).fails(1)
        assert f"{path} is a link" in result.stdout + result.stderr


def test_a_log_of_a_bundle_may_not_be_a_link(verbatim, evidence, tmp_path):
    (tmp_path / "several").mkdir()
    (tmp_path / "several/log-1").symlink_to(evidence.bundle)
    result = verbatim("verify", tmp_path / "several", "--trust", evidence.trust).fails(1)
    assert "log-1 is a link" in result.stdout + result.stderr


@pytest.mark.parametrize("part", ["checkpoint", "openings/*", "model/**/model.safetensors"])
def test_a_fifo_in_a_bundle_is_never_opened(verbatim, evidence, bundle, part):
    (path := min(bundle.glob(part))).unlink()
    os.mkfifo(path)
    verbatim("replay", bundle, "--trust", evidence.trust).fails(1, path, "special file")


@pytest.mark.parametrize("name", ["-1.json", "01.json", "1.json ", "1\n.json", "%2e%2e"])
def test_a_record_is_named_by_its_index_alone(verbatim, evidence, bundle, name):
    (bundle / "records/1.json").rename(bundle / "records" / name)
    result = verbatim("verify", bundle, "--trust", evidence.trust).fails(1)
    assert "not named for a record's index" in result.stdout + result.stderr


def test_the_auditors_own_links_change_nothing(verbatim, evidence, bundle, tmp_path):
    (bundle / "trust.jsonl").symlink_to(evidence.trust)
    (tmp_path / "case").symlink_to(bundle)
    replayed = verbatim("replay", tmp_path / "case", "--trust", bundle / "trust.jsonl", "--json")
    assert replayed.ok().json()["matched"] == 1


def test_a_bundles_model_is_the_only_one_tried(verbatim, evidence, bundle):
    next(bundle.glob("model/**/model.safetensors")).unlink()
    result = verbatim("replay", bundle, "--trust", evidence.trust).fails(3)
    assert f"{bundle}/model" in result.stdout + result.stderr
