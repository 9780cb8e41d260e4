"""Reads from a build how its programs are made, so that `rebuild` can make them again.

The bundle gets every object, in obj/. The few that know of the GPU are units: their sources go into
src/, and need no header but the toolkit's and libc's.
"""

import functools
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from gpu_check.rebuild import COMPILE, digests, nvcc_version

ROOT = Path(__file__).resolve().parent.parent.parent
KNOWS_THE_GPU = r"kernels_\w+/cuda/|base/device/(cuda|nccl)|tests/.*/shim/"
# What a card with other corner rules makes one change.
DEFINES_A_PROFILE = ["kernels_invariant/profile.c", "kernels_invariant/reference/tensor_step.c"]
KEPT_FLAGS = r"-(D|O|std=|m|pthread|f(?!diagnostics))"


def output_of(build: Path, *command: str) -> str:
    return subprocess.check_output(command, cwd=build, text=True)


def command_for(build: Path, target: str) -> list[str]:
    return shlex.split(output_of(build, "ninja", "-t", "commands", "-s", target))


@functools.cache
def dependencies(build: Path) -> dict[str, list[str]]:
    """The files that went into each object, its source first."""
    entries = re.findall(
        r"^(\S.*): #deps.*\n((?: .*\n)*)", output_of(build, "ninja", "-t", "deps"), re.M
    )
    return {target: [line.strip() for line in lines.splitlines()] for target, lines in entries}


@functools.cache
def own_name(build: Path, name: str) -> str | None:
    """None for a file that is not the project's."""
    path = (build / name).resolve()
    inside = path.is_relative_to(ROOT) and not path.is_relative_to(build)
    return str(path.relative_to(ROOT)) if inside else None


def own_sources(build: Path, target: str) -> list[str]:
    names = (own_name(build, name) for name in dependencies(build).get(target, []))
    return list(dict.fromkeys(filter(None, names)))


def is_unit(sources: list[str]) -> bool:
    return any(re.match(KNOWS_THE_GPU, name) for name in sources)


def unit_for(build: Path, target: str, sources: list[str]) -> dict[str, Any]:
    words = command_for(build, target)
    flags = [word for word in words if re.match(KEPT_FLAGS, word)]
    if sources[0].endswith(".cu"):
        unit = {"nvcc": nvcc_version(words[1]), "archs": words[2], "sources": [*sources, COMPILE]}
    else:
        unit = {"compiler": "c++" if sources[0].endswith(".cpp") else "cc", "sources": sources}
        folders = [(build / word[2:]).resolve() for word in words if word.startswith("-I")]
        flags += [
            f"-I{folder.relative_to(ROOT)}"
            for folder in folders
            if folder.name == "shim" and not folder.is_relative_to(build)
        ]
    return unit | {"flags": flags, "digests": digests(ROOT, unit["sources"])}


def link_word(word: str, into: Path) -> str:
    """A word of a link command, as it is run in obj/."""
    path = Path(word)
    if not path.is_absolute():
        return word
    if path.name == "libcudart_static.a":
        return "-lcudart_static"  # the host's own, which goes with its nvcc
    if path.suffix == ".a":
        shutil.copy(path, into / "obj")
        return path.name
    soname = re.findall(r"SONAME +(\S+)", output_of(into, "objdump", "-p", word))[0]
    shutil.copy(path, into / "lib" / soname)
    return f"../lib/{soname}"


def copy_into(folder: Path, origin: Path, name: str) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(origin / name, folder / name)


def add_recipe(into: Path, build: Path, targets: dict[str, str], shim: bool) -> dict[str, Any]:
    (into / "obj").mkdir()
    links, archives = {}, {}
    objects: set[str] = set()
    for name, target in targets.items():
        driver, _, _, *words = command_for(build, target)
        words = [word for word in words if not re.match("-Wl,(-rpath|--no-undefined)", word)]
        links[name] = ["c++" if "++" in driver else "cc", *(link_word(w, into) for w in words)]
        objects.update(word for word in words if word.endswith(".o"))
        for archive in (w for w in words if w.endswith(".a") and not w.startswith("/")):
            archives[archive] = output_of(build, "ar", "t", archive).split()
            if shim and archive == "libcore.a":  # whose GPU files the shim's own replace
                archives[archive] = [
                    name for name in archives[archive] if not is_unit(own_sources(build, name))
                ]
            objects.update(archives[archive])

    units, fixed = {}, set()
    for target in sorted(objects):
        copy_into(into / "obj", build, target)
        sources = own_sources(build, target)
        if is_unit(sources) or set(sources) & set(DEFINES_A_PROFILE):
            units[target] = unit_for(build, target, sources)
        else:
            fixed.update(sources)
    carried = {name for unit in units.values() for name in unit["sources"]}
    for name in carried:
        copy_into(into / "src", ROOT, name)
    return {
        "units": units,
        "archives": archives,
        "links": links,
        "fixed": digests(ROOT, sorted(fixed)),
    }
