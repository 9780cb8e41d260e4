/* One stretch at a time, each record's terms are summed twice: as its own contents give them, and
 * as lookups would find them. The sums are of hashes under a random key, so nobody can arrange for
 * two that differ to agree. */
#include "audit/verify/check_index.h"

#include <inttypes.h>
#include <sodium.h>

#include "audit/verify/scan.h"

typedef struct {
    uint32_t of_predicate, of_content;
    /* Its context cannot be read, which another check may report; or every search meets it. */
    bool is_excused;
} sums;

typedef struct {
    source *src;
    sql *db;
    audit_report *report;
    bool met_damage;   /* in the records; without any, an unread context is no excuse */
    index_state state; /* at the start */
    uint8_t key[crypto_shorthash_KEYBYTES];
    seq_range part;         /* of one stretch */
    sums *expected, *found; /* for each record of it */
} comparison;

static void add_to(const comparison *c, sums *all, posting entry)
{
    uint8_t hash[crypto_shorthash_BYTES];
    uint32_t number;
    crypto_shorthash(hash, (const uint8_t *)&entry.term, sizeof entry.term, c->key);
    memcpy(&number, hash, sizeof number);
    sums *own = &all[entry.seq - c->part.after - 1];
    *(term_is_of_content(entry.term) ? &own->of_content : &own->of_predicate) += number;
}

static void add_found(void *self, posting entry)
{
    comparison *c = self;
    add_to(c, c->found, entry);
    c->found[entry.seq - c->part.after - 1].is_excused |= entry.term == TERM_ANY_CONTEXT;
}

/* Begins a transaction. */
static status begin(const comparison *c, index_state *now, diag *err)
{
    sql_run(c->db, "BEGIN", "");
    TRY(index_read_state(c->db, now, err));
    if (now->runs < c->state.runs || now->has_key != c->state.has_key)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the search index of %s was begun again while it was being read; try again",
                        c->src->path);
    return OK;
}

static status wrong_period(const comparison *c, int64_t run, diag *err)
{
    return diag_set(err, ERR_CHECK_FAILED,
                    "the search index of %s has other times or counts than its records after the "
                    "first %" PRId64 ", which would hide them from a search; " INDEX_REPAIR,
                    c->src->path, run * RUN_RECORDS);
}

static status read_run(comparison *c, int64_t run, diag *err)
{
    index_state now;
    derived_run derived;
    period stored;
    TRY(begin(c, &now, err));
    status s = index_derive_run(c->db, &now, NULL, run, &derived, err);
    vec_foreach (const posting, entry, &derived.entries)
        add_to(c, c->expected, *entry);
    vec_free(&derived.entries);
    TRY(s);
    for (int64_t i = 0; i < RUN_RECORDS; i++)
        c->expected[run * RUN_RECORDS + i - c->part.after].is_excused =
            derived.unread[i] && c->met_damage;
    TRY(period_read(c->db, 0, run, &stored, err));
    return period_equal(&derived.period, &stored) ? OK : wrong_period(c, run, err);
}

static status check_group(const comparison *c, int64_t runs, int level, int64_t first, diag *err)
{
    period parts = {0}, part, whole;
    for (int64_t run = first; run < MIN(first + runs_in_group(level), runs);
         run += runs_in_group(level - 1)) {
        TRY(period_read(c->db, level - 1, run, &part, err));
        period_extend(&parts, &part);
    }
    TRY(period_read(c->db, level, first, &whole, err));
    return period_equal(&parts, &whole) ? OK : wrong_period(c, first, err);
}

/* It may have been erased since it was read. */
static void judge(const comparison *c, int64_t seq, sums expected, sums found)
{
    sqlite3_stmt *q = sql_query(c->db,
                                "SELECT log, idx, (SELECT 1 FROM erased WHERE erased.id = r.id)"
                                " FROM records r WHERE seq = ?",
                                "i", seq);
    bool exists = sql_row(c->db, q), erased = exists && sqlite3_column_int(q, 2);
    record_place place = {-1, 0};
    if (exists)
        place = store_place_in_row(q, 0);
    sql_stop(q);
    diag err;
    bool differs = expected.of_predicate != found.of_predicate ||
                   (!erased && c->state.has_key && !expected.is_excused && !found.is_excused);
    if (!differs && !(erased && found.of_content))
        return;
    diag_set(&err, ERR_CHECK_FAILED,
             differs
                 ? "the search index files it under other terms than it has, which would hide "
                   "it from a search; " INDEX_REPAIR
                 : "it was erased, but the search index still has its references; " INDEX_REPAIR);
    if ((size_t)place.log < c->src->logs.n)
        source_blame(c->src, place, err.code, &err);
    audit_report_take(c->report, differs ? CHECK_COMPLETENESS : CHECK_CONTENT, err.code, &err);
}

/* In one transaction, since writers move entries from cell to cell. */
static status read_index(comparison *c, diag *err)
{
    index_state now;
    TRY(begin(c, &now, err));
    TRY(postings_visit(c->db, now.runs, c->part, add_found, c, err));
    int64_t first = c->part.after / RUN_RECORDS;
    for (int level = 1; level <= TOP_LEVEL; level++)
        for (int64_t run = first - first % runs_in_group(level); run * RUN_RECORDS < c->part.last;
             run += runs_in_group(level))
            TRY(check_group(c, now.runs, level, run, err));
    for (int64_t i = 0; i < c->part.last - c->part.after; i++)
        if (c->expected[i].of_predicate != c->found[i].of_predicate ||
            c->expected[i].of_content != c->found[i].of_content)
            judge(c, c->part.after + 1 + i, c->expected[i], c->found[i]);
    return OK;
}

static status compare_part(comparison *c, diag *err)
{
    size_t n = (size_t)(c->part.last - c->part.after);
    c->expected = mem_new(2 * n + 1, sizeof(sums));
    c->found = c->expected + n;
    status s = OK;
    for (int64_t after = c->part.after; s == OK && after < c->part.last; after += RUN_RECORDS)
        s = sql_finish(c->db, read_run(c, after / RUN_RECORDS, err), err);
    if (s == OK)
        s = sql_finish(c->db, read_index(c, err), err);
    free(c->expected);
    return s;
}

static status compare(comparison *c, int64_t first_run, diag *err)
{
    sql_run(c->db, "BEGIN", "");
    bool has_index = store_format(c->db) >= 2;
    TRY(sql_finish(c->db, index_read_state(c->db, &c->state, err), err));
    if (!has_index)
        return OK;
    if (c->state.runs && !c->state.has_key)
        audit_report_leave_out(
            c->report, "the references in the search index, since their key is not at hand");
    int64_t end = c->state.runs * RUN_RECORDS;
    c->part.last = MIN(first_run, c->state.runs) * RUN_RECORDS;
    do {
        c->part.after = c->part.last;
        c->part.last = MIN(end, (c->part.after / STRETCH_RECORDS + 1) * STRETCH_RECORDS);
        TRY(compare_part(c, err));
    } while (c->part.last < end);
    return OK;
}

int64_t check_index(source *src, int64_t first_run, audit_report *v)
{
    comparison c = {src, src->self, v, .met_damage = audit_report_status(v) != OK};
    diag err;
    if (sodium_init() < 0)
        abort();
    crypto_shorthash_keygen(c.key);
    audit_report_take(v, CHECK_COMPLETENESS, compare(&c, first_run, &err), &err);
    return c.state.has_key ? c.state.runs : MIN(first_run, c.state.runs);
}
