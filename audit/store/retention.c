/* Holds, erasure and expiry.
 *
 * Erased text must be in no file. secure_delete zeroes what SQLite frees, but not the stale copies
 * that it can leave in a page when it moves rows between pages. So rows with content never move:
 * `openings` grows only at its end, has no index, and a row is erased by shrinking it in place.
 * Empty rows are deleted, to give their pages back, only far from any row with content. */
#include <unistd.h>

#include "audit/store/requests.h"
#include "audit/store/rotate.h"
#include "audit/store/upkeep.h"
#include "base/json_write.h"

enum {
    /* One record lists a batch, and the disk's reserve covers it. */
    BATCH_MAX_RECEIPTS = 256,
    BATCH_MAX_BYTES = 8 << 20,
    EMPTY_ROW_MIN_BYTES = 6,
    ROWS_PER_DELETION = 16384,
    READERS_PATIENCE_SECONDS = 60,
    /* Locks are not handed out in order, so without a pause a waiting writer could starve. */
    PAUSE_MICROSECONDS = 2000,
};

typedef struct {
    appender *appender;
    buf reason;
    upkeep_counts *counts;
    json_t *batch; /* the ids for this transaction's record */
    int64_t batch_bytes, page_bytes;
} chore;

static status chore_open(const upkeep_options *o, upkeep_counts *counts, chore *c, diag *err)
{
    *counts = (upkeep_counts){0};
    *c = (chore){.counts = counts, .batch = json_array()};
    reason_write(&c->reason, o->reason);
    TRY(store_require(o->folder, err));
    TRY(appender_open(o->folder, o->signing_key, o->manifest, &c->appender, err));
    c->page_bytes = sql_int(c->appender->db, "PRAGMA page_size", "");
    return sql_finish(c->appender->db, OK, err);
}

static void chore_close(chore *c)
{
    appender_close(c->appender);
    buf_free(&c->reason);
    json_decref(c->batch);
}

static status recover(appender *a, diag *err)
{
    TRY(append_begin(a, err));
    TRY(requests_recover(a, err));
    return close_drained_logs(a, err);
}

status store_recover(const upkeep_options *o, int64_t *open_requests, diag *err)
{
    chore c;
    upkeep_counts none;
    status s = chore_open(o, &none, &c, err);
    if (s == OK) {
        s = recover(c.appender, err);
        *open_requests = sql_int(c.appender->db, "SELECT count(*) FROM open_requests", "");
        s = append_end(c.appender, s, err);
    }
    chore_close(&c);
    return s;
}

static bool batch_is_full(const chore *c)
{
    return json_array_size(c->batch) == BATCH_MAX_RECEIPTS || c->batch_bytes > BATCH_MAX_BYTES;
}

/* Signs the batch, if it has any receipts, with one more field. */
static status record_batch(chore *c, record_kind kind, const char *name, const char *value,
                           record_place *place, diag *err)
{
    if (json_array_size(c->batch) == 0)
        return OK;
    opening reason = {"reason", buf_span(&c->reason)};
    buf fields = {0};
    jw_text(&fields, name, value);
    jw_value(&fields, "receipts", c->batch);
    record_draft draft = {kind, buf_span(&fields), .openings = &reason, .n_openings = 1};
    signed_record written = {0};
    status s = append_record(c->appender, &draft, &written, err);
    *place = written.place;
    buf_free(&fields);
    buf_free(&written.envelope);
    return s;
}

static status end_batch(chore *c, status s, diag *err)
{
    if ((s = append_end(c->appender, s, err)) == OK)
        c->counts->changed += json_array_size(c->batch);
    json_array_clear(c->batch);
    c->batch_bytes = 0;
    usleep(PAUSE_MICROSECONDS);
    return s;
}

static bool is_held(const chore *c, const char *id)
{
    return sql_int(c->appender->db, "SELECT 1 FROM holds WHERE id = ?", "t", id);
}

static bool is_erased(const chore *c, const char *id)
{
    record_place place;
    return store_find_erasure(c->appender->db, id, &place);
}

static status check_exists(const chore *c, const char *id, diag *err)
{
    record_place place;
    if (!store_find_receipt(c->appender->db, id, &place))
        return diag_set(err, ERR_BAD_INPUT, "there is no receipt %s in %s", id,
                        c->appender->folder.path);
    return OK;
}

static status check_erasable(const chore *c, const char *id, diag *err)
{
    TRY(check_exists(c, id, err));
    if (is_held(c, id))
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is under a legal hold, which blocks erasure until it is released", id);
    return OK;
}

static status check_holdable(const chore *c, const char *id, diag *err)
{
    TRY(check_exists(c, id, err));
    if (is_erased(c, id))
        return diag_set(err, ERR_UNAVAILABLE, "%s was erased already, so there is nothing to hold",
                        id);
    return OK;
}

typedef status receipt_check(const chore *c, const char *id, diag *err);

static status check_all(const chore *c, receipt_check *check, const char *const *ids, size_t n,
                        diag *err)
{
    status s = OK;
    for (size_t i = 0; s == OK && i < n; i++)
        s = check(c, ids[i], err);
    return sql_finish(c->appender->db, s, err);
}

static status hold_batch(chore *c, const char *const *ids, size_t n, size_t *next, bool release,
                         diag *err)
{
    TRY(append_begin(c->appender, err));
    for (; *next < n && !batch_is_full(c); ++*next) {
        const char *id = ids[*next];
        if (!release)
            TRY(check_holdable(c, id, err));
        if (sql_run(c->appender->db,
                    release ? "DELETE FROM holds WHERE id = ?"
                            : "INSERT OR IGNORE INTO holds VALUES (?)",
                    "t", id))
            json_array_append_new(c->batch, json_string(id));
        else
            c->counts->unchanged++;
    }
    record_place place;
    return record_batch(c, RECORD_HOLD, "action", release ? "release" : "place", &place, err);
}

status store_hold(const upkeep_options *o, const char *const *ids, size_t n, bool release,
                  upkeep_counts *counts, diag *err)
{
    chore c;
    status s = chore_open(o, counts, &c, err);
    if (s == OK)
        s = check_all(&c, release ? check_exists : check_holdable, ids, n, err);
    for (size_t next = 0; s == OK && next < n;)
        s = end_batch(&c, hold_batch(&c, ids, n, &next, release, err), err);
    chore_close(&c);
    return s;
}

#define OF_RECORD                                                                                  \
    " WHERE n BETWEEN (SELECT first_opening FROM records WHERE log = ?1 AND idx = ?2)"             \
    " AND (SELECT last_opening FROM records WHERE log = ?1 AND idx = ?2)"

static void empty_openings(chore *c, record_place place)
{
    sql *db = c->appender->db;
    c->batch_bytes += sql_int(db, "SELECT sum(length(bytes) + ?3) FROM openings" OF_RECORD, "iii",
                              place.log, place.index, c->page_bytes);
    sql_run(db, "UPDATE openings SET name = NULL, bytes = NULL" OF_RECORD, "ii", place.log,
            place.index);
}

static void add_to_erasure(chore *c, const char *id)
{
    sql *db = c->appender->db;
    record_place result;
    if (!store_find_receipt(db, id, &result) ||
        !sql_run(db, "INSERT OR IGNORE INTO erased VALUES (?, -1, -1)", "t", id)) {
        c->counts->unchanged++;
        return;
    }
    empty_openings(c, store_admission_of(db, result));
    empty_openings(c, result);
    json_array_append_new(c->batch, json_string(id));
}

static status record_erasure(chore *c, const char *cause, diag *err)
{
    record_place place = {0};
    TRY(record_batch(c, RECORD_ERASURE, "cause", cause, &place, err));
    size_t i;
    const json_t *id;
    json_array_foreach (c->batch, i, id)
        sql_run(c->appender->db, "UPDATE erased SET log = ?, idx = ? WHERE id = ?", "iit",
                place.log, place.index, json_string_value(id));
    sql_script(c->appender->db, "PRAGMA incremental_vacuum");
    return OK;
}

/* Deletes some of the empty rows after *cursor, and moves it on; to `end` when none are left. */
static status delete_empty_rows(chore *c, int64_t *cursor, int64_t *run_start, int64_t end,
                                diag *err)
{
    sql *db = c->appender->db;
    TRY(append_begin(c->appender, err));
    /* Deleting a row can move those of three pages. */
    int64_t guard = 3 * c->page_bytes / EMPTY_ROW_MIN_BYTES;
    int64_t stop = MIN(*cursor + ROWS_PER_DELETION, end);
    while (*cursor < stop) {
        int64_t kept =
            sql_int(db, "SELECT n FROM openings WHERE n > ? AND n <= ? AND name NOT NULL", "ii",
                    *cursor, stop);
        int64_t last = (kept ? kept : stop) - guard;
        if (*run_start + guard < last)
            sql_run(db, "DELETE FROM openings WHERE n > ? AND n < ?", "ii", *run_start + guard,
                    last);
        *cursor = kept ? kept : stop;
        *run_start = kept ? kept : *run_start;
    }
    sql_script(db, "PRAGMA incremental_vacuum");
    return OK;
}

static status give_pages_back(chore *c, diag *err)
{
    sql *db = c->appender->db;
    int64_t end = sql_int(db, "SELECT max(n) FROM openings", ""), cursor = 0, run_start = 0;
    while (cursor < end)
        TRY(end_batch(c, delete_empty_rows(c, &cursor, &run_start, end, err), err));
    return sql_finish(db, OK, err);
}

/* Old copies of pages stay in the write-ahead log until it is emptied, which any reader in the
 * middle of a transaction prevents. Writers get the lock between attempts. */
static status empty_wal(chore *c, diag *err)
{
    appender *a = c->appender;
    for (double start = clock_seconds(); clock_seconds() - start < READERS_PATIENCE_SECONDS;) {
        TRY(store_folder_lock(&a->folder, err));
        bool emptied = sql_empty_wal(a->db);
        store_folder_unlock(&a->folder);
        TRY(sql_finish(a->db, OK, err));
        if (emptied)
            return OK;
        usleep(50 * PAUSE_MICROSECONDS);
    }
    return diag_set(err, ERR_UNAVAILABLE,
                    "the erasure is recorded, but another program is reading %s, so the text is "
                    "still in its write-ahead log; run this again when that has ended",
                    a->folder.path);
}

static status erase_batch(chore *c, const char *const *ids, size_t n, size_t *next, diag *err)
{
    TRY(append_begin(c->appender, err));
    for (; *next < n && !batch_is_full(c); ++*next) {
        TRY(check_erasable(c, ids[*next], err));
        add_to_erasure(c, ids[*next]);
    }
    return record_erasure(c, "request", err);
}

status store_erase(const upkeep_options *o, const char *const *ids, size_t n, upkeep_counts *counts,
                   diag *err)
{
    chore c;
    status s = chore_open(o, counts, &c, err);
    if (s == OK)
        s = check_all(&c, check_erasable, ids, n, err);
    for (size_t next = 0; s == OK && next < n;)
        s = end_batch(&c, erase_batch(&c, ids, n, &next, err), err);
    if (s == OK)
        s = empty_wal(&c, err);
    chore_close(&c);
    return s;
}

typedef struct {
    time_text before;
    bool dry_run;
    int64_t cursor, end;
} expiry;

static status expire_batch(chore *c, expiry *e, diag *err)
{
    enum { RECORDS_PER_TRANSACTION = 4096 };
    sql *db = c->appender->db;
    TRY(append_begin(c->appender, err));
    int64_t stop = MIN(e->cursor + RECORDS_PER_TRANSACTION, e->end);
    while (e->cursor < stop && !batch_is_full(c)) {
        sqlite3_stmt *q = sql_query(db,
                                    "SELECT seq, id FROM records WHERE seq > ? AND seq <= ?"
                                    " AND +kind = 'result' AND time < ? ORDER BY seq",
                                    "iit", e->cursor, stop, e->before.text);
        bool found = sql_row(db, q);
        char *id = found ? str_copy(sql_text(q, 1)) : NULL;
        e->cursor = found ? sqlite3_column_int64(q, 0) : stop;
        sql_stop(q);
        if (found && is_erased(c, id))
            c->counts->unchanged++;
        else if (found && is_held(c, id))
            c->counts->held++;
        else if (found && e->dry_run)
            c->counts->changed++;
        else if (found)
            add_to_erasure(c, id);
        free(id);
    }
    return record_erasure(c, "retention", err);
}

static status expire(chore *c, expiry *e, diag *err)
{
    e->end = sql_int(c->appender->db, "SELECT max(seq) FROM records", "");
    while (e->cursor < e->end)
        TRY(end_batch(c, expire_batch(c, e, err), err));
    if (e->dry_run)
        return sql_finish(c->appender->db, OK, err);
    TRY(give_pages_back(c, err));
    return empty_wal(c, err);
}

status store_expire(const upkeep_options *o, int64_t before_ms, bool dry_run, upkeep_counts *counts,
                    diag *err)
{
    chore c;
    expiry e = {.before = time_format(before_ms), .dry_run = dry_run};
    status s = chore_open(o, counts, &c, err);
    if (s == OK)
        s = expire(&c, &e, err);
    chore_close(&c);
    return s;
}
