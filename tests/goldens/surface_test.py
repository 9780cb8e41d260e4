"""No name that a release has had disappears. Additions are free."""

from tests.goldens.surface import observe
from tests.harness import ROOT

SURFACES = ROOT / "goldens/surface"


def test_every_released_name_is_still_there(verbatim, tiny_model):
    assert (SURFACES / f"{verbatim('--version').ok().stdout.split()[1]}.txt").exists()
    released = {line for path in SURFACES.iterdir() for line in path.read_text().splitlines()}
    assert sorted(released - observe(verbatim, tiny_model)) == []
