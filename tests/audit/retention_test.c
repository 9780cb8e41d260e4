#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "audit/store/store.h"
#include "base/random.h"
#include "tests/audit/fixture.h"

/* A text in which any 16 bytes name its class, so that even a fragment is found. One that is long
 * enough to be compressed has noise between its marks, so that it is stored as it is. */
static char *marked_text(int class, size_t length)
{
    enum { LONG = 900, NOISE = 200 };
    static rng random;
    buf text = {0};
    while (text.n < length) {
        buf_printf(&text, "secret%c ", 'A' + class);
        for (int i = 0; length > LONG && i < NOISE; i++)
            buf_add_char(&text, (char)rng_between(&random, 1, 255));
    }
    return buf_release(&text);
}

/* Request i has class i % n_classes. The caller frees the result. */
static exchange *answer_many(audit_writer *w, size_t n, int n_classes, int longest)
{
    diag err;
    rng random = {n};
    exchange *all = mem_new(n, sizeof *all);
    for (size_t i = 0; i < n; i++) {
        int length =
            rng_between(&random, 8, rng_between(&random, 0, 9) ? MIN(900, longest) : longest);
        send_admission(w, (question){.text = marked_text((int)(i % n_classes), length)}, &all[i]);
    }
    for (size_t i = 0; i < n; i++) {
        assert_ok(wait_for_record(&all[i], &err));
        send_result(w, &all[i]);
        free((char *)all[i].question.text);
    }
    for (size_t i = 0; i < n; i++)
        assert_ok(wait_for_record(&all[i], &err));
    return all;
}

/* Erasing one class after another is what makes SQLite move rows, if it is allowed to. */
START_TEST(erased_text_is_in_no_file_while_a_writer_runs)
{
    enum { CLASSES = 12, EACH = 50 };
    diag err;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    exchange *all = answer_many(w, CLASSES * EACH, CLASSES, 12000);
    upkeep_options o = upkeep_of(store);
    for (int turn = 0; turn < CLASSES - 1; turn++) {
        int class = turn * 5 % CLASSES;
        char mark[16];
        snprintf(mark, sizeof mark, "secret%c", 'A' + class);
        const char *ids[EACH];
        for (int i = 0; i < EACH; i++)
            ids[i] = all[i * CLASSES + class].id;
        upkeep_counts counts;
        ck_assert(folder_holds(store, mark));
        assert_ok(store_erase(&o, ids, EACH, 0, &counts, &err));
        ck_assert_uint_eq(counts.changed, EACH);
        ck_assert_msg(!folder_holds(store, mark), "%s is still in a file", mark);
        answer(w, (question){0});
    }
    ck_assert(!folder_holds(store, all[0].request_salt.hex));
    audit_writer_close(w);

    target t = {store, .trust = save_trust(store, "trust")};
    audit_report *v = report_on(t);
    ck_assert(audit_report_status(v) == OK && v->erased == (CLASSES - 1) * EACH);
    assert_loads(t, all[0].id, "completed", RECEIPT_ERASED);
    audit_report_free(v);
    free(all);
}
END_TEST

typedef struct {
    const char *store, *id;
    atomic_bool ended;
    status result;
} erasure;

static void *erase_in_background(void *self)
{
    erasure *e = self;
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(e->store);
    e->result = store_erase(&o, &e->id, 1, 0, &counts, &err);
    e->ended = true;
    return NULL;
}

START_TEST(erasure_waits_for_a_reader_without_holding_up_writers)
{
    diag err;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    exchange x = answer(w, (question){.text = "secret"});
    sql *reader;
    assert_ok(store_open_to_read(store, &reader, &err));
    sqlite3_stmt *cursor = sql_query(reader, "SELECT seq FROM records", "");
    ck_assert(sql_row(reader, cursor));

    erasure e = {store, x.id, false, OK};
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, erase_in_background, &e), 0);
    while (!e.ended && !query_sql(store, "SELECT count(*) FROM erased"))
        usleep(1000);
    for (int i = 0; i < 10; i++) {
        usleep(10000);
        answer(w, (question){0});
    }
    ck_assert(!e.ended && folder_holds(store, "secret"));

    sql_stop(cursor);
    pthread_join(thread, NULL);
    ck_assert(e.result == OK && !folder_holds(store, "secret"));
    sql_close(reader);
    audit_writer_close(w);
}
END_TEST

START_TEST(a_hold_blocks_erasure_until_it_is_released)
{
    diag err;
    upkeep_counts counts;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    exchange plain = answer(w, (question){.text = "plain"}),
             held = answer(w, (question){.text = "kept"});
    audit_writer_close(w);
    const char *both[] = {plain.id, held.id}, *unknown[] = {plain.id, "rcpt-0"};
    upkeep_options o = upkeep_of(store);
    assert_ok(store_hold(&o, both + 1, 1, false, &counts, &err));

    int64_t records = query_sql(store, "SELECT count(*) FROM records");
    assert_fails(store_erase(&o, both, 2, 0, &counts, &err), ERR_UNAVAILABLE, "legal hold");
    assert_fails(store_erase(&o, unknown, 2, 0, &counts, &err), ERR_BAD_INPUT, "no receipt rcpt-0");
    upkeep_options dry = o;
    dry.dry_run = true;
    assert_ok(store_expire(&dry, clock_unix_ms() + 1000, &counts, &err));
    ck_assert(counts.changed == 1 && counts.held == 1 && folder_holds(store, "plain"));
    ck_assert_int_eq(query_sql(store, "SELECT count(*) FROM records"), records);

    assert_ok(store_hold(&o, both + 1, 1, true, &counts, &err));
    assert_ok(store_erase(&o, both, 2, 0, &counts, &err));
    assert_ok(store_erase(&o, both, 2, 0, &counts, &err));
    ck_assert(counts.changed == 0 && counts.unchanged == 2 && !folder_holds(store, "kept"));
    assert_fails(store_hold(&o, both, 1, false, &counts, &err), ERR_UNAVAILABLE, "erased already");
    ck_assert_uint_eq(assert_verifies((target){.path = store}), 2);
}
END_TEST

START_TEST(expiry_gives_space_back_and_keeps_holds_policies_and_the_recent)
{
    enum { OLD = 2000 };
    diag err;
    upkeep_counts counts;
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    assert_ok(audit_record_policies(w, span_of("the policy file"), NULL, 0, "start", &err));
    exchange held = answer(w, (question){.text = "on hold"});
    free(answer_many(w, OLD, 1, 600));
    usleep(2000);
    int64_t cut_off = clock_unix_ms();
    exchange recent = answer(w, (question){.text = "recent text"});
    audit_writer_close(w);

    upkeep_options o = upkeep_of(store);
    assert_ok(store_hold(&o, &(const char *){held.id}, 1, false, &counts, &err));
    int64_t pages = query_sql(store, "PRAGMA page_count");
    assert_ok(store_expire(&o, cut_off, &counts, &err));
    ck_assert(counts.changed == OLD && counts.held == 1);
    ck_assert_int_lt(query_sql(store, "PRAGMA page_count"), pages);
    ck_assert(!folder_holds(store, "secret") && folder_holds(store, "the policy file"));

    target t = {.path = store};
    assert_loads(t, held.id, "completed", RECEIPT_REPLAYABLE);
    assert_loads(t, recent.id, "completed", RECEIPT_REPLAYABLE);
    erase_receipt(store, recent.id);
    ck_assert(!folder_holds(store, "recent text"));
    ck_assert_uint_eq(assert_verifies(t), OLD + 2);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, erased_text_is_in_no_file_while_a_writer_runs);
    tcase_add_test(tests, erasure_waits_for_a_reader_without_holding_up_writers);
    tcase_add_test(tests, a_hold_blocks_erasure_until_it_is_released);
    tcase_add_test(tests, expiry_gives_space_back_and_keeps_holds_policies_and_the_recent);
}
