"""Any range of a settled model gives the pieces that a whole stream gives, or is refused."""

import hashlib
import json
import re
from itertools import cycle

import pytest

from tests import harness
from tests.engine.model.weights import AWKWARD_FAMILIES, PLAIN, rewrite
from tools import quantised_models, tiny_models
from tools.quantised_models import LAYOUTS, fuse_experts

CHUNK = 64 << 10
ONE_LAYER = {"num_hidden_layers": 1}
WIDE_EXPERTS = {"moe_intermediate_size": 256, "hidden_size": 256, **ONE_LAYER}


@pytest.fixture
def driver(build_dir, tmp_path):
    return harness.Verbatim(tmp_path, build_dir / "tests/engine/model/ranges_driver")


def check_ranges(driver, model, *places):
    got = driver("ranges", model, *places).ok().json()
    for ranges in got["ranges"]:
        assert (ranges["same"], ranges["wrong"], ranges["refusals"]) == (got["tensors"], 0, [])
    digests = {n: hashlib.sha256((model / n).read_bytes()).hexdigest() for n in got["settled"]}
    assert got["settled"] == got["streamed"] == digests
    return got


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_plain_weights(driver, tiny_models, family):
    check_ranges(driver, tiny_models(family))


@pytest.mark.parametrize(
    ("layout", "family"),
    [
        *zip(LAYOUTS, cycle(AWKWARD_FAMILIES)),
        *zip(["fp8-block-odd", "int4-zeros", "gptq-ordered", "awq"], cycle(["qwen3_5"])),
        ("mixed", "qwen3_5_moe"),
        ("mxfp4", "gpt_oss"),
        *((layout, "gemma4") for layout in ["int4-zeros", "awq"]),
    ],
)
def test_codes(driver, tmp_path, layout, family):
    settings = ONE_LAYER if family in AWKWARD_FAMILIES else {}
    check_ranges(driver, quantised_models.write_model(tmp_path / "m", layout, family, **settings))


@pytest.mark.parametrize("layout", ["int4-zeros", "int8-zeros", "nvfp4", "gptq-8"])
def test_tensors_of_many_pieces(driver, tmp_path, layout):
    sizes = {"intermediate_size": 6002, **ONE_LAYER}
    check_ranges(driver, quantised_models.write_model(tmp_path / "m", layout, "phi3", **sizes))


@pytest.mark.parametrize("twin", [None, "float32"])
def test_woven_experts_of_many_pieces(driver, tmp_path, twin):
    sizes = {"intermediate_size": 992 if twin else 6400, "num_local_experts": 2, **ONE_LAYER}
    model = quantised_models.write_model(tmp_path / "m", "mxfp4", "gpt_oss", twin, **sizes)
    check_ranges(driver, model)


def test_a_file_that_is_hashed_on_a_thread_of_its_own(driver, tiny_models):
    model = tiny_models(intermediate_size=9001, **ONE_LAYER)
    assert (model / "model.safetensors").stat().st_size > 6 << 20
    check_ranges(driver, model)


def with_fused_experts(folder, layout):
    model = quantised_models.write_model(folder / "m", layout, "qwen3_moe", **WIDE_EXPERTS)
    return rewrite(model, fuse_experts)


@pytest.mark.parametrize("layout", [PLAIN, "fp8-block", "fp8-tensor", "int4"])
def test_fused_experts_are_read_one_by_one(driver, tmp_path, layout):
    model = with_fused_experts(tmp_path, layout)
    got = check_ranges(driver, model)
    assert got["settled_bytes"] < 1 << 20
    read, size = got["ranges"][0]["bytes_read"], (model / "model.safetensors").stat().st_size
    if not read:
        pytest.skip("this system does not count the bytes that a process reads")
    assert 0.9 * size < read < 1.25 * size


def test_the_budget_hears_of_a_transposed_copy(driver, tmp_path):
    sizes = {"intermediate_size": 4096, **ONE_LAYER}
    in_order, transposed = (
        check_ranges(driver, quantised_models.write_model(tmp_path / name, name, **sizes))
        for name in ("int4", "gptq")
    )
    assert transposed["settled_bytes"] - in_order["settled_bytes"] >= 4096 * 128 // 2


def edges(model):
    """(file, tensor, offset) at each end of each tensor, and about its first chunk's end."""
    for path in model.glob("*.safetensors"):
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        yield path, "the header", start - 1
        for name, entry in json.loads(data[8:start]).items():
            begin, end = entry.get("data_offsets", (0, 0))
            for at in {begin, begin + CHUNK - 1, begin + CHUNK, end - 1}:
                if begin <= at < end:
                    yield path, name, start + at


# These are kept in memory from the first reading, or never used.
NOT_READ_AGAIN = r"the header|.*(g_idx|_shape|global_scale|input_scale|inv_freq)"


@pytest.mark.parametrize("layout", ["plain", "int4-zeros", "nvfp4", "gptq-ordered", "fused"])
def test_a_changed_byte_is_named_or_never_read(driver, tmp_path, layout):
    if layout == "fused":
        model = with_fused_experts(tmp_path, "fp8-block")
    else:
        chosen = PLAIN if layout == "plain" else layout
        model = quantised_models.write_model(tmp_path / "m", chosen, "phi3", **ONE_LAYER)
    places = list(edges(model))
    got = check_ranges(driver, model, *(word for path, _, at in places for word in (path, at)))
    for (path, name, at), found in zip(places, got["changed"], strict=True):
        refusal = f"{path} has changed since its digest was taken, in tensor {name}"
        want = set() if re.fullmatch(NOT_READ_AGAIN, name) else {refusal}
        assert (set(found["refusals"]), found["wrong"]) == (want, 0), (name, at)


@pytest.mark.parametrize(("layout", "family"), [(PLAIN, "qwen3_5_moe"), ("gptq-ordered", "phi3")])
def test_a_loaded_model_sweeps_while_it_is_summarised(driver, tmp_path, layout, family):
    model = quantised_models.write_model(tmp_path / "m", layout, family)
    resident, swept = driver("sweep", model).ok().json_lines()
    assert (resident.pop("sweeps"), swept.pop("sweeps")) == (0, 1)
    assert swept == resident
