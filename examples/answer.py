"""Streams one answer, then replays its receipt. It needs `pip install .` in the checkout.

python3 answer.py MODEL PROMPT
"""

import sys

import verbatim_engine


def main(name, prompt):
    with verbatim_engine.Model(name) as model:
        for chunk in model.stream(prompt, max_tokens=64):
            print(chunk.text, end="", flush=True)
    report = verbatim_engine.replay(chunk.id)
    print(f"\nreceipt {chunk.id} {report['results'][0]['result']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
