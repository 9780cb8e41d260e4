"""Retention periods and holds in an archive."""

import time

import pytest

from tests.app.server.harness import Server, wait_for
from tests.audit import buckets
from tests.audit.archive.harness import DAY, URL
from tests.audit.conftest import query


def days_left(bucket, part):
    return {round((bucket.objects[key][0].until - time.time()) / DAY) for key in bucket.keys(part)}


@pytest.mark.parametrize(
    ("rule", "flags", "days"),
    [
        ("", (), 184),
        ("<Rule><DefaultRetention><Years>7</Years></DefaultRetention></Rule>", (), 2557),
        ("<Rule><Days>900</Days></Rule>", ("--archive-retention", "8d"), 8),
    ],
)
def test_the_period_is_the_flags_or_the_buckets_or_six_months(site, bucket, rule, flags, days):
    bucket.default_rule = rule
    site.upload(*flags).ok()
    [left] = days_left(bucket, "stores") | days_left(bucket, "models")
    assert days <= left <= days + min(days / 4, 90)


def test_no_lock_ends_before_one_that_depends_on_it(site, bucket, tiny_model, tiny_models):
    site.upload("--archive-retention", "4d").ok()
    old_files = bucket.keys("models")
    site.ask(tiny_models(seed=1), {})
    site.upload("--archive-retention", "40d").ok()
    [left] = days_left(bucket, "stores")
    assert left >= 40 and len(days_left(bucket, "models")) == 2
    bucket.objects[old_files[0]][0].until += 999 * DAY  # as another store may
    site.ask(tiny_model, {})
    site.upload("--archive-retention", "40d").ok()
    assert min(days_left(bucket, "models")) == left
    site.ask(tiny_model, {})
    site.upload("--archive-retention", "1d").ok()
    assert left in days_left(bucket, "stores") and min(days_left(bucket, "stores")) <= 2


@pytest.mark.parametrize(("days", "first_round"), [(30, 256), (3, 302)])
def test_a_server_spreads_extensions_over_its_rounds_unless_they_are_urgent(
    site, bucket, tiny_model, days, first_round
):
    site.upload("--archive-retention", f"{days}d").ok()
    query(
        site.verbatim.store / "audit.db",
        "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 300)"
        " INSERT INTO archived_objects SELECT 1, 'stores/earlier/' || i, '', '', 'v', ?, 0 FROM n",
        int(time.time()) + days * DAY,
    )
    site("log", "rotate").ok()
    bucket.requests.clear()
    bucket.interfere = lambda _, key, query, act: (200, {}, b"") if "earlier" in key else act()

    def rounds():
        """How many locks each extended."""
        steps = [set(query) for _, _, query, _ in bucket.requests]
        marks = "".join("|" if "object-lock" in s else "x" * ("retention" in s) for s in steps)
        return [len(each) for each in marks.split("|") if each]

    flags = ("--archive", URL, "--archive-retention", "40d", "--checkpoint-every", 0.01)
    with Server(site.verbatim, tiny_model, *site.flags, *flags):
        wait_for(lambda: sum(rounds()) == 302)
    assert rounds()[0] == first_round


def test_holds_carry_over_and_a_shared_model_stays_held_for_any_store(site, bucket, tiny_model):
    def held(part):
        return {bucket.objects[key][0].held for key in bucket.keys(part)}

    def hold(*words):
        site("log", "hold", *words, "--reason", "a suit").ok()

    other = ("--store", site.folder / "other")
    [theirs] = site.ask(tiny_model, {}, flags=other)
    ours = site.verbatim("log", "key").json()["origin"].removeprefix("verbatim/")
    hold("--where", "user=ada-lovelace")
    hold(theirs, *other)
    assert site.upload().ok().json()["archive"]["held"] and site.upload(*other).ok()
    site.ask(tiny_model, {})
    site.upload().ok()
    assert held("stores") == held("models") == {True}
    assert len(site.read("log", "hold", "--list", "--json").ok().json()) == 2

    hold("--where", "user=ada-lovelace", "--release")
    site.upload().ok()
    assert held(ours) == {False} and held("models") == {True}
    hold(theirs, "--release", *other)
    site.upload(*other).ok()
    assert held("stores") == held("models") == {False}
    hold(site.bob)
    site.upload().ok()
    assert held(ours) == held("models") == {True}

    # A release that was cut short, and a hold that comes before it is taken up again.
    hold(site.bob, "--release")
    bucket.interfere = lambda method, key, query, act: (
        buckets.error(403, "No") if "legal-hold" in query and key.endswith("3") else act()
    )
    site.upload().fails(3, "cannot release")
    assert held(ours) == {False, True}
    bucket.behave()
    hold(site.bob)
    site.upload().ok()
    assert held(ours) == {True}
    site.verbatim("log", "restore", URL, "-o", site.folder / "r").fails(2, "2 stores", ours)
    assert (
        len(site.verbatim("log", "key", "--store", f"{URL}/stores/{ours}").ok().json_lines()) == 1
    )
