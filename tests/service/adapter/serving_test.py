"""Adapters are served beside their base, and are in all the evidence."""

import hashlib
import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.app.server.harness import Server
from tests.audit.archive.harness import Site
from tests.audit.buckets import Mock
from tests.audit.keys import key_in_file
from tests.audit.outsiders import running
from tests.harness import SOAKING, predicate, write_json_lines, write_policies
from tests.replay.golden_harness import Suite
from tests.service.hub.conftest import cache, hub  # noqa: F401
from tests.service.hub.mock_hub import NAME
from tools.tiny_models.adapters import CONFIG, WEIGHTS

BODY = {"prompt": "Hello there, " * 30, "max_tokens": 6, "seed": 1, "logprobs": 0}


def dir_hash(named):
    lines = "".join(f"{digest.removeprefix('sha256:')}  {name}\n" for name, digest in named)
    return "sha256:" + hashlib.sha256(lines.encode()).hexdigest()


def digest_of(folder):
    files = sorted(folder.iterdir())
    return dir_hash((f.name, hashlib.sha256(f.read_bytes()).hexdigest()) for f in files)


def bits(response):
    return response["choices"][0]["logprobs"]["token_logprobs"]


@pytest.fixture
def mixed(verbatim, adapt, tiny_model, tmp_path):
    """Answers of a base and two adapters, whose folders have moved to `away`."""
    base = shutil.copytree(tiny_model, tmp_path / "here/base")
    flags = [f"--lora-modules={n}={adapt(f'here/{n}', base, seed=i)}" for i, n in enumerate("ab")]
    bodies = [BODY | {"model": name} for name in ("a", "base", "b", "a")]
    answers = verbatim.answers(base, bodies, *flags)
    (tmp_path / "here").rename(tmp_path / "away")
    return answers


def test_a_server_has_many_on_one_base(verbatim, adapt, tiny_model):
    folders = {"tiny": tiny_model, "a": adapt("a"), "b": adapt("b", seed=1, r=3)}
    (folders["b"] / "chat_template.jinja").write_text("{{ messages[0].content }}")
    alone = {name: bits(verbatim.answers(folder, [BODY])[0]) for name, folder in folders.items()}
    assert len({tuple(each) for each in alone.values()}) == 3
    described = json.dumps({"name": "b", "path": str(folders["b"]), "base_model_name": "x"})
    flags = ["--served-model-name", "tiny", "--enable-lora", "--max-lora-rank", 64]
    with Server(
        verbatim, tiny_model, *flags, "--lora-modules", f"a={folders['a']}", described
    ) as server:
        names = [*folders] * 4
        with ThreadPoolExecutor(len(names)) as pool:
            replies = list(pool.map(lambda n: server.complete(BODY | {"model": n}).json(), names))
        assert [(r["model"], bits(r)) for r in replies] == [(n, alone[n]) for n in names]
        assert bits(server.complete(BODY).json()) == alone["tiny"]
        server.complete(BODY | {"model": "c"}).error(404, "model_not_found")
        listed = server("/v1/models").json()["data"]
        assert [(m["id"], m.get("parent")) for m in listed] == [
            ("tiny", None),
            ("a", "tiny"),
            ("b", "tiny"),
        ]
        assert listed[1]["adapter_digest"] == digest_of(folders["a"])
        chat = {"messages": [{"role": "user", "content": "Hi"}]}
        counts = [server("/tokenize", chat | {"model": n}).json()["count"] for n in folders]
        assert counts[0] == counts[1] > counts[2]
        assert server("/metrics").body.count(b"\nvllm:num_requests_running{") == 1
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 16


def test_bad_lists_of_adapters_are_refused(verbatim, adapt, tiny_model):
    one, same, other = adapt("one"), adapt("same"), adapt("other", seed=1)
    for modules, words in [
        ([one], "NAME=MODEL"),
        ([f"a={tiny_model}"], "no adapter"),
        ([f"a={one}", f"b={same}"], "same adapter"),
        ([f"a={one}", f"a={other}"], "both be called"),
        (['{"name": "a", "path": "b", "weight": 2}'], "weight"),
    ]:
        verbatim("run", "-m", tiny_model, *(f"--lora-modules={m}" for m in modules), "Hi").fails(
            2, words
        )


def test_a_receipt_names_both_parts(verbatim, mixed, tmp_path):
    adapted, plain = mixed[:2]
    named, own = predicate(adapted)["model"], digest_of(tmp_path / "away/a")
    assert named["base"]["digest"] == plain["audit"]["model_digest"]
    assert named["adapter"]["digest"] == adapted["audit"]["adapter_digest"] == own
    whole = dir_hash([("adapter", own), ("base", named["base"]["digest"])])
    assert named["digest"] == adapted["audit"]["model_digest"] == whole
    assert "adapter" not in predicate(plain)["model"] and "adapter_digest" not in plain["audit"]
    for wanted, count in [(whole, 2), (own, 2), (own[:19], 2), (named["base"]["digest"], 4)]:
        assert len(verbatim("log", "list", "--model-digest", wanted, "--json").ok().json()) == count

    page, saved = tmp_path / "page.html", tmp_path / "saved.json"
    verbatim("log", "show", adapted["id"], "--report", page, "--replay").ok()
    assert own in page.read_text()
    assert own in verbatim("log", "show", adapted["id"]).ok().stdout
    check = ("verify", saved, "--json", "--trust", verbatim.trust_file())
    saved.write_text(json.dumps(adapted))
    assert verbatim(*check).ok().json()["adapters"] == {own: 1}
    adapted["audit"]["adapter_digest"] = whole
    saved.write_text(json.dumps(adapted))
    assert "adapter_digest" in "".join(verbatim(*check).fails(1)[1:])


def test_an_erasure_by_a_base_says_that_it_reaches_the_adapters(verbatim, mixed):
    adapted, plain = (answer["audit"] for answer in mixed[:2])
    erase = ("log", "erase", "--reason", "withdrawn", "--json", "--model-digest")
    assert "its adapters" in " ".join(verbatim("log", "erase", "--help").ok().stdout.split())
    tried = verbatim(*erase, plain["model_digest"], "--dry-run").ok()
    assert "adapters' receipts too: 3 of these 4" in tried.stderr
    done = verbatim(*erase, adapted["adapter_digest"]).ok()
    assert done.json()["erased"] == 2 and "adapters" not in done.stderr
    done = verbatim(*erase, plain["model_digest"]).ok()
    assert done.json()["erased"] == 2 and "1 of these 2" in done.stderr


def test_a_mixed_store_replays_and_exports_with_one_copy_of_the_base(verbatim, mixed, tmp_path):
    kept, bundle, away = verbatim.store / "models", tmp_path / "bundle", tmp_path / "away"
    assert verbatim("replay", "--all", "--json").ok().json()["matched"] == 4
    verbatim("log", "export", "--all", "--with-model", "-o", bundle).ok()
    assert len(list(kept.iterdir())) == len(list((bundle / "model").iterdir())) == 3
    jobs = [
        f.read_text() for f in (bundle / "openings").iterdir() if b"/job/" in f.read_bytes()[:20]
    ]
    assert sum(f'"adapter":"{digest_of(away / "a")}"' in job for job in jobs) == 2
    shutil.rmtree(kept)
    trust = ("--trust", verbatim.trust_file())
    assert verbatim("replay", bundle, *trust, "--json").ok().json()["matched"] == 4

    verbatim("replay", mixed[0]["id"], "-m", away / "base").fails(3, "the adapter sha256:")
    verbatim("replay", mixed[0]["id"], "-m", f"{away / 'base'}+{away / 'b'}").fails(
        3, "wrong model"
    )
    verbatim("replay", "--all", *(f"--model={away / name}" for name in ("a", "b", "base"))).ok()
    verbatim(
        "replay", mixed[0]["id"], "-m", f"{away / 'base'}+{away / 'a'}", "--max-memory", "4G"
    ).ok()


def test_a_copy_goes_with_the_last_receipt_that_needs_it(verbatim, mixed):
    def kept():
        return len(list((verbatim.store / "models").iterdir()))

    verbatim("log", "hold", mixed[0]["id"], "--reason", "a suit").ok()
    verbatim("log", "expire", "--older-than", "0s").ok()
    assert kept() == 2
    verbatim("replay", mixed[0]["id"]).ok()


def test_the_archive_has_both_parts(verbatim, adapt, tiny_model, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "here/base")
    with running(Mock()) as bucket:
        site = Site(verbatim, bucket.port)
        key_in_file(site.folder / "content.pem")
        site.ask(adapt("here/a", base), {})
        site.upload().ok()
        shutil.rmtree(tmp_path / "here")
        shutil.rmtree(verbatim.store)
        assert site.read("replay", "--all", "--json").ok().json()["matched"] == 1


def test_a_policy_pins_what_it_names(verbatim, adapt, tiny_model, tmp_path):
    folders = {name: adapt(name, seed=i) for i, name in enumerate("ab")}
    pins = verbatim("pull", folders["a"], "--json").ok().json()
    base, own = (
        {"model_digest": pins["base"]["model_digest"]},
        {"adapter_digest": pins["adapter_digest"]},
    )
    names, versions = [str(tiny_model), "a", "b"], itertools.count(2)
    requests = write_json_lines(
        tmp_path / "in.jsonl", [BODY | {"model": n, "route": "r"} for n in names]
    )
    flags = [f"--lora-modules={name}={folder}" for name, folder in folders.items()]
    for required, admitted in [
        (base, 0),
        (own, 1),
        (base | own, 1),
        ({"model_digest": pins["model_digest"]}, 1),
    ]:
        policies = write_policies(
            tmp_path / "p.json", {f"p@{next(versions)}": {"require": required}}
        )
        result = verbatim(
            "run", "-m", tiny_model, *flags, "--policies", policies, "--input", requests
        )
        assert ["error" not in line for line in result.json_lines()] == [
            i == admitted for i in range(3)
        ]
    write_policies(policies, {"p@1": {"require": base}})
    verbatim("run", "-m", folders["a"], "--policies", policies, "Hi").fails(
        2, "requires model_digest"
    )


def test_a_golden_check_names_the_adapter(verbatim, adapt, tiny_model):
    suite = Suite(verbatim, adapt())
    suite.record()
    suite.check()
    for suite.model in (adapt("b", seed=1), tiny_model):
        row = suite.check(status=1)["greedy"]
        assert [change["cause"] for change in row["changes"]] == ["adapter"]
        assert digest_of(verbatim.folder / "a") in row["changes"][0]["what"]


def test_whatif_takes_one(verbatim, mixed, tmp_path):
    own = f"{tmp_path / 'away/base'}+{tmp_path / 'away/a'}"
    assert verbatim("whatif", "--all", "--json").ok().json()["changed"] == 0
    report = verbatim("whatif", "--all", "-m", own, "--json").ok().json()
    changed = {row["id"]: row["changed"] for row in report["results"]}
    assert [changed[answer["id"]] for answer in mixed] == [False, True, True, False]


@pytest.mark.skipif(not SOAKING, reason="tools/soak runs it")
def test_bench_and_ab_take_one(verbatim, mixed, tmp_path):
    base, own = tmp_path / "away/base", f"{tmp_path / 'away/base'}+{tmp_path / 'away/a'}"
    verbatim("bench", "-m", own, "--workload", "2x8+2", "--repeats", 1).ok()
    design = ["--tiers=1", "--repeats=2", "--similarity=none", "--out", tmp_path / "ab"]
    verbatim("ab", "-m", base, "--a=invariant", f"--b=model={own}", *design).ok()
    assert mixed[0]["audit"]["adapter_digest"] in (tmp_path / "ab/b.jsonl").read_text()


@pytest.mark.parametrize("hub", ["hub"], indirect=True)
def test_one_on_the_hub_brings_its_base(verbatim, hub, adapt, tiny_model, tmp_path):  # noqa: F811
    """The mock gives every name the same commits, so revisions tell the two apart."""
    commit = hub.publish(tiny_model, "v1")
    folder = adapt(base_model_name_or_path=NAME, revision="v1")
    hub.publish(folder, "lora", {"adapter_model.bin": b"x", "chat_template.jinja": b"B"})
    [answer] = verbatim.answers(f"{NAME}@lora", [BODY])
    assert predicate(answer)["model"]["base"]["commit"] == commit
    assert not hub.downloads(".bin") and hub.downloads(".jinja")
    offline = {"HF_HUB_OFFLINE": 1}
    [again] = verbatim.answers(f"{NAME}@lora", [BODY], env=offline)
    assert again["audit"]["model_digest"] == answer["audit"]["model_digest"]
    verbatim("replay", "--all", env=offline).ok()

    trained_from = f"/trainer/hub/models--org--tiny/snapshots/{commit}/"
    assert bits(
        verbatim.answers(adapt("b", base_model_name_or_path=trained_from), [BODY])[0]
    ) == bits(answer)
    hub.publish(adapt("c"), "local")
    verbatim("pull", f"{NAME}@local").fails(3, "BASE+ADAPTER")
    hub.seen.clear()
    hub.publish(folder, "dora", {CONFIG: b'{"peft_type": "LORA", "use_dora": true}', WEIGHTS: b"x"})
    verbatim("pull", f"{NAME}@dora").fails(2, "DoRA")
    assert not hub.downloads(WEIGHTS)


def test_an_adapter_may_bring_a_base_of_its_own(verbatim, adapt, tiny_model, tiny_models):
    other = tiny_models("qwen3")
    flag = f"--lora-modules=a={other}+{adapt(base=other)}"
    _, beside = verbatim.answers(tiny_model, [BODY, BODY | {"model": "a"}], flag)
    assert bits(beside) == bits(verbatim.answers(verbatim.folder / "a", [BODY])[0])
    scoring = ("--max-memory", "4G", "--input", "-")
    verbatim("run", "-m", tiny_model, flag, *scoring).fails(2, "one base")


def test_a_receipt_crosses_devices(verbatim, adapt):
    folder = adapt()
    [one], [two] = (verbatim.answers(folder, [BODY], "--device", d) for d in ("cpu", "cpu,cpu"))
    assert bits(one) == bits(two)
    verbatim("replay", one["id"], "--device", "cpu,cpu").ok()
    verbatim("replay", two["id"], "--device", "cpu").ok()


@pytest.mark.full
def test_a_receipt_crosses_between_the_shim_and_the_cpu(verbatim, on_shim, adapt):
    body, folder = BODY | {"prompt": "Hi", "max_tokens": 2}, adapt()
    [there] = on_shim.answers(folder, [body], "--device", "cuda")
    assert predicate(there)["cuda"]["runtime"]
    [here] = verbatim.answers(folder, [body], "--arithmetic", there["audit"]["arithmetic"])
    assert bits(here) == bits(there)
    verbatim("replay", there["id"], "--device", "cpu").ok()
