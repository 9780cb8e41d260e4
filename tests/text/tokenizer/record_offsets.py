"""Records where the `tokenizers` library says that each token begins.

    pip install 'tokenizers<1'
    python -m tests.text.tokenizer.record_offsets

Version 1 of the library reports no offsets, so the tests cannot ask it themselves.
"""

import gzip
import json
import random

import tokenizers

from tests.text.tokenizer.offset_cases import RECORDED, SHARED, VARIANTS
from tests.text.tokenizer.oracle import nasty_text

CONFIGS = RECORDED.parents[4] / "shared/data/model-configs"
TEXTS = ["Cafe\u0301 cre\u0300me is open now", "e\u0301\u0323z \u0958z \u1100\u1161\u11a8z 😀"]
RANDOM_TEXTS = 40


def main():
    lines = []
    for name, (base, changes) in VARIANTS.items():
        packed = (CONFIGS / SHARED[base] / "tokenizer.json.gz").read_bytes()
        file = json.loads(gzip.decompress(packed)) | changes
        library = tokenizers.Tokenizer.from_str(json.dumps(file))
        rng = random.Random(name)
        added = [token["content"] for token in file["added_tokens"]]
        for text in TEXTS + [nasty_text(rng, added)[:40] for _ in range(RANDOM_TEXTS)]:
            starts = [start for start, _ in library.encode(text).offsets]
            lines.append({"variant": name, "text": text, "offsets": starts})
    origin = {"recorded_by": "record_offsets.py", "tokenizers": tokenizers.__version__}
    RECORDED.write_text(
        "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in [origin, *lines])
    )


if __name__ == "__main__":
    main()
