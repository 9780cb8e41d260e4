"""Jinja2 as transformers sets it up, and the comparison of our renderings with its own."""

import copy
import functools
import json
import subprocess
from datetime import datetime, timedelta

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests import harness

DRIVER = harness.BUILD_DIR / "tests/text/jinja/jinja_render_driver"
CLOCK = 1_709_251_199_250  # the last second of 29 February 2024, UTC
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MARK = "CONTINUE_FINAL_MESSAGE_TAG"


class Raised(Exception):
    pass


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_body"), [], [], body)

    def _body(self, caller):
        return caller()


def raise_exception(message):
    raise Raised(message)


def strftime_now(format):
    return (datetime(1970, 1, 1) + timedelta(milliseconds=CLOCK)).strftime(format)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def compiled(source):
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(raise_exception=raise_exception, strftime_now=strftime_now)
    return environment.from_string(source)


def render_in_jinja2(source, request):
    messages = request["messages"]
    if request.get("continue_final_message"):
        messages = copy.deepcopy(messages)
        final = messages[-1]["content"]
        messages[-1]["content"] = final + MARK + " "
    text = compiled(source).render(
        messages=messages,
        tools=request.get("tools"),
        documents=request.get("documents"),
        add_generation_prompt=request.get("add_generation_prompt", False),
        **TOKENS | request.get("kwargs", {}),
    )
    if not request.get("continue_final_message"):
        return text
    if final.strip() not in text:
        raise ValueError("the final message was changed")
    cut = text.rindex(MARK)
    return text[:cut] if text.startswith(MARK + " ", cut) else text[:cut].rstrip()


def render(cases, folder):
    """Our result for each request of each (source, requests), in order."""
    path = folder / "cases.json"
    document = [
        {
            "config": TOKENS | {"chat_template": source},
            "inputs": [{"clock": CLOCK} | request for request in requests],
        }
        for source, requests in cases
    ]
    path.write_text(json.dumps(document))
    done = subprocess.run([DRIVER, path], stdout=subprocess.PIPE, check=True, timeout=600)
    return [json.loads(line) for line in done.stdout.splitlines()]


def difference(source, request, ours):
    """None if we gave Jinja2's text, or failed where it fails."""
    try:
        text = render_in_jinja2(source, request)
    except Raised as raised:
        agree = str(raised)[:200] in ours.get("error", "")
        return None if agree else f"Jinja2 raised {raised}, but we gave {ours}"
    except Exception as error:
        return None if "error" in ours else f"Jinja2 failed ({error!r}), but we gave {ours}"
    return None if ours.get("text") == text else f"Jinja2 gave {text!r}, but we gave {ours}"


def assert_same_as_jinja2(cases, folder):
    """Returns our results."""
    results = render(cases, folder)
    flat = [(source, request) for source, requests in cases for request in requests]
    differences = [
        f"{source[:200]!r}: {found}"
        for (source, request), ours in zip(flat, results, strict=True)
        if (found := difference(source, request, ours))
    ]
    assert not differences, f"{len(differences)} of {len(flat)}:\n" + "\n".join(differences[:40])
    return results
