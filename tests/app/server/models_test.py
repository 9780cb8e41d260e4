"""Several models in one server, with one store."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.server.harness import SHORT, Server, wait_for
from tests.harness import Verbatim, predicate, write_policies

NAMES = ("--served-model-name", "a", "--served-model-name", "b")
ASK = SHORT | {"seed": 1, "logprobs": 1}


@pytest.fixture(scope="module")
def pair(tiny_models):
    return {"a": tiny_models(), "b": tiny_models("qwen3", max_position_embeddings=256)}


def start(verbatim, pair, *flags, **options):
    return Server(verbatim, pair["a"], "-m", pair["b"], *NAMES, *flags, **options)


@pytest.fixture(scope="module")
def both(tmp_path_factory, pair):
    with start(Verbatim(tmp_path_factory.mktemp("both")), pair, "--max-model-len", 512) as running:
        yield running


def digests(server):
    return {model["id"]: model["digest"] for model in server("/v1/models").json()["data"]}


def manifests(verbatim, *where):
    """The manifest that each receipt leads to, by its model's digest."""
    found = {}
    for row in verbatim("log", "list", "--json", *where).ok().json():
        shown = verbatim("log", "show", row["id"], "--json", *where).ok().json()
        found[shown["predicate"]["model"]["digest"]] = shown["manifest"]
    return found


def test_each_model_answers_as_it_does_alone(both, pair, verbatim):
    alone = {name: verbatim.answers(folder, [ASK])[0] for name, folder in pair.items()}
    assert alone["a"]["choices"] != alone["b"]["choices"]
    names = list("ab" * 4)
    with ThreadPoolExecutor(len(names)) as threads:
        replies = list(threads.map(lambda name: both.complete(ASK | {"model": name}), names))
    for name, reply in zip(names, replies, strict=True):
        answer = reply.json()
        assert answer["model"] == name
        for member in ("choices", "system_fingerprint"):
            assert answer[member] == alone[name][member]
        assert predicate(answer)["model"]["digest"] == digests(both)[name]
    assert both.complete(ASK | {"model": str(pair["b"])}).json()["model"] == "b"


def test_the_models_are_listed_and_a_request_must_name_one(both, pair):
    listed = both("/v1/models").json()["data"]
    assert [(m["id"], m["root"], m["max_model_len"]) for m in listed] == [
        ("a", str(pair["a"]), 512),
        ("b", str(pair["b"]), 256),
    ]
    assert both("/v1/models/b").json() == listed[1]
    for path, body in (("/v1/completions", SHORT), ("/tokenize", {"prompt": "a"})):
        missing = both(path, body).error(400)
        unknown = both(path, body | {"model": "c"}).error(404, "model_not_found")
        assert all('has "a", "b"' in error["message"] for error in (missing, unknown))
        assert both(path, body | {"model": 1}).error(400)["param"] == missing["param"] == "model"
    long = {"prompt": [5] * 300, "max_tokens": 1}
    both.complete(long | {"model": "a"}).json()
    both.complete(long | {"model": "b"}).error(400, "context_length_exceeded")


def test_tokenizing_is_by_the_named_model(both):
    for name, context in (("a", 512), ("b", 256)):
        tokenized = both("/tokenize", {"model": name, "prompt": "Hello"}).json()
        assert tokenized["max_model_len"] == context
        spelled = both("/detokenize", {"model": name, "tokens": tokenized["tokens"]}).json()
        assert "Hello" in spelled["prompt"]
    assert both("/tokenizer_info/a").json() != both("/tokenizer_info/b").json()
    both("/tokenizer_info").error(400)


def test_metrics_and_log_lines_name_the_model(both):
    before = both.metrics()
    answer = both.complete(SHORT | {"model": "b"}).json()
    both.complete(SHORT | {"model": "b", "temperature": -1}).error(400)
    both.complete(SHORT).error(400)
    after = both.metrics()

    def rises(metric):
        return [after(metric, model_name=n) - before(metric, model_name=n) for n in ("a", "b", "")]

    assert rises("verbatim_requests_total") == [0, 1, 0]
    assert rises("vllm:prefix_cache_queries_total") == [0, answer["usage"]["prompt_tokens"], 0]
    assert rises("verbatim_errors_total") == [0, 1, 1]
    bound = "verbatim_request_memory_limit_bytes"
    assert after(bound) == after(bound, model_name="") > 0
    (line,) = wait_for(lambda: [line for line in both.log() if line.get("id") == answer["id"]])
    assert line["model"] == "b"


def test_a_mixed_store_and_its_bundle_replay_across_a_rotation(verbatim, pair, tmp_path):
    policies = write_policies(tmp_path / "policies.json", {"p@1": {}}, "default")
    with start(verbatim, pair, "--policies", policies) as server:
        first = [server.complete(ASK | {"model": name}).json() for name in "ab"]
        verbatim("log", "rotate").ok()
        later = [server.complete(ASK | {"model": name}).json() for name in "ba"]
    verbatim("verify").ok()
    assert verbatim("replay", "--all", "--threads", 1, "--json").ok().json()["matched"] == 4
    trust = verbatim.trust_file()
    for name, answers in (("all", first + later), ("second", first[1:])):
        ids, bundle = [answer["id"] for answer in answers], tmp_path / name
        verbatim("log", "export", *ids, "--with-model", "-o", bundle).ok()
        replayed = verbatim("replay", bundle, "--trust", trust, "--threads", 1, "--json")
        assert replayed.ok().json()["matched"] == len(ids)


def test_a_policy_that_requires_one_model_refuses_the_other(both, verbatim, pair, tmp_path):
    def write(**required):
        entries = {
            f"{r}@1": {"owner": "x", "require": {"model_digest": d}} for r, d in required.items()
        }
        routes = {route: [{"policy": f"{route}@1"}] for route in required}
        path.write_text(json.dumps({"format": 1, "policies": entries, "routes": routes}))

    def ask(model, route):
        return server.complete(SHORT | {"model": model, "route": route})

    path, known = tmp_path / "policies.json", digests(both)
    write(one=known["a"], two=known["b"])
    with start(verbatim, pair, "--policies", path) as server:
        assert ask("a", "one").json()["audit"]["policy"] == "one@1"
        assert 'one@1 requires another model than "b"' in ask("b", "one").error(400)["message"]
        write(three=known["a"], four="sha256:" + "0" * 64)
        server.process.send_signal(signal.SIGHUP)
        assert "four@1 requires" in str(wait_for(lambda: server.log("policies_refused")))
        ask("a", "three").error(400)
        assert ask("b", "two").json()["audit"]["policy"] == "two@1"


def test_a_pipeline_needs_no_model_names(both, serve, tiny_models, tmp_path):
    pinned = {"chat@1": {"require": {"model_digest": digests(both)["a"]}}}
    policies = write_policies(tmp_path / "policies.json", pinned, "default")
    embedder, reranker = tiny_models("bert"), tiny_models("bert_reranker")
    server = serve("-m", tiny_models(), "-m", reranker, "--policies", policies, model=embedder)
    steps = (
        ("/v1/embeddings", {"input": "hail"}, embedder),
        ("/v1/rerank", {"query": "hail", "documents": ["rain", "hail"]}, reranker),
        ("/v1/completions", SHORT, tiny_models()),
    )
    for path, body, model in steps:
        assert server(path, body, {"X-Verbatim-Metadata": "case=7"}).json()["model"] == model.name
    assert server("/tokenize", {"prompt": "a"}).json()["max_model_len"] == 4096
    server.complete(SHORT | {"model": embedder.name}).error(400)
    replayed = server.verbatim("replay", "--where", "case=7", "--threads", 1, "--json")
    assert replayed.ok().json()["matched"] == 3


def test_an_endpoint_that_no_model_suits_is_refused(both):
    assert (
        "no model here can answer" in both("/v1/embeddings", {"input": "a"}).error(400)["message"]
    )


def test_every_model_is_kept_watched_and_spared_by_expiry(both):
    copy = both.verbatim.store / "models" / digests(both)["b"].removeprefix("sha256:")
    both.verbatim("log", "expire", "--older-than", "0s").ok()
    assert len(list(copy.parent.iterdir())) == 2 and not both.log("model_not_kept")
    shutil.rmtree(copy)
    assert wait_for(lambda: both.log("model_kept"))[0]["model"] == "b"
    assert (copy / "config.json").exists() and both("/health").status == 200


def test_stopping_ends_the_requests_of_every_model(verbatim, pair):
    with start(verbatim, pair, "--drain-timeout", 0) as server:
        endless = {"prompt": ["Hello"] * 16, "max_tokens": 240, "ignore_eos": True, "n": 32}
        connections = [server.start(endless | {"model": name}) for name in "ab"]
        for name in "ab":
            wait_for(lambda n=name: server.metrics()("vllm:num_requests_running", model_name=n))
    for connection in connections:
        connection.close()
    assert [row["status"] for row in server.receipts()] == ["cancelled"] * 2


def test_models_may_be_operands(verbatim, pair):
    with verbatim.start("serve", *pair.values(), "--port", 0, "--threads", 1) as process:
        ready = process.stdout.readline()
        process.terminate()
    assert ready.startswith(b"listening on") and process.returncode == 0
    assert len(list((verbatim.store / "models").iterdir())) == 2


def test_a_bad_list_of_models_is_refused_before_the_store_is_made(verbatim, pair, tmp_path):
    a, b = pair.values()
    twin, namesake, cut = tmp_path / "twin", tmp_path / a.name, tmp_path / "cut"
    for copy, source in ((twin, a), (namesake, b), (cut, b)):
        shutil.copytree(source, copy)
    (cut / "tokenizer.json").write_text("{")
    for words, cause in (
        ((a, a), "are the same model"),
        ((a, twin), "are the same model"),
        ((a, namesake), f'would both be called "{a.name}"'),
        ((a, b, *NAMES[:2]), "once for each model"),
        ((a, b, *NAMES[:2] * 2), 'would both be called "a"'),
        ((a, "-m", b), "give every model with -m"),
        ((a, cut), f"cannot load {cut}"),
    ):
        verbatim("serve", *words, "--port", 0, "--threads", 1).fails(2, cause)
        assert not verbatim.store.exists()


def test_a_server_takes_sixteen_models(verbatim, serve, tiny_model, tmp_path):
    words = []
    for i in range(16):
        copy = shutil.copytree(tiny_model, tmp_path / f"model-{i}")
        with (copy / "config.json").open("a") as config:
            config.write(" " * (i + 1))  # for a digest of its own
        words += ["-m", copy]
    verbatim("serve", "-m", tiny_model, *words).fails(2, "the limit is 16")
    server = serve(*words[:-2], "--max-batch", 1, "--no-model-archive")
    assert len(digests(server)) == 16
    server.complete(SHORT | {"model": "model-14"}).json()


@pytest.mark.full
def test_models_share_a_gpus_memory(on_shim, pair, tiny_models):
    def kv_tokens(store, *others):
        with Server(on_shim, pair["a"], *others, "--device", "cuda", "--store", store) as server:
            for name in digests(server):
                server.complete({"model": name, "prompt": [5], "max_tokens": 1}).json()
        found = manifests(on_shim, "--store", store)
        assert all(m["model"]["digest"] == digest for digest, m in found.items())
        return [m["configuration"]["kv_tokens"] for m in found.values()]

    (alone,) = kv_tokens(on_shim.folder / "one")
    first, second = kv_tokens(on_shim.folder / "two", "-m", tiny_models(seed=1))
    assert all(0.3 * alone < tokens < 0.6 * alone for tokens in (first, second))
