/* The service's insides, shared by its files and by nothing else. Each of those uses only the
 * ones after it here: admission.c, service.c, finisher.c, request.c.
 *
 * A request in flight passes between threads. The engine's streams its progress. The audit writer's
 * reports each durable record. A finisher, which the service owns, does all that takes time: it
 * encodes the outcome for the `result` record, and once that is durable, the response. Large
 * outcomes have finishers of their own, so that a small one never waits behind them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/workers.h"
#include "request/response.h"
#include "service/service.h"

struct service {
    model_set models;
    audit_writer *recorder;
    audit_lookup *lookup;
    int32_t max_tokens;
    api_fixtures fixed;
    bool has_seed;
    uint64_t seed;
    atomic_uint_fast64_t seeds_drawn;

    pthread_mutex_t changing_policies; /* keeps records in the order of the swaps */
    request_memory memory;
    workers *small_finishers, *large_finishers;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t emptied;
    policy_file *policies;
    LIST_HEAD(, service_request) in_flight;
};

struct service_request {
    service *service;
    atomic_int holds;

    /* Set before the engine or the writer sees the request. */
    const served_model *model;
    api_request parsed;
    buf body, context, job; /* the openings, until they are queued */
    policy *policy;
    bool has_given_template;
    char *prompt_version, *route, *id;
    json_t *custom_id;
    uint64_t owner;
    digest cache_scope;
    cache_fence fence;
    size_t bytes_to_hold, bytes_in_all; /* the second only where the engine sweeps */
    portion held;
    double prepared_at;
    response_head head;
    service_listener listener;
    audit_request *record;

    engine_ticket ticket;
    atomic_bool has_ticket, cancelled, abandoned;

    pthread_mutex_t lock; /* guards these five, and serialises `on_events` */
    response_stream *stream;
    event_list events; /* not yet sent */
    bool admitted, events_sent;
    bool streams_at_its_end; /* some events, or all, are left to the finisher */

    /* Each belongs to the thread that has the request, and passes on through the work queue. */
    outcome outcome;
    bool is_large;
    portion encoding; /* of a large receipt, until it is written */
    diag record_error;
    buf audit; /* the response's `audit` object */
    service_summary summary;

    LIST_ENTRY(service_request) in_flight;
};

void request_free_openings(service_request *r);

/* Passes a request that has its outcome to a finisher, after which the calling thread must leave
 * it alone. */
void finisher_take(service_request *r);
