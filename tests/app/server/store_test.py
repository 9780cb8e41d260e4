"""A server whose store is moved, locked or stalled: no answer leaves, and it says so."""

import contextlib
import fcntl
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest

from tests.app.server.harness import SHORT, begin_reply, read_reply, wait_for


def swap_for_a_copy(store):
    subprocess.run(["cp", "-a", store, store.with_name("new")], check=True)
    shutil.rmtree(store)
    store.symlink_to("new")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (swap_for_a_copy, "replaced"),
        (lambda store: subprocess.run("rm -r ./*", shell=True, cwd=store, check=True), "deleted"),
        (shutil.rmtree, "deleted"),
        (lambda store: (store / "audit.db-wal").unlink(), "deleted"),
    ],
    ids=["swapped", "emptied", "removed", "its log removed"],
)
def test_no_answer_leaves_once_the_store_is_not_at_its_path(serve, verbatim, harm, cause):
    server = serve()
    first = server.complete(SHORT).json()["id"]
    harm(verbatim.store)
    for body in (SHORT, SHORT | {"stream": True}):
        reply = server.complete(body)
        assert "X-Verbatim-Receipt" not in reply.headers
        message = reply.error(503)["message"]
        assert cause in message and "full" not in message
    server("/health").error(503, "store_unwritable")
    assert cause in wait_for(lambda: server.log("store_unwritable"))[0]["message"]
    server.stop()
    if cause == "replaced":
        assert [receipt["id"] for receipt in server.receipts()] == [first]


def test_a_store_that_is_put_back_or_linked_to_serves_again(serve, verbatim):
    server, away = serve(), verbatim.store.with_name("away")
    verbatim.store.rename(away)
    server.complete(SHORT).error(503)
    verbatim.store.symlink_to(away)
    assert server("/health").status == 200
    assert [server.complete(SHORT).json()["id"]] == [r["id"] for r in server.receipts()]


def test_a_request_whose_store_moves_during_its_commit_is_not_left_open(
    serve, verbatim, odd_machine
):
    server = serve(env=odd_machine(stall_while=verbatim.store.with_name("stall")))
    away = verbatim.store.with_name("away")
    with disk_stalled(verbatim.store):
        waiting = server.start(SHORT | {"prompt": "Quixotic"})
        wait_for(lambda: b"Quixotic" in (verbatim.store / "audit.db-wal").read_bytes())
        verbatim.store.rename(away)
    with waiting:
        read_reply(waiting).error(503)
    away.rename(verbatim.store)
    assert server("/health").status == 200
    assert [receipt["status"] for receipt in server.receipts()] == ["interrupted"]


def test_health_fails_when_the_new_key_cannot_be_read(serve, verbatim, tmp_path):
    server, key = serve(), tmp_path / "new.pem"
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    with frozen(server, verbatim):
        verbatim("log", "rotate", "--signing-key", key).ok()
        hidden = key.rename(tmp_path / "hidden.pem")
    server("/health").error(503, "store_unwritable")
    assert "needs its key" in wait_for(lambda: server.log("store_unwritable"))[0]["message"]
    hidden.rename(key)
    assert (server("/health").status, server.complete(SHORT).status) == (200, 200)


@contextlib.contextmanager
def frozen(server, verbatim):
    with lock_held(verbatim.store):  # so that it is not stopped in a transaction
        server.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    yield
    server.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def lock_held(store):
    with (store / "write.lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def transaction_open(store):
    with contextlib.closing(sqlite3.connect(store / "audit.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def disk_stalled(store):
    store.with_name("stall").touch()
    yield
    store.with_name("stall").unlink()


@pytest.mark.parametrize(
    "trouble",
    [
        lock_held,
        *(pytest.param(t, marks=pytest.mark.full) for t in (transaction_open, disk_stalled)),
    ],
)
def test_timeouts_and_sigterm_outlast_a_stuck_store(serve, verbatim, odd_machine, trouble):
    env = odd_machine(stall_while=verbatim.store.with_name("stall"))
    server = serve("--request-timeout", 0.5, "--drain-timeout", 0, env=env)
    with trouble(verbatim.store):
        late = server.complete(SHORT)
        late.error(503, "store_unwritable")
        assert "X-Verbatim-Receipt" not in late.headers
        server("/health").error(503, "store_unwritable")
        server.complete(SHORT).error(503, "store_unwritable")
        assert "lock" in wait_for(lambda: server.log("store_unwritable"))[0]["message"]
    wait_for(lambda: server("/health").status == 200)
    (late,) = wait_for(lambda: server.log("undelivered"))
    assert [late["id"]] == [receipt["id"] for receipt in server.receipts()]

    asked = server.metrics()("vllm:prefix_cache_queries_total")
    with trouble(verbatim.store), server.start(SHORT) as waiting:
        wait_for(lambda: server.metrics()("vllm:prefix_cache_queries_total") > asked)
        assert server.stop() == 3
        assert read_reply(waiting).status == 503
    assert "stopping without the store" in server.log("error")[-1]["message"]
    verbatim("verify").ok()


@pytest.mark.full
def test_a_command_gives_up_on_a_lock(verbatim, tiny_model):
    verbatim.answers(tiny_model, [SHORT])
    with lock_held(verbatim.store):
        verbatim("log", "expire", "--older-than", "1d").fails(3, "is locked", "10 seconds")


@pytest.mark.parametrize("flags", [("--write-timeout", 0.5), ("--max-unread-bytes", 1 << 20)])
def test_a_finished_response_that_is_cut_off_is_logged_and_counted(serve, flags):
    server = serve(*flags)
    large = {"prompt": ["\1" * 4000] * 4, "n": 128, "echo": True, "max_tokens": 0}  # gives 12 MB
    with server.start(large, window=1024) as stale:
        begin_reply(stale).close()
        if "--max-unread-bytes" in flags:
            server.complete(large).json()
        line = wait_for(server.log)[0]
    assert (line["status"], line["error"], line["delivered"]) == (200, "slow_reader", False)
    assert server.metrics()("verbatim_responses_undelivered_total") == 1
    server.complete(SHORT).json()
    wait_for(lambda: server.log()[-1]["delivered"])
