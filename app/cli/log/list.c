#include "app/cli/log/shared.h"

#include <stdio.h>

#include "app/cli/log/csv.h"
#include "app/report/listing.h"
#include "base/json_pointer.h"
#include "base/json_write.h"

/* A list goes out in parts, so that its length costs no memory. */
enum { ROWS_PER_PART = 10000 };

static const char *text_or_null(const char *text)
{
    return *text ? text : NULL;
}

static void write_json(buf *out, const audit_listing *r)
{
    jw_object(out, NULL);
    jw_text(out, "id", r->id);
    jw_text(out, "kind", r->is_event ? "event" : "receipt");
    jw_text(out, "event_type", text_or_null(r->event_type));
    jw_text(out, "time", r->time);
    jw_text(out, "status", r->is_event ? NULL : r->status);
    jw_text(out, "policy", r->is_event ? NULL : r->policy);
    jw_text(out, "model_digest", r->is_event ? NULL : r->model_digest);
    jw_text(out, "mode", r->is_event ? NULL : r->mode);
    jw_text(out, "arithmetic", r->is_event ? NULL : r->arithmetic);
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

static status check_flags(const args *a, diag *err)
{
    if (args_has(a, "json") && args_has(a, "csv"))
        return diag_set(err, ERR_BAD_INPUT, "choose one of --json and --csv");
    bool has_content = args_has(a, "answer") || args_has(a, "field");
    if (has_content && !args_has(a, "csv"))
        return diag_set(err, ERR_BAD_INPUT, "--answer and --field go with --csv");
    if (!has_content && args_has(a, "trust"))
        return diag_set(err, ERR_BAD_INPUT,
                        "--trust goes with --answer or --field; a plain list verifies nothing");
    for (size_t i = 0; args_nth(a, "field", i); i++)
        if (json_pointer_check(args_nth(a, "field", i), err) != OK)
            return diag_prefix(err, "--field");
    return OK;
}

static status list(const args *a, selection *s, diag *err)
{
    return args_has(a, "json")  ? print_json(s, err)
           : args_has(a, "csv") ? print_csv(a, s, err)
                                : print_text(s, err);
}

static status run_list(const args *a, diag *err)
{
    TRY(check_flags(a, err));
    return with_selection(a, false, list, err);
}

static const flag csv_flags[] = {
    {"csv", .help = "print CSV, with a column for each key of the references"},
    {"answer", .help = "with --csv, add a column with each answer, or an event's data"},
    {"field", "POINTER", .repeats = true,
     .help = "with --csv, add a column with that part of a JSON answer, such as /decision; may be "
             "repeated"},
    {0},
};

const command log_list_command = {
    .name = "list",
    .summary = "Lists receipts and events, with their policies and the caller's references.",
    .usage = "[ID... | BUNDLE] [FLAGS]",
    .details = "They are listed as they are stored, oldest first. To check them, use\n"
               "`verbatim verify`. Only --answer and --field verify each one that they read.",
    .examples = "verbatim log list --since 7d --policy extract\n"
                "verbatim log list --where case=4711 --json\n"
                "verbatim log list --store a --store b --csv > receipts.csv\n"
                "verbatim log list --policy decide --csv --field /decision",
    .flags = {stores_flags, selection_flags, json_flags, csv_flags, trust_flags},
    .max_operands = -1,
    .run = run_list,
};
