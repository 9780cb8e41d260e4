#include "replay/golden/promote.h"

#include "audit/record/record.h"
#include "base/file.h"
#include "base/json_write.h"
#include "replay/golden/answer.h"
#include "replay/golden/receipt.h"
#include "request/dialect/dialect.h"
#include "service/tally.h"

/* What the server supplied is written out, so that the request gives the same answer anywhere. */
static json_t *self_contained_body(const receipt_contents *c)
{
    json_t *body = body_without_references(c->request);
    json_object_del(body, "custom_id");
    json_object_del(body, "prompt_cache_key"); /* clients put a user's id there */
    if (!dialect_pools(c->context.dialect))
        json_object_set_new(body, "seed",
                            json_sprintf("%llu", (unsigned long long)c->job.sampling.seed));
    if (c->context.route)
        json_object_set_new(body, "route", json_string(c->context.route));
    if (tally_of(&c->trace.outcome).finishes[FINISH_LENGTH] &&
        !json_member(body, "max_completion_tokens"))
        json_object_set_new(body, "max_tokens", json_integer(c->job.stop.max_tokens));
    return body;
}

static status add_case(const audit_receipt *receipt, const receipt_contents *c, buf *cases,
                       golden_file *expected, diag *err)
{
    json_t *body = self_contained_body(c), *answer = answer_new(body);
    template_date_write(answer, c->context.clock_ms);
    json_object_set_new(answer, "promoted_from", json_string(receipt->id));
    status s = answer_add_receipt(answer, receipt, c, err);
    if (s == OK) {
        jw_object(cases, NULL);
        jw_text(cases, "custom_id", receipt->id);
        if (dialect_of_body(body) != c->context.dialect)
            jw_text(cases, "url", c->context.dialect->path);
        jw_value(cases, "body", body);
        buf_add_text(cases, "}\n");
        json_t *runtime = runtime_note(c->manifest);
        golden_file_note(expected, runtime, json_object_size(expected->cases) == 0);
        golden_file_put(expected, receipt->id, answer);
        json_decref(runtime);
    }
    json_decref(answer);
    json_decref(body);
    return s;
}

static status check_fit(const audit_receipt *receipt, golden_file *expected, diag *err)
{
    const char *arithmetic = predicate_text(receipt->predicate, "arithmetic", NULL);
    if (!expected->arithmetic)
        expected->arithmetic = str_copy(arithmetic);
    if (strcmp(arithmetic, expected->arithmetic) != 0)
        return diag_set(err, ERR_BAD_INPUT, "it ran under %s, and the suite is recorded under %s",
                        arithmetic, expected->arithmetic);
    return OK;
}

static status promote_receipt(const audit_receipt *receipt, buf *cases, golden_file *expected,
                              diag *err)
{
    receipt_contents c = {0};
    status s = receipt_contents_read(receipt, &c, err);
    if (s == OK)
        s = check_fit(receipt, expected, err);
    if (s == OK)
        s = add_case(receipt, &c, cases, expected, err);
    receipt_contents_free(&c);
    return s == OK ? OK : diag_prefix(err, "receipt %s cannot be promoted", receipt->id);
}

status promotion_read_suite(promotion *p, const char *path, diag *err)
{
    p->suite_path = path;
    if (strcmp(path, "-") == 0)
        return diag_set(err, ERR_BAD_INPUT, "cases are added to a file, not to standard input");
    if (!is_file(path)) {
        p->cases.lines = json_object();
        return OK;
    }
    TRY(suite_read(path, &p->cases, err));
    TRY(file_read(path, SUITE_MAX_BYTES, &p->text, err));
    const char *start = skip_byte_order_mark(buf_span(&p->text)).at;
    if (start[strspn(start, " \t\r\n")] == '[')
        return diag_set(err, ERR_BAD_INPUT,
                        "%s is one JSON array, and cases can be added only to JSON Lines", path);
    if (*start && p->text.at[p->text.n - 1] != '\n')
        buf_add_char(&p->text, '\n');
    return OK;
}

static status add_receipt(promotion *p, const audit_listing *listing, diag *err)
{
    if (json_object_get(p->cases.lines, listing->id)) {
        p->known++;
        return OK;
    }
    if (json_object_size(p->cases.lines) == SUITE_MAX_CASES || p->text.n > SUITE_MAX_BYTES)
        return diag_set(err, ERR_BAD_INPUT, "a suite may have %d cases and %d MiB; select fewer",
                        SUITE_MAX_CASES, SUITE_MAX_BYTES >> 20);
    audit_receipt *receipt;
    TRY(audit_load(p->chosen.reader, listing->place, &receipt, err));
    buf line = {0};
    status s = promote_receipt(receipt, &line, &p->expected, err);
    audit_receipt_free(receipt);
    buf_add_span(&p->text, buf_span(&line));
    buf_free(&line);
    json_object_set_new(p->cases.lines, listing->id, json_true());
    p->added++;
    return s;
}

status promotion_run(promotion *p, diag *err)
{
    for (const audit_listing *listing; (listing = selection_next(&p->chosen, err));)
        if (!listing->is_event || p->chosen.ids.n) /* one that is named is refused */
            TRY(add_receipt(p, listing, err));
    TRY(err->code);
    if (p->added == 0)
        return p->known ? OK : selection_no_match(&p->chosen, err);
    /* In this order, a second try repairs a failure between the two. */
    TRY(golden_file_write(&p->expected, p->path, MODE_PRIVATE, err));
    return file_write(p->suite_path, buf_span(&p->text), MODE_PRIVATE, err);
}

void promotion_free(promotion *p)
{
    selection_close(&p->chosen);
    golden_file_free(&p->expected);
    suite_free(&p->cases);
    buf_free(&p->text);
    free(p->path);
}
