/* The OpenAI-compatible server over a service (docs/reference/serving.md).
 *
 * One thread runs the event loop, and owns every connection and the metrics.
 * Workers parse, tokenize, compile and read the store. They and the service's threads reach the
 * loop through its mailbox. */
#pragma once

#include "app/server/anchor_timer.h"
#include "app/server/api_keys.h"
#include "app/server/http/address.h"
#include "app/server/http/http.h"
#include "app/server/model_watch.h"
#include "app/server/policy_watch.h"

typedef struct server server;

typedef struct {
    http_limits http;
    int32_t held_bytes;     /* of all bodies at once */
    int32_t queue;          /* sequences in flight beyond the engine's batch */
    double request_seconds; /* from a whole request to its last token */
    double drain_seconds;
} server_limits;

extern const server_limits server_default_limits;

/* All of it is borrowed until server_stop returns. */
typedef struct {
    service *service;         /* perhaps with no store */
    journal *journal;         /* NULL logs nothing */
    api_keys *keys;           /* NULL lets in anyone but a foreign web page */
    host_rules hosts;         /* with no keys, or one that could be guessed */
    tls_identity *tls;        /* or NULL */
    policy_watch *policies;   /* or NULL */
    model_watch *kept_models; /* or NULL */
    anchor_timer *anchors;    /* or NULL */
    server_limits limits;
} server_config;

/* Starts serving on the bound socket, as http_server_open does. */
status server_start(const server_config *config, int *fd, server **out, diag *err);

/* Stops listening, lets requests in flight end, and cancels those that outlast `drain_seconds`.
 * Returns after the last receipt. Accepts NULL. */
void server_stop(server *s);
