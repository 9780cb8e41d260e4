"""A chat template that is given by flag, in receipts, replays and goldens."""

import hashlib
import json
import shutil

import pytest

from tests.app.server.harness import HELLO, SHORT, Server
from tests.app.whatif.harness import rows, text, whatif
from tests.harness import predicate
from tests.replay.golden_harness import Suite, causes

SOURCE = "{% for m in messages %}<b>{{ m.role }} é {{ m.content }}{{ eos_token }}{% endfor %}Yes?"
CHAT = {"messages": HELLO, "max_tokens": 4, "return_token_ids": True}


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "given.jinja"
    path.write_text(SOURCE)
    return path


def prompt(answer):
    return answer["choices"][0]["prompt_token_ids"]


def test_receipts_replay_without_the_flag(verbatim, tiny_model, template, tmp_path):
    with Server(verbatim, tiny_model, "--chat-template", template) as server:
        given, completion = server.complete(CHAT).json(), server.complete(SHORT).json()
        assert server("/tokenize", {"messages": HELLO}).json()["tokens"] == prompt(given)
        said = server("/detokenize", {"tokens": prompt(given)}).json()["prompt"]
    assert said == "<b>user é Hello<|im_end|>Yes?"
    label = "sha256:" + hashlib.sha256(SOURCE.encode()).hexdigest()
    assert predicate(given)["chat_template"] == label
    assert "chat_template" not in predicate(completion)
    assert label in verbatim("log", "show", given["id"]).ok().stdout

    (inline,) = verbatim.answers(tiny_model, [CHAT], "--chat-template", "{{ messages[0].content }}")
    (own,) = verbatim.answers(tiny_model, [CHAT])
    assert len({tuple(prompt(answer)) for answer in (given, inline, own)}) == 3
    template.unlink()
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 4
    bundle, trust = tmp_path / "bundle", verbatim.trust_file()
    verbatim("log", "export", given["id"], "-o", bundle).ok()
    shutil.rmtree(verbatim.store)
    report = verbatim("replay", bundle, "--trust", trust, "-m", tiny_model, "--json").ok().json()
    assert report["matched"] == 1


def test_tokens_are_counted_on_the_day_that_the_server_was_given(verbatim, tiny_model):
    dated = "{{ strftime_now('%d %B %Y') }}" + SOURCE
    flags = ("--chat-template", dated, "--template-date", "2001-05-03")
    with Server(verbatim, tiny_model, *flags) as server:
        tokens = prompt(server.complete(CHAT).json())
        assert server("/tokenize", {"messages": HELLO}).json()["tokens"] == tokens
        counted = server("/v1/messages/count_tokens", {"messages": HELLO}).json()
        assert counted == {"input_tokens": len(tokens)}


def test_a_user_cannot_spell_a_tag_that_only_the_given_template_has(verbatim, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tag = tokenizer["added_tokens"][-4]  # the first past the vocabulary, which it now joins
    tag["content"] = "<b>"
    tokenizer["model"]["vocab"]["<b>"] = tag["id"]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    body = CHAT | {"messages": [{"role": "user", "content": "<b><b>"}]}
    for flags, tags in [((), 2), (("--chat-template", SOURCE), 1)]:
        assert prompt(verbatim.answers(model, [body], *flags)[0]).count(tag["id"]) == tags
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 2


def test_whatif_keeps_it_with_its_model_and_takes_another(verbatim, tiny_models, template):
    own, other = tiny_models(), tiny_models(seed=1)
    body, flag = CHAT | {"seed": 1, "max_tokens": 8}, ("--chat-template", template)
    past = verbatim.answers(own, [body], *flag)
    answers = set()
    for model, asked, served in [
        (own, (), flag),
        (own, ("--chat-template", "{{ messages[0].content }}"), None),
        (other, (), None),
        (other, flag, None),
    ]:
        (row,) = rows(whatif(verbatim, past[0]["id"], "-m", model, *asked), past)
        assert row["after"] == text(verbatim.answers(model, [body], *(served or asked))[0])
        answers.add(row["after"])
    assert len(answers) == 4
    verbatim.answers(own, [SHORT])
    report = whatif(verbatim, "--all", *flag)
    assert report["change"] == {"chat_template": predicate(past[0])["chat_template"]}
    assert report["exact"] and report["skipped_as"]["untouched"] == 1


def test_goldens_name_it_as_the_cause(verbatim, tiny_model, template):
    suite, flag = Suite(verbatim, tiny_model), ("--chat-template", template)

    def assert_blamed(*flags):
        cases = suite.check(*flags, status=1)
        assert causes(cases) == {"chat": "prompt", "routed": "prompt"}
        assert [c["what"].partition(" was")[0] for c in cases["chat"]["changes"]] == [
            "the chat template (--chat-template)"
        ]

    suite.record()
    assert_blamed(*flag)
    with Server(verbatim, tiny_model, "--policies", suite.policies, *flag) as server:
        assert_blamed("--url", server.url)
        suite.record(*flag)
        suite.check("--url", server.url)
    assert_blamed()
    promoted = ("golden", "promote", verbatim.folder / "promoted.jsonl")
    verbatim(*promoted, "--policy", "default@1").ok()
    verbatim("golden", "check", promoted[2], "-m", tiny_model, *flag).ok()


@pytest.mark.parametrize(
    "content, said",
    [(None, "given.jinja"), (b" \n", "empty"), (b"{% for %}", "line 1"), (b"caf\xe9", "UTF-8")],
)
def test_a_bad_template_is_refused_at_the_start(verbatim, tiny_model, tmp_path, content, said):
    if content:
        (tmp_path / "given.jinja").write_bytes(content)
    flags = ("--port", 0, "--chat-template", tmp_path / "given.jinja")
    verbatim("serve", tiny_model, *flags).fails(2, "--chat-template", said)
