"""The scripted models whose answers record_scripts.py takes from transformers."""

import importlib.metadata
from pathlib import Path

from tools.tiny_models import CHAT_TEMPLATE

RECORDED = Path(__file__).with_name("scripts.json")
TEMPLATES = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
MISTRAL = "data/model-configs/Mistral-7B-Instruct-v0.2"
HELLO = 22557  # Mistral's token for " Hello"

LLAMA = (TEMPLATES / "llama3_1.jinja").read_text()
TAGS = ["<think>", "</think>"]
PORT = {"type": "object", "properties": {"port": {"enum": ["Cork", "Brest"]}}, "required": ["port"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": PORT}}]
ASK = [{"role": "user", "content": "When is high tide?"}]
ARGUMENTS = '{"port": "Cork"}'
OPENING = CHAT_TEMPLATE.replace("assistant\\n", "assistant\\n<think>\\n")

SCRIPTS = {
    "llama's JSON answer": {"script": ['{"to', 'tal": 3}'], "template": LLAMA},
    "llama's record with a name": {"script": ['{"name": "tide", "age": 3}'], "template": LLAMA},
    "llama's call": {
        "script": ['{"name":"tide","parameters":', ARGUMENTS + "}"],
        "template": LLAMA,
    },
    "a special python tag": {
        "script": ["<|python_tag|>", f'{{"name": "tide", "parameters": {ARGUMENTS}}}'],
        "template": LLAMA,
        "special": ["<|python_tag|>"],
    },
    "special call markers": {
        "script": [
            "<tool_call>",
            f'\n{{"name": "tide", "arguments": {ARGUMENTS}}}\n',
            "</tool_call>",
        ],
        "special": ["<tool_call>", "</tool_call>"],
    },
    "tags that the template opens": {
        "script": ["Two and two.\n</think>\n\n", '{"n": 4}'],
        "template": OPENING,
        "without": TAGS,
    },
    "tags that the model opens": {
        "script": ["<thi", "nk>\nTwo and two.\n</th", 'ink>\n\n{"n', '": 4}'],
        "without": TAGS,
    },
}
