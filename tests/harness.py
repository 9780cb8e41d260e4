"""What the tests of the program share, beside the fixtures in conftest.py."""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BUILD_DIR = Path(os.environ.get("VERBATIM_BUILD", ROOT / "build")).resolve()
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOAKING = "VERBATIM_SOAK" in os.environ
TIME_LIMIT = 3600 if SOAKING else 600  # seconds; it only ends a test that hangs


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def ok(self):
        """Asserts success, and returns the result."""
        assert self.status == 0, f"status {self.status}\n{self.stderr}\n{self.stdout[-2000:]}"
        return self

    def fails(self, status, *words):
        """Asserts this exit status, and that stderr holds each of the words."""
        assert self.status == status, f"status {self.status}, not {status}\n{self.stderr}"
        for word in words:
            assert str(word) in self.stderr, f"no {word!r} in: {self.stderr}"
        return self

    def json(self):
        return json.loads(self.stdout)

    def json_lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]


def write_json_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def write_policies(path, policies, route="r"):
    """The route leads to the last policy."""
    routes = {route: [{"policy": list(policies)[-1]}]}
    entries = {name: {"owner": "risk", **entry} for name, entry in policies.items()}
    path.write_text(json.dumps({"format": 1, "policies": entries, "routes": routes}))
    return path


def predicate(response):
    """What the receipt in a response, or in a stream's last chunk, signs."""
    envelope = json.loads(base64.b64decode(response["audit"]["receipt"]))
    return json.loads(base64.b64decode(envelope["payload"]))["predicate"]


def change_a_weight(folder):
    """Flips the last bit of one bf16, on which every logit depends."""
    path = folder / "model.safetensors"
    data = bytearray(path.read_bytes())
    size = int.from_bytes(data[:8], "little")
    start = json.loads(data[8 : 8 + size])["model.norm.weight"]["data_offsets"][0]
    data[8 + size + start] ^= 1
    path.write_bytes(data)


def helps(verbatim, *path):
    """Each command's words and its --help."""
    text = verbatim(*path, "--help").ok().stdout
    yield path, text
    commands = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", commands, re.M):
        yield from helps(verbatim, *path, name)


def has_sanitizer_report(stderr):
    return "Sanitizer:" in stderr or ": runtime error: " in stderr


# A child's peak starts from its parent's, so a small process stands between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Verbatim:
    """Runs the program, with a store of its own inside `folder`. Arguments may be paths or
    numbers. `env` adds to the environment, and a value of None there removes a variable."""

    def __init__(self, folder, program=BUILD_DIR / "verbatim"):
        self.folder = folder
        self.program = program
        self.store = folder / "store"
        self.env = {**os.environ, "VERBATIM_STORE": self.store}

    def start(self, *args, env=None, **options):
        """Returns the running subprocess.Popen, with pipes for its output unless told otherwise."""
        variables = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        command = [a if isinstance(a, bytes) else str(a) for a in (self.program, *args)]
        return subprocess.Popen(command, env=variables, **{**streams, **options})

    def __call__(self, *args, stdin=b"", **options):
        """Runs to the end. A crash or a sanitizer's report fails the test, whatever it expects."""
        data = stdin.encode() if isinstance(stdin, str) else stdin
        with self.start(*args, stdin=subprocess.PIPE, **options) as process:
            try:
                out, err = process.communicate(data, timeout=TIME_LIMIT)
            finally:
                process.kill()
        result = Result(
            process.returncode, (out or b"").decode(), (err or b"").decode(errors="replace")
        )
        reported = has_sanitizer_report(result.stderr)
        assert result.status >= 0 and not reported, f"status {result.status}\n{result.stderr}"
        return result

    def measured(self, *args, **options):
        """The result, and the peak of its resident memory in bytes."""
        python = Verbatim(self.folder, sys.executable)
        result = python("-S", "-c", MEASURE, self.program, *args, **options)
        stderr, _, peak = result.stderr.rstrip("\n").rpartition("\n")
        return result._replace(stderr=stderr), int(peak) << 10

    def answers(self, model, bodies, *flags, **options):
        """The responses of `run --input` to these request bodies, which must all succeed."""
        requests = write_json_lines(self.folder / "requests.jsonl", bodies)
        return self("run", "-m", model, "--input", requests, *flags, **options).ok().json_lines()

    def trust_file(self, *flags):
        """Saves what `log key` prints now, always under the same name, and returns that."""
        path = self.folder / "trust.jsonl"
        path.write_text(self("log", "key", *flags).ok().stdout)
        return path
