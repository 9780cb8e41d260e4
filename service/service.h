/* The service: a request's body in, its response and its receipt out.
 *
 *   body -prepare-> job -submit: `admitted`-> engine -> outcome -`result`-> response
 *
 * Its models share one store, one policy file and one bound on memory.
 *
 * Computing starts at once, and output waits for the disk: nothing leaves before the request's
 * `admitted` record is durable, and no response or last event before its `result` is. If either
 * cannot be written, the caller gets an error in place of the answer. Any thread may call. */
#pragma once

#include "audit/store/lookup.h"
#include "audit/store/writer.h"
#include "request/events.h"
#include "request/request.h"
#include "service/memory.h"
#include "service/model_set.h"
#include "service/tally.h"

typedef struct service service;
typedef struct service_request service_request;

/* Borrowed only while the service opens. Every pointer but `models` may be NULL. */
typedef struct {
    const model_source *models;
    size_t n_models;
    engine_config engine;
    int32_t max_tokens;    /* a ceiling on each choice; 0 for none */
    size_t request_memory; /* for all requests in flight; 0 for the default */
    api_fixtures fixed;
    /* With it, the seeds that are drawn for requests follow from this and their order. */
    const uint64_t *seed;
    policy_file *policies;
    container_image container;

    const char *store; /* with none, nothing is recorded and responses have no `audit` */
    const char *signing_key, *root_key;
    key_options content_keys;
    /* Where a copy of each model is kept, under its digest. By default it is the store's own
     * archive, for the models that `keeps` says. */
    const char *model_archive;
    enum { KEEP_NO_MODEL, KEEP_MODELS_OUTSIDE_THE_HUB_CACHE, KEEP_EVERY_MODEL } keeps;
    const model_progress *progress; /* of that copy */
} service_config;

status service_open(const service_config *config, service **out, diag *err);

/* Cancels what is in flight, and returns after the last `on_done`. Accepts NULL. */
void service_close(service *p);

/* Each lasts, unchanged, as long as the service. */
const model_set *service_models(const service *p);
const loaded_model *service_model(const service *p); /* the first */
const char *service_model_name(const service *p);    /* likewise */
audit_writer *service_recorder(const service *p);    /* NULL with no store */
audit_lookup *service_lookup(const service *p);      /* likewise */
const request_memory *service_memory(const service *p);

/* Who takes turns, for memory, threads and the engine. `caller` may be NULL. */
uint64_t owner_of(const char *caller);

/* Puts `file` in force for requests prepared from now on, after making a signed record of it and
 * of `why`. A policy whose requirements no model meets, or one that has changed under its
 * old version, is ERR_BAD_INPUT. Any failure leaves the previous file in force. */
status service_set_policies(service *p, policy_file *file, const char *why, diag *err);

/* The file in force, which the caller releases; or NULL. */
policy_file *service_policies(service *p);

api_fixtures service_fixtures(const service *p);

/* Borrowed only for the call. Every pointer but the body's may be NULL. */
typedef struct {
    span body;
    const json_t *parsed; /* the body, if the caller has parsed it already */
    /* The service sets its policies and limits. Callers never share cached prefixes, and the
     * `custom_id` goes into the response, and into an error. */
    api_arrival arrival;
    bool chooses_model; /* by model_set_choose; otherwise a sole model answers, whatever the body
                           says */
    const atomic_bool *gives_up; /* ends a wait for the memory to read it */
} service_input;

/* Parses the body, chooses its policy and its model, and makes its job, all on the calling
 * thread. It refuses one that could never fit in memory. Nothing is recorded yet. *out is set even
 * on failure, so that its summary can name the policy. */
status service_prepare(service *p, const service_input *input, service_request **out, diag *err);

/* Takes the memory that a prepared request holds until it is released, or returns false if other
 * requests have too much of it now. `keeps_response` adds room for the caller to keep that. A
 * caller that bounds its requests in another way may leave this out. */
bool service_reserve(service_request *r, bool keeps_response);

/* From `on_done`: gives that memory back now, so that whoever hears of the end can have it. */
void service_unreserve(service_request *r);

/* The caller's hold on a request, which it may give up at any time; one in flight runs on. It must
 * be released before the service closes. Accepts NULL. */
void service_request_release(service_request *r);

const api_request *service_request_parsed(const service_request *r);

/* For logs and metrics. Strings last as long as the request, and are NULL where unknown. */
typedef struct {
    /* From service_prepare. */
    const char *model; /* its name, which lasts as long as the service */
    const char *policy, *prompt_version, *route;
    uint64_t seed;
    size_t prompt_tokens;
    /* From service_submit. */
    const char *id;
    /* From `on_done`. */
    tally tally;
    size_t cached_tokens;
    size_t json_parsed, json_unparsed; /* ended choices of a request that expects JSON */
    double queue_seconds, first_token_seconds, total_seconds; /* since service_prepare began */
} service_summary;

const service_summary *service_request_summary(const service_request *r);

/* A response's bytes, and the working memory that they count against. */
typedef struct {
    buf bytes;
    portion memory;
} response_body;

/* Borrowed for the call. */
typedef struct {
    const diag *error;  /* NULL unless the answer failed, or could not be recorded */
    bool streamed;      /* the answer is a stream; after an error, one that had begun */
    event_list *events; /* a stream's last, which the callback may take from; none after an error */
    span body;          /* the response, unless it is a stream; or the error */
    response_body *owned;   /* behind both; the callback may move either member out */
    const outcome *outcome; /* NULL if it could not be recorded */
} service_result;

/* One request's callbacks come one at a time and in order, on the service's threads, perhaps
 * before service_submit returns. Those of different requests may come at once. They must be quick,
 * and must not wait. */
typedef struct {
    /* If the body asks for a stream; it may take from them. With NULL, nothing is streamed. */
    void (*on_events)(void *user, event_list *events);
    /* Exactly once, last. */
    void (*on_done)(void *user, const service_result *result);
    void *user;
    /* First, with the id that its receipt will have. It may be NULL. */
    void (*on_named)(void *user, const char *id);
} service_listener;

/* Where the engine sweeps: engine_board, for a request that is about to be submitted. */
MUST_CHECK bool service_board(service_request *r);

/* Starts a request that was prepared without failure. Once only. A very large one may wait here for
 * its turn at the store. */
void service_submit(service_request *r, const service_listener *listener);

/* Ends the request's open choices within one step; its receipt says `cancelled`. Does nothing if
 * it has ended. A callback may call either. */
void service_cancel(service_request *r);
void service_cancel_all(service *p);

/* The same, for a caller that wants no response any more. It may then get an empty one. */
void service_abandon(service_request *r);
