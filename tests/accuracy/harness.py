"""Errors against what tools/record-references recorded from transformers in float32."""

import json
from pathlib import Path

PORTABLE = "portable-1"


def load_reference(name):
    return json.loads((Path(__file__).parent / "references" / f"{name}.json").read_text())


def completion(prompt, max_tokens, **settings):
    plain = {"temperature": 0, "logprobs": 0, "ignore_eos": True, "return_token_ids": True}
    return {"prompt": prompt, "max_tokens": max_tokens, **plain, **settings}


def prompt_errors(reference, n, response):
    found = response["choices"][0]["logprobs"]["token_logprobs"][1:n]
    return [abs(a - b) for a, b in zip(found, reference["logprobs"][: n - 1], strict=True)]


def greedy_errors(case, response, least_margin):
    """The errors of the tokens that agree. The first that does not must have been a near tie."""
    choice = response["choices"][0]
    errors = []
    for i, token in enumerate(choice["token_ids"]):
        if token != case["tokens"][i]:
            assert case["margins"][i] < least_margin, f"token {i}: {token}, not {case['tokens'][i]}"
            break
        errors.append(abs(choice["logprobs"]["token_logprobs"][i] - case["logprobs"][i]))
    return errors
