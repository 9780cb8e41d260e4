/* A request in any dialect, from its body to its last byte.
 *
 *   loop: begin -> worker: prepare -> loop: on_submitted, on_named, on_events..., on_ended
 *
 * The worker posts `on_submitted` before it submits, so the loop hears all in that order. A request
 * that is refused, or cut short before the worker gets to it, goes straight to `on_ended`. One that
 * is cut short and still does not end, as behind a locked store, is answered without waiting. */
#include "app/server/http/sse.h"
#include "app/server/state.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "request/dialect/dialect.h"

/* A stream's head waits this long for its first event, so that a prompt failure gets its own
 * status, and no longer, so that a proxy does not give up on one that is queued. */
static const struct timeval HEAD_DELAY = {.tv_sec = 1};

/* After a cut: how often to look at why it has not ended, and how long a step may take. */
static const struct timeval LOOK_AGAIN = {.tv_usec = 250000};
enum { LONGEST_STEP_SECONDS = 30 };

typedef enum { CUT_NOT, CUT_CLIENT_GONE, CUT_TIMEOUT, CUT_SHUTDOWN } cut_cause;

struct generation {
    server *server;
    const api_dialect *dialect;

    /* Written off the loop, before the letter that tells of them. */
    admitted admitted;
    service_request *request;
    diag error;
    const quota *lacked; /* what it found no room in, or NULL */
    response_body response;
    bool streamed; /* that holds events */
    bool lacks_receipt;

    /* The loop's own. */
    http_exchange *exchange; /* NULL once it has been answered without waiting */
    cut_cause cut;
    bool submitted, wants_no_response;
    struct event *deadline, *head_timer;
    double last_event_at, cut_at;
    LIST_ENTRY(generation) link;
};

/* ---- Cutting short ---- */

static void on_ended(void *self, span nothing);
static void refuse_cut(generation *g, const char *id);

static bool is_stream(const generation *g)
{
    return service_request_parsed(g->request)->delivery.stream;
}

/* Only a stream's reader gets anything of an answer that was cut short. */
static void cancel(generation *g)
{
    g->wants_no_response = !g->exchange || !g->exchange->connection || !is_stream(g);
    (g->wants_no_response ? service_abandon : service_cancel)(g->request);
}

static void cut_short(generation *g, cut_cause cause)
{
    if (g->cut == CUT_NOT) {
        g->cut = cause;
        g->cut_at = clock_seconds();
        g->admitted.given_up = true;
        evtimer_add(g->deadline, &LOOK_AGAIN);
    }
    if (g->submitted)
        cancel(g);
    else if (workers_withdraw(g->admitted.readers, g->admitted.owner, g))
        mailbox_post(g->server->mail, on_ended, g, span_of(""));
}

static void name_no_receipt(http_exchange *x)
{
    free(x->receipt);
    x->receipt = NULL;
}

static void answer_without_waiting(generation *g, bool for_store)
{
    name_no_receipt(g->exchange);
    if (for_store)
        health_refuse_for_store(g->exchange);
    else
        refuse_cut(g, NULL);
    g->exchange = NULL;
    evtimer_del(g->head_timer);
    if (g->submitted)
        cancel(g);
}

static void on_abandoned(void *self)
{
    cut_short(self, CUT_CLIENT_GONE);
}

static void on_deadline(int fd, short what, void *self)
{
    (void)fd, (void)what;
    generation *g = self;
    bool for_store = g->submitted && health_store_is_slow(g->server->health);
    if (g->cut == CUT_NOT)
        cut_short(g, CUT_TIMEOUT);
    else if (for_store || !g->submitted || clock_seconds() - g->cut_at > LONGEST_STEP_SECONDS)
        answer_without_waiting(g, for_store);
    else
        evtimer_add(g->deadline, &LOOK_AGAIN);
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
        cancel(g);
}

static void on_named(void *self, span id)
{
    generation *g = self;
    if (!g->exchange)
        return;
    if (service_recorder(g->server->config.service))
        g->exchange->receipt = mem_copy(id.at, id.n);
    if (g->cut == CUT_NOT && is_stream(g))
        evtimer_add(g->head_timer, &HEAD_DELAY);
}

static void on_events(void *self, span events)
{
    generation *g = self;
    double now = clock_seconds();
    if (g->last_event_at > 0)
        metrics_count_token_gap(g->server->metrics, service_request_summary(g->request)->model,
                                now - g->last_event_at);
    g->last_event_at = now;
    if (g->exchange)
        http_stream(g->exchange, events);
}

/* ---- Ending ---- */

/* Nothing that was asked or answered goes into a log line, since it cannot be erased there. */
static void describe(const generation *g, const service_summary *s, buf *out)
{
    jw_text(out, "model", s->model ? s->model : g->server->metrics.model_name);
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

/* Part of an answer must not pass for the whole, so a stream ends in an error in place of its
 * end mark, after the chunk with its receipt. */
static void refuse_cut(generation *g, const char *id)
{
    http_exchange *x = g->exchange;
    if (id && g->streamed && x->status && !g->wants_no_response)
        http_stream(x, buf_span(&g->response.bytes));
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

static void deliver(generation *g)
{
    if (g->streamed && g->dialect->end_mark)
        sse_add(&g->response.bytes, span_of(g->dialect->end_mark));
    http_respond_moved(g->exchange, g->streamed, &g->response.bytes, &g->response.memory);
}

static void respond(generation *g, const service_summary *summary)
{
    if (summary) {
        g->exchange->policy = str_copy(summary->policy);
        g->exchange->model = summary->model;
        describe(g, summary, &g->exchange->log_fields);
    }
    if (g->lacks_receipt)
        name_no_receipt(g->exchange);
    if (g->error.code != OK &&
        (g->submitted || g->cut == CUT_NOT || g->error.reason == REASON_UNKNOWN_MODEL))
        http_refuse(g->exchange, &g->error);
    else if (g->lacked)
        server_refuse_full(g->server, g->lacked, g->exchange);
    else if (!g->submitted || g->wants_no_response || summary->tally.finishes[FINISH_CANCELLED])
        refuse_cut(g, g->submitted ? summary->id : NULL);
    else
        deliver(g);
}

/* Its request's own line came before there was a receipt to name. */
static void log_late_end(const generation *g, const service_summary *summary)
{
    if (!g->server->config.journal)
        return;
    buf line = journal_line("undelivered");
    jw_text(&line, "caller", g->admitted.caller);
    describe(g, summary, &line);
    journal_write(g->server->config.journal, &line);
}

static void on_ended(void *self, span nothing)
{
    (void)nothing;
    generation *g = self;
    server *s = g->server;
    const service_summary *summary = g->request ? service_request_summary(g->request) : NULL;
    if (g->submitted)
        metrics_count_answer(s->metrics, summary);
    if (g->exchange) {
        respond(g, summary);
    } else if (g->submitted) {
        metrics_count_undelivered(s->metrics, summary->model);
        log_late_end(g, summary);
    }

    s->n_generations--;
    LIST_REMOVE(g, link);
    service_request_release(g->request);
    buf_free(&g->response.bytes);
    portion_release(&g->response.memory);
    event_free(g->deadline);
    event_free(g->head_timer);
    admitted_end(s, &g->admitted);
    free(g);
}

/* ---- Off the loop ---- */

static void post_name(void *self, const char *id)
{
    generation *g = self;
    mailbox_post(g->server->mail, on_named, g, span_of(id));
}

static void post_events(void *self, event_list *events)
{
    generation *g = self;
    buf framed = sse_frame(events);
    mailbox_post(g->server->mail, on_events, g, buf_span(&framed));
    buf_free(&framed);
}

static void post_end(void *self, const service_result *result)
{
    generation *g = self;
    if (result->error)
        g->error = *result->error;
    g->streamed = result->streamed;
    g->lacks_receipt = !result->outcome;
    g->response = *result->owned;
    *result->owned = (response_body){0};
    if (result->streamed && !result->error)
        g->response.bytes = sse_frame(result->events);
    mailbox_post(g->server->mail, on_ended, g, span_of(""));
}

static bool make_job(generation *g)
{
    service_input input = {.body = buf_span(&g->admitted.body),
                           .arrival = admitted_arrival(&g->admitted),
                           .chooses_model = true,
                           .gives_up = &g->admitted.given_up};
    input.arrival.dialect = g->dialect;
    g->error.code = service_prepare(g->server->config.service, &input, &g->request, &g->error);
    admitted_drop_body(&g->admitted);
    return g->error.code == OK;
}

/* Only now is it known how many sequences it has, and how much memory they take. */
static bool take_room(generation *g)
{
    const server *s = g->server;
    portion *place = &g->admitted.place;
    portion places = place->from == s->queue ? *place : (portion){s->queue, place->owner, 0};
    if (!portion_resize(&places, job_choices(&service_request_parsed(g->request)->job))) {
        g->lacked = s->queue;
        return false;
    }
    if (place->from != s->queue)
        portion_release(place);
    *place = places;
    if (!service_reserve(g->request, false))
        g->lacked = service_memory(s->config.service)->held;
    return !g->lacked;
}

static void prepare(void *self)
{
    generation *g = self;
    if (g->admitted.given_up || !make_job(g) || !take_room(g)) {
        mailbox_post(g->server->mail, on_ended, g, span_of(""));
        return;
    }
    mailbox_post(g->server->mail, on_submitted, g, span_of(""));
    service_submit(g->request, &(service_listener){post_events, post_end, g, post_name});
}

/* ---- Beginning ---- */

void serve_generation(server *s, http_exchange *x, const target *t)
{
    admitted request;
    if (health_store_is_stuck(s->health)) {
        health_refuse_for_store(x);
        return;
    }
    if (model_watch_is_missing(s->config.kept_models)) {
        health_refuse_for_model(x);
        return;
    }
    if (!server_admit(s, server_workers_for(s, buf_span(&x->request.body)), x, t, &request))
        return;
    generation *g = mem_new(1, sizeof *g);
    *g = (generation){.server = s, .dialect = t->dialect, .admitted = request, .exchange = x};
    g->deadline = evtimer_new(s->base, on_deadline, g);
    g->head_timer = evtimer_new(s->base, send_head, g);
    struct timeval limit = timeval_of(s->config.limits.request_seconds);
    evtimer_add(g->deadline, &limit);
    LIST_INSERT_HEAD(&s->generations, g, link);
    s->n_generations++;
    x->on_abandoned = on_abandoned;
    x->user = g;
    workers_run(request.readers, request.owner, prepare, g);
}
