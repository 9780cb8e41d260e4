"""Models past each limit are refused by name, and real ones run under the cap."""

import json
import resource
import struct

import pytest

from tests.app.server.harness import HELLO, SHORT
from tests.limits.harness import LIMIT, SLOW, Capped, bomb, cases, limit_of, sparse

WEIGHTS = "model.safetensors"
DRIVER = "tests/app/similarity/driver"


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def config(key):
    return lambda model, n: edit(model / "config.json", lambda c: c.update({key: n}))


def tokenizer(change):
    return lambda model, n: edit(model / "tokenizer.json", lambda t: change(t, n))


def part(key, make):
    return tokenizer(lambda t, n: t.update({key: make(n)}))


def add_tokens(t, texts):
    first = t["added_tokens"][-1]["id"] + 1
    last = t["added_tokens"][-1]
    t["added_tokens"] += [last | {"id": i, "content": text} for i, text in enumerate(texts, first)]


def replace(found, put):
    return {"type": "Replace", "pattern": {"String": found}, "content": put}


def frame(n):
    single = [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]
    special = {"s": {"ids": [1] * n}}
    return {"type": "TemplateProcessing", "single": single, "special_tokens": special}


def word_pieces(t, prefix="##", longest=100):
    t["decoder"] = {"type": "WordPiece", "prefix": prefix}
    t["model"] |= {
        "type": "WordPiece",
        "unk_token": "a",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": longest,
    }


def index(model, names):
    (model / WEIGHTS).unlink()
    listed = {"weight_map": {f"t{i}": name for i, name in enumerate(names)}}
    (model / f"{WEIGHTS}.index.json").write_text(json.dumps(listed))


def of_type(model_type, key, **others):
    changes = {"architectures": None, "model_type": model_type, **others}
    return lambda model, n: edit(model / "config.json", lambda c: c.update(changes | {key: n}))


def header(path, n):
    path.write_bytes(struct.pack("<Q", n) + b"{}".ljust(n))


def many_headers(model, n):
    """Links make a thousand large headers of one."""
    names = [f"{i}.safetensors" for i in range(1000)]
    index(model, names)
    header(model / "one", n // 8)
    for name in names:
        (model / name).symlink_to("one")


# Each changes a model to have n of something.
CHANGES = {
    "ARCH_MAX_LAYERS": config("num_hidden_layers"),
    "ARCH_MAX_WIDTH": config("intermediate_size"),
    "ARCH_MAX_HEAD_DIM": config("head_dim"),
    "ARCH_MAX_GATED_HEADS": of_type(
        "qwen3_5_text", "num_attention_heads", full_attention_interval=2
    ),
    "ARCH_MAX_DELTA_HEADS": of_type("qwen3_5_text", "linear_num_value_heads"),
    "ARCH_MAX_EXPERTS": of_type("qwen3_moe", "num_experts"),
    "ARCH_MAX_CHOSEN_EXPERTS": of_type("qwen3_moe", "num_experts_per_tok"),
    "ARCH_MAX_VOCAB": config("vocab_size"),
    "ARCH_MAX_POSITIONS": config("max_position_embeddings"),
    "MODEL_MAX_EOS": lambda model, n: config("eos_token_id")(model, list(range(n))),
    "MODEL_MAX_FILES": lambda model, n: index(model, [f"{i}.safetensors" for i in range(n)]),
    "MODEL_MAX_NAME": lambda model, n: index(model, [".safetensors".rjust(n, "a")]),
    "MAX_TEXT_FILE_BYTES": lambda model, n: sparse(model / "tokenizer.json", n),
    "SAFETENSORS_MAX_HEADER_BYTES": lambda model, n: header(model / WEIGHTS, n),
    "MAX_ALL_HEADERS_BYTES": many_headers,
    "SPELLINGS_MAX_BYTES": tokenizer(lambda t, n: t["model"]["vocab"].update({"a" * n: 500})),
    "MERGES_MAX": tokenizer(lambda t, n: t["model"].update(merges=["a b"] * n)),
    "ADDED_MAX_BYTES": tokenizer(lambda t, n: add_tokens(t, ["a" * n])),
    "ADDED_MAX_TOTAL_BYTES": tokenizer(
        lambda t, n: add_tokens(t, [str(i).ljust(500, "a") for i in range(n // 490)])
    ),
    "PATTERN_MAX_BYTES": part(
        "pre_tokenizer",
        lambda n: {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "a" * n}},
    ),
    "STEPS_MAX": part(
        "normalizer", lambda n: {"type": "Sequence", "normalizers": [replace("a", "b")] * n}
    ),
    "STEP_MAX_TEXT": part("normalizer", lambda n: replace("a" * n, "b")),
    "STEPS_MAX_GROWTH": part("normalizer", lambda n: replace("a", "b" * n)),
    "FRAME_MAX_TOKENS": part("post_processor", frame),
}
STILL_RUN = ["MODEL_MAX_EOS", "ADDED_MAX_BYTES", "PATTERN_MAX_BYTES", "STEPS_MAX", "STEP_MAX_TEXT"]
STILL_RUN += ["STEPS_MAX_GROWTH", "FRAME_MAX_TOKENS"]

# Likewise, for WordPiece.
WORD_PIECES = {
    "MAX_WORD_CHARACTERS": tokenizer(lambda t, n: word_pieces(t, longest=n)),
    "MAX_PREFIX_BYTES": tokenizer(lambda t, n: word_pieces(t, prefix="#" * n)),
}

# Each is a template that goes past n, and the words of its refusal.
TEMPLATES = {
    "JINJA_MAX_SOURCE": (lambda n: "a" * (n + 1), "1048576 bytes"),
    "JINJA_MAX_TEXT": (lambda n: f"{{{{ 'a' * {n + 1} }}}}", "64 MiB of text"),
    "JINJA_MAX_MEMORY": (
        lambda n: "{% set s = 'a' * 9000000 %}{% for i in range(999) if 'b' + s %}{% endfor %}",
        "512 MiB of memory",
    ),
    "JINJA_MAX_STEPS": (
        lambda n: "{% set s = 'a' * 999999 %}{% for i in range(9999) if 'b' in s %}{% endfor %}",
        "100000000 steps",
    ),
    "JINJA_MAX_DEPTH": (lambda n: "{{" + "(" * n + "1" + ")" * n + "}}", "1000 levels"),
    "JINJA_MAX_RANGE": (lambda n: f"{{{{ range({n + 1}) }}}}", "100000 items"),
}


def run(verbatim, model):
    return verbatim("run", "-m", model, "--max-tokens", 1, "Hi")


@cases(
    CHANGES,
    slow={"SPELLINGS_MAX_BYTES", "MERGES_MAX", "MAX_ALL_HEADERS_BYTES", "ADDED_MAX_TOTAL_BYTES"},
)
def test_a_model_past_a_limit_is_refused(verbatim, model, name):
    CHANGES[name](model, limit_of(name) + 1)
    run(verbatim, model).fails(2, f" {limit_of(name)}")


@cases(STILL_RUN)
def test_a_model_at_a_limit_runs(verbatim, model, name):
    CHANGES[name](model, limit_of(name))
    run(verbatim, model).ok()


@cases(WORD_PIECES)
def test_word_pieces_past_a_limit_are_refused(model, build_dir, tmp_path, name):
    WORD_PIECES[name](model, limit_of(name) + 1)
    (texts := tmp_path / "texts").write_text("[]")
    driver = Capped(tmp_path, build_dir / DRIVER)
    driver("tokens", model / "tokenizer.json", texts).fails(2, f" {limit_of(name)}")


PATTERNS = {
    "PATTERN_MAX_DEPTH": lambda n: "(" * n + "a" + ")" * n,
    "PATTERN_MAX_COUNT": lambda n: f"a{{1,{n}}}",
}


@cases(PATTERNS)
def test_a_splitting_pattern_has_exact_limits(verbatim, model, name):
    split = {"type": "Split", "behavior": "Isolated"}
    change = part("pre_tokenizer", lambda n: split | {"pattern": {"Regex": PATTERNS[name](n)}})
    change(model, limit_of(name))
    run(verbatim, model).ok()
    change(model, limit_of(name) + 1)
    run(verbatim, model).fails(2, "tokenizer.json", "regex")


def test_a_token_id_past_the_last_is_refused(verbatim, model):
    n = LIMIT["SPELLINGS_MAX_IDS"]
    edit(model / "tokenizer.json", lambda t: t["model"]["vocab"].update(far=n))
    run(verbatim, model).fails(2, "tokenizer.json", f"0 to {n - 1}")


@cases(TEMPLATES, slow={"JINJA_MAX_STEPS"}, full={"JINJA_MAX_MEMORY"})
def test_a_template_past_a_limit_fails_its_request(verbatim, model, name):
    make, words = TEMPLATES[name]
    (model / "chat_template.jinja").write_text(make(limit_of(name)))
    run(verbatim, model).fails(2, words)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", WEIGHTS])
def test_a_small_file_with_a_huge_tree_is_refused(verbatim, model, file):
    text = bomb(LIMIT["JSON_MAX_TREE_MIB"]).encode()
    (model / file).write_bytes((struct.pack("<Q", len(text)) if file == WEIGHTS else b"") + text)
    run(verbatim, model).fails(2, file, "too many values", "1024 MiB")


def test_ten_gigabytes_after_the_weights_are_not_read(verbatim, model):
    sparse(model / WEIGHTS)
    run(verbatim, model).fails(2, WEIGHTS, "belong to no tensor")


def test_a_cache_too_large_for_the_cap_is_named(verbatim, tiny_model):
    flags = ("--kv-tokens", LIMIT["ENGINE_MAX_KV_TOKENS"])
    verbatim("run", "-m", tiny_model, *flags, "Hi").fails(3, "cannot reserve", "KV cache")


@pytest.mark.parametrize(
    "kind", [resource.RLIMIT_AS, pytest.param(resource.RLIMIT_DATA, marks=SLOW)]
)
def test_a_real_model_answers_under_the_cap(verbatim, real_model, kind):
    verbatim.kind = kind
    (answer,) = verbatim.answers(real_model, [{"messages": HELLO, "max_tokens": 2}])
    assert answer["choices"][0]["message"]["content"]


@SLOW
def test_a_prompt_of_128k_tokens_is_answered_and_replayed(verbatim, tiny_models):
    verbatim.cpu_seconds *= 20
    body = SHORT | {"prompt": [i % 400 + 3 for i in range(1 << 17)]}
    (answer,) = verbatim.answers(tiny_models(max_position_embeddings=1 << 18), [body])
    assert answer["usage"]["prompt_tokens"] == 1 << 17
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 1


@SLOW
def test_a_tokenizer_twice_the_size_of_the_largest_published_runs(verbatim, tiny_models, model):
    """Gemma 3's has 262,144 tokens and 515,000 merges, indented, in 33 MB."""
    size = 1 << 19
    file = json.loads((model / "tokenizer.json").read_text())
    vocab, merges = file["model"]["vocab"], file["model"]["merges"]
    vocab |= {token["content"]: token["id"] for token in file["added_tokens"]}
    level = letters = list("ĀāĂăĄąĆćĈĉĊċČčĎďĐđĒēĔĕĖėĘęĚě")
    while len(vocab) < size:
        level = [word + c for word in level for c in letters]
        for word in [word for word in level if word not in vocab][: size - len(vocab)]:
            vocab[word] = len(vocab)
            merges += [[word[:i], word[i:]] for i in {1, len(word) - 1}]
    wide = tiny_models(vocab_size=size)
    (wide / "tokenizer.json").write_text(json.dumps(file, indent=2))
    assert (wide / "tokenizer.json").stat().st_size > 66_000_000 and len(merges) > 1_030_000
    run(verbatim, wide).ok()
