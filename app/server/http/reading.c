/* One connection, from request to request. It reads in every phase, so that it sees at once when
 * its client leaves. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "app/server/http/state.h"
#include "base/clock.h"

enum {
    MOST_EARLY_BYTES = 256 << 10, /* of later requests, sent before this one is answered */
    WRITE_BYTES = 1 << 20,
    LINGER_SECONDS = 5,
};

/* ---- Reading ---- */

static void exchange_begin(http_connection *c)
{
    http_server *h = c->server;
    c->exchange = mem_new(1, sizeof *c->exchange);
    *c->exchange = (http_exchange){.started_at = clock_seconds(), .server = h, .connection = c};
    http_parser_free(&c->parser);
    c->parser = (http_parser){.max_body = (uint64_t)h->limits.body_bytes};
    h->n_exchanges++;
    connection_enter(c, READING, h->limits.read_seconds);
}

static bool accept_head(http_connection *c)
{
    http_server *h = c->server;
    if (!h->handlers.on_head(h->handlers.user, c->exchange))
        return false;
    if (c->exchange->request.expects_continue && c->parser.stage != PARSE_DONE)
        evbuffer_add_printf(bufferevent_get_output(c->socket), "HTTP/1.1 100 Continue\r\n\r\n");
    connection_enter(c, READING, h->limits.read_seconds);
    return true;
}

static void read_piece(http_connection *c, struct evbuffer *input)
{
    http_server *h = c->server;
    http_exchange *x = c->exchange;
    struct evbuffer_iovec piece;
    evbuffer_peek(input, -1, NULL, &piece, 1);
    bool in_head = c->parser.stage <= PARSE_HEADER;
    size_t before = x->request.body.n;
    evbuffer_drain(input,
                   http_parse(&c->parser, (span){piece.iov_base, piece.iov_len}, &x->request));

    if (c->parser.stage == PARSE_FAILED) {
        bool too_large = c->parser.status == 413 || c->parser.status == 431;
        http_refuse_with(x, c->parser.status, too_large ? "request_too_large" : "malformed_http",
                         "%s", c->parser.message);
    } else if (x->request.body.n > before && !h->handlers.on_body(h->handlers.user, x)) {
        return;
    } else if (c->parser.stage > PARSE_HEADER && (!in_head || accept_head(c)) &&
               c->parser.stage == PARSE_DONE) {
        connection_enter(c, ANSWERING, 0);
        h->handlers.on_request(h->handlers.user, x);
    }
}

/* Some clients end a body with a line break that its length leaves out. It begins no request. */
static void skip_line_breaks(struct evbuffer *input)
{
    char first;
    while (evbuffer_copyout(input, &first, 1) == 1 && (first == '\r' || first == '\n'))
        evbuffer_drain(input, 1);
}

static void on_input(struct bufferevent *socket, void *self)
{
    http_connection *c = self;
    struct evbuffer *input = bufferevent_get_input(socket);
    if (c->phase == IDLE)
        skip_line_breaks(input);
    if (c->phase == IDLE && evbuffer_get_length(input))
        exchange_begin(c);
    while (c->phase == READING && evbuffer_get_length(input))
        read_piece(c, input);
    /* A client that pipelines must be ready to send again what a closed connection left. */
    size_t early = evbuffer_get_length(input);
    if (early > MOST_EARLY_BYTES || (early && c->closing)) {
        c->closing = c->input_lost = true;
        evbuffer_drain(input, early);
    }
}

/* ---- Ending ---- */

static void on_sent(struct bufferevent *socket, void *self)
{
    http_connection *c = self;
    if (c->phase != FLUSHING || connection_unread(c))
        return;
    exchange_report(c->exchange);
    c->exchange = NULL;
    c->output_is_covered = false;
    if (c->closing || !c->server->listener)
        tls_end_output(socket);
    if (c->closing && c->input_lost) {
        shutdown(bufferevent_getfd(socket), SHUT_WR);
        connection_enter(c, LINGERING, LINGER_SECONDS);
    } else if (c->closing || !c->server->listener) {
        connection_close(c, NULL);
    } else {
        connection_enter(c, IDLE, c->server->limits.idle_seconds);
        on_input(socket, c);
    }
}

static void begin_speaking(http_connection *c)
{
    const http_limits *limits = &c->server->limits;
    connection_enter(c, IDLE, limits->idle_seconds);
    if (c->turned_away) {
        exchange_begin(c);
        http_refuse_with(c->exchange, 503, "too_many_connections",
                         "the server has its limit of %d connections", limits->connections);
    }
}

static void on_event(struct bufferevent *socket, short what, void *self)
{
    (void)socket;
    if (what == BEV_EVENT_CONNECTED)
        begin_speaking(self);
    else
        connection_close(self, what & BEV_EVENT_TIMEOUT ? "slow_reader" : "client_gone");
}

static void on_deadline(int fd, short what, void *self)
{
    (void)fd, (void)what;
    http_connection *c = self;
    if (c->phase == READING)
        http_refuse_with(
            c->exchange, 408, "read_timeout", "the request's %s did not arrive within %g seconds",
            c->parser.stage <= PARSE_HEADER ? "head" : "body", c->server->limits.read_seconds);
    else
        connection_close(c, "slow_reader");
}

void connection_open(http_server *h, int fd, bool turned_away)
{
    struct bufferevent *socket = h->tls
                                     ? tls_socket_new(h->tls, h->base, fd)
                                     : bufferevent_socket_new(h->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!socket) {
        close(fd);
        return;
    }
    http_connection *c = mem_new(1, sizeof *c);
    *c = (http_connection){.server = h, .socket = socket, .turned_away = turned_away};
    c->deadline = evtimer_new(h->base, on_deadline, c);
    LIST_INSERT_HEAD(&h->connections, c, link);
    h->n_connections++;
    h->n_turned_away += turned_away;

    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    struct timeval stalled = timeval_of(h->limits.write_seconds);
    bufferevent_set_timeouts(socket, NULL, &stalled);
    bufferevent_set_max_single_write(socket, WRITE_BYTES);
    bufferevent_setcb(socket, on_input, on_sent, on_event, c);
    evbuffer_add_cb(bufferevent_get_output(socket), connection_count_output, c);
    bufferevent_enable(socket, EV_READ);
    /* One that is turned away keeps others from hearing the same, so it has less time. */
    double patience = h->limits.read_seconds;
    if (h->tls)
        connection_enter(c, HANDSHAKING, turned_away ? MIN(patience, LINGER_SECONDS) : patience);
    else
        begin_speaking(c);
}
