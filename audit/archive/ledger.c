#include "audit/archive/ledger.h"

#include <stdio.h>

static void read_progress(ledger *l, const char *url)
{
    sqlite3_stmt *q = sql_query(l->db,
                                "SELECT archive, segments, records, anchors, covered, until,"
                                " closing FROM archives WHERE url = ?",
                                "t", url);
    archive_progress *p = &l->progress;
    int64_t *numbers[] = {&l->archive, &p->segments, &p->records,
                          &p->anchors, &p->covered,  &p->until};
    if (!sql_row(l->db, q))
        return;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = sqlite3_column_int64(q, (int)i);
    snprintf(p->closing.text, sizeof p->closing.text, "%s", sql_text(q, COUNT_OF(numbers)));
    sql_stop(q);
}

static status read_name(ledger *l, diag *err)
{
    stored_logs logs = {0};
    status s = store_read_logs(l->db, &logs, err);
    if (s == OK && logs.n && !archive_store_name(logs.at[0].identity.origin, &l->store))
        s = diag_set(err, ERR_CHECK_FAILED,
                     "the store's first log has a name that no writer gives");
    stored_logs_free(&logs);
    return sql_finish(l->db, s, err);
}

status ledger_open(store_folder *folder, sql *db, const archive_place *place, ledger *out,
                   diag *err)
{
    *out = (ledger){folder, .db = db};
    archive_text url = archive_url(place, "");
    read_progress(out, url.text);
    TRY(read_name(out, err));
    if (out->archive)
        return OK;
    status s = ledger_begin(out, err);
    if (s == OK)
        sql_run(db, "INSERT INTO archives VALUES (NULL, ?, 0, 0, 0, 0, 0, '')", "t", url.text);
    read_progress(out, url.text);
    return ledger_end(out, s, err);
}

status ledger_begin(ledger *l, diag *err)
{
    TRY(store_folder_lock(l->folder, err));
    TRY(store_folder_check_files(l->folder, err));
    sql_run(l->db, "BEGIN IMMEDIATE", "");
    return sql_check(l->db, OK, err);
}

status ledger_end(ledger *l, status s, diag *err)
{
    const archive_progress *p = &l->progress;
    if (s == OK)
        sql_run(l->db,
                "UPDATE archives SET segments = ?, records = ?, anchors = ?, covered = ?,"
                " until = ?, closing = ? WHERE archive = ?",
                "iiiiiti", p->segments, p->records, p->anchors, p->covered, p->until,
                p->closing.text, l->archive);
    s = sql_finish(l->db, s, err);
    store_folder_unlock(l->folder);
    return s;
}

void ledger_add_object(ledger *l, const char *key, const char *model, const char *sha256,
                       const object_state *state)
{
    /* A hold that it has already may be this store's own, from before the store was restored. In a
     * store that never had one, it is someone else's, and is left alone. */
    bool may_be_own = state->is_held &&
                      (sql_int(l->db, "SELECT 1 FROM records WHERE kind = 'hold'", "") ||
                       sql_int(l->db, "SELECT 1 FROM records WHERE kind = 'standing_hold'", ""));
    sql_run(l->db, "REPLACE INTO archived_objects VALUES (?, ?, ?, ?, ?, ?, ?)", "ittttii",
            l->archive, key, model, sha256, state->version, state->until,
            (int64_t)(may_be_own ? HOLD_IN_DOUBT : HOLD_OFF));
}

uint64_t ledger_count_uncovered(const ledger *l, bool with_models)
{
    int64_t last = store_last_seq(l->db);
    int64_t lacking = sql_int(
        l->db, "SELECT min(first_seq) FROM archived_models WHERE archive = ? AND stage != ?", "ii",
        l->archive, (int64_t)MODEL_LISTED_IN_SEGMENT);
    int64_t covered = l->progress.covered;
    if (with_models && lacking)
        covered = MIN(covered, lacking - 1);
    return (uint64_t)MAX(last - covered, 0);
}
