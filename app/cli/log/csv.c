#include "app/cli/log/csv.h"

#include "app/cli/command.h"
#include "app/report/exchange.h"
#include "app/report/table.h"
#include "base/json_pointer.h"
#include "base/json_write.h"

enum { CSV_MAX_KEYS = 100 };

static const char *const own_titles[] = {
    "id",   "time",       "status", "policy",         "model_digest",
    "mode", "arithmetic", "caller", "prompt_version", "erased"};

/* The columns are those above, one for each key, `references`, and then the further ones. */
typedef struct {
    str_list keys;
    bool has_events;
    VEC(const char *) parts; /* of an answer: a JSON Pointer, or NULL for all of it */
    VEC(column) columns;
} layout;

static const char *title_of_part(const char *pointer)
{
    return pointer ? pointer : "answer";
}

static bool is_taken(const layout *l, const char *key)
{
    bool taken =
        strcmp(key, "references") == 0 || (l->has_events && strcmp(key, "event_type") == 0);
    for (size_t i = 0; i < COUNT_OF(own_titles); i++)
        taken |= strcmp(key, own_titles[i]) == 0;
    for (size_t i = 0; i < l->parts.n; i++)
        taken |= strcmp(key, title_of_part(l->parts.at[i])) == 0;
    return taken;
}

/* A first pass finds the keys of references, so that each gets a column to join on. */
static status find_keys(selection *s, layout *l, diag *err)
{
    for (const audit_listing *r; (r = selection_next(s, err));) {
        const char *key;
        json_t *value;
        l->has_events |= r->is_event;
        json_object_foreach ((json_t *)r->references, key, value)
            if (!is_taken(l, key) && l->keys.n < CSV_MAX_KEYS)
                str_list_intern(&l->keys, str_copy(key));
    }
    return err->code;
}

static void lay_out(layout *l)
{
    for (size_t i = 0; i < COUNT_OF(own_titles); i++)
        vec_push(&l->columns, (column){.title = own_titles[i]});
    for (size_t i = 0; i < l->keys.n; i++)
        if (!is_taken(l, l->keys.at[i]))
            vec_push(&l->columns, (column){.title = l->keys.at[i]});
    vec_push(&l->columns, (column){.title = "references"});
    if (l->has_events)
        vec_push(&l->columns, (column){.title = "event_type"});
    for (size_t i = 0; i < l->parts.n; i++)
        vec_push(&l->columns, (column){.title = title_of_part(l->parts.at[i])});
    vec_push(&l->columns, (column){0});
}

/* A cell cannot hold a NUL, which would end it. */
static void add_value(table *row, const json_t *value)
{
    buf text = {0}, cell = {0};
    if (value)
        json_add_plain(&text, value);
    for (size_t at = 0; at < text.n; at += strlen(text.at + at) + 1)
        buf_printf(&cell, "%s%s", text.at + at,
                   at + strlen(text.at + at) < text.n ? "\\u0000" : "");
    table_add(row, cell.at);
    buf_free(&text);
    buf_free(&cell);
}

static json_t *part_of_answer(const utterance *answer, const char *pointer)
{
    if (pointer)
        return answer_field(answer, pointer);
    buf text = {0};
    answer_text(answer, &text);
    json_t *whole = json_string_lossy(buf_span(&text));
    buf_free(&text);
    return whole;
}

/* Of several answers, a list of that part of each. */
static json_t *part_of_answers(const utterance_list *answers, const char *pointer)
{
    if (answers->n == 1)
        return part_of_answer(answers->at, pointer);
    json_t *list = json_array();
    vec_foreach (const utterance, answer, answers) {
        json_t *part = part_of_answer(answer, pointer);
        json_array_append_new(list, part ? part : json_null());
    }
    return list;
}

/* What has no answers has an event's data in their place, or else its whole output. */
static status add_parts(table *row, layout *l, const audit_receipt *r, diag *err)
{
    span text = r->obstacle == RECEIPT_ERASED ? span_of("") : r->is_event ? r->request : r->output;
    utterance_list answers = {0};
    json_t *parsed = NULL;
    status s = r->is_event ? OK : answers_read(text, &answers, err);
    if (s == OK && !answers.n && text.n)
        s = json_parse(text, JSON_AS_SENT, &parsed, err);
    const json_t *data = r->is_event ? json_member(parsed, "data") : parsed;
    for (size_t i = 0; s == OK && i < l->parts.n; i++) {
        const char *pointer = l->parts.at[i];
        json_t *part =
            answers.n ? part_of_answers(&answers, pointer)
                      : json_incref((json_t *)json_pointed(data, span_of(pointer ? pointer : "")));
        /* So that -5 stays a number. */
        l->columns.at[row->cells.n].numeric = part && json_is_any_number(part);
        add_value(row, part);
        json_decref(part);
    }
    json_decref(parsed);
    utterances_free(&answers);
    return s == OK ? OK : diag_prefix(err, "%s", r->id);
}

static status add_row(table *row, layout *l, selection *s, const audit_listing *r, diag *err)
{
    const char *cells[COUNT_OF(own_titles)] = {
        r->id,   r->time,       r->status, r->policy,         r->model_digest,
        r->mode, r->arithmetic, r->caller, r->prompt_version, r->erased ? "true" : "false"};
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        table_add(row, cells[i]);
    for (size_t i = 0; i < l->keys.n; i++)
        if (!is_taken(l, l->keys.at[i]))
            add_value(row, json_member(r->references, l->keys.at[i]));
    add_value(row, r->references);
    if (l->has_events)
        table_add(row, r->event_type);
    if (!l->parts.n)
        return OK;
    audit_receipt *receipt;
    TRY(audit_load(s->reader, r->place, &receipt, err));
    status added = add_parts(row, l, receipt, err);
    audit_receipt_free(receipt);
    return added;
}

static status print_rows(selection *s, layout *l, diag *err)
{
    table row = {.columns = l->columns.at};
    buf out = {0};
    table_write_csv(&row, true, &out);
    print_and_clear(&out);
    for (const audit_listing *r; (r = selection_next(s, err));) {
        status added = add_row(&row, l, s, r, err);
        if (added == OK)
            table_write_csv(&row, false, &out);
        table_clear(&row);
        print_and_clear(&out);
        TRY(added);
    }
    return err->code;
}

status print_csv(const args *a, selection *s, diag *err)
{
    layout l = {0};
    if (args_has(a, "answer"))
        vec_push(&l.parts, NULL);
    for (size_t i = 0; args_nth(a, "field", i); i++)
        vec_push(&l.parts, args_nth(a, "field", i));
    status ended = find_keys(s, &l, err);
    if (ended == OK) {
        lay_out(&l);
        ended = print_rows(s, &l, err);
    }
    str_list_free(&l.keys);
    vec_free(&l.parts);
    vec_free(&l.columns);
    return ended;
}
