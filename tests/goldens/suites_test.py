"""This build gives the recorded bits for every suite in goldens/, under every profile."""

import pytest

from tests.goldens.kept import GOLDENS
from tests.goldens.models import GENERATING, POOLING, PROFILES
from tools.tiny_models.adapters import write_portable_pair

TINY = [(suite, name, each) for suite, name, profiles in GENERATING + POOLING for each in profiles]


def check(verbatim, suite, name, profile, model):
    cases = GOLDENS / f"{suite}.jsonl"
    golden = GOLDENS / "expected" / f"{suite}.{name}.{profile}.golden.jsonl"
    flags = ["--golden", golden, "--policies", GOLDENS / "policies.json", "--device", "cpu"]
    report = verbatim("golden", "check", cases, "-m", model, *flags, "--json").ok().json()
    assert report["arithmetic"] == profile
    assert report["passed"] >= cases.read_text().count("\n")


@pytest.mark.parametrize("suite, family, profile", TINY)
def test_a_tiny_model_gives_its_recorded_bits(verbatim, tiny_models, suite, family, profile):
    check(verbatim, suite, family, profile, tiny_models(family))


@pytest.mark.parametrize(
    "profile", [PROFILES[0], *(pytest.param(each, marks=pytest.mark.full) for each in PROFILES[1:])]
)
def test_the_real_model_gives_its_recorded_bits(verbatim, real_model, profile):
    check(verbatim, "real", "smollm2", profile, real_model)


@pytest.mark.parametrize("profile", PROFILES)
def test_an_adapter_gives_its_recorded_bits(verbatim, tiny_model, tmp_path, profile):
    check(verbatim, "families", "lora", profile, write_portable_pair(tmp_path / "lora", tiny_model))


def test_no_golden_file_goes_unchecked():
    assert len(list((GOLDENS / "expected").iterdir())) == len(TINY) + 2 * len(PROFILES)
