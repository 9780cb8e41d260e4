"""`whatif --url`. Every server is the test's own."""

import contextlib
import http.server
import json
import threading

import pytest

from tests.app.server.harness import Server
from tests.app.whatif.harness import EXACT, claim, rows, some, text, whatif
from tests.harness import Verbatim, predicate
from tests.request.odd_models import with_template
from tools.tiny_models import CHAT_TEMPLATE

REFERENCES = {"request_id": "r-private", "prompt_version": "v-private", "custom_id": "c-private"}


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return Verbatim(tmp_path / "elsewhere")


def test_a_server_gives_what_this_machine_does_and_learns_no_reference(
    verbatim, elsewhere, tiny_models, tmp_path
):
    policies = {f"p@{n}": {"owner": "risk", "defaults": {"top_k": n}} for n in (2, 50)}
    routes = {"r": [{"policy": name} for name in policies]}
    split = tmp_path / "split.json"
    split.write_text(json.dumps({"format": 1, "policies": policies, "routes": routes}))
    bodies = [claim(i, route="r", user=f"u{i}-private" if i % 2 else None) for i in range(12)]
    bodies += [claim(12, max_tokens=None) | REFERENCES, {"prompt": "Hello", "max_tokens": 6}]
    with Server(verbatim, tiny_models(), "--policies", split, "--max-tokens", 12) as server:
        past = [server.complete(body).json() for body in bodies]
        server.complete(claim(13, stream=True, stream_options={"include_usage": True})).events()
    past += verbatim.answers(
        tiny_models("bert_reranker"), [{"query": "a", "documents": ["b", "c"]}]
    )
    other = tiny_models(seed=1)
    flags = ("-m", other, "-m", tiny_models("bert_reranker"), "--policies", split)
    with Server(elsewhere, tiny_models(), *flags) as server:
        listed = server("/v1/models").json()["data"]
        assert [entry["kind"] for entry in listed] == ["generation", "generation", "rerank"]
        same = whatif(verbatim, "--all", "--url", server.url)
        assert same["unchanged"] == 16 and same["exact"]
        there = whatif(verbatim, "--all", "--url", server.url, "-m", listed[1]["id"])
        ranked = whatif(verbatim, "--all", "--url", server.url, "-m", listed[2]["id"])
        assert (ranked["unchanged"], ranked["skipped_as"]["untouched"]) == (1, 15)
        verbatim("whatif", "--all", "--url", server.url, "-m", "none").fails(3, "404")
        verbatim("whatif", "--all", "--url", server.url, "--policies", split).fails(2, "its own")
    here = whatif(verbatim, "--all", "-m", other)
    assert there["changed"] == here["changed"] > 0
    at_one_place = 0
    for a, b in zip(rows(here, past), rows(there, past), strict=True):
        assert a["after"] == b["after"]
        if a.get("first_diff") == b.get("first_diff"):
            at_one_place += 1
            assert a["margin"] == pytest.approx(b["margin"], abs=1e-4)
        else:  # a server's token may be another, and yet spell how the record goes on
            assert a["first_diff"]["position"] < b["first_diff"]["position"]
    assert at_one_place > len(past) // 2

    kept = elsewhere("log", "show", "--all", "--json").ok().stdout
    assert "pipe burst" in kept and "private" not in kept and "region" not in kept
    copies = elsewhere("log", "list", "--where", f"whatif={past[0]['id']}", "--json").ok().json()
    assert len(copies) == 2
    report = elsewhere("whatif", "--where", "purpose=whatif", "--json").fails(3).json()
    assert some(report["skipped_as"]) == {"copy": 32}


@pytest.mark.parametrize(
    ("caveat", "flag"), [("server", "--mode=fast"), ("arithmetic", "--arithmetic=hopper-1")]
)
def test_a_server_that_computes_otherwise_has_a_caveat(
    verbatim, elsewhere, tiny_model, caveat, flag
):
    verbatim.answers(tiny_model, [claim(0)])
    with Server(elsewhere, tiny_model, flag) as server:
        assert some(whatif(verbatim, "--all", "--url", server.url)["caveats"]) == {caveat: 1}


def test_a_servers_date_is_a_caveat_where_the_prompt_may_show_it(
    verbatim, elsewhere, tiny_model, tmp_path, odd_machine
):
    dated = with_template(tmp_path / "dated", "{{ strftime_now('%Y') }}" + CHAT_TEMPLATE)
    last_year = odd_machine(clock_shift=-400 * 86400)
    past = [verbatim.answers(m, [claim(0)], env=last_year)[0] for m in (dated, tiny_model)]
    with Server(elsewhere, dated, "-m", tiny_model) as server:
        report = whatif(verbatim, "--all", "--url", server.url)
    assert [row["caveats"] for row in rows(report, past)] == [["date"], []]


@contextlib.contextmanager
def another_makers_server(answer):
    """Gives its URL, and the list of the bodies that it gets."""
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self, status, value):
            data = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def do_GET(self):
            self.reply(*(200, {"data": [{"id": "m"}]}) if "models" in self.path else (404, {}))

        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.reply(*answer(len(bodies)))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()
            thread.join()


def test_another_makers_server_gets_a_plain_body_and_no_claim_of_exactness(verbatim, tiny_model):
    past = verbatim.answers(tiny_model, [claim(i, user="u", store=True) for i in range(4)])
    past.sort(key=lambda response: int(predicate(response)["index"]))  # as they ended
    message = {"role": "assistant", "content": text(past[0])}
    replies = [
        (200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}),
        (400, {"error": {"message": "too long"}}),
        (500, {"error": {"message": "broken"}}),
        (200, {"nothing": 1}),
    ]
    with another_makers_server(lambda n: replies[n - 1]) as (host, bodies):
        url = f"http://me:hunter2@{host}"
        result = verbatim("whatif", "--all", "--url", url, "--concurrency", 1, "--json")
    report = result.fails(3, "2 of 4 steps could not be run", "broken", "may keep it").json()
    assert set(bodies[0]) - {"logprobs", "top_logprobs"} == {
        *("messages", "max_tokens", "temperature", "model", "seed")
    }
    assert bodies[0]["seed"] == int(predicate(past[0])["seed"])
    assert report["unchanged"] == 1 and some(report["skipped_as"]) == {"refused": 1, "unchecked": 2}
    assert some(report["caveats"]) == {"server": 1} and EXACT not in result.stdout
    assert "hunter2" not in result.stdout + result.stderr
