import functools
import gzip
import json

import pytest

from tests.text.tokenizer.offset_cases import SHARED

FEW_MERGES = 20_000


@functools.cache
def text_of(packed, small):
    text = gzip.decompress(packed.read_bytes())
    if not small:
        return text
    file = json.loads(text)
    model, size = file["model"], 256 + FEW_MERGES
    model["merges"] = model["merges"][:FEW_MERGES]
    model["vocab"] = {token: id for token, id in model["vocab"].items() if id < size}
    for id, token in enumerate(file["added_tokens"], size):
        token["id"] = id
    return json.dumps(file)


@pytest.fixture
def published(request, shared):
    """`published("qwen3")` is that tokenizer.json, parsed; also "mistral" and "smollm2".

    "qwen3-small" has only the first merges, and so loads several times as fast.
    """

    def read(name):
        if name == "smollm2":
            folder = request.getfixturevalue("real_model")
            return json.loads((folder / "tokenizer.json").read_bytes())
        whole = name.removesuffix("-small")
        packed = shared(f"data/model-configs/{SHARED[whole]}/tokenizer.json.gz")
        return json.loads(text_of(packed, name != whole))

    return read
