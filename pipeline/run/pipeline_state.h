/* The pipeline's insides, shared by its files and by nothing else.
 *
 * A request in flight passes between three threads. The engine's streams its progress. The audit
 * writer's reports each durable record. The finisher's, which the pipeline owns, does all that
 * takes time: it encodes the outcome for the `result` record, and once that is durable, the
 * response. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "pipeline/api/response.h"
#include "pipeline/run/pipeline.h"

struct pipeline {
    loaded_model loaded;
    audit_writer *recorder;
    char *model_name, *container_digest;
    buf provenance; /* an open JSON object */
    policy_runtime runtime;
    digest_text model_digest;
    char system_fingerprint[64];
    api_limits limits;

    pthread_mutex_t changing_policies; /* keeps records in the order of the swaps */
    pthread_t finisher;
    bool finisher_runs;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    policy_file *policies;
    LIST_HEAD(, pipeline_request) in_flight;
    STAILQ_HEAD(, pipeline_request) work;
    bool closing;
};

struct pipeline_request {
    pipeline *pipeline;
    atomic_int holds;

    /* Set before the engine or the writer sees the request. */
    api_request parsed;
    buf body, context, job; /* the openings, until they are queued */
    policy *policy;
    char *prompt_version, *route, *id;
    json_t *custom_id;
    digest cache_scope;
    double prepared_at;
    response_head head;
    pipeline_listener listener;
    audit_request *record;

    engine_ticket ticket;
    atomic_bool has_ticket, cancelled;

    pthread_mutex_t lock; /* guards these four, and serialises `on_events` */
    response_stream *stream;
    buf events; /* not yet sent */
    bool admitted, events_sent;

    /* Each belongs to the thread that has the request, and passes on through the work queue. */
    outcome outcome;
    bool recorded; /* the `result` is durable, or cannot be */
    diag record_error;
    buf audit; /* the response's `audit` object */
    pipeline_summary summary;

    LIST_ENTRY(pipeline_request) in_flight;
    STAILQ_ENTRY(pipeline_request) work;
};

/* The finisher's thread. It returns once the pipeline is closing and nothing is in flight. */
void *finisher_main(void *self);

/* Passes the request to the finisher, after which the calling thread must leave it alone. */
void finisher_take(pipeline_request *r);
