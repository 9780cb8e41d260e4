#include "app/server/health.h"

#include "base/clock.h"

static const double TICK_SECONDS = 0.25, SECONDS_BETWEEN_PROBES = 1, SLOW_SECONDS = 0.5;

typedef VEC(http_exchange *) exchange_list;

struct health {
    service *service;
    const model_watch *kept;
    audit_writer *store; /* or NULL */
    journal *log;
    mailbox *mail;
    http_server *http;
    struct event *tick;

    bool probing, stopped;
    double probed_at;
    exchange_list asked, asking; /* those that came before the probe under way, and after */
    bool unwritable, stuck;
};

void health_refuse_for_store(http_exchange *x)
{
    http_refuse_with(x, 503, "store_unwritable",
                     "receipts cannot be written now; the server's log says why");
}

void health_refuse_for_model(http_exchange *x)
{
    http_refuse_with(x, 503, "model_not_kept",
                     "the copy of the model that a replay needs is missing or damaged; the "
                     "server's log says more");
}

static void answer_all(const health *h, exchange_list *waiting)
{
    for (size_t i = 0; i < waiting->n; i++)
        if (h->unwritable)
            health_refuse_for_store(waiting->at[i]);
        else if (model_watch_is_missing(h->kept))
            health_refuse_for_model(waiting->at[i]);
        else
            http_respond_json(waiting->at[i], span_of("{\"status\":\"ok\"}"));
    vec_free(waiting);
}

/* `why` is empty if all is well. */
static void note_state(health *h, const char *why)
{
    bool unwritable = *why;
    if (h->log && (unwritable != h->unwritable))
        journal_note(h->log, unwritable ? "store_unwritable" : "store_writable",
                     unwritable ? why : "receipts can be written again");
    h->unwritable = unwritable;
}

static void probe(health *h);

static void on_probed(void *self, span why)
{
    health *h = self;
    char *text = mem_copy(why.at, why.n);
    note_state(h, text);
    free(text);
    h->stuck &= clock_seconds() - h->probed_at > STORE_STUCK_SECONDS && h->unwritable;
    h->probing = false;
    answer_all(h, &h->asked);
    if (h->asking.n)
        probe(h);
    http_server_hold(h->http, -1);
}

static void post_probed(void *self, const audit_written *written)
{
    health *h = self;
    mailbox_post(h->mail, on_probed, h, span_of(written->failure ? written->failure->message : ""));
}

static void probe(health *h)
{
    h->probing = true;
    h->probed_at = clock_seconds();
    h->asked = h->asking;
    h->asking = (exchange_list){0};
    http_server_hold(h->http, 1);
    audit_probe(h->store, h->asked.n > 0, post_probed, h);
}

static void on_tick(int fd, short what, void *self)
{
    (void)fd, (void)what;
    health *h = self;
    if (audit_busy_seconds(h->store) > STORE_STUCK_SECONDS) {
        h->stuck = true;
        note_state(h, "a write to the store does not end: another process holds its lock or has a "
                      "transaction open in it, or its disk has stalled");
        answer_all(h, &h->asked);
        answer_all(h, &h->asking);
    }
    if (!h->probing && !h->stopped && clock_seconds() - h->probed_at > SECONDS_BETWEEN_PROBES)
        probe(h);
}

health *health_new(service *p, const model_watch *kept, journal *log, struct event_base *base,
                   mailbox *mail, http_server *http)
{
    health *h = mem_new(1, sizeof *h);
    *h = (health){p, kept, service_recorder(p), log, mail, http, .probed_at = clock_seconds()};
    h->tick = event_new(base, -1, EV_PERSIST, on_tick, h);
    struct timeval period = timeval_of(TICK_SECONDS);
    if (h->store)
        evtimer_add(h->tick, &period);
    return h;
}

void health_stop(health *h)
{
    h->stopped = true;
}

void health_free(health *h)
{
    if (h)
        event_free(h->tick);
    free(h);
}

void health_serve(health *h, http_exchange *x)
{
    vec_foreach (const served_model, m, service_models(h->service)) {
        if (engine_get_stats(m->loaded.engine).device_failed) {
            http_refuse_with(x, 503, "device_failed", "the device has failed; restart the server");
            return;
        }
    }
    vec_push(&h->asking, x);
    if (!h->store || (h->stuck && h->probing))
        answer_all(h, &h->asking);
    else if (!h->probing)
        probe(h);
}

bool health_store_is_stuck(const health *h)
{
    return h->stuck;
}

bool health_store_is_slow(const health *h)
{
    return h->store && (h->stuck || audit_busy_seconds(h->store) > SLOW_SECONDS);
}
