"""Files and flags past each limit are refused by name, however long or endless they are."""

import base64
import hashlib
import json
import os
import subprocess
import sys

import pytest

from tests.audit.outsiders import made_up_key
from tests.limits.harness import LIMIT, SLOW, Capped, bomb, cases, limit_of, sparse

POLICY = {"owner": "risk"}
ENDLESS_LINE = "JSON_LINE_MAX_SKIPPED_BYTES"

# The limit that an endless FILE meets in each command. MODEL and the others are good files.
READERS = {
    f"{ENDLESS_LINE} requests": "run -m MODEL --input FILE",
    f"{ENDLESS_LINE} suite": "golden check FILE -m MODEL",
    f"{ENDLESS_LINE} ab": "ab -m MODEL --input FILE",
    "POLICY_FILE_MAX_BYTES": "policy check FILE",
    "POLICY_FILE_MAX_BYTES run": "run -m MODEL --policies FILE Hi",
    "MAX_FILE_BYTES schema": "grammar check FILE",
    "MAX_FILE_BYTES instance": "grammar check SCHEMA FILE",
    "TRUST_FILE_MAX_BYTES": "verify BUNDLE --trust FILE",
    "NOTE_MAX_BYTES": "verify BUNDLE --trust TRUST --checkpoint FILE",
    "QUORUM_FILE_MAX_BYTES": "verify BUNDLE --witnesses FILE",
    "AUTHORITIES_FILE_MAX_BYTES": "verify BUNDLE --timestamp-ca FILE",
    "RESUME_MAX_BYTES": "verify --resume FILE",
    "KEY_FILE_MAX_BYTES": "run -m MODEL --signing-key FILE Hi",
    "API_KEYS_MAX_FILE_BYTES": "serve -m MODEL --port 0 --api-keys FILE",
    "CONFIG_MAX_BYTES": "serve --config FILE",
    "TLS_MAX_FILE_BYTES": "serve -m MODEL --port 0 --ssl-certfile FILE",
    "TEMPLATE_FILE_MAX_BYTES": "serve -m MODEL --port 0 --chat-template FILE",
    "SAVED_REQUEST_MAX_BYTES": "verify RESPONSE --trust TRUST --request FILE",
    "SAVED_FILE_MAX_BYTES": "verify FILE --trust TRUST",
    "SHARD_MAX_REPORT_BYTES": "golden merge FILE",
    "RECEIPT_IDS_MAX_BYTES": "golden record SUITE --arithmetic portable-1 --receipts FILE",
    "WHATIF_MAX_SYSTEM_BYTES": "whatif --all --system FILE",
}


@pytest.fixture
def command(verbatim, tiny_model, evidence, tmp_path):
    """Runs a command line, with paths in place of its capitals."""
    (tmp_path / "schema").write_text("{}")
    known = {name.upper(): path for name, path in evidence._asdict().items()}
    (tmp_path / "suite").write_text(suite("a"))
    known |= {"MODEL": tiny_model, "SCHEMA": tmp_path / "schema", "SUITE": tmp_path / "suite"}
    return lambda line, file=None: verbatim(
        *((known | {"FILE": file}).get(w, w) for w in line.split())
    )


def assert_names(result, limit):
    """As a number, or in MiB."""
    said = result.stderr + result.stdout
    assert f" {limit}" in said or (limit >> 20 and f" {limit >> 20} MiB" in said), said


@cases(READERS, slow={f"{ENDLESS_LINE} suite", f"{ENDLESS_LINE} ab"})
def test_a_file_of_ten_gigabytes_is_refused(command, tmp_path, name):
    assert_names(command(READERS[name], sparse(tmp_path / "huge")).fails(2, "huge"), limit_of(name))


@cases(READERS, slow={name for name in READERS if limit_of(name) > 16 << 20})
def test_an_endless_file_is_refused(command, name):
    assert_names(command(READERS[name], "/dev/zero").fails(2, "/dev/zero"), limit_of(name))


@pytest.mark.parametrize(
    ("line", "start", "filler"),
    [
        ("policy check FILE", "{", " "),
        pytest.param("run -m MODEL --input FILE", '{"prompt": "', "a", marks=SLOW),
        pytest.param("run -m MODEL --input FILE", '[{"prompt": [', "\n", marks=SLOW),
        pytest.param("golden check FILE -m MODEL", "", "\n", marks=SLOW),
    ],
)
def test_a_pipe_that_never_ends_is_refused(command, tmp_path, line, start, filler):
    os.mkfifo(pipe := tmp_path / "pipe")
    script = 'exec >"$0"; printf %s "$1"; exec tr "\\0" "$2" </dev/zero'
    with subprocess.Popen(["sh", "-c", script, pipe, start, filler]) as writer:
        try:
            command(line, pipe).fails(2, "pipe", "limit")
        finally:
            writer.kill()


def test_an_endless_prompt_is_refused(verbatim, tiny_model):
    with open("/dev/zero") as zeros, verbatim.start("run", "-m", tiny_model, "-", stdin=zeros) as p:
        assert str(LIMIT["API_MAX_BODY_BYTES"]) in p.communicate()[1].decode()
    assert p.returncode == 2


@pytest.mark.parametrize(
    "line",
    [
        "run -m MODEL --input FILE",
        "golden check FILE -m MODEL",
        "grammar check FILE",
        "grammar check SCHEMA FILE",
        "verify BUNDLE --trust FILE",
        "verify FILE --trust TRUST",
        "golden merge FILE",
    ],
)
def test_a_small_file_with_a_huge_tree_is_refused(command, tmp_path, line):
    (tmp_path / "bomb").write_text(f'{{"prompt": {bomb(LIMIT["JSON_MAX_TREE_MIB"])}}}')
    command(line, tmp_path / "bomb").fails(2, "bomb", "too many values")


@SLOW
@pytest.mark.parametrize(
    "line", ["golden check FILE -m MODEL", "ab -m MODEL --input FILE", "verify FILE --trust TRUST"]
)
def test_lines_whose_trees_are_huge_only_together_are_refused(command, tmp_path, line):
    tree = bomb(LIMIT["JSON_MAX_TREE_MIB"] // 100)
    lines = [f'{{"custom_id": {i}, "prompt": {tree}}}\n' for i in range(300)]
    (tmp_path / "bombs").write_text("".join(lines))
    command(line, tmp_path / "bombs").fails(2, "bombs", "line 100", "too many values")


def policies(entries=None, routes=None):
    return json.dumps({"format": 1, "policies": entries or {"p@1": POLICY}, "routes": routes or {}})


def variants(n):
    entries = {f"p@{i}": POLICY for i in range(n)}
    return policies(entries, {"r": [{"policy": name} for name in entries]})


def suite(ids, prompt="a"):
    return "".join(f'{{"custom_id": "{i}", "prompt": "{prompt}"}}\n' for i in ids)


def trusted(n):
    key, lines = b"\x01" + bytes(range(32)), []
    for origin in (f"log/{i}" for i in range(n)):
        short = hashlib.sha256(origin.encode() + b"\n" + key).hexdigest()[:8]
        vkey = f"{origin}+{short}+{base64.b64encode(key).decode()}"
        lines.append(json.dumps({"origin": origin, "vkey": vkey}))
    return "\n".join(lines)


def witnesses(n, name="w"):
    return "".join(f"witness {i} {made_up_key(name, i)}\n" for i in range(n))


def groups(n):
    return witnesses(1) + "".join(f"group {i + 1} any {i}\n" for i in range(n))


WITNESSED = READERS["QUORUM_FILE_MAX_BYTES"]
CHECK, RECORD = "policy check FILE", "golden record FILE -m MODEL --arithmetic portable-1"
SERVE = READERS["API_KEYS_MAX_FILE_BYTES"]

# A command, and a file for it with n of something.
CONTENTS = {
    "POLICY_FILE_MAX_BYTES": (CHECK, lambda n: policies().ljust(n)),
    "MAX_POLICIES": (CHECK, lambda n: policies({f"p@{i}": POLICY for i in range(n)})),
    "MAX_VARIANTS": (CHECK, variants),
    "MAX_WEIGHT": (CHECK, lambda n: policies(routes={"r": [{"policy": "p@1", "weight": n}]})),
    "POLICY_MAX_NAME": (CHECK, lambda n: policies({"p" * n + "@1": POLICY})),
    "MAX_TEXT": (CHECK, lambda n: policies({"p@1": {"owner": "a" * n}})),
    "SUITE_MAX_ID_BYTES": (RECORD, lambda n: suite(["a" * n])),
    "SUITE_MAX_CASES": (RECORD, lambda n: suite(range(n))),
    "SUITE_MAX_BYTES": (RECORD, lambda n: suite(range(16), "a" * (n // 16))),
    "AB_MAX_PROMPTS": ("ab -m MODEL --input FILE", lambda n: suite(range(n))),
    "TRUST_MAX_LOGS": ("verify BUNDLE --trust FILE", trusted),
    "QUORUM_MAX_WITNESSES": (WITNESSED, witnesses),
    "QUORUM_MAX_GROUPS": (WITNESSED, groups),
    "WITNESS_MAX_NAME_BYTES": (WITNESSED, lambda n: witnesses(1, "w" * n)),
    "API_KEYS_MAX": (SERVE, lambda n: "".join(f"user key-{i:08}\n" for i in range(n))),
    "CONFIG_MAX_FLAGS": ("serve --config FILE", lambda n: "seed: 1\n" * n),
    "CONFIG_MAX_DEPTH": ("serve --config FILE", lambda n: "a: " + "{a: " * n + "}" * n),
    "API_KEY_MAX_NAME": (SERVE, lambda n: "a" * n + " a-long-key"),
}


LONG = {"SUITE_MAX_CASES", "SUITE_MAX_BYTES", "AB_MAX_PROMPTS", "TRUST_MAX_LOGS", "API_KEYS_MAX"}


@cases(CONTENTS, slow=LONG)
def test_a_file_one_past_a_limit_is_refused(command, tmp_path, name):
    line, make = CONTENTS[name]
    (tmp_path / "given").write_text(make(limit_of(name) + 1))
    assert_names(command(line, tmp_path / "given").fails(2, "given"), limit_of(name))


@cases([name for name in CONTENTS if CONTENTS[name][0] == CHECK] + ["SUITE_MAX_ID_BYTES"])
def test_a_file_at_a_limit_is_read(command, tmp_path, name):
    line, make = CONTENTS[name]
    (tmp_path / "given").write_text(make(limit_of(name)))
    command(line, tmp_path / "given").ok()


@SLOW
def test_a_golden_file_past_its_limit_is_refused(command, tmp_path):
    (cases := tmp_path / "x.jsonl").write_text(suite(["a"]))
    command(RECORD, cases).ok()
    limit = LIMIT["GOLDEN_MAX_BYTES"]
    with (tmp_path / "x.golden.jsonl").open("a") as golden:
        for i in range(16):
            half = {"custom_id": str(i), "policy": "p@1", "output": [{"text": "a" * (limit // 16)}]}
            golden.write(json.dumps(half) + "\n")
    assert_names(command("golden check FILE -m MODEL", cases).fails(2, "x.golden.jsonl"), limit)


def test_huge_saved_results_are_refused(command, tmp_path):
    line = "ab -m MODEL --tiers 1 --repeats 1 --similarity none --out FILE"
    command(line, tmp_path / "out").ok()
    for path in (tmp_path / "out").glob("**/*.jsonl"):
        sparse(path)
    command(line, tmp_path / "out").fails(2, LIMIT["AB_MAX_RESULTS_BYTES"])


def test_a_huge_policy_file_is_not_read_to_roll_it_back(verbatim, tiny_model, tmp_path):
    (path := tmp_path / "policies.json").write_text(policies())
    verbatim("run", "-m", tiny_model, "--policies", path, "--max-tokens", 1, "Hi").ok()
    verbatim("policy", "rollback", sparse(path)).fails(2, LIMIT["MAX_REFUSED_FILE_BYTES"])


PARTS = {
    "ENVELOPE_MAX_BYTES": "records/*",
    "OPENING_MAX_BYTES": "openings/*",
    "NOTE_MAX_BYTES": "checkpoint",
}


@cases(PARTS)
def test_a_huge_part_of_a_bundle_fails_its_check(command, bundle, name):
    for path in bundle.glob(PARTS[name]):
        sparse(path)
    assert_names(command("verify FILE --trust TRUST", bundle).fails(1), limit_of(name))
    command("replay FILE --trust TRUST", bundle).fails(1)


def test_a_report_lists_so_many_names_and_findings_and_counts_the_rest(verbatim, tiny_model):
    names, findings = LIMIT["AUDIT_REPORT_MAX_NAMES"], LIMIT["AUDIT_REPORT_MAX_FINDINGS"]
    routes = {f"r{i}": [{"policy": f"p@{i}"}] for i in range(names + 2)}
    path, bundle = verbatim.folder / "policies", verbatim.folder / "bundle"
    path.write_text(policies({route[0]["policy"]: POLICY for route in routes.values()}, routes))
    bodies = [{"prompt": [9], "max_tokens": 0, "route": route} for route in routes]
    verbatim.answers(tiny_model, bodies, "--policies", path)
    counts = verbatim("verify", "--json").ok().json()["policies"]
    assert (len(counts), counts["others"]) == (names + 1, 2)

    verbatim("log", "export", "--all", "-o", bundle).ok()
    for proof in sorted(bundle.glob("proofs/*"))[: findings + 1]:
        proof.write_text("damaged")
    shown = verbatim("verify", bundle, "--trust", verbatim.trust_file()).fails(1).stdout
    assert f"{findings + 1} findings; the first {findings} are below" in shown


def loads(n):
    return ",".join(str(i + 1) for i in range(n))


FLAGS = {
    "POOL_MAX_THREADS": lambda n: f"run -m MODEL Hi --threads {n}",
    "ENGINE_MAX_BATCH": lambda n: f"run -m MODEL Hi --max-batch {n}",
    "ENGINE_MAX_CHUNK": lambda n: f"run -m MODEL Hi --prefill-chunk {n}",
    "ENGINE_MAX_KV_TOKENS": lambda n: f"run -m MODEL Hi --kv-tokens {n}",
    "ENGINE_MAX_DRAFT": lambda n: f"run -m MODEL Hi --speculate {n}",
    "API_MAX_BODY_BYTES": lambda n: f"serve -m MODEL --port 0 --max-body-bytes {n}",
    "MOST_REQUESTS": lambda n: f"serve -m MODEL --port 0 --max-queue {n}",
    "SHARD_MAX_COUNT": lambda n: f"replay --all --store STORE --shard 0/{n}",
    "AB_MAX_ARMS": lambda n: "ab -m MODEL" + " --b invariant" * (n - 1),
    "CLIENT_MAX_LOAD": lambda n: f"ab -m MODEL --tiers {n}",
    "AB_MAX_TIERS": lambda n: f"ab -m MODEL --tiers {loads(n)}",
    "AB_MAX_REPEATS": lambda n: f"ab -m MODEL --repeats {n}",
    "AB_MAX_FILLER_TOKENS": lambda n: f"ab -m MODEL --filler-tokens {n}",
    "AB_MAX_ANSWERS": lambda n: f"ab -m MODEL --input FILE --tiers {loads(256)} --repeats 8193",
}


@cases(FLAGS)
def test_a_flag_past_its_limit_is_refused(command, tmp_path, name):
    (tmp_path / "two").write_text(suite("ab"))
    assert_names(
        command(FLAGS[name](limit_of(name) + 1), tmp_path / "two").fails(2), limit_of(name)
    )


VERIFY = """
import ctypes, sys
report, error = ctypes.c_char_p(), ctypes.c_char_p()
library = ctypes.CDLL(sys.argv[1])
options = sys.stdin.buffer.read()
status = library.verbatim_verify(options, ctypes.byref(report), ctypes.byref(error))
print(error.value.decode(), file=sys.stderr)
sys.exit(status)
"""
OPTIONS = {
    "OPTIONS_MAX_BYTES": lambda n: "{}".ljust(n),
    "OPTIONS_MAX_VALUES": lambda n: json.dumps({"store": ["a"] * n}),
}


@cases(OPTIONS)
def test_the_librarys_options_past_a_limit_are_refused(build_dir, tmp_path, name):
    python, options = Capped(tmp_path, sys.executable), OPTIONS[name](limit_of(name) + 1)
    result = python("-c", VERIFY, next(build_dir.glob("**/libverbatim.so")), stdin=options)
    assert_names(result.fails(2), limit_of(name))
