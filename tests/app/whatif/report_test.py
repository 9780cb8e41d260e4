"""The forms of `whatif`'s report, and its shards."""

import csv
import io
import json
import stat

from tests.app.page import Page
from tests.app.whatif.harness import EXACT, claim, decision, whatif
from tests.limits.harness import LIMIT
from tests.request.odd_models import scripted

TRICK = '=1+1<script>x</script>",\x1b[2J\u202e\x00&lt;\n'
SHOWN = '=1+1<script>x</script>",\\u001b[2J\\u202e\\u0000&lt;'


def test_users_text_stays_text_in_every_form(verbatim, tmp_path):
    body = claim(0, temperature=0, metadata={"who": TRICK})
    body["messages"][1]["content"] = "Private question " + TRICK
    verbatim.answers(scripted(tmp_path / "old", ["-fine#"]), [body])
    flags = ("--all", "-m", scripted(tmp_path / "new", [TRICK]), "--by", "who")
    assert whatif(verbatim, *flags)["results"][0]["after"] == TRICK

    said = verbatim("whatif", *flags, "--report", tmp_path / "page.html").ok()
    assert said.stdout.count(SHOWN + "\\n") + said.stdout.count(SHOWN + "\\u000a") == 5
    assert not set("\x1b\x00\u202e") & set(said.stdout)
    assert "Private question" not in said.stdout + said.stderr

    page = Page(tmp_path / "page.html")
    assert page.text.count(SHOWN) == 6 and "Private question" in page.text and EXACT in page.text
    assert "script" not in page.tags and "svg" in page.tags
    assert not {"href", "src"} & page.attributes
    assert stat.S_IMODE((tmp_path / "page.html").stat().st_mode) == 0o600

    table = verbatim("whatif", *flags, "--csv").ok()
    (row,) = csv.DictReader(io.StringIO(table.stdout, newline=""))
    assert (row["before"], row["changed"]) == ("'-fine#", "true") and float(row["margin"]) > 0
    assert row["after"] == row["who"] == f"'{SHOWN}\n" and EXACT in table.stderr


def test_a_change_that_shows_nothing_is_spelled_out(verbatim, tmp_path):
    verbatim.answers(scripted(tmp_path / "old", ["fine#"]), [claim(0, temperature=0)])
    new = scripted(tmp_path / "new", ["fi\u200bne#"])
    said = verbatim("whatif", "--all", "-m", new, "--report", tmp_path / "page.html").ok().stdout
    for text in (said, Page(tmp_path / "page.html").text):
        assert r"fi\u200bne#" in text and "\u200b" not in text


def test_a_long_answer_is_on_the_page_and_not_on_the_terminal(verbatim, tmp_path):
    same = ["Mrs Private's claim " + "é" * 70 + "#"]
    verbatim.answers(scripted(tmp_path / "old", [*same, " stands#"]), [claim(0, temperature=0)])
    flags = ("--all", "-m", scripted(tmp_path / "new", [*same, " falls#"]))
    said = verbatim("whatif", *flags, "--report", tmp_path / "page.html").ok().stdout
    assert "case=0" in said and "(a long answer) → (another long answer)" in said
    assert "at token 1" in said and "Private" not in said
    markup = (tmp_path / "page.html").read_text()
    assert "<mark>stands</mark>" in markup and "<mark>falls</mark>" in markup
    assert "pipe burst" not in verbatim("whatif", *flags, "--json").ok().stdout


def test_merged_shards_give_the_whole_report(verbatim, tiny_models, tmp_path):
    verbatim.answers(tiny_models(), [decision(i, seed=i) for i in range(12)])
    flags = ("--all", "-m", tiny_models(seed=1), "--field", "/decision", "--by", "place.region")

    def shard(name, part, *flags):
        (tmp_path / name).write_text(verbatim(*flags, "--shard", part, "--json").ok().stdout)
        return tmp_path / name

    parts = [shard(str(i), f"{i}/3", "whatif", *flags) for i in range(3)]
    whole = whatif(verbatim, *flags, "--report", tmp_path / "whole.html")
    merged = whatif(verbatim, "--merge", *parts, "--report", tmp_path / "merged.html")
    assert whole["changed"] and merged["engine"]["decode_tokens"] > 0
    assert merged | {"engine": 0} == whole | {"engine": 0}
    pages = [Page(tmp_path / f"{name}.html").text for name in ("whole", "merged")]
    assert pages[0].partition("Made by")[0] == pages[1].partition("Made by")[0]
    assert len(whatif(verbatim, "--merge", *parts, "--by", "case")["by"][0]["groups"]) == 12

    verbatim("whatif", "--merge", *parts[:2]).fails(1, "2/3 is missing")
    other = shard("other", "2/3", "whatif", "--all", "-m", tiny_models(), *flags[3:])
    verbatim("whatif", "--merge", *parts[:2], other).fails(1, "other work")
    verbatim("whatif", "--merge", shard("replay", "0/1", "replay", "--all")).fails(2, "another")
    assert whatif(verbatim, "--sample", 1, "--seed", 1, "--shard", "1/2")["results"] == []


def test_a_selection_goes_through_in_batches(verbatim, tiny_model, soaking):
    n = 40_000 if soaking else 1100
    verbatim.answers(tiny_model, [{"prompt": [7], "max_tokens": 1}] * n)
    result, peak = verbatim.measured("whatif", "--all", "--json")
    assert len({row["id"] for row in result.ok().json()["results"]}) == n
    assert result.json()["unchanged"] == n and (peak < 200 << 20 or not soaking)


def test_tallies_and_the_page_are_bounded_and_lose_no_count(verbatim, tmp_path):
    most, on_page = LIMIT["WHATIF_MAX_TALLIED"], LIMIT["WHATIF_MAX_PAGE_CASES"]
    n = most + 1
    names = [f"r{i}" for i in range(n)]
    results = [
        {"id": name, "references": {"k": name}, "changed": True, "before": 0, "after": name}
        for name in names
    ]
    about = {"index": 0, "count": 1, "work": "", "total": n, "places": list(range(n))}
    report = {"results": results, "change": {}, "shard": about | {"names": names}}
    (tmp_path / "shard").write_text(json.dumps(report))
    merged = whatif(verbatim, "--merge", tmp_path / "shard", "--by=k", "--report", tmp_path / "p")
    assert (merged["changed"], len(merged["transitions"]), merged["other_transitions"]) == (
        n,
        most,
        1,
    )
    assert len(merged["by"][0]["groups"]) == most and merged["by"][0]["others"]["changed"] == 1
    page = Page(tmp_path / "p")
    assert page.tags.count("section") == on_page and f"first {on_page} of {n}" in page.text
