/* The server's insides, shared by its files and by nothing else. Other threads may read only what
 * is constant while it runs: `config`, `mail` and the workers; and the quotas, which are atomic. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "app/server/mailbox.h"
#include "app/server/metrics.h"
#include "app/server/server.h"
#include "app/server/workers.h"

typedef struct generation generation;

typedef struct {
    atomic_size_t taken;
    size_t most;
    const char *unit; /* what a place is for, in a refusal */
} quota;

struct server {
    server_config config;
    int64_t started; /* seconds since 1970 */
    struct event_base *base;
    struct event *drain_timer;
    http_server *http;
    mailbox *mail;
    registry *metrics;
    workers *loop, *quick, *slow, *readers;
    LIST_HEAD(, generation) generations;
    size_t n_generations;
    quota queue;       /* a place for each sequence, or for a quick body that is still to be read */
    quota slow_bodies; /* apart, so that those waiting to be compiled keep no others out */
    quota store_reads; /* apart, since some need no key, and a full queue must not hide the log */
    bool draining, out_of_time;
    atomic_bool store_full;
};

/* What a path says beyond its endpoint. Both are borrowed for the call, and may be NULL. */
typedef struct {
    const char *route; /* from the base URL or the header */
    const char *name;  /* what follows the endpoint's prefix */
} target;

/* Each takes the exchange over, and ends it now or later. */
typedef void endpoint_handler(server *s, http_exchange *x, const target *t);
endpoint_handler serve_completion, serve_chat; /* generation.c */
endpoint_handler serve_tokenize, serve_detokenize, serve_receipt, serve_checkpoint; /* errands.c */

/* routes.c */
http_handlers routes_handlers(server *s);

/* Takes `more` places beside the `held` ones, unless others hold them all. So the last taker may
 * pass the limit, and a large request is never kept out by small ones. Any thread may call. */
bool quota_take(quota *q, size_t held, size_t more);
void server_refuse_full(const quota *q, http_exchange *x);

/* Takes a place for a request that `readers` will read, and returns whose it is; or refuses the
 * request, and returns NULL. The handler gives the place back. */
quota *server_admit(server *s, const workers *readers, http_exchange *x);

/* Who should read this body, so that one that takes long never holds up one that does not. */
workers *server_workers_for(const server *s, span body);

/* Any thread may call these two. */
api_limits server_api_limits(const server *s);
bool server_has_model(const server *s, const char *name);

void server_refuse_model(const server *s, http_exchange *x, const char *name);

/* Cancels every generation, since the server is stopping. */
void generations_cut_short(server *s);
