"""A store's content stays its owner's, and users' text stays text on a terminal."""

import json
import os
import pty
import stat

import pytest

from tests import harness

TRICK = "a\x1b]0;title\x07b\u202ec\x9bd"
SHOWN = r"a\u001b]0;title\u0007b\u202ec\u009bd"


def on_terminal(verbatim, *args):
    ours, theirs = pty.openpty()
    with verbatim.start(*args, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        try:
            while piece := os.read(ours, 65536):
                seen += piece
        except OSError:  # the end, on a terminal
            os.close(ours)
    assert process.returncode >= 0
    return seen.decode()


def test_no_control_reaches_a_terminal_or_a_report(verbatim, tiny_model, tmp_path):
    body = {"prompt": TRICK, "echo": True, "max_tokens": 1, "user": TRICK}
    requests = harness.write_json_lines(tmp_path / "in.jsonl", [body, {"prompt": "a", TRICK: 1}])
    for command in (
        ("run", "-m", tiny_model, "--input", requests),
        ("log", "list", "--csv"),
        ("log", "list", "--json"),
        ("log", "show", "--all"),
    ):
        seen = on_terminal(verbatim, *command)
        assert SHOWN in seen and not set("\x1b\x07\u202e\x9b") & set(seen), command
    assert (
        json.loads(on_terminal(verbatim, "log", "list", "--json"))[0]["references"]["user"] == TRICK
    )
    assert SHOWN in verbatim("run", "-m", tiny_model, "--input", requests).fails(2).stderr
    verbatim("verify", "--report", tmp_path / "page.html").ok()
    page = (tmp_path / "page.html").read_text()
    assert SHOWN in page and "\u202e" not in page


def test_an_answer_is_text_on_a_terminal_and_itself_in_a_pipe(verbatim, tiny_model):
    command = ("run", "-m", tiny_model, "--max-tokens", 400, "--temperature", 2, "--seed", 1, "Hi")
    plain = verbatim(*command).ok().stdout
    controls = {c for c in plain if c < " " and c not in "\r\n\t"}
    seen = on_terminal(verbatim, *command)
    assert controls and not controls & set(seen)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_what_is_written_from_a_store_is_its_owners_alone(verbatim, tiny_model, usual_umask):
    verbatim.answers(tiny_model, [{"prompt": "A secret", "max_tokens": 2}])
    out = verbatim.folder / "out"
    (out / "ab").mkdir(parents=True)
    (out / "suite.jsonl").touch()
    experiment = ("--traffic", "--b", "none", "--tiers", 1, "--similarity", "none")
    for command in (
        ("golden", "promote", out / "suite.jsonl", "--all"),
        ("golden", "check", out / "suite.jsonl", "-m", tiny_model, "--junit", out / "junit.xml"),
        ("golden", "record", out / "suite.jsonl", "-m", tiny_model),
        ("verify", "--report", out / "verify.html"),
        ("replay", "--all", "--report", out / "replay.html"),
        ("log", "export", "--all", "-o", out / "bundle"),
        ("ab", "-m", tiny_model, *experiment, "--out", out / "ab"),
    ):
        verbatim(*command).ok()
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in out.rglob("*") if path.is_file()}
    assert len(modes) > 20 and {path for path, mode in modes.items() if mode != 0o600} == set()


def test_a_suite_that_is_shared_with_a_group_goes_no_further(verbatim, tiny_model, usual_umask):
    verbatim.answers(tiny_model, [{"prompt": "A secret", "max_tokens": 2}])
    suite, golden, junit = (verbatim.folder / n for n in ("s.jsonl", "s.golden.jsonl", "junit.xml"))
    verbatim("golden", "promote", suite, "--all").ok()
    suite.chmod(0o640)
    golden.chmod(0o640)
    junit.touch()
    verbatim("golden", "record", suite, "-m", tiny_model).ok()
    verbatim("golden", "check", suite, "-m", tiny_model, "--junit", junit).ok()
    assert {stat.S_IMODE(path.stat().st_mode) for path in (golden, junit)} == {0o640}
