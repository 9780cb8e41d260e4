#include "app/report/replay.h"

#include <inttypes.h>

#include "app/report/html.h"
#include "audit/record/record.h"
#include "base/json_read.h"
#include "base/number.h"
#include "replay/selection.h"

/* ---- Counts ---- */

typedef struct {
    size_t count;
    const char *name;
} part;

static void describe_parts(buf *out, const part *parts, size_t n)
{
    bool any = false;
    for (size_t i = 0; i < n; i++) {
        if (parts[i].count)
            buf_printf(out, "%s%zu %s", any ? ", " : " (", parts[i].count, parts[i].name);
        any |= parts[i].count > 0;
    }
    buf_add_text(out, any ? ")" : "");
}

void replay_events_describe(buf *out, size_t events)
{
    if (events)
        buf_printf(out, "; %zu event%s, with nothing to replay", events, plural(events));
}

void replay_counts_describe(buf *out, const replay_counts *counts)
{
    part early[] = {{counts->cancelled, "cancelled"}, {counts->failed, "failed"}};
    part skipped[] = {{counts->unchecked, "unchecked"},
                      {counts->erased, "erased"},
                      {counts->interrupted, "interrupted"},
                      {counts->fast, "in fast mode"}};
    buf_printf(out, "%zu matched", counts->matched);
    describe_parts(out, early, COUNT_OF(early));
    buf_printf(out, ", %zu mismatched, %zu skipped", counts->mismatched, replay_skipped(counts));
    describe_parts(out, skipped, COUNT_OF(skipped));
    replay_events_describe(out, counts->events);
}

/* ---- The page ---- */

enum { MOST_LISTED = 1000 };

static const column matched_columns[] = {{.title = "Receipt"}, {.title = "Answered (UTC)"},
                                         {.title = "Status"},  {.title = "Policy"},
                                         {"Tokens", true},     {0}};
static const column skipped_columns[] = {{.title = "Receipt"}, {.title = "Why"}, {0}};
static const column verdict_columns[] = {
    {.title = "Check"}, {.title = "Result"}, {.title = "Finding"}, {0}};
static const column change_columns[] = {
    {.title = "Differs"}, {.title = "When it was answered"}, {.title = "At this replay"}, {0}};

static const struct {
    const char *name, *meaning;
} checks[VERDICTS] = {
    [ON_RECORD] = {"Record",
                   "The receipt is signed by the log's key, and nothing in it has changed."},
    [ON_BITS] = {"Bits", "The named model, run again, gives the same numbers and the same tokens, "
                         "and ends the answer in the same place."},
    [ON_TEXT] = {"Text", "The answer that was delivered is what those tokens spell."},
    [ON_REQUEST] = {"Request",
                    "What the model was given is what was asked, under the named policy."},
};

replay_page replay_page_begin(void)
{
    return (replay_page){.notes.columns = pair_columns,
                         .matched.columns = matched_columns,
                         .skipped.columns = skipped_columns};
}

size_t replay_page_memory(size_t results)
{
    enum { LISTED_BYTES = 12 << 10 }; /* a mismatch with its prompts, and a row of each table */
    return MIN(results, MOST_LISTED) * LISTED_BYTES;
}

void replay_page_free(replay_page *page)
{
    table_clear(&page->notes);
    table_clear(&page->matched);
    table_clear(&page->skipped);
    buf_free(&page->mismatches);
    buf_free(&page->runtime);
}

static void note_runtime(replay_page *page, span runtime)
{
    if (!runtime.n || span_equal(runtime, buf_span(&page->runtime)) ||
        table_rows(&page->notes) >= MOST_LISTED)
        return;
    buf_truncate(&page->runtime, 0);
    buf_add_span(&page->runtime, runtime);
    json_t *m;
    diag ignored;
    json_parse(runtime, 0, &m, &ignored);
    const char *name = predicate_text(m, "model", "name");
    table_add(&page->notes, "Model");
    table_printf(&page->notes, "%s, %s", *name ? name : predicate_text(m, "model", "folder"),
                 predicate_text(m, "model", "digest"));
    model_parts parts = model_parts_of(m);
    for (size_t i = 0; parts.n > 1 && i < parts.n; i++) {
        table_add(&page->notes, i ? "Adapter" : "Base");
        table_add(&page->notes, predicate_text(parts.at[i], "digest", NULL));
    }
    table_add(&page->notes, "Recomputed on");
    table_printf(&page->notes, "%s (%s, %s kernels), in the arithmetic %s",
                 predicate_text(m, "host", NULL), predicate_text(m, "device", NULL),
                 predicate_text(m, "configuration", "kernels"),
                 predicate_text(m, "arithmetic", NULL));
    json_decref(m);
}

static void add_prompt(buf *out, const char *introduction, const buf *prompt)
{
    if (prompt->n) {
        html_paragraph(out, "%s", introduction);
        html_quote(out, buf_span(prompt));
    }
}

static void add_mismatch(buf *out, const replay_result *r)
{
    table verdicts = {.columns = verdict_columns}, changes = {.columns = change_columns};
    for (size_t i = 0; i < VERDICTS; i++) {
        table_add(&verdicts, checks[i].name);
        table_add(&verdicts, replay_verdict_names[r->verdicts[i].value]);
        table_add(&verdicts, buf_span(&r->verdicts[i].why).at);
    }
    for (size_t i = 0; i < r->provenance.n; i++) {
        table_add(&changes, r->provenance.at[i].field);
        table_add(&changes, r->provenance.at[i].recorded);
        table_add(&changes, r->provenance.at[i].now);
    }
    char *heading = str_format("Mismatch: %s", r->id ? r->id : "an unreadable record");
    html_heading(out, heading);
    if (r->receipt)
        html_paragraph(out, "Answered at %s under the policy %s.",
                       predicate_text(r->receipt->predicate, "time", NULL),
                       predicate_text(r->receipt->predicate, "policy", "id"));
    html_table(out, &verdicts);
    add_prompt(out, "The model was given:", &r->recorded_prompt);
    add_prompt(out, "The request gives:", &r->requested_prompt);
    if (r->provenance.n)
        html_table(out, &changes);
    free(heading);
    table_clear(&verdicts);
    table_clear(&changes);
}

static void add_match(table *t, const replay_result *r)
{
    table_add(t, r->id);
    table_add(t, predicate_text(r->receipt->predicate, "time", NULL));
    table_add(t, r->receipt->status);
    table_add(t, predicate_text(r->receipt->predicate, "policy", "id"));
    table_printf(t, "%zu", r->tokens);
}

void replay_page_add(replay_page *page, const replay_summary *so_far, const replay_result *r)
{
    note_runtime(page, r->runtime);
    replay_standing standing = replay_standing_of(r);
    if (standing == REPLAY_MISMATCHED) {
        if (so_far->counts.mismatched <= MOST_LISTED)
            add_mismatch(&page->mismatches, r);
    } else if (standing == REPLAY_MATCHED) {
        if (table_rows(&page->matched) < MOST_LISTED)
            add_match(&page->matched, r);
    } else if (table_rows(&page->skipped) < MOST_LISTED) {
        table_add_pair(&page->skipped, r->id ? r->id : "unreadable", replay_first_reason(r).at);
    }
}

static void add_banner(buf *out, const replay_summary *s)
{
    const replay_counts *c = &s->counts;
    buf counts = {0};
    replay_counts_describe(&counts, c);
    describe_unsearched(&counts, "; ", s->unsearched);
    buf_add_char(&counts, '.');
    if (c->mismatched)
        html_banner(out, TONE_BAD, "Some answers did not replay as they were recorded", counts.at);
    else if (s->log.value == VERDICT_FAIL)
        html_banner(out, TONE_BAD, "The log does not verify", counts.at);
    else if (c->matched == 0)
        html_banner(out, TONE_UNSURE, "No answer was replayed", counts.at);
    else if (c->unchecked || s->log.why.n)
        html_banner(out, TONE_UNSURE, "Not everything could be checked", counts.at);
    else
        html_banner(out, TONE_GOOD, "Every answer that was replayed matched, bit for bit",
                    counts.at);
    buf_free(&counts);
}

static void add_list(buf *out, const char *heading, const table *t, size_t total)
{
    if (total == 0)
        return;
    html_heading(out, heading);
    if (total > table_rows(t))
        html_paragraph(out, "The first %zu of %zu.", table_rows(t), total);
    html_table(out, t);
}

static void add_meaning(buf *out)
{
    table meanings = {.columns = pair_columns};
    for (size_t i = 0; i < VERDICTS; i++)
        table_add_pair(&meanings, checks[i].name, checks[i].meaning);
    html_heading(out, "What a match means");
    html_table(out, &meanings);
    html_paragraph(out, "A match shows that this model gave this answer to this request. It does "
                        "not show that the answer is right. An answer that was cancelled, or that "
                        "failed, is checked as far as it went.");
    table_clear(&meanings);
}

void replay_page_write(const replay_page *page, const replay_summary *s, buf *out)
{
    html_begin(out, "Replay report");
    add_banner(out, s);
    if (s->log.why.n)
        html_paragraph(out, "Verifying the log found: %s.", s->log.why.at);
    html_heading(out, "What was replayed");
    html_table(out, &page->notes);
    if (s->log.value == VERDICT_PASS)
        html_paragraph(out, "Every record given was verified, too.");
    if (s->sampled)
        html_paragraph(out, "The receipts are a random sample, drawn with the seed %" PRIu64 ".",
                       s->seed);
    add_meaning(out);
    if (s->counts.mismatched > MOST_LISTED)
        html_paragraph(out, "The first %d of %zu mismatches follow.", MOST_LISTED,
                       s->counts.mismatched);
    buf_add_span(out, buf_span(&page->mismatches));
    add_list(out, "Not replayed", &page->skipped, replay_skipped(&s->counts) + s->counts.events);
    add_list(out, "Matched", &page->matched, s->counts.matched);
    html_end(out);
}
