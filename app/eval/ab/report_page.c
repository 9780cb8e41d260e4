/* The reports for people: the page, and its chart. */
#include <math.h>

#include "app/eval/ab/report.h"
#include "app/eval/ab/summary.h"
#include "app/report/chart.h"
#include "app/report/html.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "base/utf8.h"

enum { MOST_PROMPTS = 50, MOST_WORDINGS = 8, MOST_QUOTED_BYTES = 2000 };

void ab_write_chart(buf *out, const ab_analysis *a)
{
    static const struct {
        ab_measure measure;
        const char *title;
        double scale, least_top;
    } panels[] = {
        {MEASURE_BITS_OFF_UNLOADED, "Answers whose bits changed under load (%)", 100, 100},
        {MEASURE_OFF_UNLOADED, "Answers whose text changed under load (%)", 100, 100},
        {MEASURE_P50, "Median latency (s)", 1e-3, 0},
        {MEASURE_TOKENS_PER_S, "Output tokens a second", 1, 0},
    };
    chart charts[COUNT_OF(panels)];
    const char *names[AB_MAX_ARMS];
    for (size_t arm = 0; arm < a->arms.n; arm++)
        names[arm] = a->arms.at[arm].name;
    for (size_t i = 0; i < COUNT_OF(panels); i++) {
        charts[i] =
            (chart){panels[i].title, "requests in flight", .least_top = panels[i].least_top};
        for (size_t arm = 0; arm < a->arms.n; arm++)
            for (size_t t = 0; t < a->arms.at[arm].tiers.n; t++) {
                const ab_figures *f = &a->arms.at[arm].tiers.at[t];
                vec_push(&charts[i].points,
                         (chart_point){arm, f->load, f->of[panels[i].measure] * panels[i].scale});
            }
    }
    charts_write(out, charts, COUNT_OF(charts), names, a->arms.n);
    for (size_t i = 0; i < COUNT_OF(charts); i++)
        vec_free(&charts[i].points);
}

static void add_banner(buf *out, const ab_analysis *a)
{
    buf moved = {0};
    for (const ab_arm_analysis *arm = a->arms.at; arm < a->arms.at + a->arms.n; arm++)
        if (arm->diverged)
            buf_printf(&moved, "%s the %s of %s", moved.n ? "," : "Load changed",
                       arm->overall.of[MEASURE_OFF_UNLOADED] > 0 ? "text" : "bits", arm->name);
    const char *detail = "Each answer is compared with the one that the same arm gave to the same "
                         "request with nothing else running.";
    if (a->broken)
        html_banner(out, TONE_BAD, "An invariant arm diverged", moved.at);
    else if (moved.n)
        html_banner(out, TONE_UNSURE, moved.at, detail);
    else
        html_banner(out, TONE_GOOD, "Load changed no answer", detail);
    buf_free(&moved);
}

static void add_findings(buf *out, const ab_analysis *a)
{
    buf findings = {0};
    ab_write_findings(&findings, a);
    for (char *rest = findings.at, *line; (line = strsep(&rest, "\n")) && *line;)
        html_paragraph(out, "%s", line);
    buf_free(&findings);
}

/* ---- Answers side by side ---- */

static void add_quote(buf *out, span text)
{
    html_quote(out, (span){text.at, utf8_valid_prefix(text.at, MIN(text.n, MOST_QUOTED_BYTES))});
    if (text.n > MOST_QUOTED_BYTES)
        html_paragraph(out, "(cut short)");
}

static void add_wording(buf *out, const ab_wording *w)
{
    const ab_verdict *v = w->first;
    buf_printf(out, "<p><strong>%zu under load</strong>", w->count);
    if (v->text_differs)
        buf_printf(out, ", from %d in flight", w->least_load);
    else
        buf_add_text(out, ", and unloaded");
    if (v->text_differs && !isnan(v->first_diff))
        buf_printf(out, "; departs at token %.0f", v->first_diff);
    if (v->text_differs && !isnan(v->margin))
        buf_printf(out, ", margin %.4f", v->margin);
    if (v->text_differs && !isnan(v->similarity))
        buf_printf(out, "; cosine %.3f", v->similarity);
    buf_add_text(out, "</p>");
    add_quote(out, v->answer->text);
}

/* An arm's wordings for one prompt. */
typedef struct {
    const ab_wording *at;
    size_t n;
} wording_run;

/* Moves each arm's run on to `prompt`, and returns whether they hold more than one text. */
static bool advance(const ab_analysis *a, wording_run *runs, size_t prompt)
{
    bool differ = false;
    for (size_t i = 0; i < a->arms.n; i++) {
        const ab_wording *all = a->arms.at[i].wordings.at, *end = all + a->arms.at[i].wordings.n;
        wording_run *r = &runs[i];
        *r = (wording_run){prompt ? r->at + r->n : all, 0};
        while (r->at + r->n < end && r->at[r->n].first->answer->prompt == prompt)
            r->n++;
        differ |=
            r->n > 1 || !span_equal(r->at->first->answer->text, runs->at->first->answer->text);
    }
    return differ;
}

static void add_prompt(buf *out, const ab_analysis *a, const ab_prompt *p, const wording_run *runs)
{
    const json_t *messages = json_member(p->body, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const json_t *asked = last ? json_member(last, "content") : json_member(p->body, "prompt");
    buf written = {0};
    jw_value(&written, NULL, asked);
    html_paragraph(out, "Prompt (%s):", p->label);
    add_quote(out, json_is_string(asked) ? json_span(asked) : buf_span(&written));
    buf_free(&written);

    buf_add_text(out, "<table style=\"table-layout:fixed\"><tr>");
    for (size_t i = 0; i < a->arms.n; i++) {
        buf_add_text(out, "<th class=\"long\">");
        html_text(out, span_of(a->arms.at[i].name));
        buf_add_text(out, "</th>");
    }
    buf_add_text(out, "</tr>\n<tr>");
    for (const wording_run *r = runs; r < runs + a->arms.n; r++) {
        buf_add_text(out, "<td>");
        for (size_t i = 0; i < MIN(r->n, MOST_WORDINGS); i++)
            add_wording(out, &r->at[i]);
        if (r->n > MOST_WORDINGS)
            html_paragraph(out, "The CSV has %zu more.", r->n - MOST_WORDINGS);
        buf_add_text(out, "</td>");
    }
    buf_add_text(out, "</tr></table>\n");
}

static void add_answers(buf *out, const ab_analysis *a)
{
    wording_run runs[AB_MAX_ARMS] = {0};
    size_t n = a->design->prompts.n, differing = 0;
    html_heading(out, "Answers side by side");
    for (size_t i = 0; i < n; i++) {
        bool differs = advance(a, runs, i);
        differing += differs;
        if (n == 1 || (differs && differing <= MOST_PROMPTS))
            add_prompt(out, a, &a->design->prompts.at[i], runs);
    }
    if (n > 1)
        html_paragraph(out, "%zu of %zu prompts got more than one text.%s", differing, n,
                       differing > MOST_PROMPTS ? " The CSV has those not shown." : "");
}

/* ---- Tables ---- */

static void add_table(buf *out, table *t)
{
    buf_add_text(out, "<div style=\"overflow-x:auto\">");
    html_table(out, t);
    buf_add_text(out, "</div>\n");
    table_clear(t);
}

static void add_setup(buf *out, const ab_results *results)
{
    static const column columns[] = {{"", false}, {"", false}, {0}};
    table t = {.columns = columns};
    const char *key;
    json_t *value;
    json_object_foreach (results->header, key, value) {
        if (json_is_null(value))
            continue;
        buf written = {0};
        jw_value(&written, NULL, value);
        table_add(&t, key);
        table_add(&t, json_is_string(value) ? json_string_value(value) : written.at);
        buf_free(&written);
    }
    buf_add_text(out, "<details><summary>Setup and versions</summary>\n");
    add_table(out, &t);
    buf_add_text(out, "</details>\n");
}

static void add_arm(buf *out, const ab_analysis *a, const ab_arm_analysis *arm)
{
    html_heading(out, arm->name);
    ab_view last = ab_compares_policies(a) ? VIEW_POLICY : VIEW_SPEED;
    for (ab_view view = VIEW_DIVERGENCE; view <= last; view++) {
        ab_table t;
        ab_tier_table(&t, arm, view);
        add_table(out, &t.cells);
    }
    add_setup(out, &arm->arm->results);
}

void ab_write_page(buf *out, const ab_analysis *a)
{
    html_begin(out, "Answers under load");
    add_banner(out, a);
    add_findings(out, a);
    html_heading(out, "Divergence and latency against load");
    ab_write_chart(out, a);
    ab_table correlations;
    ab_correlation_table(&correlations, a);
    add_table(out, &correlations.cells);
    add_answers(out, a);
    for (size_t i = 0; i < a->arms.n; i++)
        add_arm(out, a, &a->arms.at[i]);
    html_heading(out, "How to read this");
    html_paragraph(out,
                   "Load is the number of requests in flight, and batch the mean number of "
                   "sequences in the engine's steps while an answer ran. A fingerprint is a digest "
                   "of the logits behind an answer, or of another server's logprobs; the bits are "
                   "off where it is not the unloaded answer's. Off modal is the share of a tier "
                   "that is not its commonest text. First diff is the earliest token, from 0, that "
                   "left the unloaded answer, and margin the best logit's lead over the next "
                   "there. Cosine is the semantic similarity to the unloaded answer. A dash is a "
                   "figure that is unknown or undefined.");
    html_end(out);
}
