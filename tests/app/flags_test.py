"""What every command's flags have in common."""

import pytest

from tools.tiny_models.adapters import write_adapter


def test_a_command_with_no_store_takes_the_flag_and_says_so(verbatim, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('{"type": "integer"}')
    done = verbatim("grammar", "check", schema, "--store", tmp_path / "unused").ok()
    assert "--store is ignored" in done.stderr
    assert not (tmp_path / "unused").exists()


def test_any_other_flag_that_a_command_lacks_is_refused(verbatim):
    verbatim("replay", "--all", "--arithmetic", "hopper-1").fails(2, "--arithmetic", "--help")


def test_a_stray_word_is_placed_and_not_quoted(verbatim):
    said = verbatim("ab", "--quick", "--a", "fast", "http://me:hunter2@host").fails(2, "word 4")
    assert "hunter2" not in said.stderr


@pytest.mark.parametrize("command", [("verify",), ("replay", "--all")])
def test_a_report_with_no_folder_is_refused_before_the_work(verbatim, tmp_path, command):
    verbatim(*command, "--report", tmp_path / "absent/page.html").fails(2, "--report", "no folder")


def test_what_pull_prints_names_the_same_pair_again(verbatim, tiny_models, tmp_path):
    adapter = write_adapter(tmp_path / "adapter", tiny_models())
    pair = f"{tiny_models(seed=1)}+{adapter}"
    assert verbatim("pull", pair).ok().stdout == pair + "\n"
    assert verbatim("pull", adapter).ok().stdout == f"{adapter}\n"
