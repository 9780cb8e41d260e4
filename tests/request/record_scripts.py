"""Records what transformers makes the scripted models say.

pip install torch transformers; pip install --no-deps trl
python -m tests.request.record_scripts
"""

import json
import tempfile
from pathlib import Path

import transformers

from tests.request import odd_models, scripts


def answer(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(
        scripts.ASK, tools=scripts.TOOLS, add_generation_prompt=True, return_tensors="pt"
    )
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=20)[0].tolist()
    start = prompt["input_ids"].shape[1]
    return {"tokens": ids[start:], "text": tokenizer.decode(ids[start:])}


def main():
    recorded = {"recorded_by": "record_scripts.py", "transformers": transformers.__version__}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, recipe) in enumerate(scripts.SCRIPTS.items()):
            recorded[name] = answer(odd_models.scripted(Path(scratch, str(number)), **recipe))
        configs = scripts.RECORDED.parents[3] / "shared" / scripts.MISTRAL
        mistral = odd_models.with_mistral_tokenizer(Path(scratch, "mistral"), configs)
        tokenizer = transformers.AutoTokenizer.from_pretrained(mistral)
        recorded["hello twice"] = tokenizer.decode([scripts.HELLO] * 2)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items())
    scripts.RECORDED.write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
