"""No name that a release has had disappears. Additions are free."""

import pytest

from tests.goldens.kept import GOLDENS
from tests.goldens.surface import observe, selftest

SURFACES = GOLDENS / "surface"
RELEASED = {line for path in SURFACES.iterdir() for line in path.read_text().splitlines()}
OF_SELFTEST = {line for line in RELEASED if line.startswith(("json selftest", "status selftest"))}


def test_every_released_name_is_still_there(verbatim, tiny_model):
    assert (SURFACES / f"{verbatim('--version').ok().stdout.split()[1]}.txt").exists()
    assert sorted(RELEASED - OF_SELFTEST - observe(verbatim, tiny_model)) == []


@pytest.mark.full
def test_so_is_every_name_in_the_self_tests_report(verbatim):
    assert OF_SELFTEST and sorted(OF_SELFTEST - selftest(verbatim)) == []
