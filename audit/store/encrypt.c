/* A row with content must not grow (see scrub.h), so a record's openings move to the table's end.
 * The newest go first, so that `last_plain` alone says what is left. */
#include "audit/store/encrypt.h"

#include "audit/store/scrub.h"

enum { RECORDS_PER_TRANSACTION = 1024 };

typedef struct {
    salted_opening at[RECORD_MAX_SUBJECTS];
    size_t n;
    bool has_plain;
} old_openings;

static void read_openings(sql *db, int64_t seq, old_openings *out)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT name, bytes FROM records CROSS JOIN openings"
                                " ON n BETWEEN first_opening AND last_opening"
                                " WHERE seq = ? AND name NOT NULL LIMIT ?",
                                "ii", seq, (int64_t)RECORD_MAX_SUBJECTS);
    while (sql_row(db, q)) {
        salted_opening *o = &out->at[out->n++];
        snprintf(o->subject.name, sizeof o->subject.name, "%s", sql_text(q, 0));
        buf_add_span(&o->bytes, sql_span(q, 1));
        out->has_plain |=
            opening_is_erasable(o->subject.name) && !content_is_encrypted(buf_span(&o->bytes));
    }
}

/* The key's owner is taken from what was signed, since an erasure will name it so. */
static status move_openings(chore *c, int64_t seq, record_place place, old_openings *old, diag *err)
{
    appender *a = c->appender;
    record r;
    if ((size_t)place.log >= a->logs.n)
        return diag_set(err, ERR_CHECK_FAILED, "the store has a record of a missing log");
    TRY(store_record(c->db, &a->logs.at[place.log].identity, place, &r, err));
    status s = scrub_openings(c, place, NULL, err);
    for (salted_opening *o = old->at; o < old->at + old->n; o++)
        content_compress(o->subject.name, buf_span(&o->bytes), &o->compressed);
    int64_t first = a->last_opening + 1;
    key_writer_store(&a->keys, c->db, *r.id ? r.id : predicate_text(r.predicate, "hold", NULL),
                     old->at, old->n, &a->last_opening);
    sql_run(c->db, "UPDATE records SET first_opening = ?, last_opening = ? WHERE seq = ?", "iii",
            first, a->last_opening, seq);
    record_free(&r);
    return s;
}

static status encrypt_record(chore *c, int64_t seq, record_place place, uint64_t *records,
                             diag *err)
{
    old_openings old = {0};
    read_openings(c->db, seq, &old);
    status s = old.has_plain ? move_openings(c, seq, place, &old, err) : OK;
    *records += old.has_plain;
    for (size_t i = 0; i < old.n; i++) {
        buf_free(&old.at[i].bytes);
        buf_free(&old.at[i].compressed);
    }
    return s;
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
        record_place place = {sqlite3_column_int64(q, 1), (uint64_t)sqlite3_column_int64(q, 2)};
        sql_stop(q);
        TRY(encrypt_record(c, seq--, place, records, err));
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
    TRY(scrub_give_pages_back(&c, err));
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
