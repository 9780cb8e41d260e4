#include "app/cli/log/shared.h"

#include <unistd.h>

#include "app/report/table.h"
#include "base/hash.h"
#include "base/json_read.h"
#include "base/json_write.h"

/* As the JSON that it is; or, if it is none, as a string. */
static void add_content(buf *out, const char *key, span content)
{
    json_t *value;
    diag not_json;
    if (json_parse(content, JSON_AS_SENT, &value, &not_json) == OK || content.n == 0)
        jw_value(out, key, value);
    else
        jw_span(out, key, content);
    json_decref(value);
}

static void write_json(const audit_listing *l, const audit_receipt *r, buf *out)
{
    buf envelope = {0};
    base64_encode(&envelope, r->envelope);
    jw_object(out, NULL);
    jw_text(out, "id", r->id);
    jw_text(out, "time", l->time);
    jw_text(out, "status", r->status);
    jw_text(out, "policy", l->policy);
    jw_text(out, "model_digest", l->model_digest);
    jw_bool(out, "erased", r->obstacle == RECEIPT_ERASED);
    jw_text(out, "not_replayable", r->obstacle ? receipt_obstacle_text(r->obstacle) : NULL);
    jw_value(out, "predicate", r->predicate);
    add_content(out, "request", r->request);
    add_content(out, "context", r->context);
    add_content(out, "output", r->output);
    add_content(out, "manifest", r->manifest);
    jw_text(out, "receipt", envelope.at);
    jw_object_end(out);
    buf_add_char(out, '\n');
    buf_free(&envelope);
}

static void write_field(buf *out, const char *outer, const char *name, const json_t *value)
{
    enum { NAME_WIDTH = 20 };
    buf line = {0};
    buf_printf(&line, "%s%s%s", outer, *outer ? "." : "", name);
    buf_printf(&line, "%*s", line.n < NAME_WIDTH ? NAME_WIDTH - (int)line.n : 1, "");
    json_add_plain(&line, value);
    terminal_text(out, buf_span(&line), false);
    buf_add_char(out, '\n');
    buf_free(&line);
}

static void write_fields(buf *out, const char *outer, const json_t *object)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value)
        if (json_is_object(value) && !*outer && *name)
            write_fields(out, name, value);
        else
            write_field(out, outer, name, value);
}

static void write_block(buf *out, const char *title, span text)
{
    if (text.n == 0)
        return;
    buf_printf(out, "\n%s:\n", title);
    terminal_text(out, text, true);
    buf_add_char(out, '\n');
}

static void write_text(const audit_listing *l, const audit_receipt *r, buf *out)
{
    write_fields(out, "", r->predicate);
    json_t *references = json_pack("{ss* ss*}", "caller", *l->caller ? l->caller : NULL,
                                   "prompt_version", *l->prompt_version ? l->prompt_version : NULL);
    write_fields(out, "", references);
    write_fields(out, "reference", l->references);
    json_decref(references);
    write_block(out, "Request", r->request);
    write_block(out, "Output", r->output);
    if (r->obstacle != RECEIPT_REPLAYABLE)
        buf_printf(out, "\nThe receipt is sound, but %s.\n", receipt_obstacle_text(r->obstacle));
}

static status keep_request(selection *s, buf *request, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(s, err));) {
        if (request->n)
            return diag_set(err, ERR_BAD_INPUT,
                            "--request-bytes takes one receipt; name it by its id");
        audit_receipt *receipt;
        TRY(audit_load(s->reader, listed->place, &receipt, err));
        buf_add_span(request, receipt->request);
        audit_receipt_free(receipt);
        if (!request->n)
            return diag_set(err, ERR_UNAVAILABLE, "the request of %s is not kept", listed->id);
    }
    return err->code != OK || request->n ? err->code : selection_no_match(s, err);
}

/* A terminal is never sent a caller's control characters. */
static status show_request(selection *s, diag *err)
{
    buf request = {0}, safe = {0};
    status kept = keep_request(s, &request, err);
    if (kept == OK && isatty(STDOUT_FILENO))
        terminal_text(&safe, buf_span(&request), true);
    if (kept == OK)
        print_and_clear(safe.n ? &safe : &request);
    buf_free(&request);
    return kept;
}

static status show(const args *a, selection *s, diag *err)
{
    if (args_has(a, "request-bytes"))
        return show_request(s, err);
    size_t count = 0;
    for (const audit_listing *listed; (listed = selection_next(s, err));) {
        audit_receipt *receipt;
        buf out = {0};
        TRY(audit_load(s->reader, listed->place, &receipt, err));
        if (count++ && !args_has(a, "json"))
            buf_add_text(&out, "\n---\n\n");
        (args_has(a, "json") ? write_json : write_text)(listed, receipt, &out);
        print_and_clear(&out);
        audit_receipt_free(receipt);
    }
    return err->code != OK || count ? err->code : selection_no_match(s, err);
}

static status run_show(const args *a, diag *err)
{
    if (args_has(a, "request-bytes") && args_has(a, "json"))
        return diag_set(err, ERR_BAD_INPUT, "give --request-bytes or --json, not both");
    return with_selection(a, a->operands.n == 0, show, err);
}

static const flag show_flags[] = {
    {"request-bytes", .help = "print only one receipt's request, byte for byte"},
    {0},
};

const command log_show_command = {
    .name = "show",
    .summary = "Verifies receipts, and prints what was asked and answered.",
    .usage = "ID... [FLAGS]\nBUNDLE --trust FILE [FLAGS]\n--where KEY=VALUE [FLAGS]",
    .details = "With --json, each receipt is one line.",
    .examples = "verbatim log show --where case=4711\n"
                "verbatim log show case-4711 --trust trust.jsonl --json",
    .flags = {stores_flags, trust_flags, selection_flags, all_flags, log_json_flags, show_flags},
    .max_operands = -1,
    .run = run_show,
};
