/* A connection's output, and how it and its exchanges end. Ending an exchange never frees its
 * connection: that waits for a later callback. */
#include "app/server/http/state.h"
#include "base/clock.h"

struct timeval timeval_of(double seconds)
{
    time_t whole = (time_t)seconds;
    return (struct timeval){whole, (suseconds_t)((seconds - (double)whole) * 1e6)};
}

void http_server_check_drained(http_server *h)
{
    if (!h->listener && !h->n_connections && !h->n_exchanges)
        event_base_loopexit(h->base, NULL);
}

void connection_enter(http_connection *c, connection_phase phase, double seconds)
{
    struct timeval limit = timeval_of(seconds);
    c->phase = phase;
    if (phase == ANSWERING)
        evtimer_del(c->deadline);
    else
        evtimer_add(c->deadline, &limit);
}

/* ---- Unread output ---- */

size_t connection_unread(const http_connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->socket));
}

void connection_count_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                             void *self)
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
    return only_loose && c->output_is_covered ? 0 : connection_unread(c);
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

void exchange_report(http_exchange *x)
{
    http_server *h = x->server;
    h->handlers.on_end(h->handlers.user, x);
    h->n_exchanges--;
    http_message_free(&x->request);
    buf_free(&x->log_fields);
    free(x->caller);
    free(x->policy);
    free(x->receipt);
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
    connection_enter(x->connection, FLUSHING, x->server->limits.write_seconds);
    if (!connection_unread(x->connection)) /* as after a stream that ends with its connection */
        bufferevent_trigger(x->connection->socket, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

bool connection_will_close(http_connection *c)
{
    c->input_lost |= c->parser.stage != PARSE_DONE;
    c->closing = c->input_lost || !c->exchange->request.keep_alive || !c->server->listener;
    return c->closing;
}

void connection_close(http_connection *c, const char *why)
{
    http_server *h = c->server;
    http_exchange *x = c->exchange;
    bool handled = c->phase == ANSWERING, was_sent = c->phase == FLUSHING && !connection_unread(c);
    LIST_REMOVE(c, link);
    h->n_connections--;
    h->n_turned_away -= c->turned_away;
    h->unread_bytes -= connection_unread(c);
    evbuffer_remove_cb(bufferevent_get_output(c->socket), connection_count_output, c);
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
