#include "app/cli/log/shared.h"

#include "app/cli/log/columns.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* A list goes out in parts, so that its length costs no memory. */
enum { ROWS_PER_PART = 10000, CSV_MAX_KEYS = 100 };

typedef struct {
    table rows;
    buf out;
    size_t count;
    json_t *keys; /* of references, each with a column in CSV */
} listing;

static const char *text_or_null(const char *text)
{
    return *text ? text : NULL;
}

static status list_as_json(void *context, const audit_listing *r, diag *err)
{
    (void)err;
    listing *l = context;
    buf *out = &l->out;
    buf_add_text(out, l->count++ ? ",\n " : "[");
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
    print_and_clear(out);
    return OK;
}

static status print_json(selection *s, listing *l, diag *err)
{
    TRY(selection_each(s, list_as_json, l, err));
    buf_add_text(&l->out, l->count ? "]\n" : "[]\n");
    return OK;
}

static void flush_text(listing *l)
{
    table_write_text(&l->rows, &l->out);
    table_clear(&l->rows);
    print_and_clear(&l->out);
}

static status list_as_text(void *context, const audit_listing *r, diag *err)
{
    (void)err;
    listing *l = context;
    if (table_rows(&l->rows) == ROWS_PER_PART)
        flush_text(l);
    add_brief_row(&l->rows, r);
    return OK;
}

static status print_text(selection *s, listing *l, diag *err)
{
    l->rows.columns = brief_columns;
    status got = selection_each(s, list_as_text, l, err);
    if (got == OK || table_rows(&l->rows))
        flush_text(l);
    return got;
}

static const char *const csv_titles[] = {
    "id",   "time",       "status", "policy",         "model_digest",
    "mode", "arithmetic", "caller", "prompt_version", "erased"};

static status gather_keys(void *context, const audit_listing *r, diag *err)
{
    (void)err;
    listing *l = context;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)r->references, key, value) {
        bool is_taken = strcmp(key, "references") == 0;
        for (size_t i = 0; i < COUNT_OF(csv_titles); i++)
            is_taken |= strcmp(key, csv_titles[i]) == 0;
        if (!is_taken && json_object_size(l->keys) < CSV_MAX_KEYS)
            json_object_set(l->keys, key, json_true());
    }
    return OK;
}

static void add_value(table *t, const json_t *value)
{
    buf text = {0};
    if (value)
        json_add_plain(&text, value);
    table_add(t, text.at);
    buf_free(&text);
}

static status list_as_csv(void *context, const audit_listing *r, diag *err)
{
    (void)err;
    listing *l = context;
    const char *cells[COUNT_OF(csv_titles)] = {
        r->id,   r->time,       r->status, r->policy,         r->model_digest,
        r->mode, r->arithmetic, r->caller, r->prompt_version, r->erased ? "true" : "false"};
    for (size_t i = 0; i < COUNT_OF(cells); i++)
        table_add(&l->rows, cells[i]);
    const char *key;
    json_t *unused;
    json_object_foreach (l->keys, key, unused)
        add_value(&l->rows, json_member(r->references, key));
    add_value(&l->rows, r->references);
    table_write_csv(&l->rows, false, &l->out);
    table_clear(&l->rows);
    print_and_clear(&l->out);
    return OK;
}

/* A first pass finds the keys of references, so that each gets a column to join on. */
static status print_csv(selection *s, listing *l, diag *err)
{
    TRY(selection_each(s, gather_keys, l, err));
    column columns[COUNT_OF(csv_titles) + CSV_MAX_KEYS + 2] = {0};
    size_t n = 0;
    for (; n < COUNT_OF(csv_titles); n++)
        columns[n].title = csv_titles[n];
    const char *key;
    json_t *unused;
    json_object_foreach (l->keys, key, unused)
        columns[n++].title = key;
    columns[n].title = "references";
    l->rows.columns = columns;
    table_write_csv(&l->rows, true, &l->out);
    status got = selection_each(s, list_as_csv, l, err);
    l->rows.columns = NULL;
    return got;
}

static status list(const args *a, selection *s, diag *err)
{
    if (args_has(a, "json") && args_has(a, "csv"))
        return diag_set(err, ERR_BAD_INPUT, "choose one of --json and --csv");
    listing l = {.keys = json_object()};
    status got = args_has(a, "json")  ? print_json(s, &l, err)
                 : args_has(a, "csv") ? print_csv(s, &l, err)
                                      : print_text(s, &l, err);
    print_and_clear(&l.out);
    json_decref(l.keys);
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
