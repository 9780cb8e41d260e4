"""API keys, and what each may see."""

import base64
import hashlib
import os
import signal

import pytest

from tests.app.server.harness import SHORT, bearing, wait_for

ALICE, BOB = "sk-alice-0123456789", "c2stYm9iLTAxMjM0NQ=="


@pytest.fixture
def keys(tmp_path):
    path = tmp_path / "keys.txt"
    hashed = hashlib.sha256(BOB.encode()).hexdigest()
    path.write_bytes(
        f"\ufeff# staff\r\n\r\n alice\t{ALICE} # hers\r\nbob: sha256:{hashed}".encode()
    )
    return path


def test_only_a_known_key_is_served_and_only_its_name_is_kept(serve, verbatim, keys):
    server = serve("--api-keys", keys)
    hashed = "sha256:" + hashlib.sha256(BOB.encode()).hexdigest()
    for headers in (
        {},
        bearing(ALICE[:-1]),
        bearing(""),
        bearing(hashed),
        {"Authorization": ALICE},
    ):
        server.complete(SHORT, headers).error(401, "invalid_api_key")
    for path in ("/v1/models", "/tokenizer_info", "/v1/receipts/x", "/routes/a/v1/models"):
        assert server(path).headers["WWW-Authenticate"] == "Bearer"
    assert {server(path).status for path in ("/health", "/metrics", "/v1/checkpoint")} == {200}

    ids = [server.complete(SHORT, bearing(key)).json()["id"] for key in (ALICE, BOB)]
    assert server.stop() == 0
    listed = verbatim("log", "list", "--caller", "bob", "--json").ok().json()
    assert [receipt["id"] for receipt in listed] == ids[1:]
    assert [line["caller"] for line in server.log() if "id" in line] == ["alice", "bob"]
    for path in (server.log_path, *filter(lambda p: p.is_file(), verbatim.store.rglob("*"))):
        assert (
            ALICE[:-1].encode() not in path.read_bytes() and BOB.encode() not in path.read_bytes()
        )


def test_a_receipt_is_served_only_to_its_own_key(serve, keys):
    server = serve("--api-keys", keys)
    answer = server.complete(SHORT, bearing(ALICE)).json()
    path = f"/v1/receipts/{answer['id']}"
    assert server(path, headers=bearing(ALICE)).body == base64.b64decode(answer["audit"]["receipt"])
    server(path, headers=bearing(BOB)).error(404, "receipt_not_found")
    server(path + "0", headers=bearing(ALICE)).error(404, "receipt_not_found")

    keyless = serve()
    keyless(path).error(404, "receipt_not_found")
    unowned = f"/v1/receipts/{keyless.complete(SHORT).json()['id']}"
    assert keyless(unowned).json()["signatures"]
    server(unowned, headers=bearing(ALICE)).error(404, "receipt_not_found")


@pytest.mark.parametrize(
    ("text", "event", "statuses"),
    [
        (f"bob={BOB}", "in_force", [401, 200]),
        (f"# alice {ALICE}\n", "in_force", [401, 401]),
        ("", "in_force", [401, 401]),
        ("nonsense", "refused", [401, 401]),
        *[(f"{mark} alice {ALICE}", "refused", [401, 401]) for mark in ("//", ";", "--", "REM")],
        *[(f"alice {word}\nbob {BOB}", "refused", [401, 200]) for word in ("revoked", "disabled")],
        (f"# Jos\udce9 has left\nbob {BOB}", "refused", [401, 200]),
        (f'"alice";"{ALICE}"\nbob,{BOB},staff', "refused", [200, 200]),
        (f"bob {BOB}\ncarol short", "refused", [401, 200]),
        (f'alice "{ALICE}"\nbob {BOB}', "refused", [200, 200]),
    ],
)
def test_sighup_revokes_each_key_that_the_file_no_longer_lists(serve, keys, text, event, statuses):
    server = serve("--api-keys", keys)
    keys.write_text(text, errors="surrogateescape")
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.log(f"keys_{event}"))
    assert [server("/v1/models", headers=bearing(k)).status for k in (ALICE, BOB)] == statuses
    assert server("/health").status == (200 if 200 in statuses else 503)


def test_no_key_works_while_the_file_is_gone(serve, keys):
    server = serve("--api-keys", keys)
    away = keys.rename(keys.with_name("away"))
    assert "0 keys are in force" in wait_for(lambda: server.log("keys_refused"))[0]["message"]
    assert server("/v1/models", headers=bearing(ALICE)).status == 401
    server("/health").error(503, "no_api_keys")
    away.rename(keys)
    wait_for(lambda: server("/v1/models", headers=bearing(ALICE)).status == 200)


def test_sighup_keeps_the_keys_that_came_through_a_pipe(serve):
    reading, writing = os.pipe()
    with open(reading) as pipe:
        os.write(writing, f"alice {ALICE}".encode())
        os.close(writing)
        server = serve("--api-keys", "/dev/stdin", stdin=pipe)
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: server.log("keys_refused") or server.log("keys_in_force"))
    assert server("/v1/models", headers=bearing(ALICE)).status == 200


def test_a_first_key_with_a_hash_sign_is_no_header(serve, keys):
    keys.write_text("alice secret#4711")
    assert serve("--api-keys", keys)("/v1/models", headers=bearing("secret#4711")).status == 200


def test_a_key_is_revoked_without_a_signal_too(serve, keys):
    server = serve("--api-keys", keys)
    keys.write_text(f"bob {BOB}")
    wait_for(lambda: server.log("keys_in_force"))
    assert server("/v1/models", headers=bearing(ALICE)).status == 401


@pytest.mark.parametrize("header", ["name,api_token", "Client Name,API Key", "user\tpassword"])
def test_neither_a_header_nor_a_digest_is_a_key(serve, keys, header):
    hashed = "SHA256:" + hashlib.sha256(BOB.encode()).hexdigest().upper()
    keys.write_text(f"{header}\nalice,{ALICE} # the main key\nbob,{hashed}\n")
    server = serve("--api-keys", keys)
    tried = (ALICE, BOB, hashed, "api_token", "password")
    statuses = [server("/v1/models", headers=bearing(key)).status for key in tried]
    assert statuses == [200, 200, 401, 401, 401]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nobody\n", "no keys"),
        (f"alice {ALICE}\nname,api_token", "title of a column"),
        *[
            (f"{header}\nalice,{ALICE}", "title of a column")
            for header in (
                "user,openai_api_key",
                "Team_Name,LLMToken",
                "name,geheimnis",
                "key,username",
            )
        ],
        *[
            (f"alice {word}", "placeholder")
            for word in ("${ALICE_KEY}", "$ALICE_KEY_2", "%ALICE_KEY%", "[REDACTED]", "********")
        ],
        ("alice:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=", "only digest"),
        ("alice sha512:" + "0" * 128, "only digest"),
        ("alice sha256:" + hashlib.sha256(b"").hexdigest(), "empty key"),
        (f"\n{ALICE}\n", "line 2: write NAME KEY"),
        (f'alice "{ALICE}"', "unquoted"),
        (f"alice smith {ALICE}", "NAME KEY"),
        ("sha256:" + "0" * 64, "NAME KEY"),
        ("name,key", "no keys"),
        ("alice short", "at least 8"),
        ("alice sha256:abc", "64"),
        (f"alice {ALICE}\r\nbob {ALICE}", "line 2: line 1 has the same key"),
    ],
)
def test_a_bad_key_file_is_named_without_its_keys(verbatim, keys, text, cause):
    keys.write_text(text)
    result = verbatim("serve", "-m", "unread", "--api-keys", keys).fails(2, keys, cause)
    assert ALICE not in result.stderr


def test_with_no_keys_only_loopback_is_allowed(verbatim, keys, tmp_path):
    """The model is missing, so that no case gets as far as listening."""
    command = ("serve", "-m", tmp_path / "absent", "--host", "0.0.0.0", "--port", 0)
    verbatim(*command).fails(2, "--api-keys", "--allow-remote-without-keys")
    for permission in (("--api-keys", keys), ("--allow-remote-without-keys",)):
        verbatim(*command, *permission).fails(3, "absent")


FOREIGN_PAGES = [
    {"Origin": "https://page.example"},
    {"Origin": "http://192.0.2.1"},
    {"Origin": "http://localhost.page.example"},
    {"Origin": "null"},
    {"Host": "page.example:8000"},
    {"Host": "127.0.0.1.page.example"},
]


def test_with_no_keys_a_web_page_is_refused(server):
    before = len(server.receipts())
    for headers in FOREIGN_PAGES:
        for reply in (server.complete(SHORT, headers), server("/v1/models", headers=headers)):
            assert "--allow-host" in reply.error(403, "host_not_allowed")["message"]
    assert len(server.receipts()) == before
    for host in ("localhost:8000", "app.localhost", "192.0.2.1:80", "[::1]:8000", "container"):
        assert server("/health", headers={"Host": host}).status == 200
    assert server("/health", headers={"Host": "host.docker.internal:8000"}).status == 200
    assert server("/health", headers={"Host": "internal.page.example"}).status == 403
    for origin in ("http://localhost:3000", "http://127.0.0.1", "http://[::1]:3000"):
        assert server.complete(SHORT, {"Origin": origin}).status == 200


def test_a_proxy_or_a_page_can_be_allowed(serve, keys):
    def statuses(*flags):
        server = serve(*flags)
        key = bearing(ALICE)
        return [server("/v1/models", headers=page | key).status for page in FOREIGN_PAGES]

    named = ("--allow-host", "other.example", "--allow-host", "PAGE.example")
    assert statuses(*named) == [200, 403, 403, 403, 200, 403]
    assert statuses("--allow-remote-without-keys") == [403] * 4 + [200] * 2
    assert statuses("--allow-host", "*") == statuses("--api-keys", keys) == [200] * 6
