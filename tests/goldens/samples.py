"""Makes a sample of each stored format, for goldens/formats."""

import hashlib
import json
import shutil
from pathlib import Path

from tests.app.server.harness import Server
from tests.audit import buckets
from tests.harness import Verbatim, write_json_lines
from tests.library.plugin_test import Project
from tools.sample_outsiders import authority, make_p256_key, running, witness
from tools.tiny_models import write_model
from tools.tiny_models.adapters import write_portable_pair

# Every member of a policy file.
POLICY = {
    "owner": "samples",
    "defaults": {"temperature": 0.5, "max_tokens": 12},
    "locked": ["temperature"],
    "ceilings": {"max_tokens": 16},
    "template_date": "2026-01-01",
    "require": {"mode": "invariant", "arithmetic": "portable-1"},
    "schema": {"type": "object", "properties": {"ok": {"type": "boolean"}}},
}
TEMPLATE = "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
TURNS = [{"role": "user", "content": "High tide?"}]
SCHEMA = {"properties": {"port": {"const": "Cork"}}, "required": ["port"], "type": "object"}
DIALECTS = {
    "responses": {
        "input": TURNS,
        "tools": [{"type": "function", "name": "tide", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "tide"},
        "max_output_tokens": 48,
    },
    "messages": {
        "messages": TURNS,
        "tools": [{"name": "tide", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "tide"},
        "max_tokens": 48,
    },
}
POLICIES = {
    "format": 1,
    "description": "A sample.",
    "policies": {"sample@1": POLICY, "sample@2": {"owner": "samples", "description": "B"}},
    "routes": {
        "default": [{"policy": "sample@1", "weight": 1}, {"policy": "sample@2", "callers": ["b"]}]
    },
}
CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8}

KEYS = ("--content-key=content.pem", "--content-key-store=keys")
ARCHIVE = f"s3://{buckets.BUCKET}/sample"
PLUGIN_TESTS = """
def test_calls(verbatim):
    ask(verbatim, "High tide?")
    ask(verbatim, "High tide?")
    post(verbatim, "/embeddings", model="embed", input="tide")
@pytest.mark.parametrize("text", ["a/name that is unfit for a file"])
def test_name(verbatim, text):
    ask(verbatim, text)
"""


class Desk:
    """Runs the program in `folder`, whose files are the sample. Its default store is not there."""

    def __init__(self, scratch, env):
        self.scratch, self.folder = scratch, scratch / "sample"
        self.folder.mkdir(parents=True)
        self.verbatim = Verbatim(scratch)
        self.verbatim.env |= env | {"no_proxy": "127.0.0.1"}

    def __call__(self, *words, **options):
        return self.verbatim(*words, cwd=self.folder, **options).ok()

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def save(self, name, *words, **options):
        self.write(name, self(*words, **options).stdout)

    def serve(self, *flags):
        return Server(self.verbatim, None, *flags, cwd=self.folder)

    def save_reply(self, name, server, path, body=None):
        reply = server(path, body, {"Authorization": "Bearer a-plain-sample-key"})
        assert reply.status == 200, reply
        self.write(f"{name}.txt", reply.body.decode())
        if body:
            self.write(f"{name}.request.json", json.dumps(body))
        return reply

    def keep(self, kept):
        passing = shutil.ignore_patterns("live", "models", "*.lock", "*-shm", "*-wal")
        return shutil.copytree(self.folder, kept, ignore=passing)


def save_answers(desk, engine):
    hashed = hashlib.sha256(b"a-hashed-sample-key").hexdigest()
    desk.write("api-keys", f"# Samples.\na a-plain-sample-key\nb sha256:{hashed}\n")
    with desk.serve(*engine, "--policies=policies.json", "--api-keys=api-keys") as server:
        for name in ("response", "stream"):
            body = {**CHAT, "stream": name == "stream"}
            desk.save_reply(name, server, "/v1/chat/completions", body)


def save_rotated_logs(desk, engine):
    desk("replay", "--all", "--attest", *engine)
    desk.save("first-trust.jsonl", "log", "key")
    desk("log", "rotate")
    for mode in ("invariant", "fast"):
        desk("run", "Hello", "--max-tokens=4", "--mode", mode, *engine)
    desk.save("trust.jsonl", "log", "key")
    desk("log", "export", "--all", "-o", "bundle")
    desk("log", "backup", "-o", "backup")


def save_suite_and_shards(desk, engine):
    cases = [{"custom_id": "chat", **CHAT}, {"custom_id": "text", "prompt": "Hello"}]
    write_json_lines(desk.folder / "suite.jsonl", cases)
    suite = ["suite.jsonl", "--policies=policies.json", *engine]
    desk("golden", "record", *suite, "--arithmetic=portable-1")
    for i in range(2):
        shard = [f"--shard={i}/2", "--json"]
        desk.save(f"golden-{i}.json", "golden", "check", *suite, *shard)
        desk.save(f"replay-{i}.json", "replay", "--all", *engine, *shard)


def save_basics(desk, engine):
    """What release 0.1.0 had already."""
    desk.write("policies.json", json.dumps(POLICIES, indent=1) + "\n")
    for save in (save_answers, save_rotated_logs, save_suite_and_shards):
        save(desk, engine)
    design = ["--b=none", "--tiers=1,2", "--repeats=2", "--similarity=none"]
    desk("ab", *engine, *design, "--out", desk.scratch / "ab")
    (desk.folder / "ab").mkdir()
    shutil.copy(desk.scratch / "ab/a.jsonl", desk.folder / "ab")


def save_dialects(desk, engine):
    """Each makes a call, under a template that is given by flag."""
    desk.write("chat.jinja", TEMPLATE)
    with desk.serve(*engine, "--chat-template=chat.jinja") as server:
        for name, body in DIALECTS.items():
            desk.save_reply(f"{name}-stream", server, f"/v1/{name}", {**body, "stream": True})
            receipt = desk.save_reply(name, server, f"/v1/{name}", body).json()["id"]
            desk.save_reply(f"{name}-copy", server, f"/v1/receipts/{receipt}/copy")
    desk.save("trust.jsonl", "log", "key")
    desk("log", "export", "--all", "-o", "bundle")
    desk("golden", "promote", "suite.jsonl", "--all")


def save_anchored(desk, engine):
    """Two receipts, each with a stamp and a cosignature, in a log that a root vouches for."""
    make_p256_key(root := desk.scratch / "root.pem")
    desk.save("trust.jsonl", "log", "key", "--root-key", root)
    cosigner, vkey = witness(desk.scratch)
    with running(authority(desk.scratch / "authority")) as stamps, running(cosigner) as cosigns:
        desk.write("witnesses", f"witness w {vkey} {cosigns}\nquorum w\n")
        for _ in range(2):
            command = ["run", "--input", "-", "--root-key", root, *engine]
            desk.save("response.txt", *command, stdin=json.dumps(CHAT))
            desk("log", "anchor", "--timestamp-url", stamps, "--witnesses=witnesses")
    shutil.copy(desk.scratch / "authority/ca.pem", desk.folder)
    desk("log", "export", "--all", "-o", "bundle")
    desk("log", "backup", "-o", "backup")


def case_models(folder):
    """The flags for an adapter with its base, an embedder and a reranker."""
    pair = write_portable_pair(folder / "lora", write_model(folder / "base"))
    pooling = (write_model(folder / name, name) for name in ("bert", "bert_reranker"))
    return [word for model in (pair, *pooling) for word in ("-m", model)]


def save_cases(desk, _):
    """A decision's five steps, whose second turn is stored as a delta. It is under a standing
    hold, and another such hold has been released."""
    models, store = (*case_models(desk.scratch), "--device=cpu"), "--store=store"
    history = [{"role": "user", "content": " ".join(str(n**3) for n in range(200))}]
    steps = {
        "embeddings": ("embeddings", {"input": ["tide", "port"]}),
        "rerank": ("rerank", {"query": "tide", "documents": ["a", "b"], "return_documents": True}),
        "turn-1": ("chat/completions", {**CHAT, "messages": history}),
        "turn-2": ("chat/completions", {**CHAT, "messages": history + TURNS}),
        "event": ("events", {"type": "override", "data": {"by": "the desk"}}),
    }
    with desk.serve(*models, store) as server:
        for name, (path, body) in steps.items():
            desk.save_reply(name, server, f"/v1/{path}", body | {"metadata": {"case": "1"}})
    desk("log", "hold", "--where", "case=1", "--reason=a sample", store)
    for release in ([], ["--release"]):
        desk("log", "hold", "--event-type=override", "--reason=a sample", *release, store)
    desk.save("trust.jsonl", "log", "key", store)
    desk("log", "export", "--all", "-o", "bundle", store)
    desk("verify", "--trust=trust.jsonl", "--resume=verified.json", store)
    for i in range(2):
        desk.save(f"whatif-{i}.json", "whatif", "--all", *models, f"--shard={i}/2", "--json", store)


def save_encrypted(desk, engine):
    """Ada's receipt is held. Bob's is erased by the next log, after the backup and a first upload.
    Events then fill one run of the store's search index, and are not uploaded."""
    store = ("--store=store", *KEYS)
    make_p256_key(desk.folder / "content.pem")
    bodies = [{**CHAT, "user": user} for user in ("ada", "bob")]
    desk("run", *engine, "--input", write_json_lines(desk.scratch / "chats", bodies), *store)
    desk("log", "hold", "--where", "user=ada", "--reason=a sample", *store)
    desk("log", "backup", "-o", "backup", "--store=store")
    desk.save("first-trust.jsonl", "log", "key", "--store=store")
    bucket = buckets.Mock()
    desk.verbatim.env |= buckets.variables(bucket.port)
    with running(bucket), running(authority(desk.scratch / "authority")) as stamps:
        upload = ("log", "anchor", "--archive", ARCHIVE, "--timestamp-url", stamps, *store)
        desk(*upload)
        desk("log", "rotate", *store)
        desk("log", "erase", "--where", "user=bob", "--reason=a sample", *store)
        desk(*upload)
    desk.write("versions.json", json.dumps({k: v[0].id for k, v in bucket.objects.items()}))
    (desk.folder / "segments").mkdir()
    for key in bucket.keys("stores"):  # the other objects are the model's files
        (desk.folder / "segments" / Path(key).name).write_bytes(bucket.objects[key][0].data)
    shutil.copy(desk.scratch / "authority/ca.pem", desk.folder)
    desk.save("trust.jsonl", "log", "key", "--store=store")
    with desk.serve(*engine, *store) as server:
        for _ in range(256):
            server("/v1/events", {"type": "t"}).json()


def plugin_project(folder, tests):
    folder.mkdir()
    project = Project(folder)
    project.configure(write_model(folder / "chat"), f"embed={write_model(folder / 'e', 'bert')}")
    project.write(tests)
    return project


def save_plugin(desk, _):
    project = plugin_project(desk.scratch / "project", PLUGIN_TESTS)
    assert project.run("--verbatim-update") == {}
    desk.write("tests.txt", PLUGIN_TESTS)
    shutil.copytree(project.folder / "goldens", desk.folder / "goldens")


FOLDERS = {
    "dialects": save_dialects,
    "anchored": save_anchored,
    "cases": save_cases,
    "encrypted": save_encrypted,
    "plugin": save_plugin,
}


def record(save, scratch, kept, env=None):
    desk = Desk(scratch, env or {})
    save(desk, ("-m", write_model(scratch / "default"), "--device=cpu"))
    return desk.keep(kept)
