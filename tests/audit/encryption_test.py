"""Content keys, from the command line: what erasure reaches, and what a lost key store does."""

import hashlib
import hmac
import shutil

import pytest
from cryptography.hazmat.primitives import keywrap, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests import harness
from tests.app.server.harness import Server
from tests.audit.conftest import ADA, BOB, ask, folder_holds, listed, query, store_holds
from tests.audit.keys import Token, key_flags, key_in_file

FLAGS = ("--content-key", "--content-key-store")


def table_in(folder):
    [table] = folder.glob("keys-*.db")
    return table


def content(result):
    return {name: n for name, n in result.json()["content"].items() if n}


@pytest.fixture(scope="module")
def first_keyed(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("keyed")
    flags = key_flags(key_in_file(folder / "content.pem"), folder / "keys")
    return folder, ask(harness.Verbatim(folder), tiny_model, ADA, BOB, flags=flags)


class Keyed:
    """A copy of a store with ADA's and BOB's receipts. Calling it adds the keys' flags."""

    def __init__(self, verbatim, ids):
        self.verbatim, self.folder, (self.ada, self.bob) = verbatim, verbatim.folder, ids
        self.key, self.keys = self.folder / "content.pem", self.folder / "keys"
        self.backup = self.folder / "backup"
        self.flags = key_flags(self.key, self.keys)

    def __call__(self, *words):
        return self.verbatim(*words, *self.flags)

    def back_up(self):
        return self.verbatim("log", "backup", "-o", self.backup).ok()

    def erase(self, *words):
        return self("log", "erase", *words, "--reason", "request 77")


@pytest.fixture
def keyed(verbatim, first_keyed):
    folder, ids = first_keyed
    shutil.copytree(folder, verbatim.folder, dirs_exist_ok=True)
    return Keyed(verbatim, ids)


def test_the_specification_is_enough_to_decrypt(keyed):
    def derive(key, purpose):
        return hmac.digest(key, purpose, "sha256")

    table = table_in(keyed.keys)
    [(name, drawn, wrapped)] = query(table, "SELECT name, drawn, wrapped FROM identity")
    private = serialization.load_pem_private_key(keyed.key.read_bytes(), None)
    point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), drawn)
    shared = private.exchange(ec.ECDH(), point)
    secret = keywrap.aes_key_unwrap(derive(shared, b"verbatim/key-table/v1\n" + drawn), wrapped)
    wrapping = derive(secret, b"wrap")
    keys = dict(query(table, "SELECT owner, wrapped FROM keys"))
    assert set(keys) == {keyed.ada, keyed.bob} and len(set(keys.values())) == 2

    header = f"\1{name}{keyed.ada}\0".encode()
    rows = query(
        keyed.verbatim.store / "audit.db", "SELECT bytes FROM openings WHERE name='request'"
    )
    [box] = [stored.removeprefix(header) for (stored,) in rows if stored.startswith(header)]
    cipher = AESGCM(keywrap.aes_key_unwrap(wrapping, keys[keyed.ada]))
    padded = cipher.decrypt(box[:12], box[12:], header)
    opening = padded.rstrip(b"\0").removesuffix(b"\x80")
    assert len(padded) % 128 == 0 and b"Zebulon owes" in opening

    bundle = keyed.folder / "bundle"
    keyed("log", "export", keyed.ada, "-o", bundle).ok()
    assert (bundle / "openings" / hashlib.sha256(opening).hexdigest()).read_bytes() == opening
    keyed.verbatim("verify", bundle, "--trust", keyed.verbatim.trust_file()).ok()


def test_erasure_reaches_an_older_backup(keyed, verbatim):
    said = keyed.back_up().stdout
    needs = (keyed.backup / "README.txt").read_text()
    assert needs in said and table_in(keyed.keys).name in needs and all(f in needs for f in FLAGS)
    for text in b"Zebulon", b"ada-lovelace":
        assert not folder_holds(keyed.folder / "store", text) and not folder_holds(
            keyed.backup, text
        )
    old = ("--store", keyed.backup, "--trust", verbatim.trust_file())
    assert "Zebulon" in keyed("log", "show", "--where", "user=ada-lovelace", *old).ok().stdout
    [(wrapped,)] = query(table_in(keyed.keys), "SELECT wrapped FROM keys WHERE owner=?", keyed.ada)

    shutil.copy(old[3], keyed.folder / "then.jsonl")
    old = (*old[:3], keyed.folder / "then.jsonl")
    keyed("log", "rotate").ok()  # so a log that the backup never knew signs the erasure
    keyed.erase("--where", "user=ada-lovelace").ok()
    assert not folder_holds(keyed.keys, wrapped)

    report = keyed("verify", "--json", *old).ok()
    assert content(report) == {"present": 1, "erased": 1}
    assert "after this copy ends" in report.json()["not_covered"][0]
    assert content(keyed("verify", "--json").ok()) == {"present": 1, "erased": 1}
    shown = keyed("log", "show", keyed.ada, *old).ok().stdout
    assert "request 77" in shown and "Zebulon" not in shown
    assert listed(keyed, "--where", "user=ada-lovelace", *old[:2]) == []
    assert listed(keyed, "--where", "user=bob-noxious", *old[:2]) == [keyed.bob]
    assert "1 matched, 0 mismatched, 1 skipped (1 erased)" in (
        keyed("replay", "--all", "--model-archive", verbatim.store / "models", *old).ok().stdout
    )
    keyed("log", "export", keyed.ada, "-o", keyed.folder / "b", *old).fails(3, "erased after")


def test_a_key_that_is_gone_needs_a_signed_erasure(keyed):
    keyed.back_up()
    keyed.erase(keyed.ada).ok()
    table = table_in(keyed.keys)

    def finding(status):
        result = keyed("verify", "--json", "--store", keyed.backup)
        assert result.status == status
        return result.json()["findings"][0]["message"]

    query(table, "UPDATE keys SET wrapped = zeroblob(40)")
    assert "no erasure accounts" in finding(3)
    query(table, "INSERT INTO erased SELECT ?, record FROM erased", keyed.bob)
    assert "no signed erasure lists" in finding(1)
    [(envelope,)] = query(table, "SELECT envelope FROM records")
    at = envelope.index(b'"sig":"') + 7
    forged = envelope[:at] + (b"B" if envelope[at] == ord("A") else b"A") + envelope[at + 1 :]
    query(table, "UPDATE records SET envelope = ?", forged)
    assert "signature" in finding(1)


def test_without_the_keys_content_is_unchecked_and_nothing_is_written(keyed, verbatim, tiny_model):
    report = verbatim("verify", "--json")
    assert report.status == 3 and content(report) == {"encrypted": 2}
    [finding] = report.json()["findings"]
    assert all(flag in finding["message"] for flag in FLAGS)
    before = verbatim("log", "checkpoint").ok().stdout
    for command in (
        ("log", "list"),
        ("replay", "--all"),
        ("log", "expire", "--older-than", "1s"),
        ("log", "rotate"),
        ("run", "-m", tiny_model, "Once"),
    ):
        verbatim(*command).fails(3, *FLAGS)
    assert verbatim("log", "checkpoint").ok().stdout == before


def test_a_missing_wrong_or_replaced_key_store_is_refused_by_name(keyed, verbatim, tiny_model):
    def refused(flags, status, *words):
        verbatim("run", "-m", tiny_model, "Once", *flags).fails(status, *words)

    table, elsewhere = table_in(keyed.keys), keyed.folder / "elsewhere"
    refused(key_flags(keyed.key, elsewhere), 3, table.name, elsewhere)
    assert not elsewhere.exists()
    elsewhere.mkdir()
    refused(key_flags(keyed.key, elsewhere), 3, table.name, "is not in the key store")
    verbatim("log", "list", *key_flags(keyed.key, elsewhere)).fails(3, table.name)
    assert not list(elsewhere.iterdir())
    (elsewhere / table.name).touch()
    refused(key_flags(keyed.key, elsewhere), 3, "emptied or replaced")
    refused(key_flags(key_in_file(keyed.folder / "other.pem"), keyed.keys), 3, "is not the key of")
    refused(keyed.flags[:2], 2, "give both")
    query(table, "PRAGMA user_version = 2")
    refused(keyed.flags, 3, table.name, "format")
    verbatim("log", "list", *keyed.flags[:2] * 33, *keyed.flags[2:]).fails(2, "at most 32")


def test_keys_are_kept_apart_from_content(keyed, verbatim, tiny_model):
    fresh, link = keyed.folder / "fresh", keyed.folder / "link"
    link.symlink_to(fresh)
    for inside in fresh, fresh / "a/b", link / "keys", keyed.folder:
        flags = ("--store", fresh, *key_flags(keyed.key, inside))
        verbatim("run", "-m", tiny_model, "Once", *flags).fails(2, "one in the other")
    keyed("log", "encrypt").ok()  # the store learns where its copied key store is
    verbatim("log", "backup", "-o", keyed.keys / "backup").fails(2, "one in the other")
    verbatim("log", "backup-keys", "-o", verbatim.store / "keys").fails(2, "one in the other")


def test_an_older_key_store_is_refused_until_it_is_rejoined(keyed, verbatim, tiny_model):
    copy = keyed.folder / "copy"
    verbatim("log", "backup-keys", "-o", copy, *keyed.flags[2:]).ok()
    [(wrapped,)] = query(table_in(copy), "SELECT wrapped FROM keys WHERE owner=?", keyed.ada)
    keyed.erase(keyed.ada).ok()
    [lost] = ask(verbatim, tiny_model, {}, flags=keyed.flags)

    keyed.flags = key_flags(keyed.key, copy)
    keyed("run", "-m", tiny_model, "Once").fails(3, "is an older copy", "--rejoin")
    keyed("log", "encrypt", "--rejoin").ok()
    assert not folder_holds(copy, wrapped)
    report = keyed("verify", "--json")
    assert report.status == 3 and content(report) == {"present": 1, "erased": 1, "encrypted": 1}
    assert f"no key for {lost}" in report.json()["findings"][0]["message"]
    keyed.erase(lost).ok()
    keyed("verify").ok()


def test_holds_protect_keys_even_from_an_older_copy_of_the_store(keyed, verbatim):
    older = shutil.copytree(verbatim.store, keyed.folder / "older")
    keyed("log", "hold", "--where", "user=ada-lovelace", "--reason", "appeal").ok()
    assert not store_holds(verbatim, b"ada-lovelace")
    assert "ada-lovelace" in keyed("log", "hold", "--list").ok().stdout
    keyed.erase(keyed.ada, "--store", older).fails(3, "later copy")
    keyed.back_up()
    keyed.erase(keyed.ada).fails(3, "legal hold")
    keyed("log", "expire", "--older-than", "0s").ok()
    assert "Zebulon" in keyed("log", "show", keyed.ada, "--store", keyed.backup).ok().stdout

    keyed("log", "hold", "--where", "user=ada-lovelace", "--release", "--reason", "over").ok()
    keyed("verify", "--store", keyed.backup).ok()
    assert keyed("log", "hold", "--list", "--json", "--store", keyed.backup).ok().json() == []

    assert keyed("verify", "--store", older).status == 3  # it lacks bob's erasure, and is no backup
    assert (
        keyed("log", "encrypt", "--rejoin", "--store", older, "--json").ok().json()["erased"] == 1
    )
    assert content(keyed("verify", "--json", "--store", older).ok()) == {"present": 1, "erased": 1}


def test_replicas_share_a_key_store_or_not(keyed, verbatim, tiny_model):
    apart = key_flags(key_in_file(keyed.folder / "apart.pem"), keyed.folder / "apart")
    stores, ids = ["--store", verbatim.store], [keyed.ada]
    for name, flags in ("sharing", keyed.flags), ("alone", apart):
        stores += ["--store", keyed.folder / name]
        ids += ask(verbatim, tiny_model, ADA, flags=(*stores[-2:], *flags))
    assert len(list(keyed.keys.glob("keys-*.db"))) == 2
    keyed("log", "list", *stores).fails(3, "alone", table_in(keyed.folder / "apart").name)
    assert listed(keyed, "--where", "user=ada-lovelace", *stores, *apart) == ids
    assert content(keyed("verify", "--json", *stores, *apart).ok()) == {"present": 4}


def test_a_store_of_the_first_release_is_encrypted_whole(verbatim):
    shutil.copytree(harness.ROOT / "tests/audit/store-0.1.0-held", verbatim.store)
    flags = key_flags(key_in_file(verbatim.folder / "content.pem"), verbatim.folder / "keys")
    before = verbatim("log", "show", "--all", "--json").ok().stdout
    labels = [f"verbatim/{name}/v1".encode() for name in ("request", "context", "job", "output")]
    assert all(store_holds(verbatim, label) for label in labels)
    verbatim("log", "rotate", *flags).fails(2, "has no content key")
    assert verbatim("log", "encrypt", "--json", *flags).ok().json()["encrypted"] > 0
    assert not any(store_holds(verbatim, label) for label in labels)
    assert verbatim("log", "show", "--all", "--json", *flags).ok().stdout == before
    verbatim("verify", *flags).ok()
    assert verbatim("log", "encrypt", "--json", *flags).ok().json() == {"encrypted": 0}


def test_a_server_with_its_key_in_a_token_gives_copies_and_forgets_keys(verbatim, tiny_model):
    keys = verbatim.folder / "keys"
    flags = key_flags(Token(verbatim).new_key("content"), keys)
    asked = [("/v1/completions", ADA | {"max_tokens": 1})]
    asked.append(("/v1/events", {"type": "note", "data": "Zebulon " * 1000}))
    with Server(verbatim, tiny_model, *flags) as server:
        for path, body in asked:
            id = server(path, body).json()["id"]
            copy = server(f"/v1/receipts/{id}/copy").json()
            assert "Zebulon" in copy["openings"]["request"]["content"]
            assert not store_holds(verbatim, b"Zebulon")
            [(wrapped,)] = query(table_in(keys), "SELECT wrapped FROM keys WHERE owner = ?", id)
            assert folder_holds(keys, wrapped)
            verbatim("log", "erase", id, "--reason", "asked", *flags).ok()
            assert not folder_holds(keys, wrapped)
            server(f"/v1/receipts/{id}/copy").error(404, "receipt_not_found")
    assert content(verbatim("verify", "--json", *flags).ok()) == {"erased": 2}


def test_a_key_that_cannot_unlock_a_table_is_given_to_no_store(verbatim, tiny_model):
    ask(verbatim, tiny_model, ADA)
    keys = verbatim.folder / "keys"
    flags = key_flags(Token(verbatim).new_key("content", uses=["sign"]), keys)
    verbatim("log", "encrypt", *flags).fails(3, "cannot unlock", "has not been given")
    assert not list(keys.glob("keys-*"))
    assert "Zebulon" in verbatim("log", "show", "--all").ok().stdout


def test_a_full_disk_under_the_keys_stops_admissions_but_not_erasure(
    keyed, tiny_model, odd_machine
):
    full = odd_machine(full_folder=keyed.keys)
    keyed.verbatim("run", "-m", tiny_model, "Once", *keyed.flags, env=full).fails(
        3, f"key store {keyed.keys} is full"
    )
    keyed.verbatim("log", "erase", keyed.ada, "--reason", "asked", *keyed.flags, env=full).ok()
