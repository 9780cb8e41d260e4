"""tools/check-includes passes this tree, and catches each way of including against the grain."""

import runpy
import sys

import pytest

from tests.harness import ROOT, Result

MAIN = runpy.run_path(str(ROOT / "tools/check-includes"))["main"]


@pytest.fixture
def check_includes(monkeypatch, capsys):
    def check(*root):
        monkeypatch.setattr(sys, "argv", ["check-includes", *map(str, root)])
        return Result(MAIN(), *capsys.readouterr())

    return check


@pytest.fixture
def check_file(check_includes, tmp_path):
    def check(name, text):
        for path in (tmp_path / "base/buf.h", tmp_path / "engine/job.h", tmp_path / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        path.write_text(f"#include <sys/stat.h>\n{text}\n")
        return check_includes(tmp_path)

    return check


def test_this_tree_passes(check_includes):
    check_includes().ok()


def test_a_folder_with_no_source_does_not_pass(check_includes, tmp_path):
    check_includes(tmp_path).fails(2, "not the root")


@pytest.mark.parametrize("name", ["base/a.c", "audit/a.h", "engine/a.c", "app/cli/log/a.c"])
def test_what_is_below_may_be_included(check_file, name):
    check_file(name, '#include "base/buf.h"').ok()


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("base/a.c", '#include "engine/job.h"', "not in base"),
        ("audit/a.h", '#include "engine/job.h"', "not in audit"),
        ("engine/a.c", '#include "audit/record.h"', "not in engine"),
        ("kernels_invariant/a.cu", '#include "kernels_fast/table.h"', "not in kernels_invariant"),
        ("app/eval/a.c", '#include "app/cli/flags.h"', "not in app/eval"),
        ("app/eval/a.c", '#include "library/flags/flags.h"', "not in app/eval"),
        ("replay/a.c", '#include "library/flags/flags.h"', "not in replay"),
        ("library/flags/a.c", '#include "library/call.h"', "not in library/flags"),
        ("service/a.c", '#include "replay/runner.h"', "not in service"),
        ("text/a.c", '#include "request/request.h"', "not in text"),
        ("app/cli/a.c", '#include "tests/support.h"', "not in app/cli"),
        ("base/a.c", '#include "buf.h"', "not in base"),
        ("base/a.c", '#include "../engine/job.h"', "plain path"),
        ("base/a.c", '#include "base/../engine/job.h"', "plain path"),
        ("base/a.c", "#include <./engine/job.h>", "plain path"),
        ("base/a.c", '#include "/src/engine/job.h"', "plain path"),
        ("base/a.c", "#include <engine/job.h>", "in quotes"),
        ("base/a.c", "#include JOB_HEADER", "macro"),
        ("base/a.c", '  #  include"engine/job.h"', "not in base"),
        ("base/a.c", '#include /* why */ \\\n "engine/job.h"', "not in base"),
    ],
)
def test_an_include_against_the_grain_is_named(check_file, name, text, words):
    check_file(name, text).fails(1, f"{name}:2: ", words)


def test_a_new_folder_must_be_given_its_place(check_file):
    check_file("app/new/a.c", "").fails(1, "app/new/a.c", "no place")
