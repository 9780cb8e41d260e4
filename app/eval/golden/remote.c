#include "app/eval/golden/remote.h"

#include "app/eval/margin.h"
#include "audit/verify/verify.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/json_field.h"
#include "base/json_write.h"
#include "replay/golden/answer.h"
#include "request/output.h"

typedef struct {
    golden_check *check;
    const golden_server *server;
    VEC(golden_item *) items;
    VEC(client_request) requests; /* which own their bodies */
    size_t tokens, tokens_done;
    double began;
    bool estimated;
} run;

/* ---- Requests ---- */

policy_file *golden_server_policies(const client *c)
{
    buf text = {0};
    policy_file *file = NULL;
    diag ignored; /* each case that turns out to need them says so */
    if (client_get(c, "policies", &text, &ignored) == OK)
        policy_file_parse(buf_span(&text), &file, &ignored);
    buf_free(&text);
    return file;
}

static json_t *user_for(const run *r, const golden_item *item)
{
    policy_query query = {
        .route = json_member_text(item->asked->body, "route"),
        .caller = json_string_value(json_array_get(json_member(item->variant, "callers"), 0))};
    char *name =
        policy_user_for(r->check->policies, query, item->variant ? item->policy : NULL, "golden");
    json_t *user = json_string(name);
    free(name);
    return user;
}

static void fix_seed(const run *r, const golden_item *item, json_t *body)
{
    const json_t *own = json_member(body, "seed");
    if ((own && json_number_value(own) != -1) ||
        (item->policy && policy_setting(item->policy, "seed")))
        return;
    json_object_set_new(body, "seed",
                        json_sprintf("%llu", (unsigned long long)r->check->expected.seed));
}

static void add_request(run *r, golden_item *item)
{
    json_t *body = body_without_references(item->asked->body);
    json_object_set_new(body, "model", json_string(client_model_name(r->server->client)));
    json_object_set_new(body, "user", user_for(r, item));
    json_object_set_new(body, "return_token_ids", json_true());
    if (!dialect_pools(item->asked->dialect)) {
        fix_seed(r, item, body);
        if (!item->asked->dialect->has_one_choice) /* those have no logprobs */
            ask_for_margins(body, item->asked->dialect->converses);
    }
    buf text = {0};
    jw_value(&text, NULL, body);
    json_decref(body);
    vec_push(&r->requests,
             (client_request){.body = buf_span(&text), .dialect = item->asked->dialect});
    vec_push(&r->items, item);
    item->answer = answer_new(item->asked->body);
    r->tokens += golden_item_tokens(item);
}

/* ---- Responses ---- */

/* With no trust file, the text and the request are still held against the receipt. */
static status check_receipt(const run *r, const saved_response *saved, span request, diag *err)
{
    response_claim claim = {saved->id, saved->audit, buf_span(&saved->output), .request = &request};
    audit_report *v;
    TRY(verify_response(&claim, &(verify_options){.trust_file = r->server->trust_file}, &v, err));
    status s = audit_report_status(v);
    if (s == ERR_UNAVAILABLE && !r->server->trust_file)
        s = OK;
    for (size_t i = 0; s != OK && i < v->findings.n; i++)
        if (i == 0 || v->findings.at[i].failed)
            diag_set(err, s, "%s", v->findings.at[i].message);
    audit_report_free(v);
    return s;
}

static bool have_same_policy(const json_t *a, const json_t *b)
{
    return answers_share(a, b, "policy") && answers_share(a, b, "policy_digest");
}

/* A server that has not yet loaded an edited policy would pass the edit without having run it. */
static bool server_lags(const run *r, const golden_item *item)
{
    if (!r->check->policies || !have_same_policy(item->recorded, item->answer))
        return false;
    json_t *listed = json_object();
    answer_pin_policy(listed, policy_id(item->policy), policy_digest(item->policy));
    bool lags = !have_same_policy(listed, item->answer);
    json_decref(listed);
    return lags;
}

static status pin_predicate(const run *r, golden_item *item, const json_t *predicate, diag *err)
{
    const char *ran_under = predicate_text(predicate, "policy", "id");
    digest content = {0};
    digest_parse(span_of(predicate_text(predicate, "policy", "digest")), &content);
    if (strcmp(predicate_text(predicate, "mode", NULL), "invariant") != 0)
        return diag_set(err, ERR_UNAVAILABLE, "the server is not in invariant mode");
    if (!r->check->policies && strcmp(ran_under, POLICY_DEFAULT_ID) != 0)
        return diag_set(err, ERR_UNAVAILABLE,
                        "it ran under %s, whose seed and variants are unknown, since /v1/policies "
                        "could not be read; give the server's file with --policies",
                        ran_under);
    if (item->variant && strcmp(ran_under, policy_id(item->policy)) != 0)
        return diag_set(err, ERR_UNAVAILABLE,
                        "the server ran it under %s: this variant has no weight for this API key, "
                        "or --policies is not the server's file",
                        ran_under);
    answer_pin_origin(item->answer, predicate);
    answer_pin_policy(item->answer, ran_under, content);
    if (server_lags(r, item))
        return diag_set(err, ERR_UNAVAILABLE,
                        "the server still runs %s as it was recorded, and not what --policies has",
                        ran_under);
    if (!r->check->runtime)
        r->check->runtime = runtime_note(predicate);
    return OK;
}

static status pin_receipt(const run *r, golden_item *item, const json_t *audit, diag *err)
{
    buf envelope = {0};
    base64_decode(&envelope, json_span(json_member(audit, "receipt")));
    record receipt = {0};
    status s = record_read(buf_span(&envelope), NULL, &receipt, err);
    if (s == OK)
        s = pin_predicate(r, item, receipt.predicate, err);
    record_free(&receipt);
    buf_free(&envelope);
    return s;
}

static void explain(golden_item *item, const json_t *response)
{
    difference *d = &item->first_diff;
    size_t index = d->index, position = d->position;
    if (d->kind == DIFFER_IN_VALUES || json_is_true(json_member(item->asked->body, "echo")))
        return;
    const json_t *logprobs =
        json_member(json_array_get(json_member(response, "choices"), index), "logprobs");
    const json_t *entry = json_array_get(json_member(logprobs, "content"), position);
    json_t *spelling = entry ? json_member(entry, "token")
                             : json_array_get(json_member(logprobs, "tokens"), position);
    d->margin =
        logprob_margin(entry ? json_member(entry, "top_logprobs")
                             : json_array_get(json_member(logprobs, "top_logprobs"), position));
    d->computed.spelled = d->computed.goes_on && json_is_string(spelling);
    buf_add_span(&d->computed.text, json_span(spelling));
}

static status read_answer(const run *r, const client_reply *reply, const saved_response *saved,
                          diag *err)
{
    golden_item *item = r->items.at[reply->index];
    TRY(check_receipt(r, saved, r->requests.at[reply->index].body, err));
    TRY(pin_receipt(r, item, saved->audit, err));
    json_t *response;
    TRY(json_parse(buf_span(&reply->body), 0, &response, err));
    status s = answer_add_response(item->answer, response, buf_span(&saved->output), err);
    if (s == OK) {
        item->first_diff = answer_difference(item->recorded, item->answer);
        explain(item, response);
    }
    json_decref(response);
    return s;
}

static status keep_evidence(const run *r, const client_reply *reply, const char *id, diag *err)
{
    golden_item *item = r->items.at[reply->index];
    char *request = str_format("%s/%s.request.json", r->server->evidence, id);
    item->evidence = str_format("%s/%s.response.json", r->server->evidence, id);
    status s =
        file_write(request, r->requests.at[reply->index].body, r->server->evidence_mode, err);
    free(request);
    return s == OK
               ? file_write(item->evidence, buf_span(&reply->body), r->server->evidence_mode, err)
               : s;
}

static status take_response(const run *r, const client_reply *reply, diag *err)
{
    diag *flaw = &r->items.at[reply->index]->error, why;
    saved_response saved;
    status kept = OK, s = saved_response_read(buf_span(&reply->body), &saved, &why);
    if (s == OK && (!json_member(saved.audit, "receipt") || !saved.id ||
                    !is_simple_name(span_of(saved.id), RECEIPT_ID_MAX_BYTES, "_-")))
        s = diag_set(&why, ERR_UNAVAILABLE,
                     "it has no receipt; --url needs `verbatim serve`, and no gateway that drops "
                     "`audit`");
    if (s == OK) {
        kept = keep_evidence(r, reply, saved.id, err);
        s = read_answer(r, reply, &saved, &why);
    }
    if (s != OK) /* a bad response is never the suite's fault */
        diag_set(flaw, s == ERR_CHECK_FAILED ? s : ERR_UNAVAILABLE, "the server's response: %s",
                 why.message);
    saved_response_free(&saved);
    return kept;
}

/* A server's speed shows only once it has answered about as many as it was first sent. */
static void watch(run *r, const client_reply *reply)
{
    r->tokens_done += golden_item_tokens(r->items.at[reply->index]);
    if (!r->estimated && reply->index + 1 >= r->server->load && r->tokens_done) {
        double spent = clock_seconds() - r->began;
        double seconds = spent * (double)r->tokens / (double)r->tokens_done;
        r->estimated = true;
        if (seconds - spent >= GOLDEN_LONG_SECONDS)
            r->check->on_estimate(r->items.n, r->tokens, seconds);
    }
    r->check->on_progress("tokens", r->tokens_done, r->tokens);
}

static status on_reply(void *user, client_reply *reply, diag *err)
{
    run *r = user;
    watch(r, reply);
    r->items.at[reply->index]->error = reply->error;
    return reply->error.code == OK ? take_response(r, reply, err) : OK;
}

status golden_run_remote(golden_check *c, const golden_server *server, diag *err)
{
    TRY(make_folders(server->evidence, 0777, err));
    run r = {.check = c, .server = server};
    for (size_t i = 0; i < c->roster.items.n; i++)
        if (golden_item_is_due(&c->roster.items.at[i]))
            add_request(&r, &c->roster.items.at[i]);
    r.began = clock_seconds();
    status s = client_run(server->client, r.requests.at, r.requests.n,
                          &(client_pace){server->load, on_reply, .user = &r}, err);
    for (size_t i = 0; i < r.requests.n; i++)
        free((char *)r.requests.at[i].body.at);
    vec_free(&r.requests);
    vec_free(&r.items);
    return s;
}
