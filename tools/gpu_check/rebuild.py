"""Compiles the GPU's files that have changed, and links the bundle's programs again."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

COMPILE = "kernels_invariant/cuda/compile"


class Failure(Exception):
    pass


def digests(root: Path, names: Sequence[str]) -> dict[str, str]:
    paths = {name: root / name for name in names}
    return {n: hashlib.sha256(p.read_bytes()).hexdigest() for n, p in paths.items() if p.exists()}


def output_of(command: Sequence[object], cwd: Path) -> str:
    try:
        done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise Failure(f"{done.stdout}{done.stderr}{command[0]} failed")
    return done.stdout


def nvcc_version(nvcc: str) -> str:
    return output_of([nvcc, "--version"], Path()).split()[-1]


class Rebuild:
    def __init__(self, bundle: Path, source: Path) -> None:
        self.bundle, self.source, self.objects = bundle, source, bundle / "obj"
        self.recipe = json.loads((bundle / "bundle.json").read_text())
        self.nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
        self.toolkit = Path(self.nvcc).resolve().parent.parent
        self.version = None if self.recipe["shim"] else nvcc_version(self.nvcc)

    def changed_units(self) -> list[str]:
        if not (self.source / "kernels_invariant/table.h").exists():
            raise Failure(f"{self.source} is not a copy of the source")
        now = digests(self.source, list(self.recipe["fixed"]))
        if stale := [name for name, found in now.items() if found != self.recipe["fixed"][name]]:
            raise Failure(
                f"{', '.join(stale)} changed, and the rest of the program was built with it too; "
                "pack a new bundle"
            )
        units = self.recipe["units"]
        # Objects from two toolkits must not be mixed.
        other_toolkit = any(
            unit.get("nvcc", self.version) != self.version for unit in units.values()
        )
        return [
            target
            for target, unit in units.items()
            if other_toolkit or digests(self.source, unit["sources"]) != unit["digests"]
        ]

    def architectures(self, unit: Any) -> str:
        """This host's GPU alone, which is quicker."""
        try:
            query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
            found = output_of(query, self.bundle).split()[0].replace(".", "")
        except Failure:
            return str(unit["archs"])
        return "90a" if found == "90" else found

    def compile(self, target: str) -> None:
        unit, output = self.recipe["units"][target], self.objects / target
        source, flags = unit["sources"][0], ["-I.", *unit["flags"]]
        print(f"compiling {source}", flush=True)
        unit["digests"] = {}  # until it has compiled
        if "nvcc" in unit:
            arguments = [self.nvcc, self.architectures(unit), source, output, *flags]
            output_of([self.source / COMPILE, *arguments], self.source)
            unit["nvcc"] = self.version
        else:
            flags += ["-isystem", self.toolkit / "include", "-MD", "-MF", f"{output}.d"]
            output_of([unit["compiler"], *flags, "-c", source, "-o", output], self.source)
        listed = Path(f"{output}.d").read_text().partition(": ")[2]
        own = [os.path.normpath(name) for name in re.findall(r"(?<!\S)[\w.]\S*", listed)]
        unit["sources"] = list(dict.fromkeys([*unit["sources"], *own]))
        unit["digests"] = digests(self.source, unit["sources"])

    def link(self, name: str) -> None:
        program, (driver, *words) = self.bundle / "bin" / name, self.recipe["links"][name]
        folders = [f"-L{self.toolkit / folder}" for folder in ("lib64", "lib")]
        options = ["-s", "-Wl,--allow-shlib-undefined,-rpath-link,../lib", *folders]
        output_of([driver, "-o", f"{program}.new", *options, *words], self.objects)
        Path(f"{program}.new").replace(program)

    def run(self) -> int:
        """Returns how many files it compiled."""
        changed = self.changed_units()
        if not changed and not self.recipe.get("unlinked"):
            return 0
        self.recipe["unlinked"] = True
        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                for compiling in [pool.submit(self.compile, target) for target in changed]:
                    compiling.result()
                for archive, members in self.recipe["archives"].items():
                    (self.objects / archive).unlink(missing_ok=True)
                    (self.objects / archive).parent.mkdir(parents=True, exist_ok=True)
                    output_of(["ar", "csrDT", archive, *members], self.objects)
                list(pool.map(self.link, self.recipe["links"]))
            self.recipe["unlinked"] = False
        finally:
            (self.bundle / "bundle.json").write_text(json.dumps(self.recipe) + "\n")
        return len(changed)


def rebuild(bundle: Path, source: Path | None) -> int:
    start = time.monotonic()
    try:
        count = Rebuild(bundle, source.resolve() if source else bundle / "src").run()
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 3
    print(
        f"{count} files compiled; the programs are up to date, in {time.monotonic() - start:.0f} s"
    )
    return 0
