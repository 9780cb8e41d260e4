/* Changes to a store, by someone who has its files, and by someone who has its key too. */
#include "audit/store/requests.h"
#include "base/file.h"
#include "base/json_read.h"
#include "tests/audit/fixture.h"

static exchange second;

/* Record 0 is the start; then come three pairs of `admitted` and `result`. */
static target make_store(void)
{
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    answer(w, (question){0});
    second = answer(w, (question){.text = "Approved, unless"});
    answer(w, (question){0});
    audit_writer_close(w);
    return (target){store, .trust = save_trust(store, "trust")};
}

static const struct {
    const char *sql;
    check check;
    const char *words;
    bool stops_loading; /* the second receipt */
} changes[] = {
    {"UPDATE records SET envelope = replace(envelope, 'eyJfdHlw', 'eyJfdHlx') WHERE idx = 3",
     CHECK_SIGNATURE, "record 3 of", true},
    {"UPDATE records SET envelope = envelope || ' ' WHERE idx = 4", CHECK_INCLUSION, "record 4 of",
     true},
    {"UPDATE records SET hashes = zeroblob(32) WHERE idx = 2", CHECK_INCLUSION, "record 2 of",
     true},
    {"UPDATE openings SET bytes = replace(bytes, ', unless', '') WHERE name = 'output'",
     CHECK_CONTENT, "`output` opening is damaged", true},
    {"DELETE FROM openings WHERE name = 'request'", CHECK_CONTENT, "no signed erasure", true},
    {"UPDATE openings SET n = 100 * n; UPDATE records SET first_opening = 100 * first_opening - 1,"
     " last_opening = 100 * last_opening;"
     "INSERT INTO openings SELECT first_opening, 'context', NULL FROM records WHERE idx = 3",
     CHECK_CONTENT, "record 3 of", true},
    {"DELETE FROM openings WHERE name = 'manifest'", CHECK_CONTENT, "`manifest` opening is missing",
     true},
    {"DELETE FROM openings WHERE n > 1; INSERT INTO erased SELECT id, 0, 0 FROM records"
     " WHERE kind = 'result'",
     CHECK_CONTENT, "no signed erasure", true},
    {"DELETE FROM records WHERE idx IN (3, 4)", CHECK_COMPLETENESS, "record 3 of", true},
    {"DELETE FROM records WHERE idx > 4", CHECK_COMPLETENESS, "ends after 5 records", true},
    {"DELETE FROM records WHERE idx IN (1, 2); UPDATE records SET idx = idx - 2 WHERE idx > 2",
     CHECK_COMPLETENESS, "signed as record 3", true},
    {"UPDATE records SET seq = 100 WHERE idx = 2", CHECK_COMPLETENESS, "out of order", false},
    {"UPDATE records SET idx = -idx WHERE idx IN (2, 4); UPDATE records SET idx = 6 + idx"
     " WHERE idx < 0",
     CHECK_COMPLETENESS, "reordered", true},
    {"INSERT INTO records SELECT NULL, log, 7, kind, 'copy', admitted, time, first_opening,"
     " last_opening, hashes, envelope FROM records WHERE idx = 4",
     CHECK_COMPLETENESS, "duplicated", false},
    {"UPDATE records SET time = '2000' WHERE idx = 4", CHECK_COMPLETENESS, "would hide it", false},
    {"UPDATE records SET time = CAST(time AS BLOB) WHERE idx = 4", CHECK_COMPLETENESS,
     "would hide it", false},
    {"UPDATE records SET admitted = 3.5 WHERE idx = 4", CHECK_COMPLETENESS, "would hide it", false},
    {"UPDATE openings SET name = CAST(name AS BLOB) WHERE name = 'context'", CHECK_COMPLETENESS,
     "would hide it", true},
    {"CREATE TABLE copy AS SELECT * FROM records; DROP TABLE records;"
     "ALTER TABLE copy RENAME TO records; UPDATE records SET seq = 3 WHERE idx IN (3, 4)",
     CHECK_COMPLETENESS, "tables were redefined", false},
    {"INSERT INTO records SELECT -1, log, 7, kind, 'copy', admitted, time, first_opening,"
     " last_opening, hashes, envelope FROM records WHERE idx = 4",
     CHECK_COMPLETENESS, "before its first", false},
    {"UPDATE records SET kind = 'policy' WHERE idx = 4", CHECK_COMPLETENESS, "would hide it", true},
    {"UPDATE logs SET checkpoint = replace(checkpoint, char(10) || '7' || char(10),"
     " char(10) || '5' || char(10))",
     CHECK_SIGNATURE, "checkpoint's signature", true},
    {"DELETE FROM logs", CHECK_COMPLETENESS, "a log that is missing", true},
    {"DROP TABLE records", CHECK_COMPLETENESS, "is damaged", true},
};

START_TEST(a_changed_store_is_caught_and_the_change_named)
{
    diag err;
    target t = make_store();
    ck_assert_uint_eq(assert_verifies(t), 3);
    run_sql(t.path, changes[_i].sql);
    assert_caught(t, changes[_i].check, changes[_i].words);
    audit_receipt *receipt;
    ck_assert_int_eq(load_receipt(t, second.id, &receipt, &err) != OK, changes[_i].stops_loading);
    audit_receipt_free(receipt);
}
END_TEST

/* The event is record 8, after a second start. */
static const struct {
    const char *sql;
    check check;
    const char *words;
} event_changes[] = {
    {"UPDATE records SET envelope = replace(envelope, 'eyJfdHlw', 'eyJfdHlx') WHERE idx = 8",
     CHECK_SIGNATURE, "record 8 of"},
    {"UPDATE openings SET bytes = replace(bytes, 'Overruled', 'Upheld')", CHECK_CONTENT,
     "`request` opening is damaged"},
    {"UPDATE openings SET bytes = replace(bytes, 'clerk', 'judge')", CHECK_CONTENT,
     "`context` opening is damaged"},
    {"DELETE FROM openings WHERE instr(bytes, 'Overruled')", CHECK_CONTENT, "no signed erasure"},
    {"DELETE FROM records WHERE idx = 8", CHECK_COMPLETENESS, "ends after 8 records"},
    {"UPDATE records SET kind = 'result' WHERE idx = 8", CHECK_COMPLETENESS, "would hide it"},
    {"UPDATE records SET id = id || '0' WHERE idx = 8", CHECK_COMPLETENESS, "would hide it"},
};

START_TEST(a_changed_event_is_caught_and_does_not_load)
{
    diag err;
    target t = make_store();
    audit_writer *w = open_writer(t.path);
    exchange event = sign_event(w, (question){"Overruled", .context = "{\"caller\":\"clerk\"}"});
    audit_writer_close(w);
    audit_receipt *loaded;
    assert_ok(load_receipt(t, event.id, &loaded, &err));
    ck_assert(loaded->is_event && span_is(loaded->request, "Overruled"));
    audit_receipt_free(loaded);
    ck_assert_uint_eq(assert_verifies(t), 3);

    run_sql(t.path, event_changes[_i].sql);
    assert_caught(t, event_changes[_i].check, event_changes[_i].words);
    ck_assert(load_receipt(t, event.id, &loaded, &err) != OK);
}
END_TEST

static void copy_file(const char *from, const char *to)
{
    diag err;
    buf bytes = {0};
    assert_ok(file_read(scratch_path(from), SIZE_MAX, &bytes, &err));
    assert_ok(file_write(scratch_path(to), buf_span(&bytes), 0600, &err));
    buf_free(&bytes);
}

static void restore_old_copy(void)
{
    diag err;
    assert_ok(remove_tree(scratch_path("store/audit.db-wal"), &err));
    copy_file("old.db", "store/audit.db");
}

static void add_answers(const char *store, int n)
{
    audit_writer *w = open_writer(store);
    while (n--)
        answer(w, (question){0});
    audit_writer_close(w);
}

START_TEST(a_restored_copy_and_a_fork_show_against_a_checkpoint)
{
    diag err;
    target t = make_store();
    copy_file("store/audit.db", "old.db");
    t.checkpoint = save_checkpoint(t.path, "early");
    add_answers(t.path, 2);
    audit_report *v = report_on(t);
    ck_assert(v->checks[CHECK_CONSISTENCY].state == CHECK_PASSED);
    ck_assert_uint_eq(v->logs.at[0].head.size - v->logs.at[0].held_size, 5);
    audit_report_free(v);
    t.checkpoint = save_checkpoint(t.path, "late");
    assert_ok(store_backup(t.path, scratch_path("backup"), &(buf){0}, &err));

    restore_old_copy();
    ck_assert_uint_eq(assert_verifies((target){t.path, .trust = t.trust}), 3);
    assert_caught(t, CHECK_CONSISTENCY, "tail was cut off, or a backup was restored");
    add_answers(t.path, 4);
    assert_caught(t, CHECK_CONSISTENCY, "forked or rewritten");

    const char *copies[] = {t.path, scratch_path("backup")};
    assert_ok(verify_logs(copies, 2, &(verify_options){0}, &v, &err));
    ck_assert(v->findings.n == 1 && strstr(v->findings.at[0].message, "disagree"));
    audit_report_free(v);
}
END_TEST

START_TEST(a_hidden_log_or_an_unknown_one_fails)
{
    target t = make_store();
    const char *replica = scratch_path("replica");
    add_answers(replica, 1);
    assert_caught((target){replica, .trust = t.trust}, CHECK_TRUSTED_KEY, "has no key for the log");
    assert_caught((target){replica, .trust = t.trust}, CHECK_COMPLETENESS,
                  "missing from these stores");
    assert_caught((target){t.path, .checkpoint = save_checkpoint(replica, "checkpoint")},
                  CHECK_CONSISTENCY, "which is missing here");

    rotate_key(t.path);
    run_sql(t.path, _i ? "DELETE FROM records WHERE log = 1; DELETE FROM logs WHERE log = 1"
                       : "DELETE FROM records WHERE log = 0; DELETE FROM logs WHERE log = 0;"
                         "UPDATE records SET log = 0; UPDATE logs SET log = 0");
    assert_caught((target){.path = t.path}, CHECK_COMPLETENESS,
                  _i ? "that follows" : "the earlier log");
}
END_TEST

/* Signs one record into log 0 with the store's own key, keeping none of the writer's rules. */
static void sign_into(const char *store, record_kind kind, const char *fields)
{
    diag err;
    appender *a;
    opening content = {"output", span_of("made up")};
    json_t *parsed = json_loads(fields, 0, NULL);
    unsigned_record entry = {kind,
                             {fields + 1, strlen(fields) - 2},
                             .openings = &content,
                             .n_openings = 1,
                             .id = json_member_text(parsed, "id")};
    json_decimal(json_member(parsed, "admitted"), &entry.admitted);
    assert_ok(appender_open(&(appender_options){store, .manifest = span_of("")}, &a, &err));
    assert_ok(append_begin(a, &err));
    assert_ok(append_end(a, append_to_log(a, 0, &entry, NULL, &err), &err));
    appender_close(a);
    json_decref(parsed);
}

START_TEST(signed_records_that_break_the_rules_are_caught)
{
    target t = make_store();
    sign_into(t.path, RECORD_RESULT, "{\"id\":\"a\",\"admitted\":\"1\"}");
    assert_caught(t, CHECK_COMPLETENESS, "a has no open `admitted`");

    sign_into(t.path, RECORD_ADMITTED, "{\"id\":\"b\",\"start\":\"0\",\"mode\":\"fast\"}");
    sign_into(t.path, RECORD_RESULT, "{\"id\":\"b\",\"admitted\":\"8\",\"mode\":\"invariant\"}");
    assert_caught(t, CHECK_COMPLETENESS, "its mode is not the one that was admitted");

    sign_into(t.path, RECORD_ADMITTED,
              "{\"id\":\"c\",\"start\":\"2\",\"policy\":{\"id\":\"default@1\",\"digest\":\"x\"}}");
    assert_caught(t, CHECK_COMPLETENESS, "its `start` record is missing");
    assert_caught(t, CHECK_COMPLETENESS, "default@1 had other content");

    sign_into(t.path, RECORD_HOLD, "{\"action\":\"place\",\"receipts\":[\"d\"]}");
    sign_into(t.path, RECORD_ERASURE, "{\"receipts\":[\"d\"]}");
    assert_caught(t, CHECK_COMPLETENESS, "erases d, which was under a hold");

    rotate_key(t.path);
    assert_caught(t, CHECK_COMPLETENESS, "the result of c is missing");
}
END_TEST

START_TEST(an_event_cannot_sign_an_answer)
{
    diag err;
    target t = make_store();
    sign_into(t.path, RECORD_EVENT, "{\"id\":\"event-1\",\"start\":\"0\"}");
    assert_caught(t, CHECK_COMPLETENESS, "it is an event, which no replay checks");
    audit_receipt *loaded;
    ck_assert_int_eq(load_receipt(t, "event-1", &loaded, &err), ERR_CHECK_FAILED);
    sign_into(t.path, RECORD_EVENT, "{\"id\":\"event-2\",\"start\":\"2\"}");
    assert_caught(t, CHECK_COMPLETENESS, "its `start` record is missing");
}
END_TEST

START_TEST(an_interrupted_receipt_cannot_sign_an_answer)
{
    diag err;
    target t = make_store();
    audit_writer *w = open_writer(t.path);
    exchange x = answer(w, (question){.ending = "interrupted"});
    audit_writer_close(w);
    assert_caught(t, CHECK_COMPLETENESS, "yet signs an answer");
    audit_receipt *receipt;
    assert_fails(load_receipt(t, x.id, &receipt, &err), ERR_CHECK_FAILED, "yet signs an answer");
}
END_TEST

START_TEST(an_erasure_outside_the_log_excuses_nothing)
{
    diag err;
    target t = make_store();
    run_sql(t.path, "CREATE TABLE earlier AS SELECT checkpoint FROM logs");
    erase_receipt(t.path, second.id);
    run_sql(t.path, "UPDATE logs SET checkpoint = (SELECT * FROM earlier); DROP TABLE earlier;"
                    "UPDATE records SET seq = -seq WHERE idx > 6");
    assert_caught(t, CHECK_CONTENT, "beyond the log's checkpoint");
    audit_receipt *receipt;
    assert_fails(load_receipt(t, second.id, &receipt, &err), ERR_CHECK_FAILED, "beyond");
}
END_TEST

START_TEST(two_bundles_show_a_fork_between_them)
{
    diag err;
    target t = make_store();
    copy_file("store/audit.db", "old.db");
    add_answers(t.path, 1);
    const char *bundles[] = {export_all(t.path, "a", NULL), NULL};
    restore_old_copy();
    if (_i)
        add_answers(t.path, 2);
    bundles[1] = export_all(t.path, "b", NULL);
    audit_report *v;
    assert_ok(verify_logs(bundles, 2, &(verify_options){.trust_file = t.trust}, &v, &err));
    ck_assert_int_eq(audit_report_status(v), _i ? ERR_CHECK_FAILED : OK);
    ck_assert(!_i || strstr(v->findings.at[0].message, "the log was forked"));
    audit_report_free(v);
}
END_TEST

/* The hold, the policy, the open request and the closed log all lie before where it goes on. */
START_TEST(a_resumed_verification_keeps_the_rules_across_its_start)
{
    diag err;
    target t = {make_store().path, .resume = scratch_path("verified")};
    sign_into(t.path, RECORD_HOLD, "{\"action\":\"place\",\"receipts\":[\"d\"]}");
    audit_writer *w = open_writer(t.path);
    exchange slow;
    send_admission(w, (question){0}, &slow);
    assert_ok(wait_for_record(&slow, &err));
    ck_assert_uint_eq(assert_verifies(t), 3);
    send_result(w, &slow);
    assert_ok(wait_for_record(&slow, &err));
    audit_writer_close(w);
    audit_report *v = report_on(t);
    ck_assert(audit_report_status(v) == OK && v->records == 1 && v->present == 1);
    ck_assert(v->unread.n == 1 && v->unread.at[0].count == 10);
    audit_report_free(v);
    ck_assert_uint_eq(assert_verifies(t), 0);

    if (_i) {
        rotate_key(t.path);
        assert_verifies(t);
        sign_into(t.path, RECORD_HOLD, "{}");
        assert_caught(t, CHECK_COMPLETENESS, "appended after its log was closed");
        return;
    }
    sign_into(t.path, RECORD_ERASURE, "{\"receipts\":[\"d\"]}");
    sign_into(t.path, RECORD_ADMITTED,
              "{\"id\":\"c\",\"start\":\"0\",\"policy\":{\"id\":\"default@1\",\"digest\":\"x\"}}");
    assert_caught(t, CHECK_COMPLETENESS, "erases d, which was under a hold");
    assert_caught(t, CHECK_COMPLETENESS, "default@1 had other content"); /* no failure is noted */
}
END_TEST

START_TEST(a_resumed_verification_catches_a_cut_a_fork_and_another_store)
{
    diag err;
    target t = {make_store().path, .resume = scratch_path("verified")};
    copy_file("store/audit.db", "old.db");
    add_answers(t.path, 2);
    assert_verifies(t);
    restore_old_copy();
    assert_caught(t, CHECK_CONSISTENCY, "does not begin with the 12 records that it had");
    add_answers(t.path, 4);
    assert_caught(t, CHECK_CONSISTENCY, "does not begin with the 12 records that it had");
    assert_ok(remove_tree(t.path, &err));
    add_answers(t.path, 6);
    assert_caught(t, CHECK_CONSISTENCY, "is missing, or has another key");
}
END_TEST

static int connections_until_rotation;

static int rotate_on_cue(void)
{
    if (--connections_until_rotation == 0)
        rotate_key(scratch_path("store"));
    return SQLITE_OK;
}

START_TEST(a_log_that_starts_during_verification_needs_trust_too)
{
    diag err;
    target t = make_store();
    const char *copies[] = {t.path, scratch_path("backup")};
    assert_ok(store_backup(t.path, copies[1], &(buf){0}, &err));
    connections_until_rotation = 2; /* after the store was opened, as the backup is */
    sqlite3_auto_extension((void (*)(void))rotate_on_cue);
    audit_report *v;
    assert_ok(verify_logs(copies, 2, &(verify_options){.trust_file = t.trust}, &v, &err));
    sqlite3_reset_auto_extension();
    ck_assert(v->findings.n == 1 && strstr(v->findings.at[0].message, "has no key for the log"));
    audit_report_free(v);
}
END_TEST

START_TEST(a_retired_key_signs_nothing_more)
{
    diag err;
    target t = make_store();
    rotate_key(t.path);
    t.trust = save_trust(t.path, "trust");
    assert_verifies(t);
    sign_into(t.path, RECORD_RESULT, "{\"id\":\"late\",\"admitted\":\"1\"}");
    assert_caught(t, CHECK_TRUSTED_KEY, "signed after its key was retired");
    assert_caught(t, CHECK_COMPLETENESS, "appended after its log was closed");
    audit_receipt *receipt;
    assert_fails(load_receipt(t, "late", &receipt, &err), ERR_CHECK_FAILED, "key was retired");
    assert_loads(t, second.id, "completed", RECEIPT_REPLAYABLE);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_changed_event_is_caught_and_does_not_load, 0,
                        COUNT_OF(event_changes));
    tcase_add_test(tests, an_event_cannot_sign_an_answer);
    tcase_add_loop_test(tests, a_changed_store_is_caught_and_the_change_named, 0,
                        COUNT_OF(changes));
    tcase_add_test(tests, a_restored_copy_and_a_fork_show_against_a_checkpoint);
    tcase_add_loop_test(tests, a_hidden_log_or_an_unknown_one_fails, 0, 2);
    tcase_add_test(tests, signed_records_that_break_the_rules_are_caught);
    tcase_add_test(tests, an_interrupted_receipt_cannot_sign_an_answer);
    tcase_add_test(tests, an_erasure_outside_the_log_excuses_nothing);
    tcase_add_loop_test(tests, two_bundles_show_a_fork_between_them, 0, 2);
    tcase_add_test(tests, a_log_that_starts_during_verification_needs_trust_too);
    tcase_add_loop_test(tests, a_resumed_verification_keeps_the_rules_across_its_start, 0, 2);
    tcase_add_test(tests, a_resumed_verification_catches_a_cut_a_fork_and_another_store);
    tcase_add_test(tests, a_retired_key_signs_nothing_more);
}
