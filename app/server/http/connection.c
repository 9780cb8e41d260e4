/* One connection, from request to request. It reads in every phase, so that it sees at once when
 * its client leaves. Ending an exchange never frees it: that waits for a later callback. */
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

static void enter(http_connection *c, connection_phase phase, double seconds)
{
    struct timeval limit = timeval_of(seconds);
    c->phase = phase;
    if (phase == ANSWERING)
        evtimer_del(c->deadline);
    else
        evtimer_add(c->deadline, &limit);
}

/* ---- Unread output ---- */

static size_t unread_by(const http_connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->socket));
}

static void count_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *self)
{
    (void)output;
    http_connection *c = self;
    c->server->unread_bytes += change->n_added;
    c->server->unread_bytes -= change->n_deleted;
    if (change->n_deleted || !change->orig_size)
        c->stalled_since = clock_seconds();
}

static uint64_t owner_at(const http_connection *c)
{
    return c->exchange ? c->exchange->owner : 0;
}

static size_t counted(const http_connection *c, bool only_loose)
{
    return only_loose && c->output_is_covered ? 0 : unread_by(c);
}

/* The stalest reader of the owner whose readers have the most unread; NULL if that is `spared`, or
 * if all is within `limit`. */
static http_connection *next_to_drop(const http_connection *spared, bool only_loose, size_t limit)
{
    typedef struct {
        uint64_t owner;
        size_t bytes;
        http_connection *stalest;
    } backlog;
    VEC(backlog) owners = {0};
    backlog most = {0};
    size_t total = 0;
    for (http_connection *c = LIST_FIRST(&spared->server->connections); c; c = LIST_NEXT(c, link)) {
        size_t bytes = counted(c, only_loose), i = 0;
        if (!bytes)
            continue;
        while (i < owners.n && owners.at[i].owner != owner_at(c))
            i++;
        if (i == owners.n)
            vec_push(&owners, (backlog){owner_at(c), 0, NULL});
        backlog *b = &owners.at[i];
        if (c != spared && (!b->stalest || c->stalled_since < b->stalest->stalled_since))
            b->stalest = c;
        total += bytes;
        b->bytes += bytes;
        most = b->bytes >= most.bytes ? *b : most;
    }
    vec_free(&owners);
    return total > limit ? most.stalest : NULL;
}

void connection_make_room(const http_connection *c)
{
    const http_server *h = c->server;
    size_t limits[] = {(size_t)h->limits.unread_bytes, h->limits.loose_bytes};
    http_connection *dropped;
    for (int loose = 0; loose < 2; loose++)
        while (limits[loose] && h->unread_bytes > limits[loose] &&
               (dropped = next_to_drop(c, loose, limits[loose])))
            connection_close(dropped, "slow_reader");
}

/* ---- Exchanges ---- */

static void exchange_begin(http_connection *c)
{
    http_server *h = c->server;
    c->exchange = mem_new(1, sizeof *c->exchange);
    *c->exchange = (http_exchange){.started_at = clock_seconds(), .server = h, .connection = c};
    http_parser_free(&c->parser);
    c->parser = (http_parser){.max_body = (uint64_t)h->limits.body_bytes};
    h->n_exchanges++;
    enter(c, READING, h->limits.read_seconds);
}

static void exchange_report(http_exchange *x)
{
    http_server *h = x->server;
    h->handlers.on_end(h->handlers.user, x);
    h->n_exchanges--;
    http_message_free(&x->request);
    buf_free(&x->log_fields);
    free(x->caller);
    free(x->policy);
    free(x);
    http_server_check_drained(h);
}

void exchange_end(http_exchange *x)
{
    buf_free(&x->request.body);
    for (size_t i = 0; i < COUNT_OF(x->body_portions); i++)
        portion_release(&x->body_portions[i]);
    if (!x->connection) {
        exchange_report(x);
        return;
    }
    connection_make_room(x->connection);
    enter(x->connection, FLUSHING, x->server->limits.write_seconds);
    if (!unread_by(x->connection)) /* as after a stream that ends with its connection */
        bufferevent_trigger(x->connection->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

bool connection_will_close(http_connection *c)
{
    c->input_lost |= c->parser.stage != PARSE_DONE;
    c->closing = c->input_lost || !c->exchange->request.keep_alive || !c->server->listener;
    return c->closing;
}

/* ---- Reading ---- */

static bool accept_head(http_connection *c)
{
    http_server *h = c->server;
    if (!h->handlers.on_head(h->handlers.user, c->exchange))
        return false;
    if (c->exchange->request.expects_continue && c->parser.stage != PARSE_DONE)
        evbuffer_add_printf(bufferevent_get_output(c->socket), "HTTP/1.1 100 Continue\r\n\r\n");
    enter(c, READING, h->limits.read_seconds);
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
        enter(c, ANSWERING, 0);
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
    if (c->phase != FLUSHING || unread_by(c))
        return;
    exchange_report(c->exchange);
    c->exchange = NULL;
    c->output_is_covered = false;
    if (c->closing && c->input_lost) {
        shutdown(bufferevent_getfd(socket), SHUT_WR);
        enter(c, LINGERING, LINGER_SECONDS);
    } else if (c->closing || !c->server->listener) {
        connection_close(c, NULL);
    } else {
        enter(c, IDLE, c->server->limits.idle_seconds);
        on_input(socket, c);
    }
}

static void on_trouble(struct bufferevent *socket, short what, void *self)
{
    (void)socket;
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

void connection_close(http_connection *c, const char *why)
{
    http_server *h = c->server;
    http_exchange *x = c->exchange;
    bool handled = c->phase == ANSWERING, was_sent = c->phase == FLUSHING && !unread_by(c);
    LIST_REMOVE(c, link);
    h->n_connections--;
    h->n_turned_away -= c->turned_away;
    h->unread_bytes -= unread_by(c);
    evbuffer_remove_cb(bufferevent_get_output(c->socket), count_output, c);
    bufferevent_free(c->socket);
    event_free(c->deadline);
    http_parser_free(&c->parser);
    free(c);
    if (x) {
        x->connection = NULL;
        x->undelivered = !was_sent;
        x->error_code = was_sent ? x->error_code : why;
        if (!handled)
            exchange_end(x);
        else if (x->on_abandoned)
            x->on_abandoned(x->user);
    }
    http_server_check_drained(h);
}

void connection_open(http_server *h, int fd, bool turned_away)
{
    struct bufferevent *socket = bufferevent_socket_new(h->base, fd, BEV_OPT_CLOSE_ON_FREE);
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
    bufferevent_setcb(socket, on_input, on_sent, on_trouble, c);
    evbuffer_add_cb(bufferevent_get_output(socket), count_output, c);
    bufferevent_enable(socket, EV_READ);
    enter(c, IDLE, h->limits.idle_seconds);
    if (turned_away) {
        exchange_begin(c);
        http_refuse_with(c->exchange, 503, "too_many_connections",
                         "the server has its limit of %d connections", h->limits.connections);
    }
}
