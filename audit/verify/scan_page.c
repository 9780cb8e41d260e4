#include "audit/verify/scan_page.h"

#include "audit/store/content.h"
#include "audit/store/deltas.h"

enum { PAGE_MAX_BYTES = 4 << 20 };

static page_part keep(record_page *p, span bytes)
{
    page_part part = {p->bytes.n, bytes.n};
    buf_add_span(&p->bytes, bytes);
    return part;
}

static void fetch_key(const source *src, page_row *r, fetched_opening *o, span stored)
{
    bool erased = false;
    diag err;
    if (src->lacks_keys) {
        o->access = KEY_ELSEWHERE;
    } else if (content_find_key(src->keys, stored, &o->key, &erased, &err) != OK) {
        o->access = KEY_ELSEWHERE;
        r->content = err;
    } else if (erased) {
        o->access = KEY_ERASED;
    }
}

static void fetch_openings(const source *src, record_page *p, page_row *r, int64_t first,
                           int64_t last)
{
    sql *db = src->self;
    sqlite3_stmt *q = sql_query(db,
                                "SELECT name, bytes FROM openings WHERE n BETWEEN ? AND ?"
                                " AND (name NOT NULL OR bytes NOT NULL) LIMIT ?",
                                "iii", first, last, (int64_t)RECORD_MAX_SUBJECTS);
    while (sql_row(db, q)) {
        fetched_opening *o = &r->openings[r->n_openings++];
        r->findable &= sqlite3_column_type(q, 0) == SQLITE_TEXT;
        span stored = sql_span(q, 1);
        o->name = keep(p, sql_span(q, 0));
        o->bytes = keep(p, stored);
        if (opening_is_erasable(sql_text(q, 0)) && content_is_encrypted(stored))
            fetch_key(src, r, o, stored);
        size_t start = p->bytes.n;
        o->is_delta = store_delta_base(db, r->place.log, sql_text(q, 0), stored, &p->bytes);
        o->base = (page_part){start, p->bytes.n - start};
        if (o->is_delta && !delta_is_listed(db, r->place, stored))
            diag_set(&r->content, ERR_CHECK_FAILED,
                     "it is stored as a delta that the store does not list, so erasing another "
                     "receipt would destroy it");
    }
}

/* A search compares types too: the same time, stored as a blob, lies in no range of times. */
static bool has_usual_types(sqlite3_stmt *q)
{
    static const char *const types[] = {"i", "i", "i", "tb", "b", "t", "tn", "t", "i", "i", "i"};
    static const char letters[] = {[SQLITE_INTEGER] = 'i',
                                   [SQLITE_FLOAT] = 'f',
                                   [SQLITE_TEXT] = 't',
                                   [SQLITE_BLOB] = 'b',
                                   [SQLITE_NULL] = 'n'};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (!strchr(types[i], letters[sqlite3_column_type(q, (int)i)]))
            return false;
    return true;
}

/* Whether the indexes by which other commands look a record up lead to it. */
static bool is_findable(sql *db, const page_row *r, int64_t seq, const char *kind, const char *id)
{
    record_place by_id;
    if (sql_int(db, "SELECT seq FROM records WHERE log = ? AND idx = ?", "ii", r->place.log,
                r->place.index) != seq ||
        sql_int(db, "SELECT seq FROM records WHERE seq > ? - 1 ORDER BY seq", "i", seq) != seq ||
        !sql_int(db, "SELECT 1 FROM records WHERE seq = ?", "i", seq))
        return false;
    /* Nobody looks for one in a store of format 1. */
    if (strcmp(kind, record_kind_names[RECORD_STANDING_HOLD]) == 0)
        return store_format(db) >= 2 &&
               sql_int(db,
                       "SELECT seq FROM records WHERE kind = 'standing_hold' AND seq > ? - 1"
                       " ORDER BY seq",
                       "i", seq) == seq;
    return (strcmp(kind, record_kind_names[RECORD_RESULT]) != 0 &&
            strcmp(kind, record_kind_names[RECORD_EVENT]) != 0) ||
           (store_find_receipt(db, id, &by_id) && by_id.index == r->place.index);
}

status page_fetch(source *src, seq_range *records, record_page *p, diag *err)
{
    sql *db = src->self;
    p->n_rows = 0;
    buf_truncate(&p->bytes, 0);
    sqlite3_stmt *q =
        sql_query(db,
                  "SELECT seq, log, idx, envelope, hashes, kind, id, time, admitted, first_opening,"
                  " last_opening FROM records WHERE seq > ? AND seq <= ? ORDER BY seq",
                  "ii", records->after, records->last);
    while (p->n_rows < PAGE_MAX_RECORDS && p->bytes.n < PAGE_MAX_BYTES && sql_row(db, q)) {
        page_row *r = &p->rows[p->n_rows++];
        bool typed = has_usual_types(q); /* first, as reading a column may convert it */
        int64_t seq = sqlite3_column_int64(q, 0);
        records->after = MAX(seq, records->after + 1); /* even a damaged file must come to an end */
        *r = (page_row){.place = store_place_in_row(q, 1),
                        .admitted = (uint64_t)sqlite3_column_int64(q, 8),
                        .findable = typed};
        page_part *columns[] = {&r->envelope, &r->hashes, &r->kind, &r->id, &r->time};
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            *columns[i] = keep(p, sql_span(q, 3 + (int)i));
        fetch_openings(src, p, r, sqlite3_column_int64(q, 9), sqlite3_column_int64(q, 10));
        record_place erasure;
        r->marked_erased = r->id.n && store_find_erasure(db, sql_text(q, 6), &erasure);
        r->findable &= is_findable(db, r, seq, sql_text(q, 5), sql_text(q, 6));
    }
    sql_stop(q);
    if (sql_failed(db))
        p->n_rows = 0;
    return sql_finish(db, OK, err);
}

static void check_stored(const record_page *p, page_row *r, fetched_opening *o,
                         const subject *named)
{
    buf bytes = {0};
    span content, stored = page_bytes(p, o->bytes);
    diag err;
    status got =
        o->is_delta ? content_apply_delta(stored, page_bytes(p, o->base), named->name, &bytes, &err)
                    : content_decode(stored, named->name, &o->key, &bytes, &err);
    if (got != OK || subject_open(named, buf_span(&bytes), &content, &err) != OK)
        r->content = err;
    secret_forget(&o->key);
    buf_free(&bytes);
}

static void check_opening(const record_page *p, page_row *r, const subject *named)
{
    for (fetched_opening *o = r->openings; o < r->openings + r->n_openings; o++)
        if (span_is(page_bytes(p, o->name), named->name)) {
            r->key_erased |= o->access == KEY_ERASED;
            r->key_elsewhere |= o->access == KEY_ELSEWHERE;
            r->has_content = true;
            if (o->access == HAS_KEY)
                check_stored(p, r, o, named);
            return;
        }
    if (!r->missing)
        r->missing = named->name;
}

void page_check_row(const record_page *p, page_row *r, const public_key *key)
{
    span envelope = page_bytes(p, r->envelope);
    r->leaf = merkle_leaf(envelope);
    r->signature.code = record_read(envelope, key, &r->record, &r->signature);
    for (size_t i = 0; i < r->record.n_subjects; i++)
        if (!record_inherits(&r->record, &r->record.subjects[i]))
            check_opening(p, r, &r->record.subjects[i]);
}
