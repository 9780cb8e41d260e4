"""Verbatim's tokenizer, through driver.c."""

import json
import subprocess

from tests import harness

DRIVER = harness.BUILD_DIR / "tests/text/tokenizer/driver"


def saved(file, folder):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(file))
    return path


def ask(path, questions, *markers):
    lines = "".join(json.dumps(question) + "\n" for question in questions)
    result = subprocess.run([DRIVER, path, *markers], input=lines.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]
