/* The server's insides, shared by its files and by nothing else. Each of those uses only
 * the ones after it here: server.c, routes.c, generation.c and errands.c, intake.c.
 *
 * Other threads may read only what is constant while it runs: `config`, `mail` and the workers; and
 * the quotas, which lock. */
#pragma once

#include <sys/queue.h>

#include "app/server/health.h"
#include "app/server/mailbox.h"
#include "app/server/metrics.h"
#include "app/server/server.h"
#include "base/workers.h"

typedef struct generation generation;

struct server {
    server_config config;
    int64_t started; /* seconds since 1970 */
    struct event_base *base;
    struct event *drain_timer;
    http_server *http;
    mailbox *mail;
    meter metrics;
    workers *loop, *quick, *slow, *readers;
    LIST_HEAD(, generation) generations;
    size_t n_generations;
    quota *queue; /* a place for each sequence, or for a quick body that is still to be read */
    quota *slow_bodies; /* apart, so that those waiting to be compiled keep no others out */
    quota *store_reads; /* apart, since some need no key, and a full queue must not hide the log */
    quota *body_bytes;
    health *health;
    bool draining, out_of_time;
};

/* What a path says beyond its handler. Each is borrowed for the call, and may be NULL. */
typedef struct {
    const char *route; /* from the base URL or the header */
    const char *name;  /* what follows the endpoint's prefix */
    const api_dialect *dialect;
} target;

/* Each takes the exchange over, and ends it now or later. */
typedef void endpoint_handler(server *s, http_exchange *x, const target *t);
endpoint_handler serve_generation; /* generation.c */
endpoint_handler serve_tokenize, serve_detokenize, serve_receipt, serve_checkpoint; /* errands.c */
endpoint_handler serve_event, serve_count;                                          /* likewise */

/* Cancels every generation, since the server is stopping. */
void generations_cut_short(server *s);

/* routes.c */
http_handlers routes_handlers(server *s);

/* ---- intake.c ---- */

/* A request on its way to a worker. It has its own copy of what that needs, so its exchange can end
 * at a deadline whatever the worker is doing. */
typedef struct {
    workers *readers;
    uint64_t owner;
    char *caller, *route;
    char *request_id, *metadata, *traceparent; /* from its headers */
    buf body;
    portion body_portions[2];
    portion place;
    atomic_bool given_up;
} admitted;

/* Takes a place for a request that `readers` will read, and moves its body; or refuses it, and
 * returns false. */
bool server_admit(server *s, workers *readers, http_exchange *x, const target *t, admitted *out);
/* What it says of its caller, route and references. It borrows from `a`. */
api_arrival admitted_arrival(const admitted *a);
/* Any thread may call the first. The second, on the loop, ends the rest too. */
void admitted_drop_body(admitted *a);
void admitted_end(server *s, admitted *a);

/* Refuses with 429, for want of what `full` counts. */
void server_refuse_full(const server *s, const quota *full, http_exchange *x);

/* Charges the bytes of the body so far, or refuses the request and returns false. */
bool server_take_body(void *self, http_exchange *x);

/* Who should read this body, so that one that takes long never holds up one that does not. */
workers *server_workers_for(const server *s, span body);

api_limits server_api_limits(const served_model *m); /* any thread may call */
