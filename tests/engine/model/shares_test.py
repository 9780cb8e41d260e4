"""A model's files, split among devices, give the fingerprints of one device."""

import json

import pytest

from tests.engine.model.weights import PORTABLE, SPARSE_AND_RECURRENT, fingerprint
from tests.harness import SOAKING
from tools import quantised_models
from tools.quantised_models import LAYOUTS
from tools.tiny_models import FAMILIES, POOLED

TEXT = "On day 1 the people of the place took 1 more. " * (6 if SOAKING else 1)
GENERATE = {"prompt": TEXT, "temperature": 1, "seed": 5, "max_tokens": 4}
POOL = {False: {"input": [TEXT, "a"]}, True: {"query": "a day", "documents": [TEXT, "a"]}}
BODIES = dict.fromkeys(FAMILIES, GENERATE) | {
    name: POOL[bool(model.scores)] for name, model in POOLED.items() if model.scores or model.files
}


def run(verbatim, model, body, count):
    """The answer's signed parts, and the counters."""
    stats = verbatim.folder / "stats.json"
    flags = ["--device", ",".join(["cpu"] * count), "--kv-tokens", 512, "--stats", stats]
    [answer] = verbatim.answers(model, [body], *flags, "--threads", 1)
    counters = json.loads(stats.read_text())
    assert len(counters["devices"]) == count and (counters["gathers"] > 0) == (count > 1)
    return [answer.get(member) for member in ("choices", "data", "results")], counters


def most_devices(verbatim, model):
    refusal = verbatim("run", "-m", model, "--device", "cpu", "--tensor-parallel-size", 8, "a")
    return int(refusal.stderr.split()[-1]) if "cannot be split" in refusal.stderr else 8


@pytest.mark.parametrize("family", BODIES)
def test_every_family(verbatim, tiny_models, family):
    model = tiny_models(family)
    most = most_devices(verbatim, model)
    want, _ = run(verbatim, model, BODIES[family], 1)
    assert any(want) and most > 1
    counts = range(2, most + 1)
    for count in counts if SOAKING else [counts[len(family) % len(counts)]]:
        assert run(verbatim, model, BODIES[family], count)[0] == want


def quantised_cases():
    if SOAKING:
        return [(layout, f, PORTABLE) for layout in LAYOUTS for f in ("phi3", "qwen3_5_moe")]
    return [("gptq-ordered", "phi3", PORTABLE), *SPARSE_AND_RECURRENT[1:3]]


@pytest.mark.parametrize(("layout", "family", "profile"), quantised_cases())
def test_quantised_files(verbatim, tmp_path, layout, family, profile):
    model = quantised_models.write_model(tmp_path / "model", layout, family, None)
    most = min(most_devices(verbatim, model), 3)
    one, several = (
        fingerprint(verbatim, model, profile, "--device", "cpu", "--tensor-parallel-size", count)
        for count in (1, most)
    )
    assert one == several and most > 1


def test_a_receipt_from_four_shares_replays_on_one(verbatim, tiny_models):
    model = tiny_models(num_attention_heads=4, num_key_value_heads=2)
    _, counters = run(verbatim, model, GENERATE, 4)
    assert all(own["weight_bytes"] and own["state_bytes"] for own in counters["devices"])
    for device in ("cpu", "cpu,cpu,cpu"):
        report = verbatim("replay", "--all", "--device", device, "--json").ok().json()
        assert (report["matched"], report["skipped"]) == (1, 0)
