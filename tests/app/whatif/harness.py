"""Past decisions for the tests of `whatif`."""

import collections
import json

DECISION = {
    "type": "object",
    "properties": {"decision": {"enum": ["approve", "refuse"]}, "urgent": {"type": "boolean"}},
    "required": ["decision", "urgent"],
    "additionalProperties": False,
}
SYSTEM = "You decide claims."
EXACT = "every difference is the change's doing"


def claim(number, system=SYSTEM, **more):
    opening = [{"role": "system", "content": system}] if system else []
    return {
        "messages": [*opening, {"role": "user", "content": f"Claim {number}: the pipe burst."}],
        "metadata": {"case": number, "place": {"region": "NS"[number % 2]}},
        "max_tokens": 12,
        "temperature": 1,
    } | more


def decision(number, **more):
    form = {"type": "json_schema", "json_schema": {"name": "d", "schema": DECISION}}
    at_once = {"chat_template_kwargs": {"enable_thinking": False}}
    return claim(number, **{"response_format": form, "max_tokens": 100} | at_once | more)


def text(response):
    return response["choices"][0]["message"]["content"]


def decided(response):
    return json.loads(text(response))["decision"]


def whatif(verbatim, *flags):
    return verbatim("whatif", *flags, "--json").ok().json()


def rows(report, responses):
    """The report's rows, in the order of these responses."""
    by_id = {row["id"]: row for row in report["results"]}
    return [by_id[response["id"]] for response in responses]


def transitions(part):
    return {(each["from"], each["to"]): each["count"] for each in part["transitions"]}


def tally(pairs):
    return dict(collections.Counter(pair for pair in pairs if pair[0] != pair[1]))


def some(counts):
    return {name: count for name, count in counts.items() if count}
