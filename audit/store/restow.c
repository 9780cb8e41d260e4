#include "audit/store/restow.h"

#include "audit/store/scrub.h"

typedef struct {
    salted_opening at[RECORD_MAX_SUBJECTS];
    size_t n;
} old_openings;

/* A delta that is damaged moves as it is. */
static void read_whole(sql *db, int64_t log, span stored, salted_opening *o)
{
    buf base = {0};
    diag damaged;
    if (!store_delta_base(db, log, o->subject.name, stored, &base) ||
        content_apply_delta(stored, buf_span(&base), o->subject.name, &o->bytes, &damaged) != OK)
        buf_add_span(&o->bytes, stored);
    buf_free(&base);
    span content;
    if (opening_content(buf_span(&o->bytes), o->subject.name, &content))
        content_compress(o->subject.name, buf_span(&o->bytes), &o->compressed);
}

static void read_openings(sql *db, record_place place, old_openings *out)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT name, bytes FROM records CROSS JOIN openings"
                                " ON n BETWEEN first_opening AND last_opening"
                                " WHERE log = ? AND idx = ? AND name NOT NULL LIMIT ?",
                                "iii", place.log, place.index, (int64_t)RECORD_MAX_SUBJECTS);
    while (sql_row(db, q)) {
        salted_opening *o = &out->at[out->n++];
        snprintf(o->subject.name, sizeof o->subject.name, "%s", sql_text(q, 0));
        read_whole(db, place.log, sql_span(q, 1), o);
    }
}

static status restow_for(chore *c, record_place place, const char *owner, diag *err)
{
    appender *a = c->appender;
    old_openings old = {0};
    read_openings(c->db, place, &old);
    deltas_forget(c->db, place);
    status s = scrub_openings(c, place, NULL, err);
    int64_t first = a->last_opening + 1;
    key_writer_store(&a->keys, c->db, owner, old.at, old.n, &a->last_opening);
    sql_run(c->db,
            "UPDATE records SET first_opening = ?, last_opening = ? WHERE log = ? AND idx = ?",
            "iiii", first, a->last_opening, place.log, place.index);
    for (salted_opening *o = old.at; o < old.at + old.n; o++) {
        c->batch_bytes += (int64_t)(o->compressed.n ? o->compressed.n : o->bytes.n);
        buf_free(&o->bytes);
        buf_free(&o->compressed);
    }
    return s;
}

/* The key's owner is taken from what was signed, since an erasure will name it so. */
status restow_openings(chore *c, record_place place, diag *err)
{
    appender *a = c->appender;
    record r;
    if (!a->keys.table)
        return restow_for(c, place, NULL, err);
    TRY(store_record(c->db, &a->logs, place, &r, err));
    status s = restow_for(c, place, *r.id ? r.id : predicate_text(r.predicate, "hold", NULL), err);
    record_free(&r);
    return s;
}

status restow_dependents(chore *c, record_place base, diag *err)
{
    VEC(uint64_t) dependents = {0};
    sqlite3_stmt *q = sql_query(c->db, "SELECT idx FROM deltas WHERE log = ? AND base = ?", "ii",
                                base.log, base.index);
    while (sql_row(c->db, q))
        vec_push(&dependents, (uint64_t)sqlite3_column_int64(q, 0));
    status s = OK;
    for (size_t i = 0; s == OK && i < dependents.n; i++)
        s = restow_openings(c, (record_place){base.log, dependents.at[i]}, err);
    vec_free(&dependents);
    return s;
}
