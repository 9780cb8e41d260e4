"""`golden` through a server. Every server is the test's own."""

import contextlib
import http.server
import json
import threading

import pytest

from tests.app.server.harness import Server, bearing
from tests.replay.golden_harness import CASES, CHAT, POLICIES, Suite, causes


@pytest.fixture
def suite(verbatim, tiny_model):
    return Suite(verbatim, tiny_model)


@contextlib.contextmanager
def staging(suite, *flags, arithmetic="portable-1"):
    flags = ["--policies", suite.policies, "--arithmetic", arithmetic, *flags]
    with Server(suite.verbatim, suite.model, *flags) as server:
        yield server.url


def test_a_local_record_checks_through_a_server_which_leaves_signed_evidence(suite, verbatim):
    suite.route({"policy": "extract@1", "weight": 99}, {"policy": "extract@2", "weight": 1})
    suite.write({**CASES, "scored": {"prompt": "Hello you", "echo": True, "logprobs": 1}})
    suite.record()
    recorded = suite.lines()
    with staging(suite) as url:
        trust = verbatim.trust_file()
        report = suite("check", "--url", url, "--trust", trust, "--json").ok().json()
        assert "6 passed" in verbatim("golden", "check", suite.path, "--url", url).ok().stdout
        suite("check", "--url", url, "--changed-only").fails(2, "local model")
        suite.check("--url", url + "/v1/", "--update", "--concurrency", 1, "-m", suite.model)
    assert report["passed"] == 6 and suite.lines()[1:] == recorded[1:]
    for row in report["cases"]:
        assert row["evidence"].startswith(str(verbatim.folder / "x.evidence"))
        request = row["evidence"].replace(".response.", ".request.")
        verbatim("verify", row["evidence"], "--request", request, "--trust", trust).ok()


def test_a_servers_record_checks_locally(suite, verbatim):
    with staging(suite, arithmetic="hopper-1") as url:
        record = ["golden", "record", suite.path, "--url", url, "--arithmetic"]
        verbatim(*record, "portable-1").fails(2, "the server runs hopper-1")
        verbatim(*record, "hopper-1").ok()
    assert causes(suite.check()) == {}


@pytest.mark.parametrize(
    "change, blamed",
    [
        (Suite.change_a_weight, dict.fromkeys(CASES, "model")),
        (Suite.change_the_template, {"chat": "prompt", "routed": "prompt"}),
        (lambda suite: suite.route("extract@2"), {"routed": "policy"}),
        (None, dict.fromkeys(CASES, "arithmetic")),
    ],
)
def test_a_change_on_the_server_is_blamed_rightly(suite, change, blamed):
    suite.record()
    if change:
        change(suite)
    with staging(suite, arithmetic="portable-1" if change else "ampere-1") as url:
        assert causes(suite.check("--url", url, status=1)) == blamed


def test_a_server_that_lacks_a_policys_change_does_not_pass_it(suite):
    suite.record()
    with staging(suite) as url:
        suite.policies = suite.policies.with_name("edited.json")
        suite.route("extract@2")
        assert causes(suite.check("--url", url, status=3)) == {"routed": "unchecked"}
        suite.route("extract@1", policies={"extract@1": POLICIES["extract@2"]})
        suite("check", "--url", url).fails(3, "still runs extract@1")


def test_with_no_policy_file_the_server_shows_its_new_variant_and_its_seed(suite, verbatim):
    seeded = {**POLICIES, "seeded@1": {"owner": "risk", "defaults": {"seed": 77}}}
    suite.route("seeded@1", policies=seeded)
    suite.record()
    suite.route("seeded@1", {"policy": "extract@2", "weight": 1}, policies=seeded)
    with staging(suite) as url:
        report = verbatim("golden", "check", suite.path, "routed", "--url", url, "--json")
    found = {row["policy"]: row["status"] for row in report.fails(1).json()["cases"]}
    assert found == {"seeded@1": "pass", "extract@2": "new"}


def test_a_key_sees_the_routes_as_they_are_for_it_and_no_other_name(suite):
    keys = suite.verbatim.folder / "keys"
    keys.write_text("ci ci-key-0123\ncanary canary-key-0123\n")
    suite.route("extract@1", {"policy": "extract@2", "callers": ["canary"]})
    server = Server(suite.verbatim, suite.model, "--policies", suite.policies, "--api-keys", keys)
    try:
        server("/v1/policies").error(401, "invalid_api_key")
        for name, weights in (("ci", [100, 0]), ("canary", [0, 100])):
            seen = server("/v1/policies", headers=bearing(f"{name}-key-0123"))
            assert [variant["weight"] for variant in seen.json()["routes"]["extract"]] == weights
            assert b"canary" not in seen.body
    finally:
        assert server.stop() == 0


def test_a_key_reads_only_the_policies_that_it_can_reach(suite, verbatim):
    keys, view = verbatim.folder / "keys", verbatim.folder / "view.json"
    keys.write_text("ci ci-key-0123\nbank bank-key-0123\n")
    policies = {f"{name}@1": {"owner": name} for name in ("open", "trial", "own", "draft")}
    routes = {
        "extract": [
            {"policy": "open@1"},
            {"policy": "trial@1", "callers": ["bank"]},
            {"policy": "open@1", "weight": 0},
            {"policy": "default@1", "weight": 0},
        ],
        "private": [{"policy": "own@1", "callers": ["bank"]}],
    }
    policies["default@1"] = {"owner": "verbatim"}
    suite.policies.write_text(json.dumps({"format": 1, "policies": policies, "routes": routes}))
    suite.record()

    def owners(name):
        seen = server("/v1/policies", headers=bearing(f"{name}-key-0123"))
        view.write_bytes(seen.body)
        verbatim("policy", "check", view).ok()
        shown = {id: content["owner"] for id, content in seen.json()["policies"].items()}
        assert shown.pop("default@1") == "verbatim"
        return shown

    with Server(verbatim, suite.model, "--policies", suite.policies, "--api-keys", keys) as server:
        assert owners("ci") == {"open@1": "open", "trial@1": "withheld"}
        assert owners("bank") == {"open@1": "withheld", "trial@1": "trial", "own@1": "own"}
        check = ("golden", "check", suite.path, "routed", "--url", server.url, "--json")
        rows = verbatim(*check, env={"VERBATIM_API_KEY": "ci-key-0123"}).fails(3).json()["cases"]
    found = {row["policy"]: row["status"] for row in rows}
    assert found == {"open@1": "pass", "trial@1": "unchecked", "default@1": "unchecked"}


def test_a_server_gives_the_first_token_and_margin_that_the_engine_does(suite):
    suite.route("extract@1")
    suite.write({"chat": {**CHAT, "route": "extract"}, "text": {"prompt": "a", "route": "extract"}})
    suite.record()
    suite.route("extract@2")
    with staging(suite) as url:
        remote = suite.check("--url", url, status=1)
    for name, row in suite.check(status=1).items():
        here, there = row["first_diff"], remote[name]["first_diff"]
        assert (there["position"], remote[name]["diff"]) == (here["position"], row["diff"])
        assert there["margin"] == pytest.approx(here["margin"], abs=1e-4)


def test_keys_and_reach_are_reported(suite, verbatim, tiny_model):
    key, keys = "k" * 40, verbatim.folder / "keys"
    keys.write_text(f"ci {key}\n")
    suite.route("extract@1", {"policy": "extract@2", "callers": ["another"]})
    suite.record()
    verbatim.answers(tiny_model, [CHAT], "--store", verbatim.folder / "stranger")
    trust = verbatim.trust_file("--store", verbatim.folder / "stranger")
    with staging(suite, "--api-keys", keys) as url:
        none = {"VERBATIM_API_KEY": None, "OPENAI_API_KEY": None}
        suite("check", "--url", url, env=none).fails(3, "401", "VERBATIM_API_KEY")
        known = {"env": {"VERBATIM_API_KEY": key}}
        shown = suite("check", "--url", url, **known).fails(3).stdout
        assert "routed under extract@2: unchecked" in shown and "4 passed" in shown
        shown = suite("check", "chat", "--url", url, "--trust", trust, **known).fails(1).stdout
        assert "the trust file has no key for the log" in shown
    suite("check", "--url", url).fails(3, url)


@contextlib.contextmanager
def gateway(suite, spoil):
    """The URL of one that passes on only POSTs, and lets `spoil` change each response."""

    class Gateway(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = server(self.path, self.rfile.read(int(self.headers["Content-Length"]))).json()
            spoil(body)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    flags = ("--served-model-name", "tiny", "--policies", suite.policies)
    server = Server(suite.verbatim, suite.model, *flags)
    with http.server.HTTPServer(("127.0.0.1", 0), Gateway) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()
            server.stop()


def test_a_gateway_that_hides_the_policies_leaves_their_cases_unchecked(suite, verbatim):
    suite.record()
    with gateway(suite, lambda body: None) as url:
        shown = verbatim("golden", "check", suite.path, "--url", url, "-m", "tiny").fails(3).stdout
    assert "extract@1: unchecked" in shown and "--policies" in shown and "3 passed" in shown


@pytest.mark.parametrize(
    "spoil, status, words",
    [
        (lambda body: body.pop("audit"), 3, "no receipt"),
        (lambda body: body.update(id="../escape"), 3, "no receipt"),
        (lambda body: body["choices"][0].pop("token_ids"), 3, "tokens is missing"),
        (
            lambda body: body["choices"][0].update(text="edited"),
            1,
            "not the output that was signed",
        ),
    ],
)
def test_a_gateway_that_spoils_a_response_never_passes(suite, spoil, status, words):
    suite.record()
    with gateway(suite, spoil) as url:
        assert words in suite("check", "greedy", "--url", url, "-m", "tiny").fails(status).stdout
