"""Log lines, metrics, the alert rules and published checkpoints."""

import base64
import json
import re
import shutil
import signal
import subprocess

import pytest

from tests.app.server.harness import SHORT, wait_for
from tests.harness import ROOT, predicate

ALERTS = ROOT / "deploy/prometheus"
POLICIES = ROOT / "policies/example.json"


def promtool(*words, text=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is absent (Debian's prometheus has it)")
    return subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)


def test_a_log_line_says_how_an_answer_was_made_and_not_what_it_says(serve):
    server = serve("--policies", POLICIES, "--served-model-name", "tiny")
    body = {"prompt": "a secret", "route": "chat", "prompt_version": 'v"7\n', "ignore_eos": True}
    answer = server.complete(body, {"X-Request-Id": "case-4711"}).json()
    assert server.stop() == 0
    (line,) = server.log()
    wanted = {"id": answer["id"], "seed": answer["audit"]["seed"], "policy": "chat@1"}
    wanted |= {"model": "tiny", "prompt_version": 'v"7\n', "finish_reason": "length", "status": 200}
    assert wanted.items() <= line.items() and "secret" not in server.log_path.read_text()
    assert predicate(answer)["seed"] == line["seed"]
    assert server.verbatim("log", "list", "--where", "request_id=case-4711", "--json").json()


def test_metrics_count_by_policy(serve):
    server = serve("--policies", POLICIES)
    ask = {"prompt": [5, 6, 7], "route": "extraction"}
    server.complete(ask | {"max_tokens": 5, "ignore_eos": True, "stream": True})
    schema = {"structured_outputs": {"json": {"const": {"a": [1, 2, 3]}}}}
    used = [server.complete(ask | schema | {"max_tokens": n}).json()["usage"] for n in (2, 200)]
    server.complete(ask | {"temperature": 1}).error(400)
    metric, policy = server.metrics(), {"policy": "extraction@1"}
    generated = 5 + sum(usage["completion_tokens"] for usage in used)
    assert metric("vllm:prompt_tokens_total") == 9
    assert metric("vllm:generation_tokens_total") == generated
    assert metric("verbatim_tokens_total", kind="completion", **policy) == generated
    assert metric("vllm:request_success_total", finished_reason="length") == 2
    assert metric("verbatim_finishes_total", reason="stop", **policy) == 1
    assert metric("verbatim_json_answers_total", **policy) == 2
    assert metric("verbatim_json_parse_failures_total", **policy) == 1
    assert metric("verbatim_errors_total", **policy, **{"class": "invalid_request_error"}) == 1
    assert metric("verbatim_request_seconds_count", **policy) == 3
    assert metric("vllm:time_to_first_token_seconds_bucket", le="+Inf") == 3
    assert [metric("vllm:request_prompt_tokens_bucket", le=le) for le in (2.0, 5.0)] == [0, 3]


def test_requests_cannot_add_series_and_labels_are_escaped(serve, refusing):
    flags = ("--policies", POLICIES, "--timestamp-url", refusing)
    server = serve("--served-model-name", 'a"b\\c\nd', *flags, env={"no_proxy": "127.0.0.1"})

    def series(i):
        server(f"/path{i}")
        server(f"/routes/route{i}/v1/completions", SHORT)
        server.complete(SHORT | {"model": f"model{i}"})
        server.complete(SHORT | {"user": f"user{i}", "prompt_version": i, "ignore_eos": True})
        return server("/metrics").body.decode()

    before, after = series(0), series(1)
    assert len(before.splitlines()) == len(after.splitlines())
    assert r'model_name="a\"b\\c\nd"' in after
    for name in set(re.findall(r"verbatim_\w+", (ALERTS / "alerts.yml").read_text())):
        assert f"\n{name}{{" in after
    # vLLM's names have a colon, which promtool's style check dislikes.
    checked = promtool("check", "metrics", text=after.replace("vllm:", "vllm_"))
    assert checked.returncode == 0, checked.stderr


def test_series_past_the_limit_are_added_up_as_one(serve, tmp_path):
    path = tmp_path / "policies.json"

    def write_version(version):
        policies = {f"p{i}@{version}": {"owner": "risk"} for i in range(3000)}
        routes = {"default": [{"policy": f"p2999@{version}"}]}
        path.write_text(json.dumps({"format": 1, "policies": policies, "routes": routes}))

    write_version(1)
    server = serve("--policies", path)
    for version in (2, 3):
        server("/metrics")  # a scrape starts a series for each policy in force
        write_version(version)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda version=version: len(server.log("policies_in_force")) == version)
    server("/metrics")
    assert server.complete(SHORT | {"response_format": {"type": "json_object"}}).status == 200
    name = "verbatim_json_answers_total"
    assert server("/metrics").body.count(f"\n{name}{{".encode()) == 8192 + 1
    assert server.metrics()(name, overflow="true") == 1


@pytest.mark.full
def test_the_alerts_fire_when_they_should_and_only_then():
    tested = promtool("test", "rules", ALERTS / "alerts_test.yml")
    assert tested.returncode == 0, tested.stdout + tested.stderr


def test_checkpoints_are_published_and_dropped_once_each(serve, verbatim, tiny_model, tmp_path):
    folder = tmp_path / "worm"
    server = serve("--checkpoint-dir", folder, "--checkpoint-every", 0.01)
    (first,) = folder.iterdir()
    before = first.stat()
    server.complete(SHORT)
    published = server("/v1/checkpoint").body
    assert published.decode() == verbatim("log", "checkpoint").ok().stdout
    wait_for(lambda: max(folder.iterdir()).read_bytes() == published)
    shutil.copytree(verbatim.store, tmp_path / "old")
    server.complete(SHORT)
    assert server.stop() == 0

    assert (first.stat().st_ino, first.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    for dropped in folder.iterdir():
        verbatim("verify", "--checkpoint", dropped).ok()
    last = max(folder.iterdir())
    assert verbatim("verify", "--store", tmp_path / "old", "--checkpoint", last).status == 1

    origin, size = last.stem.split("-")
    (folder / f"{origin}-{int(size) + 1:012}.checkpoint").write_bytes(published)
    verbatim("serve", "-m", tiny_model, "--port", 0, "--checkpoint-dir", folder).fails(1, "forked")


def test_a_prompt_version_is_signed_by_the_receipt_and_can_be_erased(serve, verbatim, tmp_path):
    answer = serve().complete(SHORT | {"prompt_version": "for Ann"}).json()
    statement = base64.b64decode(
        json.loads(base64.b64decode(answer["audit"]["receipt"]))["payload"]
    )
    assert b"for Ann" not in statement  # free text would stay in the log for good
    signed = {s["name"]: s["digest"]["sha256"] for s in json.loads(statement)["subject"]}
    verbatim("log", "export", answer["id"], "-o", tmp_path / "bundle").ok()
    opening = (tmp_path / "bundle/openings" / signed["context"]).read_bytes()
    assert json.loads(opening.split(b"\n", 2)[2])["prompt_version"] == "for Ann"
    assert verbatim("log", "list", "--json").ok().json()[0]["prompt_version"] == "for Ann"
    verbatim("log", "erase", answer["id"], "--reason", "asked").ok()
    assert verbatim("log", "list", "--json").ok().json()[0]["prompt_version"] is None
