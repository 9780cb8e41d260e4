"""Replicas behind HAProxy. Every server is the test's own."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.server.harness import Server, background, wait_for
from tests.harness import ROOT, TIME_LIMIT, Verbatim
from tests.replay.golden_harness import CASES, Suite, causes

HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")


class Balancer:
    """deploy/haproxy/haproxy.cfg as it is shipped, on a socket that the test has opened."""

    def __init__(self, replicas):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            listener.setblocking(False)
            env = {f"VERBATIM_REPLICA_{i}": f"127.0.0.1:{r.port}" for i, r in enumerate(replicas)}
            self.process = subprocess.Popen(
                [HAPROXY, "-db", "-n", "64", "-f", ROOT / "deploy/haproxy/haproxy.cfg"],
                env={**env, "VERBATIM_BIND": f"fd@{listener.fileno()}"},
                pass_fds=[listener.fileno()],
            )

    def __call__(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIME_LIMIT)
        with contextlib.closing(connection):
            data = body and json.dumps(body).encode()
            connection.request("POST" if body else "GET", path, data)
            response = connection.getresponse()
            return response.status, response.read()

    def answer(self, body):
        status, data = self("/v1/completions", body)
        assert status == 200, data
        return json.loads(data)


@pytest.fixture
def cluster(tmp_path, tiny_model):
    if not HAPROXY:
        pytest.skip("haproxy is not installed")
    with contextlib.ExitStack() as cleanup:
        replicas = []
        for threads, batch in ((1, 2), (3, 64)):
            own = Verbatim(tmp_path / f"replica-{threads}")
            own.folder.mkdir()
            flags = ["--max-batch", batch, "--arithmetic", "hopper-1"]
            replicas.append(Server(own, tiny_model, *flags, threads=threads))
            cleanup.callback(replicas[-1].stop)
        balancer = Balancer(replicas)
        cleanup.callback(balancer.process.wait)
        cleanup.callback(balancer.process.kill)
        yield balancer, replicas


def test_unlike_replicas_give_the_same_fingerprints(cluster, verbatim, tiny_model):
    balancer, replicas = cluster
    bodies = [{"prompt": "Hello", "seed": 5, "temperature": t, "max_tokens": 16} for t in (0, 1)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(balancer.answer, [bodies[0]] * 12 + [bodies[1]] * 12))
    signed = [{receipt["id"] for receipt in replica.receipts()} for replica in replicas]
    for same in (answers[:12], answers[12:]):
        assert len({answer["choices"][0]["fingerprint"] for answer in same}) == 1
        assert all(ids & {answer["id"] for answer in same} for ids in signed)
    assert {balancer(f"/v1/receipts/{answer['id']}")[0] for answer in answers} == {200}
    for path in ("/metrics", "/routes/default/metrics", "/metric%73"):
        assert balancer(path)[0] == 404, path

    suite = Suite(verbatim, tiny_model)
    suite.write({name: CASES[name] for name in ("greedy", "sampled", "chat")})
    suite("record", "--arithmetic", "hopper-1").ok()
    assert causes(suite.check("--url", f"http://127.0.0.1:{balancer.port}")) == {}


def test_killing_a_replica_loses_no_receipt(cluster, verbatim):
    balancer, (victim, survivor) = cluster
    answers = []
    body = {"prompt": "Hello", "seed": 5, "max_tokens": 24, "ignore_eos": True}
    with background(lambda: answers.append(balancer.answer(body)), threads=6):
        wait_for(lambda: len(victim.log()) >= 3)
        assert victim.stop(signal.SIGKILL) == -signal.SIGKILL
        until = len(answers) + 12
        wait_for(lambda: len(answers) >= until)
    assert len({answer["choices"][0]["fingerprint"] for answer in answers}) == 1

    restarted = Server(victim.verbatim, victim.process.args[3])  # it closes what was in flight
    assert restarted.stop() == 0 and survivor.stop() == 0
    stores = ["--store", victim.verbatim.store, "--store", survivor.verbatim.store]
    trust = verbatim.trust_file(*stores)
    checks = verbatim("verify", *stores, "--trust", trust, "--json").ok().json()["checks"]
    assert checks["completeness"] == "pass"
    verbatim("verify", *stores[2:], "--trust", trust).fails(1)  # a store that is left out shows
    status = {r["id"]: r["status"] for r in verbatim("log", "list", *stores, "--json").ok().json()}
    assert {status[answer["id"]] for answer in answers} == {"completed"}
    assert verbatim("replay", "--all", *stores, "--json").ok().json()["matched"] >= len(answers)
