"""Adapters at each limit run, and those past it are refused by name."""

import json

from tests.harness import SOAKING
from tests.limits.harness import LIMIT
from tools.tiny_models.adapters import write_adapter


def test_a_rank_has_a_limit(verbatim, tiny_model, tmp_path):
    most = LIMIT["MAX_RANK"]
    verbatim(
        "run", "-m", write_adapter(tmp_path / "a", tiny_model, r=most), "--max-tokens=1", "Hi"
    ).ok()
    verbatim("pull", write_adapter(tmp_path / "a", tiny_model, r=most + 1)).fails(2, most)


def test_patterns_have_a_limit(verbatim, tiny_model, tmp_path):
    most = LIMIT["PEFT_MAX_PATTERNS"]
    patterns = {f"m{i}": 1 for i in range(most + 1)}
    verbatim("pull", write_adapter(tmp_path / "a", tiny_model, alpha_pattern=patterns)).fails(
        2, most
    )


def test_a_tokenizer_cannot_be_another_bases(verbatim, tiny_model, tmp_path):
    folder = write_adapter(tmp_path / "a", tiny_model)
    file = json.loads((tiny_model / "tokenizer.json").read_text(encoding="utf-8"))
    added = {token["content"] for token in file["added_tokens"]}
    vocab = file["model"]["vocab"]
    words = [word for word in vocab if word not in added]
    vocab |= {word: vocab[other] for word, other in zip(words, reversed(words), strict=True)}
    (folder / "tokenizer.json").write_text(json.dumps(file))
    verbatim("run", "-m", folder, "Hi").fails(2, LIMIT["ADAPTER_MAX_RESPELLINGS"], "another base")


def test_a_server_takes_so_many_adapters(verbatim, tiny_model, tmp_path):
    most = LIMIT["SERVICE_MAX_ADAPTERS"]
    small = {"r": 1, "target_modules": ["q_proj"]}
    flags = [
        f"--lora-modules=n{i}={write_adapter(tmp_path / str(i), tiny_model, i, **small)}"
        for i in range(most + 1)
    ]
    verbatim("run", "-m", tiny_model, *flags, "Hi").fails(2, most)
    if SOAKING:
        [answer] = verbatim.answers(tiny_model, [{"prompt": "a", "model": "n200"}], *flags[:most])
        assert answer["model"] == "n200"
