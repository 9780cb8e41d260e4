#include "app/eval/whatif/step.h"

#include "engine/job/job_encoding.h"
#include "request/dialect/dialect.h"

const term skip_terms[SKIPS] = {
    [SKIP_ERASED] = {"erased", "the content was erased"},
    [SKIP_CANCELLED] = {"cancelled", "the recorded answer was cancelled before its end"},
    [SKIP_FAILED] = {"failed", "the recorded request failed"},
    [SKIP_INTERRUPTED] = {"interrupted", "the process ended before it answered"},
    [SKIP_EVENT] = {"event", "the application's own statement, which no model made"},
    [SKIP_COPY] = {"copy", "a request that an earlier whatif sent"},
    [SKIP_UNTOUCHED] = {"untouched", "the change is for another kind of step"},
    [SKIP_NO_FIELD] = {"no_field", "neither answer has any of the chosen fields"},
    [SKIP_REFUSED] = {"refused", "the request would be refused, and so get no answer"},
    [SKIP_UNCHECKED] = {"unchecked", "it could not be run"},
    [SKIP_UNVERIFIED] = {"unverified", "the receipt does not verify"},
};

const term caveat_terms[CAVEATS] = {
    [CAVEAT_FAST] = {"fast", "the recorded answer is from fast mode, and so depended on the load"},
    [CAVEAT_ARITHMETIC] = {"arithmetic", "the arithmetic profile is not the receipt's"},
    [CAVEAT_FRONT_END] = {"front_end", "this release's front end makes, or may make, another job "
                                       "of the recorded request than the receipt's"},
    [CAVEAT_MISMATCH] = {"mismatch", "the receipt's own model and job give another answer than "
                                     "it records; see `verbatim replay`"},
    [CAVEAT_SERVER] = {"server", "the server gave no receipt of invariant mode, so its answer may "
                                 "depend on the load"},
    [CAVEAT_DATE] = {"date", "the server's chat template had today's date, and may show it"},
};

static void skip(whatif_step *s, skip_reason reason, const diag *why)
{
    s->skipped = reason;
    s->why = str_copy(why->message);
}

void step_fail(whatif_step *s, const diag *why)
{
    skip(s, why->code == ERR_BAD_INPUT ? SKIP_REFUSED : SKIP_UNCHECKED, why);
}

static skip_reason obstacle_of(const audit_receipt *r)
{
    if (r->obstacle == RECEIPT_ERASED)
        return SKIP_ERASED;
    if (r->is_event)
        return SKIP_EVENT;
    if (r->obstacle == RECEIPT_INTERRUPTED)
        return SKIP_INTERRUPTED;
    if (strcmp(r->status, "completed") == 0)
        return SKIP_NONE;
    return strcmp(r->status, "cancelled") == 0 ? SKIP_CANCELLED : SKIP_FAILED;
}

static status read_openings(whatif_step *s, diag *err)
{
    const audit_receipt *r = s->receipt;
    TRY(exchange_read(r->request, r->context, r->output, &s->then, err));
    TRY(job_decode(r->job, &s->job, err));
    TRY(trace_decode(r->trace, &s->trace, err));
    return trace_check(&s->trace, &s->job, err);
}

whatif_step *step_new(audit_receipt *receipt, const whatif_change *change)
{
    whatif_step *s = mem_new(1, sizeof *s);
    s->id = str_copy(receipt->id);
    s->receipt = receipt;
    s->skipped = obstacle_of(receipt);
    diag why;
    if (!s->skipped && read_openings(s, &why) != OK)
        skip(s, why.code == ERR_CHECK_FAILED ? SKIP_UNVERIFIED : SKIP_UNCHECKED, &why);
    if (s->skipped)
        return s;
    const api_dialect *dialect = s->then.context.dialect;
    if (json_member_is(s->then.context.metadata, "purpose", COPY_MARK) &&
        json_member(s->then.context.metadata, COPY_MARK))
        s->skipped = SKIP_COPY;
    else if (!change_reaches(change, s->job.model.head.type, dialect->converses))
        s->skipped = SKIP_UNTOUCHED;
    s->request = change_request(change, s->then.request);
    s->dialect = dialect->converses ? &chat_dialect : dialect;
    s->caveats[CAVEAT_FAST] = receipt->obstacle == RECEIPT_FAST_MODE;
    return s;
}

whatif_step *step_unverified(const char *id, const diag *why)
{
    whatif_step *s = mem_new(1, sizeof *s);
    s->id = str_copy(id);
    skip(s, why->code == ERR_CHECK_FAILED ? SKIP_UNVERIFIED : SKIP_UNCHECKED, why);
    return s;
}

void step_free(whatif_step *s)
{
    free(s->id);
    audit_receipt_free(s->receipt);
    free(s->why);
    exchange_free(&s->then);
    job_free(&s->job);
    trace_free(&s->trace);
    json_decref(s->request);
    buf_free(&s->output);
    free(s->policy);
    free(s);
}

status step_choose_policy(const whatif_step *s, const policy_file *file, const char *caller,
                          policy **out, diag *err)
{
    const request_context *then = &s->then.context;
    policy_query query = {then->route, caller, then->user, then->drawn_seed};
    return policy_choose_again(file, &query, policy_id(then->policy), out, err);
}

bool text_follows(span *recorded, span token, bool is_first)
{
    span rest = *recorded;
    if (is_first) {
        span_take(&rest, " ");
        span_take(&token, " ");
    }
    if (!span_starts_with(rest, token))
        return false;
    *recorded = (span){rest.at + token.n, rest.n - token.n};
    return true;
}
