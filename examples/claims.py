"""Decides three made-up insurance claims, and leaves every step in the server's signed log.

    verbatim serve -m CHAT -m EMBEDDER -m RERANKER
    python3 claims.py http://127.0.0.1:8000 CHAT EMBEDDER RERANKER
    verbatim log show --where case=4711 --report case-4711.html

docs/guides/auditor.md names three small models. They show the trail, and are not fit to decide.
"""

import json
import sys
import urllib.request
from typing import Any

CLAUSES = [
    "Damage to the roof or windows by storm or hail is covered.",
    "Damage by flood or rising ground water is not covered.",
    "Water that escapes from a burst pipe is covered.",
    "Theft from the home is covered if there are signs of a break-in.",
    "Wear and tear is not covered.",
]
POLICIES = {"P-101": "in force", "P-102": "in force", "P-103": "lapsed"}
CLAIMS = {
    "4710": "Policy P-101. The river flooded our cellar.",
    "4711": "Policy P-102. Hail broke two windows.",
    "4712": "Policy P-103. A pipe burst and soaked the floor.",
}
QUESTION = "Is the claim covered by the clause and the policy? Answer in JSON."
OVERRIDES = {"4711": {"decision": "approve", "by": "claims desk", "why": "the clause covers hail"}}


def one_field(name: str, schema: Any) -> Any:
    return {
        "type": "object",
        "properties": {name: schema},
        "required": [name],
        "additionalProperties": False,
    }


LOOK_UP = {
    "name": "look_up_policy",
    "description": "Says whether a policy is in force.",
    "parameters": one_field("number", {"type": "string", "pattern": "^P-[0-9]{3}$"}),
}
DECISION = {"name": "decision", "schema": one_field("decision", {"enum": ["approve", "refuse"]})}


class Pipeline:
    def __init__(self, url: str, chat: str, embedder: str, reranker: str) -> None:
        self.url, self.chat, self.embedder, self.reranker = url, chat, embedder, reranker
        self.case = "none"
        self.index = self.post("embeddings", "index", model=embedder, input=CLAUSES)

    def post(self, route: str, step: str, **body: Any) -> Any:
        """The header ties each step to its claim, with any client."""
        headers = {
            "Content-Type": "application/json",
            "X-Verbatim-Metadata": f"case={self.case}, step={step}",
        }
        request = urllib.request.Request(
            f"{self.url}/v1/{route}", json.dumps(body).encode(), headers
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def note(self, step: str, data: Any) -> None:
        """Signs a step that was no inference."""
        self.post("events", step, type=step, data=data)

    def ask(self, step: str, messages: list[Any], **options: Any) -> Any:
        settings = {"model": self.chat, "temperature": 0, "max_tokens": 100}
        answer = self.post("chat/completions", step, messages=messages, **settings, **options)
        return answer["choices"][0]["message"]

    def find_clause(self, claim: str) -> str:
        (query,) = self.post("embeddings", "search", model=self.embedder, input=claim)["data"]

        def likeness(item: Any) -> float:
            pairs = zip(query["embedding"], item["embedding"], strict=True)
            return float(sum(a * b for a, b in pairs))

        found = [
            CLAUSES[item["index"]] for item in sorted(self.index["data"], key=likeness)[:-4:-1]
        ]
        self.note("retrieved", {"clauses": found, "index": self.index["id"]})
        ranked = self.post("rerank", "rerank", model=self.reranker, query=claim, documents=found)
        return str(found[ranked["results"][0]["index"]])

    def decide(self, case: str, claim: str) -> str:
        self.case = case
        messages = [
            {"role": "user", "content": f"Claim: {claim}\nClause: {self.find_clause(claim)}"}
        ]
        tools = [{"type": "function", "function": LOOK_UP}]
        messages.append(self.ask("check", messages, tools=tools, tool_choice="required"))

        (call,) = messages[-1]["tool_calls"]
        number = json.loads(call["function"]["arguments"])["number"]
        state = {"number": number, "state": POLICIES.get(number, "unknown")}
        self.note("tool_result", state)
        messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(state)},
            {"role": "user", "content": QUESTION},
        ]
        form = {"type": "json_schema", "json_schema": DECISION}
        decision = json.loads(self.ask("decide", messages, response_format=form)["content"])
        if case in OVERRIDES:
            decision = OVERRIDES[case]
            self.note("override", decision)
        return str(decision["decision"])


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    pipeline = Pipeline(*sys.argv[1:])
    for case, claim in CLAIMS.items():
        print(f"claim {case}: {pipeline.decide(case, claim)}")
