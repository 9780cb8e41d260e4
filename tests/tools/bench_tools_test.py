"""The comparison with llama.cpp, on stand-ins for its programs, and the growth benchmark. No test
depends on a timing."""

import argparse
import contextlib
import runpy
import sys

import pytest

from tests.harness import BUILD_DIR, ROOT, Verbatim

pytestmark = pytest.mark.full

PROGRAM = BUILD_DIR / "verbatim"

# It reports the rate that its GGUF file holds. With -rtr it is a fork, which writes to stderr and
# decodes twice as fast but prefills half as fast.
BATCHED_BENCH = """#!/bin/sh
echo "$@" >> "$0.log"
pp=$(cat "$2") tg=$(cat "$2")
case "$*" in *-rtr*) pp=$((pp / 2)) tg=$((tg * 2)); exec >&2;; esac
echo "| PP | S_PP t/s | T_TG s | S_TG t/s |"
echo "|----|----------|--------|----------|"
echo "|  1 |      $pp |      1 |      $tg |"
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


def stand_ins(folder, server):
    folder.mkdir(exist_ok=True)
    programs = {"llama-batched-bench": BATCHED_BENCH} | ({"llama-server": SERVER} if server else {})
    for name, text in programs.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def bench(tmp_path, tiny_model):
    files = {tmp_path / "fast.gguf": "1200", tmp_path / "slow.gguf": "7"}
    for path, rate in files.items():
        path.write_text(rate)
    flags = ["-m", tiny_model, "--gguf", *files, "--verbatim", PROGRAM, "--threads", 1]
    tool = Verbatim(tmp_path, ROOT / "tools/bench-llama-cpp")
    return lambda *more: tool(*flags, "--rounds", 1, *more)


def rows_of(result):
    return [line.strip("| ").split(" | ") for line in result.ok().stdout.splitlines()[2:]]


def test_each_row_stands_beside_the_faster_gguf_file(bench, tmp_path):
    parts = ["prefill", "decode", "server", "start"]
    rows = rows_of(bench("--llama-bin", stand_ins(tmp_path, server=True), "--only", *parts))
    assert [row[0].split(",")[0] for row in rows] == [
        "prefill",
        "decode",
        "server",
        "start to first token",
        "peak memory",
    ]
    for _, ours, theirs, file, ratio, _ in rows[:2]:
        assert (theirs, file) == ("1200", "llama.cpp, fast")
        assert float(ratio) == pytest.approx(float(ours) / 1200, rel=0.01, abs=0.01)
    start = (tmp_path / "llama-batched-bench.log").read_text().splitlines()[-1]
    assert "-ntg 0" in start and "-pps" not in start  # either would add a step


def test_each_peer_has_a_column_and_the_ratio_is_to_the_best(bench, tmp_path):
    plain, fork = stand_ins(tmp_path / "a", server=True), stand_ins(tmp_path / "b", server=False)
    peers = ["--llama-bin", plain, "--peer", f"fork {fork} -rtr"]
    *timed, served = rows_of(
        bench(*peers, "--only", "prefill", "batch", "server", "--sequences", 2)
    )
    assert [(row[0], *row[2:5]) for row in timed] == [
        ("prefill, 512 tokens", "1200", "600", "llama.cpp, fast"),
        ("2 sequences", "1200", "2400", "fork, fast"),
    ]
    for row, best in zip(timed, (1200, 2400), strict=True):
        assert float(row[5]) == pytest.approx(float(row[1]) / best, rel=0.01, abs=0.01)
    assert served[3] == "–" and served[4].startswith("llama.cpp")


def test_peers_that_cannot_be_compared_are_refused_at_once(bench, tmp_path):
    fork = ["--peer", f"fork {stand_ins(tmp_path, server=False)}"]
    bench().fails(2, "give --llama-bin or --peer")
    bench(*fork, *fork).fails(2, "a label of its own")
    bench(*fork).fails(2, "no peer has a llama-server")


def test_timed_prefills_are_never_cached_and_timed_decodes_share_nothing(load_tool, tiny_model):
    tool = load_tool("bench-llama-cpp")
    options = argparse.Namespace(verbatim=PROGRAM, model=str(tiny_model), threads=1)
    with contextlib.ExitStack() as lifetime:
        engine = tool.Verbatim(options, lifetime)

        def cached_after(workload):
            engine.batch(workload)
            return engine.batches.metric("vllm:prefix_cache_hits_total")

        # Only the decoding requests find their prompts, each its own.
        assert cached_after(tool.Workload(4, 128, 2, None, "decode")) == 4 * 128
        for times in (5, 6):
            assert cached_after(tool.Workload(1, 128, 2, "prefill", None)) == times * 128


def test_growth_counts_the_memory_that_a_job_takes(load_tool, tiny_model):
    tool = load_tool("bench-growth")
    options = argparse.Namespace(program=PROGRAM, model=str(tiny_model), flags=["--device", "cpu"])
    (_, small), (_, large) = (tool.measure(options, tool.Job(n, 4, 2, n)) for n in (1, 100))
    assert 0 <= small < large
