"""Times replay against prompt scoring, on the same tokens.

    python3 tools/replay_bench.py MODEL [--receipts 16] [--tokens 256] [--rounds 3] [-- FLAGS]

It generates answers once. Then, in turns, it replays their receipts, and has `run` score each
prompt and answer as one prompt. Both are whole commands, less the time that each takes to start,
which is measured on a one-token request. Each figure is the best of its rounds. FLAGS go to every
command.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]
PROMPT_TOKENS = 16


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options = options
        self.folder = folder

    def timed(self, store: str, *words: str | Path) -> tuple[float, str]:
        shared = ["-m", self.options.model, "--store", self.folder / store, *self.options.flags]
        start = time.perf_counter()
        done = subprocess.run(
            [self.options.program, *words, *shared], check=True, stdout=subprocess.PIPE, text=True
        )
        return time.perf_counter() - start, done.stdout

    def run(self, store: str, bodies: list[Json]) -> tuple[float, list[Json]]:
        requests = self.folder / "requests.jsonl"
        requests.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        seconds, output = self.timed(store, "run", "--input", requests)
        return seconds, [json.loads(line) for line in output.split("\n") if line]

    def replay(self, store: str) -> float:
        return self.timed(store, "replay", "--all")[0]


def scoring(tokens: list[int]) -> Json:
    return {"prompt": tokens, "max_tokens": 0, "echo": True, "logprobs": 0}


def measure(bench: Bench) -> None:
    options, draw = bench.options, random.Random(1)
    prompts = [draw.choices(range(10, 400), k=PROMPT_TOKENS) for _ in range(options.receipts)]
    settings = {"max_tokens": options.tokens, "ignore_eos": True, "return_token_ids": True}
    settings |= {"temperature": 1, "seed": 1}
    generating, answers = bench.run("answers", [{"prompt": p, **settings} for p in prompts])
    texts = [p + a["choices"][0]["token_ids"] for p, a in zip(prompts, answers, strict=True)]
    bench.run("least", [{"prompt": [10], "max_tokens": 1}])

    rounds = [
        (
            bench.replay("answers"),
            bench.replay("least"),
            bench.run("scores", [scoring(text) for text in texts])[0],
            bench.run("scores", [scoring([10, 11])])[0],
        )
        for _ in range(options.rounds)
    ]
    replay, replay_start, score, run_start = (min(column) for column in zip(*rounds, strict=True))
    seconds = {
        "generating": generating - run_start,
        "scoring": score - run_start,
        "replay": replay - replay_start,
    }
    for name, spent in seconds.items():
        print(f"{name:<11}{sum(map(len, texts)) / spent:8.0f} tokens/s")
    print(f"replay runs at {seconds['scoring'] / seconds['replay']:.0%} of the speed of scoring")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times replay against prompt scoring.")
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*", help="after --, engine flags for every command")
    parser.add_argument("--program", default=Path(__file__).parent.parent / "build/verbatim")
    parser.add_argument("--receipts", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=256, help="in each answer")
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        measure(Bench(parser.parse_intermixed_args(), Path(folder)))


if __name__ == "__main__":
    main()
