#include "audit/archive/pack.h"

#include <inttypes.h>

#include "audit/archive/segment.h"
#include "audit/store/binding.h"
#include "audit/store/content.h"

/* ---- A record of the store, as an entry ---- */

/* All zeros is empty. */
typedef struct {
    segment_entry entry;
    number_field log;
    buf fields[SEGMENT_MAX_FIELDS];
} packed_record;

static void packed_free(packed_record *r)
{
    for (size_t i = 0; i < COUNT_OF(r->fields); i++)
        buf_free(&r->fields[i]);
}

static buf *next_field(packed_record *r)
{
    buf *field = &r->fields[r->entry.n++];
    buf_truncate(field, 0);
    return field;
}

static status read_openings(sql *db, int64_t first, int64_t last, packed_record *r, diag *err)
{
    status s = OK;
    sqlite3_stmt *q = sql_query(
        db, "SELECT name, bytes FROM openings WHERE n BETWEEN ? AND ? AND name NOT NULL LIMIT ?",
        "iii", first, last, (int64_t)RECORD_MAX_SUBJECTS);
    while (s == OK && sql_row(db, q)) {
        if (opening_is_erasable(sql_text(q, 0)) && !content_is_encrypted(sql_span(q, 1)))
            s = diag_set(err, ERR_UNAVAILABLE,
                         "its `%s` opening is not encrypted; run `verbatim log encrypt`",
                         sql_text(q, 0));
        buf_add_span(next_field(r), sql_span(q, 0));
        buf_add_span(next_field(r), sql_span(q, 1));
    }
    sql_stop(q);
    return sql_check(db, s, err);
}

/* Reads the record after *seq, and moves that on. With none, the entry is ENTRY_END. */
static status read_record(sql *db, int64_t *seq, packed_record *r, diag *err)
{
    r->entry = (segment_entry){0};
    sqlite3_stmt *q = sql_query(db,
                                "SELECT seq, log, idx, first_opening, last_opening, hashes,"
                                " envelope FROM records WHERE seq > ? ORDER BY seq",
                                "i", *seq);
    if (!sql_row(db, q))
        return sql_check(db, OK, err);
    record_place place = store_place_in_row(q, 1);
    digest leaf = merkle_leaf(sql_span(q, 6));
    r->entry = (segment_entry){ENTRY_RECORD, 1, {field_of_number(&r->log, place.log)}};
    buf_add_span(next_field(r), sql_span(q, 6));
    /* What is locked cannot be put right. */
    status s =
        sqlite3_column_int64(q, 0) == ++*seq &&
                span_starts_with(sql_span(q, 5), (span){(char *)leaf.bytes, sizeof leaf})
            ? read_openings(db, sqlite3_column_int64(q, 3), sqlite3_column_int64(q, 4), r, err)
            : diag_set(err, ERR_CHECK_FAILED, "it is damaged; run `verbatim verify`");
    sql_stop(q);
    for (size_t i = 1; i < r->entry.n; i++)
        r->entry.at[i] = buf_span(&r->fields[i]);
    return s == OK ? OK : diag_prefix(err, "cannot archive the store's record %" PRId64, *seq - 1);
}

/* ---- Packing ---- */

static bool has_room(const buf *segment)
{
    return segment->n < SEGMENT_FULL_BYTES;
}

static status add_records(sql *db, int64_t *seq, buf *out, diag *err)
{
    packed_record r = {0};
    status s = OK;
    while (has_room(out) && (s = read_record(db, seq, &r, err)) == OK && r.entry.kind)
        segment_add(out, &r.entry);
    packed_free(&r);
    return s;
}

/* An anchor that gains a signature gets a new row, and so is uploaded again. */
static void add_anchors(sql *db, int64_t *row, buf *out)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT log, size, witnessed, note, stamp, rowid FROM anchors"
                                " WHERE rowid > ? ORDER BY rowid",
                                "i", *row);
    while (has_room(out) && sql_row(db, q)) {
        number_field numbers[3];
        segment_entry e = {ENTRY_ANCHOR, 5, {[3] = sql_span(q, 3), sql_span(q, 4)}};
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            e.at[i] = field_of_number(&numbers[i], sqlite3_column_int64(q, (int)i));
        segment_add(out, &e);
        *row = sqlite3_column_int64(q, 5);
    }
    sql_stop(q);
}

static void add_files(const ledger *l, buf *out)
{
    sqlite3_stmt *q =
        sql_query(l->db,
                  "SELECT key, sha256 FROM archived_models CROSS JOIN archived_objects"
                  " USING (archive, model) WHERE archive = ? AND stage = ? ORDER BY key",
                  "ii", l->archive, (int64_t)MODEL_UPLOADED);
    while (sql_row(l->db, q))
        segment_add(out, &(segment_entry){ENTRY_FILE, 2, {sql_span(q, 0), sql_span(q, 1)}});
}

static status add_closing(sql *db, buf *out, diag *err)
{
    number_field first, second;
    store_binding b;
    if (!binding_read(db, &b))
        return diag_set(err, ERR_UNAVAILABLE, "the store has no content key");
    sqlite3_stmt *q = sql_query(db, "SELECT vkey, checkpoint, closed FROM logs ORDER BY log", "");
    while (sql_row(db, q)) {
        span closed = field_of_number(&first, sqlite3_column_int64(q, 2));
        segment_add(out, &(segment_entry){ENTRY_LOG, 3, {sql_span(q, 0), sql_span(q, 1), closed}});
    }
    segment_entry keys = {ENTRY_KEYS,
                          5,
                          {span_of(b.table.text), span_of(b.content_key.text),
                           span_of(b.folder.text), field_of_number(&first, b.step.number),
                           field_of_number(&second, b.step.mark)}};
    segment_add(out, &keys);
    return OK;
}

static status pack(const ledger *l, buf *out, archive_progress *after, bool *closes, diag *err)
{
    segment_begin(out, l->store.text, (uint64_t)++after->segments);
    size_t empty = out->n;
    TRY(add_records(l->db, &after->records, out, err));
    add_anchors(l->db, &after->anchors, out);
    if ((*closes = has_room(out))) {
        add_files(l, out);
        size_t start = out->n;
        TRY(add_closing(l->db, out, err));
        after->closing = digest_hex(sha256((span){out->at + start, out->n - start}));
        after->covered = after->records;
        if (start == empty && l->progress.covered == after->covered &&
            strcmp(after->closing.text, l->progress.closing.text) == 0) {
            buf_truncate(out, 0);
            return OK;
        }
    }
    segment_end(out);
    return OK;
}

status pack_segment(const ledger *l, buf *out, archive_progress *after, bool *closes, diag *err)
{
    *after = l->progress;
    sql_run(l->db, "BEGIN", "");
    return sql_finish(l->db, pack(l, out, after, closes, err), err);
}

/* ---- A segment that is there already ---- */

/* The archive's may have more, since the store's may have been erased. */
static bool is_within(const segment_entry *own, const segment_entry *archived)
{
    bool within = own->kind && span_equal(own->at[0], archived->at[0]) &&
                  span_equal(own->at[1], archived->at[1]);
    for (size_t i = 2; within && i < own->n; i += 2) {
        const span *theirs = entry_opening(archived, own->at[i]);
        within = theirs && span_equal(*theirs, own->at[i + 1]);
    }
    return within;
}

static status compare(const ledger *l, span bytes, packed_record *own, archive_progress *after,
                      diag *err)
{
    span entries;
    TRY(segment_open(bytes, l->store.text, (uint64_t)++after->segments, &entries, err));
    for (segment_entry e; entries.n;) {
        const char *start = entries.at;
        TRY(segment_next(&entries, &e, err));
        if (e.kind == ENTRY_LOG) {
            after->closing =
                digest_hex(sha256((span){start, entries.n + (size_t)(entries.at - start)}));
            after->covered = after->records;
            break;
        }
        if (e.kind != ENTRY_RECORD)
            continue;
        TRY(read_record(l->db, &after->records, own, err));
        if (!is_within(&own->entry, &e))
            return diag_set(err, ERR_CHECK_FAILED,
                            "it has records that this store lacks, so the store is an older copy, "
                            "or was rewritten, or another copy of it writes there");
    }
    return OK;
}

status pack_compare(const ledger *l, span bytes, archive_progress *after, diag *err)
{
    packed_record own = {0};
    *after = l->progress;
    sql_run(l->db, "BEGIN", "");
    status s = sql_finish(l->db, compare(l, bytes, &own, after, err), err);
    packed_free(&own);
    return s;
}

/* ---- Models ---- */

/* `last` is the model that was noted before, which most requests repeat. */
static status note_need(ledger *l, const segment_entry *e, int64_t seq, digest *last, diag *err)
{
    record admitted;
    digest model, part;
    uint64_t start;
    TRY(record_read(e->at[1], NULL, &admitted, err));
    if (digest_parse(span_of(predicate_text(admitted.predicate, "model", "digest")), &model) &&
        !digest_equal(model, *last) && record_link(&admitted, "start", &start)) {
        model_parts parts = model_parts_of(admitted.predicate);
        for (size_t i = 0; i < parts.n; i++)
            if (digest_parse(span_of(predicate_text(parts.at[i], "digest", NULL)), &part))
                sql_run(l->db,
                        "INSERT INTO archived_models VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, ?7, ?8)"
                        " ON CONFLICT (archive, model) DO UPDATE SET log = ?3, start = ?4,"
                        " until = max(until, ?5), last_seq = ?8",
                        "itiiiiii", l->archive, digest_hex(part).text, number_of_field(e->at[0]),
                        start, l->progress.until, (int64_t)MODEL_NEEDED, seq, l->progress.records);
        *last = model;
    }
    record_free(&admitted);
    return OK;
}

status pack_note_models(ledger *l, span bytes, int64_t seq, diag *err)
{
    span entries;
    digest last = {0};
    TRY(segment_open(bytes, l->store.text, (uint64_t)l->progress.segments, &entries, err));
    for (segment_entry e; entries.n;) {
        TRY(segment_next(&entries, &e, err));
        seq += e.kind == ENTRY_RECORD;
        if (e.kind == ENTRY_RECORD && entry_opening(&e, span_of("job")))
            TRY(note_need(l, &e, seq, &last, err));
        if (e.kind == ENTRY_FILE)
            sql_run(l->db,
                    "UPDATE archived_models SET stage = ?1 WHERE archive = ?2 AND stage = ?3"
                    " AND model = (SELECT model FROM archived_objects"
                    " WHERE archive = ?2 AND key = CAST(?4 AS TEXT))",
                    "iiib", (int64_t)MODEL_LISTED_IN_SEGMENT, l->archive, (int64_t)MODEL_UPLOADED,
                    e.at[0]);
    }
    return OK;
}
