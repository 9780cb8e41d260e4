"""The table of docs/reference/limits.md, and the program under the cap that the page promises."""

import json
import os
import re
import resource

import pytest

from tests.harness import ROOT, SOAKING, Verbatim

MEMORY_CAP = 2_000_000_000
CPU_SECONDS = 60  # load does not move it; SIGXCPU fails the test as any crash does
UNITS = {None: 1, "bytes": 1, "s": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
QUESTION = {"messages": [{"role": "user", "content": "Un café?"}], "max_tokens": 4, "seed": 1}


def read_table():
    """From each constant to its value, which is in bytes if it is a size."""
    page = (ROOT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\|.*?\|.*?\| (.+?) \|.*\| `([A-Z_]+|\.\w+)` \|$", page, re.MULTILINE)
    values = {name: re.fullmatch(r"([\d,]+)(?: (\w+))?", value).groups() for value, name in rows}
    return {name: int(n.replace(",", "")) * UNITS[unit] for name, (n, unit) in values.items()}


LIMIT = read_table()
SLOW = pytest.mark.skipif(not SOAKING, reason="tools/soak runs it")


def cases(table, slow=(), full=()):
    """Runs a test for each name in the table. A name is a constant, and perhaps a remark."""
    assert {*slow, *full} <= set(table)
    marks = dict.fromkeys(slow, SLOW) | dict.fromkeys(full, pytest.mark.full)
    names = [pytest.param(name, marks=marks.get(name, ())) for name in table]
    return pytest.mark.parametrize("name", names)


def limit_of(name):
    return LIMIT[name.split()[0]]


class Capped(Verbatim):
    """Address space is the harshest thing to cap, since it counts what is only reserved. So
    sanitized builds cannot run these tests."""

    kind = resource.RLIMIT_AS
    cpu_seconds = CPU_SECONDS

    def cap(self):
        resource.setrlimit(self.kind, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (self.cpu_seconds, self.cpu_seconds))

    def start(self, *args, **options):
        return super().start(*args, preexec_fn=self.cap, **options)


def sparse(path, size=10 << 30):
    """Lengthens a file with zeros that take no disk."""
    path.touch()
    os.truncate(path, size)
    return path


def bomb(tree_bytes):
    """The shortest JSON whose parsed size passes this."""
    return "[" + "{}," * (tree_bytes // 296) + "{}]"


def nested(depth):
    return json.loads("[" * depth + "]" * depth)
