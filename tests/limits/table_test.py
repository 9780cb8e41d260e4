"""docs/reference/limits.md agrees with the code, leaves out no limit, and has a test for each."""

import functools
import re
from pathlib import Path

from tests.harness import ROOT
from tests.limits.harness import LIMIT

PAGE = (ROOT / "docs/reference/limits.md").read_text()
NAME = r"\b(?:[A-Z_]+_)?(?:MAX|MOST)(?:_[A-Z_]+|\b(?!\())"
REFUSALS = "diag_set|diag_field|builder_fail|jinja_fail|refuse_size|check_size|check_range|"
REFUSALS += r"file_read\w*|json_parse_file|read_part|args_int|field_int|field_text"

# Named in a refusal, and yet no limit that a user's input meets.
INTERNAL = {
    "FIELDS_MAX_BYTES": "of what the program itself puts in a record",
    "MAX_ADAPTERS": "of an engine, and above what a server takes",
    "MAX_REF_BYTES": "the hub cache's own file, which holds 40 digits",
    "MAX_TOKEN_BYTES": "the hub client's own file",
    "PIN_FILE_MAX_BYTES": "far above any PIN that a token takes",
    "STATUS_MAX_BYTES": "a server's own note in the store",
    "MOST_BYTES": "a bundle's format, which is one number",
    "PAGE_MAX_BYTES": "the man page's source, at build time",
    "MAX_QUOTED_BYTES": "of an answer, in a message",
    "MOST_QUOTED_BYTES": "likewise",
}

# Limits that a test in another folder passes.
ELSEWHERE = {
    "MAX_SHARES": "devices_that_cannot_work_together_are_refused",
    "MOST_GPU_PATIENCE": "test_what_several_gpus_lack_is_named",
    "JOB_MAX_PREFIX_BYTES": "test_a_prefill_under_a_constraint_has_a_limit",
    "ARCH_MAX_BLOCKS": "an_architecture_has_room_for_so_many_blocks_and_kinds",
    "ARCH_MAX_KINDS": "an_architecture_has_room_for_so_many_blocks_and_kinds",
    "MESSAGES_MAX_INPUT_DEPTH": "an_input_that_nests_too_deep_is_left_to_audit",
    "LOG_MAX_GRANTS": "test_a_log_has_room_for_so_many_grants",
    "CASE_MAX_STEPS": "test_a_case_file_has_room_for_so_many_steps_and_bytes",
    "CASE_MAX_MIB": "test_a_case_file_has_room_for_so_many_steps_and_bytes",
    "MAX_SCHEMES": "test_what_the_rule_cannot_express_is_named_from_the_config",
    "JOB_MAX_RESPELLINGS": "respellings_have_limits",
    "JOB_MAX_RESPELLED_BYTES": "respellings_have_limits",
    "FORM_MAX_EDGES": "a_stored_grammar_has_room_for_so_many_edges",
    "SCHEMA_MAX_LISTED_BYTES": "test_the_list_is_bounded",
    "HUB_STALL_SECONDS": "test_a_stalled_download_is_tried_again_after_the_users_timeout",
    "OUTPUT_MAX_WORK": "an_output_may_not_fill_memory_with_ever_new_places",
    "COMPRESSION_MAX_RATIO": "a_frame_cannot_claim_more_than_its_ratio",
    "KEY_OPTIONS_MAX": "test_a_missing_wrong_or_replaced_key_store_is_refused_by_name",
    "EVENT_MAX_BYTES": "test_a_bad_event_is_refused_by_name_and_not_signed",
    "EVENT_MAX_TYPE_BYTES": "test_a_bad_event_is_refused_by_name_and_not_signed",
    "STORE_PATIENCE_SECONDS": "test_a_command_gives_up_on_a_lock",
    "ARCHIVE_MAX_PREFIX": "test_what_cannot_be_honoured_is_refused_before_anything_changes",
    "ARCHIVE_MAX_DAYS": "test_what_cannot_be_honoured_is_refused_before_anything_changes",
    "SEGMENT_MAX_MIB": "test_an_object_larger_than_any_segment_is_not_read",
    "PARTY_MAX_REPLY_BYTES": "test_an_answer_that_is_no_stamp_is_not_stored",
    "PARTY_PATIENCE_SECONDS": "test_a_silent_authority_is_given_up_on",
    "AUDIT_REPORT_MAX_DATED": "test_receipts_past_the_list_are_still_counted",
    "WHATIF_MAX_TALLIED": "test_tallies_and_the_page_are_bounded_and_lose_no_count",
    "WHATIF_MAX_PAGE_CASES": "test_tallies_and_the_page_are_bounded_and_lose_no_count",
    "METRIC_MAX_SERIES": "test_series_past_the_limit_are_added_up_as_one",
    "API_KEYS_MAX_LISTED": "test_what_cannot_be_honoured_is_refused_with_the_reason",
    "SERVICE_MAX_MODELS": "test_a_server_takes_sixteen_models",
    ".held_bytes": "test_bodies_held_at_once_are_bounded_and_their_room_comes_back",
    ".connections": "test_connections_past_the_limit_get_a_503",
    ".queue": "test_a_full_queue_gives_429_and_then_recovers",
    ".backlog_bytes": "test_a_client_that_stops_reading_delays_nobody_and_is_dropped",
    ".unread_bytes": "test_unread_responses_are_bounded_by_dropping_the_stalest_reader",
    ".write_seconds": "test_a_client_that_stops_reading_delays_nobody_and_is_dropped",
    ".request_seconds": "test_a_timeout_is_an_error_with_a_cancelled_receipt",
    ".read_seconds": "test_slow_senders_and_idle_connections_are_ended",
    ".idle_seconds": "test_slow_senders_and_idle_connections_are_ended",
    ".drain_seconds": "test_a_drain_that_runs_out_of_time_cancels_with_receipts",
}

# Those whose test has neither their name nor their number, with what it has instead.
SIGNS = {
    "OUTPUT_MAX_WORK": "cold > 500 && cold < 1000",
    "SEGMENT_MAX_MIB": "(2 << 30) + 1",
    "SCHEMA_MAX_LISTED_BYTES": "< 4 << 20",
    "PARTY_PATIENCE_SECONDS": "timed out",
}


@functools.cache
def text_of(*folders):
    files = [path for folder in folders for path in (ROOT / folder).rglob("*")]
    return "\n".join(path.read_text() for path in files if path.suffix in (".c", ".h", ".py"))


def source():
    return text_of(
        "app",
        "library",
        "replay",
        "service",
        "request",
        "text",
        "engine",
        "audit",
        "base",
        "kernels_invariant/math",
    )


@functools.cache
def definitions():
    """From each name to the arithmetic that files give it."""
    found = {}
    for name, value in re.findall(r"(\b[A-Z_]+|\.[a-z_]+) = ([\d(][\d <*()-]*)[,}\n/]", source()):
        found.setdefault(name, []).append(value)
    return found


def test_each_value_is_its_constants():
    assert len(LIMIT) == PAGE.count("` |\n")
    for name, stated in LIMIT.items():
        values = {eval(value) << 20 * name.endswith("_MIB") for value in definitions()[name]}
        assert values == {stated}, name


def test_each_limit_that_a_refusal_names_is_in_the_table():
    calls = re.findall(rf"\b(?:{REFUSALS})\((?:\"(?:\\.|[^\"\\])*\"|[^;\"])*;", source())
    named = {name for call in calls for name in re.findall(NAME, call)} & set(definitions())
    assert len(named) > 80
    assert named - set(LIMIT) - set(INTERNAL) == set()


def test_each_row_is_a_case_here_or_has_a_test_elsewhere():
    here = Path(__file__)
    cases = "".join(path.read_text() for path in here.parent.glob("*_test.py") if path != here)
    passed = {
        name for name in LIMIT if re.search(rf'(LIMIT\[|^    |^\w+ = )"{name}["\s]', cases, re.M)
    }
    assert set(LIMIT) - passed == set(ELSEWHERE)


def signs_of(name):
    """A test that passes the limit has a flag that lowers it, or its name or its number."""
    flags = re.search(rf"\|([^|]*)\|[^|]*\| `{re.escape(name)}` \|", PAGE)[1]
    numbers = [f"{n:{comma}}" for n in (LIMIT[name], LIMIT[name] + 1) for comma in ("", "_")]
    lowering = re.findall("`(.*?)`", flags) if name[0] == "." or "SECONDS" in name else []
    return [SIGNS[name]] if name in SIGNS else lowering or [name, *numbers]


def test_a_test_elsewhere_exists_and_knows_its_limit():
    files = [
        path.read_text() for path in (ROOT / "tests").rglob("*_test.*") if path.suffix != ".pyc"
    ]
    for name, test in ELSEWHERE.items():
        found = [text for text in files if re.search(rf"(def |START_TEST\(){test}\b", text)]
        assert found, test
        signs = "|".join(map(re.escape, signs_of(name)))
        assert re.search(rf"(?<!\w)({signs})(?!\d)", "".join(found)), name
