#include "app/report/case/page.h"
#include "base/number.h"

#include <inttypes.h>

static const char own_css[] =
    "h1{overflow-wrap:anywhere}section>*+h2{margin-top:1.6rem}"
    ".steps{table-layout:fixed;font-size:.86em}.steps td{overflow:clip;overflow-wrap:anywhere}"
    ".steps th:nth-child(1){width:2.4em}.steps th:nth-child(2){width:6.6em}"
    ".steps th:nth-child(3){width:8em}.steps th:nth-child(6){width:9em}"
    ".steps b{display:block;color:#755300}"
    ".steps q{font-family:Georgia,serif;display:block;unicode-bidi:plaintext}"
    "@page{margin:16mm 15mm;@bottom-right{content:'Page ' counter(page) ' of ' counter(pages);"
    "font:8pt system-ui,sans-serif}}";

void case_page_free(case_page *p)
{
    table_clear(&p->notes);
    vec_foreach (step_gist, g, &p->steps)
        step_gist_free(g);
    vec_free(&p->steps);
}

static void add_count(buf *out, size_t count, const char *one, const char *several)
{
    if (count)
        buf_printf(out, " %zu %s.", count, count == 1 ? one : several);
}

static void add_detail(buf *out, const case_page *p, const story *s)
{
    size_t events = 0, erased = 0, n = p->steps.n;
    vec_foreach (const step_gist, g, &p->steps) {
        events += g->is_event;
        erased += g->is_erased;
    }
    buf_printf(out, "Signatures and contents hold for %zu of %zu step%s.",
               n - p->failed - p->unchecked, n, plural(n));
    add_count(out, p->failed, "does not verify, and is not shown",
              "do not verify, and are not shown");
    add_count(out, p->unchecked, "could not be verified, and is not shown",
              "could not be verified, and are not shown");
    add_count(out, events, "is an event, the caller's own statement",
              "are events, the caller's own statements");
    add_count(out, erased, "was erased", "were erased");
    add_count(out, p->matched, "was run again, and matched bit for bit",
              "were run again, and matched bit for bit");
    add_count(out, p->mismatched, "did not match on replay", "did not match on replay");
    if (s->dater) {
        add_count(out, dater_uncovered(s->dater), "is not yet covered by an anchor",
                  "are not yet covered by an anchor");
        add_count(out, dater_late(s->dater), "was anchored long after its stated time",
                  "were anchored long after their stated times");
    }
    if (!p->was_replayed)
        buf_add_text(out, " Nothing was replayed.");
    if (!s->has_trust_file)
        buf_add_text(out, " No trust file was given, so the store was checked only against its own "
                          "keys: whoever could replace the store could have signed all of this.");
}

static void add_banner(buf *out, const case_page *p, const story *s)
{
    buf detail = {0};
    add_detail(&detail, p, s);
    status replay = p->replay_ending.code;
    if (p->failed)
        html_banner(out, TONE_BAD, "Some records do not verify", detail.at);
    else if (p->mismatched)
        html_banner(out, TONE_BAD, "Some steps did not replay as they were recorded", detail.at);
    else if (replay == ERR_CHECK_FAILED || s->trouble.code == ERR_CHECK_FAILED)
        html_banner(out, TONE_BAD, "A check failed", detail.at);
    else if (p->unchecked || replay != OK)
        html_banner(out, TONE_UNSURE, "Not everything could be checked", detail.at);
    else if (!s->has_trust_file)
        html_banner(out, TONE_UNSURE, "Intact, but only under the store's own keys", detail.at);
    else if (s->dater && (dater_uncovered(s->dater) || dater_late(s->dater)))
        html_banner(out, TONE_UNSURE, "Every step verified, but not all were anchored in time",
                    detail.at);
    else if (p->matched)
        html_banner(out, TONE_GOOD, "Every step verified, and every replay matched", detail.at);
    else
        html_banner(out, TONE_GOOD, "Every step verified", detail.at);
    if (replay != OK)
        html_paragraph(out, "The replay found: %s.", p->replay_ending.message);
    if (s->trouble.code != OK)
        html_paragraph(out, "Not every exact prompt could be shown.");
    if (p->unsearched)
        html_paragraph(out,
                       "%" PRIu64
                       " erased record%s in the time that was searched. An erased record "
                       "has no references left, so it is not shown here even if it was a step of "
                       "this case.",
                       p->unsearched, p->unsearched == 1 ? " lies" : "s lie");
    buf_free(&detail);
}

/* What a reader of many steps should not have to search for. */
static void add_attention(buf *out, const case_page *p)
{
    enum { NAMED = 30 };
    size_t count = 0;
    for (size_t i = 0; i < p->steps.n; i++) {
        const step_gist *g = &p->steps.at[i];
        if ((!g->notice && g->tone != TONE_BAD) || ++count > NAMED)
            continue;
        buf_printf(out, "%s<a href=\"#step-%zu\">step %zu</a> (%s)",
                   count == 1 ? "<p>Look at " : ", ", i + 1, i + 1,
                   g->tone == TONE_BAD ? g->verdict : g->notice);
    }
    if (count > NAMED)
        buf_printf(out, ", and %zu more in the table below", count - NAMED);
    buf_add_text(out, count ? ".</p>\n" : "");
}

static void add_quoted_cell(buf *out, const buf *text)
{
    buf shown = {0};
    visible_text(&shown, buf_span(text), false);
    buf_add_text(out, shown.n ? "<td><q>" : "<td>");
    html_text(out, buf_span(&shown));
    buf_add_text(out, shown.n ? "</q></td>" : "</td>");
    buf_free(&shown);
}

static void add_overview(buf *out, const case_page *p)
{
    html_heading(out, "The steps in brief");
    buf_add_text(out, "<table class=\"steps\">\n<thead><tr><th>Step</th><th>Time (UTC)</th>"
                      "<th>Kind</th><th>Given</th><th>Result</th><th>Check</th></tr></thead>\n");
    for (size_t i = 0; i < p->steps.n; i++) {
        const step_gist *g = &p->steps.at[i];
        buf_printf(out, "<tr><td><a href=\"#step-%zu\">%zu</a></td><td>", i + 1, i + 1);
        html_text(out, buf_span(&g->time));
        buf_printf(out, "</td><td>%s", g->title);
        if (g->notice)
            buf_printf(out, " <b>%s</b>", g->notice);
        buf_add_text(out, "</td>");
        add_quoted_cell(out, &g->asked);
        add_quoted_cell(out, &g->answered);
        buf_printf(out, "<td class=\"%s\">", tone_class(g->tone));
        html_text(out, span_of(g->verdict));
        buf_add_text(out, "</td></tr>\n");
    }
    buf_add_text(out, "</table>\n");
}

static void add_provenance(buf *out, const story *s)
{
    if (!json_object_size(s->models))
        return;
    sheet list = {.methods = &page_methods};
    const char *key;
    json_t *value;
    json_object_foreach (s->models, key, value)
        sheet_text(&list, BOX_ASKED, "Model", json_span(value), span_of(key));
    json_object_foreach (s->policies, key, value)
        sheet_value(&list, BOX_ASKED, "Policy", span_of(key), value);
    html_heading(out, "Models and policies");
    html_paragraph(out,
                   "A model is known by the digest of its files. A policy is the operator's set "
                   "of defaults and limits, under which a request ran.");
    buf_add_span(out, buf_span(&list.out));
    buf_free(&list.out);
}

static void add_meaning(buf *out, const case_page *p, const story *s)
{
    table t = {.columns = pair_columns};
    table_add_pair(&t, s->has_trust_file ? "Verified" : "Intact",
                   s->has_trust_file
                       ? "The step was signed with a key that the trust file lists, it is in that "
                         "key's log, and nothing in it has changed."
                       : "The step was signed with the key that its store names, it is in that "
                         "log, and nothing in it has changed. Only a trust file shows whose key "
                         "that is.");
    if (p->was_replayed)
        table_add_pair(&t, "Replay matched",
                       "The named model, given the same request again, gave the same answer, bit "
                       "for bit.");
    if (s->dater)
        table_add_pair(
            &t, "Existed by",
            "An outsider, a timestamp authority or a quorum of witnesses, signed the log "
            "with this step in it at that time. The step cannot have been written or "
            "changed since, even by the operator.");
    table_add_pair(
        &t, "Not shown by this",
        "That an answer is right, that an event is true, or that no step was left out of "
        "the selection. Times and callers are the operator's own statements.");
    table_add_pair(
        &t, "Shaded boxes",
        "They hold what someone sent or a model wrote, or a message that may quote it. A "
        "verdict is never inside one, whatever it says. A code such as \\u202e stands for "
        "an invisible character.");
    table_add_pair(&t, "The exact prompt",
                   s->prompts ? "It ends each step, with all that the model's template added."
                              : "A model's template may add to the messages, such as instructions "
                                "of its own. The flag --exact-prompt shows that too.");
    table_add_pair(&t, "This page",
                   "It is a report, and is not signed itself. The evidence is the store or bundle "
                   "that it was made from.");
    html_heading(out, "How to read this");
    html_table(out, &t);
    table_clear(&t);
}

void case_page_write(const case_page *p, const story *s, buf *out)
{
    char *css = str_format("%s%s", page_sheet_css, own_css);
    html_begin_styled(out, p->title, css);
    free(css);
    add_banner(out, p, s);
    if (p->steps.n > 1)
        add_attention(out, p);
    html_heading(out, "What was selected");
    html_table(out, &p->notes);
    if (p->steps.n > 1)
        add_overview(out, p);
    buf_add_span(out, buf_span(&s->sheet->out));
    buf_add_text(out, "<section>\n");
    add_provenance(out, s);
    add_meaning(out, p, s);
    buf_add_text(out, "</section>\n");
    html_end(out);
}
