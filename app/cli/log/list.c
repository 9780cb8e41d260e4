#include "app/cli/log/shared.h"

#include <stdio.h>

#include "app/cli/log/columns.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* A list goes out in parts, so that its length costs no memory. */
enum { ROWS_PER_PART = 10000, CSV_MAX_KEYS = 100 };

static const char *text_or_null(const char *text)
{
    return *text ? text : NULL;
}

static void write_json(buf *out, const audit_listing *r)
{
    jw_object(out, NULL);
    jw_text(out, "id", r->id);
    jw_text(out, "time", r->time);
    jw_text(out, "status", r->status);
    jw_text(out, "policy", r->policy);
    jw_text(out, "model_digest", r->model_digest);
    jw_text(out, "mode", r->mode);
    jw_text(out, "arithmetic", r->arithmetic);
    jw_text(out, "caller", text_or_null(r->caller));
    jw_text(out, "prompt_version", text_or_null(r->prompt_version));
    jw_bool(out, "erased", r->erased);
    jw_value(out, "references", r->references);
    jw_value(out, "origin", json_member(r->predicate, "origin"));
    jw_value(out, "index", json_member(r->predicate, "index"));
    jw_object_end(out);
}

static status print_json(selection *s, diag *err)
{
    size_t count = 0;
    for (const audit_listing *r; (r = selection_next(s, err));) {
        buf out = {0};
        buf_add_text(&out, count++ ? ",\n " : "[");
        write_json(&out, r);
        print_and_clear(&out);
    }
    if (err->code == OK)
        puts(count ? "]" : "[]");
    return err->code;
}

static void flush_text(table *rows)
{
    buf out = {0};
    table_write_text(rows, &out);
    table_clear(rows);
    print_and_clear(&out);
}

static status print_text(selection *s, diag *err)
{
    table rows = {.columns = brief_columns};
    for (const audit_listing *r; (r = selection_next(s, err));) {
        if (table_rows(&rows) == ROWS_PER_PART)
            flush_text(&rows);
        add_brief_row(&rows, r);
    }
    if (err->code == OK || table_rows(&rows))
        flush_text(&rows);
    return err->code;
}

static const char *const csv_titles[] = {
    "id",   "time",       "status", "policy",         "model_digest",
    "mode", "arithmetic", "caller", "prompt_version", "erased"};

/* Adds each key of the references that no column has yet. */
static void gather_keys(const audit_listing *r, str_list *keys)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)r->references, key, value) {
        bool is_taken = strcmp(key, "references") == 0;
        for (size_t i = 0; i < COUNT_OF(csv_titles); i++)
            is_taken |= strcmp(key, csv_titles[i]) == 0;
        if (!is_taken && keys->n < CSV_MAX_KEYS)
            str_list_intern(keys, str_copy(key));
    }
}

static void add_value(table *t, const json_t *value)
{
    buf text = {0};
    if (value)
        json_add_plain(&text, value);
    table_add(t, text.at);
    buf_free(&text);
}

static void add_csv_row(table *t, const audit_listing *r, const str_list *keys)
{
    const char *cells[COUNT_OF(csv_titles)] = {
        r->id,   r->time,       r->status, r->policy,         r->model_digest,
        r->mode, r->arithmetic, r->caller, r->prompt_version, r->erased ? "true" : "false"};
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        table_add(t, cells[i]);
    for (size_t i = 0; i < keys->n; i++)
        add_value(t, json_member(r->references, keys->at[i]));
    add_value(t, r->references);
}

/* A first pass finds the keys of references, so that each gets a column to join on. */
static status print_csv(selection *s, str_list *keys, diag *err)
{
    for (const audit_listing *r; (r = selection_next(s, err));)
        gather_keys(r, keys);
    TRY(err->code);
    column columns[COUNT_OF(csv_titles) + CSV_MAX_KEYS + 2] = {0};
    size_t n = 0;
    for (; n < COUNT_OF(csv_titles); n++)
        columns[n].title = csv_titles[n];
    for (size_t i = 0; i < keys->n; i++)
        columns[n++].title = keys->at[i];
    columns[n].title = "references";

    table row = {.columns = columns};
    buf out = {0};
    table_write_csv(&row, true, &out);
    print_and_clear(&out);
    for (const audit_listing *r; (r = selection_next(s, err));) {
        add_csv_row(&row, r, keys);
        table_write_csv(&row, false, &out);
        table_clear(&row);
        print_and_clear(&out);
    }
    return err->code;
}

static status list(const args *a, selection *s, diag *err)
{
    if (args_has(a, "json") && args_has(a, "csv"))
        return diag_set(err, ERR_BAD_INPUT, "choose one of --json and --csv");
    str_list keys = {0};
    status got = args_has(a, "json")  ? print_json(s, err)
                 : args_has(a, "csv") ? print_csv(s, &keys, err)
                                      : print_text(s, err);
    str_list_free(&keys);
    return got;
}

static status run_list(const args *a, diag *err)
{
    return with_selection(a, false, list, err);
}

static const flag csv_flags[] = {
    {"csv", .help = "print CSV, with a column for each key of the references"},
    {0},
};

const command log_list_command = {
    .name = "list",
    .summary = "Lists receipts, with their policies and the caller's references.",
    .usage = "[ID... | BUNDLE] [FLAGS]",
    .details = "Receipts are listed as they are stored, oldest first. To check them, use\n"
               "`verbatim verify`.",
    .examples = "verbatim log list --since 7d --policy extract\n"
                "verbatim log list --where case=4711 --json\n"
                "verbatim log list --store a --store b --csv > receipts.csv",
    .flags = {stores_flags, selection_flags, log_json_flags, csv_flags},
    .max_operands = -1,
    .run = run_list,
};
