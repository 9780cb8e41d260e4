/* Starting and stopping the server, and what it lets in. */
#include "app/server/state.h"
#include "base/clock.h"

enum {
    QUICK_THREADS = 4,
    SLOW_THREADS = 8,
    QUICK_BODY_BYTES = 64 << 10,
    MOST_STORE_READS = 1024,
    FAREWELL_SECONDS = 5, /* for the requests that a drain cancels to be told so */
};

const server_limits server_default_limits = {.http = {.connections = 4096,
                                                      .body_bytes = API_MAX_BODY_BYTES,
                                                      .held_bytes = 1 << 30,
                                                      .backlog_bytes = 8 << 20,
                                                      .unread_bytes = 512 << 20,
                                                      .read_seconds = 30,
                                                      .write_seconds = 60,
                                                      .idle_seconds = 75},
                                             .queue = 1024,
                                             .request_seconds = 600,
                                             .drain_seconds = 25};

bool quota_take(quota *q, size_t held, size_t more)
{
    size_t taken = q->taken;
    while (taken - held < q->most)
        if (atomic_compare_exchange_weak(&q->taken, &taken, taken + more))
            return true;
    return false;
}

void server_refuse_full(const quota *q, http_exchange *x)
{
    http_refuse_with(x, 429, "queue_full", "the server has its limit of %zu %s in flight", q->most,
                     q->unit);
}

static quota *quota_for(server *s, const workers *readers)
{
    if (readers == s->readers)
        return &s->store_reads;
    /* A full queue refuses a slow body too, before the work of reading it. */
    return readers == s->slow && s->queue.taken < s->queue.most ? &s->slow_bodies : &s->queue;
}

quota *server_admit(server *s, const workers *readers, http_exchange *x)
{
    quota *q = quota_for(s, readers);
    if (s->draining)
        http_refuse_with(x, 503, "shutting_down", "the server is shutting down");
    else if (quota_take(q, 0, 1))
        return q;
    else
        server_refuse_full(q, x);
    return NULL;
}

void server_set_store_full(server *s, bool full)
{
    s->store_full = full;
}

/* A guess from the bytes, since parsing them is itself the work. A wrong one costs only time. */
workers *server_workers_for(const server *s, span body)
{
    static const char *const compiled[] = {"\"response_format\"", "\"structured_outputs\"",
                                           "\"tools\"", "\"guided_"};
    bool slow = body.n > QUICK_BODY_BYTES;
    for (size_t i = 0; !slow && i < COUNT_OF(compiled); i++)
        slow = memmem(body.at, body.n, compiled[i], strlen(compiled[i])) != NULL;
    return slow ? s->slow : s->quick;
}

api_limits server_api_limits(const server *s)
{
    const engine *e = pipeline_model(s->config.pipeline)->engine;
    return (api_limits){.context = engine_settings(e)->max_context};
}

bool server_has_model(const server *s, const char *name)
{
    return strcmp(name, pipeline_model_name(s->config.pipeline)) == 0 ||
           strcmp(name, s->config.model_root) == 0;
}

void server_refuse_model(const server *s, http_exchange *x, const char *name)
{
    char *message = str_format("there is no model \"%.200s\"; this server has \"%s\"", name,
                               pipeline_model_name(s->config.pipeline));
    http_refuse(x, &(api_error){404, "invalid_request_error", message, "model", "model_not_found"});
    free(message);
}

static void on_drain_timer(int fd, short what, void *self)
{
    (void)fd, (void)what;
    server *s = self;
    if (s->out_of_time) {
        http_server_drop_connections(s->http);
        return;
    }
    s->out_of_time = true;
    generations_cut_short(s);
    evtimer_add(s->drain_timer, &(struct timeval){.tv_sec = FAREWELL_SECONDS});
}

static void drain(void *self, span nothing)
{
    (void)nothing;
    server *s = self;
    struct timeval limit = timeval_of(s->config.limits.drain_seconds);
    s->draining = true;
    evtimer_add(s->drain_timer, &limit);
    http_server_drain(s->http);
}

static void run_loop(void *base)
{
    event_base_dispatch(base);
}

static status open_parts(server *s, int *fd, diag *err)
{
    if (!(s->base = event_base_new()))
        return diag_errno(err, ERR_UNAVAILABLE, "cannot make an event loop");
    s->drain_timer = evtimer_new(s->base, on_drain_timer, s);
    http_handlers handlers = routes_handlers(s);
    TRY(mailbox_open(s->base, &s->mail, err));
    TRY(workers_start("quick-requests", QUICK_THREADS, &s->quick, err));
    TRY(workers_start("slow-requests", SLOW_THREADS, &s->slow, err));
    TRY(workers_start("store-reader", 1, &s->readers, err));
    TRY(http_server_open(s->base, fd, &s->config.limits.http, &handlers, &s->http, err));
    TRY(workers_start("http", 1, &s->loop, err));
    workers_run(s->loop, run_loop, s->base);
    return OK;
}

status server_start(const server_config *config, int *fd, server **out, diag *err)
{
    server *s = mem_new(1, sizeof *s);
    int32_t batch = engine_settings(pipeline_model(config->pipeline)->engine)->max_batch;
    size_t places = (size_t)batch + (size_t)config->limits.queue;
    *s = (server){.config = *config,
                  .started = clock_unix_ms() / 1000,
                  .metrics = metrics_new(pipeline_model_name(config->pipeline)),
                  .queue = {.most = places, .unit = "sequences"},
                  .slow_bodies = {.most = places, .unit = "large or constrained requests"},
                  .store_reads = {.most = MOST_STORE_READS, .unit = "reads of its store"}};
    if (!config->model_root)
        s->config.model_root = pipeline_model_name(config->pipeline);
    status opened = open_parts(s, fd, err);
    if (opened != OK)
        server_stop(s);
    *out = opened == OK ? s : NULL;
    return opened;
}

void server_stop(server *s)
{
    if (!s)
        return;
    if (s->loop)
        mailbox_post(s->mail, drain, s, span_of(""));
    workers_stop(s->loop);
    workers_stop(s->quick);
    workers_stop(s->slow);
    workers_stop(s->readers);
    http_server_free(s->http);
    mailbox_free(s->mail);
    if (s->base) {
        event_free(s->drain_timer);
        event_base_free(s->base);
    }
    registry_free(s->metrics);
    free(s);
}
