import gzip
import json

import pytest

from tests.text.tokenizer.offset_cases import SHARED


@pytest.fixture
def published(request, shared):
    """`published("qwen3")` is that tokenizer.json, parsed; also "mistral" and "smollm2"."""

    def read(name):
        if name == "smollm2":
            folder = request.getfixturevalue("real_model")
            return json.loads((folder / "tokenizer.json").read_bytes())
        packed = shared(f"data/model-configs/{SHARED[name]}/tokenizer.json.gz")
        return json.loads(gzip.decompress(packed.read_bytes()))

    return read
