#include "app/eval/whatif/print.h"

#include "app/eval/whatif/row.h"
#include "app/eval/whatif/tally.h"
#include "app/eval/whatif/value.h"
#include "app/eval/whatif/wording.h"
#include "base/json_write.h"

enum { TRANSITIONS_SHOWN = 20, GROUPS_SHOWN = 50, TRANSITIONS_OF_A_GROUP = 3 };

/* ---- Lines. They have no question, and no answer but one that is short enough to tally. ---- */

static void add_line(buf *out, buf *text)
{
    visible_text(out, span_trim(buf_span(text), " "), false);
    buf_add_char(out, '\n');
    buf_free(text);
}

static void add_case(buf *out, const json_t *row, const char *reason)
{
    const char *id = json_member_text(row, "id");
    buf line = {0};
    buf_printf(&line, "%s  ", id ? id : "(a damaged record)");
    row_add_references(&line, row);
    buf_add_text(&line, json_object_size(json_member(row, "references")) ? "  " : "");
    if (reason) {
        buf_printf(&line, "%s: %s", json_span(json_member(row, "skipped")).at, reason);
    } else {
        json_t *pair = transition_of(row);
        transition_show(&line, json_array_get(pair, 0), json_array_get(pair, 1));
        json_decref(pair);
        buf_add_text(&line, "  ");
        row_add_margin(&line, row);
    }
    const json_t *caveats = json_member(row, "caveats");
    for (size_t i = 0; i < json_array_size(caveats); i++)
        buf_printf(&line, "  [%s]", json_span(json_array_get(caveats, i)).at);
    add_line(out, &line);
}

static void add_table(buf *out, table *t)
{
    if (t->cells.n) {
        buf_add_text(out, t->columns == pair_columns ? "" : "\n"); /* their titles are empty */
        table_write_text(t, out);
    }
    table_clear(t);
}

static void add_transitions(buf *out, const json_t *summary)
{
    static const column columns[] = {{"Steps", .numeric = true}, {.title = "Was → would be"}, {0}};
    const json_t *transitions = json_member(summary, "transitions");
    table t = {.columns = columns};
    size_t left = count_in(summary, "changed");
    for (size_t i = 0; i < MIN(json_array_size(transitions), TRANSITIONS_SHOWN); i++) {
        const json_t *each = json_array_get(transitions, i);
        buf text = {0};
        transition_show(&text, json_member(each, "from"), json_member(each, "to"));
        table_printf(&t, "%zu", count_in(each, "count"));
        add_text_cell(&t, &text);
        left -= count_in(each, "count");
    }
    if (left) {
        table_printf(&t, "%zu", left);
        table_add(&t, "(others)");
    }
    add_table(out, &t);
}

static void add_commonest(buf *out, const json_t *group)
{
    const json_t *transitions = json_member(group, "transitions");
    size_t left = count_in(group, "changed"), i = 0;
    for (; i < MIN(TRANSITIONS_OF_A_GROUP, json_array_size(transitions)); i++) {
        const json_t *t = json_array_get(transitions, i);
        buf_add_text(out, i ? "; " : "");
        transition_show(out, json_member(t, "from"), json_member(t, "to"));
        buf_printf(out, ": %zu", count_in(t, "count"));
        left -= count_in(t, "count");
    }
    if (left)
        buf_printf(out, "%sothers: %zu", i ? "; " : "", left);
}

static void add_breakdown(buf *out, const json_t *breakdown)
{
    const column columns[] = {{.title = json_span(json_member(breakdown, "key")).at},
                              {"Changed", .numeric = true},
                              {"Unchanged", .numeric = true},
                              {"Skipped", .numeric = true},
                              {.title = "Was → would be"},
                              {0}};
    json_t *groups = groups_of(breakdown);
    table t = {.columns = columns};
    for (size_t i = 0; i < MIN(json_array_size(groups), GROUPS_SHOWN); i++) {
        const json_t *group = json_array_get(groups, i);
        buf text = {0};
        value_show(&text, json_member(group, "value"));
        add_text_cell(&t, &text);
        table_printf(&t, "%zu", count_in(group, "changed"));
        table_printf(&t, "%zu", count_in(group, "unchanged"));
        table_printf(&t, "%zu", count_in(group, "skipped"));
        add_commonest(&text, group);
        add_text_cell(&t, &text);
    }
    add_table(out, &t);
    if (json_array_size(groups) > GROUPS_SHOWN)
        buf_printf(out, "and %zu more, which --json lists\n",
                   json_array_size(groups) - GROUPS_SHOWN);
    json_decref(groups);
}

static void add_account(buf *out, const json_t *summary)
{
    word_headline(out, summary);
    buf_add_text(out, ".\n");
    add_transitions(out, summary);
    const json_t *by = json_member(summary, "by");
    for (size_t i = 0; i < json_array_size(by); i++)
        add_breakdown(out, json_array_get(by, i));
    table skipped = word_skipped(summary), setting = word_setting(summary);
    add_table(out, &skipped);
    add_table(out, &setting);
    const json_t *notes = json_member(summary, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++) {
        buf line = {0};
        buf_add_text(out, i ? "" : "\n");
        buf_add_span(&line, json_span(json_array_get(notes, i)));
        add_line(out, &line);
    }
}

/* ---- CSV ---- */

typedef VEC(column) column_list;

static const column csv_columns[] = {
    {.title = "id"},         {.title = "time"},           {.title = "kind"},
    {.title = "references"}, {.title = "changed"},        {.title = "before"},
    {.title = "after"},      {"margin", .numeric = true}, {.title = "skipped"},
    {.title = "reason"},     {.title = "caveats"},        {.title = "model"},
    {.title = "policy"},     {.title = "new_policy"},
};

static void add_csv_cell(table *t, column *c, const json_t *value)
{
    buf text = {0};
    if (value)
        json_add_plain(&text, value);
    c->numeric = json_is_number(value); /* or a negative one would pass for a formula */
    add_text_cell(t, &text);
}

/* With no row, only the titles. */
static void add_csv(buf *out, const whatif_printer *p, const json_t *row)
{
    column_list columns = {0};
    vec_append(&columns, csv_columns, COUNT_OF(csv_columns));
    vec_foreach (char *const, key, p->keys)
        vec_push(&columns, (column){.title = *key});
    vec_push(&columns, (column){0});
    table t = {.columns = columns.at};
    for (size_t i = 0; row && columns.at[i].title; i++) {
        const char *name = columns.at[i].title;
        const json_t *value = json_member(row, name);
        buf text = {0};
        if (i >= COUNT_OF(csv_columns)) {
            add_csv_cell(&t, &columns.at[i], row_reference(row, name));
        } else if (strcmp(name, "references") == 0) {
            row_add_references(&text, row);
            add_text_cell(&t, &text);
        } else if (strcmp(name, "caveats") == 0) {
            for (size_t k = 0; k < json_array_size(value); k++)
                buf_printf(&text, "%s%s", k ? " " : "", json_span(json_array_get(value, k)).at);
            add_text_cell(&t, &text);
        } else {
            add_csv_cell(&t, &columns.at[i], value);
        }
    }
    table_write_csv(&t, p->rows == 0, out);
    table_clear(&t);
    vec_free(&columns);
}

/* ---- JSON ---- */

static void add_json_row(buf *out, const whatif_printer *p, const json_t *row)
{
    json_t *kept = json_copy((json_t *)row);
    if (!p->keeps_texts)
        json_object_del(kept, "texts");
    buf_add_text(out, p->rows ? ",\n" : "{\"results\":[\n");
    jw_value(out, NULL, kept);
    json_decref(kept);
}

static void add_json_end(buf *out, const whatif_printer *p, const json_t *summary)
{
    const char *key;
    json_t *value;
    buf_add_text(out, p->rows ? "\n]" : "{\"results\":[]");
    json_object_foreach ((json_t *)summary, key, value)
        jw_value(out, key, value);
    buf_add_text(out, "}\n");
}

void whatif_print_row(whatif_printer *p, const json_t *row, buf *out)
{
    bool has_own_reason = json_member_is(row, "skipped", skip_terms[SKIP_REFUSED].name) ||
                          json_member_is(row, "skipped", skip_terms[SKIP_UNVERIFIED].name);
    if (p->form == PRINT_JSON) {
        add_json_row(out, p, row);
    } else if (p->form == PRINT_CSV) {
        add_csv(out, p, row);
    } else if (has_own_reason || json_is_true(json_member(row, "changed"))) {
        add_case(out, row, has_own_reason ? json_span(json_member(row, "reason")).at : NULL);
        p->has_lines = true;
    }
    p->rows++;
}

void whatif_print_summary(const whatif_printer *p, const json_t *summary, buf *out)
{
    if (p->form == PRINT_JSON) {
        add_json_end(out, p, summary);
    } else if (p->form == PRINT_CSV) {
        add_csv(out, p, NULL);
    } else {
        buf_add_text(out, p->has_lines ? "\n" : "");
        add_account(out, summary);
    }
}
