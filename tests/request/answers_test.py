"""What a model says is what transformers makes it say, and the message reads it as it is meant."""

import copy
import json

import openai
import pytest

from tests.app.server.harness import Server
from tests.harness import write_json_lines
from tests.request import odd_models
from tests.request.scripts import (
    ARGUMENTS,
    ASK,
    HELLO,
    MISTRAL,
    RECORDED,
    SCRIPTS,
    TAGS,
    TOOLS,
)

RIGHT = json.loads(RECORDED.read_text())
GREEDY = {"messages": ASK, "temperature": 0, "max_tokens": 40, "return_token_ids": True}
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
COLOUR = {"enum": [{"colour": "green"}, {"colour": "red"}]}
TEXT_TAGS = ["tags that the template opens", "tags that the model opens"]


@pytest.fixture
def choices(verbatim, tmp_path):
    """Each body's choice, from a script's model. Their receipts must replay."""

    def ask(name, *bodies):
        model = odd_models.scripted(tmp_path / "model", **SCRIPTS[name])
        responses = verbatim.answers(model, [GREEDY | body for body in bodies])
        verbatim("replay", "--all", "-m", model).ok()
        return [response["choices"][0] for response in responses]

    return ask


def refusal(verbatim, model, body):
    requests = write_json_lines(verbatim.folder / "refused.jsonl", [body])
    return verbatim("run", "-m", model, "--input", requests).fails(2).json()["error"]


@pytest.mark.parametrize("name", ["llama's JSON answer", "llama's record with a name"])
def test_json_that_is_no_call_is_content(choices, name):
    (choice,) = choices(name, {"tools": TOOLS})
    assert choice["token_ids"] == RIGHT[name]["tokens"] and "tool_calls" not in choice["message"]
    assert choice["message"]["content"] + "<|im_end|>" == RIGHT[name]["text"]


@pytest.mark.parametrize("name", ["llama's call", "a special python tag", "special call markers"])
def test_a_call_is_made_with_the_models_own_tokens(choices, name):
    for choice in choices(name, {"tools": TOOLS}, {"tools": TOOLS, "skip_special_tokens": False}):
        (call,) = choice["message"]["tool_calls"]
        assert call["function"] == {"name": "tide", "arguments": ARGUMENTS}
        assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")
        assert choice["token_ids"] in (RIGHT[name]["tokens"], RIGHT[name]["tokens"][:-1])


def test_special_markers_are_taken_under_required_and_never_under_none(choices):
    bodies = ({"tools": TOOLS, "tool_choice": mode} for mode in ("required", "none"))
    required, none = choices("special call markers", *bodies)
    assert required["token_ids"] == RIGHT["special call markers"]["tokens"]
    assert set(none["message"]["content"].split()) == {"work"}


@pytest.mark.parametrize("name", TEXT_TAGS)
def test_reasoning_between_tags_that_are_text_is_kept_apart(choices, name):
    bodies = [{}, {"tools": TOOLS}, {"guided_json": NUMBER}, {"thinking_token_budget": 5}]
    *shown, hidden = choices(name, *bodies, {"include_reasoning": False})
    for choice in shown:
        assert choice["token_ids"] in (RIGHT[name]["tokens"], RIGHT[name]["tokens"][:-1])
        assert choice["message"]["reasoning"] == "Two and two."
        assert choice["message"]["content"] == '{"n": 4}'
    assert hidden["message"] == {"role": "assistant", "content": '{"n": 4}', "refusal": None}


def test_a_budget_ends_reasoning_whose_tags_are_text(verbatim, tmp_path):
    recipe = SCRIPTS["tags that the template opens"]
    model = odd_models.with_template(tmp_path / "model", recipe["template"])
    odd_models.add_tokens(model, without=recipe["without"])
    body = {"messages": ASK, "thinking_token_budget": 6, "max_tokens": 60, "guided_regex": "yes|no"}
    for response in verbatim.answers(model, [body | {"seed": seed} for seed in range(20)]):
        assert response["choices"][0]["message"]["content"] in ("yes", "no")
        closing_and_character = len("</think>") + 3
        spent = response["usage"]["completion_tokens_details"]["reasoning_tokens"]
        assert 6 < spent <= 6 + closing_and_character
    verbatim("replay", "--all", "-m", model).ok()


def test_a_token_that_only_the_config_lists_has_its_text(verbatim, tmp_path):
    name = "special call markers"
    model = odd_models.scripted(tmp_path / "model", SCRIPTS[name]["script"])
    file = json.loads((model / "tokenizer.json").read_text())
    listed = {token.pop("id"): token for token in copy.deepcopy(file["added_tokens"])}
    config = {"added_tokens_decoder": listed, "eos_token": "<|im_end|>"}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    (model / "tokenizer.json").write_text(
        json.dumps(file | {"added_tokens": file["added_tokens"][:3]})
    )
    plain, called = verbatim.answers(
        model, [GREEDY | {"logprobs": True}, GREEDY | {"tools": TOOLS}]
    )
    assert plain["choices"][0]["message"]["content"] + "<|im_end|>" == RIGHT[name]["text"]
    assert plain["choices"][0]["logprobs"]["content"][0]["token"] == "<tool_call>"
    assert called["choices"][0]["token_ids"] == RIGHT[name]["tokens"]
    assert called["choices"][0]["finish_reason"] == "tool_calls"
    verbatim("replay", "--all", "-m", model).ok()


def prefilled(text, **members):
    messages = [*ASK, {"role": "assistant", "content": text}]
    return {"messages": messages, "continue_final_message": True, "max_tokens": 60, **members}


@pytest.mark.parametrize("thought", ["", "<think>\nHm {\n</think>\n\n"])
def test_a_prefill_and_its_answer_fit_a_constraint_together(verbatim, tiny_model, thought):
    forms = {
        '{"colour": "gre': {"guided_json": COLOUR},
        '{"colour": "green"}': {"guided_json": COLOUR, "tools": TOOLS},
        '{"colour": "g': {"guided_regex": r'\{"colour": "green"\}|other'},
    }
    bodies = [prefilled(thought + text, **form) for text, form in forms.items()]
    for text, response in zip(forms, verbatim.answers(tiny_model, bodies), strict=True):
        whole = text + response["choices"][0]["message"]["content"]
        assert json.loads(whole) == {"colour": "green"}
    verbatim("replay", "--all", "-m", tiny_model).ok()


@pytest.mark.parametrize(
    "body",
    [
        prefilled('{"colour": "blu', guided_json=COLOUR),
        prefilled("Here it is: ", guided_json=COLOUR),
        prefilled('<tool_call>\n{"name": "ti', tools=TOOLS),
    ],
)
def test_a_prefill_that_cannot_be_finished_is_refused(verbatim, tiny_model, body):
    assert refusal(verbatim, tiny_model, body)["param"] == "continue_final_message"


@pytest.mark.parametrize("tag", TAGS)
def test_a_prefill_may_mention_a_tag_to_a_model_that_does_not_reason(verbatim, tmp_path, tag):
    template = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    model = odd_models.scripted(tmp_path / "model", ['en"}'], template, without=TAGS)
    text = f'{{"colour": "{tag}gre'
    bodies = [prefilled(text), prefilled(text, guided_json={"type": "object"})]
    *mentions, opened = verbatim.answers(
        model, [GREEDY | b for b in [*bodies, prefilled("<think>")]]
    )
    for response in mentions:
        assert response["choices"][0]["message"]["content"] == 'en"}'
    assert opened["choices"][0]["message"]["reasoning"] == 'en"}'


def test_a_prefill_under_a_constraint_has_a_limit(verbatim, tiny_model):
    members = {"guided_regex": "x*", "n": 4, "truncate_prompt_tokens": 8, "max_tokens": 1}
    verbatim.answers(tiny_model, [prefilled("x" * 65536, **members)])
    error = refusal(verbatim, tiny_model, prefilled("x" * 65537, **members))
    assert error["param"] == "continue_final_message" and "limit of 262144" in error["message"]


@pytest.mark.parametrize("rule", ['root root | "x"', '"x" root "x" | "x" | "xx"'])
def test_a_prefill_is_read_no_further_than_an_answer_would_be(verbatim, tiny_model, rule):
    body = prefilled("x" * 5000, guided_grammar=f"root ::= {rule}", truncate_prompt_tokens=8)
    error = refusal(verbatim, tiny_model, body)
    assert error["param"] == "continue_final_message" and "too ambiguous" in error["message"]


def test_only_a_chat_answers_own_first_space_is_dropped(verbatim, shared, tmp_path):
    model = odd_models.with_mistral_tokenizer(tmp_path / "model", shared(MISTRAL))
    hello = {"max_tokens": 2, "temperature": 0, "logit_bias": {HELLO: 100}}
    bodies = [{"messages": ASK}, prefilled("Say"), {"prompt": "Say"}]
    chat, continued, completed = verbatim.answers(model, [body | hello for body in bodies])
    assert chat["choices"][0]["message"]["content"] == RIGHT["hello twice"]
    assert continued["choices"][0]["message"]["content"] == " " + RIGHT["hello twice"]
    assert completed["choices"][0]["text"] == " " + RIGHT["hello twice"]


@pytest.mark.parametrize("logprobs", [False, True])
def test_openais_client_puts_a_stream_of_several_choices_together(verbatim, tiny_model, logprobs):
    with Server(verbatim, tiny_model, "--served-model-name", "m") as server:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
        for seed in range(20):
            body = {"model": "m", "messages": ASK, "n": 2 + seed % 2, "seed": seed}
            body |= {"logprobs": logprobs, "max_tokens": 12}
            with client.chat.completions.stream(**body) as stream:
                stream.until_done()
            pairs = zip(
                stream.current_completion_snapshot.choices,
                client.chat.completions.create(**body).choices,
                strict=True,
            )
            for streamed, whole in pairs:
                assert (streamed.index, streamed.message.role) == (whole.index, "assistant")
                assert streamed.message.content == whole.message.content
                assert not logprobs or streamed.logprobs.content == whole.logprobs.content


def test_jobs_of_version_2_answer_alike_however_they_are_scheduled(verbatim, tmp_path):
    template = SCRIPTS["tags that the template opens"]["template"]
    model = odd_models.with_template(tmp_path / "model", template)
    ids = odd_models.add_tokens(model, special=["<tool_call>", "</tool_call>"], without=TAGS)
    kinds = [
        {"messages": ASK, "thinking_token_budget": 20},
        {"messages": ASK, "thinking_token_budget": 3, "tools": TOOLS, "tool_choice": "required"},
        prefilled('{"colour": "', guided_json=COLOUR),
        prefilled("<think>Hm", guided_json=COLOUR, thinking_token_budget=9),
    ]
    common = {"n": 2, "max_tokens": 90, "suppress_tokens": [ids["z"]], "return_token_ids": True}
    bodies = [kind | common | {"seed": seed} for kind in kinds for seed in range(4)]
    ways = [("--max-batch", 1, "--speculate", 0), ("--speculate", 8), ("--kv-tokens", 1024)]
    first, *others = ([r["choices"] for r in verbatim.answers(model, bodies, *w)] for w in ways)
    assert all(other == first for other in others)
    verbatim("replay", "--all", "-m", model).ok()
