"""What timestamps and cosignatures prove, wherever they travel, and what they catch."""

import base64
import shutil
import signal
import subprocess
from datetime import UTC, datetime

import pytest

from examples.timestamp_authority import Authority
from tests import harness
from tests.app.server.harness import ENDLESS, SHORT, Server, wait_for
from tests.audit.anchor.harness import assert_finds, existence
from tests.audit.conftest import ask
from tests.audit.outsiders import made_up_key, running

DAY = 86400


def stamp_time(path):
    text = subprocess.check_output(
        ["openssl", "ts", "-reply", "-text", "-in", path], text=True, stderr=subprocess.DEVNULL
    )
    said = text.partition("Time stamp: ")[2].partition(" GMT")[0]
    return datetime.strptime(said, "%b %d %H:%M:%S %Y").replace(tzinfo=UTC).timestamp()


def cosigned_time(line):
    return int.from_bytes(base64.b64decode(line.split()[-1])[4:12])


def test_each_receipt_is_dated_by_its_first_anchor_wherever_it_travels(witnessed, authority):
    log, verbatim = witnessed, witnessed.verbatim
    for _ in range(3):
        assert log.anchor(*log.anchoring, "--json").ok().json()["witness"]["added"] == 2
        log.ask()
    report = log.verify()
    assert report["checks"]["timestamp"] == report["checks"]["witness"] == "pass"
    for kind in ("timestamp", "witness"):
        counts = report["anchors"][kind]
        assert (counts["anchors"], counts["covered"], counts["not_covered"]) == (3, 3, 1)
    dates = existence(report)
    assert dates[log.ids[3]] == {"timestamp": None, "witness": None}
    page = verbatim.folder / "page.html"
    said = verbatim("verify", *log.checking, "--report", page).ok().stdout
    for text in (said, page.read_text()):
        assert "Verified, but not all is anchored" in text and "Not yet covered: 1" in text
        assert dates[log.ids[0]]["witness"] in text

    verbatim("log", "backup", "-o", backup := verbatim.folder / "backup").ok()
    assert existence(log.verify(backup)) == dates
    log.anchor(*log.anchoring, "--store", backup).fails(3, "sealed")

    bundle = log.export(log.ids[1])
    assert existence(log.verify(bundle)) == {log.ids[1]: dates[log.ids[1]]}
    assert {path.name for path in bundle.glob("anchors/*")} == {"3", "3.tsr", "6", "6.tsr"}
    lines = (bundle / "anchors/6").read_text().splitlines(keepends=True)
    proved = {k: datetime.fromisoformat(v).timestamp() for k, v in dates[log.ids[1]].items()}
    assert proved == {
        "timestamp": stamp_time(bundle / "anchors/6.tsr") + 1,
        "witness": max(map(cosigned_time, lines[5:])) + 1,
    }
    (signed := verbatim.folder / "signed").write_text("".join(lines[:5]))
    outside = ["openssl", "ts", "-verify", "-data", signed, "-CAfile", authority.ca, "-in"]
    subprocess.run([*outside, bundle / "anchors/6.tsr"], check=True, capture_output=True)
    verbatim(
        "log", "export", bundle, *log.checking[:2], "--all", "-o", bundle.parent / "again"
    ).ok()
    assert existence(log.verify(bundle.parent / "again")) == existence(log.verify(bundle))

    shown = verbatim("log", "show", "--all", "--json", *log.checking).ok().json_lines()
    assert {each["id"]: each["existed_by"] for each in shown} == dates
    verbatim("log", "show", log.export(), *log.checking, "--report", page).ok()
    assert page.read_text().count(", by a quorum of witnesses") == 3
    assert "1 is not yet covered by an anchor" in page.read_text()
    verbatim("log", "show", log.ids[3], *log.checking).fails(3, "no timestamp covers")
    assert_finds(log.verify(log.export(log.ids[3]), status=3), "witness", "yet", result="unchecked")

    plain = verbatim("verify", "--json").ok().json()
    assert "witness" not in plain["checks"]
    assert "Without --witnesses, 6 cosignatures went unchecked" in plain["anchors"]["notes"]


def test_a_log_that_was_rewritten_with_its_own_key_is_caught(witnessed):
    log = witnessed
    rewind = log.save()
    log.ask()
    log.anchor().ok()
    anchors = log.sql("SELECT * FROM anchors")
    rewind()
    log.anchor("--witnesses", log.policy).fails(1, "the witness ann", "6 records", "cut off")
    log.ask()
    log.anchor("--witnesses", log.policy).fails(1, "another history", "forked or rewritten")
    log.ask()
    log.verbatim("verify", *log.checking[:2]).ok()  # which is all that its own key can say
    log.anchor().fails(1, "another history", "at 6 records")
    assert_finds(log.verify(status=1), "witness", "no checkpoint with a valid quorum")

    log.sql("INSERT INTO anchors VALUES (?, ?, ?, ?, ?)", *anchors)
    for where in ([], [log.export()]):
        report = log.verify(*where, status=1)
        for check in ("consistency", "timestamp", "witness"):
            assert_finds(report, check, "the anchor of 6 records", "forked or rewritten")
    assert_finds(log.verbatim("verify", "--json").fails(1).json(), "consistency", "rewritten")

    with Server(log.verbatim, log.model, "--witnesses", log.policy) as server:
        assert "another history" in wait_for(lambda: server.log("anchor_refused"))[0]["message"]
        assert server.metrics()("verbatim_anchor_refused", kind="witness") == 1
        server.complete(SHORT).json()


@pytest.mark.parametrize("shift, word", [(-3600, "backdated"), (3600, "postdated")])
def test_a_record_with_a_false_time_is_caught(witnessed, odd_machine, shift, word):
    log = witnessed
    log.anchor().ok()
    log.ask(env=odd_machine(clock_shift=shift // 60))  # a clock may be a minute off
    log.anchor().ok()
    log.verify()
    log.ask(env=odd_machine(clock_shift=shift))
    log.anchor().ok()
    for where in ([], [log.export(log.ids[2])]):
        report = log.verify(*where, status=1)
        assert_finds(report, "timestamp", "record 8 of", word)
        assert_finds(report, "witness", "record 8 of", word)
    log.verbatim("log", "show", log.ids[2], *log.checking).fails(1, word)
    log.verbatim("log", "show", log.ids[1], *log.checking).ok()


def test_a_forged_or_missing_cosignature_is_named(witnessed):
    log, verbatim = witnessed, witnessed.verbatim
    log.anchor().ok()
    bundle = log.export()
    *head, last = (bundle / "anchors/3").read_text().splitlines(keepends=True)
    signed = base64.b64decode(last.split()[-1])

    def note(signature):
        return "".join(head) + f"— bob.example {base64.b64encode(signature).decode()}\n"

    earlier = (cosigned_time(last) - 1).to_bytes(8)
    held = verbatim.folder / "held"
    for signature, why in [
        (signed[:4] + earlier + signed[12:], "bob is forged: it does not verify"),
        (signed[:4] + bytes(72), "bob is forged: it is all zeros"),
        (bytes(76), "bob.example is forged: it is all zeros"),
    ]:
        (bundle / "anchors/3").write_text(note(signature))
        assert_finds(log.verify(bundle, status=1), "witness", "the anchor of 3 records", why)
        held.write_text(note(signature))
        assert_finds(log.verify("--checkpoint", held, status=1), "witness", str(held), why)
    assert "is forged: it is all zeros" in verbatim("verify", "--checkpoint", held).ok().stdout

    (bundle / "anchors/3").write_text("".join(head))
    assert_finds(log.verify(bundle, status=1), "witness", "the cosignature of bob is missing")
    verbatim("verify", bundle, *log.checking[:2], "--witnesses", log.quorum("any")).ok()
    (bundle / "anchors/3").write_text("".join(head) + head[-1])  # one witness, twice
    assert_finds(log.verify(bundle, status=1), "witness", "the cosignature of bob is missing")
    for lines in ([*head, last], [*head[:4], last, *head[4:]]):  # they may come in any order
        held.write_text("".join(lines))
        assert log.verify(bundle, "--checkpoint", held)["anchors"]["witness"]["covered"] == 1

    log.policy.write_text(f"log {made_up_key('another', kind=1)}\n{log.policy.read_text()}")
    assert_finds(log.verify(status=1), "witness", "`log` lines")


def test_a_stamp_from_another_authority_or_for_another_checkpoint_is_named(
    stamped, authority, tmp_path
):
    log = stamped
    log.anchor().ok()
    log.ask()
    log.anchor().ok()
    (der := tmp_path / "signer.der").write_bytes(
        base64.b64decode("".join((authority.folder / "signer.pem").read_text().split("\n")[1:-2]))
    )
    log.verbatim("verify", "--timestamp-ca", der).ok()
    bundle = log.export()
    first, second = bundle / "anchors/3.tsr", bundle / "anchors/6.tsr"
    stamp = second.read_bytes()
    year = str(datetime.now(UTC).year).encode()
    for forged, why in [
        (first.read_bytes(), "for another checkpoint"),
        (stamp.replace(b"\x18\x0f" + year, b"\x18\x0f1999"), "forged"),
        (stamp[:-1], "no RFC 3161 reply"),
    ]:
        second.write_bytes(forged)
        assert_finds(log.verify(bundle, status=1), "timestamp", "6 records", why)
    second.write_bytes(stamp)
    (bundle / "consistency/3").unlink()
    assert_finds(log.verify(bundle, status=1), "timestamp", "no proof ties it")

    with running(Authority(tmp_path / "other", name="stranger")) as other:
        log.ask()
        log.anchor("--timestamp-url", other.url).ok()
    assert_finds(log.verify(status=1), "timestamp", "CN=stranger", "another authority")
    log.verbatim("log", "show", log.ids[2], *log.checking).fails(1, "another authority")
    (both := tmp_path / "both.pem").write_text(authority.ca.read_text() + other.ca.read_text())
    log.verbatim("verify", "--timestamp-ca", both).ok()


def test_a_resumed_verification_reads_only_the_anchors_of_new_records(stamped, odd_machine):
    log, resume = stamped, ("--resume", stamped.verbatim.folder / "resume")
    log.anchor().ok()
    for _ in range(2):
        log.ask()
        log.anchor().ok()
        report = log.verify(*resume)
    assert report["anchors"]["timestamp"]["anchors"] == 2 and list(existence(report)) == log.ids[2:]
    log.ask(env=odd_machine(clock_shift=-3600))
    assert_finds(log.verify(*resume, status=1), "timestamp", "backdated")


def test_a_stamp_outlives_its_certificate(stamped, odd_machine):
    stamped.anchor().ok()
    stamped.verbatim("verify", *stamped.checking, env=odd_machine(clock_shift=400 * DAY)).ok()


def test_dropping_anchors_gives_no_quiet_pass(stamped, odd_machine):
    log = stamped
    log.anchor().ok()
    shutil.rmtree((bundle := log.export()) / "anchors")
    assert_finds(log.verify(bundle, status=1), "timestamp", "anchors are missing")
    log.sql("DELETE FROM anchors")
    assert_finds(log.verify(status=1), "timestamp", "anchors are missing")

    log.ask(env=odd_machine(clock_shift=-30 * DAY))  # no anchor is left to contradict it
    log.anchor().ok()
    assert_finds(log.verify(status=3), "timestamp", "--anchored-since", result="unchecked")
    said = log.verbatim("verify", *log.checking, "--anchored-since", "1h").ok().stdout
    assert "Verified, but anchored late" in said
    assert (
        "30 days after its stated time"
        in log.verbatim("log", "show", "--all", *log.checking).ok().stdout
    )
    report = log.verify("--anchored-since", "90d", status=3)
    assert_finds(report, "timestamp", log.ids[1], "30 days", "dropped", result="unchecked")
    assert log.verify("--max-anchor-delay", "31d")["ok"]


def test_a_receipt_cannot_stay_uncovered_for_good(stamped, odd_machine):
    """Or one could be added at any time, with a date just after the last anchor."""
    log, later = stamped, odd_machine(clock_shift=3 * DAY)
    log.anchor().ok()
    log.ask()
    log.verify()
    for where in ([], [log.export()]):
        report = log.verbatim("verify", *where, *log.checking, "--json", env=later).fails(3).json()
        assert_finds(report, "timestamp", "no timestamp after 3 days", result="unchecked")
    log.verbatim("log", "backup", "-o", backup := log.verbatim.folder / "backup").ok()
    said = log.verbatim("verify", backup, *log.checking, env=later).ok().stdout
    assert "but not all is anchored" in said
    log.ask(env=later)
    shutil.rmtree(backup)
    log.verbatim("log", "backup", "-o", backup).ok()
    assert_finds(log.verify(backup, status=3), "timestamp", "3 days", result="unchecked")


def test_a_request_that_claims_to_have_come_long_before_its_result_is_overdue(stamped, odd_machine):
    log = stamped
    server = Server(log.verbatim, log.model, env=odd_machine(clock_shift=-30 * DAY))
    try:
        waiting = server.start(ENDLESS)
        wait_for(lambda: log.sql("SELECT * FROM open_requests"))
    finally:
        server.stop(signal.SIGKILL)
    with waiting:
        log.ask()  # which gives it a result, with today's date
    log.anchor().ok()
    report = log.verify(status=3)
    assert_finds(report, "timestamp", "30 days", result="unchecked")
    assert report["anchors"]["timestamp"]["longest_delay_seconds"] < DAY


def test_a_record_that_is_not_in_the_log_gets_no_proved_time(stamped):
    log = stamped
    rewind = log.save()
    log.ask()
    other = (log.export(log.ids[1]) / "records/5.json").read_bytes()
    rewind()
    log.ask()
    log.anchor().ok()
    ((bundle := log.export()) / "records/5.json").write_bytes(other)
    report = log.verify(bundle, status=1)
    assert report["checks"]["inclusion"] == "fail" and existence(report) == {}


def test_a_stamps_accuracy_widens_its_time_both_ways(stamped, authority, tmp_path):
    log = stamped
    with running(Authority(shutil.copytree(authority.folder, tmp_path / "rough"))) as rough:
        with (rough.folder / "openssl.cnf").open("a") as config:
            config.write("accuracy = secs:600\n")
        log.anchor("--timestamp-url", rough.url).ok()
    log.ask()
    proved = datetime.fromisoformat(existence(log.verify())[log.ids[0]]["timestamp"])
    assert proved.timestamp() == stamp_time(log.export() / "anchors/3.tsr") + 601


@pytest.mark.skipif(not harness.SOAKING, reason="slow: tools/soak runs it")
def test_receipts_past_the_list_are_still_counted(stamped):
    ask(stamped.verbatim, stamped.model, *[{}] * 10_000)
    stamped.anchor().ok()
    report = stamped.verify()["anchors"]
    assert (len(report["receipts"]), report["timestamp"]["covered"]) == (10_000, 10_001)
