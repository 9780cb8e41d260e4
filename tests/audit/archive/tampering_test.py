"""Harm to the objects of an archive."""

import copy
import shutil

from tests import harness
from tests.audit.archive.harness import (
    URL,
    Site,
    entries_of,
    segment_of,
)
from tests.audit.buckets import BUCKET, Version
from tests.audit.conftest import listed


def test_each_kind_of_harm_to_an_object_is_named(site, bucket, tiny_model):
    site.upload().ok()
    for _ in range(2):
        site.ask(tiny_model, {})
        site.upload().ok()
    held = site.folder / "checkpoint"
    held.write_text(site.verbatim("log", "checkpoint").stdout)
    whole = bucket.objects
    first, _, third, last = bucket.keys("stores")
    file = bucket.keys("models")[0]
    data = whole[third][0].data
    header, entries = entries_of(data)
    records, (log, keys) = entries[:-2], entries[-2:]
    plain = ("R", [*records[1][1][:3], b"verbatim/request/v1\n"])
    rekeyed = ("K", [b"0" * 16, *keys[1][1:]])
    climbing = ("F", [file[8:].rsplit("/", 1)[0].encode() + b"/../../x", b"0" * 64])
    planted = ("F", [file[8:].rsplit("/", 1)[0].encode() + b"/planted.json", b"0" * 64])

    def forged(*entries):
        return [Version(segment_of(header, entries))]

    for key, versions, said, loses in [
        (third, [*whole[third], Version(None)], "was deleted", False),
        (third, [*whole[third], Version(data[::-1])], "was overwritten", False),
        (file, [*whole[file], Version(None)], "was deleted", False),
        (file, [*whole[file], Version(b"")], "was overwritten", False),
        (file, [], "is missing", False),
        (first, [], "is missing", True),
        (third, [], "is missing", True),
        (last, [Version(None)], "is missing", True),
        (third, [Version(data[:-40] + data[-39:])], "its checksum", True),
        (third, whole[first], "a copy of another segment", True),
        (third, forged(*records[:-1], log, keys), "cut, forked or rewritten", True),
        (third, forged(*records, keys), "lacks the checkpoint", True),
        (third, forged(*records, log, rekeyed), "another than earlier", True),
        (third, forged(records[0], plain), "not encrypted", True),
        (third, forged(climbing), "a file that no model has", True),
        (third, forged(*records, planted, log, keys), "does not give that model's digest", True),
        (third, forged(*records, planted), "ends before its checkpoints", True),
    ]:
        bucket.objects = whole | {key: versions}
        found = site.findings().split("\n")[0]
        assert found.startswith(f"s3://{BUCKET}/{key} ") and said in found
        result = site.read("log", "list", "--json")
        assert key in result.stderr and result.status == loses
        assert loses or len(result.json()) == 4

    bucket.objects = whole | {third: []}
    rest = site.folder / "rest"
    site.verbatim("log", "restore", URL, "-o", rest).fails(1, third)
    assert listed(site, "--store", rest) == [site.ada, site.bob]
    bucket.objects = whole | {third: [*whole[third], Version(data)]}
    site.read("verify").ok()
    later = segment_of([b"verbatim/segment/v2"], [])
    bucket.objects = whole | {third: [Version(later)]}
    site.read("verify").fails(3, third, "a later release")
    bucket.objects = whole | {last: []}
    site.read("verify", "--checkpoint", held).fails(1)
    site.upload().fails(1, last, "is gone")
    assert not any((site.folder / "tmp").iterdir())


def test_an_object_larger_than_any_segment_is_not_read(site, bucket):
    site.upload().ok()
    size = f"<Size>{len(bucket.objects[bucket.keys('stores')[1]][0].data)}<".encode()

    def inflate(method, key, query, act):
        status, headers, body = act()
        return status, headers, body.replace(size, f"<Size>{(2 << 30) + 1}<".encode())

    bucket.interfere = inflate
    assert "no segment is so large" in site.findings()


def test_a_copy_of_a_store_cannot_fork_its_archive(site, bucket, tiny_model):
    twin = site.folder / "twin"
    twin.mkdir()
    for name in ("store", "keys"):
        shutil.copytree(site.folder / name, twin / name)
    shutil.copy(site.folder / "content.pem", twin)
    twin = Site(harness.Verbatim(twin), bucket.port)
    site.ask(tiny_model, {"user": "one"})
    site.upload().ok()
    bucket.objects[bucket.keys("stores")[0]].append(Version(None))
    before = copy.deepcopy(bucket.objects)
    twin.upload().fails(1, "000000000001", "an older copy")
    twin.ask(tiny_model, {"user": "another"})
    twin.upload().fails(1, "000000000001", "another copy")
    assert bucket.objects == before


def test_a_planted_model_file_is_refused(site, bucket):
    [model] = (site.verbatim.store / "models").iterdir()
    bucket.objects[f"prod/eu/models/{model.name}/config.json"] = [Version(b"{}")]
    site.upload().fails(1, "config.json is not the file of that model")
