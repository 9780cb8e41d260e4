/* A store as a source. Each fetch is a transaction of its own, so an erasure never waits long. */
#include "audit/store/content.h"
#include "audit/verify/source.h"

static status refresh(source *src, diag *err)
{
    stored_logs logs = {0};
    status s = store_read_logs(src->self, &logs, err);
    for (size_t i = 0; s == OK && i < logs.n; i++)
        s = source_set_log(src, i, &logs.at[i].identity, buf_span(&logs.at[i].note), err);
    stored_logs_free(&logs);
    return sql_finish(src->self, s, err);
}

/* Reads on from records->after, and moves that on, up to a candidate or for one page. */
static bool read_page(sql *db, receipt_hint *hint, seq_range *records, record_place *out)
{
    enum { PAGE_RECORDS = 4096 };
    sqlite3_stmt *q = sql_query(
        db,
        /* 0 for a miss, 1 for a candidate, 2 for an erased receipt. */
        "SELECT seq, log, idx, CASE WHEN NOT ((kind = 'result' AND ?6 OR kind = 'event' AND ?7)"
        " AND time >= ?2 AND time < ?3)"
        " THEN 0 WHEN ?4 IS NULL THEN 1 ELSE coalesce("
        "  (SELECT ?4 = '' OR NOT " SQL_OPENING_IS_PLAIN " OR instr(bytes, CAST(?4 AS BLOB)) > 0"
        "    FROM records a CROSS JOIN openings"
        "    ON n BETWEEN a.first_opening AND a.last_opening WHERE a.log = r.log"
        "    AND a.idx = CASE r.kind WHEN 'event' THEN r.idx ELSE r.admitted END"
        "    AND name = 'context'),"
        "  (SELECT 2 FROM erased WHERE erased.id = r.id), 1) END"
        " FROM records r WHERE seq > ?1 AND seq <= ?8 ORDER BY seq LIMIT ?5",
        "itttiiii", records->after, hint->query.since, hint->query.until, hint->in_context,
        (int64_t)PAGE_RECORDS, (int64_t)hint->receipts, (int64_t)hint->events, records->last);
    int64_t before = records->after;
    bool found = false;
    while (!found && sql_row(db, q)) {
        records->after = sqlite3_column_int64(q, 0);
        *out = store_place_in_row(q, 1);
        found = sqlite3_column_int(q, 3) == 1;
        hint->erased += sqlite3_column_int(q, 3) == 2;
    }
    sql_stop(q);
    if (records->after <= before) /* only in a damaged file, of which no more can be read */
        records->after = records->last;
    return found;
}

/* Likewise, among records that the index has chosen, and whose erased ones it has counted. */
static bool read_chosen(sql *db, const receipt_hint *hint, seq_range *records, record_place *out)
{
    receipt_hint by_row = *hint;
    by_row.in_context = NULL;
    return read_page(db, &by_row, records, out);
}

/* A list of everything does not depend on the index. */
static bool is_narrow(const receipt_hint *hint)
{
    const audit_filter *f = hint->query.filter;
    return filter_has_references(f) || f->since_ms || f->until_ms || f->policy || f->model ||
           f->status || !hint->receipts;
}

static status ask_index(sql *db, const receipt_hint *hint, int64_t *after, seq_ranges *out,
                        uint64_t *erased, diag *err)
{
    sql_run(db, "BEGIN", "");
    return sql_finish(db, index_search(db, &hint->query, after, out, erased, err), err);
}

static status advance(sql *db, receipt_hint *hint, source_cursor *cursor, int64_t last,
                      record_place *out, bool *found, diag *err)
{
    if (cursor->next < cursor->ahead.n) {
        seq_range *records = &cursor->ahead.at[cursor->next];
        *found = read_chosen(db, hint, records, out);
        cursor->next += records->after >= records->last;
        return sql_check(db, OK, err);
    }
    seq_range rest = {cursor->at, last};
    cursor->next = cursor->ahead.n = 0;
    if (is_narrow(hint) && cursor->at % RUN_RECORDS == 0)
        TRY(ask_index(db, hint, &cursor->at, &cursor->ahead, &hint->erased, err));
    if (cursor->at > rest.after)
        return OK;
    if (is_narrow(hint)) /* the index may have the next run */
        rest.last = rest.after + MIN(last - rest.after, RUN_RECORDS - rest.after % RUN_RECORDS);
    *found = read_page(db, hint, &rest, out);
    cursor->at = rest.after;
    if (!*found && is_narrow(hint)) { /* over any gap that a damaged file has */
        int64_t following =
            sql_int(db, "SELECT min(seq) FROM records WHERE seq > ?", "i", rest.after);
        cursor->at = following > rest.after ? following - 1 : last;
    }
    return sql_check(db, OK, err);
}

static status next(source *src, receipt_hint *hint, source_cursor *cursor, record_place *out,
                   bool *found, diag *err)
{
    sql *db = src->self;
    int64_t last = store_last_seq(db);
    status s = sql_check(db, OK, err);
    for (*found = false;
         s == OK && !*found && (cursor->next < cursor->ahead.n || cursor->at < last);)
        s = advance(db, hint, cursor, last, out, found, err);
    if (s != OK) {
        cursor->at = INT64_MAX;
        cursor->ahead.n = 0;
    }
    return sql_finish(db, s, err);
}

static status extent(source *src, receipt_hint *hint, int64_t *last, diag *err)
{
    sql *db = src->self;
    sql_run(db, "BEGIN", "");
    *last = store_last_seq(db);
    status s = index_count_erased(db, &hint->query, &hint->erased, err);
    int64_t most = sql_int(db, "PRAGMA page_count", "") * RUN_RECORDS; /* far above any store's */
    if (s == OK && *last > most)
        s = diag_set(err, ERR_CHECK_FAILED, "%s numbers more records than it has", src->path);
    return sql_finish(db, s, err);
}

static status sift_stretch(sql *db, const receipt_hint *hint, int64_t start, uint8_t *bits,
                           diag *err)
{
    seq_ranges chosen = {0};
    uint64_t erased = 0;
    int64_t after = start;
    status s = ask_index(db, hint, &after, &chosen, &erased, err);
    vec_push(&chosen, (seq_range){after, start + STRETCH_RECORDS});
    vec_foreach (const seq_range, range, &chosen)
        for (int64_t i = range->after - start; i < range->last - start; i++)
            bits[i / 8] |= (uint8_t)(1 << i % 8);
    vec_free(&chosen);
    return s;
}

static status probe(source *src, const receipt_hint *hint, source_sieve *sieve, int64_t position,
                    record_place *out, bool *found, diag *err)
{
    size_t stretch = (size_t)(position - 1) / STRETCH_RECORDS;
    int64_t i = (position - 1) % STRETCH_RECORDS;
    *found = false;
    if (is_narrow(hint)) {
        while (sieve->n <= stretch)
            vec_push(sieve, NULL);
        uint8_t **bits = &sieve->at[stretch];
        if (!*bits) {
            *bits = mem_new(STRETCH_RECORDS / 8, 1);
            TRY(sift_stretch(src->self, hint, position - 1 - i, *bits, err));
        }
        if (!((*bits)[i / 8] >> i % 8 & 1))
            return OK;
    }
    *found = read_chosen(src->self, hint, &(seq_range){position - 1, position}, out);
    return sql_finish(src->self, OK, err);
}

static status find(source *src, record_kind kind, const char *id, record_place *out, bool *found,
                   diag *err)
{
    *found = (kind == RECORD_RESULT ? store_find_receipt : store_find_erasure)(src->self, id, out);
    return sql_finish(src->self, OK, err);
}

static status envelope(source *src, record_place place, buf *out, diag *err)
{
    bool found = store_envelope(src->self, place, out);
    return sql_finish(src->self, found ? OK : diag_set(err, ERR_CHECK_FAILED, "it is missing"),
                      err);
}

static status fetch_opening(source *src, record_place owner, const subject *s, buf *out,
                            bool *found, diag *err)
{
    *found = store_opening(src->self, owner, s->name, out);
    return sql_finish(src->self, OK, err);
}

static status proof(source *src, int64_t log, proof_kind kind, uint64_t number, hash_list *out,
                    diag *err)
{
    stored_tree tree = {src->self, log};
    sql_run(tree.db, "BEGIN", "");
    bool proved = (kind == PROOF_INCLUSION ? prove_inclusion : prove_consistency)(
        store_nodes(&tree), number, src->logs.at[log].head.size, out);
    status s =
        proved ? OK : diag_set(err, ERR_CHECK_FAILED, "records that its proof needs are missing");
    return sql_finish(tree.db, s, err);
}

static void close_store(source *src)
{
    sql_close(src->self);
}

status store_source_open(source *src, const char *folder, diag *err)
{
    static const source_methods methods = {refresh, next,        find,   envelope, fetch_opening,
                                           proof,   close_store, extent, probe};
    sql *db;
    src->methods = &methods;
    TRY(store_open_to_read(folder, &db, err));
    src->self = db;
    src->is_live = !store_is_sealed(db);
    return refresh(src, err);
}
