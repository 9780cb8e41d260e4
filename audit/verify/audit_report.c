#include "audit/verify/audit_report.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/number.h"

const char *const check_names[N_CHECKS] = {
    "signature",    "trusted_key", "inclusion", "consistency",
    "completeness", "content",     "timestamp", "witness",
};
const char *const outsider_proofs[N_OUTSIDERS] = {"timestamp", "quorum of witnesses"};
const char *const check_state_names[CHECK_FAILED + 1] = {"pass", "unchecked", "fail"};

audit_report *audit_report_new(void)
{
    audit_report *v = mem_new(1, sizeof *v);
    v->statuses = json_object();
    v->policies = json_object();
    v->models = json_object();
    v->adapters = json_object();
    return v;
}

void audit_report_free(audit_report *v)
{
    if (!v)
        return;
    for (size_t i = 0; i < v->findings.n; i++)
        free(v->findings.at[i].message);
    for (size_t i = 0; i < v->logs.n; i++)
        free(v->logs.at[i].source);
    vec_free(&v->findings);
    str_list_free(&v->not_covered);
    vec_free(&v->unread);
    vec_free(&v->logs);
    str_list_free(&v->clock_jumps);
    vec_free(&v->dated);
    str_list_free(&v->anchor_notes);
    json_decref(v->statuses);
    json_decref(v->policies);
    json_decref(v->models);
    json_decref(v->adapters);
    free(v);
}

bool audit_report_take(audit_report *v, check c, status s, const diag *err)
{
    if (s == OK)
        return true;
    bool failed = s == ERR_CHECK_FAILED;
    v->checks[c].state = MAX(v->checks[c].state, failed ? CHECK_FAILED : CHECK_UNCHECKED);
    v->undecided |= !failed;
    if (v->checks[c].n_findings++ < AUDIT_REPORT_MAX_FINDINGS)
        vec_push(&v->findings, (finding){c, failed, str_copy(err->message)});
    return false;
}

void audit_report_fail(audit_report *v, check c, const char *format, ...)
{
    diag why;
    char text[sizeof why.message];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    audit_report_take(v, c, diag_set(&why, ERR_CHECK_FAILED, "%s", text), &why);
}

void audit_report_skip(audit_report *v, check c, const char *why)
{
    v->checks[c].state = MAX(v->checks[c].state, CHECK_UNCHECKED);
    if (!v->checks[c].why_unchecked)
        v->checks[c].why_unchecked = why;
}

void audit_report_skip_all(audit_report *v, const char *why)
{
    for (check c = 0; c < N_CHECKS; c++)
        audit_report_skip(v, c, why);
}

void audit_report_leave_out(audit_report *v, const char *phrase)
{
    vec_foreach (char *, earlier, &v->not_covered)
        if (strcmp(*earlier, phrase) == 0)
            return;
    vec_push(&v->not_covered, str_copy(phrase));
}

static void count_name(json_t *counts, const char *name)
{
    if (!json_object_get(counts, name) && json_object_size(counts) >= AUDIT_REPORT_MAX_NAMES)
        name = "others";
    json_t *count = json_object_get(counts, name);
    if (count)
        json_integer_set(count, json_integer_value(count) + 1);
    else
        json_object_set_new(counts, name, json_integer(1));
}

/* A long gap may be a quiet time, so a jump forward shows only against other times. */
static void follow_clock(audit_report *v, const record *r)
{
    enum { TOLERANCE_MS = 60000 }; /* writers sign a little before their turn */
    int64_t ms, ahead = clock_unix_ms() + TOLERANCE_MS;
    if (!time_parse(r->time, &ms))
        return;
    const char *how = NULL;
    if (!v->previous_ms)
        v->was_behind = false;
    if (ms < v->previous_ms - TOLERANCE_MS) {
        how = "went back";
        v->peak_ms = v->was_behind ? MAX(v->peak_ms, v->previous_ms) : v->previous_ms;
        v->was_behind = true;
    } else if (ms > ahead && v->previous_ms <= ahead) {
        how = "jumped forward, to later than it is now,";
    } else if (v->was_behind && ms >= v->peak_ms) {
        how = ms > v->previous_ms + TOLERANCE_MS ? "jumped forward again" : NULL;
        v->was_behind = false;
    }
    if (how && v->n_clock_jumps++ < AUDIT_REPORT_MAX_FINDINGS)
        vec_push(&v->clock_jumps,
                 str_format("the clock %s at record %" PRIu64 " of %s: %s follows %s", how,
                            r->index, r->origin, time_format(ms).text,
                            v->previous_ms ? time_format(v->previous_ms).text : "nothing"));
    v->previous_ms = ms;
}

void audit_report_count(audit_report *v, const record *r)
{
    v->records++;
    follow_clock(v, r);
    snprintf(v->end_time.text, sizeof v->end_time.text, "%s", r->time);
    v->events += r->kind == RECORD_EVENT;
    if (r->kind != RECORD_RESULT)
        return;
    if (v->receipts++ == 0 || strcmp(r->time, v->first_time.text) < 0)
        snprintf(v->first_time.text, sizeof v->first_time.text, "%s", r->time);
    if (strcmp(r->time, v->last_time.text) > 0)
        snprintf(v->last_time.text, sizeof v->last_time.text, "%s", r->time);
    count_name(v->statuses, predicate_text(r->predicate, "status", NULL));
    count_name(v->policies, predicate_text(r->predicate, "policy", "id"));
    count_name(v->models, predicate_text(r->predicate, "model", "digest"));
    if (*predicate_adapter(r->predicate))
        count_name(v->adapters, predicate_adapter(r->predicate));
}

status audit_report_status(const audit_report *v)
{
    for (check c = 0; c < N_CHECKS; c++)
        if (v->checks[c].state == CHECK_FAILED)
            return ERR_CHECK_FAILED;
    return v->undecided ? ERR_UNAVAILABLE : OK;
}

size_t audit_report_dated(const audit_report *v)
{
    return audit_report_status(v) == ERR_CHECK_FAILED ? 0 : v->dated.n;
}

time_text duration_text(int64_t ms)
{
    static const struct {
        const char *name;
        int64_t ms;
    } units[] = {{"day", 86400000}, {"hour", 3600000}, {"minute", 60000}, {"second", 1000}};
    size_t i = 0;
    while (i + 1 < COUNT_OF(units) && ms < units[i].ms)
        i++;
    uint64_t count = (uint64_t)MAX((ms + units[i].ms / 2) / units[i].ms, 1);
    time_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 " %s%s", count, units[i].name, plural(count));
    return out;
}
