"""Reading an archive, and restoring a store from it."""

import shutil
import signal
import threading

import pytest

from examples.timestamp_authority import Authority
from tests.app.server.harness import wait_for
from tests.audit.archive.harness import DAY, URL
from tests.audit.conftest import folder_holds, listed
from tests.audit.keys import key_in_file
from tests.audit.outsiders import running


def test_anchors_grants_and_rotations_come_back(site, bucket, tmp_path_factory, tiny_model):
    root = key_in_file(site.folder / "root.pem")
    with running(Authority(tmp_path_factory.mktemp("authority"))) as authority:
        stamps = ("--timestamp-url", authority.url)
        site.upload().ok()
        site.upload("--root-key", root).ok()
        assert site.verbatim("log", "checkpoint", "--store", URL).ok() == site.verbatim(
            "log", "checkpoint"
        )
        site.upload(*stamps).ok()
        site("log", "rotate", "--root-key", root).ok()
        site.ask(tiny_model, {})
        site.upload(*stamps).ok()
    checks = ("--trust", site.verbatim.trust_file(), "--timestamp-ca", authority.ca)
    bucket.requests.clear()
    page = site.folder / "report.html"
    report = site.read("verify", "--json", *checks, "--report", page).ok().json()
    assert report["anchors"]["timestamp"]["covered"] == 3 and site.bob in page.read_text()
    assert sum(key == bucket.keys("stores")[0] for _, key, *_ in bucket.requests) == 1
    shutil.rmtree(site.verbatim.store)
    site.read("log", "export", site.bob, "-o", site.folder / "bundle", "--with-model").ok()
    site.verbatim("verify", site.folder / "bundle", *checks).ok()
    site.verbatim("replay", site.folder / "bundle", *checks[:2]).ok()
    site.read("log", "show", site.bob, "--report", page, "--replay", *checks).ok()
    assert "From the archive" in page.read_text()
    site.read("replay", "--all").ok()


def test_an_archives_unanchored_receipts_age_by_the_auditors_clock(
    site, tmp_path_factory, tiny_model, odd_machine
):
    with running(Authority(tmp_path_factory.mktemp("authority"))) as authority:
        site.upload("--timestamp-url", authority.url).ok()
    site.ask(tiny_model, {})
    site.upload().ok()
    words = ("verify", URL, "--json", "--timestamp-ca", authority.ca)
    site(*words).ok()
    later = site(*words, env=odd_machine(clock_shift=3 * DAY)).fails(3)
    assert "after 3 days" in later.stdout


def test_a_restored_store_is_sealed_or_takes_the_lost_ones_place(site, bucket, tiny_model):
    site("log", "hold", site.bob, "--reason", "a suit").ok()
    site.upload().ok()
    site.ask(tiny_model, {"user": "never-uploaded"})
    site("log", "erase", site.ada, "--reason", "request 77").ok()
    shutil.rmtree(site.verbatim.store)

    sealed = site.folder / "sealed"
    site.verbatim("log", "restore", URL, "-o", sealed).ok()
    assert not folder_holds(sealed, b"Quentin")
    bucket.requests.clear()
    site("replay", site.bob, "--store", sealed).ok()
    site("log", "rotate", "--store", sealed).fails(3, "sealed")
    assert not bucket.requests

    site.verbatim("log", "restore", URL, "-o", site.verbatim.store, "--writable").fails(2)
    site("log", "restore", URL, "-o", site.verbatim.store, "--writable").ok()
    site("log", "erase", site.bob, "--reason", "too soon").fails(3, "legal hold")
    [new] = site.ask(tiny_model, {"user": "after"})
    assert listed(site) == [site.ada, site.bob, new]
    trust = site.verbatim.trust_file()
    assert site("verify", "--json", "--trust", trust).ok().json()["content"]["erased"] == 1
    assert site.upload().ok().json()["archive"]["model_files"] == 0
    site.assert_whole()


def test_a_restored_store_ends_the_lost_ones_holds_and_erases_from_its_backups(site, bucket):
    site("log", "hold", site.bob, "--reason", "a suit").ok()
    site.upload().ok()
    site.verbatim("log", "backup", "-o", backup := site.folder / "backup").ok()
    shutil.rmtree(site.verbatim.store)
    site("log", "restore", URL, "-o", site.verbatim.store, "--writable").ok()
    site("log", "hold", site.bob, "--release", "--reason", "settled").ok()
    site.upload().ok()
    assert not any(version.held for [version] in bucket.objects.values())

    site("log", "erase", site.bob, "--reason", "request 77").ok()
    assert "--trust file that lists both" in site("verify", backup).fails(3).stdout
    both = ("--store", backup, "--store", site.verbatim.store)
    report = site("verify", *both, "--trust", site.verbatim.trust_file(), "--json").ok().json()
    assert report["content"]["erased"] == 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_readers_copy_is_private_has_no_text_and_goes(site, bucket, ending):
    site.upload().ok()
    arrived, released = threading.Event(), threading.Event()

    def wait_at_models(method, key, query, act):
        if query.get("prefix", "").endswith("/models/") and not arrived.is_set():
            arrived.set()
            released.wait()
        return act()

    bucket.interfere = wait_at_models
    with site.verbatim.start("verify", URL, *site.flags) as reader:
        try:
            wait_for(arrived.is_set)
            site.read("verify").ok()
            assert folder_holds(site.folder / "tmp", site.bob.encode())
            assert not folder_holds(site.folder / "tmp", b"Quentin")
            [folder] = (site.folder / "tmp").iterdir()
            assert folder.stat().st_mode & 0o777 == 0o700
        finally:
            reader.send_signal(ending)
            released.set()
    assert reader.returncode == -ending and folder.exists() == (ending == signal.SIGKILL)
    site.read("verify").ok()
    assert not any((site.folder / "tmp").iterdir())
