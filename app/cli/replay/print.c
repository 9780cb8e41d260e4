#include <inttypes.h>
#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/replay/print.h"
#include "app/report/replay.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "replay/selection.h"

enum { MOST_CHANGES = 40 };

/* Receipts hold other people's text, which must not reach a terminal as commands. */
static void print_line(const char *lead, span text)
{
    buf line = {0};
    terminal_text(&line, text, false);
    printf("%s%s\n", lead, buf_span(&line).at);
    buf_free(&line);
}

static char *describe_change(const provenance_change *change)
{
    return str_format("%s was %s, and is %s here", change->field, change->recorded, change->now);
}

static void remember_changes(replay_printer *p, const provenance_changes *changes)
{
    for (size_t i = 0; i < changes->n && p->changes.n < MOST_CHANGES; i++)
        str_list_intern(&p->changes, describe_change(&changes->at[i]));
}

static void print_details(const replay_result *r)
{
    for (size_t i = 0; i < VERDICTS; i++) {
        if (r->verdicts[i].why.n) {
            printf("  %s: ", replay_verdict_subjects[i]);
            print_line("", buf_span(&r->verdicts[i].why));
        }
    }
    if (r->recorded_prompt.n)
        print_line("  the model saw:     ", buf_span(&r->recorded_prompt));
    if (r->requested_prompt.n)
        print_line("  the request gives: ", buf_span(&r->requested_prompt));
    for (size_t i = 0; replay_standing_of(r) == REPLAY_MISMATCHED && i < r->provenance.n; i++) {
        char *text = describe_change(&r->provenance.at[i]);
        print_line("  provenance: ", span_of(text));
        free(text);
    }
}

/* A missing model is told once, not for each of its receipts. */
static bool needs_attention(replay_printer *p, const replay_result *r)
{
    replay_standing standing = replay_standing_of(r);
    span excuse = buf_span(&r->verdicts[ON_BITS].why);
    if (standing != REPLAY_UNCHECKED || excuse.n == 0)
        return standing == REPLAY_UNCHECKED || standing == REPLAY_MISMATCHED;
    bool repeated = span_equal(excuse, buf_span(&p->last_excuse));
    buf_truncate(&p->last_excuse, 0);
    buf_add_span(&p->last_excuse, excuse);
    return !repeated;
}

void replay_print_result(replay_printer *p, const replay_summary *so_far, const replay_result *r)
{
    buf line = {0};
    if (p->json) {
        replay_report_add(&line, so_far, r);
        print_and_clear(&line);
        return;
    }
    bool matched = replay_standing_of(r) == REPLAY_MATCHED;
    if (matched)
        remember_changes(p, &r->provenance);
    if (!p->each && !needs_attention(p, r))
        return;
    buf_printf(&line, "%s %s", r->id ? r->id : "an unreadable record", replay_standing_name(r));
    if (matched)
        buf_printf(&line, ": bits, text and request, over %zu tokens", r->tokens);
    if (matched && strcmp(r->receipt->status, "completed") != 0)
        buf_printf(&line, ", up to where it was %s", r->receipt->status);
    print_line("", buf_span(&line));
    print_details(r);
    buf_free(&line);
}

void replay_print_summary(replay_printer *p, const replay_summary *s)
{
    buf text = {0};
    if (p->json) {
        replay_report_end(&text, s);
    } else {
        if (p->changes.n)
            puts("The bits matched across these differences:");
        for (size_t i = 0; i < p->changes.n; i++)
            print_line("  ", span_of(p->changes.at[i]));
        replay_counts_describe(&text, &s->counts);
        if (s->sampled)
            buf_printf(&text, ", in a sample with --seed %" PRIu64, s->seed);
        describe_unsearched(&text, "; ", s->unsearched);
    }
    puts(text.at);
    buf_free(&text);
}

void replay_printer_free(replay_printer *p)
{
    str_list_free(&p->changes);
    buf_free(&p->last_excuse);
}

static void describe_merged(buf *out, const json_t *report)
{
    json_t *row, *why;
    const char *subject;
    size_t i;
    json_array_foreach (json_member(report, "results"), i, row) {
        span standing = json_span(json_member(row, "result")),
             id = json_span(json_member(row, "id"));
        if (!span_is(standing, "mismatched") && !span_is(standing, "unchecked"))
            continue;
        buf_printf(out, "%s %s\n", id.n ? id.at : "an unreadable record", standing.at);
        json_object_foreach (json_member(row, "reasons"), subject, why)
            buf_printf(out, "  %s: %s\n", subject, json_span(why).at);
    }
    buf_printf(out, "%lld matched, %lld mismatched, %lld skipped",
               json_integer_value(json_member(report, "matched")),
               json_integer_value(json_member(report, "mismatched")),
               json_integer_value(json_member(report, "skipped")));
    replay_events_describe(out, (size_t)json_integer_value(json_member(report, "events")));
    json_int_t unsearched = json_integer_value(json_member(report, "erased_unsearched"));
    describe_unsearched(out, "; ", (uint64_t)unsearched);
}

void replay_print_merged(const json_t *report, bool as_json)
{
    buf text = {0}, safe = {0};
    if (as_json) {
        jw_value(&safe, NULL, report);
    } else {
        describe_merged(&text, report);
        terminal_text(&safe, buf_span(&text), true);
    }
    puts(safe.at);
    buf_free(&text);
    buf_free(&safe);
}
