/* A store is read in pages. Each is fetched in one short transaction; its signatures and digests
 * are checked on every thread; and then the checks that depend on order are made on one. That one
 * finishes the page before, and fetches the page after, while the others are at work. */
#include <inttypes.h>

#include "audit/store/standing.h"
#include "audit/verify/check_index.h"
#include "audit/verify/later_erasure.h"
#include "audit/verify/scan_page.h"
#include "audit/verify/scan_progress.h"
#include "base/json_read.h"

typedef struct {
    source *src;
    sql *db;
    audit_report *report;
    scan_progress progress;
    standing_holds standing;

    record_page *checking; /* on every thread */
    record_page *turning;  /* on one, which alone uses all of the above */
    diag failure;
} scan;

static void check_order(scan *s, const page_row *r)
{
    log_progress *log = &s->progress.logs[r->place.log];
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

static status check_tree(scan *s, const page_row *r, diag *err)
{
    log_progress *log = &s->progress.logs[r->place.log];
    hash_list nodes;
    frontier_push(&log->tree, r->leaf, &nodes);
    if (r->place.index >= log->signed_head.size)
        return diag_set(err, ERR_CHECK_FAILED, "it lies beyond the log's checkpoint");
    if (log->broken || span_equal(page_bytes(s->turning, r->hashes),
                                  (span){(const char *)nodes.at, nodes.n * sizeof *nodes.at}))
        return OK;
    log->broken = true;
    return diag_set(err, ERR_CHECK_FAILED, "it does not match the hashes of the log's tree");
}

/* The columns that selections go by are not signed, so they must agree with what is. */
static status check_filing(scan *s, const page_row *r, diag *err)
{
    const record *said = &r->record;
    log_progress *log = &s->progress.logs[r->place.log];
    uint64_t admitted = 0, start = 0;
    TRY(record_check_place(said, s->src->logs.at[r->place.log].identity.origin, r->place.index,
                           err));
    record_link(said, "admitted", &admitted);
    if (!span_is(page_bytes(s->turning, r->kind), record_kind_names[said->kind]) ||
        !span_is(page_bytes(s->turning, r->id), said->id) ||
        !span_is(page_bytes(s->turning, r->time), said->time) || r->admitted != admitted ||
        !r->findable)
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
static status check_released(scan *s, page_row *r, diag *err)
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
static status check_key_erased(scan *s, page_row *r, diag *err)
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
            !json_member_is(by->predicate, "action", "release"))
            return diag_set(err, ERR_CHECK_FAILED,
                            "its key is gone, and no signed release accounts for that");
    }
    if (s->src->erased_later)
        audit_report_leave_out(
            s->report,
            "that the erasures signed after this copy ends are in the log, and that no hold "
            "stood then: the store, or a later backup, shows that");
    r->marked_erased = true;
    return OK;
}

static status check_content(scan *s, page_row *r, diag *err)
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

static void check_in_order(scan *s, page_row *r)
{
    audit_report *v = s->report;
    diag err;
    if ((size_t)r->place.log >= s->progress.n_logs) {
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
    status broke = history_add(&s->progress.history, s->src, &r->record, content, v, &err);
    record_free(&r->record);
    if (v->checks[CHECK_SIGNATURE].n_findings == 0) /* or the history has a gap that explains it */
        take_at(v, CHECK_COMPLETENESS, s->src, r->place, broke, &err);
}

static void check_end(scan *s, size_t which)
{
    const log_progress *log = &s->progress.logs[which];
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

static void work_on_pages(void *context, size_t task, int thread)
{
    (void)thread;
    scan *s = context;
    if (task > 0) {
        page_row *r = &s->checking->rows[task - 1];
        if ((size_t)r->place.log < s->progress.n_logs)
            page_check_row(s->checking, r, &s->progress.logs[r->place.log].key);
        return;
    }
    for (size_t i = 0; i < s->turning->n_rows; i++)
        check_in_order(s, &s->turning->rows[i]);
    s->turning->n_rows = 0;
    diag err;
    if (s->failure.code == OK && page_fetch(s->src, &s->progress.unread, s->turning, &err) != OK)
        s->failure = err;
}

static status scan_pages(scan *s, pool *threads, const json_t *resume, diag *err)
{
    TRY(scan_progress_begin(s->src, resume, s->report, &s->progress, err));
    audit_report_take(s->report, CHECK_COMPLETENESS, store_check_tables(s->db, err), err);
    if (sql_int(s->db, "SELECT 1 FROM records WHERE seq < 1", ""))
        audit_report_fail(s->report, CHECK_COMPLETENESS,
                          "%s has a record before its first, where no search would find it",
                          s->src->path);
    do {
        pool_run(threads, 1 + s->checking->n_rows, work_on_pages, s);
        record_page *checked = s->checking;
        s->checking = s->turning;
        s->turning = checked;
    } while (s->checking->n_rows || s->turning->n_rows);
    if (s->failure.code != OK)
        return (*err = s->failure).code;
    for (size_t i = 0; i < s->progress.n_logs; i++)
        check_end(s, i);
    audit_report_take(s->report, CHECK_COMPLETENESS,
                      history_end(&s->progress.history, s->report, err), err);
    return OK;
}

void scan_store(source *src, pool *threads, json_t *resume, audit_report *v)
{
    diag err;
    scan s = {.src = src, .db = src->self, .report = v};
    record_page *pages = mem_new(2, sizeof *pages);
    s.checking = &pages[0];
    s.turning = &pages[1];
    if (audit_report_take(v, CHECK_COMPLETENESS, scan_pages(&s, threads, resume, &err), &err)) {
        int64_t runs = check_index(src, s.progress.earlier.runs, v);
        if (resume)
            scan_progress_save(&s.progress, MIN(runs, s.progress.unread.last / RUN_RECORDS),
                               resume);
    } else {
        audit_report_skip_all(v, "not every record could be read");
    }
    scan_progress_free(&s.progress);
    standing_free(&s.standing);
    buf_free(&pages[0].bytes);
    buf_free(&pages[1].bytes);
    free(pages);
}
