"""One root key vouches for every log."""

import base64
import json
import subprocess

import pytest

from tests.app.server.harness import Server
from tests.audit.conftest import ask
from tests.audit.keys import PIN, Token, key_in_file
from tests.limits.harness import limit_of

QUESTION = {"prompt": "Once", "max_tokens": 1}
UNVOUCHED = "no root key of the trust file vouches"


@pytest.fixture
def root(tmp_path):
    return key_in_file(tmp_path / "root.pem")


def trusting(verbatim, root):
    path = verbatim.folder / "root.jsonl"
    path.write_text(verbatim("log", "key", "--root-key", root).ok().stdout)
    return ["--trust", path]


def saved(verbatim, value):
    path = verbatim.folder / "saved.json"
    path.write_text(json.dumps(value))
    return path


def refused(result, words=UNVOUCHED):
    assert words in result.fails(1).stdout + result.stderr


@pytest.mark.parametrize("place", ["file", "token"])
def test_one_line_covers_replicas_and_rotations(verbatim, tiny_model, tmp_path, root, place):
    uri = root if place == "file" else Token(verbatim).new_key("root")
    vouch, other = ["--root-key", uri], ["--store", tmp_path / "replica"]
    trust = trusting(verbatim, uri)
    (first,) = verbatim.answers(tiny_model, [QUESTION], *vouch)
    verbatim.answers(tiny_model, [QUESTION], *vouch, *other)
    stores = ["--store", verbatim.store, *other]
    assert verbatim("log", "key", *stores).ok().stdout == trust[1].read_text()
    assert len(trust[1].read_text().splitlines()) == 1

    verbatim("log", "rotate", *vouch).ok()
    (later,) = verbatim.answers(tiny_model, [QUESTION])  # the grant lasts without the key
    verbatim("log", "export", "--all", *stores, "-o", tmp_path / "bundle").ok()
    verbatim("log", "backup", "-o", tmp_path / "backup").ok()
    assert len(list((tmp_path / "bundle").glob("log-*"))) == 3
    for evidence in (stores, [tmp_path / "bundle"], [tmp_path / "backup"]):
        checks = verbatim("verify", *evidence, *trust, "--json").ok().json()["checks"]
        assert checks["trusted_key"] == "pass"
    for response in (first, later):
        verbatim("verify", saved(verbatim, response), *trust).ok()
    assert verbatim("replay", tmp_path / "bundle", *trust, "--json").ok().json()["matched"] == 3


def test_a_log_that_the_root_never_vouched_for_is_named(verbatim, tiny_model, tmp_path, root):
    trust = trusting(verbatim, root)
    real = ["--store", tmp_path / "real", "--root-key", root]
    (vouched,) = verbatim.answers(tiny_model, [QUESTION], *real)
    own_root = ["--root-key", key_in_file(tmp_path / "own.pem")]
    for number, flags in enumerate(([], own_root)):
        (response,) = verbatim.answers(tiny_model, [QUESTION], *flags)
        bundle = tmp_path / f"bundle-{number}"
        verbatim("log", "export", "--all", "-o", bundle).ok()
        for evidence in (verbatim.store, bundle, saved(verbatim, response)):
            refused(verbatim("verify", evidence, *trust))
        refused(verbatim("replay", bundle, *trust))

    # Another log's grant, as it is and with this log's key put into it.
    (grant,), (own,) = (map(base64.b64decode, r["audit"]["grants"]) for r in (vouched, response))
    note = (bundle / "checkpoint").read_text()
    for borrowed in (grant, grant[:69] + own[69:101] + grant[101:]):
        response["audit"]["grants"] = [base64.b64encode(borrowed).decode()]
        refused(verbatim("verify", saved(verbatim, response), *trust))
        line = f"\u2014 verbatim-root {response['audit']['grants'][0]}\n"
        (bundle / "checkpoint").write_text(note + line)
        refused(verbatim("verify", bundle, *trust))


def test_openssl_checks_a_grant_as_it_is_specified(verbatim, tiny_model, tmp_path, root):
    ask(verbatim, tiny_model, {}, flags=["--root-key", root])
    dash, name, grant = verbatim("log", "checkpoint").ok().stdout.splitlines()[-1].split()
    vkey = verbatim("log", "key", "--each-log").ok().json()["vkey"]
    public = base64.b64decode(verbatim("log", "key").ok().json()["root"])
    grant = base64.b64decode(grant)
    assert (dash, name, grant[4:69]) == ("\u2014", "verbatim-root", public[-65:])
    assert grant[69:101] == base64.b64decode(vkey.split("+", 2)[2])[1:]
    (tmp_path / "public").write_bytes(public)
    (tmp_path / "signature").write_bytes(grant[101:])
    command = ["openssl", "dgst", "-sha256", "-verify", "public", "-signature", "signature"]
    subprocess.run(command, input=f"verbatim/grant/v1\n{vkey}\n".encode(), cwd=tmp_path, check=True)


def test_a_retired_logs_own_line_outranks_its_grant(verbatim, tiny_model, tmp_path, root):
    (response,) = verbatim.answers(tiny_model, [QUESTION], "--root-key", root)
    verbatim("log", "rotate").fails(2, "--root-key")
    assert "covers the new log" in verbatim("log", "rotate", "--root-key", root).ok().stdout
    first, retired = verbatim("log", "key").ok().json_lines()
    assert "root" in first and "until" in retired
    trust = ["--trust", verbatim.trust_file()]
    verbatim("verify", *trust).ok()
    assert "retired" in verbatim("verify", saved(verbatim, response), *trust).fails(3).stdout


def test_a_running_servers_log_gets_a_grant(verbatim, tiny_model, root):
    trust = trusting(verbatim, root)
    with Server(verbatim, tiny_model) as server:
        earlier = server.complete(QUESTION).json()
        assert verbatim("log", "anchor", "--root-key", root, "--json").ok().json() == {"ok": True}
        later = server.complete(QUESTION).json()
        event = server("/v1/events", {"type": "note", "data": 1}).json()
        copy = server(f"/v1/receipts/{earlier['id']}/copy").json()
    refused(verbatim("verify", saved(verbatim, earlier), *trust))
    for evidence in (later, event, copy):
        verbatim("verify", saved(verbatim, evidence), *trust).ok()


def test_a_log_has_room_for_so_many_grants(verbatim, audited, tmp_path):
    most = limit_of("LOG_MAX_GRANTS")
    roots = [key_in_file(tmp_path / f"{i}.pem") for i in range(most + 1)]
    for root in roots[:most] + roots[:1]:
        verbatim("log", "anchor", "--root-key", root).ok()
    verbatim("log", "anchor", "--root-key", roots[most]).fails(2, most, "limit")
    verbatim("verify", *trusting(verbatim, roots[most - 1])).ok()


def test_a_key_that_cannot_be_used_is_refused_before_anything_is_written(
    verbatim, tiny_model, tmp_path
):
    wrong = key_in_file(tmp_path / "p384.pem", "P-384")
    for key, words in [(wrong, "P-256"), (tmp_path / "absent", "absent"), ("pkcs11:x", "URI")]:
        verbatim("run", "-m", tiny_model, "--root-key", key, "Hi").fails(2, "--root-key", words)
    assert not (verbatim.store / "audit.db").exists()


def test_a_key_reads_alike_as_windows_saves_it(verbatim, root):
    line = verbatim("log", "key", "--root-key", root).ok().stdout
    root.write_bytes(("\ufeff" + root.read_text().replace("\n", "\r\n")).encode())
    assert verbatim("log", "key", "--root-key", root).ok().stdout == line


def test_trouble_with_a_token_is_named_and_its_pin_is_not(verbatim, tiny_model):
    token = Token(verbatim)
    uri = token.new_key("root")
    line = verbatim("log", "key", "--root-key", uri).ok().stdout
    token.new_key("other")
    token.add_token("second")
    given = uri.partition("&")[0] + f"&pin-value={PIN}"
    token.pin_file.write_bytes(f"\ufeff{PIN}\r\n".encode())
    for same in (given, uri.replace("pin-source=", "pin-source=file:")):
        assert verbatim("log", "key", "--root-key", same).ok().stdout == line
    for old, new, words in [
        (PIN, PIN + "0", "log in"),
        (f"&pin-value={PIN}", "", "pin-source"),
        ("token=audit;", "", "matches 2 tokens"),
        ("token=audit", "token=none", "matches 0 tokens"),
        (";object=root", "", "more than one private"),
        ("object=root", "object=none", "no private"),
        ("object=", "objekt=", "unknown attribute"),
        (".so", ".none", "cannot load"),
        ("&", ";", "joined by `&`"),
        ("pkcs11:", "pkcs:", "must begin with pkcs11:"),
        (PIN, "", "log in"),
    ]:
        result = verbatim("log", "key", "--root-key", given.replace(old, new)).fails(2, words)
        assert PIN not in result.stderr
    ask(verbatim, tiny_model, {})
    assert PIN not in verbatim("log", "rotate", "--signing-key", given).fails(2, "only for").stderr


@pytest.mark.parametrize("entry", [{"root": "AAAA"}, {"root": 1}, {"until": "x"}])
def test_a_roots_line_that_is_damaged_is_refused(verbatim, audited, root, entry):
    line = verbatim("log", "key", "--root-key", root).ok().json() | entry
    verbatim("verify", "--trust", saved(verbatim, line)).fails(2, '"root"')
