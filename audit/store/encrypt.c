/* The newest go first, so that `last_plain` alone says what is left, and a delta goes before its
 * base. */
#include "audit/store/encrypt.h"

#include "audit/store/restow.h"
#include "audit/store/scrub.h"

enum { RECORDS_PER_TRANSACTION = 1024 };

static bool has_plain_content(sql *db, int64_t seq)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT name, substr(bytes, 1, 1) FROM records CROSS JOIN openings"
                                " ON n BETWEEN first_opening AND last_opening WHERE seq = ?",
                                "i", seq);
    bool found = false;
    while (!found && sql_row(db, q))
        found = opening_is_erasable(sql_text(q, 0)) && !content_is_encrypted(sql_span(q, 1));
    sql_stop(q);
    return found;
}

/* It leaves `last_plain` at 1 or more, as the write-ahead log still has the text. */
static status encrypt_batch(chore *c, bool *done, uint64_t *records, diag *err)
{
    TRY(chore_begin(c, err));
    int64_t seq = c->appender->keys.binding.last_plain;
    for (int i = 0; i < RECORDS_PER_TRANSACTION && seq > 0 && !chore_batch_is_full(c); i++) {
        sqlite3_stmt *q = sql_query(
            c->db, "SELECT seq, log, idx FROM records WHERE seq <= ? ORDER BY seq DESC", "i", seq);
        if (!sql_row(c->db, q)) {
            seq = 0;
            break;
        }
        seq = MIN(seq, sqlite3_column_int64(q, 0));
        record_place place = store_place_in_row(q, 1);
        sql_stop(q);
        if (has_plain_content(c->db, seq--)) {
            TRY(restow_openings(c, place, err));
            ++*records;
        }
    }
    sql_run(c->db, "UPDATE binding SET last_plain = max(?, 1) WHERE last_plain > 0", "i", seq);
    *done = seq <= 0;
    return OK;
}

static status note_done(chore *c, diag *err)
{
    TRY(chore_begin(c, err));
    sql_run(c->db, "UPDATE binding SET last_plain = 0", "");
    return OK;
}

status encrypt_old_content(appender *a, uint64_t *records, diag *err)
{
    if (!a->keys.table || !a->keys.binding.last_plain)
        return OK;
    chore c = {a->folder.path, a, a->db, .page_bytes = sql_int(a->db, "PRAGMA page_size", "")};
    for (bool done = false; !done;)
        if (chore_end(&c, encrypt_batch(&c, &done, records, err), err) != OK)
            return diag_prefix(err, "cannot encrypt what %s has already", c.folder);
    TRY(scrub_give_pages_back(&c, INT64_MAX, err));
    TRY(scrub_finish(&c, err));
    return chore_end(&c, note_done(&c, err), err);
}

status store_encrypt(const upkeep_options *o, upkeep_counts *counts, diag *err)
{
    appender *a;
    *counts = (upkeep_counts){0};
    TRY(store_require(o->folder, err));
    appender_options options = {o->folder, o->signing_key, o->manifest, .keys = o->keys,
                                .key_use = KEYS_BIND};
    TRY(appender_open(&options, &a, err));
    status s = append_end(a, append_begin(a, err), err);
    if (s == OK)
        s = encrypt_old_content(a, &counts->changed, err);
    appender_close(a);
    return s;
}
