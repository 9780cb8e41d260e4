"""`verbatim policy`, and policies at work in `run`."""

import hashlib
import json

import pytest

from tests.harness import ROOT, write_json_lines, write_policies

EXAMPLE = ROOT / "policies" / "example.json"
HELLO = [{"role": "user", "content": "Hello"}]


def test_the_shipped_policies(verbatim):
    assert verbatim("policy", "check", EXAMPLE).ok().stdout == "ok: 4 policies, 4 routes\n"
    shown = verbatim("policy", "show", "--policies", EXAMPLE, "--json").ok().json()
    defaults = {
        route: shown["policies"][variants[0]["policy"]]["content"]["defaults"]
        for route, variants in shown["routes"].items()
    }
    assert {route: (d["temperature"], d.get("top_p")) for route, d in defaults.items()} == {
        "extraction": (0, None),
        "chat": (0.7, 0.9),
        "brainstorm": (1, 0.95),
        "tool-args": (0.1, None),
    }


def test_show_gives_the_content_that_the_digest_is_of(verbatim):
    shown = verbatim("policy", "show", EXAMPLE, "chat", "--json").ok().json()
    ((name, entry),) = shown["policies"].items()
    content = json.dumps(entry["content"], separators=(",", ":")).encode()
    assert (name, entry["digest"]) == ("chat@1", "sha256:" + hashlib.sha256(content).hexdigest())
    text = verbatim("policy", "show", EXAMPLE, "chat@1").ok().stdout
    assert entry["digest"] in text and "brainstorm" not in text
    verbatim("policy", "show", EXAMPLE, "chat@2").fails(2, "chat@2")


def test_a_file_saved_on_windows_reads_the_same(verbatim, tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().strip().replace(b"\n", b"\r\n"))
    assert verbatim("policy", "diff", EXAMPLE, saved).ok().stdout == "no changes\n"


def test_a_bad_file_is_named_with_its_fault(verbatim, tmp_path):
    path = write_policies(tmp_path / "p.json", {"p@1": {"defaults": {"top_p": 2}}})
    result = verbatim("policy", "check", path, "--json").fails(2, path, "p@1", "top_p")
    assert result.json()["ok"] is False
    verbatim("policy", "check", tmp_path / "none.json").fails(2, "none.json")
    verbatim("policy", "check").fails(2, "FILE")


def test_diff_compares_a_new_version_with_the_last(verbatim, tmp_path):
    first = {"p@1": {"defaults": {"temperature": 0, "n": 1}}}
    second = {"p@2": {"defaults": {"temperature": 0.5, "n": 1}, "locked": ["n"]}}
    old = write_policies(tmp_path / "old.json", first)
    new = write_policies(tmp_path / "new.json", second)
    assert verbatim("policy", "diff", old, new).ok().stdout.splitlines() == [
        "policy p@1: removed",
        "policy p@2: added, compared with p@1",
        "  defaults.temperature: 0.0 -> 0.5",
        '  locked: null -> ["n"]',
        "route r: changed",
        '  variants: [{"policy":"p@1","weight":100}] -> [{"policy":"p@2","weight":100}]',
    ]


def test_a_change_under_an_old_version_is_refused(verbatim, tiny_model, tmp_path):
    old = write_policies(tmp_path / "old.json", {"p@1": {"defaults": {"temperature": 0}}})
    new = write_policies(tmp_path / "new.json", {"p@1": {"defaults": {"temperature": 1}}})
    verbatim("policy", "check", new, "--previous", old).fails(2, "p@1", "version")
    (change,) = verbatim("policy", "diff", old, new, "--json").fails(2, "p@1").json()["changes"]
    assert change["fields"] == [{"field": "defaults.temperature", "old": 0, "new": 1}]

    body = {"messages": HELLO, "max_tokens": 2, "route": "r"}
    verbatim.answers(tiny_model, [body], "--policies", old)
    requests = write_json_lines(tmp_path / "again.jsonl", [body])
    verbatim("run", "-m", tiny_model, "--input", requests, "--policies", new).fails(2, "p@1")


@pytest.mark.parametrize("require", [{"mode": "fast"}, {"model_digest": "sha256:" + "0" * 64}])
def test_a_requirement_that_is_not_met_refuses_the_file(verbatim, tiny_model, tmp_path, require):
    path = write_policies(tmp_path / "p.json", {"p@1": {"require": require}})
    verbatim("run", "-m", tiny_model, "--policies", path, "Hello").fails(2, "p@1", *require)


def test_a_governed_answer_names_its_policy_and_replays_without_the_file(
    verbatim, tiny_model, tmp_path
):
    entry = {
        "defaults": {"temperature": 0},
        "locked": ["temperature"],
        "schema": {"enum": [{"risk": "low"}, {"risk": "high"}]},
    }
    path = write_policies(tmp_path / "p.json", {"p@1": entry})
    body = {"messages": HELLO, "max_tokens": 100, "route": "r"}
    requests = write_json_lines(tmp_path / "in.jsonl", [body, {**body, "temperature": 1}])
    result = verbatim("run", "-m", tiny_model, "--input", requests, "--policies", path).fails(2)
    answer, refusal = result.json_lines()
    assert answer["audit"]["policy"] == "p@1"
    assert json.loads(answer["choices"][0]["message"]["content"]) in entry["schema"]["enum"]
    assert refusal["error"]["param"] == "temperature"
    path.unlink()
    assert verbatim("replay", "--all", "-m", tiny_model, "--json").ok().json()["matched"] == 1
