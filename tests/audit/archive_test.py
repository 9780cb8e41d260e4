"""The store's own archive of models."""

import os
import shutil
import time

import pytest

from tests.app.server.harness import SHORT, Server, wait_for
from tests.audit.conftest import ask
from tests.harness import ROOT, change_a_weight, write_policies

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


def test_a_start_that_fails_does_not_migrate_the_store(verbatim, tiny_model, odd_machine, tmp_path):
    shutil.copytree(ROOT / "tests/audit/store-0.1.0", verbatim.store)
    before = (verbatim.store / "audit.db").read_bytes()
    unmet = write_policies(tmp_path / "p.json", {"p@1": {"require": {"arithmetic": "hopper-1"}}})
    for command in [("run", "Hello"), ("serve", "--port", 0)]:
        start = (*command, "-m", tiny_model, "--arithmetic", "portable-1")
        verbatim(*start, env=odd_machine(free_bytes=60 << 20)).fails(3, "--no-model-archive")
        verbatim(*start, "--policies", unmet).fails(2, "hopper-1")
        assert (verbatim.store / "audit.db").read_bytes() == before
    (receipt,) = ask(verbatim, tiny_model, {})
    verbatim("replay", receipt).ok()
    assert len(kept(verbatim)) == 1


HARMS = {
    "archive removed": lambda copy: shutil.rmtree(copy.parent),
    "file removed": lambda copy: (copy / "tokenizer.json").unlink(),
    "file truncated": lambda copy: os.truncate(copy / "model.safetensors", 100),
    "file rewritten": change_a_weight,
}


@pytest.mark.parametrize(
    ("harm", "archive"), [*((harm, None) for harm in HARMS), ("archive removed", "shared")]
)
def test_a_server_puts_back_a_model_that_is_lost(verbatim, own_model, tmp_path, harm, archive):
    flags = ["--model-archive", tmp_path / archive] if archive else []
    with Server(verbatim, own_model, *flags) as server:
        (copy,) = (tmp_path / archive).iterdir() if archive else kept(verbatim)
        HARMS[harm](copy)
        wait_for(lambda: server.log("model_kept"))
        assert (server("/health").status, server.complete(SHORT).status) == (200, 200)
    shutil.rmtree(own_model)
    assert verbatim("replay", "--all", "--json", *flags).ok().json()["matched"] == 1


@pytest.mark.parametrize("restored", ["source", "copy"])
def test_a_server_refuses_until_its_model_is_back(verbatim, tiny_model, own_model, restored):
    with Server(verbatim, own_model) as server:
        (copy,) = kept(verbatim)
        change_a_weight(own_model)
        shutil.rmtree(copy.parent)
        wait_for(lambda: any("wrong model" in n["message"] for n in server.log("model_not_kept")))
        server("/health").error(503, "model_not_kept")
        for body in (SHORT, SHORT | {"stream": True}):
            server.complete(body).error(503, "model_not_kept")
        assert server.receipts() == []
        shutil.rmtree(own_model)
        shutil.copytree(tiny_model, own_model if restored == "source" else copy, dirs_exist_ok=True)
        wait_for(lambda: server("/health").status == 200)
        server.complete(SHORT).json()
    shutil.rmtree(own_model, ignore_errors=True)
    verbatim("replay", "--all").ok()


def test_a_server_puts_no_model_in_the_place_of_a_store_that_is_away(verbatim, tiny_model):
    with Server(verbatim, tiny_model) as server:
        away = verbatim.store.rename(verbatim.store.with_name("away"))
        time.sleep(1.5)  # several looks
        server("/health").error(503, "store_unwritable")
        assert not verbatim.store.exists()
        away.rename(verbatim.store)
        assert server("/health").status == 200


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
