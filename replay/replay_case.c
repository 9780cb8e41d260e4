#include "replay/replay_case.h"

#include "audit/record/record.h"
#include "base/json_read.h"
#include "engine/job/job_encoding.h"
#include "request/output.h"
#include "service/manifest.h"
#include "service/tally.h"

/* A prompt is shown this many tokens either side of where it differs. */
enum { PROMPT_EXCERPT = 128 };

/* ---- The record ---- */

static status check_claims(const replay_case *c, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    const char *ending = tally_of(&c->trace.outcome).status;
    if (strcmp(receipt->status, ending) != 0)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the receipt's status is %.20s, but its trace shows an answer that was %s",
                        receipt->status, ending);
    if (strcmp(predicate_adapter(receipt->predicate),
               job_has_adapter(&c->job) ? digest_label(c->job.adapter).text : "") != 0)
        return diag_set(err, ERR_CHECK_FAILED, "the receipt's adapter is not its job's");
    buf text = {0};
    result_fields_write(&text, &c->job, &c->trace.outcome);
    json_t *fields, *value;
    const char *name;
    status s = json_parse(buf_span(&text), 0, &fields, err);
    json_object_foreach (fields, name, value)
        if (!json_equal(value, json_object_get(receipt->predicate, name)))
            s = diag_set(err, ERR_CHECK_FAILED,
                         "the receipt's field \"%s\" is not what its job and trace give", name);
    json_decref(fields);
    buf_free(&text);
    return s;
}

static status decode(replay_case *c, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    if (json_parse(receipt->manifest, 0, &c->manifest, err) != OK)
        return diag_prefix(err, "the manifest");
    TRY(job_decode(receipt->job, &c->job, err));
    return trace_decode(receipt->trace, &c->trace, err);
}

bool case_read(replay_case *c)
{
    replay_verdict *verdicts = c->result.verdicts;
    receipt_obstacle obstacle = c->result.receipt->obstacle;
    diag err;
    verdicts[ON_RECORD].value = VERDICT_PASS;
    if (obstacle != RECEIPT_REPLAYABLE) {
        replay_verdict_set(&verdicts[ON_BITS], VERDICT_UNCHECKED, "%s",
                           receipt_obstacle_text(obstacle));
        return false;
    }
    if (decode(c, &err) != OK) {
        verdict_value value = err.code == ERR_UNAVAILABLE ? VERDICT_UNCHECKED : VERDICT_FAIL;
        replay_verdict_set(&verdicts[ON_RECORD], value, "%s", err.message);
        return false;
    }
    if (check_claims(c, &err) != OK)
        replay_verdict_set(&verdicts[ON_RECORD], VERDICT_FAIL, "%s", err.message);
    if (trace_check(&c->trace, &c->job, &err) != OK)
        replay_verdict_set(&verdicts[ON_BITS], VERDICT_FAIL, "%s", err.message);
    return verdicts[ON_BITS].value != VERDICT_FAIL;
}

/* ---- The request ---- */

/* What this front end gives differently may be a later fix, if another one made the receipt. */
static void blame_front_end(const replay_case *c, replay_verdict *v, const char *what)
{
    json_t *revision = json_member(c->manifest, "front_end_revision");
    if (!json_is_integer(revision) || json_integer_value(revision) == FRONT_END_REVISION)
        replay_verdict_set(v, VERDICT_FAIL, "%s", what);
    else
        replay_verdict_set(
            v, VERDICT_UNCHECKED,
            "%s. The receipt is from front-end revision %lld and this is revision %d, "
            "which may explain it; replay it with release %.40s",
            what, json_integer_value(revision), FRONT_END_REVISION,
            json_span(json_member(c->manifest, "version")).at);
}

static void add_excerpt(buf *out, const token_list *prompt, size_t around, const tokenizer *t)
{
    size_t first = around - MIN(around, PROMPT_EXCERPT);
    size_t end = MIN(prompt->n, around + PROMPT_EXCERPT);
    buf_add_text(out, first ? "…" : "");
    tokenizer_decode(t, prompt->at + first, end - first, false, out);
    buf_add_text(out, end < prompt->n ? "…" : "");
}

static void show_prompts(replay_case *c, const tokenizer *t)
{
    for (size_t i = 0; i < c->job.prompts.n; i++) {
        const token_list *recorded = &c->job.prompts.at[i];
        const token_list *asked =
            i < c->rebuilt.job.prompts.n ? &c->rebuilt.job.prompts.at[i] : NULL;
        size_t same = 0;
        while (asked && same < MIN(recorded->n, asked->n) && recorded->at[same] == asked->at[same])
            same++;
        if (asked && same == recorded->n && same == asked->n)
            continue;
        add_excerpt(&c->result.recorded_prompt, recorded, same, t);
        if (asked)
            add_excerpt(&c->result.requested_prompt, asked, same, t);
        return;
    }
}

static status rebuild(replay_case *c, const front_end *front, diag *err)
{
    const audit_receipt *receipt = c->result.receipt;
    request_context context;
    TRY(context_decode(receipt->context, &context, err));
    json_t *claimed = json_member(receipt->predicate, "policy");
    status s;
    if (!span_is(json_span(json_member(receipt->predicate, "chat_template")),
                 context.chat_template ? template_label(context.chat_template).text : ""))
        s = diag_set(err, ERR_CHECK_FAILED,
                     "the receipt's chat template is not the one that the request ran under");
    else if (span_is(json_span(json_member(claimed, "id")), policy_id(context.policy)) &&
             span_is(json_span(json_member(claimed, "digest")),
                     digest_label(policy_digest(context.policy)).text))
        s = api_request_parse(front, receipt->request, &context, &c->rebuilt, err);
    else
        s = diag_set(err, ERR_CHECK_FAILED,
                     "the receipt's policy is not the %s that the request ran under",
                     policy_id(context.policy));
    context_free(&context);
    return s;
}

void case_judge_request(replay_case *c, const loaded_model *m)
{
    replay_verdict *v = &c->result.verdicts[ON_REQUEST];
    if (!m->front) {
        replay_verdict_set(v, VERDICT_UNCHECKED, "%s", m->front_error.message);
        return;
    }
    diag err;
    buf field = {0};
    status s = rebuild(c, m->front, &err);
    if (s == OK && !job_difference(&c->job, &c->rebuilt.job, &field)) {
        v->value = VERDICT_PASS;
        return;
    }
    show_prompts(c, m->front->tokenizer);
    span recorded = buf_span(&c->result.recorded_prompt);
    bool look_alike = recorded.n && span_equal(recorded, buf_span(&c->result.requested_prompt));
    if (s == OK)
        diag_set(&err, ERR_BAD_INPUT,
                 "the request does not give the recorded job: they differ in %s%s", field.at,
                 look_alike ? ", which spell the same text in other tokens" : "");
    else if (s != ERR_CHECK_FAILED)
        diag_prefix(&err, "the request gives no job");
    if (s == ERR_CHECK_FAILED)
        replay_verdict_set(v, VERDICT_FAIL, "%s", err.message);
    else
        blame_front_end(c, v, err.message);
    buf_free(&field);
}

/* ---- The outcome ---- */

static bool raw_text_holds(replay_case *c, replay_verdict *v)
{
    const outcome *recorded = &c->trace.outcome;
    for (size_t i = 0; i < recorded->choices.n; i++) {
        const choice *want = &recorded->choices.at[i], *got = &c->computed.choices.at[i];
        if (!span_equal(buf_span(&want->text), buf_span(&got->text)))
            replay_verdict_set(v, VERDICT_FAIL,
                               "the text of choice %zu is not what its tokens spell", i);
        else if (!digest_equal(c->trace.choice_logprobs.at[i],
                               logprobs_digest(&got->rows, want->rows.tokens.n)))
            replay_verdict_set(v, VERDICT_FAIL, "the logprobs of choice %zu are not the model's",
                               i);
        if (v->value == VERDICT_FAIL)
            return false;
    }
    for (size_t i = 0; i < recorded->prompts.n; i++) {
        digest got = logprobs_digest(&c->computed.prompts.at[i], recorded->prompts.at[i].hashes.n);
        if (!digest_equal(c->trace.prompt_logprobs.at[i], got)) {
            replay_verdict_set(v, VERDICT_FAIL, "the logprobs of prompt %zu are not the model's",
                               i);
            return false;
        }
    }
    return true;
}

/* The message as the request asks to see it, made from the recorded job and ends. */
static void judge_message(replay_case *c, replay_verdict *v)
{
    if (!c->rebuilt.front || c->rebuilt.job.prompts.n != c->job.prompts.n)
        return;
    api_request shown = c->rebuilt;
    shown.job = c->job;
    for (size_t i = 0; i < c->computed.choices.n; i++)
        c->computed.choices.at[i].finish = c->trace.outcome.choices.at[i].finish;
    buf output = {0};
    output_write(&output, &shown, &c->computed);
    span signed_output = c->result.receipt->output;
    if (span_equal(buf_span(&output), signed_output)) {
        v->value = VERDICT_PASS;
    } else {
        size_t same = 0;
        while (same < MIN(output.n, signed_output.n) && output.at[same] == signed_output.at[same])
            same++;
        size_t from = same - MIN(same, 40);
        diag what;
        diag_set(&what, ERR_CHECK_FAILED,
                 "the delivered output is not what the tokens give: it has `%.*s` for `%.120s`",
                 (int)MIN(signed_output.n - from, 120), signed_output.at + from, output.at + from);
        blame_front_end(c, v, what.message);
    }
    buf_free(&output);
}

static bool has_recorded_tokens(const replay_case *c)
{
    for (size_t i = 0; i < c->computed.choices.n; i++) {
        const token_list *want = &c->trace.outcome.choices.at[i].rows.tokens;
        const token_list *got = &c->computed.choices.at[i].rows.tokens;
        if (want->n != got->n || (got->n && memcmp(want->at, got->at, got->n * sizeof *got->at)))
            return false;
    }
    return true;
}

void case_judge_outcome(replay_case *c, const vocab *v)
{
    replay_result *r = &c->result;
    replay_verdict *bits = &r->verdicts[ON_BITS], *text = &r->verdicts[ON_TEXT];
    r->tokens = arch_pools(&c->job.model) ? job_prompt_tokens(&c->job)
                                          : tally_of(&c->computed).completion_tokens;
    r->first_diff = first_difference(&c->trace.outcome, &c->computed);
    difference_explain(&r->first_diff, &c->computed, v);
    if (r->first_diff.kind != DIFFER_NOWHERE && c->computed.error.code == ERR_UNAVAILABLE) {
        /* It may be this machine that failed. */
        replay_verdict_set(bits, VERDICT_UNCHECKED, "%s", c->computed.error.message);
        return;
    }
    bits->value = r->first_diff.kind == DIFFER_NOWHERE ? VERDICT_PASS : VERDICT_FAIL;
    if (bits->value == VERDICT_FAIL)
        difference_describe(&bits->why, &r->first_diff);
    if (r->first_diff.kind != DIFFER_IN_VALUES && has_recorded_tokens(c) && raw_text_holds(c, text))
        judge_message(c, text);
}

void case_free(replay_case *c)
{
    outcome_free(&c->computed);
    api_request_free(&c->rebuilt);
    trace_free(&c->trace);
    job_free(&c->job);
    json_decref(c->manifest);
    replay_result_free(&c->result);
}
