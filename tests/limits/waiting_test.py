"""What waits for a silent server, a slow disk or an unread log is bounded."""

import os
import select
import socket
import subprocess

import pytest

from tests.app.server.harness import SHORT, Server, encode, read_reply
from tests.harness import TIME_LIMIT, write_json_lines
from tests.limits.harness import LIMIT, cases, limit_of

# The URL's scheme, and the words of the refusal. A TLS handshake is part of connecting.
SILENCES = {
    "CONNECT_SECONDS": ("https", "time"),
    "ANSWER_STALL_SECONDS": ("http", f"the last {LIMIT['ANSWER_STALL_SECONDS']} seconds"),
}


@pytest.mark.full
@cases(SILENCES)
def test_a_silent_server_is_given_up_on(verbatim, odd_machine, tmp_path, name):
    scheme, words = SILENCES[name]
    suite = write_json_lines(tmp_path / "x.jsonl", [SHORT | {"custom_id": "a"}])
    (policies := tmp_path / "policies").write_text('{"format": 1, "policies": {}, "routes": {}}')
    (leap := tmp_path / "leap").touch()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(TIME_LIMIT)
        flags = "--url", f"{scheme}://127.0.0.1:{silent.getsockname()[1]}", "-m", "any"
        flags += "--policies", policies, "--arithmetic", "portable-1"
        env = odd_machine(clock_leap=leap) | {"no_proxy": "*"}
        with verbatim.start("golden", "record", suite, *flags, env=env) as process:
            with silent.accept()[0] as line:
                while not select.select([line], [], [], 0.1)[0] or line.recv(1 << 16):
                    os.truncate(leap, leap.stat().st_size + limit_of(name))
            assert words in process.communicate()[1].decode() and process.returncode == 3


def test_reads_of_a_slow_store_are_bounded(verbatim, tiny_model, odd_machine, tmp_path):
    most, stall = LIMIT["MOST_STORE_READS"], tmp_path / "stall"
    with Server(verbatim, tiny_model, env=odd_machine(reads_stall=stall)) as server:
        path = f"/v1/receipts/{server.complete(SHORT).json()['id']}"
        stall.touch()
        try:
            waiting = [server.connect(encode(path)) for _ in range(most + 1)]
            answered = select.poll()
            for line in waiting:
                answered.register(line, select.POLLIN)
            assert answered.poll(TIME_LIMIT * 1000)
            server("/health")  # by now the server has seen them all
        finally:
            stall.unlink()
        replies = [read_reply(line) for line in waiting]
    for line in waiting:
        line.close()
    [refused] = [reply for reply in replies if reply.status != 200]
    assert f"{most} reads" in refused.error(429, "queue_full")["message"]


@pytest.mark.full
def test_log_lines_that_nobody_takes_are_dropped_and_counted(verbatim, tiny_model):
    most, sent = LIMIT["MOST_WAITING_BYTES"], 0
    body = {"prompt": [9], "max_tokens": 0, "prompt_version": "\1" * 1024}  # escaped, 6 KiB
    with Server(verbatim, tiny_model, stderr=subprocess.PIPE) as server:
        while not server.metrics()("verbatim_log_lines_dropped_total"):
            assert sent * 6000 < 2 * most
            for line in [server.start(body) for _ in range(50)]:
                with line:
                    read_reply(line).json()
            sent += 50
        assert sent * 7000 > most
        server.process.stderr.close()
