"""What `meson install` gives. The build at hand is installed into a temporary folder; tools/soak
also builds from an archive and from a clone, deletes them, and uses the real model."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests import harness

EXAMPLES = harness.ROOT / "examples"
BODY = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 8, "seed": 3}


def run(*command, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, timeout=harness.TIME_LIMIT, **options
    )
    return harness.Result(done.returncode, done.stdout, done.stderr).ok().stdout


class Installation:
    """The files under `root`, and programs that use them with a store in `folder`."""

    def __init__(self, root, folder):
        self.root = root
        self.folder = folder
        self.library = self.find("libverbatim.so.1")
        self.verbatim = self.client(self.find("bin/verbatim"))

    def find(self, name):
        (found,) = self.root.rglob(name)
        return found

    def client(self, program):
        client = harness.Verbatim(self.folder, program)
        client.env["LD_LIBRARY_PATH"] = self.library.parent
        client.env["PYTHONPATH"] = harness.ROOT / "library/python"
        return client

    def pkg_config(self, *flags):
        """With no other package in sight, as where the libraries' headers are not installed."""
        where = {
            "PKG_CONFIG_LIBDIR": str(self.find("verbatim.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.root),
        }
        return run("pkg-config", *flags, "verbatim", env={**os.environ, **where}).split()

    def example(self, *compiler):
        program = self.folder / "answer"
        strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
        flags = self.pkg_config("--cflags", "--libs")
        run(*compiler, *strict, EXAMPLES / "answer.c", "-o", program, *flags)
        return self.client(program)


@pytest.fixture(scope="module")
def installed_root(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    return root


@pytest.fixture
def installed(installed_root, tmp_path):
    return Installation(installed_root, tmp_path)


def check_answers(installed, model, compiler):
    """The program and the example give the same bits, and each replays both receipts."""
    verbatim = installed.verbatim
    (response,) = verbatim.answers(model, [BODY])
    options, body = json.dumps({"model": str(model)}), json.dumps({**BODY, "stream": True})
    printed = installed.example(*compiler)(options, body).ok()
    assert printed.stderr == ""
    lines, opening, rest = printed.stdout.partition('{"results":')
    *_, last, verdict = map(json.loads, lines.splitlines())
    assert last["choices"][0]["fingerprint"] == response["choices"][0]["fingerprint"]
    assert verdict["ok"] and verdict == verbatim("verify", "--json").ok().json()

    theirs, ours = json.loads(opening + rest), verbatim("replay", "--all", "--json").ok().json()
    assert theirs["matched"] == ours["matched"] == 2
    # Only the file that replayed differs, and a receipt names the library, not its host.
    assert hashlib.sha256(installed.library.read_bytes()).hexdigest() in json.dumps(ours)
    for result in theirs["results"] + ours["results"]:
        del result["provenance"]
    assert theirs == ours


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++"])
def test_the_program_and_the_example_answer_verify_and_replay(installed, tiny_model, compiler):
    check_answers(installed, tiny_model, compiler.split())


def test_the_python_example_answers_and_replays(installed, tiny_model):
    printed = installed.client(sys.executable)(EXAMPLES / "answer.py", tiny_model, "Hi").ok()
    (receipt,) = installed.verbatim("log", "list", "--json").ok().json()
    assert printed.stdout.endswith(f"\nreceipt {receipt['id']} matched\n")


# A decimal comma; a decimal point of two bytes; and a capital I whose lower case is not i.
@pytest.mark.parametrize("name", ["de_DE.ISO-8859-1", "ps_AF.UTF-8", "tr_TR.ISO-8859-9"])
@pytest.mark.full
def test_a_hosts_locale_changes_nothing(installed, tiny_model, tmp_path, name):
    language, characters = name.split(".")
    run("localedef", "-i", language, "-f", characters, tmp_path / language)
    body = {**BODY, "temperature": 0.75, "top_p": 0.5, "logprobs": True}
    host = f"""
import json, locale, verbatim_engine
locale.setlocale(locale.LC_ALL, "{language}")
print(json.dumps(verbatim_engine.Model({str(tiny_model)!r}).request({body})["choices"]))
verbatim_engine.replay(sample="100.0%")
assert locale.str(0.5) != "0.5"
"""
    python = installed.client(sys.executable)
    choices = python("-Bc", host, env={"LOCPATH": tmp_path}).ok().json()
    assert choices == installed.verbatim.answers(tiny_model, [body])[0]["choices"]
    installed.verbatim("replay", "--all").ok()


def test_the_manual_lists_each_calls_options(installed):
    host = """
from verbatim_engine import *
calls = {"open": lambda **options: Model("m", **options), "verify": verify, "replay": replay}
for name, call in calls.items():
    try:
        call(unknown=1)
    except BadInput as refusal:
        print(name, str(refusal).partition("takes ")[2].replace(",", ""))
"""
    python = installed.client(sys.executable)
    lines = python("-Bc", host).ok().stdout.splitlines()
    page = (harness.ROOT / "docs/reference/library.md").read_text()
    manual = page.partition("| Call | Takes |")[2]
    engines = manual.partition("The engine's are")[2].partition(".")[0]
    assert len(lines) == 3
    for name, *options in map(str.split, lines):
        row = manual.partition(f"| `verbatim_{name}` |")[2].partition("\n")[0]
        assert set(re.findall("`(.+?)`", row.replace("the engine's", engines))) == set(options)


def test_the_library_exports_its_header_and_nothing_else(installed):
    declared = re.findall(
        r"^\w.*\b(verbatim_\w+)\(", installed.find("verbatim.h").read_text(), re.M
    )
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", installed.library).split()
    assert set(symbols) == {"VERBATIM_1", *(f"{name}@@VERBATIM_1" for name in declared)}
    assert re.search(r"SONAME +libverbatim\.so\.1\n", run("objdump", "-p", installed.library))
    version = installed.verbatim("--version").ok().stdout.split()[1]
    assert installed.pkg_config("--modversion") == [version]


def test_the_library_has_no_means_to_print_exit_or_handle_signals(installed):
    symbols = run("nm", "--dynamic", "--undefined-only", "--just-symbols", installed.library)
    used = {symbol.partition("@")[0] for symbol in symbols.split()}
    forbidden = {"stdout", "printf", "puts", "exit", "signal", "sigaction", "setlocale", "chdir"}
    assert "malloc" in used and not used & forbidden


def test_nothing_installed_looks_for_the_checkout(installed):
    assert str(harness.ROOT) not in installed.find("verbatim.pc").read_text()
    for binary in installed.library, installed.verbatim.program:
        assert not re.search(r"R(UN)?PATH +\S", run("objdump", "-p", binary))


def test_the_man_page_has_every_command_flag_and_variable(installed):
    page = installed.find("man1/verbatim.1")
    run("mandoc", "-T", "lint", "-W", "error", page)
    text = re.sub(".\b", "", run("mandoc", "-T", "ascii", page))
    sections = dict(re.findall(r"^   verbatim ([\w -]+)\n((?:\n|    .*\n)+)", text, re.M))
    shared = text.partition("\nSHARED FLAGS\n")[2]
    _, *commands = harness.helps(installed.verbatim)
    assert len(commands) > 20 and list(sections) == [" ".join(path) for path, _ in commands]
    for (path, help_text), section in zip(commands, sections.values(), strict=True):
        for flag in re.findall(r"^  (?:-\w, )?(--[\w-]+)", help_text, re.M):
            assert re.search(rf"{flag}\b", section), (path, flag)
            assert re.search(rf"^ +(-\w, )?{flag}\s", section + shared, re.M), (path, flag)

    strings = installed.verbatim.program.read_bytes()
    variables = re.findall(rb"\0((?:VERBATIM|HF|XDG|OPENAI)_[A-Z_]+)(?=\0)", strings)
    environment = text.partition("\nENVIRONMENT\n")[2]
    assert variables and [name for name in variables if name.decode() not in environment] == []


@pytest.mark.skipif(not harness.SOAKING, reason="tools/soak builds from an archive and a clone")
@pytest.mark.parametrize("form", ["archive", "clone"])
def test_an_installation_outlives_its_source(form, real_model, tmp_path):
    source = tmp_path / "sources" / "clone"
    run("git", "clone", harness.ROOT.as_uri(), source)
    commit = run("git", "rev-parse", "HEAD", cwd=source).strip()
    setup = ["meson", "setup", "build", "-Dcuda=disabled", "-Dstrict=true"]
    if form == "archive":
        run(*setup, cwd=source)
        run("meson", "dist", "-C", "build", "--no-tests", cwd=source)
        (archive,) = source.glob("build/meson-dist/*.tar.xz")
        run("tar", "xf", archive, cwd=source.parent)
        shutil.rmtree(source)
        (source,) = source.parent.iterdir()
    assert "Apache License" in (source / "LICENSE").read_text()
    run(*setup, cwd=source)
    run("meson", "install", "-C", "build", "--destdir", tmp_path / "root", cwd=source)
    shutil.rmtree(source.parent)

    installed = Installation(tmp_path / "root", tmp_path)
    assert commit in installed.verbatim("--version").ok().stdout
    assert installed.find("man1/verbatim.1").read_text().startswith(".TH VERBATIM 1")
    check_answers(installed, real_model, ["cc"])
