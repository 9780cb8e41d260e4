"""`golden check` and `ab` on a model beside its quantised copy, against what `run` gives."""

import csv
import json
import shutil
from xml.etree import ElementTree

import pytest

from tests.app.page import Page
from tests.harness import write_json_lines
from tools import quantised_models

FORMAT = "int4 in groups of 32"
NAME = "=<b>copy\x1b"
GREEDY = {"temperature": 0, "max_tokens": 8}
CASES = {
    **{word: {"prompt": word, **GREEDY} for word in ("Hello", "one more time", "Why", "a b c")},
    "chat": {"messages": [{"role": "user", "content": "Hello"}], **GREEDY},
}
ENGINE = ["--arithmetic", "portable-1", "--threads", 1]
SMALL = ["--tiers", 1, "--repeats", 1, "--similarity", "none", *ENGINE]


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text())), indent=3))


@pytest.fixture
def copy(tmp_path):
    """With its other files saved again, as quantisers leave them."""
    folder = quantised_models.write_model(tmp_path / NAME, "int4", transformers_version="5.0.0")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "chat_template.jinja").write_text(settings.pop("chat_template"))
    edit_json(folder / "tokenizer_config.json", lambda _: settings)
    edit_json(folder / "tokenizer.json", dict)
    return folder


@pytest.fixture
def suite(verbatim, tiny_model, tmp_path):
    lines = [{"custom_id": name, **body} for name, body in CASES.items()]
    path = write_json_lines(tmp_path / "x.jsonl", lines)
    verbatim("golden", "record", path, "-m", tiny_model, *ENGINE).ok()
    return path


def scored_tokens(verbatim, model):
    bodies = [
        body | {"return_token_ids": True, "logprobs": 0 if "prompt" in body else True}
        for body in CASES.values()
    ]
    for response in verbatim.answers(model, bodies, *ENGINE):
        (choice,) = response["choices"]
        scores = choice["logprobs"]
        logprobs = scores.get("token_logprobs") or [row["logprob"] for row in scores["content"]]
        yield list(zip(choice["token_ids"], logprobs, strict=True))


def expected(verbatim, original, copy):
    """For each case, its first differing token or None, and how far each earlier logprob moved."""
    found = {}
    answers = scored_tokens(verbatim, original), scored_tokens(verbatim, copy)
    for name, was, now in zip(CASES, *answers, strict=True):
        pairs = list(zip(was, now, strict=False))
        first = next((i for i, (a, b) in enumerate(pairs) if a[0] != b[0]), None)
        found[name] = first, [abs(a[1] - b[1]) for a, b in pairs[:first]]
    assert any(first for first, _ in found.values())
    return found


def shift(moves, tolerance):
    if not moves:
        return None
    figures = {"tokens": len(moves), "mean": sum(moves) / len(moves), "max": max(moves)}
    return pytest.approx(figures, abs=tolerance)


def digest(verbatim, model):
    return verbatim("pull", model, "--json").ok().json()["model_digest"]


def test_golden_check_names_both_models_and_measures_the_change(
    verbatim, tiny_model, copy, suite, tmp_path
):
    want, check = expected(verbatim, tiny_model, copy), ["golden", "check", suite, "-m", copy]
    report = verbatim(*check, "--json").fails(1).json()
    for row in report["cases"]:
        first, moves = want[row["custom_id"]]
        assert [change["cause"] for change in row["changes"]] == ["model"]
        assert row["same_tokens"] == (first is None)
        assert row["first_diff"]["position"] == (first or 0)
        assert row["logprob_shift"] == shift(moves, 1 / 2048)
    digests = digest(verbatim, tiny_model), digest(verbatim, copy)
    assert report["model_change"] == {
        "recorded": [{"name": tiny_model.name, "digest": digests[0], "weights": "bf16"}],
        "checked": [{"name": NAME, "digest": digests[1], "weights": FORMAT}],
        "answers": len(CASES),
        "same_tokens": sum(first is None for first, _ in want.values()),
        "logprob_shift": shift([move for _, moves in want.values() for move in moves], 1 / 2048),
    }

    parts = [tmp_path / f"{i}.json" for i in range(2)]
    for i, part in enumerate(parts):
        part.write_text(verbatim(*check, f"--shard={i}/2", "--json").stdout)
    assert verbatim("golden", "merge", *parts, "--json").json() == report
    xml, page = tmp_path / "out.xml", tmp_path / "out.md"
    printed = verbatim("golden", "merge", *parts, "--junit", xml, "--markdown", page).stdout
    for text in (printed, page.read_text(), ElementTree.parse(xml).findtext(".//system-out")):
        assert f"{tiny_model.name} (bf16), {digests[0]}" in text and "logprobs moved by" in text
        assert f"=<b>copy\\u001b ({FORMAT}), {digests[1]}" in text


def test_what_else_the_copy_changed_is_not_put_down_to_its_weights(verbatim, copy, suite):
    template = copy / "chat_template.jinja"
    template.write_text("Well, " + template.read_text())
    edit_json(copy / "generation_config.json", lambda old: old | {"repetition_penalty": 1.5})
    report = verbatim("golden", "check", suite, "-m", copy, "--json").fails(1).json()
    rows = {row["custom_id"]: row for row in report["cases"]}
    assert [change["cause"] for change in rows["chat"]["changes"]] == ["model", "prompt"]
    assert rows["chat"]["logprob_shift"] is None
    assert "generation settings" in rows["Hello"]["changes"][1]["what"]


def test_a_golden_file_with_no_names_or_logprobs_still_compares(verbatim, tiny_model, copy, suite):
    golden = suite.with_suffix(".golden.jsonl")
    lines = [json.loads(line) for line in golden.read_text().splitlines()]
    del lines[0]["models"]
    for choice in (choice for line in lines for choice in line.get("choices", [])):
        del choice["surprisals"]
    write_json_lines(golden, lines)
    assert verbatim("golden", "check", suite, "-m", tiny_model, "--json").ok().json()["ok"]
    result = verbatim("golden", "check", suite, "-m", copy).fails(1)
    assert f"Recorded with a model, {digest(verbatim, tiny_model)}" in result.stdout
    assert "kept every token.\n" in result.stdout and "logprobs moved" not in result.stdout


def test_ab_names_both_models_and_measures_the_change(verbatim, tiny_model, copy, suite, tmp_path):
    want, out = expected(verbatim, tiny_model, copy), tmp_path / "out"
    arms = ["--a", f"model={tiny_model}", "--b", f"model={copy}"]
    printed = verbatim("ab", *arms, "--input", suite, *SMALL, "--out", out).ok().stdout
    first, second = json.loads((out / "summary.json").read_text())["arms"]
    assert (first["setup"]["weights"], second["setup"]["weights"]) == ("bf16", FORMAT)
    assert first["against_first"]["changes"] == []
    changes = {c["prompt"]: c for c in second["against_first"]["changes"]}
    with (out / "inferences.csv").open(newline="") as file:
        rows = {row["prompt"]: row for row in csv.DictReader(file) if row["weights"] == FORMAT}
    for name, (position, moves) in want.items():
        assert changes[name]["first_diff"] == position
        assert changes[name]["logprob_shift"] == shift(moves, 1e-5)
        assert rows[name]["first_diff_against_first"] == ("" if position is None else str(position))
        assert float(rows[name]["max_logprob_shift"] or 0) == pytest.approx(
            max(moves, default=0), abs=1e-5
        )
        assert rows[name]["model"].startswith("'=")

    page = Page(out / "report.html")
    assert "b" not in page.tags and "\x1b" not in printed
    for text in (printed, page.text):
        assert digest(verbatim, tiny_model) in text and digest(verbatim, copy) in text
        assert FORMAT in text and "max shift" in text and "logprobs moved by" in text
        assert "another number of tokens" not in text


def test_ab_says_when_the_copy_reads_prompts_differently(verbatim, tiny_model, copy, suite):
    template = copy / "chat_template.jinja"
    template.write_text("Well, " + template.read_text())
    flags = ["-m", tiny_model, "--b", f"model={copy}", "--input", suite, *SMALL]
    assert "read 1 prompt as another number of tokens" in verbatim("ab", *flags).ok().stdout
    shutil.rmtree(copy)
    verbatim("ab", *flags).fails(3, "arm model=")


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ("fp8-block", "fp8 in blocks of 128"),
        ("fp8-tensor", "fp8 per tensor"),
        ("int8", "int8 per channel"),
        ("gptq", "int4 in groups of 32"),
        ("gptq-ordered", "int4 in reordered groups"),
        ("gptq-v2", "int4 in groups of 32, with some int8 in groups of 64"),
        ("mxfp4", "mxfp4"),
        ("nvfp4", "nvfp4"),
    ],
)
def test_a_format_has_a_name(verbatim, tmp_path, layout, words):
    model = quantised_models.write_model(tmp_path / "model", layout)
    flags = ["--workload", "1x2", "--repeats", 1, "--isa", "reference", "--json", *ENGINE]
    assert verbatim("bench", "-m", model, *flags).ok().json()["weights"] == words
