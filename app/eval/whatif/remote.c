#include "app/eval/whatif/remote.h"

#include "app/eval/golden/remote.h"
#include "app/eval/margin.h"
#include "audit/record/record.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "replay/golden/suite.h"
#include "request/output.h"

enum { DATE_CHARACTERS = 10 };

typedef struct {
    whatif_step *step;
    bool has_pinned_date; /* by its policy there */
} sent_step;

struct remote_runner {
    const whatif_change *change;
    client *client;
    json_t *models;        /* the server's list */
    policy_file *policies; /* NULL unless the server is Verbatim */
    size_t load;

    VEC(sent_step) sent;
    size_t done;
    batch_watcher watcher;
};

/* ---- The server's models ---- */

static const json_t *listed_as(const remote_runner *r, const char *name)
{
    const json_t *entry;
    size_t i;
    json_array_foreach (r->models, i, entry)
        if (name && json_member_is(entry, "id", name))
            return entry;
    return NULL;
}

/* Other servers do not say. */
static head_type kind_of(const json_t *entry)
{
    for (head_type kind = 0; kind < HEAD_TYPES; kind++)
        if (json_member_is(entry, "kind", model_kind_names[kind]))
            return kind;
    return HEAD_LOGITS;
}

/* The user's; else the recorded one, if the server has it; else its first of the kind; or NULL. */
static const char *model_for(const remote_runner *r, const whatif_step *s)
{
    head_type kind = s->job.model.head.type;
    const char *recorded = json_member_text(s->request, "model");
    const char *own_digest = predicate_text(s->receipt->predicate, "model", "digest");
    if (r->change->models[kind].name)
        return r->change->models[kind].name;
    if (listed_as(r, recorded))
        return recorded;
    const json_t *entry, *found = NULL;
    size_t i;
    json_array_foreach (r->models, i, entry)
        if (json_member_is(entry, "digest", own_digest) || (!found && kind_of(entry) == kind))
            found = entry;
    return json_member_text(found, "id");
}

static status list_models(remote_runner *r, diag *err)
{
    buf text = {0};
    json_t *list = NULL;
    status s = client_get(r->client, "models", &text, err);
    if (s == OK && json_parse(buf_span(&text), 0, &list, err) == OK)
        r->models = json_incref(json_member(list, "data"));
    if (s == OK && !json_array_size(r->models))
        s = diag_set(err, ERR_UNAVAILABLE, "the server's /v1/models lists no model");
    json_decref(list);
    buf_free(&text);
    return s;
}

status remote_runner_open(whatif_change *change, const str_list *names, size_t load,
                          remote_runner **out, diag *err)
{
    remote_runner *r = *out = mem_new(1, sizeof *r);
    *r = (remote_runner){.change = change, .load = load};
    TRY(client_remote(change->url, "", &r->client, err));
    TRY(list_models(r, err));
    r->policies = golden_server_policies(r->client);
    vec_foreach (char *const, name, names) {
        const json_t *entry = listed_as(r, *name);
        head_type kind = kind_of(entry);
        TRY(change_replace_model(change, kind, *name, NULL, err));
        digest claimed;
        if (digest_parse(json_span(json_member(entry, "digest")), &claimed))
            change->models[kind].digest = digest_label(claimed);
    }
    return OK;
}

void remote_runner_free(remote_runner *r)
{
    if (!r)
        return;
    client_free(r->client);
    json_decref(r->models);
    policy_file_release(r->policies);
    vec_free(&r->sent);
    free(r);
}

/* ---- Requests ---- */

/* A body can bring the recorded seed and ceiling, unless the policy `there` has its own. */
static void pin_sampling(json_t *body, const whatif_step *s, const policy *there)
{
    const json_t *own = json_member(body, "seed");
    uint64_t seed = s->job.sampling.seed;
    if ((!own || json_number_value(own) == -1) && !(there && policy_setting(there, "seed")))
        json_object_set_new(body, "seed",
                            seed <= INT64_MAX ? json_integer((json_int_t)seed)
                                              : json_sprintf("%llu", (unsigned long long)seed));
    int32_t ceiling = s->then.context.limits.max_tokens;
    if (ceiling && ceiling == s->job.stop.max_tokens && !json_member(body, "max_tokens") &&
        !json_member(body, "max_completion_tokens") &&
        !(there && policy_setting(there, "max_tokens")))
        json_object_set_new(body, "max_tokens", json_integer(ceiling));
}

/* A made-up user leads to the variant that the real one would get. */
static void address_to_verbatim(json_t *body, const remote_runner *r, const whatif_step *s,
                                const policy *there)
{
    const char *route = s->then.context.route;
    char *user = policy_user_for(r->policies, (policy_query){.route = route}, there, COPY_MARK);
    json_object_update_new(body, json_pack("{ss, ss*, s{ss, ss}}", "user", user, "route", route,
                                           "metadata", "purpose", COPY_MARK, COPY_MARK, s->id));
    if (!arch_pools(&s->job.model))
        json_object_set_new(body, "return_token_ids", json_true());
    free(user);
}

static status write_body(const remote_runner *r, sent_step *e, buf *out, diag *err)
{
    static const char *const also_withheld[] = {"custom_id", "prompt_version", "prompt_cache_key",
                                                "route", "store"};
    const whatif_step *s = e->step;
    const char *name = model_for(r, s);
    if (!name)
        return diag_set(err, ERR_UNAVAILABLE, "the server lists no model for %s",
                        model_kind_names[s->job.model.head.type]);
    policy *there = NULL;
    if (r->policies)
        TRY(step_choose_policy(s, r->policies, NULL, &there, err));
    int64_t pinned;
    e->has_pinned_date = there && policy_template_clock(there, &pinned);

    json_t *body = body_without_references(s->request);
    for (size_t i = 0; i < COUNT_OF(also_withheld); i++)
        json_object_del(body, also_withheld[i]);
    json_set_span(body, "model", span_of(name));
    if (there)
        address_to_verbatim(body, r, s, there);
    if (!arch_pools(&s->job.model)) {
        pin_sampling(body, s, there);
        ask_for_margins(body, s->dialect->converses);
    }
    jw_value(out, NULL, body);
    json_decref(body);
    policy_release(there);
    return OK;
}

/* ---- Responses ---- */

static bool has_recorded_prompt(const whatif_step *s, const json_t *response)
{
    const json_t *ids = json_member(response, "prompt_token_ids");
    const token_list *prompt = &s->job.prompts.at[0];
    bool same = json_array_size(ids) == prompt->n;
    for (size_t i = 0; same && i < prompt->n; i++)
        same = json_integer_value(json_array_get(ids, i)) == prompt->at[i];
    return same;
}

/* These are the server's own words: its signature is not checked. */
static void note_caveats(const sent_step *e, const json_t *response)
{
    whatif_step *s = e->step;
    buf envelope = {0};
    record receipt = {0};
    diag none;
    bool has_receipt =
        base64_decode(&envelope,
                      json_span(json_member(json_member(response, "audit"), "receipt"))) &&
        record_read(buf_span(&envelope), NULL, &receipt, &none) == OK;
    const json_t *now = receipt.predicate, *then = s->receipt->predicate;
    s->caveats[CAVEAT_SERVER] = strcmp(predicate_text(now, "mode", NULL), "invariant") != 0;
    if (has_receipt) {
        s->policy = str_copy(predicate_text(now, "policy", "id"));
        s->caveats[CAVEAT_ARITHMETIC] = strcmp(predicate_text(now, "arithmetic", NULL),
                                               predicate_text(then, "arithmetic", NULL)) != 0;
        s->caveats[CAVEAT_DATE] =
            s->dialect->converses && !e->has_pinned_date && !has_recorded_prompt(s, response) &&
            strncmp(receipt.time, time_format(s->then.context.clock_ms).text, DATE_CHARACTERS) != 0;
    }
    record_free(&receipt);
    buf_free(&envelope);
}

/* A chat's logprobs have an object for each token, and a completion's have parallel lists. */
static json_t *logprob_part(const json_t *logprobs, size_t at, const char *in_chat,
                            const char *in_completion)
{
    const json_t *content = json_member(logprobs, "content");
    return content ? json_member(json_array_get(content, at), in_chat)
                   : json_array_get(json_member(logprobs, in_completion), at);
}

/* The server's tokenizer is unknown, so a token is the record's if its id or its text is. */
static departure departure_in(const choice *then, const json_t *now, size_t index)
{
    const json_t *logprobs = json_member(now, "logprobs"), *ids = json_member(now, "token_ids");
    span rest = buf_span(&then->text);
    buf bytes = {0};
    size_t at = 0;
    const json_t *token;
    for (; (token = logprob_part(logprobs, at, "token", "tokens")); at++) {
        const json_t *exact = logprob_part(logprobs, at, "bytes", ""),
                     *id = json_array_get(ids, at);
        buf_truncate(&bytes, 0);
        for (size_t i = 0; i < json_array_size(exact); i++)
            buf_add_char(&bytes, (char)json_integer_value(json_array_get(exact, i)));
        if (!text_follows(&rest, exact ? buf_span(&bytes) : json_span(token), at == 0) &&
            !(id && at < then->rows.tokens.n && json_integer_value(id) == then->rows.tokens.at[at]))
            break;
    }
    buf_free(&bytes);
    return (departure){token != NULL, index, at,
                       logprob_margin(logprob_part(logprobs, at, "top_logprobs", "top_logprobs"))};
}

static void find_departure(whatif_step *s, const json_t *response)
{
    const outcome *then = &s->trace.outcome;
    if (json_is_true(json_member(s->request, "echo")))
        return;
    for (size_t i = 0; i < then->choices.n && !s->left.found; i++)
        s->left = departure_in(&then->choices.at[i],
                               json_array_get(json_member(response, "choices"), i), i);
}

static status read_response(const sent_step *e, span text, diag *err)
{
    saved_response saved;
    json_t *response = NULL;
    bool readable = saved_response_read(text, &saved, err) == OK &&
                    json_parse(text, JSON_AS_SENT, &response, err) == OK;
    if (readable) {
        buf_add_span(&e->step->output, buf_span(&saved.output));
        note_caveats(e, response);
        find_departure(e->step, response);
    }
    saved_response_free(&saved);
    json_decref(response);
    if (readable)
        return OK;
    err->code = ERR_UNAVAILABLE;
    return diag_prefix(err, "the server's response");
}

static status on_reply(void *user, client_reply *reply, diag *err)
{
    (void)err;
    remote_runner *r = user;
    const sent_step *e = &r->sent.at[reply->index];
    if (reply->error.code != OK || read_response(e, buf_span(&reply->body), &reply->error) != OK)
        step_fail(e->step, &reply->error);
    r->watcher.tell(r->watcher.user, ++r->done);
    return OK;
}

status remote_run(remote_runner *r, whatif_step *const *steps, size_t n, batch_watcher watcher,
                  diag *err)
{
    VEC(client_request) requests = {0}; /* which own their bodies */
    r->sent.n = 0;
    for (size_t i = 0; i < n; i++) {
        sent_step e = {.step = steps[i]};
        buf body = {0};
        diag why;
        if (!e.step->skipped && write_body(r, &e, &body, &why) != OK)
            step_fail(e.step, &why);
        if (e.step->skipped)
            continue;
        vec_push(&r->sent, e);
        vec_push(&requests, (client_request){buf_span(&body), e.step->dialect});
    }
    r->watcher = watcher;
    r->done = n - requests.n;
    status s = client_run(r->client, requests.at, requests.n,
                          &(client_pace){r->load, on_reply, .user = r}, err);
    vec_foreach (client_request, request, &requests)
        free((char *)request->body.at);
    vec_free(&requests);
    return s;
}
