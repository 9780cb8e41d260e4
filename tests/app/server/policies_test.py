"""Policies on a running server: routes, reloading, status and rollback."""

import hashlib
import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from tests.app.server.harness import SHORT, background, wait_for
from tests.harness import ROOT, predicate

LENGTHS = {"extract@1": 2, "extract@2": 3}  # so that an answer shows which policy it ran under
ASK = {"prompt": "Hello", "ignore_eos": True}


def policy_file(version, **changes):
    name = f"extract@{version}"
    entry = {"owner": "risk", "defaults": {"temperature": 0, "max_tokens": LENGTHS[name]}}
    policies = {name: entry | {"locked": ["temperature"], **changes}}
    return json.dumps(
        {"format": 1, "policies": policies, "routes": {"extract": [{"policy": name}]}}
    )


def digest(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def extract(server):
    return server("/routes/extract/v1/completions", ASK).json()


@pytest.fixture
def policies(tmp_path):
    path = tmp_path / "policies.json"
    path.write_text(policy_file(1))
    return path


def test_a_route_comes_by_body_header_or_url(serve, policies):
    server = serve("--policies", policies)
    header = {"X-Verbatim-Route": "extract"}
    answers = [server.complete(ASK | {"route": "extract"}), server.complete(ASK, header)]
    assert {a["audit"]["policy"] for a in (extract(server), *(a.json() for a in answers))} == {
        "extract@1"
    }
    assert server.complete(SHORT).json()["audit"]["policy"] == "default@1"
    assert server("/routes/extract/v1/models").json() == server("/v1/models").json()
    for refused in (
        server("/routes/other/v1/completions", ASK),
        server("/routes/other/v1/completions", ASK, header),
        server.complete(ASK | {"route": "other"}, header),
        server.complete(ASK, {"x-verbatim-route": "default"} | header),  # as a proxy adds one
    ):
        assert refused.error(400)["param"] == "route"
    assert server.complete(ASK | {"temperature": 1}, header).error(400)["param"] == "temperature"
    assert server.metrics()("verbatim_errors_total", policy="extract@1") == 1


def nanoseconds_run(server, thread_name):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    named = [task for task in tasks if (task / "comm").read_text().strip() == thread_name]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in named)


def test_a_policys_schema_is_not_compiled_for_each_request(serve, policies):
    schema = {"type": "string", "pattern": "^[ab]*a[ab]{10}$"}
    policies.write_text(policy_file(1, schema=schema))
    server = serve("--policies", policies)

    def cost(**asked):
        names = ("quick-requests", "slow-requests")
        before = sum(nanoseconds_run(server, name) for name in names)
        assert server.complete(SHORT | asked).status == 200
        return sum(nanoseconds_run(server, name) for name in names) - before

    cost(guided_json=schema)  # the first decodes the grammar, for both ways of asking
    assert 3 * min(cost(route="extract") for _ in range(3)) < cost(guided_json=schema)


def test_a_policy_goes_to_version_2_and_back_under_load_and_across_a_restart(
    serve, verbatim, policies, soaking
):
    answers = []

    def now_under(server, name):
        wait_for(lambda: extract(server)["audit"]["policy"] == name)
        enough = len(answers) + (500 if soaking else 20)
        wait_for(lambda: len(answers) >= enough)
        assert server.metrics()("verbatim_policy_info", policy=name) == 1

    def load(server):
        return background(lambda: answers.append(extract(server)), 32 if soaking else 3)

    first = serve("--policies", policies)
    with load(first):
        now_under(first, "extract@1")
        policies.write_text(policy_file(2))
        now_under(first, "extract@2")
        verbatim("policy", "rollback").ok()
        assert extract(first)["audit"]["policy"] == "extract@1"
        now_under(first, "extract@1")
        policies.write_text(policy_file(2))
        first.process.send_signal(signal.SIGHUP)
        now_under(first, "extract@2")
    assert first.stop() == 0
    second = serve("--policies", policies)
    with load(second):
        now_under(second, "extract@2")
        verbatim("policy", "rollback").ok()
        now_under(second, "extract@1")
    assert second.stop() == 0 and policies.read_text() == policy_file(1)

    receipts = {receipt["id"]: receipt["policy"] for receipt in second.receipts()}
    for answer in answers:
        named = predicate(answer)["policy"]["id"]
        assert named == receipts[answer["id"]] == answer["audit"]["policy"]
        assert answer["usage"]["completion_tokens"] == LENGTHS[named]
    taken = [line["digest"] for s in (first, second) for line in s.log("policies_in_force")]
    assert [d for d, _ in itertools.groupby(taken)] == [
        digest(policy_file(v)) for v in (1, 2, 1, 2, 1)
    ]
    verbatim("verify").ok()
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == len(receipts)


def test_a_bad_file_leaves_the_old_one_in_force_and_status_says_why(serve, verbatim, policies):
    server = serve("--policies", policies)

    def refusal():
        refused = verbatim("policy", "status", "--json").ok().json()["servers"][0]["refused"]
        return refused["reason"] if refused else ""

    for text, cause in (
        (None, "No such file"),
        (policy_file(2)[:-9], "invalid JSON"),
        (policy_file(2, require={"arithmetic": "hopper-1"}), "hopper-1"),
        (policy_file(1, owner="someone else"), "extract@1"),
    ):
        if text:
            policies.write_text(text)
        else:
            policies.unlink()
        wait_for(lambda cause=cause: cause in refusal())
        assert extract(server)["audit"]["policy"] == "extract@1"
    metric = server.metrics()
    assert metric("verbatim_policy_file_refused") == 1
    assert metric("verbatim_policy_file_info", digest=digest(policy_file(1))) == 1
    shown = verbatim("policy", "status").ok().stdout
    assert all(part in shown for part in ("route extract: extract@1", "REFUSED", server.url))

    verbatim("policy", "rollback").ok()
    assert policies.read_text() == policy_file(1) and not refusal()
    assert policies.with_suffix(".json.refused").read_text() == text


def test_the_log_remembers_versions_and_files_with_no_server(serve, verbatim, policies, tiny_model):
    serve("--policies", policies).stop(signal.SIGKILL)
    status = verbatim("policy", "status", "--json").ok().json()
    assert status["servers"] == [] and status["in_force"]["digest"] == digest(policy_file(1))
    verbatim("policy", "rollback").fails(2, "name the FILE")
    verbatim("policy", "rollback", policies).fails(3, "no earlier")

    policies.write_text(policy_file(1, owner="someone else"))
    verbatim("serve", "-m", tiny_model, "--port", 0, "--policies", policies).fails(2, "extract@1")
    restored = verbatim("policy", "rollback", policies, "--json").ok().json()["restored"]
    assert policies.read_text() == policy_file(1) and list(restored["policies"]) == ["extract@1"]


def test_a_swapped_link_is_a_change_and_rollback_keeps_the_link(
    serve, verbatim, policies, tmp_path
):
    link, other = tmp_path / "current", tmp_path / "next.json"
    link.symlink_to(policies)
    server = serve("--policies", link.name, cwd=tmp_path)
    other.write_text(policy_file(2))
    link.unlink()
    link.symlink_to(other)
    wait_for(lambda: digest(policy_file(2)) in verbatim("policy", "status").stdout.split("has")[-1])
    verbatim("policy", "rollback", link).ok()
    assert link.is_symlink() and extract(server)["audit"]["policy"] == "extract@1"


def test_rollback_keeps_the_files_owner_and_permissions(verbatim, policies, tiny_model):
    verbatim.answers(tiny_model, [SHORT], "--policies", policies)
    policies.write_text(policy_file(2))
    policies.chmod(0o640)
    owner = (4711, 4712) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(policies, *owner)
    verbatim("policy", "rollback", policies, umask=0o077).ok()
    now = policies.stat()
    assert policies.read_text() == policy_file(1)
    assert (now.st_uid, now.st_gid, now.st_mode & 0o777) == (*owner, 0o640)


def test_rollback_passes_over_a_file_that_another_process_recorded(
    serve, verbatim, policies, tiny_model
):
    server = serve("--policies", policies)
    verbatim.answers(tiny_model, [SHORT], "--policies", ROOT / "policies/example.json")
    policies.write_text(policy_file(2))
    wait_for(lambda: extract(server)["audit"]["policy"] == "extract@2")
    wait_for(lambda: verbatim("policy", "status", "--json").json()["servers"][0]["previous"])
    verbatim("policy", "rollback").ok()
    assert policies.read_text() == policy_file(1)
