/* A request from its body until the engine is done with it. */
#include <sodium.h>

#include "base/clock.h"
#include "base/json_write.h"
#include "engine/job/job_encoding.h"
#include "pipeline/run/pipeline_state.h"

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

static status make_job(pipeline_request *r, span body, const request_context *context, diag *err)
{
    const pipeline *p = r->pipeline;
    r->policy = policy_retain(context->policy);
    r->summary.policy = policy_id(r->policy);
    r->summary.prompt_version = r->prompt_version = str_copy(context->prompt_version);
    r->summary.route = r->route = str_copy(context->route);

    TRY(api_request_parse(p->loaded.front, body, context, &r->parsed, err));
    const job *j = &r->parsed.job;
    submission planned = {.job = j, .open_ended = r->parsed.delivery.open_ended};
    TRY(engine_check_submission(p->loaded.engine, &planned, err));
    r->summary.seed = j->sampling.seed;
    r->summary.prompt_tokens = job_prompt_tokens(j);
    r->cache_scope = scope_of(context->caller, r->parsed.delivery.cache_salt);
    if (p->recorder) {
        buf_add_span(&r->body, body);
        context_encode(context, &r->context);
        job_encode(j, &r->job);
    }
    return OK;
}

static status make_context(pipeline *p, const pipeline_input *input, request_context *out,
                           diag *err)
{
    policy_file *policies = pipeline_policies(p);
    api_arrival arrival = {.endpoint = input->endpoint,
                           .caller = input->caller,
                           .route = input->route,
                           .request_id = input->request_id,
                           .policies = policies,
                           .limits = p->limits};
    status s = context_make(input->body, &arrival, out, err);
    policy_file_release(policies);
    return s;
}

status pipeline_prepare(pipeline *p, const pipeline_input *input, pipeline_request **out, diag *err)
{
    pipeline_request *r = *out = mem_new(1, sizeof *r);
    r->pipeline = p;
    r->holds = 1;
    r->prepared_at = clock_seconds();
    r->custom_id = json_deep_copy(input->custom_id);
    pthread_mutex_init(&r->lock, NULL);
    if (input->context)
        return make_job(r, input->body, input->context, err);

    request_context context;
    TRY(make_context(p, input, &context, err));
    status s = make_job(r, input->body, &context, err);
    context_free(&context);
    return s;
}

static void free_openings(pipeline_request *r)
{
    buf_free(&r->body);
    buf_free(&r->context);
    buf_free(&r->job);
}

void pipeline_request_release(pipeline_request *r)
{
    if (!r || atomic_fetch_sub(&r->holds, 1) > 1)
        return;
    response_stream_free(r->stream);
    outcome_free(&r->outcome);
    api_request_free(&r->parsed);
    policy_release(r->policy);
    json_decref(r->custom_id);
    free_openings(r);
    buf_free(&r->events);
    buf_free(&r->audit);
    free(r->prompt_version);
    free(r->route);
    free(r->id);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

const api_request *pipeline_request_parsed(const pipeline_request *r)
{
    return &r->parsed;
}

const pipeline_summary *pipeline_request_summary(const pipeline_request *r)
{
    return &r->summary;
}

/* ---- Streaming ---- */

/* With r->lock held. */
static void send_events(pipeline_request *r)
{
    if (!r->admitted || !r->events.n)
        return;
    r->listener.on_events(r->listener.user, buf_span(&r->events));
    buf_truncate(&r->events, 0);
    r->events_sent = true;
}

static void on_progress(void *user, const outcome *so_far, size_t choice_index)
{
    pipeline_request *r = user;
    pthread_mutex_lock(&r->lock);
    response_stream_update(r->stream, so_far, choice_index, &r->events);
    send_events(r);
    pthread_mutex_unlock(&r->lock);
}

static void on_admitted(void *user, const audit_written *written)
{
    pipeline_request *r = user;
    if (written->failure) { /* its `result` fails too, and tells the caller */
        pipeline_cancel(r);
        return;
    }
    pthread_mutex_lock(&r->lock);
    r->admitted = true;
    send_events(r);
    pthread_mutex_unlock(&r->lock);
}

/* ---- Submitting ---- */

static void record_admission(pipeline_request *r)
{
    buf fields = {0};
    buf_add_span(&fields, buf_span(&r->pipeline->provenance));
    jw_object(&fields, "policy");
    jw_text(&fields, "id", policy_id(r->policy));
    jw_text(&fields, "digest", digest_label(policy_digest(r->policy)).text);
    jw_object_end(&fields);
    jw_object_end(&fields);
    opening openings[] = {{"request", buf_span(&r->body)},
                          {"context", buf_span(&r->context)},
                          {"job", buf_span(&r->job)}};
    r->record = audit_admit(r->pipeline->recorder, buf_span(&fields), openings, COUNT_OF(openings),
                            on_admitted, r);
    r->id = str_copy(audit_request_id(r->record));
    buf_free(&fields);
    free_openings(r);
}

static void admit_unrecorded(pipeline_request *r)
{
    char random[16];
    randombytes_buf(random, sizeof random);
    buf id = {0};
    buf_add_text(&id, "unsigned-");
    hex_encode(&id, (span){random, sizeof random});
    r->id = buf_release(&id);
    r->admitted = true;
}

static void on_computed(void *user, outcome *result)
{
    pipeline_request *r = user;
    r->outcome = *result;
    finisher_take(r);
}

/* A stream's first event has its prompt's logprobs. Writing many would hold up every other request,
 * so such a stream is left to the finisher, whole. */
static bool streams_as_it_goes(const pipeline_request *r)
{
    enum { MOST_PROMPT_LOGPROBS = 4096 };
    size_t logprobs = r->summary.prompt_tokens * (size_t)(1 + r->parsed.job.prompt_logprobs);
    return r->stream && logprobs <= MOST_PROMPT_LOGPROBS;
}

static void start_computing(pipeline_request *r)
{
    engine *e = r->pipeline->loaded.engine;
    submission s = {.job = &r->parsed.job,
                    .open_ended = r->parsed.delivery.open_ended,
                    .cache_scope = r->cache_scope,
                    .on_progress = streams_as_it_goes(r) ? on_progress : NULL,
                    .on_done = on_computed,
                    .user = r};
    diag refusal;
    if (engine_submit(e, &s, &r->ticket, &refusal) != OK) { /* what is admitted gets a result */
        outcome failed = outcome_for(s.job);
        failed.error = refusal;
        for (size_t i = 0; i < failed.choices.n; i++)
            failed.choices.at[i].finish = FINISH_FAILED;
        on_computed(r, &failed);
        return;
    }
    /* pipeline_cancel makes the mirror image of these two steps, so one of us sees both. */
    r->has_ticket = true;
    if (r->cancelled)
        engine_cancel(e, r->ticket);
}

void pipeline_submit(pipeline_request *r, const pipeline_listener *listener)
{
    pipeline *p = r->pipeline;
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
    r->head = (response_head){.id = r->id,
                              .created = clock_unix_ms() / 1000,
                              .model = p->model_name,
                              .system_fingerprint = p->system_fingerprint,
                              .custom_id = r->custom_id};
    if (listener->on_events && r->parsed.delivery.stream)
        r->stream = response_stream_new(&r->parsed, &r->head);
    start_computing(r);
    pipeline_request_release(r);
}

void pipeline_cancel(pipeline_request *r)
{
    r->cancelled = true;
    if (r->has_ticket)
        engine_cancel(r->pipeline->loaded.engine, r->ticket);
}

void pipeline_cancel_all(pipeline *p)
{
    pthread_mutex_lock(&p->lock);
    for (pipeline_request *r = LIST_FIRST(&p->in_flight); r; r = LIST_NEXT(r, in_flight))
        pipeline_cancel(r);
    pthread_mutex_unlock(&p->lock);
}
