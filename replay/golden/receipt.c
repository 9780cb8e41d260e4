#include "replay/golden/receipt.h"

#include "base/clock.h"
#include "engine/job/job_encoding.h"
#include "replay/golden/answer.h"
#include "request/body.h"

enum { RECEIPT_IDS_MAX_BYTES = 16 << 20 };

status receipt_contents_read(const audit_receipt *receipt, receipt_contents *out, diag *err)
{
    if (receipt->obstacle != RECEIPT_REPLAYABLE)
        return diag_set(err, ERR_BAD_INPUT, "%s", receipt_obstacle_text(receipt->obstacle));
    if (strcmp(receipt->status, "completed") != 0)
        return diag_set(err, ERR_BAD_INPUT, "it was %s; select with --status completed",
                        receipt->status);
    TRY(body_parse(receipt->request, &out->request, err));
    TRY(json_parse(receipt->manifest, 0, &out->manifest, err));
    TRY(context_decode(receipt->context, &out->context, err));
    TRY(job_decode(receipt->job, &out->job, err));
    TRY(trace_decode(receipt->trace, &out->trace, err));
    return trace_check(&out->trace, &out->job, err);
}

void receipt_contents_free(receipt_contents *c)
{
    json_decref(c->request);
    json_decref(c->manifest);
    context_free(&c->context);
    job_free(&c->job);
    trace_free(&c->trace);
}

status answer_add_receipt(json_t *answer, const audit_receipt *receipt, const receipt_contents *c,
                          diag *err)
{
    answer_pin_origin(answer, c->manifest);
    answer_pin_template(answer, c->context.chat_template);
    answer_pin_policy(answer, policy_id(c->context.policy), policy_digest(c->context.policy));
    answer_pin_job(answer, &c->job, c->context.limits.context);
    TRY(answer_add_outcome(answer, &c->job, &c->trace.outcome, receipt->output, err));
    return answer_check(answer, err);
}

/* ---- A check whose answers are receipts ---- */

/* A route that came by a header or a path is in the case's body. */
static bool answers_its_case(const golden_item *item, const receipt_contents *c)
{
    json_t *body = json_copy(c->request);
    if (c->context.route)
        json_object_set_new(body, "route", json_string(c->context.route));
    json_t *signed_pin = answer_new(body);
    bool same = answers_share(signed_pin, item->answer, "request");
    json_decref(signed_pin);
    json_decref(body);
    return same && c->context.dialect == item->asked->dialect;
}

/* Otherwise a model, given the same case, would not give this answer. */
static status check_fit(const golden_check *check, const golden_item *item,
                        const receipt_contents *c, diag *err)
{
    int64_t date_ms = item->date_ms;
    policy_template_clock(c->context.policy, &date_ms);
    if (!answers_its_case(item, c))
        return diag_set(err, ERR_BAD_INPUT, "it answers another request");
    if (c->context.drawn_seed != check->expected.seed || c->context.clock_ms != date_ms)
        return diag_set(err, ERR_BAD_INPUT,
                        "it needs a server with --default-seed %llu --template-date %.10s",
                        (unsigned long long)check->expected.seed, time_format(item->date_ms).text);
    return OK;
}

static status take_receipt(golden_check *check, golden_item *item, const audit_receipt *receipt,
                           diag *err)
{
    receipt_contents c = {0};
    status s = receipt_contents_read(receipt, &c, err);
    if (s == OK)
        s = check_fit(check, item, &c, err);
    if (s == OK)
        s = answer_add_receipt(item->answer, receipt, &c, err);
    if (s == OK)
        item->first_diff = answer_difference(item->recorded, item->answer);
    if (s == OK && !check->runtime)
        check->runtime = runtime_note(c.manifest);
    receipt_contents_free(&c);
    return s;
}

static status load_by_id(audit_reader *reader, const char *id, audit_receipt **out, diag *err)
{
    audit_filter filter = {.ids = &id, .n_ids = 1};
    audit_selection *found = audit_select(reader, &filter);
    const audit_listing *listing;
    status s = audit_selection_next(found, &listing, err);
    if (s == OK)
        s = listing ? audit_load(reader, listing->place, out, err)
                    : diag_set(err, ERR_BAD_INPUT, "there is no such receipt");
    audit_selection_free(found);
    return s;
}

static void answer_item(golden_check *check, golden_item *item, audit_reader *reader,
                        const char *id)
{
    item->answer = answer_new(item->asked->body);
    item->job_must_hold = true;
    if (!id || !*id) {
        diag_set(&item->error, ERR_UNAVAILABLE, "--receipts names no receipt for it");
        return;
    }
    audit_receipt *receipt = NULL;
    diag why;
    status s = load_by_id(reader, id, &receipt, &why);
    if (s == OK)
        s = take_receipt(check, item, receipt, &why);
    if (s != OK) /* a bad receipt is never the suite's fault */
        diag_set(&item->error, s == ERR_CHECK_FAILED ? s : ERR_UNAVAILABLE, "receipt %.200s: %s",
                 id, why.message);
    audit_receipt_free(receipt);
}

static status read_ids(const char *path, json_t **out, diag *err)
{
    TRY(json_parse_file(path, RECEIPT_IDS_MAX_BYTES, 0, out, err));
    if (json_is_object(*out))
        return OK;
    return diag_set(err, ERR_BAD_INPUT, "%s must be an object of receipts' ids, by custom_id",
                    path);
}

status golden_run_receipts(golden_check *c, const char *ids_path, const char *store,
                           const key_options *keys, const char *trust_file, diag *err)
{
    json_t *ids = NULL;
    audit_reader *reader = NULL;
    status s = read_ids(ids_path, &ids, err);
    if (s == OK && c->cases.cases.n)
        s = audit_reader_open(&store, 1, trust_file, &reader, err);
    if (s == OK && reader)
        s = audit_reader_use_keys(reader, keys, err);
    vec_foreach (golden_item, item, &c->roster.items)
        if (s == OK && golden_item_is_due(item))
            answer_item(c, item, reader, json_member_text(ids, item->id));
    audit_reader_free(reader);
    json_decref(ids);
    return s;
}
