#include "audit/store/deltas.h"

#include <sodium.h>

#include "audit/store/content.h"

enum {
    HINT_SLOTS = 1 << 16,
    SHORTEST_HINT_BYTES = 256,
    /* Deltas grow with the distance from their base, so past this share a new base is cheaper. */
    SHARE_OF_WHOLE = 4,
    RECENT_RECORDS = 32,
};

static bool may_be_delta(const salted_opening *o)
{
    return o->compressed.n && o->bytes.n <= DELTA_BASE_BYTES &&
           (strcmp(o->subject.name, "request") == 0 || strcmp(o->subject.name, "job") == 0);
}

void base_hints_free(base_hints *hints)
{
    free(hints->slots);
}

static record_place *slot_of(const base_hints *hints, span text, size_t length)
{
    uint64_t hash;
    crypto_shorthash((uint8_t *)&hash, (const uint8_t *)text.at, length, hints->key);
    return &hints->slots[hash % HINT_SLOTS];
}

static bool find_base_of(sql *db, record_place place, uint64_t *base)
{
    sqlite3_stmt *q = sql_query(db,
                                "SELECT substr(bytes, 1, 16) FROM records CROSS JOIN openings"
                                " ON n BETWEEN first_opening AND last_opening"
                                " WHERE log = ? AND idx = ? AND name IN ('request', 'job')",
                                "ii", place.log, place.index);
    bool found = false;
    while (!found && sql_row(db, q))
        found = content_is_delta(sql_span(q, 0), base);
    sql_stop(q);
    return found;
}

/* The base with the longest beginning in common; 0, which is no admission, if there is none. A
 * process that has seen none tries where the last one left off. */
static uint64_t guess_base(base_hints *hints, sql *db, int64_t log, span text)
{
    uint64_t base = 0;
    if (!hints->slots) {
        hints->slots = mem_new(HINT_SLOTS, sizeof *hints->slots);
        crypto_shorthash_keygen(hints->key);
        base = (uint64_t)sql_int(db,
                                 "SELECT idx FROM records WHERE +kind = 'admitted' AND +log = ?"
                                 " AND seq > (SELECT max(seq) FROM records) - ? ORDER BY seq DESC",
                                 "ii", log, (int64_t)RECENT_RECORDS);
        find_base_of(db, (record_place){log, base}, &base);
    }
    for (size_t length = SHORTEST_HINT_BYTES; length <= text.n; length *= 2) {
        const record_place *seen = slot_of(hints, text, length);
        if (!seen->index || seen->log != log)
            break;
        base = seen->index;
    }
    return base;
}

/* A base that is damaged would do, but mending it would then spoil the delta. */
static void make_delta(sql *db, record_place base, const record *r, const salted_opening *o,
                       buf *out)
{
    buf bytes = {0};
    bool found;
    span content;
    diag unusable;
    const subject *named = record_subject(r, o->subject.name);
    if (named && store_opening_size(db, base, named->name) <= DELTA_BASE_BYTES &&
        store_try_opening(db, base, named->name, &bytes, &found, &unusable) == OK && found &&
        subject_open(named, buf_span(&bytes), &content, &unusable) == OK)
        content_make_delta(named->name, buf_span(&o->bytes), buf_span(&bytes), base.index, out);
    buf_free(&bytes);
}

static bool read_base(sql *db, record_place base, record *out)
{
    buf envelope = {0};
    uint64_t further;
    diag unusable;
    *out = (record){0};
    bool usable = sql_int(db, "SELECT count(*) FROM deltas WHERE log = ? AND base = ?", "ii",
                          base.log, base.index) < DELTAS_PER_BASE &&
                  !find_base_of(db, base, &further) && store_envelope(db, base, &envelope) &&
                  record_read(buf_span(&envelope), NULL, out, &unusable) == OK &&
                  out->kind == RECORD_ADMITTED;
    buf_free(&envelope);
    return usable;
}

static bool rests_on(sql *db, record_place base, const salted_opening *openings, size_t n,
                     buf *deltas)
{
    record r;
    size_t whole = 0, reduced = 0;
    bool usable = read_base(db, base, &r);
    for (size_t i = 0; usable && i < n; i++) {
        if (!may_be_delta(&openings[i]))
            continue;
        make_delta(db, base, &r, &openings[i], &deltas[i]);
        whole += openings[i].compressed.n;
        reduced += deltas[i].n ? deltas[i].n : openings[i].compressed.n;
    }
    record_free(&r);
    if (usable && reduced * SHARE_OF_WHOLE <= whole)
        return true;
    for (size_t i = 0; i < n; i++)
        buf_free(&deltas[i]);
    return false;
}

void deltas_choose(base_hints *hints, sql *db, record_place place, const salted_opening *openings,
                   size_t n, buf *deltas)
{
    span text = {0};
    for (size_t i = 0; i < n && !text.at; i++)
        if (may_be_delta(&openings[i]))
            opening_content(buf_span(&openings[i].bytes), "request", &text);
    if (!text.at)
        return;
    record_place base = {place.log, guess_base(hints, db, place.log, text)};
    if (base.index && rests_on(db, base, openings, n, deltas))
        sql_run(db, "INSERT INTO deltas VALUES (?, ?, ?)", "iii", place.log, base.index,
                place.index);
    else
        base = place;
    for (size_t length = SHORTEST_HINT_BYTES; length <= text.n; length *= 2)
        *slot_of(hints, text, length) = base;
}

bool delta_is_listed(sql *db, record_place place, span stored)
{
    uint64_t base;
    return content_is_delta(stored, &base) &&
           sql_int(db, "SELECT 1 FROM deltas WHERE log = ? AND base = ? AND idx = ?", "iii",
                   place.log, base, place.index);
}

void deltas_forget(sql *db, record_place place)
{
    uint64_t base;
    if (find_base_of(db, place, &base))
        sql_run(db, "DELETE FROM deltas WHERE log = ? AND base = ? AND idx = ?", "iii", place.log,
                base, place.index);
}
