/* What work on a store costs, in pages read, as the store grows tenfold; and samples. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/store/store.h"
#include "audit/verify/export.h"
#include "audit/verify/lottery.h"
#include "tests/audit/fixture.h"

static _Atomic int64_t pages_read;

static int on_close(unsigned event, void *context, void *connection, void *unused)
{
    (void)event, (void)context, (void)unused;
    int pages, most;
    sqlite3_db_status(connection, SQLITE_DBSTATUS_CACHE_MISS, &pages, &most, 0);
    pages_read += pages;
    return 0;
}

static int on_open(sqlite3 *connection, char **message, const void *api)
{
    (void)message, (void)api;
    return sqlite3_trace_v2(connection, SQLITE_TRACE_CLOSE, on_close, NULL);
}

static char *context_of(size_t i)
{
    return str_format("{\"caller\":\"web\",\"user\":\"u%zu\",\"custom_id\":null,"
                      "\"safety_identifier\":null,\"metadata\":{\"case\":%zu}}",
                      i % 2, i / 3);
}

typedef struct {
    const char *store;
    int64_t since_ms, until_ms; /* around the receipts of the policy "marked" */
    char id[RECEIPT_ID_MAX_BYTES + 1];
} landmarks;

static size_t count_selected(const char *store, audit_filter filter, uint64_t sample)
{
    char *ids = selected_ids(store, filter, sample, 1);
    size_t n = 0;
    for (const char *at = ids; (at = strchr(at, '-')); at++)
        n++;
    free(ids);
    return n;
}

static const char *const one_case[] = {"case=40"};

static void export_case(const landmarks *l)
{
    diag err;
    audit_reader *reader;
    assert_ok(audit_reader_open(&l->store, 1, NULL, &reader, &err));
    audit_filter filter = {.where = one_case, .n_where = 1, .caller = "web"};
    audit_selection *receipts = audit_select(reader, &filter);
    bundle_writer *bundle = bundle_writer_new(reader);
    const audit_listing *listed;
    for (int i = 0; i < 3; i++) {
        audit_receipt *receipt;
        assert_ok(audit_selection_next(receipts, &listed, &err));
        assert_ok(bundle_add(bundle, listed->place, &receipt, &err));
        audit_receipt_free(receipt);
    }
    assert_ok(audit_selection_next(receipts, &listed, &err));
    ck_assert(!listed && audit_selection_unsearched(receipts) > 0);
    assert_ok(bundle_write(bundle, scratch_path("bundle"), &err));
    bundle_writer_free(bundle);
    audit_selection_free(receipts);
    audit_reader_free(reader);
}

static void find_by_time(const landmarks *l)
{
    audit_filter filter = {.since_ms = l->since_ms, .until_ms = l->until_ms};
    ck_assert_uint_eq(count_selected(l->store, filter, 0), 3);
}

static void find_by_policy(const landmarks *l)
{
    ck_assert_uint_eq(count_selected(l->store, (audit_filter){.policy = "marked"}, 0), 3);
}

static void find_by_id(const landmarks *l)
{
    assert_loads((target){.path = l->store}, l->id, "completed", RECEIPT_REPLAYABLE);
}

static void draw_sample(const landmarks *l)
{
    ck_assert_uint_eq(count_selected(l->store, (audit_filter){0}, 10), 10);
}

static void start_serving(const landmarks *l)
{
    diag err;
    sql *db;
    assert_ok(store_open_to_read(l->store, &db, &err));
    ck_assert(!store_has_run_model(db, "sha256:none"));
    sql_close(db);
    audit_writer_close(open_writer(l->store));
}

static void hold_and_erase(const landmarks *l)
{
    static int turn;
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(l->store);
    char *condition = str_format("case=%d", ++turn);
    audit_filter filter = {.where = (const char *const *)&condition, .n_where = 1};
    char *id = selected_ids(l->store, filter, 0, 0);
    *strchr(id, ' ') = '\0';
    const char *const *ids = (const char *const *)&id;
    assert_ok(store_hold(&o, ids, 1, false, &counts, &err));
    assert_ok(store_release_old(&o, ids, 1, &counts, &err));
    assert_ok(store_hold(&o, ids, 1, true, &counts, &err));
    assert_ok(store_erase(&o, ids, 1, clock_unix_ms(), &counts, &err));
    ck_assert_uint_eq(counts.changed, 1);
    free(id);
    free(condition);
}

static void verify_the_rest(const landmarks *l)
{
    diag err;
    audit_report *v;
    verify_options options = {.threads = 2, .resume_file = scratch_path("verified")};
    assert_ok(verify_logs(&l->store, 1, &options, &v, &err));
    ck_assert_int_eq(audit_report_status(v), OK);
    audit_report_free(v);
}

/* What may grow until the store fills one stretch of the index, and then no more. An erasure
 * rewrites the stretch's cells of terms that most receipts have, and a verification counts its
 * cells. A lookup of two terms meets up to 15 more cells, of two pages each, for a further level.
 */
enum { STRETCH_PAGES = 512, LEVEL_PAGES = 2 * 15 * 2 };

static const struct {
    const char *name;
    void (*run)(const landmarks *l);
    int64_t spare_pages; /* at full size */
    bool has_shortcut;   /* the index, or the resume file */
} tasks[] = {
    {"hold and erase", hold_and_erase, STRETCH_PAGES, true},
    {"export a case", export_case, 0, true},
    {"find by time", find_by_time, 0, true},
    {"find by policy", find_by_policy, LEVEL_PAGES, true},
    {"find by id", find_by_id, 0, false},
    {"draw a sample", draw_sample, 0, false},
    {"start serving", start_serving, 0, false},
    {"verify the rest", verify_the_rest, STRETCH_PAGES, true},
};

/* Each limit, with its spare pages, is one that the work overruns once it has to read the store. */
static void assert_limits_bite(const landmarks *l, const int64_t *pages)
{
    unlink(scratch_path("verified"));
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        if (!tasks[i].has_shortcut)
            continue;
        run_sql(l->store, "DELETE FROM index_state; DELETE FROM index_cells");
        pages_read = 0;
        tasks[i].run(l);
        ck_assert_msg(pages_read > 2 * pages[i] + tasks[i].spare_pages, "%s: only %ld pages",
                      tasks[i].name, (long)pages_read);
    }
}

/* Both sizes leave about as many records beyond the index. */
START_TEST(ten_times_the_receipts_cost_under_twice_the_pages)
{
    const size_t sizes[] = {soaking() ? 100000 : 576, soaking() ? 1000096 : 5824};
    landmarks l = {.store = scratch_path("store")};
    int64_t before[COUNT_OF(tasks)];
    sqlite3_auto_extension((void (*)(void))on_open);
    for (size_t stage = 0, done = 0; stage < 2; done = sizes[stage++]) {
        audit_writer *w = open_writer(l.store);
        if (stage == 0) {
            answer_cases(w, 0, done = 300, context_of);
            usleep(2000);
            l.since_ms = clock_unix_ms();
            for (int i = 0; i < 3; i++)
                memcpy(l.id, answer(w, (question){.policy = "marked@1"}).id, sizeof l.id);
            usleep(2000);
            l.until_ms = clock_unix_ms();
        }
        answer_cases(w, done, sizes[stage] - done, context_of);
        audit_writer_close(w);
        verify_the_rest(&l);
        for (size_t i = 0; i < COUNT_OF(tasks); i++) {
            pages_read = 0;
            tasks[i].run(&l);
            if (soaking())
                printf("%7zu receipts, %s: %ld pages\n", sizes[stage], tasks[i].name,
                       (long)pages_read);
            fflush(stdout);
            int64_t spare = soaking() ? tasks[i].spare_pages : 0;
            ck_assert_msg(stage == 0 || pages_read < 2 * before[i] + spare,
                          "%s: %ld pages, after %ld", tasks[i].name, (long)pages_read,
                          (long)before[i]);
            before[i] = pages_read;
        }
    }
    assert_limits_bite(&l, before);
    sqlite3_reset_auto_extension();
}
END_TEST

static int64_t pages_to_expire(const char *store, int64_t before_ms, upkeep_counts *counts)
{
    diag err;
    upkeep_options o = upkeep_of(store);
    pages_read = 0;
    assert_ok(store_expire(&o, before_ms, counts, &err));
    return pages_read;
}

/* The archive has a model that the later receipts need, and one that only the held receipt does. */
START_TEST(an_expiry_reads_neither_what_expired_earlier_nor_what_is_to_stay)
{
    enum { OLD = 2200, LATER = 1024 };
    diag err;
    upkeep_counts counts;
    const char *store = scratch_path("store");
    upkeep_options o = upkeep_of(store);
    digest old = sha256(span_of("old")), later = sha256(span_of("later"));
    audit_writer *w = open_writer(store);
    answer_cases(w, 0, OLD / 2, context_of);
    exchange held = answer(w, (question){.model = digest_label(old).text});
    answer_cases(w, OLD / 2, OLD / 2, context_of);
    usleep(2000);
    int64_t cut_off = clock_unix_ms();
    answer(w, (question){.model = digest_label(later).text});
    answer_cases(w, OLD, LATER / 8, context_of);
    assert_ok(store_hold(&o, &(const char *){held.id}, 1, false, &counts, &err));
    path_text models[] = {path_format("%s/models/%s", store, digest_hex(old).text),
                          path_format("%s/models/%s", store, digest_hex(later).text)};
    mkdir(path_format("%s/models", store).text, 0700);
    ck_assert(mkdir(models[0].text, 0700) == 0 && mkdir(models[1].text, 0700) == 0);

    sqlite3_auto_extension((void (*)(void))on_open);
    pages_to_expire(store, cut_off, &counts);
    ck_assert(counts.changed == OLD && counts.held == 1 && counts.models == 0);
    ck_assert_int_eq(rmdir(models[0].text), 0);
    int64_t pages = pages_to_expire(store, cut_off, &counts);
    ck_assert(counts.changed == 0 && counts.unchanged == OLD && counts.held == 1);
    ck_assert_int_lt(pages, query_sql(store, "PRAGMA page_count") / 2);
    answer_cases(w, OLD, LATER - LATER / 8, context_of);
    audit_writer_close(w);
    ck_assert_int_lt(pages_to_expire(store, cut_off, &counts), pages + 20);

    assert_ok(store_hold(&o, &(const char *){held.id}, 1, true, &counts, &err));
    pages_to_expire(store, cut_off, &counts);
    ck_assert(counts.changed == 1 && counts.unchanged == OLD && counts.models == 0);
    run_sql(store, "DELETE FROM index_periods");
    pages_to_expire(store, clock_unix_ms() + 1000, &counts);
    ck_assert(counts.changed == LATER + 1 && counts.unchanged == OLD + 1 && counts.models == 1);
    sqlite3_reset_auto_extension();
}
END_TEST

/* ---- Samples ---- */

/* The two stores' 900 and 100 positions lie in drums of several sizes, some partly empty. */
START_TEST(every_position_is_as_likely_as_any_other)
{
    enum { PARTS = 20, EACH = 50, SEEDS = 10000 };
    double counts[PARTS] = {0}, chi_squared = 0, expected = (double)SEEDS / PARTS;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        lottery l = {0};
        size_t store;
        int64_t position;
        lottery_add(&l, seed, "a", 0, 900);
        lottery_add(&l, seed, "b", 1, 100);
        if (lottery_next(&l, &store, &position))
            counts[(900 * (int64_t)store + position - 1) / EACH]++;
        vec_free(&l);
    }
    for (size_t i = 0; i < PARTS; i++)
        chi_squared += (counts[i] - expected) * (counts[i] - expected) / expected;
    ck_assert_double_lt(chi_squared, 43.8); /* 19 degrees of freedom: one in a thousand */
}
END_TEST

START_TEST(a_draw_keeps_to_its_filter_and_its_seed_whatever_is_written_later)
{
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    answer_cases(w, 0, 200, context_of);
    char *gone = selected_ids(store, (audit_filter){0}, 1, 5);
    *strchr(gone, ' ') = '\0';
    erase_receipt(store, gone);
    usleep(2000);
    audit_filter odd = {
        .where = (const char *[]){"user=u1"}, .n_where = 1, .until_ms = clock_unix_ms()};
    char *all = selected_ids(store, odd, 0, 0), *first = selected_ids(store, odd, 10, 1);
    answer_cases(w, 200, 400, context_of);
    audit_writer_close(w);
    char *again = selected_ids(store, odd, 10, 1), *other = selected_ids(store, odd, 10, 2);
    char *too_many = selected_ids(store, odd, 101, 1);
    ck_assert_str_eq(again, first);
    ck_assert(strcmp(other, first) != 0 && strlen(other) == strlen(first));
    ck_assert(strstr(first, " 1 erased") && count_selected(store, odd, 10) == 10);
    ck_assert(strcmp(too_many, all) == 0);
    for (char *rest = first, *id; (id = strsep(&rest, " "));)
        ck_assert(strstr(all, id));
    char *texts[] = {gone, all, first, again, other, too_many};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        free(texts[i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, ten_times_the_receipts_cost_under_twice_the_pages);
    tcase_add_test(tests, an_expiry_reads_neither_what_expired_earlier_nor_what_is_to_stay);
    tcase_add_test(tests, every_position_is_as_likely_as_any_other);
    tcase_add_test(tests, a_draw_keeps_to_its_filter_and_its_seed_whatever_is_written_later);
}
