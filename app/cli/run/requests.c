/* `run --input`: a window of requests in flight, and their responses in the order of the input. */
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "app/cli/progress.h"
#include "app/cli/run/run.h"
#include "app/cli/wakeup.h"
#include "base/json_write.h"
#include "base/note.h"
#include "request/error.h"

/* Several batches wide, so that the engine stays full while one long answer holds up the output. */
enum { WINDOW_BATCHES = 4, WINDOW_LEAST = 256, WINDOW_BYTES = 64 << 20, MEMORY_POLL_MS = 20 };

/* A sweep takes all that it has room for, and waits a little for input that is slow to come. */
enum {
    SWEEP_WINDOW = 1 << 14,
    SWEEP_PATIENCE_MS = 1000,
    SWEEP_POLL_MS = 100,
    REFUSAL_BYTES = 2048
};

typedef struct {
    size_t line, request_bytes;
    service_request *request; /* with the memory for its response */
    bool waits_for_memory, has_memory;
    atomic_bool done; /* until then, the rest is the service's to fill */
    buf response;
    int http_status;   /* that a server would have sent it with */
    json_t *custom_id; /* or NULL */
    char *complaint;   /* or NULL */
    bool refused;      /* the line's fault, not the engine's or the store's */
} slot;

typedef struct {
    service *service;
    json_lines *input;
    const char *route;
    bool as_batch;
    slot *slots;
    size_t width, bytes;
    size_t taken, given; /* request i has slot i % width */
    size_t refused, failed;
    bool input_ended, stopped;

    engine *sweeper;     /* the engine, if it sweeps */
    size_t swept;        /* the requests of every sweep that has begun */
    size_t sweep_tokens; /* of the last */
    bool sweep_is_full;
} window;

static void blame(slot *s, const diag *cause)
{
    s->complaint = str_copy(cause->message);
    s->http_status = api_error_from(cause).http_status;
    s->refused = cause->code != ERR_UNAVAILABLE;
}

static void on_done(void *user, const service_result *result)
{
    slot *s = user;
    s->response = result->owned->bytes;
    result->owned->bytes = (buf){0};
    if (result->error)
        blame(s, result->error);
    s->done = true;
    wakeup_send();
}

static void refuse(slot *s, json_line *line)
{
    blame(s, &line->error);
    diag_prefix(&line->error, "line %zu", line->line);
    api_error e = api_error_from(&line->error);
    api_error_write(&s->response, &e, line->custom_id);
    service_request_release(s->request);
    s->request = NULL;
    s->done = true;
}

static void take(window *w, json_line *line)
{
    slot *s = &w->slots[w->taken++ % w->width];
    *s = (slot){.line = line->line, .request_bytes = line->body.n, .http_status = 200};
    s->custom_id = w->as_batch ? json_deep_copy(line->custom_id) : NULL;
    w->bytes += s->request_bytes;
    service_input input = {
        .body = line->body,
        .parsed = line->parsed,
        .arrival = {.dialect = line->dialect, .route = w->route, .custom_id = line->custom_id}};
    if (line->error.code == OK &&
        service_prepare(w->service, &input, &s->request, &line->error) == OK)
        s->waits_for_memory = true;
    else
        refuse(s, line);
    if (s->done && w->sweeper)
        w->sweep_is_full = !engine_board(w->sweeper, &(submission){.callers_bytes = REFUSAL_BYTES});
}

static slot *last_slot(const window *w)
{
    return &w->slots[(w->taken + w->width - 1) % w->width];
}

/* Starts the request that was taken last, unless it has started. False if it must wait. */
static bool start_last(window *w)
{
    slot *s = last_slot(w);
    if (!s->waits_for_memory)
        return true;
    s->has_memory = s->has_memory || service_reserve(s->request, true);
    if (!s->has_memory || (w->sweeper && !w->stopped && !service_board(s->request)))
        return false;
    s->waits_for_memory = false;
    service_submit(s->request, &(service_listener){.on_done = on_done, .user = s});
    if (w->stopped)
        service_cancel(s->request);
    return true;
}

/* Takes the requests that have arrived and fit. Returns what to wait on for more, or -1. */
static int fill(window *w)
{
    while (w->given >= w->swept && start_last(w) && !w->sweep_is_full && !w->input_ended &&
           w->taken - w->given < w->width && w->bytes < WINDOW_BYTES && !stop_was_asked()) {
        int fd = json_lines_waits_on(w->input);
        if (fd >= 0)
            return fd;
        json_line line;
        if (json_lines_next(w->input, &line))
            take(w, &line);
        else
            w->input_ended = true;
    }
    return -1;
}

static bool input_comes(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, SWEEP_PATIENCE_MS) != 0;
}

/* Begins a sweep with what was taken, unless one is under way or more is coming. */
static void begin_sweep(window *w, int awaited)
{
    if (w->given < w->swept || w->given == w->taken || w->stopped || stop_was_asked() ||
        input_comes(awaited))
        return;
    sweep_load load = engine_depart(w->sweeper);
    w->swept = w->taken - last_slot(w)->waits_for_memory;
    w->sweep_tokens = load.tokens;
    w->sweep_is_full = false;
    progress_end();
    if (load.jobs)
        progress_estimate(
            load.jobs, "request", load.tokens,
            engine_sweep_seconds(w->sweeper, (double)load.tokens, (double)load.choices));
}

static void show_progress(const window *w)
{
    if (!w->sweeper && !isatty(STDOUT_FILENO))
        progress_update("answering", w->given, w->input_ended ? w->taken : 0);
    if (w->sweeper && w->given < w->swept)
        progress_update("tokens",
                        (uint64_t)(engine_sweep_progress(w->sweeper) * (double)w->sweep_tokens),
                        w->sweep_tokens);
}

/* As in the output file of OpenAI's Batch API, where `error` is only for what got no response. */
static void print_batch_line(const slot *s, size_t number)
{
    buf head = {0};
    char *id = str_format("batch_req_%zu", number);
    jw_object(&head, NULL);
    jw_text(&head, "id", id);
    jw_value(&head, "custom_id", s->custom_id);
    jw_object(&head, "response");
    jw_int(&head, "status_code", s->http_status);
    jw_text(&head, "request_id", s->request ? service_request_summary(s->request)->id : id);
    printf("%s,\"body\":%s},\"error\":null}\n", head.at, s->response.at);
    buf_free(&head);
    free(id);
}

static void give(window *w, slot *s)
{
    if (s->complaint || w->sweeper)
        progress_clear();
    if (s->complaint) {
        note_printf("%s, line %zu: %s", json_lines_name(w->input), s->line, s->complaint);
        w->refused += s->refused;
        w->failed += !s->refused;
    }
    if (w->as_batch)
        print_batch_line(s, w->given + 1);
    else
        puts(s->response.at);
    json_decref(s->custom_id);
    buf_free(&s->response);
    free(s->complaint);
    service_request_release(s->request);
    w->bytes -= s->request_bytes;
    w->given++;
}

/* Prints the responses whose turn has come. False if there were none. */
static bool empty(window *w)
{
    size_t before = w->given;
    while (w->given < w->taken && w->slots[w->given % w->width].done)
        give(w, &w->slots[w->given % w->width]);
    /* Even after a stop, which a stuck store may end without a flush. */
    bool unwritable = fflush(stdout) != 0 || ferror(stdout);
    if (!w->stopped && (unwritable || stop_was_asked())) {
        w->stopped = w->input_ended = true;
        service_cancel_all(w->service);
    }
    show_progress(w);
    return w->given > before;
}

static void await_news(const window *w, int awaited)
{
    if (w->sweeper && w->given < w->taken)
        wakeup_wait(w->given < w->swept ? -1 : awaited, SWEEP_POLL_MS);
    else /* memory comes back a moment after the response that held it */
        wakeup_wait(awaited, last_slot(w)->waits_for_memory ? MEMORY_POLL_MS : -1);
}

static status conclude(const window *w, diag *err)
{
    if (ferror(stdout))
        return diag_set(err, ERR_UNAVAILABLE, "cannot write the output");
    if (w->stopped)
        return diag_set(err, ERR_UNAVAILABLE,
                        "stopped after %zu requests; those that were running are cancelled",
                        w->given);
    diag shortfall;
    bool is_short = w->sweeper && engine_shortfall(w->sweeper, &shortfall);
    if (w->refused + w->failed)
        return diag_set(err, w->refused ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                        "%zu of %zu requests got an error in place of an answer%s%s",
                        w->refused + w->failed, w->given, is_short ? ": " : "",
                        is_short ? shortfall.message : "");
    if (w->given == 0)
        note_printf("%s has no requests", json_lines_name(w->input));
    return OK;
}

status run_requests(service *p, json_lines *input, const char *route, bool as_batch, diag *err)
{
    engine *e = service_model(p)->engine;
    window w = {.service = p, .input = input, .route = route, .as_batch = as_batch};
    w.width = MAX(WINDOW_BATCHES * (size_t)engine_settings(e)->max_batch, WINDOW_LEAST);
    if (engine_sweeps(e)) {
        w.sweeper = e;
        w.width = SWEEP_WINDOW;
    }
    w.slots = mem_new(w.width, sizeof *w.slots);

    if (!w.sweeper) {
        engine_hold(e, true);
        fill(&w);
        engine_hold(e, false);
    }
    for (;;) {
        int awaited = fill(&w);
        if (w.sweeper)
            begin_sweep(&w, awaited);
        bool gave = empty(&w);
        if (w.input_ended && w.given == w.taken)
            break;
        if (!gave)
            await_news(&w, awaited);
    }
    progress_end();
    free(w.slots);
    return conclude(&w, err);
}
