/* Starting and stopping the server. */
#include "app/server/state.h"
#include "base/clock.h"
#include "base/device/cpu.h"

enum {
    QUICK_THREADS = 4,
    SLOW_THREADS = 8,
    THREADS_FOR_OTHERS = 4, /* of each kind, for callers that have none yet */
    MOST_STORE_READS = 1024,
    FAREWELL_SECONDS = 5, /* for the requests that a drain cancels to be told so */
};

const server_limits server_default_limits = {.http = {.connections = 4096,
                                                      .body_bytes = API_MAX_BODY_BYTES,
                                                      .backlog_bytes = 8 << 20,
                                                      .unread_bytes = 512 << 20,
                                                      .read_seconds = 30,
                                                      .write_seconds = 60,
                                                      .idle_seconds = 75},
                                             .held_bytes = 1 << 30,
                                             .queue = 1024,
                                             .request_seconds = 600,
                                             .drain_seconds = 25};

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
    health_stop(s->health);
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
    int slow = MIN(SLOW_THREADS, cpu_usable_cores());
    TRY(workers_start("quick-requests", QUICK_THREADS, QUICK_THREADS + THREADS_FOR_OTHERS,
                      &s->quick, err));
    TRY(workers_start("slow-requests", slow, slow + THREADS_FOR_OTHERS, &s->slow, err));
    TRY(workers_start("store-reader", 1, 1, &s->readers, err));
    TRY(http_server_open(s->base, fd, s->config.tls, &s->config.limits.http, &handlers, &s->http,
                         err));
    s->health = health_new(s->config.service, s->config.kept_models, s->config.journal, s->base,
                           s->mail, s->http);
    TRY(workers_start("http", 1, 1, &s->loop, err));
    workers_run(s->loop, 0, run_loop, s->base);
    return OK;
}

status server_start(const server_config *config, int *fd, server **out, diag *err)
{
    server *s = mem_new(1, sizeof *s);
    const model_set *models = service_models(config->service);
    size_t places = (size_t)config->limits.queue;
    vec_foreach (const loaded_model, base, &models->bases)
        places += (size_t)engine_settings(base->engine)->max_batch;
    *s = (server){.config = *config,
                  .started = clock_unix_ms() / 1000,
                  .metrics = metrics_new(models),
                  .queue = quota_new(places, QUOTA_WHILE_ANY_IS_FREE),
                  .slow_bodies = quota_new(places, QUOTA_WHILE_ANY_IS_FREE),
                  .store_reads = quota_new(MOST_STORE_READS, QUOTA_WHILE_ANY_IS_FREE),
                  .body_bytes = quota_new((size_t)config->limits.held_bytes, QUOTA_WHAT_FITS)};
    s->config.limits.http.loose_bytes = memory_for_backlogs(service_memory(config->service));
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
    health_free(s->health);
    http_server_free(s->http);
    mailbox_free(s->mail);
    if (s->base) {
        event_free(s->drain_timer);
        event_base_free(s->base);
    }
    registry_free(s->metrics.registry);
    quota_free(s->queue);
    quota_free(s->slow_bodies);
    quota_free(s->store_reads);
    quota_free(s->body_bytes);
    free(s);
}
