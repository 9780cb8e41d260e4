/* A completion or a chat, from its body to its last byte.
 *
 *   loop: begin -> worker: prepare -> loop: on_submitted, on_events..., on_ended
 *
 * The worker posts `on_submitted` before it submits, so the loop hears all in that order. A request
 * that is refused, or cut short before the worker gets to it, goes straight to `on_ended`. */
#include "app/server/state.h"
#include "base/clock.h"
#include "base/json_write.h"

/* A stream's head waits this long for its first event, so that a prompt failure gets its own
 * status, and no longer, so that a proxy does not give up on one that is queued. */
static const struct timeval HEAD_DELAY = {.tv_sec = 1};

typedef enum { CUT_NOT, CUT_CLIENT_GONE, CUT_TIMEOUT, CUT_SHUTDOWN } cut_cause;

struct generation {
    server *server;
    http_exchange *exchange;
    api_endpoint endpoint;
    char *route;
    workers *readers;
    _Atomic cut_cause cut;

    /* Written off the loop, before the letter that tells of them. */
    pipeline_request *request;
    diag error;
    quota *quota; /* in which it holds `places` */
    size_t places;
    bool wrong_model, found_no_room;
    bool streamed; /* the last letter holds events */

    /* The loop's own. */
    bool submitted;
    struct event *deadline, *head_timer;
    double last_event_at;
    LIST_ENTRY(generation) link;
};

/* ---- Cutting short ---- */

static void on_ended(void *self, span body);

static void cut_short(generation *g, cut_cause cause)
{
    if (g->cut == CUT_NOT)
        g->cut = cause;
    if (g->submitted)
        pipeline_cancel(g->request);
    else if (workers_withdraw(g->readers, g))
        mailbox_post(g->server->mail, on_ended, g, span_of(""));
}

static void on_abandoned(void *self)
{
    cut_short(self, CUT_CLIENT_GONE);
}

static void on_deadline(int fd, short what, void *self)
{
    (void)fd, (void)what;
    cut_short(self, CUT_TIMEOUT);
}

void generations_cut_short(server *s)
{
    for (generation *g = LIST_FIRST(&s->generations); g; g = LIST_NEXT(g, link))
        cut_short(g, CUT_SHUTDOWN);
}

/* ---- Streaming ---- */

static void send_head(int fd, short what, void *self)
{
    (void)fd, (void)what;
    http_stream(((generation *)self)->exchange, span_of(""));
}

static void on_submitted(void *self, span nothing)
{
    (void)nothing;
    generation *g = self;
    g->submitted = true;
    if (g->cut != CUT_NOT)
        pipeline_cancel(g->request);
    else if (pipeline_request_parsed(g->request)->delivery.stream)
        evtimer_add(g->head_timer, &HEAD_DELAY);
}

static void on_events(void *self, span events)
{
    generation *g = self;
    double now = clock_seconds();
    if (g->last_event_at > 0)
        metrics_count_token_gap(g->server->metrics, now - g->last_event_at);
    g->last_event_at = now;
    http_stream(g->exchange, events);
}

/* ---- Ending ---- */

/* Nothing that was asked or answered goes into a log line, since it cannot be erased there. */
static void describe(const generation *g, const pipeline_summary *s, buf *out)
{
    jw_text(out, "model", pipeline_model_name(g->server->config.pipeline));
    jw_text(out, "route", s->route);
    jw_text(out, "prompt_version", s->prompt_version);
    if (!g->submitted)
        return;
    buf reasons = {0};
    for (finish_reason f = FINISH_STOP; f <= FINISH_FAILED; f++)
        if (s->tally.finishes[f])
            buf_printf(&reasons, "%s%s", reasons.n ? "," : "", finish_name(f));
    jw_text(out, "id", s->id);
    jw_decimal(out, "seed", s->seed);
    jw_span(out, "finish_reason", buf_span(&reasons));
    jw_int(out, "prompt_tokens", (int64_t)s->prompt_tokens);
    jw_int(out, "completion_tokens", (int64_t)s->tally.completion_tokens);
    if (g->error.code != OK)
        jw_text(out, "message", g->error.message);
    buf_free(&reasons);
}

/* Part of an answer must not pass for the whole, so a stream ends in an error in place of [DONE],
 * after the chunk with its receipt. */
static void refuse_cut(generation *g, span body, const char *id)
{
    http_exchange *x = g->exchange;
    if (g->streamed && x->status)
        http_stream(x, (span){body.at, body.n - strlen("data: [DONE]\n\n")});
    const char *lead = id ? "; its receipt is " : "";
    if (g->cut == CUT_TIMEOUT)
        http_refuse_with(x, 504, "request_timeout",
                         "the request was cancelled at the server's limit of %g seconds%s%s",
                         g->server->config.limits.request_seconds, lead, id ? id : "");
    else
        http_refuse_with(x, 503, "shutting_down",
                         "the request was cancelled, since the server is shutting down%s%s", lead,
                         id ? id : "");
}

static void respond(generation *g, span body, const pipeline_summary *summary)
{
    api_error refusal = api_error_from(&g->error);
    if (g->error.code != OK)
        http_refuse(g->exchange, &refusal);
    else if (g->wrong_model)
        server_refuse_model(g->server, g->exchange,
                            pipeline_request_parsed(g->request)->delivery.model);
    else if (g->found_no_room)
        server_refuse_full(&g->server->queue, g->exchange);
    else if (!g->submitted || summary->tally.finishes[FINISH_CANCELLED])
        refuse_cut(g, body, g->submitted ? summary->id : NULL);
    else if (g->streamed)
        http_stream_end(g->exchange, body);
    else
        http_respond_json(g->exchange, body);
}

static void on_ended(void *self, span body)
{
    generation *g = self;
    const pipeline_summary *summary = g->request ? pipeline_request_summary(g->request) : NULL;
    if (summary) {
        g->exchange->policy = str_copy(summary->policy);
        describe(g, summary, &g->exchange->log_fields);
    }
    if (g->submitted)
        metrics_count_answer(g->server->metrics, summary);
    respond(g, body, summary);

    g->quota->taken -= g->places;
    g->server->n_generations--;
    LIST_REMOVE(g, link);
    pipeline_request_release(g->request);
    event_free(g->deadline);
    event_free(g->head_timer);
    free(g->route);
    free(g);
}

/* ---- Off the loop ---- */

static void post_events(void *self, span events)
{
    generation *g = self;
    mailbox_post(g->server->mail, on_events, g, events);
}

static void post_end(void *self, const pipeline_result *result)
{
    generation *g = self;
    if (result->error)
        g->error = *result->error;
    g->streamed = result->streamed;
    mailbox_post(g->server->mail, on_ended, g, result->body);
}

static bool make_job(generation *g)
{
    const http_message *http = &g->exchange->request;
    pipeline_input input = {.body = buf_span(&http->body),
                            .endpoint = g->endpoint,
                            .caller = g->exchange->caller,
                            .route = g->route,
                            .request_id = http_message_header(http, "X-Request-Id")};
    g->error.code = pipeline_prepare(g->server->config.pipeline, &input, &g->request, &g->error);
    if (g->error.code != OK)
        return false;
    const char *name = pipeline_request_parsed(g->request)->delivery.model;
    g->wrong_model = name && !server_has_model(g->server, name);
    return !g->wrong_model;
}

/* Only now is it known how many sequences it has. */
static bool take_places(generation *g)
{
    quota *queue = &g->server->queue;
    size_t held = g->quota == queue,
           wanted = job_choices(&pipeline_request_parsed(g->request)->job);
    g->found_no_room = wanted > held && !quota_take(queue, held, wanted - held);
    if (g->found_no_room)
        return false;
    if (!held)
        g->quota->taken--;
    g->quota = queue;
    g->places = wanted;
    return true;
}

static void prepare(void *self)
{
    generation *g = self;
    if (g->cut != CUT_NOT || !make_job(g) || !take_places(g)) {
        mailbox_post(g->server->mail, on_ended, g, span_of(""));
        return;
    }
    mailbox_post(g->server->mail, on_submitted, g, span_of(""));
    pipeline_submit(g->request, &(pipeline_listener){post_events, post_end, g});
}

/* ---- Beginning ---- */

static void begin(server *s, http_exchange *x, const char *route, api_endpoint endpoint)
{
    workers *readers = server_workers_for(s, buf_span(&x->request.body));
    quota *q = server_admit(s, readers, x);
    if (!q)
        return;
    generation *g = mem_new(1, sizeof *g);
    *g = (generation){.server = s,
                      .exchange = x,
                      .endpoint = endpoint,
                      .route = str_copy(route),
                      .readers = readers,
                      .quota = q,
                      .places = 1};
    g->deadline = evtimer_new(s->base, on_deadline, g);
    g->head_timer = evtimer_new(s->base, send_head, g);
    struct timeval limit = timeval_of(s->config.limits.request_seconds);
    evtimer_add(g->deadline, &limit);
    LIST_INSERT_HEAD(&s->generations, g, link);
    s->n_generations++;
    x->on_abandoned = on_abandoned;
    x->user = g;
    workers_run(readers, prepare, g);
}

void serve_completion(server *s, http_exchange *x, const target *t)
{
    begin(s, x, t->route, ENDPOINT_COMPLETIONS);
}

void serve_chat(server *s, http_exchange *x, const target *t)
{
    begin(s, x, t->route, ENDPOINT_CHAT);
}
