#include "replay/replay_result.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/json_write.h"

void replay_result_free(replay_result *r)
{
    for (size_t i = 0; i < VERDICTS; i++)
        buf_free(&r->verdicts[i].why);
    difference_free(&r->first_diff);
    buf_free(&r->recorded_prompt);
    buf_free(&r->requested_prompt);
    provenance_changes_free(&r->provenance);
    audit_receipt_free(r->receipt);
    free(r->id);
}

void replay_verdict_set(replay_verdict *v, verdict_value value, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    v->value = value;
    buf_add_text(&v->why, text);
}

const char *const replay_verdict_subjects[] = {
    [ON_RECORD] = "record", [ON_BITS] = "bits", [ON_TEXT] = "text", [ON_REQUEST] = "request"};
const char *const replay_verdict_names[] = {
    [VERDICT_UNCHECKED] = "unchecked", [VERDICT_PASS] = "pass", [VERDICT_FAIL] = "fail"};

span replay_first_reason(const replay_result *r)
{
    size_t first = 0;
    while (first + 1 < VERDICTS && r->verdicts[first].why.n == 0)
        first++;
    return buf_span(&r->verdicts[first].why);
}

replay_standing replay_standing_of(const replay_result *r)
{
    size_t passed = 0;
    for (size_t i = 0; i < VERDICTS; i++) {
        if (r->verdicts[i].value == VERDICT_FAIL)
            return REPLAY_MISMATCHED;
        passed += r->verdicts[i].value == VERDICT_PASS;
    }
    if (r->receipt && r->receipt->obstacle != RECEIPT_REPLAYABLE)
        return REPLAY_EXEMPT;
    return passed == VERDICTS ? REPLAY_MATCHED : REPLAY_UNCHECKED;
}

const char *replay_standing_name(const replay_result *r)
{
    static const char *const names[] = {[REPLAY_MATCHED] = "matched",
                                        [REPLAY_MISMATCHED] = "mismatched",
                                        [REPLAY_UNCHECKED] = "unchecked"};
    replay_standing standing = replay_standing_of(r);
    if (standing != REPLAY_EXEMPT)
        return names[standing];
    return receipt_obstacle_name(r->receipt->is_event ? RECEIPT_EVENT : r->receipt->obstacle);
}

void replay_verdicts_write(buf *out, const replay_result *r)
{
    jw_text(out, "id", r->id);
    jw_text(out, "result", replay_standing_name(r));
    jw_text(out, "status", r->receipt && !r->receipt->is_event ? r->receipt->status : NULL);
    for (size_t i = 0; i < VERDICTS; i++)
        jw_text(out, replay_verdict_subjects[i], replay_verdict_names[r->verdicts[i].value]);
}

void replay_count(replay_counts *counts, const replay_result *r)
{
    counts->results++;
    counts->tokens += r->tokens;
    switch (replay_standing_of(r)) {
    case REPLAY_MATCHED:
        counts->matched++;
        counts->cancelled += strcmp(r->receipt->status, "cancelled") == 0;
        counts->failed += strcmp(r->receipt->status, "failed") == 0;
        break;
    case REPLAY_MISMATCHED:
        counts->mismatched++;
        break;
    case REPLAY_UNCHECKED:
        counts->unchecked++;
        break;
    case REPLAY_EXEMPT:
        counts->events += r->receipt->is_event;
        counts->erased += r->receipt->obstacle == RECEIPT_ERASED && !r->receipt->is_event;
        counts->interrupted += r->receipt->obstacle == RECEIPT_INTERRUPTED;
        counts->fast += r->receipt->obstacle == RECEIPT_FAST_MODE;
        break;
    }
}

size_t replay_skipped(const replay_counts *counts)
{
    return counts->unchecked + counts->erased + counts->interrupted + counts->fast;
}

void replay_counts_write(buf *out, const replay_counts *counts)
{
    jw_int(out, "matched", (int64_t)counts->matched);
    jw_int(out, "mismatched", (int64_t)counts->mismatched);
    jw_int(out, "skipped", (int64_t)replay_skipped(counts));
    jw_object(out, "ended_early");
    jw_int(out, "cancelled", (int64_t)counts->cancelled);
    jw_int(out, "failed", (int64_t)counts->failed);
    jw_object_end(out);
    jw_object(out, "skipped_as");
    jw_int(out, "unchecked", (int64_t)counts->unchecked);
    jw_int(out, "erased", (int64_t)counts->erased);
    jw_int(out, "interrupted", (int64_t)counts->interrupted);
    jw_int(out, "fast", (int64_t)counts->fast);
    jw_object_end(out);
    jw_int(out, "events", (int64_t)counts->events);
    jw_int(out, "tokens", (int64_t)counts->tokens);
}

static void write_provenance(buf *out, const provenance_changes *changes)
{
    jw_array(out, "provenance");
    for (size_t i = 0; i < changes->n; i++) {
        jw_object(out, NULL);
        jw_text(out, "field", changes->at[i].field);
        jw_text(out, "recorded", changes->at[i].recorded);
        jw_text(out, "now", changes->at[i].now);
        jw_object_end(out);
    }
    jw_array_end(out);
}

void replay_report_add(buf *out, const replay_summary *s, const replay_result *r)
{
    buf_add_text(out, s->counts.results > 1 ? ",\n" : "{\"results\":[\n");
    jw_object(out, NULL);
    replay_verdicts_write(out, r);
    difference_write(out, "first_diff", &r->first_diff);
    jw_object(out, "reasons");
    for (size_t i = 0; i < VERDICTS; i++)
        if (r->verdicts[i].why.n)
            jw_span(out, replay_verdict_subjects[i], buf_span(&r->verdicts[i].why));
    jw_object_end(out);
    if (r->recorded_prompt.n)
        jw_span(out, "recorded_prompt", buf_span(&r->recorded_prompt));
    if (r->requested_prompt.n)
        jw_span(out, "requested_prompt", buf_span(&r->requested_prompt));
    write_provenance(out, &r->provenance);
    jw_object_end(out);
}

void replay_report_end(buf *out, const replay_summary *s)
{
    buf_add_text(out, s->counts.results ? "\n]" : "{\"results\":[]");
    replay_counts_write(out, &s->counts);
    jw_text(out, "log", replay_verdict_names[s->log.value]);
    jw_int(out, "erased_unsearched", (int64_t)s->unsearched);
    if (s->sampled)
        jw_decimal(out, "seed", s->seed);
    if (s->shard)
        jw_value(out, "shard", s->shard);
    jw_object_end(out);
}
