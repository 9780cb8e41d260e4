"""Every kind of file that people write reads like the clean one however an editor saved it, and is
refused by name if it is not UTF-8."""

import json
import shutil

import pytest

from tests.app.server.harness import SHORT, Server
from tests.harness import Verbatim
from tests.limits.harness import QUESTION

SCHEMA = {"title": "café", "properties": {"a": {"enum": ["é"]}}, "required": ["a"]}
POLICIES = {"format": 1, "policies": {"p@1": {"owner": "José"}}, "routes": {}}
CASES = [{"custom_id": "é", **QUESTION}, {"custom_id": "b", **SHORT, "seed": 2}]

# The command that reads each kind of file. Capitals stand for the clean files of the other kinds.
COMMANDS = {
    "suite": "golden check SUITE -m MODEL --json",
    "golden": "golden check SUITE -m MODEL --json",
    "requests": "run -m MODEL --input REQUESTS",
    "workload": "ab -m MODEL --input WORKLOAD --tiers 1 --repeats 1 --similarity none --out OUT",
    "policies": "policy show POLICIES --json",
    "schema": "grammar check SCHEMA INSTANCE --json",
    "instance": "grammar check SCHEMA INSTANCE --json",
    "trust": "verify BUNDLE --trust TRUST --json",
    "checkpoint": "verify BUNDLE --trust TRUST --checkpoint CHECKPOINT --json",
    "response": "verify RESPONSE --trust TRUST --request QUESTION --json",
    "question": "verify RESPONSE --trust TRUST --request QUESTION --json",
}
LISTS = ["suite", "golden", "requests", "workload", "trust", "response"]
EXACT_LINES = ["checkpoint", "question"]  # these were signed, with the blank lines inside them


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def indented(value):
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def forms(kind, text):
    yield "\ufeff" + text.replace("\n", "\r\n")
    yield text.rstrip("\n").replace("\n", "  \n")
    yield "\r\n\n" + (text if kind in EXACT_LINES else text.replace("\n", "\n \n")) + "\n\n"
    if kind in LISTS:
        yield "\ufeff" + indented([json.loads(line) for line in text.split("\n") if line])


class Files:
    def __init__(self, folder, model, evidence):
        self.program = Verbatim(folder)
        self.paths = {kind: folder / kind for kind in [*COMMANDS, "out"]}
        self.paths |= {"suite": folder / "x.jsonl", "golden": folder / "x.golden.jsonl"}
        self.paths |= {"model": model, "bundle": evidence.bundle}
        texts = dict.fromkeys(["suite", "requests", "workload"], lines(CASES))
        texts |= {"policies": indented(POLICIES), "schema": indented(SCHEMA)}
        texts |= {"instance": indented({"a": "é"}), "question": evidence.request.read_text()}
        texts |= {k: getattr(evidence, k).read_text() for k in ["trust", "checkpoint", "response"]}
        for kind, text in texts.items():
            self.paths[kind].write_text(text)
        self.run("golden record SUITE -m MODEL --arithmetic portable-1").ok()

    def run(self, line):
        return self.program(*(self.paths[w.lower()] if w.isupper() else w for w in line.split()))

    def read_as(self, kind, content):
        clean = self.paths[kind].read_bytes()
        shutil.rmtree(self.paths["out"], ignore_errors=True)
        self.paths[kind].write_bytes(content)
        try:
            return self.run(COMMANDS[kind])
        finally:
            self.paths[kind].write_bytes(clean)

    def meaning(self, kind, text):
        """The result, without ids and timings."""
        result = self.read_as(kind, text.encode()).ok()
        if kind == "requests":
            return [(line["custom_id"], line["choices"]) for line in result.json_lines()]
        if kind == "workload":
            saved = next(self.paths["out"].glob("**/*.jsonl")).read_text()
            return json.loads(saved.split("\n")[0])["prompts"]
        if kind == "policies":
            return result.json()["policies"]
        return result.json()["cases"] if kind in ("suite", "golden") else result.json()


@pytest.fixture(scope="module")
def files(tmp_path_factory, tiny_model, evidence):
    return Files(tmp_path_factory.mktemp("saved"), tiny_model, evidence)


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_file_as_saved_reads_like_the_clean_one(files, kind):
    text = files.paths[kind].read_text()
    clean = files.meaning(kind, text)
    for form in forms(kind, text):
        assert files.meaning(kind, form) == clean, form


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_file_that_is_not_utf8_is_refused_with_its_line(files, kind):
    path = files.paths[kind]
    for encoding in ("utf-16", "utf-16-le"):
        content = path.read_text().encode("ascii", "ignore").decode().encode(encoding)
        files.read_as(kind, content).fails(2, path, "not UTF-8", "line 1")
    latin = b"\n\n" + path.read_bytes().replace(b"\n", b"\xe9\n", 1)
    files.read_as(kind, latin).fails(2, path, "not UTF-8", "0xe9", "line 3")


def test_an_indented_question_verifies_after_its_line_ends_have_changed(server, verbatim, tmp_path):
    question = indented(QUESTION)
    (tmp_path / "response").write_bytes(server("/v1/chat/completions", question.encode()).body)
    (tmp_path / "trust").write_text(server.verbatim("log", "key").ok().stdout)
    for text, status in [(question.replace("\n", "\r\n"), 0), (question.replace("Un", "Un "), 1)]:
        (tmp_path / "question").write_bytes(text.encode())
        flags = ("--trust", "trust", "--request", "question")
        verbatim("verify", "response", *flags, cwd=tmp_path).fails(status)


def test_a_key_file_is_read_as_saved_and_only_as_utf8(verbatim, tiny_model, tmp_path):
    path, text = tmp_path / "keys", "# José's team\n\nann a-long-key\nbob another-key"
    path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    keyed = Server(verbatim, tiny_model, "--api-keys", path)
    bearers = [{"Authorization": f"Bearer {key}"} for key in ("a-long-key", "another-key", "x")]
    statuses = [keyed("/v1/models", headers=bearer).status for bearer in bearers]
    assert (keyed.stop(), statuses) == (0, [200, 200, 401])
    for encoding in ("latin-1", "utf-16", "utf-16-be"):
        path.write_bytes(text.encode(encoding))
        verbatim("serve", "-m", "unread", "--api-keys", path).fails(2, path, "not UTF-8", "line 1")


def test_a_grammar_read_from_a_windows_file_means_the_same(server):
    text = '# café\nroot ::= a\n  \na ::= (\n  "é" | # one\n  "yes"\n)+\n'
    bodies = [
        SHORT | {"seed": 1, "max_tokens": 8, "structured_outputs": {"grammar": form}}
        for form in [text, *forms("grammar", text)]
    ]
    clean, *others = (server.complete(body).json()["choices"] for body in bodies)
    assert others == [clean] * 3


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_bodies_and_piped_prompts_that_are_not_utf8_say_so(server, verbatim, tiny_model, encoding):
    body = indented(QUESTION).encode(encoding)
    for route in ("/v1/chat/completions", "/tokenize"):
        assert "not UTF-8" in server(route, body).error(400)["message"]
    verbatim("run", "-m", tiny_model, "-", stdin=body).fails(2, "the prompt is not UTF-8", "line")


@pytest.mark.parametrize(
    "line",
    [
        "run -m MODEL TEXT",
        "run -m MODEL --system TEXT Hi",
        "run -m MODEL --stop TEXT Hi",
        "run -m MODEL --metadata TEXT Hi",
        "ab -m MODEL --prompt TEXT",
        "serve -m unread --served-model-name TEXT",
        "log rotate --reason TEXT",
        "log list --where TEXT",
    ],
)
def test_an_argument_that_is_not_utf8_says_so(verbatim, tiny_model, line):
    given = {"MODEL": tiny_model, "TEXT": b"k=caf\xe9"}
    verbatim(*(given.get(word, word) for word in line.split())).fails(2, "not UTF-8", "0xe9")


def test_a_path_need_not_be_utf8(verbatim, tmp_path):
    path = bytes(tmp_path) + b"/caf\xe9"
    with open(path, "w") as file:
        file.write(indented(POLICIES))
    verbatim("policy", "show", path).ok()
