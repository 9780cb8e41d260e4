#include "app/report/anchoring.h"

#include <inttypes.h>

#include "app/report/html.h"

enum { TERMINAL_ROWS = 20, PAGE_ROWS = 100 };

const char *anchoring_reservation(const audit_report *v)
{
    const char *found = NULL;
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        if (v->coverage[who].late)
            return "anchored late";
        if (v->coverage[who].uncovered)
            found = "not all is anchored";
    }
    return found;
}

static str_list sentences_of(const audit_report *v)
{
    str_list list = {0};
    for (outsider who = 0; who < N_OUTSIDERS; who++) {
        const coverage *c = &v->coverage[who];
        if (!c->is_asked)
            continue;
        buf text = {0};
        buf_printf(&text, "A %s covers %" PRIu64 " of %" PRIu64 " receipts and events",
                   outsider_proofs[who], c->covered, c->covered + c->uncovered);
        if (c->covered)
            buf_printf(&text, ", each within about %s of its stated time",
                       duration_text(c->longest_delay_ms).text);
        if (c->uncovered)
            buf_printf(&text, ". Not yet covered: %" PRIu64, c->uncovered);
        vec_push(&list, buf_release(&text));
    }
    for (size_t i = 0; i < v->anchor_notes.n; i++)
        vec_push(&list, str_copy(v->anchor_notes.at[i]));
    return list;
}

/* `columns` has room for every title, and is zeros. */
static table times_table(const audit_report *v, size_t rows, column *columns)
{
    static const char *const titles[N_OUTSIDERS] = {"Existed by (timestamp)",
                                                    "Existed by (witnesses)"};
    table t = {.columns = columns};
    (columns++)->title = "Id";
    (columns++)->title = "Stated time";
    for (outsider who = 0; who < N_OUTSIDERS; who++)
        if (v->coverage[who].is_asked)
            (columns++)->title = titles[who];
    for (size_t i = 0; i < rows; i++) {
        const dated_step *step = &v->dated.at[i];
        table_add(&t, step->id);
        table_add(&t, step->time.text);
        for (outsider who = 0; who < N_OUTSIDERS; who++)
            if (v->coverage[who].is_asked)
                table_add(&t, step->by_ms[who] == NEVER_MS ? "not yet covered"
                                                           : time_format(step->by_ms[who]).text);
    }
    return t;
}

#define THE_REST                                                                                   \
    "These are the first %zu. `verbatim log show --json`, with the same files, dates any."

void anchoring_write_text(const audit_report *v, buf *out)
{
    size_t rows = MIN(audit_report_dated(v), TERMINAL_ROWS);
    if (rows) {
        column columns[N_OUTSIDERS + 3] = {0};
        table t = times_table(v, rows, columns);
        table_write_text(&t, out);
        table_clear(&t);
        if (rows < v->receipts + v->events)
            buf_printf(out, THE_REST "\n", rows);
        buf_add_char(out, '\n');
    }
    str_list sentences = sentences_of(v);
    for (size_t i = 0; i < sentences.n; i++) {
        terminal_text(out, span_of(sentences.at[i]), false);
        buf_add_text(out, ".\n");
    }
    str_list_free(&sentences);
}

void anchoring_write_page(const audit_report *v, buf *out)
{
    str_list sentences = sentences_of(v);
    if (sentences.n)
        html_heading(out, "Anchors");
    for (size_t i = 0; i < sentences.n; i++)
        html_paragraph(out, "%s.", sentences.at[i]);
    str_list_free(&sentences);
}

void anchoring_write_list(const audit_report *v, buf *out)
{
    size_t rows = MIN(audit_report_dated(v), PAGE_ROWS);
    if (!rows)
        return;
    column columns[N_OUTSIDERS + 3] = {0};
    table t = times_table(v, rows, columns);
    html_heading(out, "By when each existed");
    html_paragraph(out, "The stated time is the operator's. The others are signed by outsiders.");
    if (rows < v->receipts + v->events)
        html_paragraph(out, THE_REST, rows);
    html_table(out, &t);
    table_clear(&t);
}
