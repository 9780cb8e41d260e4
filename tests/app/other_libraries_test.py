"""A receipt replays wherever the system's libraries are of other versions."""

import os
import subprocess
from pathlib import Path

import pytest

from tests import harness

NAMES = ["libjansson.so", "libpcre2-8.so", "libutf8proc.so", "libxxhash.so"]
# Letters that came with Unicode 15, 16 and 17, and marks that are newer than some libraries.
LETTERS = "\U00031350\U000105c0\U00010940"
TEXTS = [f"Name: {c}'s house" for c in LETTERS] + ["a\u0897\u0323 \U000105d2\u0307 \U00010d50"]
SCHEMA = {"type": "string", "pattern": r"^\p{Lu}\P{L}\p{N}$"}
BODIES = [{"prompt": text} for text in TEXTS] + [
    {"prompt": "Name:", "structured_outputs": {"regex": r"\p{L}+"}},
    {"prompt": "Name:", "structured_outputs": {"json": SCHEMA}},
    {"messages": [{"role": "user", "content": TEXTS[0]}], "temperature": 0.1, "top_p": 0.35},
]


@pytest.fixture(scope="module")
def newer():
    """An environment in which the newer libraries take the place of the system's."""
    folder = os.environ.get("VERBATIM_NEWER_LIBRARIES")
    if not folder:
        pytest.skip("there are no newer libraries; tools/test --full gets them with micromamba")
    return {"LD_PRELOAD": ":".join(str((Path(folder) / n).resolve(strict=True)) for n in NAMES)}


def test_receipts_replay_under_newer_libraries_and_back(verbatim, real_model, tiny_model, newer):
    bodies = [{**body, "max_tokens": 2, "seed": 1} for body in BODIES]
    for model in (tiny_model, real_model):
        ours, theirs = (verbatim.answers(model, bodies, env=env) for env in (None, newer))
        for a, b in zip(ours, theirs, strict=True):
            assert a["choices"][0]["fingerprint"] == b["choices"][0]["fingerprint"]
    for env in (None, newer):
        replayed = verbatim("replay", "--all", "--json", env=env).ok().json()
        assert replayed["matched"] == 4 * len(bodies)


def test_the_program_takes_no_tables_of_characters_from_the_system():
    program = harness.BUILD_DIR / "verbatim"
    imported = subprocess.check_output(["nm", "-D", "--undefined-only", program], text=True)
    assert "json_object" in imported
    for name in ["pcre2_", " isw", " tow", "wcwidth", "regcomp", "strcoll", "iconv"]:
        assert name not in imported
    codec = {"utf8proc_iterate", "utf8proc_encode_char"}
    assert {name for name in imported.split() if name.startswith("utf8proc_")} == codec
