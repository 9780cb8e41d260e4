"""Where the program and the library are: with this package if pip installed it, and otherwise
wherever the system finds them."""

import os
import shutil
from importlib import metadata

LIBRARY = "libverbatim.so.1"
PROGRAM = "verbatim"


def _installed(name: str) -> str | None:
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for distribution in metadata.distributions(name="verbatim-engine", path=[site]):
        for file in distribution.files or ():
            if file.name == name and os.path.isfile(file.locate()):
                return os.path.abspath(file.locate())
    return None


def library() -> str:
    return _installed(LIBRARY) or LIBRARY


def program() -> str | None:
    return _installed(PROGRAM) or shutil.which(PROGRAM)
