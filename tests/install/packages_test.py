"""What a build and the container's image ask of the system."""

import os
import re
import shutil
import subprocess

import pytest

from tests import harness

PROGRAM = harness.BUILD_DIR / "verbatim"
# As on Ubuntu 24.04, which NVIDIA's images are built on.
OWNERS = """\
libjansson4:amd64: /usr/lib/x86_64-linux-gnu/libjansson.so.4
libc6:amd64: /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2
diversion by libc6 from: /lib64/ld-linux-x86-64.so.2
diversion by libc6 to: /lib64/ld-linux-x86-64.so.2.usr-is-merged
local diversion from: /lib/libm.so.6
libcurl4t64:amd64, libcurl4t64:i386: /usr/lib/libcurl.so.4
"""


def packages(**env):
    command = [harness.ROOT / "tools/program-packages", PROGRAM]
    return subprocess.check_output(command, env={**os.environ, **env}, text=True).split("\n")[:-1]


def test_a_diversion_is_not_taken_for_a_package(tmp_path):
    query = tmp_path / "dpkg-query"
    query.write_text(f"#!/bin/sh\ncat <<'END'\n{OWNERS}END\n")
    query.chmod(0o755)
    found = packages(PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert found == ["libc6", "libcurl4t64", "libjansson4"]


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="this is not Debian or Ubuntu")
@pytest.mark.full
def test_the_packages_of_this_build_are_found():
    assert {"libc6", "libjansson4"} <= set(packages())


@pytest.mark.full
def test_a_library_that_is_too_old_is_named_with_its_least_version(tmp_path):
    (tmp_path / "jansson.pc").write_text("Name: Jansson\nDescription: JSON\nVersion: 2.13.1\n")
    done = subprocess.run(
        ["meson", "setup", "-Dcuda=disabled", tmp_path / "build", harness.ROOT],
        env={**os.environ, "PKG_CONFIG_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    assert all(word in done.stdout for word in ["jansson", ">=2.14", "2.13.1"]), done.stdout


@pytest.mark.full
def test_every_missing_library_is_named_at_once_with_its_package(tmp_path):
    done = subprocess.run(
        ["meson", "setup", "-Dcuda=disabled", tmp_path / "build", harness.ROOT],
        env={**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""},
        capture_output=True,
        text=True,
    )
    advised = set(done.stdout.partition("apt-get install ")[2].partition("\n")[0].split())
    assert done.returncode != 0 and {"libevent-dev", "libxxhash-dev"} <= advised, done.stdout
    assert advised <= set(re.findall(r"[\w-]+", (harness.ROOT / "tools/deps").read_text()))


def test_pip_would_install_every_file_of_the_module():
    folder = harness.ROOT / "library/python"
    listed = re.findall(r"'(verbatim_engine/\S+\.\w+)'", (folder / "meson.build").read_text())
    present = [path for path in folder.glob("*/**/*") if path.suffix in (".py", ".typed")]
    assert {folder / name for name in listed} == set(present)
