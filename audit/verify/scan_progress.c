#include "audit/verify/scan_progress.h"

#include <inttypes.h>

/* Takes the checkpoints and the last record from one moment, as writers may be running. */
static status take_snapshot(scan_progress *p, diag *err)
{
    sql_run(p->src->self, "BEGIN", "");
    p->unread.last = store_last_seq(p->src->self);
    TRY(p->src->methods->refresh(p->src, err));
    p->n_logs = p->src->logs.n;
    p->logs = mem_new(p->n_logs + 1, sizeof *p->logs);
    for (size_t i = 0; i < p->n_logs; i++) {
        p->logs[i].key = p->src->logs.at[i].identity.key;
        p->logs[i].signed_head = p->src->logs.at[i].head;
        p->logs[i].known_start = UINT64_MAX;
        audit_report_take(p->report, CHECK_SIGNATURE,
                          source_check_checkpoint(p->src, (int64_t)i, err), err);
    }
    return OK;
}

static status resume_log(scan_progress *p, size_t which, diag *err)
{
    const verified_log *was = &p->earlier.logs.at[which];
    const log_identity *now = which < p->n_logs ? &p->src->logs.at[which].identity : NULL;
    if (!now || strcmp(now->origin, was->identity.origin) != 0 ||
        !key_equal(&now->key, &was->identity.key))
        return diag_set(err, ERR_CHECK_FAILED, "the log %s is missing, or has another key",
                        was->identity.origin);
    log_progress *log = &p->logs[which];
    stored_tree nodes = {p->src->self, (int64_t)which};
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

static status reopen_request(scan_progress *p, record_place place, diag *err)
{
    buf envelope = {0};
    record admitted;
    status got = source_read_verified(p->src, place, &envelope, &admitted, err);
    if (got == OK)
        got = history_add(&p->history, p->src, &admitted, CONTENT_PRESENT, p->report, err);
    record_free(&admitted);
    buf_free(&envelope);
    return got;
}

static status resume_scan(scan_progress *p, diag *err)
{
    verified_store *earlier = &p->earlier;
    audit_report *v = p->report;
    for (size_t i = 0; i < earlier->logs.n; i++)
        if (sql_finish(p->src->self, resume_log(p, i, err), err) != OK) {
            audit_report_take(v, CHECK_CONSISTENCY,
                              diag_prefix(err, "since it was verified at %s", earlier->when.text),
                              err);
            for (size_t k = 0; k < p->n_logs; k++)
                p->logs[k].next_index = p->logs[k].tree.size = 0;
            earlier->runs = 0;
            return OK;
        }
    for (size_t i = 0; i < earlier->logs.n; i++) {
        const verified_log *was = &earlier->logs.at[i];
        vec_push(&v->unread,
                 (unread_records){was->identity, was->head.size, earlier->since, earlier->when});
        record_place last = {(int64_t)i, was->head.size - 1};
        if (was->head.size)
            take_at(v, CHECK_TRUSTED_KEY, p->src, last, source_check_cut_off(p->src, last, err),
                    err);
    }
    p->unread.after = earlier->last;
    v->end_time = earlier->last_record_time;
    time_parse(v->end_time.text, &v->previous_ms);
    vec_foreach (const record_place, place, &earlier->open)
        TRY(reopen_request(p, *place, err));
    history_restore(&p->history, earlier->history);
    return OK;
}

status scan_progress_begin(source *src, const json_t *resume, audit_report *v, scan_progress *out,
                           diag *err)
{
    *out = (scan_progress){src, v, .history = history_new()};
    resume_get(resume, src->path, &out->earlier);
    TRY(take_snapshot(out, err));
    return out->earlier.logs.n ? resume_scan(out, err) : OK;
}

void scan_progress_free(scan_progress *p)
{
    verified_store_free(&p->earlier);
    history_free(&p->history);
    free(p->logs);
}

void scan_progress_save(const scan_progress *p, int64_t runs, json_t *resume)
{
    time_text when = time_format(clock_unix_ms());
    verified_store now = {p->earlier.logs.n ? p->earlier.since : when,
                          when,
                          p->report->end_time,
                          p->unread.last,
                          runs,
                          .history = history_save(&p->history)};
    for (size_t i = 0; i < p->n_logs; i++)
        vec_push(&now.logs, (verified_log){p->src->logs.at[i].identity, p->logs[i].signed_head});
    for (size_t i = 0; i < p->history.admissions.n; i++)
        vec_push(&now.open, history_open_place(&p->history, p->src, i));
    if (now.logs.n)
        resume_put(resume, p->src->path, &now);
    verified_store_free(&now);
}
