/* Requests that repeat earlier ones are stored as deltas, and each can still be erased alone. */
#include <endian.h>
#include <unistd.h>

#include "audit/store/content.h"
#include "audit/store/deltas.h"
#include "base/clock.h"
#include "tests/audit/fixture.h"

enum { TURNS = 24 };

typedef struct {
    const char *store;
    exchange turns[TURNS];
} chat;

/* With `restarts`, each turn has a writer of its own, as `run` does. */
static chat *hold_chat(bool restarts)
{
    chat *c = mem_new(1, sizeof *c);
    c->store = scratch_path("store");
    rng random = {1};
    buf text = {0};
    add_noise(&text, &random, 12000);
    audit_writer *w = open_writer(c->store);
    for (size_t i = 0; i < TURNS; i++) {
        add_noise(&text, &random, 100);
        c->turns[i] = answer(w, (question){.text = text.at});
        if (restarts) {
            audit_writer_close(w);
            w = open_writer(c->store);
        }
    }
    audit_writer_close(w);
    buf_free(&text);
    return c;
}

static int64_t count_deltas(const char *store)
{
    int64_t listed = query_sql(store, "SELECT count(*) FROM deltas");
    ck_assert_int_eq(
        2 * listed,
        query_sql(store, "SELECT count(*) FROM openings WHERE substr(bytes, 1, 1) = x'02'"));
    return listed;
}

START_TEST(a_base_carries_only_so_many_deltas)
{
    chat *c = hold_chat(_i);
    ck_assert_int_eq(count_deltas(c->store), TURNS - 2);
    ck_assert_int_eq(
        query_sql(c->store, "SELECT count(*) FROM deltas GROUP BY base ORDER BY 1 DESC"),
        DELTAS_PER_BASE);
    ck_assert_uint_eq(assert_verifies((target){.path = c->store}), TURNS);
    assert_loads((target){.path = c->store}, c->turns[TURNS - 1].id, "completed",
                 RECEIPT_REPLAYABLE);
    free(c);
}
END_TEST

static buf stored_request(const char *store, const char *id)
{
    diag err;
    sql *db;
    record_place place;
    buf bytes = {0};
    assert_ok(store_open_to_read(store, &db, &err));
    ck_assert(store_find_receipt(db, id, &place) &&
              store_opening_as_stored(db, store_admission_of(db, place), "request", &bytes));
    sql_close(db);
    return bytes;
}

/* By eight of its bytes, which are too random to be there by chance. */
static bool store_has(const char *store, const buf *stored)
{
    uint64_t piece;
    memcpy(&piece, stored->at + 40, sizeof piece);
    piece = be64toh(piece);
    return count_terms_in_files(store, &piece, 1);
}

START_TEST(erasing_a_base_or_a_delta_leaves_the_rest_whole)
{
    chat *c = hold_chat(false);
    static const size_t order[] = {5, 0, 20, 17}; /* a delta and a base, twice */
    static const int64_t left[] = {21, 6, 5, 0};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        buf stored = stored_request(c->store, c->turns[order[i]].id);
        ck_assert(store_has(c->store, &stored));
        erase_receipt(c->store, c->turns[order[i]].id);
        ck_assert(!store_has(c->store, &stored));
        ck_assert_int_eq(count_deltas(c->store), left[i]);
        audit_report *v = report_on((target){.path = c->store});
        ck_assert(audit_report_status(v) == OK && v->erased == i + 1);
        audit_report_free(v);
        buf_free(&stored);
    }
    free(c);
}
END_TEST

START_TEST(a_request_that_was_moved_leaves_neither_form_behind)
{
    chat *c = hold_chat(false);
    buf forms[DELTAS_PER_BASE][2];
    for (size_t whole = 0; whole < 2; whole++) {
        for (size_t i = 0; i < DELTAS_PER_BASE; i++) {
            forms[i][whole] = stored_request(c->store, c->turns[1 + i].id);
            ck_assert(store_has(c->store, &forms[i][whole]));
        }
        if (!whole)
            erase_receipt(c->store, c->turns[0].id);
    }
    for (size_t i = 0; i < DELTAS_PER_BASE; i++) {
        buf *both = forms[i * 5 % DELTAS_PER_BASE];
        erase_receipt(c->store, c->turns[1 + i * 5 % DELTAS_PER_BASE].id);
        ck_assert(!store_has(c->store, &both[0]) && !store_has(c->store, &both[1]));
        buf_free(&both[0]);
        buf_free(&both[1]);
    }
    assert_verifies((target){.path = c->store});
    free(c);
}
END_TEST

/* Else it would need room, and erasure is how a full disk gets some. */
START_TEST(a_delta_that_goes_with_its_base_is_not_stored_whole_first)
{
    enum { AT_ONCE = 4 };
    diag err;
    const char *store = scratch_path("store"), *ids[AT_ONCE];
    buf text = {0};
    add_noise(&text, &(rng){1}, 4000);
    audit_writer *w = open_writer(store);
    exchange x[AT_ONCE];
    for (size_t i = 0; i < AT_ONCE; i++) {
        send_admission(w, (question){.text = text.at}, &x[i]);
        assert_ok(wait_for_record(&x[i], &err));
    }
    for (size_t i = 0; i < AT_ONCE; i++) { /* the base ends neither first nor last */
        exchange *next = &x[(i + 2) % AT_ONCE];
        send_result(w, next);
        assert_ok(wait_for_record(next, &err));
        ids[i] = next->id;
    }
    audit_writer_close(w);
    ck_assert_int_eq(count_deltas(store), AT_ONCE - 1);

    static const char rows[] = "SELECT max(last_opening) FROM records WHERE kind = 'admitted'";
    int64_t before = query_sql(store, rows);
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    usleep(2000);
    assert_ok(_i ? store_expire(&o, clock_unix_ms(), &counts, &err)
                 : store_erase(&o, ids, AT_ONCE, 0, &counts, &err));
    ck_assert_uint_eq(counts.changed, AT_ONCE);
    ck_assert_int_eq(query_sql(store, rows), before);
    ck_assert_int_eq(count_deltas(store), 0);
    assert_verifies((target){.path = store});
    buf_free(&text);
}
END_TEST

START_TEST(held_and_running_requests_outlive_their_base)
{
    diag err;
    const char *store = scratch_path("store");
    buf text = {0};
    add_noise(&text, &(rng){1}, 4000);
    audit_writer *w = open_writer(store);
    exchange base = answer(w, (question){.text = text.at}), running;
    exchange held = answer(w, (question){.text = text.at});
    send_admission(w, (question){.text = text.at}, &running);
    assert_ok(wait_for_record(&running, &err));
    ck_assert_int_eq(count_deltas(store), 2);

    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    assert_ok(store_hold(&o, &(const char *){held.id}, 1, false, &counts, &err));
    assert_ok(store_expire(&o, clock_unix_ms(), &counts, &err));
    ck_assert(counts.changed == 1 && counts.held == 1);
    send_result(w, &running);
    assert_ok(wait_for_record(&running, &err));
    audit_writer_close(w);
    target t = {.path = store};
    assert_verifies(t);
    assert_loads(t, base.id, "completed", RECEIPT_ERASED);
    assert_loads(t, held.id, "completed", RECEIPT_REPLAYABLE);
    assert_loads(t, running.id, "completed", RECEIPT_REPLAYABLE);
    buf_free(&text);
}
END_TEST

/* Its delta is far past the ratio that a reader allows, so it is padded. */
START_TEST(a_long_repetitive_request_is_a_base_up_to_the_limit)
{
    const char *store = scratch_path("store");
    salted_opening empty = opening_salt((opening){"request", span_of("")}, salt_new());
    size_t n = DELTA_BASE_BYTES - empty.bytes.n + _i;
    buf text = {0};
    add_noise(&text, &(rng){1}, 300000);
    memset(buf_extend(&text, n - 300000), 'a', n - 300000);
    audit_writer *w = open_writer(store);
    answer(w, (question){.text = text.at});
    answer(w, (question){.text = text.at});
    audit_writer_close(w);
    ck_assert_int_eq(count_deltas(store), !_i);
    assert_verifies((target){.path = store});
    buf_free(&text);
    buf_free(&empty.bytes);
}
END_TEST

START_TEST(an_erased_request_is_no_base_for_a_running_writer)
{
    const char *store = scratch_path("store");
    buf text = {0};
    add_noise(&text, &(rng){1}, 4000);
    audit_writer *w = open_writer(store);
    erase_receipt(store, answer(w, (question){.text = text.at}).id);
    answer(w, (question){.text = text.at});
    ck_assert_int_eq(count_deltas(store), 0);
    answer(w, (question){.text = text.at});
    ck_assert_int_eq(count_deltas(store), 1);
    audit_writer_close(w);
    assert_verifies((target){.path = store});
    buf_free(&text);
}
END_TEST

START_TEST(encryption_leaves_no_delta)
{
    chat *c = hold_chat(false);
    use_content_keys();
    audit_writer_close(open_writer(c->store));
    ck_assert_int_eq(count_deltas(c->store), 0);
    ck_assert_uint_eq(assert_verifies((target){.path = c->store}), TURNS);
    free(c);
}
END_TEST

/* The base is gone, is a delta itself, is too long, or would be erased from under it. */
START_TEST(a_delta_without_a_sound_base_is_caught)
{
    static const char *const edits[] = {
        "UPDATE openings SET bytes = NULL WHERE n = 2",
        "UPDATE openings SET bytes = (SELECT bytes FROM openings WHERE n = 7) WHERE n = 2",
        "UPDATE openings SET bytes = zeroblob(1048577) WHERE n = 2",
        "DELETE FROM deltas WHERE idx = 3",
    };
    chat *c = hold_chat(false);
    run_sql(c->store, edits[_i]);
    assert_caught((target){.path = c->store}, CHECK_CONTENT, "record 3 of");
    free(c);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_base_carries_only_so_many_deltas, 0, 2);
    tcase_add_test(tests, erasing_a_base_or_a_delta_leaves_the_rest_whole);
    tcase_add_test(tests, a_request_that_was_moved_leaves_neither_form_behind);
    tcase_add_loop_test(tests, a_delta_that_goes_with_its_base_is_not_stored_whole_first, 0, 2);
    tcase_add_test(tests, held_and_running_requests_outlive_their_base);
    tcase_add_loop_test(tests, a_long_repetitive_request_is_a_base_up_to_the_limit, 0, 2);
    tcase_add_test(tests, an_erased_request_is_no_base_for_a_running_writer);
    tcase_add_test(tests, encryption_leaves_no_delta);
    tcase_add_loop_test(tests, a_delta_without_a_sound_base_is_caught, 0, 4);
}
