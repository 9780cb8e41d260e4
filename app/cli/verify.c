#include "app/cli/command.h"
#include "app/report/html.h"
#include "app/report/listing.h"
#include "app/report/verification.h"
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
    return a->operands.n == 1 && !is_folder(a->operands.at[0]) &&
           !is_archive_url(a->operands.at[0]);
}

static status check_operands(const args *a, verification *v, diag *err)
{
    TRY(verification_open(a, v, err));
    if (names_response(a) && args_has(a, "resume"))
        return diag_set(err, ERR_BAD_INPUT, "--resume goes with stores");
    if (names_response(a))
        return check_saved_response(a, v, err);
    if (args_has(a, "request"))
        return diag_set(err, ERR_BAD_INPUT, "--request goes with a saved response");
    return verification_check_logs(v, a, err);
}

static table list_inputs(const args *a, const verification *v)
{
    table inputs = {.columns = pair_columns};
    table_add_pair(&inputs, "Response", names_response(a) ? a->operands.at[0] : NULL);
    table_add_pair(&inputs, "Receipt", v->receipt_id);
    table_add_pair(&inputs, "Request", args_text(a, "request"));
    for (size_t i = 0; i < v->paths.n; i++)
        table_add_pair(&inputs, "Checked", v->paths.at[i]);
    table_add_pair(&inputs, "Trust file", v->options.trust_file);
    for (size_t i = 0; i < v->checkpoints.n; i++)
        table_add_pair(&inputs, "Checkpoint", v->checkpoints.at[i]);
    table_add_pair(&inputs, "Timestamp authorities", v->options.anchors.timestamp_ca);
    table_add_pair(&inputs, "Witnesses", v->options.anchors.witnesses);
    return inputs;
}

/* Only receipts that verified are listed, since the page lends them its authority. */
static void list_receipts(const verification *v, table *rows)
{
    selection all = {0};
    diag err;
    if (audit_report_status(v->report) != OK || v->report->unread.n ||
        audit_reader_open((const char *const *)v->paths.at, v->paths.n, NULL, &all.reader, &err) !=
            OK)
        return;
    bool readable = audit_reader_use_keys(all.reader, &v->keys, &err) == OK;
    size_t most = !readable ? 0 : MIN(REPORT_MAX_RECEIPTS, v->report->receipts + v->report->events);
    for (const audit_listing *r; table_rows(rows) < most && (r = selection_next(&all, &err));)
        add_brief_row(rows, r);
    selection_close(&all);
}

static status save_page(const args *a, const verification *v, diag *err)
{
    table inputs = list_inputs(a, v), receipts = {.columns = brief_columns};
    buf page = {0};
    list_receipts(v, &receipts);
    verification_write_page(v->report, &inputs, &receipts, &page);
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
        verification_write_text(v->report, &out);
    }
    print_and_clear(&out);
    status found = audit_report_status(v->report);
    err->message[0] = '\0';
    status written = args_has(a, "report") ? save_page(a, v, err) : OK;
    return found != OK ? found : written;
}

static status run_verify(const args *a, diag *err)
{
    if (args_has(a, "report"))
        TRY(html_check_path(args_text(a, "report"), err));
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
        "stream as a client saved it, or what GET /v1/receipts/ID/copy gave.\n\n"
        "Each property is reported apart, as pass, fail or unchecked.\n"
        "A bundle or a response with no trust file gives status 3.\n\n"
        "With --timestamp-ca or --witnesses, it also says by when each receipt existed.",
    .examples = "verbatim verify\n"
                "verbatim verify --store a --store b --trust trust.jsonl --checkpoint january\n"
                "verbatim verify --trust trust.jsonl --resume verified.json\n"
                "verbatim verify case-4711 --trust trust.jsonl --report case-4711.html\n"
                "verbatim verify response.json --trust trust.jsonl --request request.json",
    .flags = {stores_flags, trust_flags, outsider_flags, verification_flags, verify_flags},
    .max_operands = -1,
    .run = run_verify,
};
