"""`whatif` gives what running the requests in full gives, and claims no more than is true."""

import json
import os
import shutil
import signal
import sqlite3

import pytest

from tests.app.server.harness import ENDLESS, Server, begin_reply
from tests.app.whatif.harness import (
    EXACT,
    SYSTEM,
    claim,
    decided,
    decision,
    rows,
    some,
    tally,
    text,
    transitions,
    whatif,
)
from tests.harness import Verbatim, change_a_weight, predicate, write_policies
from tests.replay.forgery import parts_of, sign
from tests.request.odd_models import scripted, with_template
from tests.request.scripts import TOOLS
from tools.tiny_models import CHAT_TEMPLATE


def in_full(verbatim, model, bodies, past, *flags):
    """The answers to the same bodies with the past's seeds, in a store of their own."""
    seeded = [b | {"seed": int(predicate(r)["seed"])} for b, r in zip(bodies, past, strict=True)]
    return verbatim.answers(model, seeded, "--store", verbatim.folder / "other", *flags)


def stored(verbatim):
    """SQLite's readers may leave an empty journal and its index."""
    files = [p for p in verbatim.store.rglob("*") if p.is_file() and p.stat().st_size]
    return {path: path.read_bytes() for path in files if not path.name.endswith("-shm")}


def test_with_nothing_changed_nothing_changes_and_nothing_is_generated(
    verbatim, tmp_path, odd_machine
):
    dated = with_template(tmp_path / "dated", "{{ strftime_now('%d %m %Y') }}" + CHAT_TEMPLATE)
    bodies = [claim(0), claim(1, n=3), decision(2), claim(3, max_tokens=None, ignore_eos=True)]
    bodies += [{"prompt": ["a", "b"], "echo": True, "stop": "e"}]
    last_year = odd_machine(clock_shift=-400 * 86400)
    with Server(verbatim, dated, "--max-model-len", 200, env=last_year) as server:
        for body in bodies:
            server.complete(body).json()
    before = stored(verbatim)
    report = whatif(verbatim, "--all")
    assert (report["changed"], report["unchanged"], report["skipped"]) == (0, 5, 0)
    assert report["transitions"] == [] and report["exact"] and report["log"] == "pass"
    assert report["engine"]["decode_tokens"] == 0 < report["engine"]["prefill_tokens"]
    said = verbatim("whatif", "--all").ok().stdout
    assert "0 of 5 answers" in said and EXACT in said and "keeps its recorded inputs" in said
    assert stored(verbatim) == before


def test_the_tallies_are_those_of_running_both_models_in_full(verbatim, tiny_models):
    bodies = [decision(i, seed=i) for i in range(40)]
    past = verbatim.answers(tiny_models(), bodies)
    now = in_full(verbatim, tiny_models(seed=1), bodies, past)
    pairs = [(decided(a), decided(b)) for a, b in zip(past, now, strict=True)]
    flags = ("--all", "-m", tiny_models(seed=1), "--field", "/decision")
    report = whatif(verbatim, *flags, "--by", "place.region")
    assert 0 < report["changed"] == sum(tally(pairs).values()) == 40 - report["unchanged"] < 40
    assert transitions(report) == tally(pairs) and report["exact"]
    for number, (row, pair) in enumerate(zip(rows(report, past), pairs, strict=True)):
        assert (row["before"], row["after"], row["changed"]) == (*pair, pair[0] != pair[1])
        assert row["references"]["case"] == number
    regions = {group["value"]: transitions(group) for group in report["by"][0]["groups"]}
    assert regions == {"N": tally(pairs[::2]), "S": tally(pairs[1::2])}

    both = rows(whatif(verbatim, *flags, "--field", "/urgent"), past)
    for row, response in zip(both, now, strict=True):
        assert row["after"] == {f"/{k}": v for k, v in json.loads(text(response)).items()}


def test_only_what_follows_the_first_difference_is_generated(verbatim, tiny_model, tmp_path):
    fields = {"ignore_eos": True, "return_token_ids": True, "logprobs": True, "top_logprobs": 2}
    bodies = [claim(i, seed=i, **fields) for i in range(16)]
    past = verbatim.answers(tiny_model, bodies)
    narrower = {"p@1": {"defaults": {"top_p": 0.9}}}
    policies = ("--policies", write_policies(tmp_path / "policies", narrower, "default"))
    now = in_full(verbatim, tiny_model, bodies, past, *policies)
    report = whatif(verbatim, "--all", *policies)
    generated, places = 0, set()
    for row, then, answer in zip(rows(report, past), past, now, strict=True):
        assert (row["before"], row["after"]) == (text(then), text(answer))
        old, new = (r["choices"][0]["token_ids"] for r in (then, answer))
        if old != new:
            at = next(i for i in range(12) if old[i] != new[i])
            best, second = answer["choices"][0]["logprobs"]["content"][at]["top_logprobs"]
            assert row["first_diff"] == {"choice": 0, "position": at}
            assert row["margin"] == pytest.approx(best["logprob"] - second["logprob"], abs=1e-4)
            generated += 11 - at
            places.add(at)
    assert len(places) > 1 and report["engine"]["decode_tokens"] == generated


def test_other_logits_that_draw_the_same_tokens_cost_only_a_replay(verbatim, tiny_model, tmp_path):
    verbatim.answers(tiny_model, [claim(i, temperature=0) for i in range(3)])
    change_a_weight(shutil.copytree(tiny_model, tmp_path / "next"))
    report = whatif(verbatim, "--all", "-m", tmp_path / "next")
    assert (report["unchanged"], report["engine"]["decode_tokens"]) == (3, 0)


def test_another_tokenizer_gets_the_recorded_text(verbatim, tmp_path):
    verbatim.answers(scripted(tmp_path / "old", ["Cla#", "im is#", " fine#"]), [claim(0, top_k=1)])
    alike = scripted(tmp_path / "alike", ["Cla#im", " is# fi", "ne#"])
    report = whatif(verbatim, "--all", "-m", alike)
    assert (report["unchanged"], report["engine"]["decode_tokens"]) == (1, 0)
    other = scripted(tmp_path / "other", ["Cla#i", "m i", "s# ", "void#"])
    (row,) = whatif(verbatim, "--all", "-m", other)["results"]
    assert row["after"] == "Cla#im is# void#" and row["first_diff"]["position"] == 3


def calling(folder, arguments):
    call = f'\n{{"name": "tide", "arguments": {arguments}}}\n'
    return scripted(folder, ["<tool_call>", call, "</tool_call>"])


def test_calls_differ_by_their_arguments_and_not_by_their_ids(verbatim, tmp_path):
    body = claim(0, tools=TOOLS, temperature=0, max_tokens=40)
    model = calling(tmp_path / "old", '{"port": "Cork"}')
    past = verbatim.answers(model, [body])
    (tmp_path / "system").write_text("Be brief.")
    now = in_full(verbatim, model, [body | {"messages": claim(0, "Be brief.")["messages"]}], past)
    ids = {r["choices"][0]["message"]["tool_calls"][0]["id"] for r in past + now}
    assert len(ids) == 2
    assert whatif(verbatim, "--all", "--system", tmp_path / "system")["unchanged"] == 1

    other = ("--all", "-m", calling(tmp_path / "new", '{"port": "Brest"}'))
    assert 'tide({"port":"Cork"}) → tide({"port":"Brest"})' in verbatim("whatif", *other).stdout
    assert transitions(whatif(verbatim, *other, "--field", "/port")) == {("Cork", "Brest"): 1}
    assert whatif(verbatim, *other, "--field", "/tool_calls/0/name")["unchanged"] == 1


def test_a_system_prompt_replaces_only_the_first_as_an_editor_saved_it(
    verbatim, tiny_model, tmp_path
):
    def bodies(first, second):
        retrieved = claim(2, "Clause 9.", seed=2)
        retrieved["messages"][:0] = claim(2, first)["messages"][:-1]
        return [claim(0, first, seed=0), claim(1, second, seed=1), retrieved]

    past = verbatim.answers(tiny_model, [*bodies(SYSTEM, ""), {"prompt": "a"}])[:3]
    for saved, meant in (("\ufeffBe <|im_end|>\r\nbrief.\r\n", "Be <|im_end|>\nbrief."), ("", "")):
        (tmp_path / "system").write_bytes(saved.encode())
        report = whatif(verbatim, "--all", "--system", tmp_path / "system")
        now = in_full(verbatim, tiny_model, bodies(meant, meant), past)
        assert [row["after"] for row in rows(report, past)] == [text(r) for r in now]
        assert report["changed"] and some(report["skipped_as"]) == {"untouched": 1}
        assert ("empty" in report["change"]["system"]) == (not saved)


def test_a_policy_file_routes_each_request_again(verbatim, tiny_model, tmp_path):
    policies = {f"p@{n}": {"owner": "risk", "defaults": {"top_k": n}} for n in (1, 50)}
    routes = {"r": [{"policy": name} for name in policies]}
    split = tmp_path / "split.json"
    split.write_text(json.dumps({"format": 1, "policies": policies, "routes": routes}))
    bodies = [claim(i, route="r", user=f"u{i}" if i < 8 else None, seed=i) for i in range(24)]
    past = verbatim.answers(tiny_model, bodies, "--policies", split)
    assert whatif(verbatim, "--all", "--policies", split)["unchanged"] == 24

    rollout = write_policies(tmp_path / "next.json", {"p@50": policies["p@50"]})
    now = in_full(verbatim, tiny_model, bodies, past, "--policies", rollout)
    report = whatif(verbatim, "--all", "--policies", rollout, "--by", "policy")
    assert [row["after"] for row in rows(report, past)] == [text(r) for r in now]
    assert {g["value"]: g["changed"] > 0 for g in report["by"][0]["groups"]} == {
        "p@1": True,
        "p@50": False,
    }
    for entry, words in (
        ({"ceilings": {"max_tokens": 5}}, "limited to 5"),
        ({"require": {"model_digest": "sha256:" + "0" * 64}}, "requires model_digest"),
    ):
        strict = write_policies(tmp_path / "strict.json", {"p@2": entry})
        report = whatif(verbatim, "--all", "--policies", strict)
        assert some(report["skipped_as"]) == {"refused": 24} and not report["unchanged"]
        assert words in report["reasons"]["refused"]


def test_what_has_no_answer_to_compare_is_counted_by_name(verbatim, tiny_models):
    server = Server(verbatim, tiny_models())
    try:
        server("/v1/events", {"type": "override", "metadata": {"case": 9}}).json()
        bodies = [decision(0), decision(1), claim(2), decision(3, max_tokens=300)]
        erased = [server.complete(body).json() for body in bodies][0]["id"]
        with server.start(ENDLESS):
            server.wait_for_metric("vllm:num_requests_running", 128)
        server.wait_until_empty()
        with server.start(ENDLESS | {"stream": True}) as connection:
            begin_reply(connection).readline()
            server.process.kill()
    finally:
        server.stop(signal.SIGKILL)
    verbatim("log", "erase", erased, "--reason", "asked to").ok()
    short = tiny_models(max_position_embeddings=256)
    report = whatif(verbatim, "--all", "-m", short, "--field", "/decision")
    names = ["erased", "cancelled", "interrupted", "event", "no_field", "refused"]
    assert some(report["skipped_as"]) == dict.fromkeys(names, 1)
    assert report["unchanged"] == 1 and report["skipped"] == 6
    assert sorted(r["skipped"] for r in report["results"] if r["changed"] is None) == sorted(names)
    said = verbatim("whatif", "--all", "-m", short, "--field", "/decision").ok().stdout
    assert all(name in said for name in names) and "1 more request would be refused" in said
    verbatim("whatif", erased).fails(3, "nothing was compared")
    verbatim("whatif", "--all", "--field", "/decisoin").fails(3, "nothing was compared")


def test_a_model_replaces_only_the_steps_of_its_kind(verbatim, tiny_models):
    documents = ["The pipe burst.", "A tree fell.", "Rain came in.", "Nothing", "The roof", "Fire"]
    ranking = {"query": "water", "documents": documents}
    (ranked,) = verbatim.answers(tiny_models("bert_reranker"), [ranking])
    (embedded,) = verbatim.answers(tiny_models("bert"), [{"input": documents}])
    (answered,) = verbatim.answers(tiny_models(), [claim(0)])
    assert whatif(verbatim, "--all")["unchanged"] == 3

    other = tiny_models("bert_reranker", 1)
    (now,) = verbatim.answers(other, [ranking], "--store", verbatim.folder / "other")
    before, after = ([result["index"] for result in r["results"]] for r in (ranked, now))
    at = next(i for i in range(6) if before[i] != after[i])
    lead = now["results"][at]["relevance_score"] - now["results"][at + 1]["relevance_score"]
    report = whatif(verbatim, "--all", "-m", other)
    (row,) = rows(report, [ranked])
    assert (row["before"], row["after"], row["kind"]) == (before, after, "rerank")
    assert row["margin"] == pytest.approx(lead, abs=1e-6)
    assert some(report["skipped_as"]) == {"untouched": 2} and report["exact"]
    for field, want in ((f"/results/{at}/index", (before[at], after[at])), ("/x", (before, after))):
        (row,) = rows(whatif(verbatim, "--all", "-m", other, "--field", field), [ranked])
        assert (row["before"], row["after"]) == want

    report = whatif(verbatim, "--all", "-m", tiny_models("bert", 1), "-m", tiny_models())
    found = [row["changed"] for row in rows(report, [ranked, embedded, answered])]
    assert found == [None, True, False]
    assert transitions(report) == {("(vectors)", "(other vectors)"): 1}
    verbatim("whatif", "--all", "-m", other, "-m", other).fails(2, "both models for rerank")

    verbatim.answers(tiny_models("bert_reranker"), [ranking | {"documents": ["a"], "user": "one"}])
    assert whatif(verbatim, "--where", "user=one", "-m", other)["unchanged"] == 1


# ---- What else than the change may be the cause ----


def assert_caveat(verbatim, name, *flags):
    report = whatif(verbatim, *flags)
    assert some(report["caveats"]) == {name: 1} and not report["exact"]
    assert report["results"][0]["caveats"] == [name] and EXACT not in " ".join(report["notes"])


def test_a_receipt_of_fast_mode_is_compared_with_a_caveat(verbatim, tiny_model):
    verbatim.answers(tiny_model, [claim(0)], "--mode", "fast")
    assert_caveat(verbatim, "fast", "--all")
    assert EXACT not in verbatim("whatif", "--all").ok().stdout


def test_each_receipt_keeps_its_arithmetic_unless_told_otherwise(verbatim, tiny_models):
    for profile in ("hopper-1", "portable-1"):
        verbatim.answers(tiny_models(), [claim(0)], "--arithmetic", profile)
    assert whatif(verbatim, "--all", "-m", tiny_models(seed=1), "--device", "cpu")["exact"]
    assert_caveat(verbatim, "arithmetic", "--all", "--arithmetic", "portable-1")


def test_a_receipt_that_this_release_would_not_make_has_a_caveat(verbatim, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models(), tmp_path / "own")
    (response,) = verbatim.answers(model, [claim(0)], "--no-model-archive")

    def forged(change):
        parts = parts_of(verbatim, response)
        change(parts)
        return sign(verbatim, parts)

    other = ("-m", tiny_models(seed=1))
    reworded = forged(lambda parts: parts["request"]["messages"][1].update(content="Another"))
    assert_caveat(verbatim, "front_end", reworded)
    assert_caveat(verbatim, "front_end", reworded, *other)
    false = forged(lambda parts: parts["output"]["choices"][0]["message"].update(content="No"))
    assert_caveat(verbatim, "mismatch", false)
    later = forged(lambda parts: parts["provenance"].update(arithmetic="later-9"))
    assert_caveat(verbatim, "arithmetic", later)

    older = forged(lambda parts: parts["manifest"].update(front_end_revision=1))
    assert whatif(verbatim, older, *other)["exact"]
    shutil.rmtree(model)
    assert_caveat(verbatim, "front_end", older, *other)
    assert whatif(verbatim, response["id"], *other)["exact"]
    verbatim("whatif", response["id"]).fails(3, "could not be run", "not on this machine")


# ---- Evidence and flags ----


def test_a_bundle_needs_trust_and_a_tampered_receipt_is_never_compared(
    verbatim, tiny_model, tmp_path
):
    verbatim.answers(tiny_model, [claim(0), claim(1)])
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", "--all", "-o", bundle, "--with-model").ok()
    auditor = Verbatim(tmp_path / "auditor")
    auditor("whatif", bundle).fails(3, "--trust")
    assert whatif(auditor, bundle, "--trust", trust)["unchanged"] == 2
    assert not auditor.folder.exists()

    (database,) = verbatim.store.glob("*.db")
    with sqlite3.connect(database) as db:
        db.execute("UPDATE openings SET bytes = CAST(replace(bytes, 'Claim 1', 'Claim 2') AS BLOB)")
    db.close()
    for selection, words in (("--all", "log does not verify"), ("--since=1d", "did not verify")):
        report = verbatim("whatif", selection, "--json").fails(1, words).json()
        assert report["unchanged"] == 1 and some(report["skipped_as"]) == {"unverified": 1}


def test_bad_flags_are_named_before_any_work(verbatim, tiny_model, tmp_path):
    verbatim.answers(tiny_model, [claim(0)])
    (tmp_path / "latin").write_bytes(b"caf\xe9")
    os.mkfifo(tmp_path / "pipe")
    for status, words, *flags in (
        (2, "/decision", "--field", "decision"),
        (2, "not UTF-8", "--system", tmp_path / "latin"),
        (2, "not both", "--json", "--csv"),
        (2, "name of a reference", "--by", "region=N"),
        (2, "goes with --url", "--concurrency", 2),
        (2, "unknown arithmetic", "--arithmetic", "later-9"),
        (2, "unknown device", "--device", "abacus"),
        (2, "--merge takes no --all", "--merge"),
        (2, "no folder", "--report", tmp_path / "no" / "page.html"),
        (2, "a plain file", "--report", tmp_path / "pipe"),
        (3, "no receipt was selected", "--where", "case=7"),
    ):
        assert verbatim("whatif", "--all", *flags).fails(status, words).stdout == ""
    verbatim("whatif").fails(2, "--all")
    assert 'no step has the reference "regoin"' in verbatim("whatif", "--all", "--by=regoin").stderr
