#include "app/eval/ab/prompts.h"

#include "base/json_read.h"
#include "request/json_lines.h"

#define CONTROL_PROMPT "The most surprising thing about artificial intelligence is that"

enum { CONTROL_TOKENS = 10 };

static json_t *greedy(void)
{
    return json_pack("{s:i}", "temperature", 0);
}

status ab_add_control(ab_design *d, const char *text, const api_dialect *dialect, diag *err)
{
    json_t *body = ab_body_of(text ? text : CONTROL_PROMPT, dialect);
    json_object_set_new(body, "max_tokens", json_integer(CONTROL_TOKENS));
    return ab_design_add(d, "control", body, greedy(), dialect, err);
}

static status add_line(const json_line *line, json_allowance *room, ab_design *d, diag *err)
{
    if (line->error.code != OK) {
        *err = line->error;
        return err->code;
    }
    TRY(json_allow(room, line->body, err));
    json_t *body = json_incref((json_t *)line->parsed);
    char *place = str_format("line %zu", line->line);
    const char *id = json_string_value(line->custom_id);
    status s = ab_design_add(d, id ? id : place, body, greedy(), line->dialect, err);
    free(place);
    return s;
}

status ab_add_input(ab_design *d, const char *path, size_t limit, diag *err)
{
    json_lines *input;
    TRY(json_lines_open(path, &input, err));
    status s = OK;
    json_allowance room = {.mebibytes = JSON_MAX_TREE_MIB};
    for (json_line line; s == OK && d->prompts.n < limit && json_lines_next(input, &line);)
        if (add_line(&line, &room, d, err) != OK)
            s = diag_prefix(err, "%s, line %zu", json_lines_name(input), line.line);
    if (s == OK && !d->prompts.n)
        s = diag_set(err, ERR_BAD_INPUT, "%s holds no requests", json_lines_name(input));
    json_lines_close(input);
    return s;
}

/* The request runs as it did: with its policy's settings, and the seed that it drew. */
static status add_recorded(const audit_receipt *receipt, ab_design *d, diag *err)
{
    request_context context;
    json_t *body;
    TRY(context_decode(receipt->context, &context, err));
    status s = json_parse(receipt->request, JSON_AS_SENT, &body, err);
    if (s == OK) {
        json_t *settings = json_pack("{s:I}", "seed", (json_int_t)context.drawn_seed);
        json_object_update_new(
            settings, json_deep_copy(json_member(policy_resolved(context.policy), "defaults")));
        s = ab_design_add(d, receipt->id, body, settings, context.dialect, err);
    }
    context_free(&context);
    return s;
}

status ab_add_traffic(ab_design *d, selection *receipts, size_t limit, diag *err)
{
    for (const audit_listing *listed; (listed = selection_next(receipts, err));) {
        if (d->prompts.n == limit || listed->erased || strcmp(listed->status, "completed") != 0)
            continue;
        audit_receipt *receipt = NULL;
        status s = audit_load(receipts->reader, listed->place, &receipt, err);
        if (s == OK && receipt->request.n && receipt->context.n)
            s = add_recorded(receipt, d, err);
        audit_receipt_free(receipt);
        if (s != OK)
            return diag_prefix(err, "receipt %s", listed->id);
    }
    return err->code;
}
