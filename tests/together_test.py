"""The features work together: a quantised hybrid model with an adapter, on two devices, through
the Responses API, under a policy, in a store that is encrypted and archived."""

import json
import shutil

from tests.app.server.harness import Server
from tests.audit import buckets
from tests.audit.keys import key_in_file
from tests.audit.outsiders import running
from tests.harness import write_policies
from tools import quantised_models
from tools.tiny_models.adapters import write_adapter

ARCHIVE = f"s3://{buckets.BUCKET}/claims"
KEYS = ("--content-key=content.pem", "--content-key-store=keys")


def one_of(name, *values):
    member = {name: {"enum": values}}
    return {
        "type": "object",
        "properties": member,
        "required": [name],
        "additionalProperties": False,
    }


TOOL = {"type": "function", "name": "look_up", "parameters": one_of("policy", "P-1", "P-2")}
DECISION = {"type": "json_schema", "name": "d", "schema": one_of("decision", "approve", "refuse")}


def decide(server, user):
    """Streams a call, and then the decision that follows its result. Returns that."""

    def respond(items, **more):
        body = {"model": "claims", "route": "r", "user": user, "input": items, "tools": [TOOL]}
        body |= {"stream": True, "reasoning": {"effort": "none"}, **more}
        last = server("/v1/responses", body).body.decode().rpartition("\ndata: ")[2]
        response = json.loads(last)["response"]
        assert (response["status"], response["audit"]["policy"]) == ("completed", "claims@1")
        return response["output"]

    items = [{"role": "user", "content": "Is hail covered?"}]
    (call,) = respond(items, tool_choice="required", parallel_tool_calls=False)
    items += [call, {"type": "function_call_output", "call_id": call["call_id"], "output": "Yes."}]
    (message,) = respond(items, tool_choice="none", text={"format": DECISION})
    return json.loads(message["content"][0]["text"])["decision"]


def test_a_decision_outlives_its_model_and_its_store(verbatim, tmp_path):
    def run(*words):
        return verbatim(*words, *KEYS, cwd=tmp_path)

    def replayed(*words):
        report = run("replay", *words, "--trust", trust, "--json").ok().json()
        return report["matched"], report["skipped_as"]["erased"]

    base = quantised_models.write_model(tmp_path / "base", "int4", "qwen3_5")
    adapter = write_adapter(tmp_path / "adapter", base)
    pinned = {"adapter_digest": verbatim("pull", adapter, "--json").ok().json()["adapter_digest"]}
    policy = {"defaults": {"temperature": 0.7, "seed": 3, "max_tokens": 200}, "require": pinned}
    policies = write_policies(tmp_path / "policies.json", {"claims@1": policy})
    key_in_file(tmp_path / "content.pem")

    with running(buckets.Mock()) as bucket:
        verbatim.env |= buckets.variables(bucket.port) | {"XDG_CACHE_HOME": tmp_path / "cache"}
        flags = ("--lora-modules", f"claims={adapter}", "--device=cpu,cpu", "--policies", policies)
        with Server(verbatim, base, *flags, *KEYS, "--archive", ARCHIVE, cwd=tmp_path) as server:
            decision = decide(server, "ada")
            assert decide(server, "bob") == decision
        trust, ada = verbatim.trust_file(), ("--where", "user=ada")
        assert run("verify", "--trust", trust, "--json").ok().json()["receipts"] == 4

        told = run("log", "show", *ada).ok().stdout
        assert "continues the conversation of step 1" in told and f"decision: {decision}" in told
        run("log", "show", *ada, "--replay", "--report=case.html").ok()
        assert pinned["adapter_digest"] in (tmp_path / "case.html").read_text()
        same = run("whatif", *ada, "--policies", policies, "--json").ok().json()
        assert (same["unchanged"], same["exact"]) == (2, True)
        alone = run("whatif", *ada, "--policies", policies, "-m", base, "--json").ok().json()
        assert alone["skipped_as"]["refused"] == 2

        run("log", "export", *ada, "--with-model", "-o", "bundle").ok()
        verbatim("log", "backup", "-o", tmp_path / "backup").ok()
        run("log", "hold", *ada, "--reason=appeal").ok()
        run("log", "erase", *ada, "--reason=asked").fails(3, "legal hold")
        run("log", "erase", "--where", "user=bob", "--reason=asked").ok()
        run("log", "anchor", "--archive", ARCHIVE).ok()

        for lost in (base, adapter, verbatim.store):
            shutil.rmtree(lost)
        assert replayed("bundle") == (2, 0)
        assert replayed("--store=backup", "--all", "--model-archive=bundle/model") == (2, 2)
        run("log", "restore", ARCHIVE, "-o", verbatim.store, "--writable").ok()
    trust = verbatim.trust_file()
    assert replayed("--all", "--max-memory=100M", "--threads=1") == (2, 2)
    run("log", "erase", *ada, "--reason=asked").fails(3, "legal hold")
