"""Records digests of what transformers' AutoTokenizer makes of the cases in input_cases.py.

    pip install transformers pytest
    python -m tests.text.tokenizer.record_inputs

It also prints the first cases on which the driver answers otherwise.
"""

import json
import tempfile
from pathlib import Path

import tokenizers
import transformers

from tests.text.tokenizer import input_cases as cases
from tests.text.tokenizer.ours import ask


def answer(auto, question):
    texts = [[text] for text in question["input"]]  # alone, an empty second text counts as none
    made = whole = auto(*texts, return_token_type_ids=True, verbose=False)
    if "cut" in question:
        auto.truncation_side = question["cut"]
        made = auto(*texts, return_token_type_ids=True, truncation=True, max_length=question["max"])
    types = made["token_type_ids"][0]
    assert types == sorted(types)
    return [made["input_ids"][0], types.count(0), len(whole["input_ids"][0])]


def record(name, folder):
    folder = cases.folder_of(name, folder)
    auto = transformers.AutoTokenizer.from_pretrained(folder)
    questions = cases.questions_for(name, folder)
    answers = [answer(auto, question) for question in questions]
    rows = zip(questions, answers, ask(folder, questions), strict=True)
    differing = [row for row in rows if row[1] != row[2]]
    print(f"{name}: {len(differing)} of {len(questions)} differ")
    for row in sorted(differing, key=lambda row: len(str(row)))[:3]:
        print(*map(ascii, row), sep="\n  ")
    return cases.digests(answers)


def main():
    recorded = {"recorded_by": "record_inputs.py", "transformers": transformers.__version__}
    recorded["tokenizers"] = tokenizers.__version__
    for name in [*cases.SMALL, *cases.PUBLISHED]:
        with tempfile.TemporaryDirectory() as folder:
            recorded[name] = record(name, Path(folder))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    cases.RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
