#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/log/columns.h"
#include "app/cli/verify/report.h"
#include "base/file.h"
#include "library/flags/check_flags.h"

enum {
    SAVED_FILE_MAX_BYTES = 512 << 20,
    SAVED_REQUEST_MAX_BYTES = 64 << 20, /* the largest body, and its carriage returns */
    REPORT_MAX_RECEIPTS = 100
};

static status check_saved_response(const args *a, verification *v, diag *err)
{
    const char *path = a->operands.at[0], *request_path = args_text(a, "request");
    buf text = {0}, request = {0};
    status s = file_read(path, SAVED_FILE_MAX_BYTES, &text, err);
    if (s == OK && request_path)
        s = file_read_text(request_path, SAVED_REQUEST_MAX_BYTES, &request, err);
    span body = buf_span(&request);
    if (s == OK)
        s = verification_check_response(v, path, buf_span(&text), request_path ? &body : NULL, err);
    buf_free(&text);
    buf_free(&request);
    return s;
}

static bool names_response(const args *a)
{
    return a->operands.n == 1 && !is_folder(a->operands.at[0]);
}

static status check_operands(const args *a, verification *v, diag *err)
{
    TRY(verification_open(a, v, err));
    if (names_response(a))
        return check_saved_response(a, v, err);
    if (args_has(a, "request"))
        return diag_set(err, ERR_BAD_INPUT, "--request goes with a saved response");
    return verification_check_logs(v, a, err);
}

static void note_input(table *inputs, const char *what, const char *value)
{
    if (value) {
        table_add(inputs, what);
        table_add(inputs, value);
    }
}

static table list_inputs(const args *a, const verification *v)
{
    static const column columns[] = {{.title = ""}, {.title = ""}, {0}};
    table inputs = {.columns = columns};
    note_input(&inputs, "Response", names_response(a) ? a->operands.at[0] : NULL);
    note_input(&inputs, "Receipt", v->receipt_id);
    note_input(&inputs, "Request", args_text(a, "request"));
    for (size_t i = 0; i < v->paths.n; i++)
        note_input(&inputs, "Checked", v->paths.at[i]);
    note_input(&inputs, "Trust file", v->options.trust_file);
    for (size_t i = 0; i < v->checkpoints.n; i++)
        note_input(&inputs, "Checkpoint", v->checkpoints.at[i]);
    return inputs;
}

/* Only receipts that verified are listed, since the page lends them its authority. */
static void list_receipts(const verification *v, table *rows)
{
    audit_reader *reader;
    diag err;
    if (audit_report_status(v->report) != OK ||
        audit_reader_open((const char *const *)v->paths.at, v->paths.n, NULL, &reader, &err) != OK)
        return;
    audit_filter all = {0};
    audit_selection *receipts = audit_select(reader, &all);
    const audit_listing *receipt;
    while (table_rows(rows) < MIN(REPORT_MAX_RECEIPTS, v->report->receipts) &&
           audit_selection_next(receipts, &receipt, &err) == OK && receipt)
        add_brief_row(rows, receipt);
    audit_selection_free(receipts);
    audit_reader_free(reader);
}

static status write_report(const args *a, const verification *v, diag *err)
{
    table inputs = list_inputs(a, v), receipts = {.columns = brief_columns};
    buf page = {0};
    list_receipts(v, &receipts);
    audit_report_write_html(v->report, &inputs, &receipts, &page);
    status s = file_write(args_text(a, "report"), buf_span(&page), MODE_PRIVATE, err);
    table_clear(&inputs);
    table_clear(&receipts);
    buf_free(&page);
    return s;
}

static status report(const args *a, const verification *v, diag *err)
{
    buf out = {0};
    if (args_has(a, "json")) {
        audit_report_write_json(v->report, &out);
        buf_add_char(&out, '\n');
    } else {
        audit_report_write_text(v->report, &out);
    }
    print_and_clear(&out);
    status found = audit_report_status(v->report);
    err->message[0] = '\0';
    status written = args_has(a, "report") ? write_report(a, v, err) : OK;
    return found != OK ? found : written;
}

static status run_verify(const args *a, diag *err)
{
    verification v;
    status s = check_operands(a, &v, err);
    if (s == OK)
        s = report(a, &v, err);
    verification_close(&v);
    return s;
}

static const flag verify_flags[] = {
    {"request", "FILE", .help = "the body that a saved response answers, byte for byte"},
    {"report", "FILE", .help = "also write the verdict as one HTML page"},
    {"json", .help = "print the verdict as JSON"},
    {0},
};

const command verify_command = {
    .name = "verify",
    .summary = "Checks the signatures, log and content of stores, a bundle or a response.",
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
    .flags = {stores_flags, trust_flags, verification_flags, verify_flags},
    .max_operands = -1,
    .run = run_verify,
};
