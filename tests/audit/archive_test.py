"""The store's own archive of models."""

import shutil

import pytest

from tests.app.server.harness import Server
from tests.audit.conftest import ask
from tests.harness import change_a_weight

EXPIRE = ("log", "expire", "--older-than", "0s")


@pytest.fixture
def own_model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def kept(verbatim):
    return sorted((verbatim.store / "models").glob("*"))


def test_a_receipt_replays_after_its_model_is_overwritten_or_deleted(verbatim, own_model, tmp_path):
    ask(verbatim, own_model, {})
    with (own_model / "model.safetensors").open("r+b") as file:  # in place, as a link would share
        file.seek(-2, 2)
        file.write(b"\1\1")
    ask(verbatim, own_model, {})
    shutil.rmtree(own_model)
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 2
    verbatim("log", "export", "--all", "--with-model", "-o", tmp_path / "bundle").ok()
    assert len(kept(verbatim)) == 2
    assert "models" in verbatim("log", "backup", "-o", tmp_path / "backup").ok().stderr


def test_a_copy_is_made_once_and_mended_when_it_was_written_to(verbatim, own_model):
    ask(verbatim, own_model, {})
    (copy,) = kept(verbatim)
    inode = (copy / "model.safetensors").stat().st_ino
    ask(verbatim, own_model, {})
    assert (copy / "model.safetensors").stat().st_ino == inode
    change_a_weight(copy)
    (copy / "config.json").unlink()
    (copy / "config.json").symlink_to(own_model / "config.json")
    ask(verbatim, own_model, {})
    shutil.rmtree(own_model)
    verbatim("replay", "--all").ok()


def test_serve_keeps_a_hub_model_and_run_does_not(verbatim, tiny_model, tmp_path):
    repository, commit = tmp_path / "hub/models--org--tiny", "a" * 40
    snapshot = shutil.copytree(tiny_model, repository / "snapshots" / commit)
    verbatim.env["HF_HUB_CACHE"] = tmp_path / "hub"
    ask(verbatim, snapshot, {})
    with Server(verbatim, snapshot, "--no-model-archive"):
        assert kept(verbatim) == []
    with Server(verbatim, snapshot):
        assert len(kept(verbatim)) == 1


def test_run_keeps_a_snapshot_that_lies_outside_the_cache(verbatim, tiny_model, tmp_path):
    snapshot = tmp_path / "scratch/models--org--tiny/snapshots" / ("a" * 40)
    ask(verbatim, shutil.copytree(tiny_model, snapshot), {})
    shutil.rmtree(tmp_path / "scratch")
    verbatim("replay", "--all").ok()


def test_with_no_room_for_the_model_the_start_fails(verbatim, tiny_model, odd_machine):
    cramped = odd_machine(free_bytes=60 << 20)
    for command in [("run", "Hello"), ("serve", "--port", 0)]:
        result = verbatim(*command, "-m", tiny_model, env=cramped)
        assert result.fails(3, "MB free", "--no-model-archive").stdout == ""
    ask(verbatim, tiny_model, {}, flags=["--no-model-archive"], env=cramped)


def test_expiry_drops_only_what_nothing_needs_from_its_own_archive(verbatim, tiny_models, tmp_path):
    spent, held, running, elsewhere = (tiny_models(seed=seed) for seed in range(4))
    ask(verbatim, spent, {})
    (dropped,) = kept(verbatim)
    verbatim("log", "hold", *ask(verbatim, held, {}), "--reason", "appeal").ok()
    ask(verbatim, elsewhere, {}, flags=["--model-archive", tmp_path / "shared"])
    (verbatim.store / "models/notes.txt").touch()
    with Server(verbatim, running):
        before = kept(verbatim)
        assert "dropped 1 model" in verbatim(*EXPIRE).ok().stdout
        assert kept(verbatim) == [path for path in before if path != dropped]
    assert "dropped 1 model" in verbatim(*EXPIRE).ok().stdout
    assert len(kept(verbatim)) == 2 and len(list((tmp_path / "shared").iterdir())) == 1
