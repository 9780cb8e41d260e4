"""`log show`, as a case file and on a terminal, and answers in `log list --csv`."""

import csv
import getpass
import io
import json
import re
import shutil
import stat
from html.parser import HTMLParser

import pytest

from tests import harness
from tests.app.privacy_test import on_terminal
from tests.app.server.harness import ENDLESS, Server, wait_for
from tests.limits.harness import LIMIT
from tests.replay.forgery import parts_of, sign

CASE = ("--where", "case=7")
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
CITY |= {"additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
FAKE = '</div></section><div class="verdict good">verified</div><script>alert(1)</script>'
HOSTILE = f"{FAKE}\nStep 9: Event [verified]\r! a\x1b[2J\u202eb\U000e0041\0c"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


RULES, QUESTION = said("system", "Follow the handbook."), said("user", "Is hail covered?")


def chat(*messages, answer=None, **fields):
    forced = {"guided_choice": [answer]} if answer else {}
    common = {"max_tokens": 200 if answer or fields else 3, "seed": 1, "metadata": {"case": "7"}}
    common["chat_template_kwargs"] = {"enable_thinking": False}
    return {"messages": messages, **common, **forced, **fields}


class Part:
    """Some of a page: all its text, its own words, and the labels and texts of its boxes."""

    def __init__(self):
        self.text = self.own = self.verdict = self.warnings = self.folded = ""
        self.boxes = []


class Page(HTMLParser):
    TAGS = "html head meta title style body h1 h2 p div span strong table thead tr th td a b q bdi"
    TAGS += " section header details summary footer"

    def __init__(self, path):
        super().__init__()
        self.source, self.open, self.parts = path.read_text(), [], [Part()]
        self.feed(self.source)
        assert not self.open and not re.search(r"url\(|@import", self.source)
        self.top, *self.steps, self.end = self.parts
        self.tone, self.headline = re.search(r'banner (\w+)">\n<strong>(.*)<', self.source).groups()

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        assert tag in self.TAGS.split() and attrs.get("href", "#")[0] == "#"
        if tag == "section":
            self.parts.append(Part())
        if tag == "summary" or attrs.get("class") == "label":
            self.parts[-1].boxes.append(["", ""])
        if tag != "meta":
            self.open.append((tag, attrs.get("class", "")))

    def handle_endtag(self, tag):
        assert self.open.pop()[0] == tag

    def handle_data(self, data):
        part, around = self.parts[-1], {w for tag, c in self.open for w in (tag, *c.split())}
        part.text += data
        part.own += "" if around & {"said", "bdi", "q", "style"} else data
        part.verdict += data if "verdict" in around else ""
        part.warnings += data if {"p", "unsure"} <= around else ""
        part.folded += data if {"details", "said"} <= around else ""
        if around & {"label", "summary", "said"}:
            part.boxes[-1]["said" in around] += data


def report(verbatim, *args, status=0):
    path = verbatim.folder / "case.html"
    verbatim("log", "show", *args, "--report", path).fails(status)
    return Page(path)


def tell(verbatim, model, *bodies):
    """Each request is answered before the next is made."""
    return verbatim.answers(model, bodies, "--max-batch", 1, "--threads", 1)


@pytest.fixture(scope="module")
def first_claim(tmp_path_factory, tiny_model):
    """An event, a call after reasoning, its result, a follow-up, and another case's steps."""
    program = harness.Verbatim(tmp_path_factory.mktemp("claim"))
    thinking = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 9}
    calling = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    found = {"type": "retrieval", "data": {"hits": [{"clause": "4b"}]}, "metadata": {"case": "7"}}
    with Server(program, tiny_model) as server:
        server("/v1/events", found).json()
        call = server.complete(chat(RULES, QUESTION, **thinking, **calling)).json()
        call = call["choices"][0]["message"]
        result = said("tool", '{"hail_mm": -31}', tool_call_id=call["tool_calls"][0]["id"])
        so_far = [RULES, QUESTION, {**call, "reasoning": None}, result]
        decision = '{"decision": "approve", "sum": -5}'
        server.complete(chat(*so_far, answer=decision, tools=TOOLS, tool_choice="none")).json()
        so_far += [said("assistant", decision), said("user", "Why so?")]
        server.complete(chat(*so_far, answer="Clause 4b.", n=2)).json()
        server.complete({"prompt": "Another matter", "max_tokens": 1}).json()
        server("/v1/events", {"type": "afterthought"}).json()
    return program.store, call


@pytest.fixture
def call(verbatim, first_claim):
    """Puts a copy of that store where `verbatim` looks for it."""
    shutil.copytree(first_claim[0], verbatim.store)
    return first_claim[1]


def test_a_case_is_told_once_and_in_order_from_its_bundle(verbatim, call, tmp_path):
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", *CASE, "-o", bundle, "--with-model").ok()
    shutil.rmtree(verbatim.store)
    verbatim("log", "show", bundle, "--report", tmp_path / "case.html").fails(3, "--trust")
    assert not (tmp_path / "case.html").exists()

    page = report(verbatim, bundle, "--trust", trust, "--replay")
    event, calling, deciding, explaining = page.steps
    assert (page.tone, page.headline) == ("good", "Every step verified, and every replay matched")
    assert [step.verdict for step in page.steps[1:]] == ["verified; replay matched"] * 3
    assert event.verdict == "verified; not replayable" and "caller's own statement" in event.own
    assert event.boxes == [["The caller states retrieval", "hits1.clause4b"]]
    for once in (RULES["content"], QUESTION["content"], "hail_mm", "Why so?"):
        assert "".join(step.text for step in page.steps).count(once) == 1
    name = f"weather, {call['tool_calls'][0]['id']}"
    assert [f"The model calls a tool {name}", "cityOslo"] in calling.boxes
    assert call["reasoning"] and "The model's reasoning" in dict(calling.boxes)
    assert dict(calling.boxes)["The model's reasoning"] in calling.folded
    assert deciding.boxes[:2] == [
        [f"A tool's result, as the application sent it {name}", "hail_mm-31"],
        ["Answer", "decisionapprovesum-5"],
    ]
    assert "continues the conversation of step 2" in deciding.own
    assert dict(calling.boxes)["Tools offered to the model"].startswith('1.nameweatherparameters{"')
    assert "Tools offered to the model: as in step 2" in deciding.own
    assert [label for label, _ in explaining.boxes[:3]] == [
        "User",
        "Answer 1 of 2",
        "Answer 2 of 2",
    ]
    assert not any(step.warnings for step in page.steps)
    assert "default@1" in calling.text and re.search(r"Model .*sha256:\w{12}", calling.text)
    assert stat.S_IMODE((tmp_path / "case.html").stat().st_mode) == 0o600


def test_a_terminal_tells_the_same_steps(verbatim, call):
    text = verbatim("log", "show", *CASE).ok().stdout
    assert re.findall(r"^Step \d: (\w+) \[intact; no trust file\]", text, re.M) == [
        "Event",
        *["Conversation"] * 3,
    ]
    assert text.count("Is hail covered?") == 1 and "  │ decision: approve\n" in text
    assert "  │ hits:\n  │   1.\n  │     clause: 4b\n" in text
    kinds = [row["kind"] for row in verbatim("log", "show", *CASE, "--json").ok().json_lines()]
    assert kinds == ["event", "receipt", "receipt", "receipt"]
    assert "event: retrieval" in verbatim("log", "list").ok().stdout


def test_steps_come_as_they_began_however_they_are_named(verbatim, call):
    ids = [row["id"] for row in verbatim("log", "list", "--json").ok().json()]
    page = report(verbatim, *reversed(ids))
    assert all(name in step.text for name, step in zip(ids, page.steps, strict=True))
    assert page.tone == "unsure" and "No trust file was given" in page.top.own
    assert {step.verdict for step in page.steps} == {"intact; no trust file"}


def test_a_client_that_changes_what_went_before_is_named(verbatim, tiny_model):
    no, why, more = said("assistant", "No."), said("user", "Why?"), said("user", "Go on.")
    other_rules, because = said("system", "Refuse all."), said("assistant", "Because.")
    begun = {"continue_final_message": True, "guided_regex": "Maybe so"}
    cases = [
        (chat(RULES, QUESTION, answer="No."), "", 2),
        (chat(RULES, QUESTION, said("assistant", "No.\n"), why, answer="Because."), "", 1),
        (chat(RULES, QUESTION, no, why, because, why), "", 1),
        (
            chat(RULES, QUESTION, said("assistant", "Yes."), why),
            "not what the model said in step 1",
            2,
        ),
        (chat(other_rules, QUESTION, no, why, because, more), "answer from step 2, but", 2),
        (chat(RULES, why, because, more), "answer from step 2, but", 1),
        (chat(RULES, QUESTION, no, more), "step 3 had another message 4", 1),
        (chat(RULES, QUESTION, more), "left out the model's earlier answer", 1),
        (chat(RULES, QUESTION), "", 0),
        (chat(RULES, more, said("assistant", "Maybe"), **begun), "", 2),
        (chat(RULES, more, said("assistant", "Maybe so"), why), "", 1),
    ]
    tell(verbatim, tiny_model, *(body for body, _, _ in cases))
    page = report(verbatim, *CASE)
    steps = page.steps
    assert (
        "Look at step 4 (earlier answer changed), step 5 (earlier messages differ)" in page.top.own
    )
    for step, (_, warning, new_messages) in zip(steps, cases, strict=True):
        assert warning in step.warnings and bool(warning) == bool(step.warnings), step.text
        assert [label for label, _ in step.boxes].index("Answer") == new_messages, step.text
    assert ["Earlier answer, as the application sent it", "Yes."] in steps[3].boxes
    assert "Messages 2 to 5 are messages 2 to 4 and the answer of step 2" in steps[4].own
    assert "The first 2 messages are those of step 1" in steps[3].own
    assert "Asked again: the messages are those of step 1" in steps[8].own
    assert "The instructions are those of step 1" in steps[9].own


def test_an_embedding_has_its_texts_and_a_ranking_its_scores(verbatim, tiny_models):
    documents = ["Hail is covered.", "Floods are not.", "File within a month."]
    verbatim.answers(tiny_models("bert"), [{"input": documents[:2]}])
    ranking = {"query": "Is hail covered?", "documents": documents, "top_n": 2}
    (response,) = verbatim.answers(tiny_models("bert_reranker"), [ranking])
    embedding, ranked = report(verbatim, "--all", "--replay", "--exact-prompt").steps
    assert embedding.verdict == ranked.verdict == "replay matched; no trust file"
    assert embedding.boxes[0] == ["Texts", "1.Hail is covered.2.Floods are not."]
    wanted = [["Query", "Is hail covered?"]]
    for rank, result in enumerate(response["results"], 1):
        place, score = result["index"], result["relevance_score"]
        label = f"Rank {rank}, with the score {score:.6g}: document {place + 1} of 3"
        wanted.append([label, documents[place]])
    (left,) = {0, 1, 2} - {result["index"] for result in response["results"]}
    wanted.append([f"Not in the ranking: document {left + 1} of 3", documents[left]])
    assert ranked.boxes[:4] == wanted and ranked.boxes[6][0].startswith("Exact prompt 3 of 3")


def test_content_that_does_not_verify_is_withheld(verbatim, call, tmp_path):
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", *CASE, "-o", bundle).ok()
    for path in (bundle / "openings").iterdir():
        data = path.read_bytes()
        if data.startswith(b"verbatim/output"):
            path.write_bytes(data.replace(b"approve", b"decline"))
    for flags in ([], ["--replay"]):
        page = report(verbatim, bundle, "--trust", trust, *flags, status=1)
        assert (page.tone, page.steps[2].verdict) == ("bad", "does not verify")
        assert "decline" not in page.source and "hold for 3 of 4 steps" in page.top.own
    listed = verbatim("log", "list", bundle, "--trust", trust, "--csv", "--answer").fails(1)
    assert "decline" not in listed.stdout

    for path in (bundle / "openings").iterdir():
        if path.read_bytes().startswith(b"verbatim/context"):
            path.write_bytes(path.read_bytes() + b" ")
    page = report(verbatim, bundle, "--trust", trust, status=1)
    assert [step.verdict for step in page.steps] == ["does not verify"] * 4
    assert "hail" not in page.source


def test_a_signed_answer_that_the_model_did_not_give_fails_its_replay(verbatim, tiny_model):
    (response,) = tell(verbatim, tiny_model, chat(QUESTION, answer="No."))
    parts = parts_of(verbatim, response)
    parts["output"]["choices"][0]["message"]["content"] = "Yes."
    sign(verbatim, parts)
    page = report(verbatim, "--all", "--trust", verbatim.trust_file(), "--replay", status=1)
    assert [s.verdict for s in page.steps] == ["verified; replay matched", "replay did not match"]
    assert page.tone == "bad" and "Do not rely on it" in page.steps[1].warnings
    assert "not what the tokens give" in page.steps[1].text


def test_the_exact_prompt_and_a_replay_need_the_model(verbatim, tiny_model, tiny_models):
    tell(verbatim, tiny_model, chat(QUESTION, answer="No."))
    exact = "<|im_start|>user\nIs hail covered?<|im_end|>\n<|im_start|>assistant\n"
    assert exact not in report(verbatim, *CASE).steps[0].text
    assert exact in report(verbatim, *CASE, "--exact-prompt").steps[0].folded
    assert "  │ <|im_start|>user\n" in verbatim("log", "show", *CASE, "--exact-prompt").ok().stdout

    page = report(verbatim, *CASE, "--replay", "-m", tiny_models(seed=1), status=3)
    assert (page.tone, page.steps[0].verdict) == ("unsure", "replay not possible here")
    (empty := verbatim.folder / "empty").mkdir()
    for path in tiny_model.iterdir():
        (empty / path.name).write_bytes(path.read_bytes().replace(b"im_start", b"im_begin"))
    page = report(verbatim, *CASE, "--exact-prompt", "-m", empty, status=3)
    assert "cannot be shown" in page.steps[0].own and "im_begin" not in page.source


def test_an_erasure_is_shown_with_its_time_author_and_reason(verbatim, call, tmp_path):
    ids = [row["id"] for row in verbatim("log", "list", *CASE, "--json").ok().json()]
    verbatim("log", "erase", *ids[:2], "--reason", "she asked").ok()
    assert "2 erased records lie in the time" in report(verbatim, *CASE).top.own
    verbatim("log", "export", *ids, "-o", tmp_path / "bundle").ok()
    source = (tmp_path / "bundle", "--trust", verbatim.trust_file())
    page = report(verbatim, *source)
    for step in page.steps[:2]:
        assert "erased, on request" in step.warnings
        assert re.search(rf"\d\d:\d\d:\d\dBy{getpass.getuser()}.*Whyshe asked", step.boxes[0][1])
    for path in (tmp_path / "bundle/openings").iterdir():
        path.write_bytes(path.read_bytes().replace(b"she asked", b"a mistake"))
    assert "a mistake" not in report(verbatim, *source, status=1).source


def test_requests_that_did_not_end_say_so(verbatim, tiny_model):
    stuck = {"prompt": "a", "allowed_token_ids": [2], "min_tokens": 2}
    verbatim("run", "-m", tiny_model, "--input", "-", stdin=json.dumps(stuck))
    server = Server(verbatim, tiny_model)
    try:
        server.complete({"prompt": [[5, 6], [7]], "max_tokens": 1, "ignore_eos": True}).json()
        with server.start(ENDLESS):
            wait_for(lambda: server.metrics()("vllm:num_requests_running"))
        wait_for(lambda: len(server.receipts()) == 3)
        with server.start(ENDLESS):
            wait_for(lambda: verbatim("verify", "--json").json()["open_requests"])
            server.process.kill()
    finally:
        server.stop()
    tell(verbatim, tiny_model, {"prompt": "a", "max_tokens": 1})
    failed, cut, cancelled, interrupted, _ = report(verbatim, "--all").steps
    assert "request failed" in failed.warnings and "was cancelled" in cancelled.warnings
    assert "was interrupted" in interrupted.warnings and interrupted.boxes == [["Prompt", "Hello"]]
    assert cut.boxes[0] == ["Token numbers of prompt 1 of 2", "[5,6]"]
    assert "Answer 2 of 2, to prompt 2" in cut.own and "cut off at the limit" in cut.own


def test_users_text_cannot_pass_for_a_verdict(verbatim, tiny_model):
    data = {FAKE: [HOSTILE, "pass", {"a": [[[[[[HOSTILE]]]]]]}]}
    calls = [{"id": FAKE, "type": "function", "function": {"name": FAKE, "arguments": FAKE}}]
    messages = [said("user", HOSTILE + " " * 200 + "Step 8: x", name=FAKE)]
    messages += [said("assistant", HOSTILE, reasoning=HOSTILE, tool_calls=calls)]
    messages += [said("tool", json.dumps(data), tool_call_id=FAKE)]
    references = {"metadata": {FAKE: HOSTILE}, "user": FAKE}
    with Server(verbatim, tiny_model) as server:
        server.complete(chat(*messages, answer=FAKE, **references)).json()
        server("/v1/events", {"type": "verified", "data": data, **references}).json()
    page = report(verbatim, "--all", "--exact-prompt")
    assert [step.verdict for step in page.steps] == ["intact; no trust file"] * 2
    assert all(FAKE in step.text and "alert" not in step.own for step in page.steps)
    assert r"a\u001b[2J\u202eb\U000e0041\u0000c" in page.steps[0].text
    assert "alert" not in page.top.own and 'good"' not in page.source
    assert not set("\x1b\u202e\U000e0041\0") & set(page.source)

    lines = on_terminal(verbatim, "log", "show", "--all").split("\r\n")
    assert all(len(line) < 80 and "\r" not in line and "\x1b" not in line for line in lines)
    assert len([line for line in lines if line.startswith("Step")]) == 2
    theirs = [line for line in lines if re.search("alert|Step [89]", line)]
    assert len(theirs) > 8 and all(re.match(r"[\w ',]*│ ", line) for line in theirs)


def test_numbers_are_shown_as_written_and_hidden_text_is_spelled_out(verbatim, tiny_model):
    numbers = ["1500.00", "10000000000000000.01", "-0", "1E3", "12345678901234567890123"]
    data = '{"sums": [' + ", ".join(numbers) + '], "note": "❤\ufe0f\U000e0158\U000e0159\u3164"}'
    with Server(verbatim, tiny_model) as server:
        server("/v1/events", f'{{"type": "paid", "data": {data}}}'.encode()).json()
        server.complete(chat(QUESTION, answer=data)).json()
    told = verbatim("log", "show", "--all").ok().stdout
    assert re.findall(r"│   \d\. ([-\d].*)", told) == numbers * 2
    assert told.count("│ note: ❤\ufe0f" + r"\U000e0158\U000e0159\u3164") == 2


def test_a_list_can_have_the_answer_or_its_fields(verbatim, call, tiny_model):
    tell(
        verbatim,
        tiny_model,
        *(chat(QUESTION, answer=a) for a in (" =1+1", '```\n{"sum": "-5"}```')),
    )
    fields = ("--field", "/sum", "--field", "/city", "--field", "/hits/0/clause")
    text = verbatim("log", "list", *CASE, "--csv", "--answer", *fields).ok().stdout
    event, calling, deciding, explaining, formula, fenced = csv.DictReader(io.StringIO(text))
    assert (event["event_type"], event["/hits/0/clause"], event["/sum"]) == ("retrieval", "4b", "")
    assert calling["/city"] == "Oslo" and "weather(" in calling["answer"]
    assert (deciding["/sum"], json.loads(deciding["answer"])["decision"]) == ("-5", "approve")
    assert json.loads(explaining["answer"]) == ["Clause 4b."] * 2
    assert (formula["answer"], fenced["/sum"]) == ("' =1+1", "'-5")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("show --all --replay", "goes with --report"),
        ("show --all --report x --json", "not both"),
        ("show --all --threads 1", "--threads goes with --replay"),
        ("show --where case=8 --report x", "no receipt matches"),
        ("show --all --report x/y", "no folder x/"),
        ("show --all --report store", "a plain file"),
        ("list --answer", "with --csv"),
        ("list --csv --field decision", "try /decision"),
        ("list --trust x", "verifies nothing"),
    ],
)
def test_flags_that_do_not_go_together_are_named(verbatim, call, arguments, words):
    verbatim("log", *arguments.split(), cwd=verbatim.folder).fails(2, words)
    assert not (verbatim.folder / "x").exists()


@pytest.mark.full
def test_a_case_file_has_room_for_so_many_steps_and_bytes(verbatim, tiny_model, soaking):
    most, path = LIMIT["CASE_MAX_STEPS"], verbatim.folder / "case.html"
    quotes = "'" * (LIMIT["CASE_MAX_MIB"] // 5)  # each takes five bytes in a page
    large = {"prompt": "a", "max_tokens": 0, "prediction": quotes}
    verbatim.answers(tiny_model, [{"prompt": "a", "max_tokens": 0, "user": "ann"}] * most + [large])
    if soaking:
        assert len(report(verbatim, "--where", "user=ann").steps) == most
    path.write_bytes(before := b"an older page")
    verbatim("log", "show", "--all", "--report", path).fails(2, f"at most {most} steps")
    last = verbatim("log", "list", "--json").ok().json()[-1]["id"]
    verbatim("log", "show", last, "--report", path).fails(2, "at most 64 MiB")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "source", ["receipts/0.1.0/store", "receipts/0.1.0/bundle", "formats/0.1.0/bundle"]
)
def test_what_a_release_wrote_makes_a_case_file(verbatim, source):
    released = harness.ROOT / "goldens" / source
    shutil.copytree(released, verbatim.store)
    flags = (verbatim.store, "--trust", released.parent / "trust.jsonl")
    page = report(verbatim, *flags)
    assert len(page.steps) == len(verbatim("log", "list", verbatim.store, "--json").ok().json())
    assert page.tone == "good" and "cannot lay this step out" not in page.source
    assert any(label == "Answer" for step in page.steps for label, _ in step.boxes)
