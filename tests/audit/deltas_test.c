/* Requests that repeat earlier ones are stored as deltas, and each can still be erased alone. */
#include <endian.h>

#include "audit/store/deltas.h"
#include "base/random.h"
#include "tests/audit/fixture.h"

enum { TURNS = 24 };

typedef struct {
    const char *store;
    exchange turns[TURNS];
} chat;

static void add_noise(buf *text, rng *random, int n)
{
    while (n-- > 0)
        buf_add_char(text, (char)rng_between(random, 'a', 'p'));
}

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

/* The base is gone, is a delta itself, or is too long. */
START_TEST(a_delta_without_a_sound_base_is_caught)
{
    static const char *const edits[] = {
        "UPDATE openings SET bytes = NULL WHERE n = 2",
        "UPDATE openings SET bytes = (SELECT bytes FROM openings WHERE n = 7) WHERE n = 2",
        "UPDATE openings SET bytes = zeroblob(1048577) WHERE n = 2",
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
    tcase_add_test(tests, an_erased_request_is_no_base_for_a_running_writer);
    tcase_add_test(tests, encryption_leaves_no_delta);
    tcase_add_loop_test(tests, a_delta_without_a_sound_base_is_caught, 0, 3);
}
