"""A busy hub, a revision that has gone, and the environment: all as in huggingface_hub."""

import time
from pathlib import Path

import pytest

from tests.app.server.harness import SHORT, Server
from tests.engine.model import folders
from tests.harness import predicate
from tests.service.hub.mock_hub import NAME, contents

one_shape = pytest.mark.parametrize("hub", ["hub"], indirect=True)


def pull(verbatim, **env):
    return Path(verbatim("pull", NAME, env=env).ok().stdout.rstrip("\n"))


@one_shape
@pytest.mark.parametrize("faults", [[429], [None, 503], [None, None, 502], ["drop"] * 3], ids=str)
def test_a_listing_is_asked_for_again(verbatim, hub, tiny_model, faults):
    hub.listing_faults = list(faults)
    assert contents(pull(verbatim)) == contents(tiny_model)
    assert not hub.listing_faults


@one_shape
def test_a_busy_hub_does_not_leave_the_cache_on_an_old_commit(verbatim, hub, tiny_models):
    pull(verbatim)
    commit = hub.publish(tiny_models(seed=1))
    hub.listing_faults = [503]
    assert pull(verbatim).name == commit


@one_shape
@pytest.mark.parametrize(
    ("where", "fault", "seconds"),
    [
        ("faults", (429, {"Retry-After": 2}), 3),
        ("listing_faults", (503, {"Retry-After": 1}), 2),
        ("faults", (429, {"RateLimit": '"resolvers"; r=0; t=1', "Retry-After": 500}), 2),
        ("faults", (429, {"RateLimit": '"resolvers";r=7;t=500'}), 1),
        ("faults", (503, {"Retry-After": "Wed, 21 Oct 2099 07:28:00 GMT"}), 1),
    ],
)
def test_it_waits_as_long_as_the_hub_asks(verbatim, hub, where, fault, seconds):
    getattr(hub, where).append(fault)
    assert f"trying again in {seconds} s" in verbatim("pull", NAME).ok().stderr
    assert (verbatim.folder / "sleeps").read_text() == f"{seconds}\n"


@one_shape
def test_it_gives_up_after_five_more_tries_and_at_once_on_a_refusal(verbatim, hub):
    hub.listing_faults = [(503, {"Retry-After": 0})] * 7
    verbatim("pull", NAME).fails(3, "503")
    assert len(hub.seen) == 6
    hub.listing_faults = [403, 403]
    verbatim("pull", NAME).fails(3, "403")
    assert len(hub.seen) == 7


@one_shape
def test_a_deleted_revision_is_not_answered_from_the_cache(verbatim, hub):
    folder = pull(verbatim)
    hub.listing_faults = [(401, {"X-Error-Code": "RepoNotFound"})]
    assert pull(verbatim) == folder
    del hub.refs["main"]
    assert not verbatim("pull", NAME).fails(3, "no such revision").stdout
    verbatim("run", "-m", NAME, "--max-tokens", 1, "Hi").ok()  # which asks nothing


@one_shape
def test_the_token_is_found_where_huggingface_hub_finds_it(verbatim, hub, cache, tmp_path):
    def sent(**env):
        hub.seen.clear()
        pull(verbatim, HOME=tmp_path, **env)
        return hub.seen[0].authorization

    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("saved\n")
    (tmp_path / "secret").write_text("mounted\r\n")
    assert sent() == sent(HF_TOKEN=" ") == "Bearer saved"
    assert sent(HF_TOKEN_PATH="~/secret") == "Bearer mounted"
    assert sent(HF_TOKEN_PATH="~/secret", HUGGING_FACE_HUB_TOKEN="old") == "Bearer old"
    assert sent(HF_TOKEN="new", HUGGING_FACE_HUB_TOKEN="old") == "Bearer new"
    assert sent(HF_TOKEN_PATH="~/absent") is None
    assert sent(HF_TOKEN="new", HF_HUB_DISABLE_IMPLICIT_TOKEN=1) is None


@one_shape
def test_no_message_has_the_password_of_a_mirror(verbatim, hub):
    verbatim.env["HF_ENDPOINT"] = hub.url().replace("//", "//ann:a-password@")
    hub.listing_faults, hub.faults = [403, 200], [404]
    said = [verbatim("pull", NAME).fails(3, hub.url()).stderr for _ in range(3)]
    hub.serve_as = lambda name, data: data + b"!"
    said.append(verbatim("pull", NAME).fails(1, hub.url()).stderr)
    assert "a-password" not in "".join(said)


@one_shape
def test_older_names_and_variables_in_paths_are_read(verbatim, hub, tmp_path):
    places = {
        "old": {"HUGGINGFACE_HUB_CACHE": tmp_path / "old"},
        "new": {"HUGGINGFACE_HUB_CACHE": tmp_path / "old", "HF_HUB_CACHE": tmp_path / "new"},
        "a/hub": {"HF_HOME": "$SCRATCH/a"},
        "b/$UNSET/${": {"HF_HUB_CACHE": "${SCRATCH}/b/$UNSET/${"},
        "hub": {"HF_HOME": "~"},
    }
    for place, env in places.items():
        assert pull(verbatim, HOME=tmp_path, SCRATCH=tmp_path, **env).parents[2] == tmp_path / place
    hub.seen.clear()
    verbatim("pull", NAME, env={"TRANSFORMERS_OFFLINE": 1}).fails(3, "TRANSFORMERS_OFFLINE is set")
    assert not hub.seen


@pytest.mark.parametrize("links", [True, False])
def test_a_template_in_its_folder_is_fetched(verbatim, hub, tmp_path, links):
    model = folders.TOKENIZERS["both templates in the folder"].write(tmp_path / "model")
    hub.publish(model)
    snapshot = pull(verbatim, HF_HUB_DISABLE_SYMLINKS=int(not links))
    assert contents(snapshot) == contents(model)
    assert (snapshot / folders.TOOL_TEMPLATE).is_symlink() == links


@one_shape
@pytest.mark.full
def test_a_stalled_download_is_tried_again_after_the_users_timeout(verbatim, hub, tiny_model):
    hub.faults = [lambda socket, body: time.sleep(50) or socket.write(body)]
    assert contents(pull(verbatim, HF_HUB_DOWNLOAD_TIMEOUT=1)) == contents(tiny_model)
    assert len(hub.downloads("model.safetensors")) == 2


@one_shape
def test_a_server_takes_a_revision_and_a_cache_as_vllm_does(verbatim, hub, tiny_models, tmp_path):
    commit = hub.publish(tiny_models(seed=1), "v2")
    flags = ("--revision", "v2", "--tokenizer-revision", "v2", "--download-dir", tmp_path / "own")
    with Server(verbatim, NAME, *flags) as server:
        answer = server.complete(SHORT | {"model": NAME}).json()
    assert predicate(answer)["model"]["commit"] == commit
    assert (
        list((tmp_path / "own").glob(f"*/snapshots/{commit}"))
        and not (tmp_path / "hf/hub").exists()
    )
