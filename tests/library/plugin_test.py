"""The pytest plugin, in a small project of its own, against the build at hand."""

import json
import os
import re
import select
import shutil
import sys
from xml.etree import ElementTree

import pytest

from tests import harness
from tools.tiny_models import write_model

CLIENT = """
import json, os, urllib.request, pytest
def post(verbatim, path, **body):
    return urllib.request.urlopen(verbatim.base_url + path, json.dumps(body).encode())
def ask(verbatim, text, max_tokens=6, **more):
    messages = [{"role": "user", "content": text}]
    return post(verbatim, "/chat/completions", messages=messages, max_tokens=max_tokens, **more)
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.goldens = folder / "goldens/test_app"
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.python = harness.Verbatim(folder, sys.executable)
        self.python.env = {k: v for k, v in self.python.env.items() if "PYTEST" not in k} | {
            "PATH": f"{harness.BUILD_DIR}:{os.environ['PATH']}",
            "PYTHONPATH": harness.ROOT / "library/python",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
            "PYTEST_PLUGINS": "verbatim_engine.testing.plugin",
            "TMPDIR": self.scratch,
            "no_proxy": "127.0.0.1",
        }

    def configure(self, *models, more=""):
        lines = "".join(f"\n    {model}" for model in models)
        (self.folder / "pytest.ini").write_text(f"[pytest]\nverbatim_model ={lines}\n{more}")

    def write(self, tests):
        (self.folder / "test_app.py").write_text(CLIENT + tests)
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)

    def run(self, *flags):
        """The text of each test's failure, by its name. There must be no error."""
        report = self.folder / "report.xml"
        self.last = self.python("-m", "pytest", "--junitxml", report, *flags, cwd=self.folder)
        cases = list(ElementTree.parse(report).iter("testcase"))
        assert cases and all(case.find("error") is None for case in cases), self.last.stdout
        failures = {c.get("name"): c.findtext("failure") for c in cases if c.findtext("failure")}
        assert self.last.status == bool(failures) and not list(self.scratch.glob("verbatim*"))
        return failures

    def files(self):
        return {path.name: path.read_bytes() for path in self.goldens.iterdir()}


@pytest.fixture
def project(tmp_path, tiny_model):
    made = Project(tmp_path)
    made.configure(tiny_model)
    return made


EVERY_CALL = """
import openai
from concurrent.futures import ThreadPoolExecutor
def test_all(verbatim):
    client = openai.OpenAI(base_url=verbatim.base_url, api_key="none")
    assert [model.id for model in client.models.list()] == ["chat", "embed", "rank"]
    def chat(text, **more):
        return client.chat.completions.create(
            model=verbatim.model, messages=[{"role": "user", "content": text}], max_tokens=40,
            user=os.urandom(8).hex(), **more)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(chat, os.environ.get("ORDER", "abcda")))
    assert list(chat("streamed", stream=True))
    chat("left early", stream=True).close()
    kept = client.completions.create(model="chat", prompt="A", max_tokens=4).id
    urllib.request.urlopen(f"{verbatim.base_url}/receipts/{kept}/copy").read()
    client.embeddings.create(model="embed", input=["a", "b"])
    post(verbatim, "/v1/rerank", query="a", documents=["b", "c"])
    post(verbatim, "/events", type="note", data={})
    with pytest.raises(openai.BadRequestError):
        chat("refused", temperature=-1)
"""


def test_every_call_becomes_an_ordinary_golden(project, verbatim, tiny_models):
    dated = write_model(project.folder / "dated", "default", 0)
    (dated / "chat_template.jinja").write_text(
        "{{ strftime_now('%j %H') }}{{ messages[0].content }}"
    )
    models = {"chat": dated, "embed": tiny_models("bert"), "rank": tiny_models("bert_reranker")}
    project.configure(*(f"{name}={folder}" for name, folder in models.items()))
    project.write(EVERY_CALL)
    assert project.run("--verbatim-update") == {}
    recorded = project.files()
    project.python.env["ORDER"] = "dcbaa"
    assert project.run() == {} and project.files() == recorded and len(recorded) == 6
    for mark, model, count in ("", "chat", 8), ("@embed", "embed", 1), ("@rank", "rank", 1):
        suite = project.goldens / f"test_all{mark}.jsonl"
        report = verbatim("golden", "check", suite, "-m", models[model], "--json").ok().json()
        assert report["passed"] == count and not any(case["changes"] for case in report["cases"])


def test_the_responses_and_messages_dialects_are_pinned(project, verbatim, tiny_model):
    """A response's items, which the next request repeats, have new ids in each run."""
    project.write("""
def test_it(verbatim):
    question = [{"role": "user", "content": "Hi"}]
    first = json.load(post(verbatim, "/responses", input=question, max_output_tokens=16))
    history = question + first["output"] + question
    post(verbatim, "/responses", input=history, max_output_tokens=16, stream=True).read()
    for stream in False, True:
        post(verbatim, "/v1/messages", messages=question, max_tokens=5, stream=stream).read()
    post(verbatim, "/v1/messages/count_tokens", messages=question)
""")
    assert project.run("--verbatim-update") == {} == project.run()
    suite = project.goldens / "test_it.jsonl"
    assert verbatim("golden", "check", suite, "-m", tiny_model, "--json").ok().json()["passed"] == 4


BEFORE = """
def test_same(verbatim): ask(verbatim, "same")
def test_edited(verbatim): ask(verbatim, "first"), ask(verbatim, "France")
def test_same_answer(verbatim): ask(verbatim, "a", stop=["never said"])
def test_more(verbatim): ask(verbatim, "a")
def test_fewer(verbatim): ask(verbatim, "a"), ask(verbatim, "b")
def test_none(verbatim): ask(verbatim, "a")
def test_no_fixture(verbatim): ask(verbatim, "a")
"""
AFTER = """
def test_same(verbatim): ask(verbatim, "same")
def test_edited(verbatim): ask(verbatim, "first"), ask(verbatim, "Italy")
def test_same_answer(verbatim): ask(verbatim, "a", stop=["nor this"])
def test_more(verbatim): ask(verbatim, "b"), ask(verbatim, "a")
def test_fewer(verbatim): ask(verbatim, "b")
def test_none(verbatim): pass
def test_no_fixture(): pass
def test_new(verbatim): ask(verbatim, "a")
"""


def test_each_change_fails_its_own_test_until_it_is_accepted(project):
    project.write(BEFORE)
    assert project.run("--verbatim-update") == {}
    before = project.files()
    project.write(AFTER)
    failures = project.run()
    expected = {
        "test_edited": r'#2: fail \(prompt\)\n.*\n    -.*\n    \+.*- .*"France"\n +\+ .*"Italy"',
        "test_same_answer": r"#1: fail \(prompt\).*its answer is the same",
        "test_more": r'#2: new.*1 passed.*\+ +"content": "b"',
        "test_fewer": r'#1: vanished.*no longer makes it.*1 passed.*- +"content": "a"',
        "test_none": "#1: vanished",
        "test_no_fixture": "#1: vanished",
        "test_new": "no golden is recorded",
    }
    assert failures.keys() == expected.keys() and project.files() == before
    for name, pattern in expected.items():
        assert re.search(f"{pattern}.*--verbatim-update", failures[name], re.S), failures[name]

    assert project.run("--verbatim-update", "-k", "edited or none") == {}
    after = project.files()
    moved = {name.partition(".")[0] for name in before if before[name] != after.get(name)}
    assert moved == {"test_edited", "test_none"} and len(after) == len(before) - 2
    assert project.run().keys() == expected.keys() - moved


def test_a_moved_answer_has_its_cause_and_a_damaged_file_its_line(project, tiny_models):
    project.write("""
def test_it(verbatim): ask(verbatim, "a")
def test_damaged(verbatim): ask(verbatim, "a")
def test_own_assertion(verbatim): assert ask(verbatim, "a") and "FAIL" not in os.environ
@pytest.mark.xfail(condition="'FAIL' in os.environ", reason="known", strict=True)
def test_expected(verbatim): ask(verbatim, "a")
""")
    assert project.run("--verbatim-update") == {}
    with (project.goldens / "test_damaged.golden.jsonl").open("a") as file:
        file.write("<<<<<<< HEAD\n")
    project.configure(tiny_models(seed=1), more="verbatim_arithmetic = hopper-1")
    project.python.env["FAIL"] = 1
    failures = project.run()
    assert failures.keys() == {"test_it", "test_damaged", "test_own_assertion"}
    moved = r"fail \(model\).*arithmetic was portable-1, and is hopper-1.*\n    -.*\n    \+"
    assert re.search(moved, failures["test_it"], re.S)
    assert "test_damaged.golden.jsonl, line 4" in failures["test_damaged"]
    assert "test_own_assertion#1: fail (model)" in project.last.stdout


def test_a_test_that_does_not_pass_is_not_pinned(project):
    project.write("""
import unittest
def test_fails(verbatim): assert not ask(verbatim, "a")
def test_skips(verbatim): ask(verbatim, "a"), pytest.skip()
def test_subtest(verbatim, subtests):
    with subtests.test(): assert not ask(verbatim, "a")
def test_subtests_pass(verbatim, subtests):
    for text in "ab":
        with subtests.test(): ask(verbatim, text)
class Old(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def serve(self, verbatim): self.verbatim = verbatim
    def test_unit(self): self.assertFalse(ask(self.verbatim, "a"))
@pytest.fixture
def late(verbatim):
    yield
    with pytest.raises(OSError, match="400"): ask(verbatim, "a")
def test_late(late): pass
""")
    project.run("--verbatim-update")
    assert project.files().keys() == {"test_subtests_pass.jsonl", "test_subtests_pass.golden.jsonl"}
    assert project.files()["test_subtests_pass.jsonl"].count(b"\n") == 2
    named = re.findall(r"not updated, as it did not pass: .*::(\w+)", project.last.stdout)
    assert named == ["test_fails", "test_skips", "test_subtest", "test_unit"]


@pytest.mark.full
def test_workers_share_one_server_and_each_name_has_its_own_file(project):
    project.write("""
class TestNames:
    @pytest.mark.parametrize("text", ["a/b", "a_b", "a@b", "../é", "x" * 300, "a.golden.jsonl"])
    def test_it(self, verbatim, text):
        key = urllib.request.urlopen(verbatim.base_url + "/checkpoint").readline().decode()
        with open("seen", "a") as seen: print(os.getpid(), key, end="", file=seen)
        ask(verbatim, text)
""")
    assert project.run("--verbatim-update", "-p", "xdist", "-n", "2") == {}
    assert "updated the goldens of 6 tests" in project.last.stdout and len(project.files()) == 12
    workers, logs = zip(*map(str.split, (project.folder / "seen").open()), strict=True)
    assert (len(set(workers)), len(set(logs))) == (2, 1)
    assert project.run() == {}


def test_a_route_in_a_header_is_in_the_case(project, verbatim, tiny_model):
    policies = harness.write_policies(
        project.folder / "p.json", {"p@1": {"defaults": {"top_k": 2}}}
    )
    project.configure(tiny_model, more="verbatim_flags = --policies p.json")
    project.write("""
def test_it(verbatim):
    chunks, route = iter([b'{"prompt": "A", ', b'"max_tokens": 4}']), {"X-Verbatim-Route": "r"}
    request = urllib.request.Request(verbatim.base_url + "/completions", chunks, route)
    urllib.request.urlopen(request)
""")
    assert project.run("--verbatim-update") == {}
    suite = project.goldens / "test_it.jsonl"
    assert json.loads(suite.read_text())["body"]["route"] == "r"
    verbatim("golden", "check", suite, "-m", tiny_model, "--policies", policies).ok()


@pytest.mark.full
def test_the_flags_and_key_of_a_team_that_ran_vllm(project, verbatim, tiny_model):
    template = project.folder / "t.jinja"
    template.write_text("Q: {{ messages[0].content }}")
    flags = "verbatim_flags = --chat-template t.jinja --served-model-name first second"
    project.configure(tiny_model, more=flags)
    project.python.env["VLLM_API_KEY"] = "the-application-has-one"
    project.write("""
def test_it(verbatim):
    assert verbatim.models == ("first",) and ask(verbatim, "a", model="second")
""")
    assert project.run("--verbatim-update") == {}
    suite = project.goldens / "test_it.jsonl"
    verbatim("golden", "check", suite, "-m", tiny_model, "--chat-template", template).ok()
    template.write_text("Question: {{ messages[0].content }}")
    assert "prompt: the chat template (--chat-template) was" in project.run()["test_it"]

    project.configure(tiny_model, more="verbatim_flags = --api-key 0123456789abcdef0123")
    assert (
        "give none in verbatim_flags" in project.python("-m", "pytest", cwd=project.folder).stdout
    )
    both = verbatim("serve", tiny_model, "--seed", 1, "--default-seed", 1)
    both.fails(2, "--default-seed", "choose one")


def test_the_server_starts_only_for_a_test_that_needs_it(project):
    project.configure("./absent")
    project.write("def test_plain(): pass\ndef test_it(verbatim): pass\n")
    assert project.run("-k", "plain") == {}
    printed = project.python("-m", "pytest", cwd=project.folder).stdout
    assert re.search("the server did not start:\n.*absent.*1 passed, 1 error", printed, re.S)
    project.configure()
    assert "set verbatim_model" in project.python("-m", "pytest", cwd=project.folder).stdout


def test_the_server_ends_with_a_pytest_that_is_killed(project):
    project.write("""
import glob, signal
def test_it(verbatim):
    print(*(open(name).read() for name in glob.glob("/proc/self/task/*/children")), flush=True)
    signal.pause()
""")
    with project.python.start("-m", "pytest", "-qqs", cwd=project.folder) as process:
        try:
            (pid,) = map(int, process.stdout.readline().split())
            with open(f"/proc/{pid}/cmdline") as words:
                assert "\0serve\0--host\x00127.0.0.1\0" in words.read()
            server = os.pidfd_open(pid)
        finally:
            process.kill()
    assert select.select([server], [], [], harness.TIME_LIMIT)[0]
    os.close(server)
