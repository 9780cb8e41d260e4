/* Accepting connections, and ceasing to. */
#include <event2/listener.h>
#include <sys/socket.h>

#include "app/server/http/state.h"

/* Past the limit, this many at once are told so. The rest wait in the kernel's queue. */
enum { MOST_TURNED_AWAY = 64, ACCEPT_BACKLOG = 4096 };
static const double PAUSE_SECONDS = 0.05;

static void pause_accepting(struct evconnlistener *listener, void *self)
{
    http_server *h = self;
    struct timeval pause = timeval_of(PAUSE_SECONDS);
    evconnlistener_disable(listener);
    evtimer_add(h->resume, &pause);
}

static void resume_accepting(int fd, short what, void *self)
{
    (void)fd, (void)what;
    http_server *h = self;
    if (h->n_turned_away < MOST_TURNED_AWAY)
        evconnlistener_enable(h->listener);
    else
        pause_accepting(h->listener, h);
}

static void on_accept(struct evconnlistener *listener, int fd, struct sockaddr *peer, int size,
                      void *self)
{
    (void)peer, (void)size;
    http_server *h = self;
    connection_open(h, fd, http_server_connections(h) >= (size_t)h->limits.connections);
    if (h->n_turned_away >= MOST_TURNED_AWAY)
        pause_accepting(listener, h);
}

status http_server_open(struct event_base *base, int *fd, tls_identity *tls,
                        const http_limits *limits, const http_handlers *handlers, http_server **out,
                        diag *err)
{
    http_server *h = mem_new(1, sizeof *h);
    *h = (http_server){.base = base, .tls = tls, .limits = *limits, .handlers = *handlers};
    h->listener = evconnlistener_new(
        base, on_accept, h, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, ACCEPT_BACKLOG, *fd);
    if (!h->listener) {
        status s = diag_errno(err, ERR_UNAVAILABLE, "cannot listen");
        free(h);
        return s;
    }
    *fd = -1;
    h->resume = evtimer_new(base, resume_accepting, h);
    evconnlistener_set_error_cb(h->listener, pause_accepting); /* out of descriptors or memory */
    *out = h;
    return OK;
}

void http_server_free(http_server *h)
{
    if (!h)
        return;
    if (h->listener)
        evconnlistener_free(h->listener);
    event_free(h->resume);
    free(h);
}

size_t http_server_connections(const http_server *h)
{
    return h->n_connections - h->n_turned_away;
}

void http_server_hold(http_server *h, int change)
{
    h->n_exchanges += (size_t)change;
    http_server_check_drained(h);
}

static void close_connections(http_server *h, bool only_idle)
{
    for (http_connection *c = LIST_FIRST(&h->connections), *next; c; c = next) {
        next = LIST_NEXT(c, link);
        if (!only_idle || c->phase == HANDSHAKING || c->phase == IDLE)
            connection_close(c, "shutting_down");
    }
}

void http_server_drain(http_server *h)
{
    evconnlistener_free(h->listener);
    h->listener = NULL;
    evtimer_del(h->resume);
    close_connections(h, true);
    http_server_check_drained(h);
}

void http_server_drop_connections(http_server *h)
{
    close_connections(h, false);
}
