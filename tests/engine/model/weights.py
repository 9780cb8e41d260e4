"""What the tests of stored weights share: cases, edits to tensors, and a model's fingerprint."""

import re

from tools.quantised_models import Layout, Stored, read_safetensors, write_safetensors

PLAIN = Layout([None], {})
PORTABLE = "portable-1"
BODY = {"prompt": "Hello, the people of the water", "temperature": 0, "max_tokens": 2}

# Between them: fused tensors, biases, shards, a head of its own, f16 and f32, and sides that no
# group, block or word divides.
AWKWARD_FAMILIES = ["phi3", "llama_biased", "llama2"]

# As they are published. The last mixes formats among one block's experts.
SPARSE_AND_RECURRENT = [
    ("fp8-block", "qwen3_5", "hopper-1"),
    ("fp8-block", "qwen3_5_moe", PORTABLE),
    ("modelopt-nvfp4", "qwen3_5_moe", "hopper-1"),
    ("int4", "qwen3_5", PORTABLE),
    ("gptq-ordered", "qwen3_moe", PORTABLE),
    ("awq", "mixtral", "ampere-1"),
    ("mixed", "qwen3_5_moe", PORTABLE),
]


def fingerprint(program, model, profile, *flags):
    [answer] = program.answers(model, [BODY], "--arithmetic", profile, "--kv-tokens", 256, *flags)
    return answer["choices"][0]["fingerprint"]


def rewrite(folder, edit):
    """Leaves one file, with the tensors that `edit` makes of the folder's."""
    named = {}
    for path in folder.glob("*.safetensors"):
        named |= read_safetensors(path)
        path.unlink()
    write_safetensors(folder / "model.safetensors", edit(named))
    return folder


def renamed(*pairs):
    def rename(name):
        for old, new in pairs:
            name = name.replace(old, new)
        return name

    return lambda named: {rename(name): tensor for name, tensor in named.items()}


def without(pattern):
    return lambda named: {name: t for name, t in named.items() if not re.fullmatch(pattern, name)}


def reshaped(name, how):
    return lambda named: named | {name: Stored(named[name].type, how(named[name].array))}


def transposed(array):
    return array.swapaxes(1, 2)
