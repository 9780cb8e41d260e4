"""The Python module, over the library of the build at hand."""

import ctypes
import gc
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import verbatim_engine as ve
from examples.timestamp_authority import Authority
from tests import harness
from tests.audit.keys import key_in_file
from tests.audit.outsiders import made_up_key, running
from tools.tiny_models.adapters import write_adapter

LIBRARY = harness.BUILD_DIR / "library/libverbatim.so.1"
SHORT = {"max_tokens": 8, "seed": 3}
ENDLESS = {"ignore_eos": True, "n": 64, "max_tokens": 4000}


@pytest.fixture(autouse=True)
def library(verbatim, monkeypatch):
    ctypes.CDLL(LIBRARY)  # after which it is found by its name
    monkeypatch.setenv("VERBATIM_STORE", str(verbatim.store))


@pytest.fixture
def model(library, tiny_model):
    with ve.Model(tiny_model, max_batch=8) as opened:
        yield opened


@pytest.fixture
def python(verbatim):
    program = harness.Verbatim(verbatim.folder, sys.executable)
    program.env |= {
        "LD_LIBRARY_PATH": LIBRARY.parent,
        "PYTHONPATH": harness.ROOT / "library/python",
    }
    return program


def statuses(verbatim):
    return [receipt["status"] for receipt in verbatim("log", "list", "--json").ok().json()]


def until_a_thread_reads():
    while all(frame.f_code.co_name != "call_for_json" for frame in sys._current_frames().values()):
        time.sleep(0.001)


def test_whole_and_streamed_answers_are_the_programs(verbatim, model, tiny_model):
    bodies = [{"messages": [{"role": "user", "content": "Hé"}], **SHORT}, {"prompt": "A", **SHORT}]
    chat, plain = verbatim.answers(tiny_model, bodies)
    answer, continued = model.generate("Hé", **SHORT), model.complete("A", **SHORT)
    assert (answer["choices"], continued["choices"]) == (chat["choices"], plain["choices"])
    assert answer.text == chat["choices"][0]["message"]["content"] != ""
    usage = {"stream_options": {"include_usage": True}}
    chunks = list(model.stream("Hé", **SHORT, **usage))
    assert "".join(chunk.text for chunk in chunks) == answer.text
    assert "".join(chunk.text for chunk in model.request_stream(bodies[1])) == continued.text

    trust = verbatim.trust_file()
    assert ve.verify_response(answer, trust=trust, request=bodies[0])["ok"]
    assert ve.verify_response(chunks, trust=trust)["ok"]
    assert ve.verify() == verbatim("verify", "--json").ok().json()
    assert ve.replay(answer.id, chunks[-1].id)["matched"] == 2
    assert ve.version() == verbatim("--version").stdout.split()[1]


def test_the_text_is_found_in_every_dialect(model):
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hé"}]
    text = model.generate(said, **SHORT).text
    assert model.generate("Hé", system="Be brief.", **SHORT).text == text != ""
    for stream in (
        model.stream("Hé", system="Be brief.", **SHORT),
        model.request_stream({"input": "Hé", "instructions": "Be brief.", **SHORT}),
    ):
        assert "".join(chunk.text for chunk in stream) == text


def test_embeddings_and_rankings_are_the_programs(verbatim, tiny_models):
    texts = ["the quick fox", "a"]
    (theirs,) = verbatim.answers(tiny_models("bert"), [{"input": texts}])
    with ve.Model(tiny_models("bert")) as model:
        vectors = model.embed(texts).vectors
        packed = model.embed(texts, encoding_format="base64").vectors
    assert vectors == [item["embedding"] for item in theirs["data"]]
    assert packed == [[ctypes.c_float(value).value for value in vector] for vector in vectors]
    (theirs,) = verbatim.answers(tiny_models("bert_reranker"), [{"query": "a", "documents": texts}])
    with ve.Model(tiny_models("bert_reranker")) as model:
        scores = model.rerank("a", texts).scores
    assert scores == [(each["index"], each["relevance_score"]) for each in theirs["results"]]
    assert ve.replay(all=True)["matched"] == 5


def test_each_status_is_an_exception(verbatim, model, tiny_model):
    with pytest.raises(ve.BadInput, match="temperature") as refused:
        model.generate("Hi", temperature=-1)
    assert refused.value.param == "temperature"
    for call, words in [
        (lambda: ve.Model(tiny_model, max_bacth=1), "max-bacth"),
        (lambda: model.generate("Hi", stream=True), r"stream\(\)"),
        (lambda: model.generate("Hi", top_p=float("nan")), "JSON"),
        (lambda: model.embed("Hi"), "embed"),
        (lambda: ve.verify_response("{}\0", trust="t"), "NUL"),
    ]:
        with pytest.raises(ve.BadInput, match=words):
            call()

    answer = model.generate("Hi", **SHORT)
    answer["choices"][0]["message"]["content"] += "!"
    with pytest.raises(ve.CheckFailed) as failed:
        ve.verify_response(json.dumps(answer), trust=verbatim.trust_file())
    assert failed.value.report["ok"] is False
    model.close()
    verbatim("log", "erase", answer.id, "--reason", "asked").ok()
    with pytest.raises(ve.Unavailable):
        ve.replay(answer.id)
    with pytest.raises(ve.BadInput, match="the model is closed"):
        model.generate("Hi")


def test_threads_get_the_answers_that_they_would_alone(model):
    def choices(seed):
        return model.complete("A", seed=seed % 2, max_tokens=24, ignore_eos=True)["choices"]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(choices, range(12))) == [choices(0), choices(1)] * 6


def test_a_request_waits_for_the_memory_that_others_hold(tiny_model, monkeypatch):
    held, waits = [], []

    def make_room(_):
        waits.append(len(held))
        held.clear()

    monkeypatch.setattr("verbatim_engine._model.time", SimpleNamespace(sleep=make_room))
    with ve.Model(tiny_model, max_request_memory="16M", max_batch=1) as model:
        for _ in range(1000):
            stream = model.stream("Hi", **{**ENDLESS, "n": 2})
            if waits:
                break
            held.append(stream)
        assert waits[0] > 0 and next(stream).id


def test_a_stream_that_is_cancelled_closed_or_dropped_has_a_receipt(verbatim, model):
    cancelled, closed, dropped = (model.stream("Hi", **ENDLESS) for _ in range(3))
    next(cancelled)
    cancelled.cancel()
    assert "audit" in list(cancelled)[-1]
    closed.close()
    assert list(closed) == []
    del dropped
    gc.collect()
    assert model.generate("Hi", **SHORT).text  # they no longer hold the batch
    model.close()
    assert sorted(statuses(verbatim)) == ["cancelled"] * 3 + ["completed"]


def test_closing_a_model_ends_another_threads_wait(model):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(model.generate, "Hi", **ENDLESS)
        until_a_thread_reads()
        model.close()
        with pytest.raises(ve.Unavailable, match="closed before rcpt-"):
            waiting.result()


def test_ctrl_c_cancels_a_request_and_leaves_the_model_usable(verbatim, model):
    def interrupt_once_it_waits():
        until_a_thread_reads()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_waits, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.generate("Hi", **ENDLESS)
    model.generate("Hi", **SHORT)
    model.close()
    assert sorted(statuses(verbatim)) == ["cancelled", "completed"]


def test_ctrl_c_ends_the_wait_for_a_model_to_open(python, tiny_model, tmp_path):
    os.mkfifo(tmp_path / "policies")
    host = "import sys, verbatim_engine; verbatim_engine.Model(sys.argv[1], policies=sys.argv[2])"
    with python.start("-Bc", host, tiny_model, tmp_path / "policies") as process:
        with open(tmp_path / "policies", "w"):  # the library now waits to read it
            process.send_signal(signal.SIGINT)
            assert process.wait(harness.TIME_LIMIT) == -signal.SIGINT


def test_an_exit_writes_open_receipts_and_a_fork_touches_none(verbatim, python, tiny_model):
    host = f"""
import os, sys, verbatim_engine
model = verbatim_engine.Model(sys.argv[1])
stream = model.stream("Hi", **{ENDLESS})
next(stream)
if os.fork() == 0:
    try:
        model.generate("Hi")
    except verbatim_engine.BadInput as refusal:
        print(refusal)
else:
    assert os.wait()[1] == 0
"""
    assert "before a fork" in python("-Bc", host, tiny_model).ok().stdout
    assert statuses(verbatim) == ["cancelled"]


def test_encrypted_content_needs_its_keys(tiny_model, tmp_path):
    keys = {
        "content_key": key_in_file(tmp_path / "key.pem"),
        "content_key_store": tmp_path / "keys",
    }
    with ve.Model(tiny_model, **keys) as model:
        model.complete("A", **SHORT)
    assert ve.verify(**keys)["content"]["present"] == ve.replay(all=True, **keys)["matched"] == 1
    with pytest.raises(ve.Unavailable, match="content-key"):
        ve.verify()


def test_a_root_vouches_and_anchors_are_checked(verbatim, tiny_model, tmp_path):
    root, trust, witnesses = key_in_file(tmp_path / "root"), tmp_path / "trust", tmp_path / "w"
    trust.write_text(verbatim("log", "key", "--root-key", root).ok().stdout)
    with ve.Model(tiny_model, root_key=root) as model:
        answer = model.complete("A", **SHORT)
    assert ve.verify_response(answer, trust=trust)["checks"]["trusted_key"] == "pass"
    with running(Authority(tmp_path / "authority")) as authority:
        flags = ("--timestamp-url", authority.url)
        verbatim("log", "anchor", *flags, env={"no_proxy": "127.0.0.1"}).ok()
    (dated,) = ve.verify(trust=trust, timestamp_ca=authority.ca)["anchors"]["receipts"]
    assert dated["id"] == answer["id"] and dated["existed_by"]["timestamp"] > dated["time"]
    witnesses.write_text(f"witness ann {made_up_key('ann')}\nquorum ann\n")
    with pytest.raises(ve.CheckFailed, match="ann is missing"):
        ve.verify(trust=trust, witnesses=witnesses)


def test_a_request_chooses_an_adapter(tiny_model, tmp_path):
    folder = write_adapter(tmp_path / "a", tiny_model)
    with ve.Model(folder) as alone:
        wanted = alone.complete("Hi", **SHORT).text
    with ve.Model(tiny_model, lora_modules=[f"mine={folder}"]) as both:
        assert both.complete("Hi", model="mine", **SHORT).text == wanted
        assert both.complete("Hi", **SHORT).text != wanted


def test_a_model_is_split_by_either_option(verbatim, tiny_model):
    ways = [{"device": "cpu"}, {"device": "cpu,cpu"}, {"device": "cpu", "tensor_parallel_size": 2}]
    texts, counts = set(), []
    for options in ways:
        with ve.Model(tiny_model, **options) as model:
            answer = model.complete("Hi", **SHORT)
        texts.add(answer.text)
        manifest = verbatim("log", "show", answer.id, "--json").ok().json()["manifest"]
        counts.append(len(manifest.get("devices", [])))
    assert (len(texts), counts) == (1, [0, 2, 2])
