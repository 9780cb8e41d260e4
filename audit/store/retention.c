/* Erasure on request, and expiry. Both take the latest admission first, so that a delta goes before
 * its base and is not stored whole on the way, which would need room. */
#include "audit/store/kept_models.h"
#include "audit/store/restow.h"
#include "audit/store/scrub.h"
#include "audit/store/search.h"

typedef struct {
    chore chore;
    int64_t end;          /* the `seq` of the last record that is old enough */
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
    int64_t last = store_last_seq(db), younger = 0;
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
    json_array_insert_new(c->batch, 0, json_string(id));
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

typedef struct {
    const char *id;
    record_place admitted;
} erasable;

static int latest_first(const void *one, const void *other)
{
    record_place a = ((const erasable *)one)->admitted, b = ((const erasable *)other)->admitted;
    return a.log != b.log ? (a.log < b.log) - (a.log > b.log)
                          : (a.index < b.index) - (a.index > b.index);
}

static status check_all(erasing *e, const char *const *ids, size_t n, erasable *out, diag *err)
{
    record_place place;
    TRY(standing_refresh(e->chore.db, &e->chore.standing, err));
    for (size_t i = 0; i < n; i++) {
        TRY(check_erasable(e, ids[i], &place, err));
        out[i] = (erasable){ids[i], store_admission_of(e->chore.db, place)};
    }
    qsort(out, n, sizeof *out, latest_first);
    return OK;
}

static status erase_batch(erasing *e, const erasable *all, size_t n, size_t *next, diag *err)
{
    TRY(begin_batch(e, err));
    for (; *next < n && !chore_batch_is_full(&e->chore); ++*next) {
        record_place place;
        TRY(check_erasable(e, all[*next].id, &place, err));
        TRY(add_to_erasure(&e->chore, all[*next].id, place, err));
    }
    return record_erasure(&e->chore, "\"cause\":\"request\"", err);
}

static status erase(erasing *e, const char *const *ids, size_t n, int64_t before_ms, diag *err)
{
    chore *c = &e->chore;
    e->end = INT64_MAX;
    if (before_ms)
        TRY(last_older_record(c->db, before_ms, &e->end, err));
    erasable *all = mem_new(n + 1, sizeof *all);
    status s = sql_finish(c->db, check_all(e, ids, n, all, err), err);
    for (size_t next = 0; s == OK && next < n;)
        s = chore_end(c, erase_batch(e, all, n, &next, err), err);
    free(all);
    return s == OK && c->appender ? scrub_finish(c, err) : s;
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

/* Lists the ranges of records that may have anything left to expire. */
static status find_unexpired(erasing *e, const char *before, seq_ranges *out, diag *err)
{
    enum { LONGEST = 16 * RUN_RECORDS };
    chore *c = &e->chore;
    for (int64_t at = 0; at < e->end;) {
        seq_range rest = {at, e->end};
        diag damaged; /* then the records are read */
        sql_run(c->db, "BEGIN", "");
        index_skip_erased(c->db, &rest, before, &c->counts->unchanged, &damaged);
        TRY(sql_finish(c->db, OK, err));
        at = MIN((rest.after / RUN_RECORDS + 1) * RUN_RECORDS, e->end);
        seq_range *last = out->n ? &out->at[out->n - 1] : NULL;
        if (last && last->last == rest.after && at - last->after <= LONGEST)
            last->last = at;
        else if (rest.after < at)
            vec_push(out, (seq_range){rest.after, at});
    }
    return OK;
}

typedef struct {
    char *id;
    record_place place;
} old_step;

typedef VEC(old_step) old_steps;

static status expire_one(erasing *e, old_step step, diag *err)
{
    const char *hold;
    TRY(find_hold(e, step.id, step.place, &hold, err));
    e->chore.counts->held += hold != NULL;
    if (!hold && e->would_go && !chore_is_erased(&e->chore, step.id))
        json_object_set(e->would_go, step.id, json_true());
    return hold ? OK : add_to_erasure(&e->chore, step.id, step.place, err);
}

static status expire_batch(erasing *e, const old_steps *steps, size_t *next, diag *err)
{
    TRY(begin_batch(e, err));
    for (; *next < steps->n && !chore_batch_is_full(&e->chore); ++*next)
        TRY(expire_one(e, steps->at[*next], err));
    return record_erasure(&e->chore, "\"cause\":\"retention\"", err);
}

static status expire_range(erasing *e, seq_range records, const char *before, diag *err)
{
    chore *c = &e->chore;
    old_steps steps = {0};
    sqlite3_stmt *q =
        sql_query(c->db,
                  "SELECT id, log, idx, last_opening FROM records WHERE seq > ? AND seq <= ?"
                  " AND +kind IN ('result', 'event') AND time < ? ORDER BY +log DESC,"
                  " CASE kind WHEN 'event' THEN idx ELSE admitted END DESC",
                  "iit", records.after, records.last, before);
    while (sql_row(c->db, q)) {
        vec_push(&steps, (old_step){str_copy(sql_text(q, 0)), store_place_in_row(q, 1)});
        e->last_opening = MAX(e->last_opening, sqlite3_column_int64(q, 3));
    }
    status s = sql_finish(c->db, OK, err);
    for (size_t next = 0; s == OK && next < steps.n;)
        s = chore_end(c, expire_batch(e, &steps, &next, err), err);
    vec_foreach (old_step, step, &steps)
        free(step->id);
    vec_free(&steps);
    return s;
}

static status expire(erasing *e, int64_t before_ms, diag *err)
{
    chore *c = &e->chore;
    time_text before = time_format(before_ms);
    TRY(last_older_record(c->db, before_ms, &e->end, err));
    e->last_opening = sql_int(c->db, "SELECT last_opening FROM records WHERE seq = ?", "i", e->end);
    seq_ranges ranges = {0};
    status s = find_unexpired(e, before.text, &ranges, err);
    while (s == OK && ranges.n)
        s = expire_range(e, ranges.at[--ranges.n], before.text, err);
    vec_free(&ranges);
    TRY(s);
    if (c->appender) {
        TRY(scrub_give_pages_back(c, e->last_opening, err));
        TRY(scrub_finish(c, err));
    }
    return kept_models_drop_unneeded(c, e->end, e->would_go, err);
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
