"""Records what transformers makes of the folders in folders.py.

pip install torch transformers
python -m tests.engine.model.record_folders
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tests.engine.model import folders


def tokenize(folder: Path) -> folders.Json:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)

    def chat(tools: Any) -> Any:
        rendered = tokenizer.apply_chat_template(
            folders.MESSAGES, tools=tools, add_generation_prompt=True, return_dict=True
        )
        return rendered["input_ids"]

    return {
        "added": [
            [i, token.content, [flag for flag in folders.FLAGS if getattr(token, flag)]]
            for i, token in sorted(tokenizer.added_tokens_decoder.items())
        ],
        "texts": [tokenizer.encode(text) for text in folders.TEXTS],
        "chat": chat(None),
        "chat_with_tools": chat(folders.TOOLS),
    }


def generate(folder: Path, max_tokens: int | None) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    limit = {"max_new_tokens": max_tokens} if max_tokens else {}
    output = model.generate(torch.tensor([folders.PROMPT]), do_sample=False, **limit)
    return output[0, len(folders.PROMPT) :].tolist()


if __name__ == "__main__":
    recorded = {"made_by": "record_folders.py", "transformers": transformers.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in folders.TOKENIZERS.items():
            recorded[f"tokenizer: {name}"] = tokenize(case.write(Path(scratch, "t", name)))
        for name, case in folders.GENERATIONS.items():
            written = case.write(Path(scratch, "g", name))
            recorded[f"answer: {name}"] = generate(written, folders.MAX_TOKENS[name])
    lines = [f'"{key}":{json.dumps(v, separators=(",", ":"))}' for key, v in recorded.items()]
    folders.RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
