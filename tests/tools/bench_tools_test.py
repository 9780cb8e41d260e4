"""The comparison with llama.cpp, on stand-ins for its programs, and the growth benchmark. No test
depends on a timing."""

import argparse
import contextlib
import re
import runpy
import sys

import pytest

from tests.harness import BUILD_DIR, ROOT, Verbatim

PROGRAM = BUILD_DIR / "verbatim"

# Each reports the rate that its GGUF file holds.
BATCHED_BENCH = """#!/bin/sh
echo "$@" >> "$0.log"
echo "{\\"speed_pp\\": $(cat "$2"), \\"speed_tg\\": $(cat "$2")}"
"""
SERVER = f"""#!{sys.executable}
import json, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert body["cache_prompt"] is False
        self.do_GET()
        self.wfile.write(json.dumps(dict(usage=dict(completion_tokens=1))).encode())

ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
"""


@pytest.fixture
def load_tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return lambda name: argparse.Namespace(**runpy.run_path(str(ROOT / "tools" / name)))


def test_each_row_stands_beside_the_faster_gguf_file(tmp_path, tiny_model):
    for name, text in (("llama-batched-bench", BATCHED_BENCH), ("llama-server", SERVER)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    files = {tmp_path / "fast.gguf": "1200", tmp_path / "slow.gguf": "7"}
    for path, rate in files.items():
        path.write_text(rate)
    flags = ["-m", tiny_model, "--gguf", *files, "--llama-bin", tmp_path, "--verbatim", PROGRAM]
    flags += ["--threads", 1, "--rounds", 1, "--only", "prefill", "decode", "server", "start"]
    table = Verbatim(tmp_path, ROOT / "tools/bench-llama-cpp")(*flags).ok().stdout
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    assert [row[0].split(",")[0] for row in rows] == [
        "prefill",
        "decode",
        "server",
        "start to first token",
        "peak memory",
    ]
    for _, ours, theirs, file, ratio, _ in rows[:2]:
        assert (theirs, file) == ("1200", "fast")
        assert float(ratio) == pytest.approx(float(ours) / 1200, rel=0.01, abs=0.01)
    start = (tmp_path / "llama-batched-bench.log").read_text().splitlines()[-1]
    assert "-ntg 0" in start and "-pps" not in start  # either would add a step


def test_timed_prefills_are_never_cached_and_timed_decodes_share_nothing(load_tool, tiny_model):
    tool = load_tool("bench-llama-cpp")
    options = argparse.Namespace(verbatim=PROGRAM, model=str(tiny_model), threads=1)
    with contextlib.ExitStack() as lifetime:
        engine = tool.Verbatim(options, lifetime)

        def cached_after(workload):
            engine.batch(workload)
            metrics = "".join(engine.batches.lines("/metrics"))
            return int(re.findall(r"^vllm:prefix_cache_hits_total\S* (\d+)", metrics, re.M)[0])

        # Only the decoding requests find their prompts, each its own.
        assert cached_after(tool.Workload(4, 128, 2, None, "decode")) == 4 * 128
        for times in (5, 6):
            assert cached_after(tool.Workload(1, 128, 2, "prefill", None)) == times * 128


def test_growth_counts_the_memory_that_a_job_takes(load_tool, tiny_model):
    tool = load_tool("bench-growth")
    options = argparse.Namespace(program=PROGRAM, model=str(tiny_model), flags=["--device", "cpu"])
    (_, small), (_, large) = (tool.measure(options, tool.Job(n, 4, 2, n)) for n in (1, 100))
    assert 0 <= small < large
