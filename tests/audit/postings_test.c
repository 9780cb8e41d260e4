/* The index's table of terms, alone, up to and past its top level. */
#include "audit/record/terms.h"
#include "audit/store/postings.h"
#include "audit/store/store.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/audit/fixture.h"

enum { COMMON = 0x1234 };

static sql *open_empty(const char *name)
{
    diag err;
    sql *db;
    assert_ok(make_folders(scratch_path(name), 0700, &err));
    assert_ok(store_open_to_write(scratch_path(name), &db, &err));
    sql_script(db, "PRAGMA synchronous = OFF; BEGIN");
    return db;
}

/* Each run has one record with a term of its own, and the common one. */
static posting own_entry(int64_t run)
{
    rng random = {(uint64_t)run};
    return (posting){rng_next(&random) | 1, run * RUN_RECORDS + 1 + run % RUN_RECORDS};
}

static void add_run(sql *db, int64_t run, bool with_own)
{
    diag err;
    posting_list entries = {0};
    vec_push(&entries, (posting){COMMON, own_entry(run).seq});
    if (with_own)
        vec_push(&entries, own_entry(run));
    assert_ok(postings_add_run(db, run, &entries, &err));
    vec_free(&entries);
}

static size_t count_found(sql *db, int64_t runs, posting first)
{
    diag err;
    seq_list found = {0};
    assert_ok(
        postings_find(db, runs, first.term, (seq_range){0, runs * RUN_RECORDS}, &found, &err));
    size_t n = found.n;
    ck_assert(n == 0 || (int64_t)found.at[0] == first.seq);
    vec_free(&found);
    return n;
}

static void count_entry(void *count, posting entry)
{
    (void)entry;
    ++*(int64_t *)count;
}

START_TEST(every_entry_is_found_at_every_stage_of_moving_up)
{
    diag err;
    sql *db = open_empty("store");
    rng random = {1};
    int64_t runs = 0;
    while (runs < (soaking() ? 2 : 1) * STRETCH_RUNS + 260) {
        add_run(db, runs++, true);
        if (runs > 300 && runs < STRETCH_RUNS - 2 && runs % 97)
            continue;
        ck_assert_int_eq(count_found(db, runs, own_entry(rng_between(&random, 0, (int)runs - 1))),
                         1);
        ck_assert_int_eq(count_found(db, runs, (posting){COMMON, 1}), runs);
        if (runs % 97)
            continue;
        int64_t visited = 0;
        for (int64_t at = 0; at < runs * RUN_RECORDS; at += STRETCH_RECORDS)
            assert_ok(postings_visit(db, runs, (seq_range){at, at + STRETCH_RECORDS}, count_entry,
                                     &visited, &err));
        ck_assert_int_eq(visited, 2 * runs);
    }
    ck_assert_int_eq(sql_int(db, "SELECT count(*) FROM index_cells", ""), runs);
    sql_close(db);
}
END_TEST

static digest digest_of_cells(sql *db)
{
    sha256_stream *all = sha256_begin();
    sqlite3_stmt *q = sql_query(db, "SELECT cell, bytes FROM index_cells ORDER BY cell", "");
    while (sql_row(db, q))
        for (int column = 0; column < 2; column++)
            sha256_add(all, sql_span(q, column).at, sql_span(q, column).n);
    return sha256_end(all);
}

/* Some go as soon as they come, and the rest while their cells are moving up. */
START_TEST(after_a_removal_the_table_is_as_if_the_entry_had_never_been_there)
{
    enum { RUNS = 264 };
    diag err;
    sql *with = open_empty("with"), *without = open_empty("without");
    posting_list gone = {0};
    seq_list missed = {0};
    for (int64_t run = 0; run < RUNS; run++) {
        add_run(with, run, true);
        add_run(without, run, run % 3 == 0);
        seq_list one = {&(uint64_t){(uint64_t)own_entry(run).seq}, .n = 1};
        if (run % 6 == 1)
            assert_ok(postings_sweep(with, run + 1, &one, &err));
        else if (run % 3)
            vec_push(&gone, own_entry(run));
    }
    ck_assert(!digest_equal(digest_of_cells(with), digest_of_cells(without)));
    vec_push(&gone, own_entry(1));
    assert_ok(postings_remove(with, RUNS, &gone, &missed, &err));
    ck_assert(missed.n == 1 && (int64_t)missed.at[0] == own_entry(1).seq);
    ck_assert(digest_equal(digest_of_cells(with), digest_of_cells(without)));
    assert_ok(sql_finish(with, OK, &err));
    ck_assert(sql_empty_wal(with));
    sql_close(with);
    sql_close(without);

    uint64_t terms[RUNS];
    for (int64_t run = 0; run < RUNS; run++)
        terms[run] = own_entry(run).term;
    ck_assert_uint_eq(count_terms_in_files(scratch_path("with"), terms, RUNS), RUNS / 3);
    vec_free(&gone);
    vec_free(&missed);
}
END_TEST

/* SQLite moves, and leaves copies of, only what lies in a table's own pages. */
START_TEST(no_entry_lies_in_a_page_of_the_table_itself)
{
    enum { PAGE = 8192, LEAF = 13, RUNS = 40, EACH = 64 };
    diag err;
    sql *db = open_empty("store");
    for (int64_t run = 0; run < RUNS; run++) {
        posting_list entries = {0};
        for (int64_t i = 0; i < (run + 1) * EACH; i++)
            vec_push(&entries, (posting){UINT64_C(0x7365637265740001) + 2 * (uint64_t)i,
                                         run * RUN_RECORDS + 1});
        assert_ok(postings_add_run(db, run, &entries, &err));
        vec_free(&entries);
    }
    assert_ok(sql_finish(db, OK, &err));
    sql_close(db);
    buf file = {0};
    assert_ok(file_read(scratch_path("store/audit.db"), SIZE_MAX, &file, &err));
    size_t elsewhere = 0;
    for (size_t at = 0; at < file.n; at += PAGE) {
        bool has_entry = memmem(file.at + at, PAGE, "secret", 6);
        ck_assert(!(has_entry && file.at[at] == LEAF));
        elsewhere += has_entry;
    }
    ck_assert_uint_gt(elsewhere, RUNS / 2);
    buf_free(&file);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_entry_is_found_at_every_stage_of_moving_up);
    tcase_add_test(tests, after_a_removal_the_table_is_as_if_the_entry_had_never_been_there);
    tcase_add_test(tests, no_entry_lies_in_a_page_of_the_table_itself);
}
