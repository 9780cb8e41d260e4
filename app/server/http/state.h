/* The insides of the HTTP layer, shared by its files and by nothing else. Each of those uses
 * only the ones after it here: listener.c, reading.c, response.c, connection.c. */
#pragma once

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <sys/queue.h>

#include "app/server/http/http.h"

struct http_server {
    struct event_base *base;
    tls_identity *tls; /* or NULL */
    http_limits limits;
    http_handlers handlers;
    struct evconnlistener *listener; /* NULL once it drains */
    struct event *resume;            /* ends a pause in accepting */
    LIST_HEAD(, http_connection) connections;
    size_t n_connections, n_turned_away; /* the second are among the first */
    size_t n_exchanges;
    size_t unread_bytes; /* in the output of all connections */
};

/* Each but ANSWERING has a deadline. */
typedef enum {
    HANDSHAKING,
    IDLE,
    READING,
    ANSWERING, /* the handler has the exchange */
    FLUSHING,  /* the response is whole, and not all sent */
    LINGERING, /* discarding input, since a close with input unread could destroy the response */
} connection_phase;

struct http_connection {
    http_server *server;
    struct bufferevent *socket;
    struct event *deadline;
    connection_phase phase;
    http_parser parser;
    http_exchange *exchange; /* while READING, ANSWERING or FLUSHING */
    bool output_is_covered;  /* by a share of memory */
    bool turned_away;        /* it came past the limit, and gets only an error */
    bool closing;            /* this response is its last */
    bool input_lost;         /* the client has sent, or will send, bytes that are not read */
    double stalled_since;    /* when it last took some output, or had none */
    LIST_ENTRY(http_connection) link;
};

void connection_open(http_server *h, int fd, bool turned_away);
/* `why` is static, and becomes the error code of an exchange that is under way. */
void connection_close(http_connection *c, const char *why);

/* Sets the phase, and its deadline. */
void connection_enter(http_connection *c, connection_phase phase, double seconds);

/* The bytes of its output that are yet to be sent, and the callback that keeps their total. */
size_t connection_unread(const http_connection *c);
void connection_count_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                             void *self);

/* Follows each write to `c`: drops other connections until the unread bytes are in their limit. */
void connection_make_room(const http_connection *c);

/* Decides whether the response that is beginning is the connection's last. */
bool connection_will_close(http_connection *c);

/* Call it once the response is wholly queued. The exchange is reported and freed when that has been
 * sent, or at once if it cannot be. */
void exchange_end(http_exchange *x);
void exchange_report(http_exchange *x);

/* Ends the loop if a drain is complete. */
void http_server_check_drained(http_server *h);
