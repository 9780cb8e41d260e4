"""The figures and reports, from saved results whose every number is known."""

import csv
import json
import math
import os
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from tests import harness
from tests.app.page import Page

REFERENCE = json.loads((harness.ROOT / "tests/app/similarity/reference.json").read_text())
FIRST, SECOND = REFERENCE["texts"][:2]
HOSTILE = '=1+1 </pre><script>alert("x")</script>,\n\x1b[31m'
# For each load: the answers' texts, and the rival's tokens a second against the first arm's 100.
TIERS = {1: ("AAAA", 110), 8: ("AAAB", 125), 64: ("ABBB", 104)}


def answer(text, bits, latency):
    tokens = ["The", " sky" if text == FIRST else " light"]
    return {"prompt": 0, "text": text, "fingerprint": bits, "tokens": tokens} | {
        "margins": [3, 0.25 if text == FIRST else 9],
        "finish_reason": "length",
        "completion_tokens": 2,
        "latency_ms": latency,
    }


@pytest.fixture
def saved(ab, tmp_path):
    """`saved(second_text)` is the flags for two saved arms: a steady one, and a rival."""
    ab("--b", "none", tiers="1", repeats=1, out=tmp_path / "real").ok()
    header = json.loads((tmp_path / "real/a.jsonl").read_text().split("\n")[0])

    def write(second=SECOND, name="fast"):
        unloaded = {"load": 0, "round": 0, "answers": [answer(FIRST, "0", 1)]}
        steady, rival = [header, unloaded], [header | {"name": name, "mode": "fast"}, unloaded]
        for load, (texts, rate) in TIERS.items():
            place = {"load": load, "round": 0}
            same = [answer(FIRST, "0", 5)] * 4
            steady.append(place | {"tokens_per_s": 100, "answers": same})
            mixed = [
                answer(FIRST if text == "A" else second, str(i * (load > 1)), load * (i + 1))
                for i, text in enumerate(texts)
            ]
            rival.append(place | {"tokens_per_s": rate, "answers": mixed})
        harness.write_json_lines(tmp_path / "a.jsonl", steady)
        harness.write_json_lines(tmp_path / "b.jsonl", rival)
        return ["--a", f"saved={tmp_path}", "--b", f"saved={tmp_path}"]

    return write


def test_every_figure_is_as_defined(ab, saved):
    report = ab(*saved(), "--json", model=None).ok().json()
    steady, rival = report["arms"]
    wanted = {
        "distinct_outputs": [1, 2, 2],
        "distinct_fingerprints": [1, 4, 4],
        "off_modal": [0, 0.25, 0.25],
        "off_unloaded": [0, 0.25, 0.75],
        "fingerprint_off_unloaded": [0, 0.75, 0.75],
        "first_diff": [None, 1, 1],
        "first_diff_margin": [None, 0.25, 0.25],
        "similarity": [1, None, None],
        "p50_ms": [2.5, 20, 160],
        "p99_ms": pytest.approx([np.percentile([1, 2, 3, 4], 99) * load for load in TIERS]),
        "tokens_per_s": [110, 125, 104],
    }
    assert {key: [tier[key] for tier in rival["tiers"]] for key in wanted} == wanted
    assert rival["load_correlation"]["divergence"] == pytest.approx(
        {"pearson": np.corrcoef(list(TIERS), wanted["off_unloaded"])[0, 1], "spearman": 1}
    )
    assert rival["load_correlation"]["latency"]["pearson"] == pytest.approx(1)
    assert steady["load_correlation"]["divergence"] == {"pearson": None, "spearman": None}
    assert [(w["count"], w["least_load"]) for w in rival["wordings"]] == [(8, 0), (4, 8)]

    logs = np.log([rate / 100 for _, rate in TIERS.values()])
    margin = 4.303 * logs.std(ddof=1) / math.sqrt(3)
    cost = [report["cost_of_invariance"][key] for key in ("low", "ratio", "high")]
    assert cost == pytest.approx(np.exp(logs.mean() + np.array([-margin, 0, margin])))


@pytest.mark.skipif("VERBATIM_NO_REAL_MODEL" in os.environ, reason="VERBATIM_NO_REAL_MODEL is set")
def test_similarity_is_that_of_sentence_transformers(ab, saved):
    tier = ab(*saved(), "--json", similarity=None).ok().json()["arms"][1]["tiers"][1]
    cosine = REFERENCE["cosines"][0]
    assert tier["least_similarity"] == pytest.approx(cosine, abs=1e-4)
    assert tier["similarity"] == pytest.approx((3 + cosine) / 4, abs=1e-5)


def test_the_encoder_is_wanted_only_when_texts_differ(ab, saved, tmp_path):
    offline = {"env": {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path}, "similarity": None}
    assert ab(*saved(FIRST), **offline).ok().stderr == ""
    result = ab(*saved(), **offline).ok()
    assert result.stderr.count("going on without semantic similarity") == 1
    assert "fast (saved): 2 texts and 4 fingerprints in 12 answers." in result.stdout


def test_reports_stand_alone_and_keep_answers_as_text(ab, saved, tmp_path):
    out = tmp_path / "out"
    result = ab(*saved(HOSTILE, name="<b>&\x1b"), out=out).ok()
    assert "\x1b" not in result.stdout

    page = Page(out / "report.html")
    assert "svg" in page.tags and not {"script", "b", "link", "img"} & set(page.tags)
    assert not page.attributes & {"src", "href"}
    assert FIRST in page.text and HOSTILE.split("\n")[0] in page.text

    with (out / "inferences.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 26 and rows[-1]["text"].startswith("'" + HOSTILE.split("\x1b")[0])
    assert all(rows[0][key] for key in ("version", "commit", "compiler", "model_digest"))
    assert json.loads((out / "summary.json").read_text())["arms"][1]["diverged"]


@pytest.mark.parametrize(("second", "what"), [(FIRST, "bits"), (SECOND, "text")])
def test_findings_tell_bits_from_text(second, what, ab, saved, tmp_path):
    result = ab(*saved(second, name="fast=matmul"), out=tmp_path / "out").ok()
    assert f"The fast matmul alone makes the {what} depend on load." in result.stdout
    assert f"Load changed the {what}" in (tmp_path / "out/report.html").read_text()


def test_a_label_names_an_arm(ab, saved):
    *flags, last = saved()
    assert "\ntheir engine: 2 texts" in ab(*flags, f"their engine:{last}").ok().stdout
    assert ab(*flags, f"theirs:{last}", "--json").ok().json()["arms"][1]["label"] == "theirs"


@pytest.mark.parametrize(
    "change", [{"filler_tokens": 9}, {"repeats": 9}, {"rounds": 9}, {"transport": "http"}]
)
def test_arms_that_were_timed_differently_make_no_ratio(change, ab, saved, tmp_path):
    flags, path = saved(), tmp_path / "b.jsonl"
    header, *loads = map(json.loads, path.read_text().splitlines())
    harness.write_json_lines(path, [header | change, *loads])
    assert ab(*flags, "--json").ok().json()["cost_of_invariance"] is None
    assert f'timed with different "{next(iter(change))}"' in ab(*flags).ok().stdout


def chart_panel(folder, title):
    """Its texts, and the points of each line."""
    root = ElementTree.parse(folder / "chart.svg").getroot()
    [panel] = [g for g in root if g.get("transform") and title in g[0].text]
    return [text.text for text in panel.findall("{*}text")], [
        np.array(re.findall(r"[\d.]+", line.get("points")), float).reshape(-1, 2)
        for line in panel.findall(".//{*}polyline")
    ]


def test_the_chart_draws_the_figures(ab, saved, tmp_path):
    ab(*saved(), out=tmp_path / "out").ok()
    texts, (_, rival) = chart_panel(tmp_path / "out", "text changed")
    across, heights = (rival - rival[0]).T
    assert heights / heights[2] == pytest.approx([0, 1 / 3, 1], abs=0.01) and heights[2] < 0
    assert across / across[2] == pytest.approx([0, 7 / 63, 1], abs=0.01)
    assert {"0 of 12; 1 text", "4 of 12; 2 texts"} < set(texts)


def test_arms_that_never_diverge_do_not_hide_each_other(ab, saved, tmp_path):
    ab(*saved(FIRST), out=tmp_path / "out").ok()
    texts, (steady, rival) = chart_panel(tmp_path / "out", "text changed")
    assert texts.count("0 of 12; 1 text") == 2 and min(rival[:, 1]) > max(steady[:, 1])
    assert "6 of 12; 4 fingerprints" in chart_panel(tmp_path / "out", "bits changed")[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"prompt": 0', '"prompt": 1', "line 2"),
        ('"load": 8', '"load": 99999', "line 4"),
        ('"load": 0', '"load": 5', "line 2"),
        ('"format": 1', '"format": 0', "line 1"),
        ('"load": 1,', '"load": 1,,', "line 3"),
    ],
)
def test_damaged_results_are_refused_by_line(old, new, words, ab, saved, tmp_path):
    flags, path = saved(), tmp_path / "b.jsonl"
    path.write_text(path.read_text().replace(old, new))
    ab(*flags).fails(2, "b.jsonl", words)


def test_a_later_release_s_results_are_refused_as_such(ab, saved, tmp_path):
    flags, path = saved(), tmp_path / "b.jsonl"
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    ab(*flags).fails(3, "b.jsonl", "a later release")


def test_results_read_the_same_as_an_editor_saves_them(ab, saved, tmp_path):
    flags, path = saved(), tmp_path / "b.jsonl"
    clean = ab(*flags).ok().stdout
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    assert ab(*flags).ok().stdout == clean


def test_arms_that_disagree_get_no_green_banner_and_two_tiers_no_correlation(
    ab, tiny_models, tmp_path
):
    ab("--b", "none", model=tiny_models(seed=1), tiers="1,2", out=tmp_path / "old").ok()
    arms = ("--b", f"saved={tmp_path / 'old'}", "--json")
    report = ab(*arms, tiers="1,2", out=tmp_path / "new").ok().json()
    banner = re.search(
        r'class="banner (\w+)">(.*?)</div>', (tmp_path / "new/report.html").read_text(), re.S
    )
    assert banner[1] == "unsure" and "disagree on 1 of 1 prompt" in banner[2]
    assert tiny_models(seed=1).name in banner[2] and tiny_models().name in banner[2]
    assert report["arms"][0]["load_correlation"]["latency"] == {"pearson": None, "spearman": None}
