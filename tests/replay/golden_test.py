"""`golden record`, `check` and `promote`, on a local model."""

import json
import os
import re
import shutil
from xml.etree import ElementTree

import pytest

from tests.app.server.harness import Server
from tests.harness import Verbatim, write_json_lines
from tests.replay.golden_harness import CASES, CHAT, POLICIES, Suite, causes

DATED = ("<|im_start|>assistant\\n' }}", "<|im_start|>assistant\\n' ~ strftime_now('%F') }}")


@pytest.fixture
def fresh(verbatim, tiny_model):
    return Suite(verbatim, tiny_model)


@pytest.fixture
def suite(fresh):
    fresh.record()
    return fresh


def only(text):
    return {"prompt": "x", "structured_outputs": {"choice": [text]}, "max_tokens": 99}


# ---- Recording ----


def test_a_golden_holds_what_run_answers_and_needs_no_store(suite, verbatim, tiny_model):
    assert causes(suite.check()) == {}
    assert not verbatim.store.exists()
    body = {**CASES["sampled"], "seed": 1, "return_token_ids": True}
    (answer,) = verbatim.answers(tiny_model, [body], "--arithmetic", "portable-1")
    shown, exact = (suite.line(suite.lines(), "sampled", m) for m in ("output", "choices"))
    assert [c["text"] for c in shown["output"]] == [c["text"] for c in answer["choices"]]
    assert [(c["tokens"], c["fingerprint"]) for c in exact["choices"]] == [
        (c["token_ids"], c["fingerprint"]) for c in answer["choices"]
    ]
    assert exact["model"] == answer["audit"]["model_digest"]


def test_the_file_depends_on_neither_the_machine_nor_the_order_of_cases(fresh):
    cases = {**CASES, "open-ended": {"messages": CHAT["messages"], "stop": ["e"]}}
    fresh.write(cases)
    fresh.record("--template-date", "2026-02-03")
    first = fresh.golden.read_bytes()
    fresh.golden.unlink()
    fresh.write(dict(reversed(cases.items())))
    fresh.record("--template-date", "2026-02-03", "--max-batch", 1, "--kv-tokens", 512)
    assert fresh.golden.read_bytes() == first


def test_the_first_record_names_the_arithmetic_and_check_keeps_it(fresh):
    fresh("check").fails(1, "golden record")
    fresh("record").fails(2, "--arithmetic")
    container = "sha256:" + "ab" * 32
    fresh("record", "--arithmetic", "hopper-1", "--container-digest", container).ok()
    assert fresh.lines()[0]["recorded_with"]["container"] == container
    assert "4 passed (level bits, hopper-1)" in fresh("check").ok().stdout
    assert "under hopper-1: 0 new, 0 changed" in fresh("record").ok().stdout
    rows = fresh.check("--arithmetic", "portable-1", status=1)
    assert causes(rows) == dict.fromkeys(CASES, "arithmetic")
    fresh("check", "--arithmetic", "portable-1", "--update").fails(2, "golden record")


def test_the_seed_and_the_date_are_fixed(fresh):
    fresh.change_the_template(*DATED)
    fresh.record("--template-date", "2001-02-03", "--seed", 9)
    fresh.check()
    changed = fresh("record", "--template-date", "2001-02-04", "--json").ok().json()["cases"]
    assert [c["custom_id"] for c in changed if c["status"] != "pass"] == ["chat", "routed"]
    assert "2 changed" in fresh("record", "--seed", 10).ok().stdout


# ---- Causes ----


def test_one_changed_weight_is_blamed_on_the_model(suite):
    suite.change_a_weight()
    rows = suite.check(status=1)
    assert causes(rows) == dict.fromkeys(CASES, "model")
    first = rows["greedy"]["first_diff"]
    assert (first["kind"], first["position"]) == ("logits", 0) and first["margin"] > 0
    assert suite.check("greedy", "--level", "tokens")["greedy"]["changes"][0]["cause"] == "model"


def test_a_changed_template_is_blamed_on_the_prompt(suite):
    suite.change_the_template()
    rows = suite.check(status=1)
    assert causes(rows) == {"chat": "prompt", "routed": "prompt"}
    assert "template" in rows["chat"]["changes"][0]["what"]


def test_a_changed_policy_is_blamed_with_the_first_token_its_margin_and_a_diff(suite, verbatim):
    suite.route("extract@2")
    rows = suite.check(status=1)
    assert causes(rows) == {"routed": "policy"}
    body = {**CHAT, "seed": 1, "return_token_ids": True, "logprobs": True, "top_logprobs": 2}
    bodies = [{**body, "temperature": t} for t in (0, 1.5)]
    answers = verbatim.answers(suite.model, bodies, "--arithmetic", "portable-1")
    was, now = (answer["choices"][0] for answer in answers)
    at = next(i for i, token in enumerate(was["token_ids"]) if token != now["token_ids"][i])
    best, second = (t["logprob"] for t in now["logprobs"]["content"][at]["top_logprobs"])
    first = rows["routed"]["first_diff"]
    assert (first["position"], first["recorded"]["token"], first["computed"]["token"]) == (
        at,
        was["token_ids"][at],
        now["token_ids"][at],
    )
    assert first["margin"] == pytest.approx(best - second, abs=1e-4)
    for sign, choice in (("-", was), ("+", now)):
        assert sign + choice["message"]["content"].split("\n")[0] in rows["routed"]["diff"]


@pytest.mark.parametrize(
    "edit, words",
    [
        ({"defaults": {"temperature": 1}}, "its version has not"),
        ({"ceilings": {"max_tokens": 4}}, "max_tokens is limited to 4"),
        ({"require": {"arithmetic": "hopper-1"}}, "hopper-1"),
    ],
)
def test_a_policy_edited_in_place_is_blamed(suite, edit, words):
    suite.route("extract@1", policies={"extract@1": {**POLICIES["extract@1"], **edit}})
    assert causes(suite.check(status=1)) == {"routed": "policy"}
    assert words in suite("check").stdout


def test_a_runner_need_not_be_the_container_or_gpu_that_a_policy_requires(suite):
    require = {"cuda": "12.8", "container": "sha256:" + "ab" * 32}
    suite.route("extract@4", policies={"extract@4": {**POLICIES["extract@1"], "require": require}})
    assert "1 passed though" in suite("check").ok().stdout


def test_an_edited_request_is_blamed_on_the_prompt_and_a_harmless_edit_is_not(suite):
    edits = {"greedy": {**CASES["greedy"], "prompt": "Hello!"}, "chat": {**CHAT, "top_p": 1}}
    suite.write({**CASES, **edits})
    assert causes(suite.check(status=1)) == {"greedy": "prompt"}
    suite.change_a_weight()
    rows = suite.check(status=1)
    assert [c["cause"] for c in rows["greedy"]["changes"]] == ["model", "prompt"]
    assert [c["cause"] for c in rows["chat"]["changes"]] == ["model"]


def test_a_request_that_changes_the_text_but_not_the_job_is_blamed_and_never_skipped(suite):
    suite.write({**CASES, "greedy": {**CASES["greedy"], "echo": True}})
    assert causes(suite.check(status=1)) == {"greedy": "prompt"}
    assert suite.check("--changed-only", status=1)["greedy"]["status"] == "fail"


def test_other_sampling_defaults_are_blamed_on_the_model(suite):
    (suite.own_model() / "generation_config.json").write_text('{"temperature": 0.01}')
    assert causes(suite.check(status=1)) == {"sampled": "model", "chat": "model"}


@pytest.mark.parametrize("token", [7, 10**12, -1])
def test_what_no_pin_explains_is_blamed_on_the_engine(suite, token):
    lines = suite.lines()
    lines[0]["recorded_with"]["cuda"] = "12.8"
    suite.line(lines, "sampled", "choices")["choices"][1]["tokens"][5] = token
    write_json_lines(suite.golden, lines)
    rows = suite.check(status=1)
    first = rows["sampled"]["first_diff"]
    assert causes(rows) == {"sampled": "engine"}
    assert (first["choice"], first["position"], first["recorded"]["token"]) == (1, 5, token)
    assert "the cuda was 12.8" in suite("check").stdout


def test_a_runner_with_too_little_room_blames_nothing_and_cuts_no_golden_short(fresh):
    endless = {"messages": CHAT["messages"], "ignore_eos": True}
    fresh.route("long@1", policies={"long@1": {"owner": "me", "defaults": {"max_tokens": 300}}})
    cases = {"long": {"max_tokens": 300}, "open-ended": {"route": "extract"}, "short": CHAT}
    fresh.write({name: endless | body for name, body in cases.items()})
    fresh.record("--kv-tokens", 384)
    rows = fresh.check("--kv-tokens", 256, status=3)
    assert causes(rows) == {"long": "unchecked", "open-ended": "unchecked"}
    fresh("check", "open-ended", "--update", "--kv-tokens", 256).fails(3, "--kv-tokens")


# ---- Levels ----


@pytest.mark.parametrize(
    "member, value, passes_from",
    [("fingerprint", "0" * 64, 1), ("tokens", [1], 2), ("text", '{ "b":1.0,"a":[] }', 3)],
)
def test_each_level_forgives_more(fresh, member, value, passes_from):
    fresh.write({"case": only('{"a":[],"b":1}')})
    fresh.record()
    head, shown, exact = fresh.lines()
    (shown["output"] if member == "text" else exact["choices"])[0][member] = value
    write_json_lines(fresh.golden, [head, shown, exact])
    for index, level in enumerate(["bits", "tokens", "text", "json"]):
        fresh.check("--level", level, status=int(index < passes_from))


def test_the_json_level_names_the_fields_and_the_diff_shows_only_lines_near_a_change(fresh):
    before = {"keep": list(range(9)), "a/b": {"total": 1, "gone": None}}
    after = {"keep": list(range(9)), "a/b": {"total": 2, "new": [3]}}
    fresh.write({"case": only(json.dumps(before, indent=0)), "prose": only("yes")})
    fresh.record()
    fresh.write({"case": only(json.dumps(after, indent=0)), "prose": only("no")})
    rows = fresh.check("--level", "json", status=1)
    assert rows["case"]["fields"] == [
        {"choice": 0, "path": "/a~1b/total", "recorded": 1, "computed": 2},
        {"choice": 0, "path": "/a~1b/gone", "recorded": None},
        {"choice": 0, "path": "/a~1b/new", "computed": [3]},
    ]
    assert rows["case"]["diff"] == (
        '...\n ],\n "a/b": {\n-"total": 1,\n-"gone": null\n'
        '+"total": 2,\n+"new": [\n+3\n+]\n }\n }\n'
    )
    assert rows["prose"]["fields"] == [
        {"choice": 0, "path": "", "recorded": "yes", "computed": "no"}
    ]


def test_the_json_level_tells_a_json_string_from_plain_text(fresh):
    fresh.write({"bare": only('"yes"'), "escaped": only('"yes"')})
    fresh.record()
    fresh.write({"bare": only("yes"), "escaped": only(' "\\u0079es"')})
    assert causes(fresh.check("--level", "json", status=1)) == {"bare": "prompt"}


# ---- The suite changes ----


def test_an_emptied_suite_does_not_erase_its_goldens(suite):
    before = suite.golden.read_bytes()
    suite.path.write_text("")
    suite("check", "--update").fails(2, "no cases")
    assert causes(suite.check(status=1)) == dict.fromkeys(CASES, "vanished")
    assert suite.golden.read_bytes() == before


def test_new_and_vanished_cases_fail_until_each_is_accepted(suite):
    cases = {**CASES, "added": CHAT, "greedy": {"prompt": "other", "max_tokens": 3}}
    del cases["chat"]
    suite.write(cases)
    assert causes(suite.check(status=1)) == {"greedy": "prompt", "added": "new", "chat": "vanished"}
    before = suite.lines()
    assert causes(suite.check("--update", "add*")) == {"added": "accepted"}
    assert [line for line in suite.lines() if line.get("custom_id") != "added"] == before
    assert causes(suite.check(status=1)) == {"greedy": "prompt", "chat": "vanished"}
    suite("check", "--update", "absent").fails(2, '"absent"')
    suite.check("--update")
    assert causes(suite.check()) == {}


def test_every_variant_of_a_route_is_checked(suite):
    def routed(status):
        rows = suite("check", "routed", "--json").fails(status).json()["cases"]
        return {row["policy"]: row["status"] for row in rows}

    staged = [{"policy": "extract@2", "weight": 0}, {"policy": "extract@3", "callers": ["staging"]}]
    suite.route("extract@1", *staged)
    assert routed(1) == {"extract@1": "pass", "extract@2": "new", "extract@3": "new"}
    suite.record()
    assert set(routed(0).values()) == {"pass"}
    suite.route("extract@3", "extract@1")
    assert routed(1) == {"extract@1": "pass", "extract@2": "vanished", "extract@3": "pass"}


def test_changed_only_skips_what_job_model_profile_and_executable_leave_alone(suite, verbatim):
    def skipped(*flags):
        return suite("check", "--changed-only", "--json", *flags).json()["skipped"]

    assert skipped() == 4 and skipped("--arithmetic", "ampere-1") == 0
    suite.route("extract@2")
    assert skipped() == 3
    suite.route("extract@1")

    other = shutil.copy(verbatim.program, verbatim.folder / "other")
    with open(other, "ab") as program:
        program.write(b"\0")
    suite.verbatim = Verbatim(verbatim.folder, other)
    assert skipped() == 0
    suite.check("--update", "chat")  # it has not given the other answers
    assert skipped() == 0
    suite.check("--update")
    assert skipped() == 4
    suite.change_a_weight()
    assert skipped() == 0


# ---- Reports ----


def test_a_users_text_stays_text_in_every_report(fresh, tmp_path):
    name = '<b>|"&\x1b[2J\n# \uffff'
    fresh.write({name: only("a"), "same": CHAT, "gone": CHAT})
    fresh.record()
    fresh.write({name: only("]]></failure>\n```\n\r<img>\x1b"), "same": CHAT})
    xml, page = tmp_path / "out.xml", tmp_path / "out.md"
    shown = fresh("check", "--junit", xml, "--markdown", page).fails(1, "2 of 3").stdout
    assert "\x1b" not in shown and "1 passed, 1 failed, 1 vanished" in shown
    tests = ElementTree.parse(xml).find("testsuite")
    assert (tests.get("tests"), tests.get("failures")) == ("3", "2")
    assert tests[0].get("name").startswith('<b>|"&') and "+]]></failure>" in tests[0][0].text
    assert len(tests[1]) == 0
    outside_code = [line for line in page.read_text().splitlines() if not line.startswith("    ")]
    assert not any("<" in line or "`" in line for line in outside_code)
    assert [line.count("|") for line in outside_code if "|" in line] == [4] * 4


def test_long_work_starts_with_an_estimate_and_shows_progress(fresh):
    fresh.write({i: {"prompt": "a", "max_tokens": 256, "ignore_eos": True} for i in range(8000)})
    terminal, attached = os.openpty()
    words, shown = fresh.words("record", "--arithmetic", "hopper-1"), b""
    with fresh.verbatim.start(*words, stderr=attached, env={"TERM": "xterm"}) as process:
        os.close(attached)
        try:
            while not re.search(rb"tokens: [1-9]\d* of \d+, \d+:\d\d left", shown):
                shown += os.read(terminal, 4096)
        finally:
            process.kill()
            os.close(terminal)
    assert re.match(rb"verbatim: 8000 cases, with about \d+ tokens, should take about \d", shown)
    assert not fresh.golden.exists()


# ---- Files ----


def test_files_as_people_save_them_read_like_clean_ones(suite):
    for path in (suite.path, suite.golden):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    assert len(suite.check()) == 4
    batch = [{"custom_id": k, "body": {**body, "max_tokens": 12.0}} for k, body in CASES.items()]
    suite.path.write_text(json.dumps(batch, indent=2, sort_keys=True))
    assert [row["changes"] for row in suite.check().values()] == [[]] * 4


@pytest.mark.parametrize(
    "line, words",
    [
        ('{"prompt": "x"}', "custom_id"),
        ('{"custom_id": "chat", "prompt": "x"}', "line 3 too"),
        ('{"custom_id": "b", "prompt": "x", "temperature": 9}', "temperature"),
        ('{"custom_id": "b", "prompt": "x", "route": "none"}', "no route"),
        ('{"custom_id": "b"}', "prompt"),
        ('{"custom_id": ', "line 5"),
    ],
)
def test_a_bad_case_is_named_and_nothing_is_written(suite, line, words):
    before = suite.golden.read_bytes()
    suite.path.write_text(suite.path.read_text() + line)
    suite("record").fails(2, "line 5", words)
    suite("check", "--update").fails(2, "line 5", words)
    suite("check").fails(2, "line 5", words)
    assert suite.golden.read_bytes() == before


@pytest.mark.parametrize(
    "damage, status, words",
    [
        (lambda lines: lines[1:], 2, "line 1"),
        (lambda lines: lines[:-1], 2, '"sampled"'),
        (lambda lines: [*lines, lines[1]], 2, "recorded twice"),
        (lambda lines: [*lines, "<<<<<<< HEAD"], 2, "line 10"),
        (lambda lines: [{**lines[0], "template_date": "2026-02-30"}], 2, "template_date"),
        (lambda lines: [{**lines[0], "format": 2}], 3, "use a later release"),
    ],
)
def test_a_damaged_golden_file_is_named(suite, damage, status, words):
    write_json_lines(suite.golden, damage(suite.lines()))
    suite("check").fails(status, "x.golden.jsonl", words)


def test_bad_flags_are_refused(suite):
    suite("check", "--level", "words").fails(2, "bits, tokens, text or json")
    suite("check", "--evidence", "x").fails(2, "--url")
    suite("check", "--arithmetic", "other-1").fails(2, "other-1")
    suite("check", "--shard", "2/2").fails(2, "I/N")
    suite("check", "--shard", "0/2", "--update").fails(2, "--update")


# ---- Promotion ----


def test_receipts_become_cases_that_check(fresh, verbatim):
    fresh.change_the_template(*DATED)
    fresh.record("--template-date", "2001-02-03")
    private = {"user": "ada", "prompt_cache_key": "ada", "metadata": {"case": "4711"}}
    bodies = [{**CHAT, **private}, {**CASES["routed"], **private}, {"prompt": "not chosen"}]
    flags = ["--policies", fresh.policies, "--arithmetic", "portable-1"]
    first, second, _ = (a["id"] for a in verbatim.answers(fresh.model, bodies, *flags))
    promote = ["golden", "promote", fresh.path, "--where", "case=4711"]
    piped = ["golden", "promote", "-", "--all", "--golden", fresh.golden]
    verbatim(*piped, cwd=verbatim.folder).fails(2, "standard input")
    assert "Added 2 cases" in verbatim(*promote).ok().stdout
    assert "had 2 already" in verbatim(*promote).ok().stdout
    assert "ada" not in fresh.path.read_text().replace(first, "").replace(second, "")
    rows = fresh.check()
    assert list(rows) == [*CASES, first, second] and rows[second]["policy"] == "extract@1"
    assert not any(row["changes"] for row in rows.values())
    promoted = fresh.golden.read_bytes()
    fresh.record()
    logprobs = rb',"surprisals":"\w*"'  # a receipt has only their digest
    assert re.sub(logprobs, b"", fresh.golden.read_bytes()) == re.sub(logprobs, b"", promoted)
    promoted = fresh.golden.read_bytes()

    (other,) = verbatim.answers(fresh.model, [CHAT], "--arithmetic", "hopper-1")
    verbatim("golden", "promote", fresh.path, other["id"]).fails(2, "hopper-1", "portable-1")
    verbatim("log", "erase", other["id"], "--reason", "test").ok()
    verbatim("golden", "promote", fresh.path, other["id"]).fails(2, "erased")
    assert fresh.golden.read_bytes() == promoted


def test_an_answer_that_met_a_ceiling_is_promoted_in_each_dialect(verbatim, tiny_model, tmp_path):
    lines = [
        {"url": "/v1/responses", "body": {"input": "Hello", "max_output_tokens": 3}},
        {"url": "/v1/responses", "body": {"input": "Hello"}},
        {"url": "/v1/messages", "body": CHAT},
        {"messages": CHAT["messages"], "max_completion_tokens": 3},
        {"messages": CHAT["messages"]},
    ]
    with Server(verbatim, tiny_model, "--max-tokens", 12) as server:
        for line in lines:
            server(line.get("url", "/v1/chat/completions"), line.get("body", line)).json()
    verbatim("golden", "promote", tmp_path / "x.jsonl", "--all").ok()
    report = verbatim("golden", "check", tmp_path / "x.jsonl", "-m", tiny_model, "--json").ok()
    assert [row["changes"] for row in report.json()["cases"]] == [[]] * len(lines)
