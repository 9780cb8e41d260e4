"""Holds by reference, and retention under a clock that is wrong."""

import shutil

import pytest

from tests.audit.conftest import ask, erased, listed, store_holds, tamper
from tests.harness import ROOT

HOLD = ("log", "hold", "--reason", "appeal")
EXPIRE = ("log", "expire", "--older-than", "0s")
YEAR = 365 * 86400


def test_a_hold_by_reference_stands_until_released_and_then_its_selector_goes(verbatim, tiny_model):
    case, selector = {"metadata": {"case": "Zebulon"}}, ("--where", "case=Zebulon")
    first, other = ask(verbatim, tiny_model, case, {})
    placed = verbatim(*HOLD, *selector, "--json").ok().json()
    assert verbatim(*HOLD, *selector, "--json").json() == placed | {"held": 0, "unchanged": 1}
    (later,) = ask(verbatim, tiny_model, case)
    assert verbatim(*EXPIRE, "--json").ok().json()["kept_by_hold"] == 2
    verbatim("log", "erase", later, "--reason", "asked").fails(3, placed["hold"])
    verbatim(*HOLD, later, "--release").fails(3, "nothing was released")
    assert erased(verbatim) == [other]
    assert "--where 'case=Zebulon'" in verbatim("log", "hold", "--list").ok().stdout
    verbatim("verify").ok()

    assert verbatim(*HOLD, *selector, "--release", "--json").ok().json()["released"] == 2
    assert not store_holds(verbatim, b"case=Zebulon")
    assert verbatim("log", "hold", "--list", "--json").ok().json() == []
    verbatim(*EXPIRE).ok()
    assert erased(verbatim) == [first, other, later] and not store_holds(verbatim, b"Zebulon")
    verbatim("verify").ok()


def test_holds_that_overlap_end_one_by_one_even_across_a_change_of_key(verbatim, tiny_model):
    (receipt,) = ask(verbatim, tiny_model, {"user": "ada", "metadata": {"case": 1}})
    by_user = verbatim(*HOLD, "--where", "user=ada", "--json").ok().json()["hold"]
    verbatim(*HOLD, "--since", "7d", "--where", "case=1").ok()
    verbatim(*HOLD, receipt).ok()
    verbatim("log", "rotate").ok()
    for selector in [("--where", "case=1", "--since", "7d"), (by_user,), (receipt,)]:
        verbatim(*EXPIRE).ok()
        assert erased(verbatim) == []
        verbatim(*HOLD, *selector, "--release").ok()
    verbatim(*HOLD, by_user, "--release").fails(2, "no hold")
    verbatim(*EXPIRE).ok()
    assert erased(verbatim) == [receipt]
    verbatim("verify").ok()


def test_a_release_by_reference_ends_no_hold_by_id_however_often_it_is_run(verbatim, tiny_model):
    (receipt,) = ask(verbatim, tiny_model, {"user": "ada"})
    verbatim(*HOLD, receipt).ok()
    verbatim(*HOLD, "--where", "user=ada").ok()
    verbatim(*HOLD, "--where", "user=ada", "--release").ok()
    verbatim(*HOLD, "--where", "user=ada", "--release").fails(3, "nothing was released")
    verbatim(*EXPIRE).ok()
    assert erased(verbatim) == []


def test_a_hold_of_the_first_release_ends_with_the_flags_that_placed_it(verbatim):
    """That release made the store with `run --input`, and then `log hold --where case=1`."""
    shutil.copytree(ROOT / "tests/audit/store-0.1.0-held", verbatim.store)
    case = ("--where", "case=1")
    first, second = listed(verbatim, *case)
    verbatim(*HOLD, second, "--release").ok()
    verbatim(*HOLD, second).ok()
    verbatim(*HOLD, *case).ok()
    for gone in [[], [first]]:  # the standing hold, and then the old one
        verbatim(*HOLD, *case, "--release").ok()
        verbatim(*EXPIRE).ok()
        assert erased(verbatim) == gone
    verbatim("verify").ok()


def test_a_hold_that_is_tampered_with_stops_expiry_or_shows(verbatim, tiny_model):
    ask(verbatim, tiny_model, *[{"user": "ada"}] * 300)
    name = verbatim(*HOLD, "--where", "user=ada", "--json").ok().json()["hold"]
    tamper(verbatim, "UPDATE openings SET name = NULL, bytes = NULL WHERE name = 'selector'")
    verbatim(*EXPIRE).fails(1, f"cannot tell what the hold {name} covers")
    assert "no signed release" in verbatim("verify").fails(1).stdout

    tamper(verbatim, "UPDATE records SET kind = 'hidden' WHERE kind = 'standing_hold'")
    (last,) = [r["id"] for r in verbatim("log", "list", "--json").json()[-1:]]
    verbatim("log", "erase", last, "--reason", "asked").ok()
    assert f"erases {last}, which was under a hold" in verbatim("verify").fails(1).stdout


def test_a_receipt_is_no_older_than_those_before_it(verbatim, tiny_model, odd_machine):
    def at(shift):
        return ask(verbatim, tiny_model, {}, env=odd_machine(clock_shift=shift))

    old, _, _, _ = at(-2 * YEAR), at(0), at(-YEAR), at(0)
    verbatim("log", "erase", "--until", "180d", "--reason", "old").fails(3, "a clock went back")
    verbatim("log", "expire", "--older-than", "180d").ok()
    assert erased(verbatim) == old
    said = verbatim("verify").ok().stdout
    assert "the clock went back at record 6" in said and "jumped forward again at record 9" in said
    assert len(verbatim("verify", "--json").json()["clock_jumps"]) == 2


def test_a_time_later_than_now_keeps_no_other_receipt(verbatim, tiny_model, odd_machine):
    ask(verbatim, tiny_model, {}, env=odd_machine(clock_shift=30 * YEAR))
    assert "jumped forward, to later than it is now" in verbatim("verify").ok().stdout
    old = ask(verbatim, tiny_model, {}, env=odd_machine(clock_shift=-YEAR))
    verbatim("log", "expire", "--older-than", "180d").ok()
    assert erased(verbatim) == old


@pytest.mark.parametrize("kind", [0x0BD00BD0, 0x47504653, 0x00C36400, 0x19830326], ids=hex)
def test_a_cluster_file_system_is_refused(verbatim, tiny_model, odd_machine, kind):
    run = verbatim("run", "-m", tiny_model, "Hello", env=odd_machine(fs_type=kind))
    run.fails(2, "network file system")


def test_a_second_host_stays_out_of_a_store_that_may_be_shared(verbatim, tiny_model, odd_machine):
    on_9p = odd_machine(fs_type=0x01021997)
    ask(verbatim, tiny_model, {}, env=on_9p)
    elsewhere = verbatim.store / "live" / f"{'a' * 16}-{'b' * 16}"
    elsewhere.touch()
    for command in [("run", "-m", tiny_model, "Hello"), EXPIRE, ("verify",)]:
        verbatim(*command, env=on_9p).fails(3, "another host", elsewhere.name)
    verbatim("verify", env=odd_machine(fs_type=0x2011BAB0)).ok()  # a copy on an exFAT stick
    ask(verbatim, tiny_model, {}, env=odd_machine(fs_type=0xEF53))  # there, it died with its kernel
    assert not elsewhere.exists()
