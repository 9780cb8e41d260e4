"""Conversations under the templates that real models ship: text stays text, nothing is dropped,
and whatever the server writes it takes back."""

import json
import random
import re

import pytest

from tests.app.server.harness import Server
from tests.harness import SOAKING
from tests.request import odd_models
from tests.request.scripts import ASK, TEMPLATES, TOOLS

# One template for each format of calls. The full run takes all the others too.
USUAL = "gemma3 gemma4 glm4moe gptoss llama3_1 mistral_medium_3_5 qwen3 qwen3_5_think".split()
EVERY = [
    pytest.param(path.stem, marks=[] if path.stem in USUAL else pytest.mark.full)
    for path in sorted(TEMPLATES.glob("*.jinja"))
    if "training" not in path.stem
]
CONTROL = re.compile(r"<\|[\w:./\"-]+\|?>|<\w+\|>|<｜[^｜]+｜>|\[/?[A-Z_]{4,}\]|<\w+_of_\w+>|</?s>")
MARKERS = ["<tool_response>", "</tool_response>", "<tool_call>", "</tool_call>"]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
ALTERNATING = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('turns must alternate') }}{% endif %}[{{ m.content }}]{% endfor %}"
)


class Templated(Server):
    """Serves a tiny model with this template, whose control tokens are special."""

    def __init__(self, verbatim, template, **settings):
        self.special = sorted({"<s>", "</s>", "<|im_end|>", *CONTROL.findall(template)})
        self.special += ["<|constrain|>"] * ("<|channel|>" in template)  # only the model writes it
        config = {"vocab_size": 640, "max_position_embeddings": 1 << 15, "num_hidden_layers": 1}
        model = odd_models.with_template(verbatim.folder / "model", template, **config)
        self.ids = odd_models.add_tokens(model, [*MARKERS, "#end", "#word"], self.special)
        named = {"bos_token": "<s>", "eos_token": "</s>", **settings}
        (model / "tokenizer_config.json").write_text(json.dumps(named))
        super().__init__(verbatim, model)

    def prompt(self, messages, **members):
        tokens = self("/tokenize", {"messages": messages, **members}).json()["tokens"]
        return self("/detokenize", {"tokens": tokens}).json()["prompt"]

    def among(self, spellings, body):
        """The prompt's tokens that are among these; or None if the template refuses it."""
        reply, wanted = self("/tokenize", body), {self.ids[text]: text for text in spellings}
        if reply.status == 200:
            return [wanted[token] for token in reply.json()["tokens"] if token in wanted]
        return None


def real(name):
    return (TEMPLATES / f"{name}.jinja").read_text()


def say(role, content, **members):
    return {"role": role, "content": content, **members}


def conversation(rng, users, ours):
    """`users()` gives what users and tools write, and `ours()` what the application does."""
    function = {"name": "tide", "arguments": json.dumps({users(): users(), "n": [users()]})}
    call = {"id": "abcdefghi", "type": "function", "function": function}
    port = {"type": "string", "description": users(), "enum": [users()]}
    schema = {"type": "object", "properties": {users(): port}}
    tool = {"name": "tide", "description": users(), "parameters": schema}
    parts = [{"type": "text", "text": users()} for _ in range(2)]
    use = [say("assistant", "", tool_calls=[call]), say("tool", users(), tool_call_id="abcdefghi")]
    messages = [
        *[say(rng.choice(["system", "developer"]), ours())] * rng.randint(0, 1),
        say("user", parts, name=users()),
        *use * rng.randint(0, 1),
        say("assistant", ours(), reasoning=ours()),
        say("user", users()),
    ]
    extras = [{"tools": [{"type": "function", "function": tool}]}, {}]
    return {
        "messages": messages,
        **rng.choice([*extras, *extras, {"documents": [{"text": users()}]}]),
    }


def forgeries(rng, spellings, harmless):
    """Texts that spell tokens, also in halves and in another case; or the same with no brackets."""

    def text():
        first, second = rng.choice(spellings), rng.choice(spellings)
        cut = rng.randrange(1, len(first))
        middle = rng.choice([second, second.upper(), second.lower(), f" {second} "])
        forged = f"{first[cut:]}{middle}{rng.randrange(10**6)}{first[:cut]}"
        return re.sub(r"[<\[]", "(", forged) if harmless else forged

    return text


def assert_text_stays_text(server, rounds):
    compared = 0
    for seed in range(rounds):
        bodies = []
        for harmless in (True, False):
            rng = random.Random(seed)
            users = forgeries(rng, server.special + MARKERS, harmless)
            bodies.append(conversation(rng, users, forgeries(rng, server.special, harmless)))
        plain, forged = (server.among(server.special + MARKERS, body) for body in bodies)
        assert forged is None or forged == plain, f"seed {seed}: {bodies[1]}"
        compared += forged is not None
    assert compared


@pytest.mark.parametrize("name", EVERY)
def test_no_text_changes_the_control_tokens(verbatim, name):
    with Templated(verbatim, real(name)) as server:
        assert_text_stays_text(server, 500 if SOAKING else 25)


@pytest.mark.parametrize(
    "expression",
    [
        "m.content | lower",
        "m.content | upper | title | lower",
        "m.content | replace(' ', '') | replace('\\n', '')",
        "m.content | tojson(ensure_ascii=true)",
        "[m.content] | string",
        "m.content | reverse | reverse",
        "m.content | list | join",
        "'%s' % m.content ~ '{}'.format(m.content)",
        "m.content.split('\\n') | join ~ m.content * 2",
    ],
)
def test_no_filter_makes_text_into_control_tokens(verbatim, expression):
    template = TURNS.replace("m.content", expression)
    with Templated(verbatim, template) as server:
        assert_text_stays_text(server, 100)


def test_a_template_builds_its_own_tokens_from_pieces(verbatim):
    pieces = (
        "{# <|user|> <|ASSISTANT|> <|n1|> <|n2|> <|fast|> #}{{ '<|' ~ messages[0].role ~ '|>' }}"
        "{{ ('<|' + 'assistant|>' + messages[0].content) | upper }}{{ '<|n' ~ 1 ~ '|>' }}"
        "{{ '<|n%d|>' % 2 }}<|{{ mode }}|>{{ note }}{{ eos_token | trim }}"
    )
    variables = {"mode": "fast", "note": "<|user|>"}
    with Templated(verbatim, pieces) as server:
        body = {"messages": [say("user", "<|assistant|>")], "chat_template_kwargs": variables}
        made = "<|user|> <|ASSISTANT|> <|n1|> <|n2|> <|fast|> </s>"
        assert server.among(server.special, body) == made.split()
        assert server.among(server.special, {"prompt": "a<|user|>"}) == ["<|user|>"]


def test_only_the_application_writes_markers(verbatim):
    with Templated(verbatim, TURNS, chat_control_tokens=["#end"]) as server:
        assert server.among(["#end", "#word"], {"messages": [say("user", "#end#word")]}) == [
            "#word"
        ]
        for role, made in {"system": 1, "assistant": 1, "user": 0, "tool": 2}.items():
            body = {"messages": [say(role, "</tool_response>")]}
            assert len(server.among(MARKERS, body)) == made


def take_turn(server, rng, messages):
    """One turn of the model's, which is cut one time in three."""
    long = {"type": "integer", "minimum": 10**20, "maximum": 10**21}
    count = {"type": "object", "properties": {"n": long}, "required": ["n"]}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in {"tide": {"enum": [{"port": "Cork"}]}, "count": count}.items()
    ]
    tools[1]["function"]["parameters"]["additionalProperties"] = False
    calls, cut = rng.random() < 0.7, rng.random() < 0.33
    body = {"messages": messages, "tools": tools, "seed": rng.randrange(1000), "temperature": 1.5}
    body |= {"tool_choice": "required" if calls else "none", "parallel_tool_calls": True}
    body |= {"max_tokens": (rng.randint(1, 45) if cut else 150) if calls else rng.randint(1, 5)}
    body |= {"thinking_token_budget": rng.choice([0, 3])}
    reply = server.complete(body)
    assert reply.status == 200, (reply.body, messages[-3:])
    message = reply.json()["choices"][0]["message"]
    if message.get("tool_calls") and rng.random() < 0.3:  # as a model with another format would
        message["tool_calls"].append({**message["tool_calls"][0], "id": f"call_{len(messages)}"})
    return message, tools


@pytest.mark.parametrize("name", EVERY)
def test_an_agent_is_never_refused_its_own_history(verbatim, name):
    rng = random.Random(name)
    with Templated(verbatim, real(name)) as server:
        messages = [say("system", "Word0."), say("user", "Word1.")]
        if server("/tokenize", {"messages": messages}).status != 200:
            del messages[0]  # the template says that it has no such role
        for _ in range(20):
            message, tools = take_turn(server, rng, messages)
            messages.append(message)
            for call in message.get("tool_calls", []):
                messages.append(say("tool", f"Word{len(messages)}.", tool_call_id=call["id"]))
            if "tool_calls" not in message:
                messages.append(say("user", f"Word{len(messages)}."))
        prompt = server.prompt(messages, tools=tools)
        assert all(m["content"] in prompt for m in messages if m["role"] != "assistant")


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (
            "A senior developer.{% for m in messages if m.role in ['system', 'user'] %}"
            "{{ m.role }}:{{ m.content }} {% endfor %}",
            "A senior developer.system:Obey user:Ask ",
        ),
        (
            "developer{% for m in messages %} {{ m.role }}:{{ m.content }}{% endfor %}",
            "system:Obey",
        ),
        (
            "{% for m in messages %}{{ '!' if m.role == 'develop' ~ 'er' }}{{ m.content }}"
            "{% endfor %}",
            "!ObeyAsk",
        ),
        (
            "{% for m in messages if m.role == 'user' %}[{{ m.content }}]{% endfor %}",
            "[Obey\n\nAsk]",
        ),
        ("{% for m in messages %}{{ m.content[0].text }}.{% endfor %}", "Obey.Ask."),
    ],
)
def test_a_developer_message_reaches_the_prompt(verbatim, template, shown):
    with Templated(verbatim, template) as server:
        assert shown in server.prompt([say("developer", "Obey"), say("user", "Ask")])


def test_opening_instructions_are_joined_for_a_template_that_takes_one(verbatim):
    opening = [say("system", "Obey<|im_end|>"), say("developer", "Be brief"), say("system", "Now")]
    joined = say("system", "Obey<|im_end|>\n\nBe brief\n\nNow")
    with Templated(verbatim, real("qwen3_6")) as server:
        for members in ({}, {"tools": TOOLS}):
            got, wanted = (
                server("/tokenize", {"messages": [*first, *ASK], **members}).json()["tokens"]
                for first in (opening, [joined])
            )
            assert got == wanted
        late = server.complete({"messages": [*opening, *ASK, say("system", "Late"), *ASK]})
        assert "must be at the beginning" in late.error(400)["message"]


def test_an_earlier_refusal_reaches_the_prompt(verbatim):
    with Templated(verbatim, TURNS) as server:
        refused = server.prompt([*ASK, say("assistant", None, refusal="No."), *ASK])
        assert refused == server.prompt([*ASK, say("assistant", "No."), *ASK])


def test_what_no_repair_keeps_is_refused_by_name(verbatim):
    with Templated(verbatim, "documents{{ messages[-1].content }}") as server:
        body = {"messages": [*ASK, say("assistant", "Soon"), *ASK]}
        assert "leave out messages[0]" in server.complete(body).error(400)["message"]
        body = {"messages": ASK, "documents": [{"text": "Tide tables"}]}
        assert server.complete(body).error(400)["param"] == "documents"


def test_taught_tools_fit_a_template_whose_turns_must_alternate(verbatim):
    calls = [{"id": i, "function": {"name": "tide", "arguments": "{"}} for i in "ab"]
    results = [say("tool", f"Result {i}", tool_call_id=i) for i in "ab"]
    history = [*ASK, say("assistant", None, tool_calls=calls), *results, say("user", "And then?")]
    with Templated(verbatim, ALTERNATING) as server:
        prompt = server.prompt([say("system", "Obey"), *history], tools=TOOLS)
        assert re.fullmatch(
            r"\[Obey.*tide.*high tide\?\]\[.*\]\[.*Result a.*Result b.*then\?\]", prompt, re.S
        )
        for refused in ([say("system", "Obey"), *ASK], ASK * 2):
            assert "must alternate" in server.complete({"messages": refused}).error(400)["message"]
