"""Where the releases' samples are."""

import shutil

from tests.harness import ROOT

GOLDENS = ROOT / "goldens"


def copy_of(folder, scratch):
    copy = shutil.copytree(folder, scratch / "kept")
    for key in copy.glob("**/*.pem"):
        key.chmod(0o600)  # git does not keep this
    return copy
