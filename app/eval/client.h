/* One client for a local engine or a URL: request bodies in, response bodies and timings out, with
 * a bound on how many are in flight. One thread at a time may call. */
#pragma once

#include "request/dialect/dialect.h"
#include "service/service.h"

enum { CLIENT_MAX_LOAD = 4096 };

typedef struct client client;

/* Borrows `p`, which must outlive the client. */
client *client_local(service *p);

/* Reaches an OpenAI-compatible server at `url`, given with or without its /v1. The API key is
 * $VERBATIM_API_KEY, else $OPENAI_API_KEY. With no name, it asks the server for its first. */
status client_remote(const char *url, const char *model_name, client **out, diag *err);

void client_free(client *c);

/* What a body's `model` should say. Bodies are sent as they are given. */
const char *client_model_name(const client *c);

/* Appends what a remote client's server has at /v1/`path`. */
status client_get(const client *c, const char *path, buf *body, diag *err);

/* Borrowed until client_run returns. The body must not ask for a stream. */
typedef struct {
    span body;
    const api_dialect *dialect; /* never NULL */
} client_request;

typedef struct {
    size_t index; /* of the request */
    diag error;   /* its code is OK if the request was answered; ERR_BAD_INPUT if refused */
    buf body;     /* the response */
    double sent_at, ended_at; /* clock_seconds */
} client_reply;

typedef struct {
    size_t load; /* the most requests in flight, from 1 to CLIENT_MAX_LOAD */

    /* On the calling thread, once for each request that was sent, as each ends. It may keep the
     * body, by leaving an empty one in its place. Its failure ends the run. */
    status (*on_reply)(void *user, client_reply *reply, diag *err);
    void *user;

    /* Once on_reply has set it, no more are sent, and those in flight end as usual. May be NULL. */
    const bool *enough;
} client_pace;

/* Sends requests[n] in order, each as soon as there is room, and returns when none is in flight. A
 * request that fails is a reply with an error, and is not tried again. Locally, the requests that
 * start the run reach the engine together. */
status client_run(client *c, const client_request *requests, size_t n, const client_pace *pace,
                  diag *err);
