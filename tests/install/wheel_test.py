"""The Python package as pip installs it. Each form costs an optimised build, so only tools/soak
runs these; tests/library has the module and the plugin against the build at hand."""

import hashlib
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import harness
from tests.install.install_test import run

pytestmark = pytest.mark.skipif(not harness.SOAKING, reason="tools/soak builds the wheel")

USE = """
import json, sys, verbatim_engine
with verbatim_engine.Model(sys.argv[1]) as model:
    answer = model.generate("Name a colour.", max_tokens=8, seed=3)
verified, replayed = verbatim_engine.verify(), verbatim_engine.replay(all=True)
mapped = sorted({line.split()[-1] for line in open("/proc/self/maps") if ".so" in line})
print(json.dumps([answer, verified["ok"], replayed["matched"], mapped]))
"""
PINNED = """
import urllib.request
def test_it(verbatim):
    urllib.request.urlopen(verbatim.base_url + "/completions", b'{"prompt": "A", "max_tokens": 4}')
"""


def label_of(path):
    return "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_package_outlives_its_source(form, real_model, tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    run("git", "clone", harness.ROOT.as_uri(), source)
    commit = run("git", "rev-parse", "HEAD", cwd=source).strip()
    run(sys.executable, "-m", "venv", venv)
    wanted = run(source / "tools/wheel").strip() if form == "wheel" else f"git+{source.as_uri()}"
    run(venv / "bin/pip", "install", "--no-cache-dir", wanted, "pytest")
    if form == "wheel":
        run(venv / "bin/pip", "install", "--target", tmp_path / "elsewhere", wanted)
    shutil.rmtree(source)

    verbatim = harness.Verbatim(tmp_path, venv / "bin/verbatim")
    python = harness.Verbatim(tmp_path, venv / "bin/python")
    assert f"{commit})" in verbatim("--version").ok().stdout
    body = {"messages": [{"role": "user", "content": "Name a colour."}], "max_tokens": 8, "seed": 3}
    (theirs,) = verbatim.answers(real_model, [body])
    ours, verified, matched, mapped = python("-Ic", USE, real_model).ok().json()
    assert (ours["choices"], verified, matched) == (theirs["choices"], True, 2)
    for program in verbatim, harness.Verbatim(tmp_path):
        assert program("verify", "--json").ok().json()["ok"]
        assert program("replay", "--all", "--json").ok().json()["matched"] == 2

    # Each receipt names the file that ran, as it was installed.
    (library,) = (Path(path) for path in mapped if "libverbatim" in path)
    (native,) = (
        path
        for path in venv.rglob("verbatim")
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF")
    )
    assert library.is_relative_to(venv)
    for response, file in (ours, library), (theirs, native):
        manifest = verbatim("log", "show", response["id"], "--json").ok().json()["manifest"]
        assert (manifest["executable"], manifest["commit"]) == (label_of(file), commit)

    (licenses,) = venv.rglob("verbatim_engine-*.dist-info/licenses")
    assert "Apache License" in (licenses / "LICENSE").read_text()
    assert list(licenses.rglob("LICENSE.unicode"))
    if form == "wheel":
        assert (licenses / "bundled/libjansson4").is_file()
        for file in library, native:
            found = re.findall(r"=> (\S+)", run("ldd", file))
            outside = {Path(path).name.partition(".")[0] for path in found if str(venv) not in path}
            assert outside <= {"libc", "libm", "libresolv", "libz", "libpthread", "libdl"}

    project = tmp_path / "project"
    project.mkdir()
    (project / "pytest.ini").write_text(f"[pytest]\nverbatim_model = {real_model}\n")
    (project / "test_app.py").write_text(PINNED)
    for flags, status in ([], 1), (["--verbatim-update"], 0), ([], 0):
        done = python("-m", "pytest", *flags, cwd=project)
        assert done.status == status, done.stdout
    verbatim("golden", "check", project / "goldens/test_app/test_it.jsonl", "-m", real_model).ok()

    if form == "wheel":  # outside the default site, as with --user
        run(venv / "bin/pip", "uninstall", "--yes", "verbatim-engine")
        moved = harness.Verbatim(tmp_path, tmp_path / "elsewhere/bin/verbatim")
        moved.env["PYTHONPATH"] = tmp_path / "elsewhere"
        moved("verify").ok()
