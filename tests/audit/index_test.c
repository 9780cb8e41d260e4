/* A store's search index: it finds what reading finds, forgets what is erased, and hides nothing
 * from `verify`. */
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "audit/store/index.h"
#include "tests/audit/faulty_disk.h"
#include "tests/audit/fixture.h"

#define WHERE(...)                                                                                 \
    .where = (const char *[]){__VA_ARGS__},                                                        \
    .n_where = sizeof(const char *[]){__VA_ARGS__} / sizeof(char *)

static const char *const odd_contexts[] = {
    "{\"user\":\"Jos\\u00e9\",\"metadata\":{\"claim\":{\"id\":7},\"tags\":[\"a\",[\"b\"],null]}}",
    "{\"user\":\"Jose\\u0301\",\"metadata\":{\"claim.id\":\"7\",\"cl\\u00e9\":true}}",
    "{\"metadata\":{\"user\":\"u3\",\"trace_id\":\"t\",\"claim\":[{\"id\":8},{\"id\":7}]}}",
    "{\"trace_id\":\"t\",\"custom_id\":\"c\",\"metadata\":{\"\":{\"\":1.5},\"request.x\":\"y\"}}",
    "not JSON",
};

/* One has more terms than the index takes. */
static char *context_of(size_t i)
{
    if (i % 20 == 19)
        return str_copy(odd_contexts[i / 20 % COUNT_OF(odd_contexts)]);
    buf text = {0};
    buf_printf(&text, "{\"caller\":\"c%zu\",\"user\":\"u%zu\",\"metadata\":{\"case\":%zu", i % 3,
               i % 7, i);
    for (size_t k = 0; i == 5 && k < TERMS_MAX_PER_CONTEXT / 2; k++)
        buf_printf(&text, ",\"k%zu\":1", k);
    /* As in release 0.1.0, some lack these. */
    buf_add_text(&text, i % 4 ? "},\"safety_identifier\":null,\"custom_id\":null}" : "}}");
    return buf_release(&text);
}

static const char *make_store(size_t receipts)
{
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    answer_cases(w, 0, receipts, context_of);
    audit_writer_close(w);
    return store;
}

static size_t erase_matches(const char *store, audit_filter filter)
{
    diag err;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(store);
    char *all = selected_ids(store, filter, 0, 0), *rest = all;
    VEC(const char *) ids = {0};
    for (const char *id; (id = strsep(&rest, " "));)
        if (strchr(id, '-'))
            vec_push(&ids, id);
    assert_ok(store_erase(&o, ids.at, ids.n, 0, &counts, &err));
    vec_free(&ids);
    free(all);
    return counts.changed;
}

static void rebuild(const char *store)
{
    diag err;
    int64_t records;
    upkeep_options o = upkeep_of(store);
    assert_ok(store_index(&o, true, &records, &err));
}

static int64_t moment(void)
{
    usleep(2000);
    int64_t now = clock_unix_ms();
    usleep(2000);
    return now;
}

START_TEST(the_index_finds_just_what_reading_finds)
{
    diag err;
    const char *store = scratch_path("store"), *plain = scratch_path("plain");
    audit_writer *w = open_writer(store);
    answer(w, (question){"{\"safety_identifier\":\"old\"}", .model = "sha256:abcdef",
                         .ending = "failed"});
    sign_event(w, (question){.context = "{\"event_type\":\"review\",\"user\":\"u6\"}"});
    sign_event(w, (question){.context = "{\"event_type\":\"review\",\"user\":\"u1\"}"});
    answer_cases(w, 0, 200, context_of);
    int64_t early = moment();
    answer_cases(w, 200, 300, context_of);
    int64_t late = moment();
    rotate_key(store);
    answer_cases(w, 500, 200, context_of);
    audit_writer_close(w);
    ck_assert_uint_gt(erase_matches(store, (audit_filter){WHERE("user=u6")}), 90);
    ck_assert_int_eq(query_sql(store, "SELECT runs FROM index_state"), 5);
    assert_verifies((target){.path = store});
    assert_ok(store_backup(store, plain, &(buf){0}, &err));
    chmod(store_database_path(plain).text, 0600);
    run_sql(plain, "DELETE FROM index_state");

    const audit_filter filters[] = {
        {WHERE("case=3")},
        {WHERE("case=3", "case=698", "metadata.case=400")},
        {WHERE("user=u3")},
        {WHERE("request.user=u3", "case")},
        {WHERE("metadata.user=u3")},
        {WHERE("user=Jos\xc3\xa9")},
        {WHERE("cle\xcc\x81=true")},
        {WHERE("claim.id=7")},
        {WHERE("claim={\"id\":7}")},
        {WHERE("tags=b")},
        {WHERE("tags")},
        {WHERE(".=1.5")},
        {WHERE("request.x=y")},
        {WHERE("trace_id=t")},
        {WHERE("custom_id=c")},
        {WHERE("safety_identifier=old")},
        {WHERE("k500=1")},
        {WHERE("user=u2"), .caller = "c1", .policy = "p"},
        {WHERE("user=u2"), .since_ms = early, .until_ms = late},
        {WHERE("user=u1"), .kind = "receipt"},
        {.caller = "c2", .until_ms = early},
        {.since_ms = late},
        {.since_ms = early, .until_ms = late},
        {.policy = "rare"},
        {.policy = "rare@1", .since_ms = early},
        {.model = "abc"},
        {.model = "sha256:abcde"},
        {.status = "failed"},
        {.kind = "event"},
        {.event_type = "review"},
    };
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        char *found = selected_ids(store, filters[i], 0, 0);
        char *read = selected_ids(plain, filters[i], 0, 0);
        ck_assert_msg(strchr(read, '-'), "filter %zu selects nothing", i);
        ck_assert_msg(strcmp(found, read) == 0, "filter %zu: %.900s is not %.900s", i, found, read);
        free(found);
        free(read);
    }
}
END_TEST

static size_t count_guesses_confirmed(const char *store, const char *guess)
{
    term_clauses clauses = clauses_of_filter(&(term_key){0}, &(audit_filter){WHERE(guess)});
    size_t count = count_terms_in_files(store, &clauses.at[0].at[clauses.at[0].n - 1], 1);
    term_clauses_free(&clauses);
    return count;
}

static void assert_finds(const char *store, audit_filter filter, const char *want)
{
    char *found = selected_ids(store, filter, 0, 0);
    ck_assert_str_eq(found, want);
    free(found);
}

START_TEST(no_file_confirms_a_guess_at_an_erased_reference)
{
    const char *store = scratch_path("store");
    audit_writer *w = open_writer(store);
    answer_cases(w, 0, 2000, context_of);
    for (size_t turn = 0; turn < 2; turn++) { /* the entries move up between the two */
        const char *guess = turn ? "request.user=u2" : "request.user=u1";
        ck_assert_uint_eq(count_guesses_confirmed(store, guess), 1);
        ck_assert_uint_gt(erase_matches(store, (audit_filter){WHERE(guess)}), 250);
        ck_assert_uint_eq(count_guesses_confirmed(store, guess), 0);
        answer_cases(w, 3, 1, context_of);
        for (int i = 0; i < 60 && !turn; i += 2)
            answer_cases(w, 3, 2, context_of);
    }
    ck_assert_int_eq(query_sql(store, "SELECT runs FROM index_state"), 16);
    ck_assert_uint_eq(count_guesses_confirmed(store, "case=8"), 0);
    ck_assert_uint_eq(count_guesses_confirmed(store, "case=10"), 1);

    /* With its context damaged, nothing says what a receipt was filed under. */
    char *id = selected_ids(store, (audit_filter){WHERE("case=10")}, 0, 0);
    run_sql(
        store,
        "UPDATE openings SET bytes = replace(bytes, ':10}', ':11}') WHERE instr(bytes, ':10}')");
    *strchr(id, ' ') = '\0';
    erase_receipt(store, id);
    ck_assert_uint_eq(count_guesses_confirmed(store, "case=10"), 0);
    audit_writer_close(w);
    assert_verifies((target){.path = store});
    free(id);
}
END_TEST

/* Each comes after the erasure of case 1. The table `old` has the cells from before that. */
static const struct {
    const char *sql;
    check check;
    const char *words;
} changes[] = {
    {"DELETE FROM index_cells WHERE cell = 0", CHECK_COMPLETENESS, "index is damaged"},
    {"UPDATE index_cells SET bytes = zeroblob(8700) WHERE cell = 1", CHECK_COMPLETENESS,
     "would hide it"},
    {"UPDATE index_cells SET bytes = (SELECT bytes FROM old WHERE cell = 0) WHERE cell = 1",
     CHECK_COMPLETENESS, "would hide it"},
    {"UPDATE index_cells SET bytes = substr(bytes, 1, 2000)", CHECK_COMPLETENESS,
     "index is damaged"},
    {"INSERT OR REPLACE INTO index_cells SELECT * FROM old", CHECK_CONTENT,
     "still has its references"},
    {"INSERT INTO index_cells SELECT -1 - cell, bytes FROM old", CHECK_COMPLETENESS,
     "index is damaged"},
    {"DELETE FROM index_state", CHECK_COMPLETENESS, "index is damaged"},
    {"UPDATE index_state SET runs = 1 << 60", CHECK_COMPLETENESS, "index is damaged"},
    {"UPDATE index_periods SET latest = '2000' WHERE period = 4", CHECK_COMPLETENESS,
     "other times"},
    {"UPDATE index_periods SET earliest = '3000' WHERE period = 3", CHECK_COMPLETENESS,
     "other times"},
    {"UPDATE index_periods SET erased_receipts = 0", CHECK_COMPLETENESS, "or counts"},
    {"UPDATE index_periods SET steps = erased_receipts", CHECK_COMPLETENESS, "or counts"},
    {"DELETE FROM index_periods WHERE period = 2", CHECK_COMPLETENESS, "index is damaged"},
};

START_TEST(a_changed_index_is_caught_and_can_be_made_again)
{
    target t = {.path = make_store(260)};
    run_sql(t.path, "CREATE TABLE old AS SELECT * FROM index_cells");
    erase_matches(t.path, (audit_filter){WHERE("case=1")});
    char *change = str_format("%s; DROP TABLE old", changes[_i].sql);
    run_sql(t.path, change);
    assert_caught(t, changes[_i].check, changes[_i].words);

    audit_writer *w = open_writer(t.path); /* it stops no answer */
    answer(w, (question){0});
    audit_writer_close(w);
    if (_i % 4 && !soaking()) {
        free(change);
        return;
    }
    rebuild(t.path);
    ck_assert_uint_eq(assert_verifies(t), 261);
    ck_assert_uint_eq(count_guesses_confirmed(t.path, "case=1"), 0);
    free(change);
}
END_TEST

/* A wrong key in a B-tree's root sends lookups astray, though a walk still meets every row. */
START_TEST(a_bent_b_tree_is_caught)
{
    enum { PAGE = 8192, INTERIOR = 5 };
    diag err;
    target t = {.path = make_store(_i ? 1300 : 20)};
    int64_t root =
        query_sql(t.path, _i ? "SELECT rootpage FROM sqlite_schema WHERE name = 'index_cells'"
                             : "SELECT rootpage FROM sqlite_schema WHERE name = 'records'");
    buf file = {0};
    assert_ok(file_read(store_database_path(t.path).text, SIZE_MAX, &file, &err));
    uint8_t *page = (uint8_t *)file.at + (root - 1) * PAGE;
    ck_assert_int_eq(page[0], INTERIOR);
    page[(page[12] << 8 | page[13]) + 4] -= 2;
    assert_ok(file_write(store_database_path(t.path).text, buf_span(&file), 0600, &err));
    assert_caught(t, CHECK_COMPLETENESS, _i ? "index is damaged" : "would hide it");
    buf_free(&file);
}
END_TEST

static void unfile(const char *store, const char *condition, int64_t seq)
{
    diag err;
    audit_filter filter = {WHERE(condition)};
    term_clauses clauses = clauses_of_filter(&(term_key){0}, &filter);
    posting_list entry = {0};
    seq_list missed = {0};
    vec_push(&entry, (posting){clauses.at[0].at[clauses.at[0].n - 1], seq});
    sql *db;
    assert_ok(store_open_to_write(store, &db, &err));
    assert_ok(postings_remove(db, 1, &entry, &missed, &err));
    sql_close(db);
    ck_assert_uint_eq(missed.n, 0);
    assert_finds(store, filter, "");
    vec_free(&entry);
    term_clauses_free(&clauses);
}

START_TEST(one_missing_entry_is_caught_and_its_record_named)
{
    target t = {.path = make_store(130)};
    unfile(t.path, "case=20", 43);
    assert_caught(t, CHECK_COMPLETENESS, "record 42 of");
}
END_TEST

/* The receipt is new, but its context lies among the records that are not read again. */
START_TEST(a_lost_context_excuses_no_missing_entry_in_a_resumed_verification)
{
    diag err;
    target t = {scratch_path("store"), .resume = scratch_path("verified")};
    audit_writer *w = open_writer(t.path);
    exchange slow;
    send_admission(w, (question){.context = "{\"metadata\":{\"case\":\"slow\"}}"}, &slow);
    assert_ok(wait_for_record(&slow, &err));
    assert_verifies(t);
    send_result(w, &slow);
    answer_cases(w, 0, 130, context_of);
    audit_writer_close(w);
    unfile(t.path, "case=slow", 3);
    run_sql(t.path, "DELETE FROM openings WHERE instr(bytes, 'slow')");
    assert_caught(t, CHECK_COMPLETENESS, "record 2 of");
}
END_TEST

START_TEST(references_that_were_not_compared_are_compared_the_next_time)
{
    target t = {make_store(130), .resume = scratch_path("verified")};
    unfile(t.path, "case=20", 43);
    run_sql(t.path, "UPDATE index_state SET key = '-' || key");
    assert_verifies(t); /* searches do not ask such an index for references */
    run_sql(t.path, "UPDATE index_state SET key = substr(key, 2)");
    assert_caught(t, CHECK_COMPLETENESS, "record 42 of");
}
END_TEST

/* ---- Migration ---- */

static void copy_tree(const char *from, const char *to)
{
    char *command = str_format("rm -rf '%s' && cp -r '%s' '%s'", to, from, to);
    ck_assert_int_eq(system(command), 0); /* NOLINT(bugprone-command-processor) */
    free(command);
}

/* The tables of release 0.1.0, with the records of `store`. */
static const char *make_old_store(const char *store)
{
    const char *old = scratch_path("old");
    copy_tree(store, old);
    copy_tree(source_path("tests/audit/store-0.1.0/audit.db"), store_database_path(old).text);
    buf moves = {0};
    buf_printf(&moves, "ATTACH '%s' AS new; DELETE FROM erased; DELETE FROM holds;",
               store_database_path(store).text);
    static const char *const tables[] = {"logs", "records", "openings", "policies"};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        buf_printf(&moves, "DELETE FROM %s; INSERT INTO %s SELECT * FROM new.%s;", tables[i],
                   tables[i], tables[i]);
    run_sql(old, moves.at);
    buf_free(&moves);
    ck_assert_int_eq(query_sql(old, "PRAGMA user_version"), 1);
    return old;
}

/* Whether the fault came before the migration had ended. */
static bool migrate_with_fault(const char *store, disk_fault fault, int64_t at)
{
    pid_t child = fork();
    if (child == 0) {
        diag err;
        audit_writer *w;
        faulty_disk_install(fault, at);
        audit_writer_open(&(audit_options){.folder = store}, &w, &err);
        audit_writer_close(w);
        _exit(faulty_disk_operations() >= at ? EXIT_POWER_LOST : 0);
    }
    int result;
    ck_assert(waitpid(child, &result, 0) == child && WIFEXITED(result));
    ck_assert(WEXITSTATUS(result) == 0 || WEXITSTATUS(result) == EXIT_POWER_LOST);
    return WEXITSTATUS(result) != 0;
}

START_TEST(a_standing_hold_cannot_hide_in_a_store_of_the_first_format)
{
    diag err;
    hold_name name;
    upkeep_counts counts;
    upkeep_options o = upkeep_of(make_store(1));
    assert_ok(
        store_hold_standing(&o, &(audit_filter){WHERE("case")}, "", NULL, 0, &name, &counts, &err));
    assert_caught((target){.path = make_old_store(o.folder)}, CHECK_COMPLETENESS, "would hide it");
}
END_TEST

/* It has enough records for several transactions of indexing. */
START_TEST(a_fault_at_any_step_of_the_migration_loses_nothing)
{
    const char *old = make_old_store(make_store(1300)), *store = scratch_path("migrating");
    target t = {store, .checkpoint = save_checkpoint(old, "checkpoint")};
    audit_filter filter = {WHERE("case=3", "case=700", "case=1298")};
    char *want = selected_ids(old, filter, 0, 0);
    int stages = 0;
    for (int64_t step = 0, cut_short = true; cut_short; step++) {
        copy_tree(old, store);
        int64_t at = soaking() ? 1 + step / N_FAULTS : 3 + 31 * step;
        cut_short = migrate_with_fault(store, (disk_fault)((step + 2) % N_FAULTS), at);
        int stage = query_sql(store, "PRAGMA user_version") == 1            ? 1
                    : query_sql(store, "SELECT runs FROM index_state") < 10 ? 2
                                                                            : 4;
        assert_finds(store, filter, want);
        if (soaking())
            ck_assert_uint_eq(assert_verifies(t), 1300);
        audit_writer_close(open_writer(store));
        ck_assert_int_eq(query_sql(store, "SELECT runs FROM index_state"), 10);
        assert_finds(store, filter, want);
        if (soaking() || !(stages & stage))
            ck_assert_uint_eq(assert_verifies(t), 1300);
        stages |= stage;
    }
    ck_assert_int_eq(stages, 7);
    free(want);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_index_finds_just_what_reading_finds);
    tcase_add_test(tests, no_file_confirms_a_guess_at_an_erased_reference);
    tcase_add_loop_test(tests, a_changed_index_is_caught_and_can_be_made_again, 0,
                        COUNT_OF(changes));
    tcase_add_loop_test(tests, a_bent_b_tree_is_caught, 0, 2);
    tcase_add_test(tests, one_missing_entry_is_caught_and_its_record_named);
    tcase_add_test(tests, a_lost_context_excuses_no_missing_entry_in_a_resumed_verification);
    tcase_add_test(tests, references_that_were_not_compared_are_compared_the_next_time);
    tcase_add_test(tests, a_standing_hold_cannot_hide_in_a_store_of_the_first_format);
    if (!brief()) /* selectors_test.py kills one migration */
        tcase_add_test(tests, a_fault_at_any_step_of_the_migration_loses_nothing);
}
