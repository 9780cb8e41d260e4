"""What a long conversation takes in the store, where every request repeats all before it."""

import shutil

import pytest

from tests.harness import ROOT

TURNS, TEXT_BYTES = 50, 21_000


def chat():
    """Its requests. The messages are prose that does not repeat, and all of one length."""
    pages = [ROOT / "docs/reference" / name for name in ("auditing.md", "replay.md", "serving.md")]
    prose = " ".join(" ".join(page.read_text().split()) for page in pages)
    each = TEXT_BYTES // (2 * TURNS)
    messages = [
        {"role": ("user", "assistant")[i % 2], "content": prose[i * each : (i + 1) * each]}
        for i in range(2 * TURNS)
    ]
    return [{"messages": messages[: 2 * turn + 1], "max_tokens": 8} for turn in range(TURNS)]


@pytest.mark.full
def test_a_chat_of_fifty_turns_takes_a_third_of_its_first_size(verbatim, tiny_models, real_model):
    """Uncompressed it took 1,974 KB. Only the tokenizer of the real model matters to that."""
    tiny = tiny_models(max_position_embeddings=16384, vocab_size=49152)
    model = shutil.copytree(tiny, verbatim.folder / "model")
    for file in real_model.glob("tokenizer*.json"):
        shutil.copy(file, model)

    def size_after(requests):
        verbatim.answers(model, requests, "--no-model-archive", "--max-batch", 1)
        return sum(path.stat().st_size for path in verbatim.store.glob("audit.db*"))

    before = size_after([{"prompt": "Once", "max_tokens": 1}])  # a page for each table
    assert size_after(chat()) - before <= 1_974_000 // 3
    verbatim("verify").ok()
