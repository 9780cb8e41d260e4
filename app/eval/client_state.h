/* The client's insides, shared by its two transports. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "app/eval/client.h"

/* A request from its start until its reply has been given. */
typedef struct flight {
    client *client;
    const client_request *request;
    client_reply reply;
    STAILQ_ENTRY(flight) queue;
} flight;

typedef STAILQ_HEAD(, flight) flight_queue;

struct client {
    service *service; /* NULL for a URL */
    char *model_name;
    atomic_bool ending; /* this run gives up on what is in flight */

    char *base_url, *api_key;
    VEC(pthread_t) senders; /* one for each request in flight; each keeps its connection */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_landed, has_unsent;
    flight_queue landed, unsent;
    bool closing;
};

client *client_new(void);

/* Hands a flight whose reply is complete to the thread in client_run. */
void flight_land(flight *f);

/* Queues `f` for a sender. `in_flight` counts it too. On failure, `f` is still the caller's. */
status remote_send(flight *f, size_t in_flight, diag *err);
void client_remote_close(client *c);
