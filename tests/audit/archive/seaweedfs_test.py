"""The archive in a real S3 server."""

import shutil

import pytest

from tests import harness
from tests.app.server.harness import Server
from tests.audit import buckets
from tests.audit.archive.harness import Site, assert_yields_nothing
from tests.audit.buckets import Seaweed
from tests.audit.conftest import ADA, BOB, query
from tests.audit.keys import key_in_file


@pytest.mark.full
def test_a_case_outlives_its_store_and_model_in_seaweedfs(verbatim, tmp_path_factory, large_model):
    with Seaweed(tmp_path_factory.mktemp("weed")) as weed:
        site, other = Site(verbatim, weed.port), ("--store", verbatim.folder / "other")
        key_in_file(site.folder / "content.pem")
        model = shutil.copytree(large_model, site.folder / "model")
        ada, bob = site.ask(model, ADA, BOB)
        [cy] = site.ask(model, {"user": "cy"}, flags=other)
        site("log", "anchor", "--archive", f"s3://{buckets.UNLOCKED}").fails(2, "no Object Lock")
        assert site.upload("--archive-retention", "1d").ok().json()["archive"]["model_files"] > 2
        assert site.upload(*other).ok().json()["archive"]["model_files"] == 0
        trust = verbatim.trust_file("--store", verbatim.store, *other)

        def shown(header, part=""):
            chosen = [(key, v) for key, v in weed.versions() if part in key]
            return {weed("HEAD", key, versionId=v)[1][header] for key, v in chosen}

        assert shown(buckets.MODE) == {"COMPLIANCE"} and len(shown(buckets.UNTIL)) > 1
        site("log", "hold", bob, "--reason", "a suit").ok()
        site("log", "hold", cy, "--reason", "a suit", *other).ok()
        site.upload().ok()
        site.upload(*other).ok()
        assert shown(buckets.HOLD) == {"ON"} and len(shown(buckets.UNTIL)) == 1
        site("log", "hold", bob, "--release", "--reason", "settled").ok()
        site("log", "erase", ada, "--reason", "request 77").ok()
        site.upload().ok()
        assert shown(buckets.HOLD, "/models/") == {"ON"} != shown(buckets.HOLD)
        site("log", "hold", cy, "--release", "--reason", "settled", *other).ok()
        site.upload(*other).ok()
        assert "ON" not in shown(buckets.HOLD)
        query(verbatim.store / "audit.db", "UPDATE archives SET segments = 2, records = 5")
        assert site.upload().ok().json()["archive"]["added"] == 0  # as after a kill

        for folder in (verbatim.store, other[1], model):
            shutil.rmtree(folder)
        report = site.read("verify", "--json", "--trust", trust).ok().json()
        assert report["receipts"] == 3 and report["content"]["erased"] == 1
        assert not report["not_covered"]
        replayed = site.read("replay", "--where", "user=bob-noxious", "--json").ok().json()
        assert replayed["matched"] == 1
        versions = weed.versions()
        assert len({key for key, _ in versions}) == len(versions)
        assert_yields_nothing([weed("GET", key)[2] for key, _ in versions], *ADA.values())

        (first, version), (second, _) = [each for each in versions if "/stores/" in each[0]][:2]
        [weights] = [key for key, _ in versions if key.endswith(".safetensors")]
        assert weed("DELETE", first, versionId=version)[0] == 403
        assert weed("DELETE", first)[0] == 204 and weed("GET", first)[0] == 404
        assert weed("PUT", second, b"other")[0] == weed("PUT", weights, b"other")[0] == 200
        found = site.findings()
        assert f"{first} was deleted" in found and f"{second} was overwritten" in found
        assert f"{weights} was overwritten" in found
        shutil.rmtree(site.folder / "cache")
        assert "was deleted" in site.read("replay", bob).ok().stderr


@pytest.mark.skipif(not harness.SOAKING, reason="it takes minutes")
def test_seaweedfs_gives_back_more_segments_than_a_page_lists(site, tmp_path_factory, tiny_model):
    with Seaweed(tmp_path_factory.mktemp("weed")) as weed:
        site.verbatim.env |= buckets.variables(weed.port)
        with Server(site.verbatim, tiny_model, *site.flags) as server:
            for _ in range(1010):
                server("/v1/events", {"type": "tick", "data": 1}).json()
                site.upload().ok()
        site.assert_whole()
