/* Erasure on request, and expiry. */
#include "audit/store/archive.h"
#include "audit/store/restow.h"
#include "audit/store/scrub.h"
#include "audit/store/search.h"

typedef struct {
    chore chore;
    int64_t cursor, end;  /* in an expiry, by `seq` */
    int64_t last_opening; /* of the records that an expiry has reached */
    json_t *would_go;     /* in a dry expiry, the ids */
} erasing;

static status begin_batch(erasing *e, diag *err)
{
    TRY(chore_begin(&e->chore, err));
    return standing_refresh(e->chore.db, &e->chore.standing, err);
}

/* The `seq` of the last record that is older than `before`. A record is no older than any that was
 * written before it, whatever its own time says, since a clock may have gone back. A time that is
 * later than now shows only that a clock ran ahead, so it keeps no other record. */
static status last_older_record(sql *db, int64_t before_ms, int64_t *seq, diag *err)
{
    enum { RECORDS_PER_QUERY = 65536 };
    time_text before = time_format(before_ms), now = time_format(clock_unix_ms());
    int64_t last = sql_int(db, "SELECT max(seq) FROM records", ""), younger = 0;
    int64_t at = 0;
    diag damaged; /* then every record is read */
    sql_run(db, "BEGIN", "");
    index_skip_to_time(db, before.text, "~", &at, &damaged);
    TRY(sql_finish(db, OK, err));
    for (; !younger && at < last; at += RECORDS_PER_QUERY)
        younger = sql_int(db,
                          "SELECT seq FROM records WHERE seq > ?1 AND seq <= ?1 + ?2"
                          " AND time >= ?3 AND time <= ?4 ORDER BY seq",
                          "iitt", at, (int64_t)RECORDS_PER_QUERY, before.text, now.text);
    *seq = younger ? younger - 1 : last;
    return sql_finish(db, OK, err);
}

/* Sets *hold to a name for what holds the receipt, or to NULL. */
static status find_hold(erasing *e, const char *id, record_place place, const char **hold,
                        diag *err)
{
    const standing_hold *by = NULL;
    *hold = sql_int(e->chore.db, "SELECT 1 FROM holds WHERE id = ?", "t", id) ? "by its id" : NULL;
    if (!*hold && !chore_is_erased(&e->chore, id) && !binding_key_is_erased(e->chore.db, id))
        TRY(standing_find_cover(e->chore.db, &e->chore.standing, place, &by, err));
    *hold = by ? by->id : *hold;
    return OK;
}

static status add_to_erasure(chore *c, const char *id, record_place result, diag *err)
{
    if (chore_is_erased(c, id)) {
        c->counts->unchanged++;
        return OK;
    }
    json_array_append_new(c->batch, json_string(id));
    if (!c->appender)
        return OK;
    sql_run(c->db, "INSERT INTO erased VALUES (?, -1, -1)", "t", id);
    int64_t index_bytes = 0;
    TRY(index_erasure_add(c->db, &c->unfiled, result, &index_bytes, err));
    record_place admitted = store_admission_of(c->db, result);
    TRY(restow_dependents(c, admitted, err));
    deltas_forget(c->db, admitted);
    TRY(scrub_openings(c, admitted, NULL, err));
    c->batch_bytes += index_bytes;
    return scrub_openings(c, result, NULL, err);
}

static status record_erasure(chore *c, const char *fields, diag *err)
{
    if (!c->appender || json_array_size(c->batch) == 0)
        return OK;
    TRY(index_erasure_apply(c->db, &c->unfiled, err));
    TRY(chore_record(c, RECORD_ERASURE, span_of(fields), NULL, err));
    record_place place = c->appender->last;
    size_t i;
    const json_t *id;
    json_array_foreach (c->batch, i, id)
        sql_run(c->db, "UPDATE erased SET log = ?, idx = ? WHERE id = ?", "iit", place.log,
                place.index, json_string_value(id));
    sql_script(c->db, "PRAGMA incremental_vacuum");
    return OK;
}

/* ---- On request ---- */

static status check_erasable(erasing *e, const char *id, record_place *place, diag *err)
{
    const char *hold;
    TRY(chore_find(&e->chore, id, place, err));
    TRY(find_hold(e, id, *place, &hold, err));
    if (hold)
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is under a legal hold (%s), which blocks erasure until it is released",
                        id, hold);
    if (sql_int(e->chore.db, "SELECT seq > ? FROM records WHERE log = ? AND idx = ?", "iii", e->end,
                place->log, place->index))
        return diag_set(err, ERR_UNAVAILABLE,
                        "%s is dated before that time, but was written after a record that is "
                        "not, so a clock went back; name it by id, or leave out the time",
                        id);
    return OK;
}

static status check_all(erasing *e, const char *const *ids, size_t n, diag *err)
{
    record_place place;
    TRY(standing_refresh(e->chore.db, &e->chore.standing, err));
    for (size_t i = 0; i < n; i++)
        TRY(check_erasable(e, ids[i], &place, err));
    return OK;
}

static status erase_batch(erasing *e, const char *const *ids, size_t n, size_t *next, diag *err)
{
    TRY(begin_batch(e, err));
    for (; *next < n && !chore_batch_is_full(&e->chore); ++*next) {
        record_place place;
        TRY(check_erasable(e, ids[*next], &place, err));
        TRY(add_to_erasure(&e->chore, ids[*next], place, err));
    }
    return record_erasure(&e->chore, "\"cause\":\"request\"", err);
}

static status erase(erasing *e, const char *const *ids, size_t n, int64_t before_ms, diag *err)
{
    chore *c = &e->chore;
    e->end = INT64_MAX;
    if (before_ms)
        TRY(last_older_record(c->db, before_ms, &e->end, err));
    TRY(sql_finish(c->db, check_all(e, ids, n, err), err));
    for (size_t next = 0; next < n;)
        TRY(chore_end(c, erase_batch(e, ids, n, &next, err), err));
    return c->appender ? scrub_finish(c, err) : OK;
}

status store_erase(const upkeep_options *o, const char *const *ids, size_t n, int64_t before_ms,
                   upkeep_counts *counts, diag *err)
{
    erasing e = {0};
    status s = chore_open(o, counts, &e.chore, err);
    if (s == OK)
        s = erase(&e, ids, n, before_ms, err);
    chore_close(&e.chore);
    return s;
}

/* ---- By age ---- */

static status expire_one(erasing *e, const char *id, record_place place, diag *err)
{
    const char *hold;
    TRY(find_hold(e, id, place, &hold, err));
    e->chore.counts->held += hold != NULL;
    if (!hold && e->would_go && !chore_is_erased(&e->chore, id))
        json_object_set(e->would_go, id, json_true());
    return hold ? OK : add_to_erasure(&e->chore, id, place, err);
}

static status expire_run(erasing *e, const char *before, diag *err)
{
    chore *c = &e->chore;
    int64_t stop = MIN((e->cursor / RUN_RECORDS + 1) * RUN_RECORDS, e->end);
    while (e->cursor < stop && !chore_batch_is_full(c)) {
        sqlite3_stmt *q =
            sql_query(c->db,
                      "SELECT seq, id, log, idx, last_opening FROM records WHERE seq > ?"
                      " AND seq <= ? AND +kind IN ('result', 'event') AND time < ? ORDER BY seq",
                      "iit", e->cursor, stop, before);
        if (!sql_row(c->db, q)) {
            e->cursor = stop;
            break;
        }
        char *id = str_copy(sql_text(q, 1));
        record_place place = {sqlite3_column_int64(q, 2), (uint64_t)sqlite3_column_int64(q, 3)};
        e->cursor = sqlite3_column_int64(q, 0);
        e->last_opening = MAX(e->last_opening, sqlite3_column_int64(q, 4));
        sql_stop(q);
        status s = expire_one(e, id, place, err);
        free(id);
        TRY(s);
    }
    return OK;
}

static status expire_batch(erasing *e, const char *before, diag *err)
{
    enum { RUNS_PER_TRANSACTION = 16 };
    chore *c = &e->chore;
    TRY(begin_batch(e, err));
    for (int i = 0; i < RUNS_PER_TRANSACTION && e->cursor < e->end && !chore_batch_is_full(c);
         i++) {
        seq_range rest = {e->cursor, e->end};
        diag damaged; /* then the records are read */
        index_skip_erased(c->db, &rest, before, &c->counts->unchanged, &damaged);
        e->cursor = rest.after;
        TRY(expire_run(e, before, err));
    }
    return record_erasure(c, "\"cause\":\"retention\"", err);
}

static status expire(erasing *e, int64_t before_ms, diag *err)
{
    chore *c = &e->chore;
    time_text before = time_format(before_ms);
    TRY(last_older_record(c->db, before_ms, &e->end, err));
    e->last_opening = sql_int(c->db, "SELECT last_opening FROM records WHERE seq = ?", "i", e->end);
    while (e->cursor < e->end)
        TRY(chore_end(c, expire_batch(e, before.text, err), err));
    if (c->appender) {
        TRY(scrub_give_pages_back(c, e->last_opening, err));
        TRY(scrub_finish(c, err));
    }
    return archive_drop_unneeded(c, e->end, e->would_go, err);
}

status store_expire(const upkeep_options *o, int64_t before_ms, upkeep_counts *counts, diag *err)
{
    erasing e = {.would_go = o->dry_run ? json_object() : NULL};
    status s = chore_open(o, counts, &e.chore, err);
    if (s == OK)
        s = expire(&e, before_ms, err);
    json_decref(e.would_go);
    chore_close(&e.chore);
    return s;
}
