#include "app/eval/whatif/page.h"

#include "app/eval/whatif/row.h"
#include "app/eval/whatif/tally.h"
#include "app/eval/whatif/value.h"
#include "app/eval/whatif/wording.h"
#include "app/report/html.h"
#include "base/utf8.h"

enum {
    BARS_SHOWN = 20,
    GROUPS_SHOWN = 50,
    TRANSITIONS_OF_A_GROUP = 3,
    /* Bytes that are shown: */
    QUESTION_SHOWN = 800,
    REFERENCES_SHOWN = 400,
    SAME_SHOWN = 600,       /* of what two answers share, at either end */
    DIFFERENT_SHOWN = 2400, /* of the part between */
};

static const char style[] =
    ".bars{table-layout:fixed}.bars td{vertical-align:middle;overflow-wrap:anywhere}"
    ".bars svg{display:block;width:100%;height:1.1em}.bars small{display:block;color:#59636d}"
    ".case{break-inside:avoid;border-top:2px solid #8a949e;margin-top:1.1rem;padding-top:.4rem}"
    ".case h3{font-size:1em;margin:0;overflow-wrap:anywhere}.case p{margin:.2rem 0}"
    "h2+p{break-after:avoid}.facts{color:#59636d;font-size:.85em}"
    ".sides{display:grid;grid-template-columns:repeat(2,minmax(0,1fr));gap:.1rem .6rem}"
    ".sides b{font-size:.85em}.sides pre{margin:0;white-space:break-spaces;unicode-bidi:plaintext}"
    ".sides mark{color:inherit;background:#ffe3a3;text-decoration:underline dotted}"
    "@media print{.case{font-size:9pt;margin-top:.6rem}.sides pre{padding:.3rem .5rem}}";

static const column refused_columns[] = {
    {.title = "References"}, {.title = "Receipt"}, {.title = "Why"}, {0}};

/* Each side is isolated, or right-to-left values would change places around the arrow. */
static void add_transition(buf *out, const json_t *from, const json_t *to)
{
    for (int side = 0; side < 2; side++) {
        buf text = {0};
        value_show(&text, side ? to : from);
        buf_add_text(out, side ? " → <bdi>" : "<bdi>");
        html_text(out, buf_span(&text));
        buf_add_text(out, "</bdi>");
        buf_free(&text);
    }
}

/* ---- Cases ---- */

static bool splits_a_character(span text, size_t at)
{
    return at < text.n && ((unsigned char)text.at[at] & 0xc0) == 0x80;
}

static void add_start(buf *out, span text, size_t most)
{
    size_t n = text.n <= most ? text.n : utf8_valid_prefix(text.at, most);
    html_text(out, (span){text.at, n});
    buf_add_text(out, n < text.n ? " […]" : "");
}

static void add_end(buf *out, span text, size_t most)
{
    size_t from = text.n - MIN(text.n, most);
    while (splits_a_character(text, from))
        from++;
    buf_add_text(out, from ? "[…] " : "");
    html_text(out, (span){text.at + from, text.n - from});
}

static bool is_in_word(char c)
{
    return (unsigned char)c >= 0x80 || (c >= '0' && c <= '9') ||
           ((c | 32) >= 'a' && (c | 32) <= 'z');
}

/* Marks all but the whole words that it shares with `other` at its start and its end. */
static void add_side(buf *out, span text, span other)
{
    size_t common = MIN(text.n, other.n), head = 0, tail = 0;
    while (head < common && text.at[head] == other.at[head])
        head++;
    while (head && is_in_word(text.at[head - 1]) && !span_equal(text, other))
        head--;
    while (head + tail < common && text.at[text.n - tail - 1] == other.at[other.n - tail - 1])
        tail++;
    while (tail && is_in_word(text.at[text.n - tail]))
        tail--;
    buf_add_text(out, "<pre>\n"); /* a browser drops this line end, and keeps the text's own */
    add_end(out, (span){text.at, head}, SAME_SHOWN);
    buf_add_text(out, "<mark>");
    add_start(out, (span){text.at + head, text.n - head - tail}, DIFFERENT_SHOWN);
    buf_add_text(out, "</mark>");
    add_start(out, (span){text.at + text.n - tail, tail}, SAME_SHOWN);
    buf_add_text(out, "</pre>");
}

static void add_facts(buf *out, const json_t *row)
{
    static const char *const names[] = {"id", "time", "model", "policy"};
    const char *new_policy = json_member_text(row, "new_policy");
    buf facts = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        buf_printf(&facts, "%s%s", i ? " · " : "", json_span(json_member(row, names[i])).at);
    if (new_policy && !json_member_is(row, "policy", new_policy))
        buf_printf(&facts, " → %s", new_policy);
    if (json_member(row, "margin") || json_member(row, "first_diff"))
        buf_add_text(&facts, " · ");
    row_add_margin(&facts, row);
    for (const term *t = caveat_terms; t < caveat_terms + CAVEATS; t++)
        if (json_lists(json_member(row, "caveats"), t->name))
            buf_printf(&facts, " · Caution: %s", t->meaning);
    buf_add_text(out, "<p class=\"facts\">");
    html_text(out, buf_span(&facts));
    buf_add_text(out, "</p>\n");
    buf_free(&facts);
}

static void add_case(buf *out, const json_t *row)
{
    const json_t *texts = json_member(row, "texts");
    span before = json_span(json_member(texts, "before"));
    span after = json_span(json_member(texts, "after"));
    span question = json_span(json_member(texts, "question"));
    buf text = {0};
    row_add_references(&text, row);
    buf_add_text(out, "<section class=\"case\">\n<h3>");
    add_start(out, text.n ? buf_span(&text) : json_span(json_member(row, "id")), REFERENCES_SHOWN);
    buf_add_text(out, "</h3>\n");
    add_facts(out, row);
    if (question.n) {
        buf_add_text(out, "<p><b>Asked:</b> <bdi>");
        add_start(out, question, QUESTION_SHOWN);
        buf_add_text(out, "</bdi></p>\n");
    }
    /* Where fields were chosen, they are not the whole answers. */
    buf_truncate(&text, 0);
    value_show(&text, json_member(row, "before"));
    if (!span_equal(buf_span(&text), before) && before.n) {
        json_t *pair = transition_of(row);
        buf_add_text(out, "<p><b>Change:</b> ");
        add_transition(out, json_array_get(pair, 0), json_array_get(pair, 1));
        buf_add_text(out, "</p>\n");
        json_decref(pair);
    }
    buf_add_text(out, "<div class=\"sides\"><b>Was</b><b>Would be</b>");
    add_side(out, before, after);
    add_side(out, after, before);
    buf_add_text(out, "</div>\n</section>\n");
    buf_free(&text);
}

void whatif_page_add(whatif_page *p, const json_t *row)
{
    if (json_is_true(json_member(row, "changed")) && p->n_cases < WHATIF_MAX_PAGE_CASES) {
        p->n_cases++;
        add_case(&p->cases, row);
    }
    p->refused.columns = refused_columns;
    if (json_member_is(row, "skipped", skip_terms[SKIP_REFUSED].name) &&
        table_rows(&p->refused) < WHATIF_MAX_PAGE_CASES) {
        buf references = {0};
        row_add_references(&references, row);
        buf_truncate(&references, utf8_valid_prefix(buf_span(&references).at,
                                                    MIN(references.n, REFERENCES_SHOWN)));
        add_text_cell(&p->refused, &references);
        table_add(&p->refused, json_member_text(row, "id"));
        table_add(&p->refused, json_member_text(row, "reason"));
    }
}

/* ---- Charts ---- */

/* A bar of `changed` and then `unchanged` steps, in a chart that is `full` steps wide. */
typedef struct {
    buf label; /* markup */
    size_t changed, unchanged, full;
    bool is_share;
} bar;

/* Empties its label. */
static void add_bar(buf *out, bar *b)
{
    double unit = 100.0 / (double)MAX(b->full, 1);
    buf_printf(out, "<tr><td>%s</td><td class=\"number\">%zu", buf_span(&b->label).at,
               b->changed || b->is_share ? b->changed : b->unchanged);
    if (b->is_share)
        buf_printf(out, " of %zu", b->changed + b->unchanged);
    buf_printf(out,
               "</td><td><svg viewBox=\"0 0 100 1\" preserveAspectRatio=\"none\" "
               "aria-hidden=\"true\"><rect width=\"%.2f\" height=\"1\" fill=\"#c9d1d9\"/>"
               "<rect width=\"%.2f\" height=\"1\" fill=\"#d55e00\"/></svg></td></tr>\n",
               unit * (double)(b->changed + b->unchanged), unit * (double)b->changed);
    buf_free(&b->label);
}

static void begin_chart(buf *out, const char *labels, const char *numbers)
{
    buf_add_text(out, "<table class=\"bars\"><thead><tr><th style=\"width:48%\">");
    html_text(out, span_of(labels));
    buf_printf(out,
               "</th><th class=\"number\" style=\"width:14%%\">%s</th><th></th></tr></thead>\n",
               numbers);
}

static void add_transitions(buf *out, const json_t *summary)
{
    const json_t *transitions = json_member(summary, "transitions");
    size_t shown = MIN(json_array_size(transitions), BARS_SHOWN);
    size_t left = count_in(summary, "changed"), unchanged = count_in(summary, "unchanged");
    for (size_t i = 0; i < shown; i++)
        left -= count_in(json_array_get(transitions, i), "count");
    size_t full = MAX(MAX(left, unchanged), count_in(json_array_get(transitions, 0), "count"));
    html_heading(out, "What would change");
    begin_chart(out, "Was → would be", "Steps");
    for (size_t i = 0; i < shown; i++) {
        const json_t *each = json_array_get(transitions, i);
        bar b = {.changed = count_in(each, "count"), .full = full};
        add_transition(&b.label, json_member(each, "from"), json_member(each, "to"));
        add_bar(out, &b);
    }
    if (left) {
        bar others = {.changed = left, .full = full};
        buf_add_text(&others.label, "Other changes");
        add_bar(out, &others);
    }
    bar same = {.unchanged = unchanged, .full = full};
    buf_add_text(&same.label, "No change");
    add_bar(out, &same);
    buf_add_text(out, "</table>\n");
}

static void add_group_label(buf *out, const json_t *group)
{
    const json_t *transitions = json_member(group, "transitions");
    size_t left = count_in(group, "changed");
    buf value = {0};
    value_show(&value, json_member(group, "value"));
    html_text(out, buf_span(&value));
    buf_free(&value);
    for (size_t i = 0; i < MIN(json_array_size(transitions), TRANSITIONS_OF_A_GROUP); i++) {
        const json_t *each = json_array_get(transitions, i);
        buf_printf(out, "<small>%zu × ", count_in(each, "count"));
        add_transition(out, json_member(each, "from"), json_member(each, "to"));
        buf_add_text(out, "</small>");
        left -= count_in(each, "count");
    }
    if (left)
        buf_printf(out, "<small>%zu with other changes</small>", left);
    if (count_in(group, "skipped"))
        buf_printf(out, "<small>%zu skipped</small>", count_in(group, "skipped"));
}

static void add_breakdown(buf *out, const json_t *breakdown)
{
    const char *key = json_span(json_member(breakdown, "key")).at;
    json_t *groups = groups_of(breakdown);
    size_t shown = MIN(json_array_size(groups), GROUPS_SHOWN), full = 0;
    for (size_t i = 0; i < shown; i++) {
        const json_t *group = json_array_get(groups, i);
        full = MAX(full, count_in(group, "changed") + count_in(group, "unchanged"));
    }
    char *title = str_format("By %s", key);
    html_heading(out, title);
    free(title);
    begin_chart(out, key, "Changed");
    for (size_t i = 0; i < shown; i++) {
        const json_t *group = json_array_get(groups, i);
        bar b = {.changed = count_in(group, "changed"),
                 .unchanged = count_in(group, "unchanged"),
                 .full = full,
                 .is_share = true};
        add_group_label(&b.label, group);
        add_bar(out, &b);
    }
    buf_add_text(out, "</table>\n");
    if (json_array_size(groups) > shown)
        html_paragraph(out, "These are the %zu with the most changes, of %zu.", shown,
                       json_array_size(groups));
    json_decref(groups);
}

/* ---- The page ---- */

static void add_banner(buf *out, const json_t *summary)
{
    const json_t *notes = json_member(summary, "notes"), *as = json_member(summary, "skipped_as");
    buf headline = {0}, detail = {0};
    word_headline(&headline, summary);
    for (size_t i = 0; i < json_array_size(notes); i++)
        buf_printf(&detail, "%s%s", i ? " " : "", json_span(json_array_get(notes, i)).at);
    bool is_tampered =
        count_in(as, skip_terms[SKIP_UNVERIFIED].name) || json_member_is(summary, "log", "fail");
    bool is_same = count_in(summary, "unchanged") && !count_in(summary, "changed") &&
                   !count_in(as, skip_terms[SKIP_REFUSED].name) &&
                   !count_in(as, skip_terms[SKIP_UNCHECKED].name);
    html_banner(out,
                is_tampered ? TONE_BAD
                : is_same   ? TONE_GOOD
                            : TONE_UNSURE,
                headline.at, buf_span(&detail).at);
    buf_free(&headline);
    buf_free(&detail);
}

static void say_if_cut(buf *out, size_t shown, size_t all)
{
    if (shown < all)
        html_paragraph(out, "These are the first %zu of %zu. The CSV and the JSON have them all.",
                       shown, all);
}

void whatif_page_write(const whatif_page *p, const json_t *summary, buf *out)
{
    table setting = word_setting(summary), skipped = word_skipped(summary);
    const json_t *by = json_member(summary, "by");
    html_begin_styled(out, "What would change?", style);
    add_banner(out, summary);
    html_table(out, &setting);
    if (count_in(summary, "changed") || count_in(summary, "unchanged"))
        add_transitions(out, summary);
    for (size_t i = 0; i < json_array_size(by); i++)
        add_breakdown(out, json_array_get(by, i));
    if (skipped.cells.n) {
        html_heading(out, "Steps that were not compared");
        html_table(out, &skipped);
    }
    if (p->refused.cells.n) {
        html_heading(out, "Requests that would be refused");
        say_if_cut(out, table_rows(&p->refused),
                   count_in(json_member(summary, "skipped_as"), skip_terms[SKIP_REFUSED].name));
        html_table(out, &p->refused);
    }
    if (p->n_cases) {
        html_heading(out, "The changed cases");
        html_paragraph(out, "The margin is how far the model's first choice led its second, at the "
                            "first place where the answers differ. Near 0, it was a close call.");
        say_if_cut(out, p->n_cases, count_in(summary, "changed"));
        buf_add_span(out, buf_span(&p->cases));
    }
    html_end(out);
    table_clear(&setting);
    table_clear(&skipped);
}

void whatif_page_free(whatif_page *p)
{
    buf_free(&p->cases);
    table_clear(&p->refused);
}
