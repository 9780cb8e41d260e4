/* A report, for a program to read (docs/reference/auditing.md). */
#include "audit/verify/audit_report.h"
#include "base/json_write.h"

static void write_logs_json(const audit_report *v, buf *out)
{
    jw_array(out, "logs");
    for (size_t i = 0; i < v->logs.n; i++) {
        const log_summary *log = &v->logs.at[i];
        jw_object(out, NULL);
        jw_text(out, "origin", log->identity.origin);
        jw_text(out, "source", log->source);
        jw_text(out, "key", log->identity.key.id[0] ? log->identity.key.id : NULL);
        jw_bool(out, "retired", log->retired);
        jw_int(out, "size", (int64_t)log->head.size);
        jw_text(out, "root", digest_hex(log->head.root).text);
        if (log->has_held)
            jw_int(out, "records_after_checkpoint", (int64_t)(log->head.size - log->held_size));
        jw_object_end(out);
    }
    jw_array_end(out);
}

void existed_by_write_json(buf *out, const char *key, const bool *is_asked, const int64_t *by_ms)
{
    jw_object(out, key);
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        if (is_asked[who])
            jw_text(out, check_names[check_of(who)],
                    by_ms[who] == NEVER_MS ? NULL : time_format(by_ms[who]).text);
    jw_object_end(out);
}

static void write_anchors_json(const audit_report *v, buf *out)
{
    bool is_asked[N_OUTSIDERS];
    jw_object(out, "anchors");
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        const coverage *c = &v->coverage[who];
        if (!(is_asked[who] = c->is_asked))
            continue;
        jw_object(out, check_names[check_of(who)]);
        jw_int(out, "anchors", (int64_t)c->anchors);
        jw_int(out, "covered", (int64_t)c->covered);
        jw_int(out, "not_covered", (int64_t)c->uncovered);
        jw_int(out, "late", (int64_t)c->late);
        jw_int(out, "longest_delay_seconds", CEIL_DIV(c->longest_delay_ms, 1000));
        jw_object_end(out);
    }
    jw_array(out, "notes");
    for (size_t i = 0; i < v->anchor_notes.n; i++)
        jw_text(out, NULL, v->anchor_notes.at[i]);
    jw_array_end(out);
    jw_array(out, "receipts");
    for (size_t i = 0, n = audit_report_dated(v); i < n; i++) {
        const dated_step *step = &v->dated.at[i];
        jw_object(out, NULL);
        jw_text(out, "id", step->id);
        jw_text(out, "time", step->time.text);
        existed_by_write_json(out, "existed_by", is_asked, step->by_ms);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_object_end(out);
}

void audit_report_write_json(const audit_report *v, buf *out)
{
    jw_object(out, NULL);
    jw_bool(out, "ok", audit_report_status(v) == OK);
    jw_object(out, "checks");
    for (check c = 0; c < N_CHECKS; c++)
        if (audit_report_has(v, c))
            jw_text(out, check_names[c], check_state_names[v->checks[c].state]);
    jw_object_end(out);
    jw_object(out, "why_unchecked");
    for (check c = 0; c < N_CHECKS; c++)
        if (audit_report_has(v, c) && v->checks[c].state == CHECK_UNCHECKED &&
            !v->checks[c].n_findings)
            jw_text(out, check_names[c], v->checks[c].why_unchecked);
    jw_object_end(out);
    jw_array(out, "findings");
    for (size_t i = 0; i < v->findings.n; i++) {
        const finding *f = &v->findings.at[i];
        jw_object(out, NULL);
        jw_text(out, "check", check_names[f->check]);
        jw_text(out, "result", check_state_names[f->failed ? CHECK_FAILED : CHECK_UNCHECKED]);
        jw_text(out, "message", f->message);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_array(out, "not_covered");
    for (size_t i = 0; i < v->not_covered.n; i++)
        jw_text(out, NULL, v->not_covered.at[i]);
    jw_array_end(out);
    jw_array(out, "not_read_again");
    vec_foreach (const unread_records, unread, &v->unread) {
        jw_object(out, NULL);
        jw_text(out, "origin", unread->identity.origin);
        jw_int(out, "records", (int64_t)unread->count);
        jw_text(out, "verified_since", unread->since.text);
        jw_text(out, "verified", unread->verified.text);
        jw_object_end(out);
    }
    jw_array_end(out);
    jw_array(out, "clock_jumps");
    for (size_t i = 0; i < v->clock_jumps.n; i++)
        jw_text(out, NULL, v->clock_jumps.at[i]);
    jw_array_end(out);
    jw_int(out, "records", (int64_t)v->records);
    jw_text(out, "last_record_time", v->end_time.text[0] ? v->end_time.text : NULL);
    jw_int(out, "receipts", (int64_t)v->receipts);
    jw_int(out, "events", (int64_t)v->events);
    jw_int(out, "open_requests", (int64_t)v->open_requests);
    jw_object(out, "content");
    jw_int(out, "present", (int64_t)v->present);
    jw_int(out, "erased", (int64_t)v->erased);
    jw_int(out, "damaged", (int64_t)v->damaged);
    if (v->encrypted)
        jw_int(out, "encrypted", (int64_t)v->encrypted);
    jw_object_end(out);
    jw_value(out, "statuses", v->statuses);
    jw_value(out, "policies", v->policies);
    jw_value(out, "models", v->models);
    if (json_object_size(v->adapters))
        jw_value(out, "adapters", v->adapters);
    write_logs_json(v, out);
    write_anchors_json(v, out);
    jw_object_end(out);
}
