/* A store is read in pages. Each is fetched in one short transaction; its signatures and digests
 * are checked on every thread; and then the checks that depend on order are made on one. That one
 * finishes the page before, and fetches the page after, while the others are at work. */
#include <inttypes.h>

#include "audit/store/content.h"
#include "audit/store/deltas.h"
#include "audit/store/standing.h"
#include "audit/verify/check_index.h"
#include "audit/verify/later_erasure.h"
#include "audit/verify/resume.h"

enum { PAGE_MAX_RECORDS = 512, PAGE_MAX_BYTES = 4 << 20 };

typedef struct {
    size_t start, n; /* in the page's bytes */
} extent;

typedef struct {
    /* As stored. */
    record_place place;
    extent envelope, hashes, kind, id, time;
    uint64_t admitted;
    struct {
        extent name, bytes, base;
        bool is_delta;
        secret_key key;
        enum { HAS_KEY, KEY_ERASED, KEY_ELSEWHERE } access;
    } openings[RECORD_MAX_SUBJECTS];
    size_t n_openings;
    bool marked_erased, findable; /* by the searches of other commands */

    /* As checked. */
    digest leaf;
    record record;
    diag signature, content;
    const char *missing; /* the name of an opening that is not there, or NULL */
    bool has_content, key_erased, key_elsewhere;
} row;

typedef struct {
    row rows[PAGE_MAX_RECORDS];
    size_t n_rows;
    buf bytes;
} page;

typedef struct {
    public_key key; /* a copy, since the source's logs may move while other threads check */
    frontier tree;
    tree_head signed_head;
    uint64_t next_index, known_start;
    bool broken; /* a failure was reported that makes the rest of the tree differ */
} log_progress;

typedef struct {
    source *src;
    sql *db;
    audit_report *report;
    int64_t cursor, last;
    log_progress *logs;
    size_t n_logs;
    history history;
    standing_holds standing;
    verified_store earlier;
    bool has_format_2;
    bool met_later_erasure;

    page *checking; /* on every thread */
    page *turning;  /* on one, which alone uses all of the above */
    diag failure;
} scan;

static extent keep(page *p, span bytes)
{
    extent e = {p->bytes.n, bytes.n};
    buf_add_span(&p->bytes, bytes);
    return e;
}

static span kept(const page *p, extent e)
{
    return (span){p->bytes.at + e.start, e.n};
}

static void fetch_key(scan *s, row *r, span stored)
{
    bool erased = false;
    diag err;
    if (!content_is_encrypted(stored))
        return;
    if (s->src->lacks_keys) {
        r->openings[r->n_openings].access = KEY_ELSEWHERE;
    } else if (content_find_key(s->src->keys, stored, &r->openings[r->n_openings].key, &erased,
                                &err) != OK) {
        r->openings[r->n_openings].access = KEY_ELSEWHERE;
        r->content = err;
    } else if (erased) {
        r->openings[r->n_openings].access = KEY_ERASED;
    }
}

static void fetch_openings(scan *s, row *r, int64_t first, int64_t last)
{
    sqlite3_stmt *q = sql_query(s->db,
                                "SELECT name, bytes FROM openings WHERE n BETWEEN ? AND ?"
                                " AND (name NOT NULL OR bytes NOT NULL) LIMIT ?",
                                "iii", first, last, (int64_t)RECORD_MAX_SUBJECTS);
    for (; sql_row(s->db, q); r->n_openings++) {
        r->findable &= sqlite3_column_type(q, 0) == SQLITE_TEXT;
        r->openings[r->n_openings].name = keep(s->turning, sql_span(q, 0));
        r->openings[r->n_openings].bytes = keep(s->turning, sql_span(q, 1));
        if (opening_is_erasable(sql_text(q, 0)))
            fetch_key(s, r, sql_span(q, 1));
        buf *all = &s->turning->bytes;
        size_t start = all->n;
        r->openings[r->n_openings].is_delta =
            store_delta_base(s->db, r->place.log, sql_text(q, 0), sql_span(q, 1), all);
        r->openings[r->n_openings].base = (extent){start, all->n - start};
        if (r->openings[r->n_openings].is_delta &&
            !delta_is_listed(s->db, r->place, sql_span(q, 1)))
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
static bool is_findable(scan *s, const row *r, int64_t seq, const char *kind, const char *id)
{
    record_place by_id;
    if (sql_int(s->db, "SELECT seq FROM records WHERE log = ? AND idx = ?", "ii", r->place.log,
                r->place.index) != seq ||
        sql_int(s->db, "SELECT seq FROM records WHERE seq > ? - 1 ORDER BY seq", "i", seq) != seq ||
        !sql_int(s->db, "SELECT 1 FROM records WHERE seq = ?", "i", seq))
        return false;
    /* Nobody looks for one in a store of format 1. */
    if (strcmp(kind, record_kind_names[RECORD_STANDING_HOLD]) == 0)
        return s->has_format_2 &&
               sql_int(s->db,
                       "SELECT seq FROM records WHERE kind = 'standing_hold' AND seq > ? - 1"
                       " ORDER BY seq",
                       "i", seq) == seq;
    return (strcmp(kind, record_kind_names[RECORD_RESULT]) != 0 &&
            strcmp(kind, record_kind_names[RECORD_EVENT]) != 0) ||
           (store_find_receipt(s->db, id, &by_id) && by_id.index == r->place.index);
}

static status fetch_page(scan *s, diag *err)
{
    page *p = s->turning;
    p->n_rows = 0;
    buf_truncate(&p->bytes, 0);
    sqlite3_stmt *q =
        sql_query(s->db,
                  "SELECT seq, log, idx, envelope, hashes, kind, id, time, admitted, first_opening,"
                  " last_opening FROM records WHERE seq > ? AND seq <= ? ORDER BY seq",
                  "ii", s->cursor, s->last);
    while (p->n_rows < PAGE_MAX_RECORDS && p->bytes.n < PAGE_MAX_BYTES && sql_row(s->db, q)) {
        row *r = &p->rows[p->n_rows++];
        bool typed = has_usual_types(q); /* first, as reading a column may convert it */
        int64_t seq = sqlite3_column_int64(q, 0);
        s->cursor = MAX(seq, s->cursor + 1); /* even a damaged file must come to an end */
        *r = (row){.place = {sqlite3_column_int64(q, 1), (uint64_t)sqlite3_column_int64(q, 2)},
                   .admitted = (uint64_t)sqlite3_column_int64(q, 8),
                   .findable = typed};
        extent *columns[] = {&r->envelope, &r->hashes, &r->kind, &r->id, &r->time};
        for (size_t i = 0; i < COUNT_OF(columns); i++)
            *columns[i] = keep(p, sql_span(q, 3 + (int)i));
        fetch_openings(s, r, sqlite3_column_int64(q, 9), sqlite3_column_int64(q, 10));
        record_place erasure;
        r->marked_erased = r->id.n && store_find_erasure(s->db, sql_text(q, 6), &erasure);
        r->findable &= is_findable(s, r, seq, sql_text(q, 5), sql_text(q, 6));
    }
    sql_stop(q);
    if (sql_failed(s->db))
        p->n_rows = 0;
    return sql_finish(s->db, OK, err);
}

static void check_stored(const page *p, row *r, size_t i, const subject *named)
{
    buf bytes = {0};
    span content;
    diag err;
    span stored = kept(p, r->openings[i].bytes);
    status got =
        r->openings[i].is_delta
            ? content_apply_delta(stored, kept(p, r->openings[i].base), named->name, &bytes, &err)
            : content_decode(stored, named->name, &r->openings[i].key, &bytes, &err);
    if (got != OK || subject_open(named, buf_span(&bytes), &content, &err) != OK)
        r->content = err;
    secret_forget(&r->openings[i].key);
    buf_free(&bytes);
}

static void check_opening(const page *p, row *r, const subject *named)
{
    for (size_t i = 0; i < r->n_openings; i++)
        if (span_is(kept(p, r->openings[i].name), named->name)) {
            r->key_erased |= r->openings[i].access == KEY_ERASED;
            r->key_elsewhere |= r->openings[i].access == KEY_ELSEWHERE;
            r->has_content = true;
            if (r->openings[i].access == HAS_KEY)
                check_stored(p, r, i, named);
            return;
        }
    if (!r->missing)
        r->missing = named->name;
}

static void check_alone(const scan *s, row *r)
{
    if ((size_t)r->place.log >= s->n_logs)
        return;
    span envelope = kept(s->checking, r->envelope);
    r->leaf = merkle_leaf(envelope);
    r->signature.code =
        record_read(envelope, &s->logs[r->place.log].key, &r->record, &r->signature);
    for (size_t i = 0; i < r->record.n_subjects; i++)
        if (!record_inherits(&r->record, &r->record.subjects[i]))
            check_opening(s->checking, r, &r->record.subjects[i]);
}

static void check_order(scan *s, const row *r)
{
    log_progress *log = &s->logs[r->place.log];
    const char *origin = s->src->logs.at[r->place.log].identity.origin;
    if (r->place.index > log->next_index)
        audit_report_fail(s->report, CHECK_COMPLETENESS,
                          "record %" PRIu64
                          " of %s is missing (deleted or reordered): the next is %" PRIu64,
                          log->next_index, origin, r->place.index);
    else if (r->place.index < log->next_index)
        audit_report_fail(s->report, CHECK_COMPLETENESS,
                          "record %" PRIu64
                          " of %s is out of order: it was reordered or duplicated",
                          r->place.index, origin);
    log->broken |= r->place.index != log->next_index;
    log->next_index = MAX(log->next_index, r->place.index + 1);
}

static status check_tree(scan *s, const row *r, diag *err)
{
    log_progress *log = &s->logs[r->place.log];
    hash_list nodes;
    frontier_push(&log->tree, r->leaf, &nodes);
    if (r->place.index >= log->signed_head.size)
        return diag_set(err, ERR_CHECK_FAILED, "it lies beyond the log's checkpoint");
    if (log->broken || span_equal(kept(s->turning, r->hashes),
                                  (span){(const char *)nodes.at, nodes.n * sizeof *nodes.at}))
        return OK;
    log->broken = true;
    return diag_set(err, ERR_CHECK_FAILED, "it does not match the hashes of the log's tree");
}

/* The columns that selections go by are not signed, so they must agree with what is. */
static status check_filing(scan *s, const row *r, diag *err)
{
    const record *said = &r->record;
    log_progress *log = &s->logs[r->place.log];
    uint64_t admitted = 0, start = 0;
    TRY(record_check_place(said, s->src->logs.at[r->place.log].identity.origin, r->place.index,
                           err));
    record_link(said, "admitted", &admitted);
    if (!span_is(kept(s->turning, r->kind), record_kind_names[said->kind]) ||
        !span_is(kept(s->turning, r->id), said->id) ||
        !span_is(kept(s->turning, r->time), said->time) || r->admitted != admitted || !r->findable)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the store files it under another kind, id or time than was signed, which "
                        "would hide it from a search");
    if (said->kind != RECORD_ADMITTED && said->kind != RECORD_EVENT)
        return OK;
    bool has_start = record_link(said, "start", &start) && start < said->index &&
                     (start == log->known_start ||
                      sql_int(s->db, "SELECT kind = 'start' FROM records WHERE log = ? AND idx = ?",
                              "ii", r->place.log, start));
    if (has_start)
        log->known_start = start;
    return sql_finish(
        s->db, has_start ? OK : diag_set(err, ERR_CHECK_FAILED, "its `start` record is missing"),
        err);
}

/* A release erases its hold's selector. */
static status check_released(scan *s, row *r, diag *err)
{
    TRY(sql_finish(s->db, standing_refresh_ids(s->db, &s->standing, err), err));
    if (!json_object_get(s->standing.released, predicate_text(r->record.predicate, "hold", NULL)))
        return diag_set(
            err, ERR_CHECK_FAILED,
            "its `selector` opening is missing, and no signed release accounts for that");
    r->marked_erased = true;
    return OK;
}

/* In a copy that is older than the erasure or release, or a store that has moved on meanwhile. */
static status check_key_erased(scan *s, row *r, diag *err)
{
    const char *hold = predicate_text(r->record.predicate, "hold", NULL);
    const record *by = &s->src->erasure;
    bool found;
    if (r->record.kind != RECORD_STANDING_HOLD) {
        if (source_check_erased(s->src, r->record.id, err) != OK)
            return diag_prefix(err, "its key is gone");
    } else if (check_released(s, r, err) == OK) {
        return OK;
    } else {
        TRY(read_later_erasure(s->src, hold, &found, err));
        if (!found || by->kind != RECORD_STANDING_HOLD ||
            strcmp(predicate_text(by->predicate, "hold", NULL), hold) != 0 ||
            strcmp(predicate_text(by->predicate, "action", NULL), "release") != 0)
            return diag_set(err, ERR_CHECK_FAILED,
                            "its key is gone, and no signed release accounts for that");
    }
    if (s->src->erased_later && !s->met_later_erasure)
        vec_push(&s->report->not_covered,
                 "that the erasures signed after this copy ends are in the log, and that no hold "
                 "stood then: the store, or a later backup, shows that");
    s->met_later_erasure |= s->src->erased_later;
    r->marked_erased = true;
    return OK;
}

static status check_content(scan *s, row *r, diag *err)
{
    if (r->content.code != OK)
        return (*err = r->content).code;
    if (r->key_erased && !r->marked_erased && !r->missing)
        return check_key_erased(s, r, err);
    if (r->record.kind == RECORD_STANDING_HOLD && r->missing && strcmp(r->missing, "selector") == 0)
        return check_released(s, r, err);
    if (r->missing && !r->marked_erased)
        return diag_set(err, ERR_CHECK_FAILED,
                        "its `%s` opening is missing, and no signed erasure accounts for that",
                        r->missing);
    if (!r->marked_erased)
        return OK;
    TRY(source_check_erased(s->src, r->record.id, err));
    if (r->has_content)
        return diag_set(err, ERR_CHECK_FAILED, "it was erased, but its content is still here");
    return OK;
}

static void check_in_order(scan *s, row *r)
{
    audit_report *v = s->report;
    diag err;
    if ((size_t)r->place.log >= s->n_logs) {
        audit_report_fail(v, CHECK_COMPLETENESS, "%s has a record of a log that is missing",
                          s->src->path);
        return;
    }
    check_order(s, r);
    take_at(v, CHECK_INCLUSION, s->src, r->place, check_tree(s, r, &err), &err);
    take_at(v, CHECK_TRUSTED_KEY, s->src, r->place, source_check_cut_off(s->src, r->place, &err),
            &err);
    if (!take_at(v, CHECK_SIGNATURE, s->src, r->place, r->signature.code, &r->signature)) {
        audit_report_skip(v, CHECK_COMPLETENESS, BEHIND_UNREADABLE_RECORD);
        audit_report_skip(v, CHECK_CONTENT, BEHIND_UNREADABLE_RECORD);
        return;
    }
    audit_report_count(v, &r->record);
    dating_take(s->src->dating, r->place, &r->record);
    take_at(v, CHECK_COMPLETENESS, s->src, r->place, check_filing(s, r, &err), &err);
    content_state content = CONTENT_DAMAGED;
    if (take_at(v, CHECK_CONTENT, s->src, r->place, check_content(s, r, &err), &err))
        content = r->marked_erased   ? CONTENT_ERASED
                  : r->key_elsewhere ? CONTENT_ENCRYPTED
                                     : CONTENT_PRESENT;
    else if (err.code == ERR_UNAVAILABLE && (r->key_elsewhere || r->key_erased))
        content = CONTENT_ENCRYPTED;
    status broke = history_add(&s->history, s->src, &r->record, content, v, &err);
    record_free(&r->record);
    if (v->checks[CHECK_SIGNATURE].n_findings == 0) /* or the history has a gap that explains it */
        take_at(v, CHECK_COMPLETENESS, s->src, r->place, broke, &err);
}

static void check_end(scan *s, size_t which)
{
    const log_progress *log = &s->logs[which];
    const char *origin = s->src->logs.at[which].identity.origin;
    /* A live store has grown since it was opened, and the report is on what was read. */
    vec_foreach (log_summary, summary, &s->report->logs)
        if (strcmp(summary->source, s->src->path) == 0 &&
            strcmp(summary->identity.origin, origin) == 0)
            summary->head = log->signed_head;
    if (log->next_index < log->signed_head.size)
        audit_report_fail(s->report, CHECK_COMPLETENESS,
                          "%s ends after %" PRIu64 " records, but its checkpoint has %" PRIu64
                          ": the rest are missing",
                          origin, log->next_index, log->signed_head.size);
    if (!digest_equal(frontier_head(&log->tree).root, log->signed_head.root))
        audit_report_fail(s->report, CHECK_INCLUSION,
                          "the records of %s do not give the root that its checkpoint signs",
                          origin);
}

/* Takes the checkpoints and the last record from one moment, as writers may be running. */
static status take_snapshot(scan *s, diag *err)
{
    sql_run(s->db, "BEGIN", "");
    s->last = sql_int(s->db, "SELECT max(seq) FROM records", "");
    s->has_format_2 = sql_int(s->db, "PRAGMA user_version", "") >= 2;
    TRY(s->src->methods->refresh(s->src, err));
    s->n_logs = s->src->logs.n;
    s->logs = mem_new(s->n_logs + 1, sizeof *s->logs);
    for (size_t i = 0; i < s->n_logs; i++) {
        s->logs[i].key = s->src->logs.at[i].identity.key;
        s->logs[i].signed_head = s->src->logs.at[i].head;
        s->logs[i].known_start = UINT64_MAX;
        audit_report_take(s->report, CHECK_SIGNATURE,
                          source_check_checkpoint(s->src, (int64_t)i, err), err);
    }
    return OK;
}

/* ---- Going on from an earlier verification ---- */

static status resume_log(scan *s, size_t which, diag *err)
{
    const verified_log *was = &s->earlier.logs.at[which];
    const log_identity *now = which < s->n_logs ? &s->src->logs.at[which].identity : NULL;
    if (!now || strcmp(now->origin, was->identity.origin) != 0 ||
        !key_equal(&now->key, &was->identity.key))
        return diag_set(err, ERR_CHECK_FAILED, "the log %s is missing, or has another key",
                        was->identity.origin);
    log_progress *log = &s->logs[which];
    stored_tree nodes = {s->db, (int64_t)which};
    if (was->head.size > log->signed_head.size ||
        !frontier_load(store_nodes(&nodes), was->head.size, &log->tree) ||
        !digest_equal(frontier_head(&log->tree).root, was->head.root))
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s does not begin with the %" PRIu64
                        " records that it had: it was cut off, forked or rewritten",
                        now->origin, was->head.size);
    log->next_index = was->head.size;
    return OK;
}

static status reopen_request(scan *s, record_place place, diag *err)
{
    buf envelope = {0};
    record admitted;
    status got = source_read_verified(s->src, place, &envelope, &admitted, err);
    if (got == OK)
        got = history_add(&s->history, s->src, &admitted, CONTENT_PRESENT, s->report, err);
    record_free(&admitted);
    buf_free(&envelope);
    return got;
}

/* A store that is not what was verified is read from its start. */
static status resume_scan(scan *s, diag *err)
{
    verified_store *earlier = &s->earlier;
    audit_report *v = s->report;
    for (size_t i = 0; i < earlier->logs.n; i++)
        if (sql_finish(s->db, resume_log(s, i, err), err) != OK) {
            audit_report_take(v, CHECK_CONSISTENCY,
                              diag_prefix(err, "since it was verified at %s", earlier->when.text),
                              err);
            for (size_t k = 0; k < s->n_logs; k++)
                s->logs[k].next_index = s->logs[k].tree.size = 0;
            earlier->runs = 0;
            return OK;
        }
    for (size_t i = 0; i < earlier->logs.n; i++) {
        const verified_log *was = &earlier->logs.at[i];
        vec_push(&v->unread,
                 (unread_records){was->identity, was->head.size, earlier->since, earlier->when});
        record_place last = {(int64_t)i, was->head.size - 1};
        if (was->head.size)
            take_at(v, CHECK_TRUSTED_KEY, s->src, last, source_check_cut_off(s->src, last, err),
                    err);
    }
    s->cursor = earlier->last;
    v->end_time = earlier->last_record_time;
    time_parse(v->end_time.text, &v->previous_ms);
    vec_foreach (const record_place, place, &earlier->open)
        TRY(reopen_request(s, *place, err));
    history_restore(&s->history, earlier->history);
    return OK;
}

static void note_progress(const scan *s, int64_t runs, json_t *resume)
{
    time_text when = time_format(clock_unix_ms());
    verified_store now = {
        s->earlier.logs.n ? s->earlier.since : when, when, s->report->end_time, s->last, runs,
        .history = history_save(&s->history)};
    for (size_t i = 0; i < s->n_logs; i++)
        vec_push(&now.logs, (verified_log){s->src->logs.at[i].identity, s->logs[i].signed_head});
    for (size_t i = 0; i < s->history.admissions.n; i++)
        vec_push(&now.open, history_open_place(&s->history, s->src, i));
    if (now.logs.n)
        resume_put(resume, s->src->path, &now);
    verified_store_free(&now);
}

/* ---- The whole ---- */

static void work_on_pages(void *context, size_t task, int thread)
{
    (void)thread;
    scan *s = context;
    if (task > 0) {
        check_alone(s, &s->checking->rows[task - 1]);
        return;
    }
    for (size_t i = 0; i < s->turning->n_rows; i++)
        check_in_order(s, &s->turning->rows[i]);
    s->turning->n_rows = 0;
    diag err;
    if (s->failure.code == OK && fetch_page(s, &err) != OK)
        s->failure = err;
}

static status scan_pages(scan *s, pool *threads, diag *err)
{
    TRY(take_snapshot(s, err));
    audit_report_take(s->report, CHECK_COMPLETENESS, store_check_tables(s->db, err), err);
    if (sql_int(s->db, "SELECT 1 FROM records WHERE seq < 1", ""))
        audit_report_fail(s->report, CHECK_COMPLETENESS,
                          "%s has a record before its first, where no search would find it",
                          s->src->path);
    if (s->earlier.logs.n)
        TRY(resume_scan(s, err));
    do {
        pool_run(threads, 1 + s->checking->n_rows, work_on_pages, s);
        page *checked = s->checking;
        s->checking = s->turning;
        s->turning = checked;
    } while (s->checking->n_rows || s->turning->n_rows);
    if (s->failure.code != OK)
        return (*err = s->failure).code;
    for (size_t i = 0; i < s->n_logs; i++)
        check_end(s, i);
    audit_report_take(s->report, CHECK_COMPLETENESS, history_end(&s->history, s->report, err), err);
    return OK;
}

void scan_store(source *src, pool *threads, json_t *resume, audit_report *v)
{
    diag err;
    scan s = {.src = src, .db = src->self, .report = v, .history = history_new()};
    page *pages = mem_new(2, sizeof *pages);
    s.checking = &pages[0];
    s.turning = &pages[1];
    resume_get(resume, src->path, &s.earlier);
    if (audit_report_take(v, CHECK_COMPLETENESS, scan_pages(&s, threads, &err), &err)) {
        int64_t runs = check_index(src, s.earlier.runs, v);
        if (resume)
            note_progress(&s, MIN(runs, s.last / RUN_RECORDS), resume);
    } else {
        audit_report_skip_all(v, "not every record could be read");
    }
    verified_store_free(&s.earlier);
    history_free(&s.history);
    standing_free(&s.standing);
    buf_free(&pages[0].bytes);
    buf_free(&pages[1].bytes);
    free(pages);
    free(s.logs);
}
