#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/log/columns.h"
#include "app/cli/selection.h"
#include "app/cli/verify/report.h"
#include "audit/verify/verify.h"
#include "base/device/cpu.h"
#include "base/file.h"
#include "base/pool.h"
#include "pipeline/api/output.h"

enum { SAVED_FILE_MAX_BYTES = 1 << 30, REPORT_MAX_RECEIPTS = 100 };

typedef struct {
    verify_options options;
    path_list paths; /* stores and bundles; empty for a response */
    verdict *verdict;
    table inputs; /* for the report */
} verification;

static void note_input(verification *v, const char *what, const char *value)
{
    if (value) {
        table_add(&v->inputs, what);
        table_add(&v->inputs, value);
    }
}

static status check_saved_response(const args *a, verification *v, diag *err)
{
    const char *path = a->operands.at[0], *request_path = args_text(a, "request");
    buf text = {0}, request = {0};
    saved_response saved = {0};
    status s = file_read(path, SAVED_FILE_MAX_BYTES, &text, err);
    if (s == OK && (s = saved_response_read(buf_span(&text), &saved, err)) != OK)
        diag_prefix(err, "%s", path);
    if (s == OK && request_path)
        s = file_read(request_path, SAVED_FILE_MAX_BYTES, &request, err);
    span body = buf_span(&request);
    response_claim claim = {saved.id, saved.audit, buf_span(&saved.output),
                            request_path ? &body : NULL};
    if (s == OK)
        s = verify_response(&claim, &v->options, &v->verdict, err);
    if (s == ERR_CHECK_FAILED) { /* it has a form that no signed response has */
        verdict_take(v->verdict = verdict_new(), CHECK_CONTENT, s, err);
        verdict_skip_all(v->verdict, "the response could not be read");
        s = OK;
    }
    note_input(v, "Response", path);
    note_input(v, "Receipt", saved.id);
    note_input(v, "Request", request_path);
    saved_response_free(&saved);
    buf_free(&text);
    buf_free(&request);
    return s;
}

static status check_logs(const args *a, verification *v, diag *err)
{
    if (args_has(a, "request"))
        return diag_set(err, ERR_BAD_INPUT, "--request goes with a saved response");
    for (size_t i = 0; i < a->operands.n; i++)
        vec_push(&v->paths, str_copy(a->operands.at[i]));
    if (v->paths.n == 0)
        TRY(store_paths_from_args(a, &v->paths, err));
    for (size_t i = 0; i < v->paths.n; i++)
        note_input(v, "Checked", v->paths.at[i]);
    return verify_logs((const char *const *)v->paths.at, v->paths.n, &v->options, &v->verdict, err);
}

/* Only receipts that verified are listed, since the page lends them its authority. */
static void list_receipts(const verification *v, table *rows)
{
    audit_reader *reader;
    diag err;
    if (verdict_status(v->verdict) != OK ||
        audit_reader_open((const char *const *)v->paths.at, v->paths.n, NULL, &reader, &err) != OK)
        return;
    audit_filter all = {0};
    audit_selection *receipts = audit_select(reader, &all);
    const audit_listing *receipt;
    while (table_rows(rows) < MIN(REPORT_MAX_RECEIPTS, v->verdict->receipts) &&
           audit_selection_next(receipts, &receipt, &err) == OK && receipt)
        add_brief_row(rows, receipt);
    audit_selection_free(receipts);
    audit_reader_free(reader);
}

static status write_report(verification *v, const char *path, diag *err)
{
    note_input(v, "Trust file", v->options.trust_file);
    for (size_t i = 0; i < v->options.n_checkpoints; i++)
        note_input(v, "Checkpoint", v->options.checkpoint_files[i]);
    table receipts = {.columns = brief_columns};
    buf page = {0};
    list_receipts(v, &receipts);
    verdict_write_html(v->verdict, &v->inputs, &receipts, &page);
    status s = file_write(path, buf_span(&page), 0666, err);
    table_clear(&receipts);
    buf_free(&page);
    return s;
}

static status check_and_report(const args *a, verification *v, diag *err)
{
    TRY(args_int(a, "threads", 1, POOL_MAX_THREADS, &v->options.threads, err));
    bool is_response = a->operands.n == 1 && !is_folder(a->operands.at[0]);
    TRY((is_response ? check_saved_response : check_logs)(a, v, err));
    buf out = {0};
    (args_has(a, "json") ? verdict_write_json : verdict_write_text)(v->verdict, &out);
    fputs(out.at, stdout);
    buf_free(&out);
    status found = verdict_status(v->verdict);
    err->message[0] = '\0';
    status written = args_has(a, "report") ? write_report(v, args_text(a, "report"), err) : OK;
    return found != OK ? found : written;
}

static status run_verify(const args *a, diag *err)
{
    static const column input_columns[] = {{.title = ""}, {.title = ""}, {0}};
    VEC(const char *) checkpoints = {0};
    for (const char *path; (path = args_nth(a, "checkpoint", checkpoints.n));)
        vec_push(&checkpoints, path);
    verification v = {
        .options = {args_text(a, "trust"), checkpoints.at, checkpoints.n, cpu_usable_cores()},
        .inputs = {.columns = input_columns}};
    status s = check_and_report(a, &v, err);
    verdict_free(v.verdict);
    path_list_free(&v.paths);
    table_clear(&v.inputs);
    vec_free(&checkpoints);
    return s;
}

static const flag verify_flags[] = {
    {"checkpoint", "FILE", .repeats = true,
     .help = "a checkpoint kept elsewhere, which the log must extend; may be repeated"},
    {"request", "FILE", .help = "the body that a saved response answers, byte for byte"},
    {"report", "FILE", .help = "also write the verdict as one HTML page"},
    {"json", .help = "print the verdict as JSON"},
    {"threads", "N", .help = "threads that check a store's records (default: every core)"},
    {0},
};

const command verify_command = {
    .name = "verify",
    .summary = "Check the signatures, log and content of stores, a bundle or a response.",
    .usage = "[--store DIR]... [FLAGS]\nBUNDLE --trust FILE [FLAGS]\n"
             "RESPONSE --trust FILE [--request FILE]",
    .details =
        "No model is needed, and nothing is written to a store. RESPONSE is a response or a\n"
        "stream as a client saved it. Each property is reported apart, as pass, fail or\n"
        "unchecked. A bundle or a response with no trust file gives status 3.",
    .examples = "verbatim verify\n"
                "verbatim verify --store a --store b --trust trust.jsonl --checkpoint january\n"
                "verbatim verify case-4711 --trust trust.jsonl --report case-4711.html\n"
                "verbatim verify response.json --trust trust.jsonl --request request.json",
    .flags = {stores_flags, trust_flags, verify_flags},
    .max_operands = -1,
    .run = run_verify,
};
