"""Times `golden check` against replay, and against generating the same cases one at a time.

    python3 tools/golden_bench.py MODEL [--cases 50] [--tokens 256] [--alone 50] [-- FLAGS]

Each figure is a whole command, less the time that it takes to start, which is measured on a
one-token case. With --alone N, only N of the cases are generated one at a time.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

PROMPT_TOKENS = 16


def write_suite(path: Path, cases: int, tokens: int) -> Path:
    draw = random.Random(1)
    settings = {"max_tokens": tokens, "ignore_eos": True, "temperature": 1, "seed": 1}
    prompts = (draw.choices(range(10, 400), k=PROMPT_TOKENS) for _ in range(cases))
    lines = (json.dumps({"custom_id": i, "prompt": p, **settings}) for i, p in enumerate(prompts))
    path.write_text("\n".join(lines))
    return path


def measure(options: argparse.Namespace, folder: Path) -> None:
    def timed(*words: str | Path) -> float:
        start = time.perf_counter()
        command = [options.program, *words, "-m", options.model, *options.flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    def seconds(name: str, cases: int, alone: int, tokens: int) -> tuple[float, float, float]:
        suite, store = folder / f"{name}.jsonl", folder / name
        run = ["run", "--arithmetic", "portable-1", "--input"]
        timed(*run, write_suite(folder / "requests", cases, tokens), "--store", store)
        promote = [options.program, "golden", "promote", suite, "--all", "--store", store]
        subprocess.run(promote, check=True, stdout=subprocess.DEVNULL)
        few = write_suite(folder / "requests", alone, tokens)
        return (
            timed("golden", "check", suite),
            timed("replay", "--all", "--store", store),
            timed(*run, few, "--store", folder / "alone", "--max-batch", "1"),
        )

    alone = min(options.alone, options.cases)
    starting = seconds("least", 1, 1, 1)
    whole = seconds("all", options.cases, alone, options.tokens)
    check, replay, generate = (a - b for a, b in zip(whole, starting, strict=True))
    generate *= options.cases / alone
    print(f"golden check   {check:7.1f} s\nreplay         {replay:7.1f} s")
    print(f"one at a time  {generate:7.1f} s, from {alone} of {options.cases} cases")
    print(f"check runs at {replay / check:.0%} of replay's speed")
    print(f"and {generate / check:.1f} times as fast as generating one at a time")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a golden check.")
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*", help="after --, engine flags for every command")
    parser.add_argument("--program", default=Path(__file__).parent.parent / "build/verbatim")
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--tokens", type=int, default=256, help="in each answer")
    parser.add_argument("--alone", type=int, default=50, help="cases to generate one at a time")
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_intermixed_args(), Path(folder))


if __name__ == "__main__":
    main()
