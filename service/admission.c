/* A request from its body until the engine is done with it. */

#include "audit/store/folder.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "engine/job/job_encoding.h"
#include "engine/schedule/boarding.h"
#include "request/body.h"
#include "request/dialect/dialect.h"
#include "service/state.h"

/* ---- Preparing ---- */

static digest scope_of(const char *caller, const char *cache_salt)
{
    buf both = {0};
    jw_text(&both, NULL, caller);
    jw_text(&both, NULL, cache_salt);
    digest scope = sha256(buf_span(&both));
    buf_free(&both);
    return scope;
}

static uint64_t number_of(digest d)
{
    uint64_t number;
    memcpy(&number, d.bytes, sizeof number);
    return number | 1;
}

uint64_t owner_of(const char *caller)
{
    return caller ? number_of(sha256(span_of(caller))) : 0;
}

/* How fast an answer begins shows whether its prompt was cached, so one end user could otherwise
 * test guesses at what another had asked. */
static cache_fence fence_of(const request_context *c, const delivery *d)
{
    if (!c->user && !c->safety_identifier)
        return (cache_fence){0};
    buf who = {0};
    jw_text(&who, NULL, c->user);
    jw_value(&who, NULL, c->safety_identifier);
    cache_fence fence = {d->common_tokens, number_of(sha256(buf_span(&who)))};
    buf_free(&who);
    return fence;
}

/* One route may serve a whole pipeline, so a policy that names the model of one of its steps does
 * not keep the others from embedding or reranking. */
static bool is_for_another_step(const model_set *models, const served_model *chosen,
                                const policy *p)
{
    const arch *own = &chosen->loaded.model->arch;
    diag ignored;
    for (size_t i = 0; arch_pools(own) && i < models->n; i++)
        if (models->at[i].loaded.model->arch.head.type != own->head.type &&
            policy_check_runtime(p, &models->at[i].runtime, &ignored) == OK)
            return true;
    return false;
}

/* The policy file is in force if some model meets each policy, which need not be this one. */
static status choose_model(service_request *r, const service_input *input,
                           const request_context *context, diag *err)
{
    const model_set *models = &r->service->models;
    r->model = &models->at[0];
    if (input->chooses_model || models->n > 1)
        TRY(model_set_choose(models, input->parsed, context->dialect, &r->model, err));
    r->summary.model = r->model->name;
    if (policy_check_runtime(context->policy, &r->model->runtime, err) == OK ||
        is_for_another_step(models, r->model, context->policy))
        return OK;
    return diag_field(err, "model",
                      "policy %s requires another model than \"%s\"; ask for that one, or use "
                      "another route",
                      policy_id(context->policy), r->model->name);
}

/* From its admission to its response, at once, since a sweep's requests all end together. */
static size_t bytes_in_all(const api_request *r, size_t body)
{
    enum { RECORD_BYTES = 32 << 10, COPIES = 4 };
    size_t openings = body + r->job.grammar.n + sizeof(int32_t) * job_prompt_tokens(&r->job);
    return RECORD_BYTES + COPIES * openings + running_footprint(r, 0) + receipt_footprint(r, NULL) +
           memory_for_response(r, response_length_roughly(r, NULL));
}

static submission submission_for(const service_request *r)
{
    return (submission){.job = &r->parsed.job,
                        .open_ended = r->parsed.delivery.open_ended,
                        .owner = r->owner,
                        .cache_scope = r->cache_scope,
                        .fence = r->fence,
                        .callers_bytes = r->bytes_in_all};
}

/* Below 2^53, as one that is drawn at random. */
static uint64_t next_seed(service *p)
{
    buf both = {0};
    jw_decimal(&both, NULL, p->seed);
    jw_decimal(&both, NULL, p->seeds_drawn++);
    uint64_t seed = number_of(sha256(buf_span(&both))) >> 11;
    buf_free(&both);
    return seed;
}

static status make_job(service_request *r, const service_input *input, request_context *context,
                       diag *err)
{
    const service *p = r->service;
    r->policy = policy_retain(context->policy);
    r->summary.policy = policy_id(r->policy);
    r->summary.prompt_version = r->prompt_version = str_copy(context->prompt_version);
    r->summary.route = r->route = str_copy(context->route);

    TRY(choose_model(r, input, context, err));
    const loaded_model *m = &r->model->loaded;
    context->limits = (api_limits){engine_context(m->engine), p->max_tokens};
    if (p->has_seed)
        context->drawn_seed = next_seed(r->service);
    if (context->dialect->converses)
        context->chat_template = str_copy(r->model->chat_template);
    r->has_given_template = context->chat_template != NULL;
    TRY(api_request_make(m->front, input->parsed, context, &r->parsed, err));
    const job *j = &r->parsed.job;
    if (engine_sweeps(m->engine))
        r->bytes_in_all =
            bytes_in_all(&r->parsed, input->body.n) + boarding_parse_bytes(input->body);
    submission wanted = submission_for(r);
    TRY(engine_check_submission(m->engine, &wanted, err));
    r->summary.seed = j->sampling.seed;
    r->summary.prompt_tokens = job_prompt_tokens(j);
    r->cache_scope = scope_of(context->caller, r->parsed.delivery.cache_salt);
    r->fence = fence_of(context, &r->parsed.delivery);
    if (p->recorder) {
        buf_add_span(&r->body, input->body);
        context_encode(context, &r->context);
        job_encode(j, &r->job);
    }
    return memory_check_request(&p->memory, &r->parsed, engine_settings(m->engine)->max_batch,
                                r->body.n + r->context.n + r->job.n, &r->bytes_to_hold, err);
}

static status read_body(service_request *r, service_input input, policy_file *policies, diag *err)
{
    json_t *parsed = NULL;
    if (!input.parsed) {
        TRY(body_parse(input.body, &parsed, err));
        input.parsed = parsed;
    }
    input.arrival.policies = policies;
    input.arrival.fixed = r->service->fixed;
    request_context context;
    status s = context_make(input.parsed, &input.arrival, &context, err);
    if (s == OK)
        s = make_job(r, &input, &context, err);
    context_free(&context);
    json_decref(parsed);
    return s;
}

static bool may_cut_prompts(const policy_file *policies)
{
    for (size_t i = 0; policies && i < policy_file_count(policies); i++)
        if (json_integer_value(
                policy_setting(policy_file_at(policies, i), "truncate_prompt_tokens")))
            return true;
    return false;
}

status service_prepare(service *p, const service_input *input, service_request **out, diag *err)
{
    service_request *r = *out = mem_new(1, sizeof *r);
    r->service = p;
    r->holds = 1;
    r->prepared_at = clock_seconds();
    r->owner = owner_of(input->arrival.caller);
    r->custom_id = json_deep_copy(input->arrival.custom_id);
    pthread_mutex_init(&r->lock, NULL);

    policy_file *policies = service_policies(p);
    portion reading = {.owner = r->owner};
    status s = OK;
    if (body_is_heavy(input->body))
        s = memory_lease_reading(&p->memory, input->body,
                                 may_cut_prompts(policies) ? READ_ALL_TEXT : READ_AS_ASKED,
                                 input->gives_up, &reading, err);
    if (s == OK)
        s = read_body(r, *input, policies, err);
    portion_release(&reading);
    policy_file_release(policies);
    return s;
}

/* ---- Streaming ---- */

/* With r->lock held. */
static void send_events(service_request *r)
{
    if (!r->admitted || !r->events.list.n)
        return;
    r->listener.on_events(r->listener.user, &r->events);
    event_list_free(&r->events);
    r->events_sent = true;
}

static void on_progress(void *user, const outcome *so_far, size_t choice_index)
{
    service_request *r = user;
    enum { MOST_BYTES_BEFORE_ADMISSION = 64 << 10 };
    pthread_mutex_lock(&r->lock);
    /* While the store is slow, the outcome is the only copy; a later event catches up. */
    if (r->events.json.n <= MOST_BYTES_BEFORE_ADMISSION)
        response_stream_update(r->stream, so_far, choice_index, &r->events);
    else
        r->streams_at_its_end = true;
    send_events(r);
    pthread_mutex_unlock(&r->lock);
}

static void on_admitted(void *user, const audit_written *written)
{
    service_request *r = user;
    if (written->failure) { /* its `result` fails too, and tells the caller */
        service_cancel(r);
        return;
    }
    pthread_mutex_lock(&r->lock);
    r->admitted = true;
    send_events(r);
    pthread_mutex_unlock(&r->lock);
}

/* ---- Submitting ---- */

static void record_admission(service_request *r)
{
    buf fields = {0};
    buf_add_span(&fields, buf_span(&r->model->provenance));
    if (r->has_given_template)
        jw_text(&fields, "chat_template", template_label(r->model->chat_template).text);
    jw_object(&fields, "policy");
    jw_text(&fields, "id", policy_id(r->policy));
    jw_text(&fields, "digest", digest_label(policy_digest(r->policy)).text);
    jw_object_end(&fields);
    jw_object_end(&fields);
    opening openings[] = {{"request", buf_span(&r->body)},
                          {"context", buf_span(&r->context)},
                          {"job", buf_span(&r->job)}};
    r->record = audit_admit(r->service->recorder, buf_span(&fields), openings, COUNT_OF(openings),
                            on_admitted, r);
    r->id = str_copy(audit_request_id(r->record));
    buf_free(&fields);
    request_free_openings(r);
}

static void admit_unrecorded(service_request *r)
{
    r->id = str_format("unsigned-%s%s", random_name_new().text, random_name_new().text);
    r->admitted = true;
}

static void on_computed(void *user, outcome *result)
{
    service_request *r = user;
    r->outcome = *result;
    finisher_take(r);
}

/* A choice's first event may have its prompt, or the prompt's logprobs. Writing many would hold up
 * every other request, so such a stream is left to the finisher, whole. */
static bool streams_as_it_goes(const service_request *r)
{
    enum { MOST_PROMPT_LOGPROBS = 4096, MOST_PROMPT_TOKENS = 1 << 20 };
    const api_request *parsed = &r->parsed;
    size_t shown = r->summary.prompt_tokens * (size_t)parsed->job.samples;
    bool shows_prompt = parsed->delivery.echo || parsed->delivery.return_token_ids;
    return r->stream && shown * (size_t)(1 + parsed->job.prompt_logprobs) <= MOST_PROMPT_LOGPROBS &&
           (!shows_prompt || shown <= MOST_PROMPT_TOKENS);
}

/* A chat template may drop the tags of reasoning that end this prompt, once the turn is past. */
static int32_t unrepeated_tokens(const service_request *r)
{
    enum { LONGEST_OPENING = 8 };
    const token_list *prompt = &r->parsed.job.prompts.at[0];
    for (size_t n = 1; n <= MIN(prompt->n, LONGEST_OPENING); n++)
        if (prompt->at[prompt->n - n] == r->model->loaded.front->think_start)
            return (int32_t)n;
    return 0;
}

static void start_computing(service_request *r)
{
    engine *e = r->model->loaded.engine;
    submission s = submission_for(r);
    s.unrepeated = unrepeated_tokens(r);
    s.on_progress = streams_as_it_goes(r) ? on_progress : NULL;
    s.on_done = on_computed;
    s.user = r;
    r->streams_at_its_end = !s.on_progress;
    diag refusal;
    if (engine_submit(e, &s, &r->ticket, &refusal) != OK) { /* what is admitted gets a result */
        outcome failed = outcome_for(s.job);
        failed.error = refusal;
        for (size_t i = 0; i < failed.choices.n; i++)
            failed.choices.at[i].finish = FINISH_FAILED;
        on_computed(r, &failed);
        return;
    }
    /* service_cancel makes the mirror image of these two steps, so one of us sees both. */
    r->has_ticket = true;
    if (r->cancelled)
        engine_cancel(e, r->ticket);
}

bool service_board(service_request *r)
{
    submission s = submission_for(r);
    return engine_board(r->model->loaded.engine, &s);
}

void service_submit(service_request *r, const service_listener *listener)
{
    service *p = r->service;
    r->listener = *listener;
    r->holds += 2; /* the finisher's; and this call's, since `on_done` may release the caller's */
    pthread_mutex_lock(&p->lock);
    LIST_INSERT_HEAD(&p->in_flight, r, in_flight);
    pthread_mutex_unlock(&p->lock);

    if (p->recorder)
        record_admission(r);
    else
        admit_unrecorded(r);
    r->summary.id = r->id;
    if (listener->on_named)
        listener->on_named(listener->user, r->id);
    r->head = (response_head){.id = r->id,
                              .created = clock_unix_ms() / 1000,
                              .model = r->model->name,
                              .system_fingerprint = r->model->system_fingerprint,
                              .custom_id = r->custom_id};
    if (listener->on_events && r->parsed.delivery.stream)
        r->stream = response_stream_new(&r->parsed, &r->head);
    start_computing(r);
    service_request_release(r);
}
