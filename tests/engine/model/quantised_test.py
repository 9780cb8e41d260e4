"""Quantised folders: what is refused, from the config or with a tensor's name, and what their
receipts list. twins_test.py shows that the rest are read rightly."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from tests.engine.model.folders import CONFIG, change
from tests.service.hub.mock_hub import NAME
from tools import quantised_models
from tools.quantised_models import LAYOUTS, Stored, read_safetensors, stored, write_safetensors

MODELOPT, WEIGHTS = "hf_quant_config.json", "model.safetensors"
UP = "model.layers.0.mlp.up_proj"  # [320, 128]
BODY = {"prompt": "Hello, the people", "temperature": 0, "max_tokens": 2}


@pytest.fixture
def write(tmp_path):
    return lambda layout, name="model", **options: quantised_models.write_model(
        tmp_path / name, layout, num_hidden_layers=1, **options
    )


def edit_tensors(folder, edit):
    tensors = read_safetensors(folder / WEIGHTS)
    edit(tensors)
    write_safetensors(folder / WEIGHTS, tensors)


def fingerprint(verbatim, model):
    return verbatim.answers(model, [BODY])[0]["choices"][0]["fingerprint"]


def like(layout, **members):
    return LAYOUTS[layout].config["quantization_config"] | members


def weights_like(layout, **members):
    group = like(layout)["config_groups"]["group_0"]
    return like(layout, config_groups={"group_0": group | {"weights": group["weights"] | members}})


REFUSED = [
    ({"quant_method": "bitsandbytes"}, '"bitsandbytes" is not supported'),
    ({"load_in_4bit": True}, '"bitsandbytes" is not supported'),
    ({"quant_method": "quark"}, '"quark" is not supported'),
    ({"bits": 4}, "quant_method is missing"),
    (like("fp8-block", fmt="e5m2"), 'fmt "e5m2"'),
    (like("fp8-block", weight_block_size=[128, 0]), "weight_block_size must be"),
    (like("int4", transform_config={"config_groups": {"R1": {}}}), "transform_config is not"),
    (like("int4", sparsity_config={"format": "sparse-24-bitmask"}), '"sparse-24-bitmask"'),
    (like("int4", config_groups={"W4A16": ["Linear"]}), "W4A16 must be an object"),
    (like("int4", format="marlin-24", config_groups={"g": {"weights": {}}}), '"marlin-24"'),
    (like("int4", format="dense", config_groups={"g": {"weights": {}}}), 'format "dense"'),
    (weights_like("int4", num_bits=3), "group_0: num_bits of 3"),
    (weights_like("int4", strategy="attn_head"), '"attn_head"'),
    (weights_like("int4", group_size=0), "group_size must be"),
    (weights_like("int4", dynamic=True), "dynamic is not supported"),
    (weights_like("fp8-channel", symmetric=False), "symmetric must be true"),
    (like("gptq", bits=3), "bits of 3"),
    (like("gptq", dynamic={"+:.*up_proj": {"bits": 2}}), "up_proj: bits of 2"),
    (like("gptq", checkpoint_format="marlin"), 'checkpoint_format "marlin"'),
    (like("gptq", format="bitblas"), 'format "bitblas"'),
    (like("gptq", is_marlin_format=True), "is_marlin_format is not"),
    (like("gptq", pack_dtype="int16"), 'pack_dtype "int16"'),
    (like("gptq", adapter={"name": "lora"}), "adapter is not"),
    (like("awq", version="GEMV"), 'version "GEMV"'),
    (like("awq", backend="llm-awq"), '"llm-awq"'),
    (like("awq", bits=8), "bits of 8"),
    (like("auto-round", packing_format=None), "packing_format is missing"),
    (like("auto-round", packing_format="auto_round:fake"), '"auto_round:fake"'),
    (like("auto-round", data_type="mx_int"), '"mx_int"'),
    (like("auto-round", extra_config={"lm_head": {"bits": 2}}), "lm_head: bits of 2"),
    (like("auto-round", rotation_config={"block_size": 32}), "rotation_config is not"),
    (like("modelopt-nvfp4", quant_algo="NVFP4_AWQ"), '"NVFP4_AWQ"'),
    (like("modelopt-nvfp4", group_size=32), "group_size of 32"),
    (
        like(
            "modelopt-nvfp4",
            quant_algo="MIXED_PRECISION",
            quantized_layers={"lm_head": {"quant_algo": "W4A16_AWQ"}},
        ),
        'lm_head: quant_algo "W4A16_AWQ"',
    ),
    (like("gptq", dynamic={f"{n}": {"group_size": n} for n in range(1, 66)}), "than 64 schemes"),
]


@pytest.mark.parametrize(("settings", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_what_the_rule_cannot_express_is_named_from_the_config(verbatim, tmp_path, settings, words):
    config = {"model_type": "llama", "quantization_config": settings}
    (tmp_path / CONFIG).write_text(json.dumps(config))
    verbatim("run", "-m", tmp_path, "Hi").fails(2, tmp_path / CONFIG, "quantization_config", words)


@pytest.mark.parametrize(
    ("layout", "file", "members", "words"),
    [
        ("gptq", CONFIG, {"quantization_config": like("gptq", bits=2)}, "bits of 2"),
        ("int4", CONFIG, {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("modelopt-fp8", MODELOPT, {"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ"),
    ],
)
def test_on_the_hub_it_is_refused_before_the_weights_come(
    verbatim, hub, write, layout, file, members, words
):
    folder = write(layout)
    change(folder / file, members)
    hub.publish(folder)
    for command in [("pull", NAME), ("run", "-m", NAME, "Hi"), ("run", "-m", folder, "Hi")]:
        verbatim(*command).fails(2, file, words)
    assert not hub.downloads(".safetensors")


def test_settings_in_a_file_apart_are_named_before_the_weights_come(verbatim, hub, write):
    folder = write("gptq")
    config = json.loads((folder / CONFIG).read_text())
    (folder / "quantize_config.json").write_text(json.dumps(config.pop("quantization_config")))
    (folder / CONFIG).write_text(json.dumps(config))
    hub.publish(folder)
    verbatim("pull", NAME).fails(2, "quantization_config is missing", "quantize_config.json")
    assert not hub.downloads(".safetensors")


def test_modelopts_own_file_decides_nothing_so_it_is_not_in_the_digest(verbatim, hub, write):
    folder = write("modelopt-fp8")
    hub.publish(folder)
    pulled = verbatim("pull", "--json", NAME).ok().stdout
    assert WEIGHTS in pulled and MODELOPT not in pulled
    (folder / MODELOPT).unlink()
    assert fingerprint(verbatim, NAME) == fingerprint(verbatim, folder)


def test_the_published_configs_pass(verbatim, tiny_model, tmp_path, shared):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    names = ["DeepSeek-V3", "Devstral-Small-2-24B-Instruct", "Qwen3.6-27B-NVFP4"]
    for name in [*names, "Gemma-4-31B-IT-NVFP4"]:
        config = json.loads(shared(f"data/model-configs/{name}/{CONFIG}").read_text())
        change(folder / CONFIG, {"quantization_config": config["quantization_config"]})
        verbatim("pull", folder).ok()
    for name in ["Llama-3.1-70B-Instruct-FP8", "Qwen3.6-27B-NVFP4"]:
        shutil.copyfile(shared(f"data/model-configs/{name}/{MODELOPT}"), folder / MODELOPT)
        verbatim("pull", folder).ok()


def put(ending, tensor):
    return lambda tensors: tensors.update({f"{UP}.{ending}": tensor})


def drop(ending):
    return lambda tensors: tensors.pop(f"{UP}.{ending}")


def last(ending, value):
    return lambda tensors: tensors[f"{UP}.{ending}"].array.reshape(-1).put(-1, value)


def reshaped(ending, how):
    def edit(tensors):
        type_name, array = tensors[f"{UP}.{ending}"]
        tensors[f"{UP}.{ending}"] = Stored(type_name, how(array))

    return edit


def retyped(ending, type_name):
    def edit(tensors):
        tensors[f"{UP}.{ending}"] = Stored(type_name, tensors[f"{UP}.{ending}"].array)

    return edit


def short(ending):
    return reshaped(ending, lambda array: array[:-1])


ONE = stored("F32", [1])
# The layout, the damage, and what the message says after the module's name.
BAD = [
    ("fp8-block", last("weight", 0x7F), "weight holds a NaN"),
    ("fp8-tensor", last("weight", 0xFF), "weight holds a NaN"),
    ("fp8-block", retyped("weight", "F8_E5M2"), "weight has the type F8_E5M2"),
    ("fp8-block", retyped("weight", "I8"), "weight has the type I8"),
    ("fp8-block", short("weight"), "weight has the shape [319, 128], but"),
    ("fp8-block", reshaped("weight", np.uint16), "weight has 81920 bytes"),
    ("fp8-block", drop("weight_scale_inv"), "weight_scale is missing"),
    ("fp8-block", short("weight_scale_inv"), "weight_scale_inv has the shape [2, 1], but"),
    ("fp8-block", last("weight_scale_inv", 0xFFC0), "weight_scale_inv gives a scale of nan"),
    ("fp8-block", retyped("weight_scale_inv", "I16"), "weight_scale_inv has the type I16"),
    ("fp8-block", retyped("weight_scale_inv", "U8"), "weight_scale_inv has 6 bytes"),
    ("fp8-block", put("weight_scale", stored("F32", [[1]] * 3)), "weight_scale_inv is not"),
    ("fp8-tensor", last("weight_scale", -(2.0**101)), "weight_scale gives a scale of 2.5"),
    (
        "fp8-channel",
        put("weight_zero_point", stored("F8_E4M3", [[8]] * 320)),
        "weight_zero_point is",
    ),
    ("mxfp4", last("weight_scale", 255), "weight_scale gives a scale of nan"),
    ("mxfp4", last("weight_scale", 228), "weight_scale gives a scale of 2.5"),
    ("mxfp4", put("weight_global_scale", ONE), "weight_global_scale is not supported"),
    ("nvfp4", last("weight_scale", 0xFF), "weight_scale gives a scale of nan"),
    ("nvfp4", retyped("weight_scale", "U8"), "weight_scale has the type U8"),
    ("nvfp4", last("weight_global_scale", 0), "weight_global_scale is 0"),
    ("nvfp4", last("weight_global_scale", np.inf), "weight_global_scale is inf"),
    ("nvfp4", last("weight_global_scale", 2.0**-95), "weight_scale gives a scale of"),
    ("nvfp4", put("weight_global_scale", stored("F32", [1, 1])), "weight_global_scale has the"),
    ("nvfp4", drop("weight_global_scale"), "weight_global_scale is missing"),
    ("modelopt-nvfp4", last("weight_scale_2", np.nan), "weight_scale_2 is nan"),
    ("modelopt-nvfp4", put("pre_quant_scale", ONE), "pre_quant_scale is not supported"),
    ("int4", last("weight_shape", 127), "weight_shape says [320, 127]"),
    ("int4", reshaped("weight_scale", np.transpose), "weight_scale has the shape [4, 320]"),
    ("int4", put("R1_weight_input.weight", ONE), "R1_weight_input.weight is not supported"),
    ("int4", put("bitmask", ONE), "bitmask is not supported"),
    ("int4-zeros", drop("weight_zero_point"), "weight_zero_point is missing"),
    ("int4-zeros", short("weight_zero_point"), "weight_zero_point has the shape [39, 4]"),
    ("int4-block-zeros", last("weight_zero_point", 8), "weight_zero_point holds 8"),
    ("int8-zeros", retyped("weight_zero_point", "U8"), "weight_zero_point has the type U8"),
    ("int4-ordered", drop("weight_g_idx"), "weight_g_idx is missing"),
    ("int4-ordered", last("weight_g_idx", -1), "weight_g_idx gives input 127 the group -1"),
    ("gptq", last("g_idx", 4), "g_idx gives input 127 the group 4"),
    ("gptq", short("g_idx"), "g_idx has the shape [127]"),
    ("gptq", retyped("g_idx", "F32"), "g_idx has the type F32"),
    ("gptq", last("scales", np.inf), "scales gives a scale of inf"),
    ("gptq", drop("qzeros"), "qzeros is missing"),
    ("gptq-ordered", drop("g_idx"), "g_idx is missing"),
    ("awq", reshaped("qweight", np.transpose), "qweight has the shape [40, 128]"),
    ("awq", short("qzeros"), "qzeros has the shape [1, 40]"),
    ("awq", put("g_idx", stored("I32", [0] * 128)), "g_idx is not supported"),
]


@pytest.mark.parametrize(("layout", "edit", "words"), BAD, ids=[f"{a} {c}" for a, _, c in BAD])
def test_a_bad_tensor_is_named(verbatim, write, layout, edit, words):
    folder = write(layout)
    edit_tensors(folder, edit)
    result = verbatim("run", "-m", folder, "Hi").fails(2, folder / WEIGHTS, f"tensor {UP}.{words}")
    assert not result.stdout


def test_scales_that_two_schemes_read_differently_are_named(verbatim, write):
    folder = write("gptq")
    change(
        folder / CONFIG, {"quantization_config": like("gptq", dynamic={"x": {"group_size": 33}})}
    )
    verbatim("pull", folder).fails(2, "scales fits two schemes")


@pytest.mark.parametrize("ending", ["weight_scale", "scales", "pre_quant_scale"])
def test_weights_with_a_scale_beside_them_are_not_read_as_plain(verbatim, write, ending):
    folder = write("int8", twin="bfloat16")
    edit_tensors(folder, put(ending, ONE))
    verbatim("run", "-m", folder, "Hi").fails(2, f"{UP}.{ending} is not supported beside BF16")


@pytest.mark.parametrize(
    ("layout", "edit"),
    [
        ("fp8-channel", put("weight_zero_point", stored("F8_E4M3", [[0x80]] * 320))),
        ("int8", put("weight_zero_point", stored("I8", [[0]] * 320))),
        ("int4", drop("weight_shape")),
        ("int4", put("weight_g_idx", stored("I32", np.arange(128) // 32))),
        ("gptq", drop("g_idx")),
        ("nvfp4", put("input_global_scale", stored("F32", [np.nan]))),
    ],
)
def test_a_companion_that_says_nothing_changes_nothing(verbatim, write, layout, edit):
    folder = write(layout)
    want = fingerprint(verbatim, folder)
    edit_tensors(folder, edit)
    assert fingerprint(verbatim, folder) == want


def test_the_order_of_the_tensors_changes_nothing(verbatim, write):
    folder = write("gptq-ordered")
    want = fingerprint(verbatim, folder)
    write_safetensors(folder / WEIGHTS, dict(reversed(read_safetensors(folder / WEIGHTS).items())))
    assert fingerprint(verbatim, folder) == want


@pytest.mark.parametrize("layout", ["gptq-ordered", "modelopt-fp8"])
def test_a_receipt_names_the_files_and_replays(verbatim, write, layout):
    folder = write(layout)
    [answer] = verbatim.answers(folder, [BODY])
    names = sorted(path.name for path in folder.iterdir() if path.name != MODELOPT)
    sums = [f"{hashlib.sha256((folder / n).read_bytes()).hexdigest()}  {n}\n" for n in names]
    digest = hashlib.sha256("".join(sums).encode()).hexdigest()
    assert answer["audit"]["model_digest"] == f"sha256:{digest}"
    for flags in [(), ("--isa", "reference")]:
        assert verbatim("replay", "--all", "--json", *flags).ok().json()["matched"] == 1


def test_a_replay_calls_a_damaged_scale_another_model(verbatim, write):
    folder = write("gptq")
    verbatim.answers(folder, [BODY])
    edit_tensors(folder, last("scales", np.nan))
    result = verbatim("replay", "--all", "-m", folder).fails(3)
    assert "wrong model" in result.stdout + result.stderr
