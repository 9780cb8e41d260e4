"""`verbatim pull` and first use, against both shapes of hub."""

import hashlib
import json
import os
import pty
import resource
import threading
import time
from pathlib import Path

import pytest

from tests import harness
from tests.service.hub.mock_hub import NAME, contents, git_id

WEIGHTS = "model.safetensors"
HI = [{"prompt": "Hi", "max_tokens": 1}]


def pull(verbatim, name=NAME, **options):
    return Path(verbatim("pull", name, **options).ok().stdout.rstrip("\n"))


def cut_after(n):
    return lambda socket, body: socket.write(body[:n])


def damage(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize("family", ["qwen3", "mistral", "qwen3_5_moe"])
def test_pull_fills_the_standard_cache_with_only_what_is_needed(
    verbatim, hub, cache, tiny_models, family
):
    others = ["README.md", "onnx/config.json", "consolidated.safetensors", "../../escape.json"]
    commit = hub.publish(tiny_models(family), changes=dict.fromkeys(others, b"x"))
    repo = cache / "models--org--tiny"

    assert pull(verbatim) == repo / "snapshots" / commit

    files = contents(tiny_models(family))
    assert contents(repo / "snapshots" / commit) == files
    assert len(hub.downloads()) == len(list((repo / "blobs").iterdir())) == len(files)
    assert (repo / "refs" / "main").read_text() == commit
    link = repo / "snapshots" / commit / "config.json"
    assert os.readlink(link) == f"../../blobs/{git_id(files['config.json'])}"


def test_json_gives_the_digest_that_sha256sum_gives(verbatim, hub, tiny_model):
    sums = {n: hashlib.sha256(data).hexdigest() for n, data in sorted(contents(tiny_model).items())}
    lines = "".join(f"{digest}  {name}\n" for name, digest in sums.items())
    report = verbatim("pull", "--json", NAME).ok().json()
    assert report["files"] == sums
    assert report["model_digest"] == "sha256:" + hashlib.sha256(lines.encode()).hexdigest()
    assert (report["name"], report["commit"]) == (NAME, hub.refs["main"])


def test_first_use_downloads_and_later_use_asks_nothing(verbatim, hub):
    verbatim.answers(NAME, HI)
    assert hub.downloads(WEIGHTS)
    hub.seen.clear()
    verbatim.answers(NAME, HI)
    verbatim.answers(f"{NAME}@{hub.refs['main']}", HI)
    assert not hub.seen


def test_pull_follows_a_revision_and_fetches_only_what_changed(verbatim, hub, tiny_models):
    first = pull(verbatim)
    commit = hub.publish(tiny_models(seed=1))
    hub.seen.clear()
    assert pull(verbatim).name == commit
    assert [seen.path.rsplit("/")[-1] for seen in hub.downloads()] == [WEIGHTS]
    assert pull(verbatim, f"{NAME}@{first.name}") == first

    hub.refs["refs/pr/1"] = first.name
    assert pull(verbatim, f"{NAME}@refs/pr/1") == first
    assert pull(verbatim, f"{NAME}@refs/pr/1", env={"HF_HUB_OFFLINE": "1"}) == first


def test_a_failed_update_leaves_the_old_model_in_use(verbatim, hub, tiny_models):
    first = pull(verbatim)
    hub.publish(tiny_models(seed=1))
    hub.faults = [404]
    verbatim("pull", NAME).fails(3, WEIGHTS, "404")
    assert pull(verbatim, env={"HF_HUB_OFFLINE": "1"}) == first


def test_a_cached_model_is_checked_offline(verbatim, hub):
    verbatim("pull", NAME, env={"HF_HUB_OFFLINE": "true"}).fails(3, NAME, "HF_HUB_OFFLINE")
    assert not hub.seen
    folder = pull(verbatim)
    hub.down = True
    result = verbatim("pull", NAME).ok()
    assert result.stdout == f"{folder}\n" and "using the cached model" in result.stderr
    verbatim("pull", "org/other").fails(3, "org/other", hub.url())
    damage(folder / WEIGHTS)
    verbatim("pull", NAME).fails(1, WEIGHTS, "damaged")


def test_pull_repairs_a_damaged_cache(verbatim, hub, tiny_model):
    folder = pull(verbatim)
    damage(folder / WEIGHTS)
    damage(folder / "tokenizer.json")
    (folder / "generation_config.json").resolve().unlink()
    assert f"{WEIGHTS} is damaged" in verbatim("pull", NAME).ok().stderr
    assert contents(folder) == contents(tiny_model)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_dropped_connection_is_resumed(verbatim, hub, tiny_model, ranges):
    hub.ranges = ranges
    hub.faults = [cut_after(1000), 503, cut_after(5000)]
    assert contents(pull(verbatim)) == contents(tiny_model)
    asked = [seen.range for seen in hub.downloads(WEIGHTS)]
    assert asked == [None, "bytes=1000-", "bytes=1000-", f"bytes={6000 if ranges else 5000}-"]


@pytest.mark.parametrize("left_behind", ["sound", "damaged", "too long"])
def test_the_next_run_resumes(verbatim, hub, cache, tiny_model, left_behind):
    hub.faults = [cut_after(1000), 403]
    verbatim("pull", NAME).fails(3, "resume")
    [partial] = cache.glob("*/blobs/*.incomplete")
    if left_behind == "damaged":
        damage(partial)
    if left_behind == "too long":
        partial.write_bytes(bytes(2 << 20))
    hub.seen.clear()
    assert contents(pull(verbatim)) == contents(tiny_model)
    wanted = {"sound": ["bytes=1000-"], "damaged": ["bytes=1000-", None], "too long": [None]}
    assert [seen.range for seen in hub.downloads()] == wanted[left_behind]


def test_a_full_disk_is_reported_and_loses_nothing(verbatim, hub, tiny_model):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    verbatim("pull", NAME, preexec_fn=limit_files).fails(3, f"cannot write {WEIGHTS}")
    assert contents(pull(verbatim)) == contents(tiny_model)
    assert [seen.range for seen in hub.downloads(WEIGHTS)] == [None, "bytes=100000-"]


@pytest.mark.parametrize("victim", [WEIGHTS, "config.json"])
@pytest.mark.parametrize("kept", [-1, None], ids=["changed", "longer"])
def test_wrong_bytes_are_never_kept(verbatim, hub, cache, victim, kept):
    hub.serve_as = lambda name, data: data[:kept] + b"!" if name == victim else data
    verbatim("pull", NAME).fails(1, victim)
    verbatim("run", "-m", NAME, "Hi").fails(3, victim)
    for pattern in [f"snapshots/*/{victim}", "blobs/*.incomplete", "refs/*"]:
        assert not list(cache.glob(f"*/{pattern}"))


@pytest.mark.parametrize("hub", ["hub", "mirror"], indirect=True)
def test_the_token_goes_to_the_hub_alone(verbatim, hub, cache):
    hub.token = "hf_example"
    verbatim("pull", NAME).fails(3, "HF_TOKEN", "not served here" if hub.mirror else "gated")
    hub.seen.clear()
    pull(verbatim, env={"HF_TOKEN": "hf_example\n"})
    assert any(seen.at_cdn for seen in hub.seen) != hub.mirror
    for seen in hub.seen:
        assert seen.authorization == (None if seen.at_cdn else "Bearer hf_example")

    (cache.parent / "token").write_text("hf_example\n")
    elsewhere = cache.parent / "elsewhere"
    assert elsewhere in pull(verbatim, env={"HF_HUB_CACHE": elsewhere}).parents


def test_the_cache_is_where_huggingface_hub_keeps_it(verbatim, hub, tmp_path):
    places = {
        "home/.cache/huggingface/hub": {"HF_HOME": None, "XDG_CACHE_HOME": None},
        "xdg/huggingface/hub": {"HF_HOME": "", "XDG_CACHE_HOME": tmp_path / "xdg"},
        "home/models/hub": {"HF_HOME": "~/models"},
    }
    for place, env in places.items():
        assert pull(verbatim, env={"HOME": tmp_path / "home", **env}).parents[2] == tmp_path / place


def test_two_pulls_at_once_download_once(verbatim, hub, tiny_model):
    reached, released = threading.Event(), threading.Event()

    def hold(socket, body):
        reached.set()
        released.wait(harness.TIME_LIMIT)
        socket.write(body)

    hub.faults = [hold]
    with verbatim.start("pull", NAME) as first:
        assert reached.wait(harness.TIME_LIMIT)
        with verbatim.start("pull", NAME) as second:
            note = second.stderr.readline()
            released.set()
            assert b"waiting for another process" in note
            assert first.communicate()[0] == second.communicate()[0]
    assert first.returncode == second.returncode == 0
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_terminal_sees_progress(verbatim, hub):
    def trickle(socket, body):
        for start in range(0, len(body), len(body) // 8):
            socket.write(body[start : start + len(body) // 8])
            time.sleep(0.1)

    hub.faults = [trickle]
    screen, terminal = pty.openpty()
    with verbatim.start("pull", NAME, stderr=terminal, env={"TERM": "xterm"}) as process:
        assert process.wait() == 0
    os.write(terminal, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert f"] downloading {WEIGHTS}: ".encode() in shown and b" MB of 0.8 MB" in shown
    assert shown.endswith(b"\r\033[KEND")


def test_what_cannot_be_had_is_named(verbatim, hub, cache, tiny_model):
    verbatim("pull", "org/absent").fails(3, "org/absent", "check the name")
    verbatim("pull", f"{NAME}@v9").fails(3, "v9", "revision")
    assert not cache.exists()
    hub.publish(tiny_model, changes={WEIGHTS: None, "pytorch_model.bin": b"x"})
    verbatim("pull", NAME).fails(2, "only safetensors")
    hub.publish(tiny_model, changes={"tokenizer.json": None})
    verbatim("pull", NAME).fails(2, "has no tokenizer.json")
    hub.publish(tiny_model, changes={"config.json": b'{"model_type": "gpt2"}'})
    verbatim("pull", NAME).fails(2, "gpt2", "not supported")
    assert not hub.downloads(WEIGHTS)


def test_no_name_leads_out_of_the_cache(verbatim, hub, cache, tiny_model):
    for name in ["org/../x", "a/b/c", "tiny", "/absent", "a--b/c", f"{NAME}@../x", f"{NAME}@", ""]:
        verbatim("pull", name).fails(3, "neither a folder nor a hub name")
    assert not hub.seen

    hub.named_commit = "../../../" + "a" * 31
    verbatim("pull", NAME).fails(3, "no commit")
    hub.named_commit = "a" * 40
    verbatim("pull", f"{NAME}@{hub.refs['main']}").fails(3, "in place of")
    hub.named_commit = None

    index = json.dumps({"weight_map": {"w": "../../../x.safetensors"}}).encode()
    files = {WEIGHTS: None, f"{WEIGHTS}.index.json": index, "../../../x.safetensors": b"x"}
    hub.publish(tiny_model, changes=files)
    verbatim("pull", NAME).fails(2, "not the plain name")

    hub.list_as = lambda entry: {**entry, "oid": "../../../" + "a" * 31}
    verbatim("pull", NAME).fails(3, "no valid digest")
    assert [path.name for path in cache.parent.iterdir()] == ["hub"]


@pytest.mark.skipif(not harness.SOAKING, reason="it downloads 270 MB, so only tools/soak runs it")
def test_the_real_hub_fills_an_empty_cache(verbatim, real_model, tmp_path):
    env = {"HF_HOME": tmp_path, "HF_HUB_CACHE": None}
    fresh = verbatim("pull", "--json", harness.REAL_MODEL, env=env).ok().json()
    assert tmp_path in Path(fresh["folder"]).parents
    assert fresh["files"] == verbatim("pull", "--json", real_model).ok().json()["files"]
