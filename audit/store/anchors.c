#include "audit/store/anchors.h"

void anchor_free(anchor *a)
{
    buf_free(&a->note);
    buf_free(&a->stamp);
    *a = (anchor){0};
}

static bool has_table(sql *db)
{
    return store_format(db) >= 2;
}

bool store_anchor_from(sql *db, int64_t log, uint64_t size, anchor *out)
{
    anchor_free(out);
    if (!has_table(db) || size > INT64_MAX)
        return false;
    sqlite3_stmt *q = sql_query(db,
                                "SELECT size, witnessed, note, stamp FROM anchors"
                                " WHERE log = ? AND size >= ? ORDER BY size LIMIT 1",
                                "ii", log, size);
    bool found = sql_row(db, q);
    if (found) {
        out->size = (uint64_t)sqlite3_column_int64(q, 0);
        out->witnessed = (witness_level)(sqlite3_column_int(q, 1) & WITNESSED_ALL);
        buf_add_span(&out->note, sql_span(q, 2));
        buf_add_span(&out->stamp, sql_span(q, 3));
    }
    sql_stop(q);
    return found;
}

void store_list_anchors(sql *db, record_place place, anchor_sizes *out)
{
    if (!has_table(db))
        return;
    sqlite3_stmt *q =
        sql_query(db, "SELECT size FROM anchors WHERE log = ? AND size > ? ORDER BY size", "ii",
                  place.log, place.index);
    while (sql_row(db, q))
        vec_push(out, (uint64_t)sqlite3_column_int64(q, 0));
}

void store_put_anchor(sql *db, int64_t log, const anchor *a)
{
    sql_run(db, "REPLACE INTO anchors VALUES (?, ?, ?, ?, nullif(?, x''))", "iiibb", log, a->size,
            (int64_t)a->witnessed, buf_span(&a->note), buf_span(&a->stamp));
}

/* Each gives 0 for none. */
static int64_t stamped_up_to(sql *db, int64_t log, uint64_t size)
{
    return sql_int(db,
                   "SELECT size FROM anchors INDEXED BY stamped_anchors WHERE log = ? AND size <= ?"
                   " AND stamp IS NOT NULL ORDER BY size DESC LIMIT 1",
                   "ii", log, size);
}

static int64_t witnessed_up_to(sql *db, int64_t log, int64_t level, uint64_t size)
{
    return sql_int(db,
                   "SELECT size FROM anchors INDEXED BY witnessed_anchors WHERE log = ?"
                   " AND witnessed = ? AND size <= ? ORDER BY size DESC LIMIT 1",
                   "iii", log, level, size);
}

uint64_t store_stamped_size(sql *db, int64_t log)
{
    return has_table(db) ? (uint64_t)stamped_up_to(db, log, INT64_MAX) : 0;
}

uint64_t store_witnessed_size(sql *db, int64_t log, witness_level least)
{
    int64_t largest = 0;
    for (int64_t level = least; level <= WITNESSED_ALL && has_table(db); level++) {
        int64_t size = witnessed_up_to(db, log, level, INT64_MAX);
        largest = MAX(largest, size);
    }
    return (uint64_t)largest;
}

static void add_size(anchor_sizes *out, int64_t size, uint64_t most)
{
    if (size > 0 && (uint64_t)size <= most)
        vec_push(out, (uint64_t)size);
}

void store_anchors_around(sql *db, record_place place, uint64_t most, anchor_sizes *out)
{
    if (!has_table(db))
        return;
    add_size(out, stamped_up_to(db, place.log, place.index), most);
    add_size(out,
             sql_int(db,
                     "SELECT size FROM anchors INDEXED BY stamped_anchors WHERE log = ?"
                     " AND size > ? AND stamp IS NOT NULL ORDER BY size LIMIT 1",
                     "ii", place.log, place.index),
             most);
    /* A lower level adds something only if it is nearer than the higher ones. */
    int64_t last = 0, first = INT64_MAX;
    for (int64_t level = WITNESSED_ALL; level > WITNESSED_NONE; level--) {
        int64_t before = witnessed_up_to(db, place.log, level, place.index);
        int64_t after =
            sql_int(db,
                    "SELECT size FROM anchors INDEXED BY witnessed_anchors WHERE log = ?"
                    " AND witnessed = ? AND size > ? ORDER BY size LIMIT 1",
                    "iii", place.log, level, place.index);
        if (before > last)
            add_size(out, last = before, most);
        if (after && after < first)
            add_size(out, first = after, most);
    }
}
