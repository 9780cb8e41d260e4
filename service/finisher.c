/* A request from its outcome on: the `result` record, and then the response. */
#include "base/clock.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "engine/job/trace_encoding.h"
#include "request/error.h"
#include "request/message.h"
#include "request/output.h"
#include "service/state.h"

static void respond(void *self);

static void hand_over(service_request *r, void (*task)(void *self))
{
    const service *p = r->service;
    workers_run(r->is_large ? p->large_finishers : p->small_finishers, r->owner, task, r);
}

/* ---- The receipt ---- */

static void write_audit(buf *out, const service_request *r, const audit_written *written)
{
    const policy_runtime *runtime = &r->model->runtime;
    jw_object(out, NULL);
    audit_write_proof(out, written);
    jw_text(out, "policy", r->summary.policy);
    jw_decimal(out, "seed", r->summary.seed);
    jw_text(out, "mode", runtime->mode);
    jw_text(out, "arithmetic", runtime->arithmetic);
    jw_text(out, "model_digest", runtime->model_digest);
    if (runtime->adapter_digest)
        jw_text(out, "adapter_digest", runtime->adapter_digest);
    jw_object_end(out);
}

static void on_recorded(void *user, const audit_written *written)
{
    service_request *r = user;
    if (written->failure) {
        r->record_error = *written->failure;
        diag_prefix(&r->record_error,
                    "the answer is withheld, since its receipt cannot be written");
    } else {
        write_audit(&r->audit, r, written);
    }
    portion_release(&r->encoding);
    hand_over(r, respond);
}

static void record_result(void *self)
{
    service_request *r = self;
    r->encoding = (portion){r->service->memory.working, r->owner, 0};
    size_t bytes = receipt_footprint(&r->parsed, &r->outcome);
    if (r->is_large)
        portion_await(&r->encoding, MIN(bytes, quota_most_for_one(r->encoding.from)), NULL);
    buf fields = {0}, output = {0}, encoded = {0};
    result_fields_write(&fields, &r->parsed.job, &r->outcome);
    output_write(&output, &r->parsed, &r->outcome);
    trace_encode(&r->outcome, &encoded);
    opening openings[] = {{"output", buf_span(&output)}, {"trace", buf_span(&encoded)}};
    audit_finish(r->service->recorder, r->record, tally_of(&r->outcome).status, buf_span(&fields),
                 openings, COUNT_OF(openings), on_recorded, r);
    buf_free(&fields);
    buf_free(&output);
    buf_free(&encoded);
}

/* ---- The response ---- */

static void count_json(service_request *r, size_t index)
{
    const choice *c = &r->outcome.choices.at[index];
    if (c->finish != FINISH_STOP && c->finish != FINISH_LENGTH)
        return;
    message_reader *reader = message_reader_new(&r->parsed, index);
    const message *m = message_read(reader, c);
    json_t *value = NULL;
    diag ignored;
    if (m->calls.n == 0) {
        bool parsed = json_parse(buf_span(&m->content), JSON_KEEP_LONG, &value, &ignored) == OK;
        r->summary.json_parsed += parsed;
        r->summary.json_unparsed += !parsed;
    }
    json_decref(value);
    message_reader_free(reader);
}

static void summarise(service_request *r)
{
    const outcome *o = &r->outcome;
    service_summary *s = &r->summary;
    s->tally = tally_of(o);
    if (r->record_error.code != OK)
        s->tally.status = "failed";
    s->cached_tokens = o->cached_tokens;
    s->queue_seconds = MAX(o->started_at - r->prepared_at, 0);
    s->first_token_seconds = MAX(o->first_token_at - r->prepared_at, 0);
    s->total_seconds = clock_seconds() - r->prepared_at;
    for (size_t i = 0; r->parsed.delivery.expects_json && i < o->choices.n; i++)
        count_json(r, i);
}

static bool leaves_whole_response(const service_request *r)
{
    return !r->stream || r->streams_at_its_end;
}

static status make_room(service_request *r, response_body *body, diag *err)
{
    size_t length = response_length(&r->parsed, &r->outcome);
    size_t bytes = memory_for_response(&r->parsed, length);
    if (bytes > quota_most_for_one(body->memory.from)) {
        diag_set(err, ERR_UNAVAILABLE,
                 "its response outgrew the memory that one caller can have, with %zu MiB; "
                 "set max_tokens, or raise --max-request-memory",
                 bytes >> 20);
        return diag_because(err, REASON_RESPONSE_TOO_LARGE);
    }
    if (portion_await(&body->memory, bytes, &r->abandoned))
        vec_reserve(r->stream ? &r->events.json : &body->bytes, length);
    return OK;
}

/* The engine and the writer are done with `r`, so its stream needs no lock. */
static void write_answer(service_request *r, response_body *body)
{
    if (r->stream)
        response_stream_end(r->stream, &r->outcome, buf_span(&r->audit), &r->events);
    else
        response_write(&body->bytes, &r->parsed, &r->outcome, &r->head, buf_span(&r->audit));
}

static void respond(void *self)
{
    service_request *r = self;
    service *p = r->service;
    summarise(r);
    response_body body = {.memory = {p->memory.working, r->owner, 0}};
    service_result result = {.events = &r->events, .owned = &body, .outcome = &r->outcome};
    diag failure = r->outcome.error;
    if (r->record_error.code != OK) {
        result.error = &r->record_error;
        result.outcome = NULL;
    } else if (failure.code != OK ||
               (r->is_large && leaves_whole_response(r) && make_room(r, &body, &failure) != OK)) {
        if (p->recorder) /* an error body has no `id` or `audit` */
            diag_prefix(&failure, "the request failed, and its receipt is %s", r->id);
        result.error = &failure;
    }
    result.streamed = result.error ? r->events_sent : r->stream != NULL;
    if (result.error) {
        api_error e = api_error_from(result.error);
        api_error_write(&body.bytes, &e, r->custom_id);
        event_list_free(&r->events);
    } else if (!r->abandoned) {
        write_answer(r, &body);
    }
    size_t kept = body.bytes.capacity + r->events.json.capacity;
    if (body.memory.amount > kept)
        portion_resize(&body.memory, kept);
    result.body = buf_span(&body.bytes);
    r->listener.on_done(r->listener.user, &result);
    event_list_free(&r->events);
    buf_free(&body.bytes);
    portion_release(&body.memory);

    pthread_mutex_lock(&p->lock);
    LIST_REMOVE(r, in_flight);
    pthread_cond_signal(&p->emptied);
    pthread_mutex_unlock(&p->lock);
    service_request_release(r);
}

void finisher_take(service_request *r)
{
    enum { SMALL_BYTES = 1 << 20 };
    r->is_large = receipt_footprint(&r->parsed, &r->outcome) > SMALL_BYTES ||
                  (leaves_whole_response(r) &&
                   response_length_roughly(&r->parsed, &r->outcome) > SMALL_BYTES);
    hand_over(r, r->service->recorder ? record_result : respond);
}
