/* An HTTP/1.1 server on libevent's sockets and timers. Only the event loop's thread may call.
 *
 * It does not use evhttp, which answers its own errors in HTML, misses a client that leaves during
 * a request, and bounds neither connections, nor a slow sender's time, nor a slow reader's backlog.
 */
#pragma once

#include <event2/event.h>

#include "app/server/http/parser.h"
#include "app/server/http/tls.h"
#include "base/diag.h"
#include "base/quota.h"
#include "request/context.h"

typedef struct {
    int32_t connections;
    int32_t body_bytes;
    int32_t backlog_bytes; /* of a stream, written and not yet taken by its reader */
    int32_t unread_bytes; /* of all responses at once; the stalest readers are dropped to keep it */
    size_t loose_bytes;   /* likewise, of those that no portion of memory covers; 0 for no limit */
    double read_seconds;  /* for a handshake, for a whole head, and for a whole body */
    double write_seconds; /* for a stream's reader to take a byte, or anyone to take the end */
    double idle_seconds;  /* between requests */
} http_limits;

typedef struct http_server http_server;
typedef struct http_connection http_connection;

/* One request and its response. Once `on_request` has it, it lasts until the handler ends it, which
 * the handler must do exactly once, even if the client has gone. */
typedef struct {
    http_message request; /* other threads may read it, while the handler sees that it lasts */
    double started_at;
    int status;             /* 0 until the response begins */
    const char *error_code; /* static; why it did not end well, or NULL */
    bool undelivered;       /* its connection ended before the response's last byte was sent */
    size_t events;          /* that http_stream has sent */

    /* The handler's own. The first three are freed with the exchange. */
    char *caller, *policy;
    char *receipt;              /* its id, for the response's X-Verbatim-Receipt; or NULL */
    const char *model;          /* its name, which outlasts the exchange; or NULL */
    const api_dialect *dialect; /* in which it is refused, or NULL */
    uint64_t owner;
    portion
        body_portions[2]; /* released when the exchange ends, unless the handler has moved them */
    const char *allow;    /* static; the methods to name with a 405 */
    buf log_fields;       /* JSON members, for the request's log line */
    void (*on_abandoned)(void *user); /* the client has gone, or was dropped */
    void *user;

    http_server *server;
    http_connection *connection; /* NULL once it is abandoned */
} http_exchange;

typedef struct {
    /* Before the body is read. It returns false if it has refused the exchange. */
    bool (*on_head)(void *user, http_exchange *x);
    /* Likewise, whenever the body has grown. */
    bool (*on_body)(void *user, http_exchange *x);
    void (*on_request)(void *user, http_exchange *x);
    /* For every exchange, those that this layer refuses included: once its response has been sent,
     * or cannot be. */
    void (*on_end)(void *user, const http_exchange *x);
    void *user;
} http_handlers;

/* Listens on the bound socket `*fd`. On success it owns the socket, and sets `*fd` to -1. With
 * `tls`, which it borrows, it speaks nothing else. */
status http_server_open(struct event_base *base, int *fd, tls_identity *tls,
                        const http_limits *limits, const http_handlers *handlers, http_server **out,
                        diag *err);
void http_server_free(http_server *h); /* after its loop has ended, or before it began */

/* Stops listening, and closes each connection once it is idle. The loop ends after the last
 * connection and the last exchange. */
void http_server_drain(http_server *h);
/* Counts work that outlasts its exchange, which the loop then waits for too. */
void http_server_hold(http_server *h, int change);
void http_server_drop_connections(http_server *h);
size_t http_server_connections(const http_server *h);

/* Each of these ends the exchange. `headers` is whole lines, or "". A refusal is an event, if
 * a stream has begun; `code` must be static. */
void http_respond(http_exchange *x, int http_status, const char *headers, span body);
void http_respond_json(http_exchange *x, span body);
void http_refuse(http_exchange *x, const diag *cause);
void http_refuse_with(http_exchange *x, int http_status, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* JSON, or a stream's last events, with no copy. It takes `bytes` over, and `memory` with them. */
void http_respond_moved(http_exchange *x, bool streamed, buf *bytes, portion *memory);

/* Sends server-sent events, after the head if these are the first. They may be empty. */
void http_stream(http_exchange *x, span events);

struct timeval timeval_of(double seconds);
