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

static status next(source *src, receipt_hint *hint, int64_t *cursor, record_place *out, bool *found,
                   diag *err)
{
    enum { PAGE_RECORDS = 4096 };
    sql *db = src->self;
    int64_t last = sql_int(db, "SELECT max(seq) FROM records", "");
    for (*found = false; !*found && *cursor < last && !sql_failed(db);) {
        sqlite3_stmt *q = sql_query(
            db,
            /* 0 for a miss, 1 for a candidate, 2 for an erased receipt. */
            "SELECT seq, log, idx, CASE WHEN NOT ((kind = 'result' AND ?6 OR kind = 'event' AND ?7)"
            " AND time >= ?2 AND time < ?3)"
            " THEN 0 WHEN ?4 IS NULL THEN 1 ELSE coalesce("
            "  (SELECT ?4 = '' OR NOT " SQL_OPENING_IS_PLAIN
            " OR instr(bytes, CAST(?4 AS BLOB)) > 0 FROM records a CROSS JOIN "
            "openings"
            "    ON n BETWEEN a.first_opening AND a.last_opening WHERE a.log = r.log"
            "    AND a.idx = CASE r.kind WHEN 'event' THEN r.idx ELSE r.admitted END"
            "    AND name = 'context'),"
            "  (SELECT 2 FROM erased WHERE erased.id = r.id), 1) END"
            " FROM records r WHERE seq > ?1 ORDER BY seq LIMIT ?5",
            "itttiii", *cursor, hint->since, hint->until, hint->in_context, (int64_t)PAGE_RECORDS,
            (int64_t)hint->receipts, (int64_t)hint->events);
        int64_t before = *cursor;
        while (!*found && sql_row(db, q)) {
            *cursor = sqlite3_column_int64(q, 0);
            *out = (record_place){sqlite3_column_int64(q, 1), (uint64_t)sqlite3_column_int64(q, 2)};
            *found = sqlite3_column_int(q, 3) == 1;
            hint->erased += sqlite3_column_int(q, 3) == 2;
        }
        sql_stop(q);
        if (*cursor <= before) /* only in a damaged file, of which no more can be read */
            *cursor = last;
    }
    if (sql_failed(db))
        *cursor = INT64_MAX;
    return sql_finish(db, OK, err);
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

status store_source_open(source *src, diag *err)
{
    static const source_methods methods = {refresh,       next,  find,       envelope,
                                           fetch_opening, proof, close_store};
    sql *db;
    src->methods = &methods;
    TRY(store_open_to_read(src->path, &db, err));
    src->self = db;
    src->is_live = !sql_int(db, "SELECT count(*) FROM seal", "");
    return refresh(src, err);
}
