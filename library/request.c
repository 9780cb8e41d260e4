/* A request's handle: its messages, kept from the service's threads until the host reads them. It
 * lets go of the service as the request ends, so the two may be closed in either order. */
#include <pthread.h>

#include "base/clock.h"
#include "library/call.h"

struct verbatim_request {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t news;
    service_request *running; /* NULL once it has ended */
    bool released;            /* the later of the release and the end frees the handle */
    VEC(char *) messages;     /* those before `n_read` are the host's */
    size_t n_read;
    diag failure; /* until it has been read */
};

static void request_free(verbatim_request *r)
{
    for (size_t i = r->n_read; i < r->messages.n; i++)
        free(r->messages.at[i]);
    vec_free(&r->messages);
    pthread_cond_destroy(&r->news);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

/* ---- From the service ---- */

static void add_chunks(verbatim_request *r, const event_list *events)
{
    for (size_t i = 0; i < events->list.n; i++) {
        span chunk = event_json(events, i);
        vec_push(&r->messages, mem_copy(chunk.at, chunk.n));
    }
}

static void on_events(void *user, event_list *events)
{
    verbatim_request *r = user;
    pthread_mutex_lock(&r->lock);
    add_chunks(r, events);
    pthread_cond_broadcast(&r->news);
    pthread_mutex_unlock(&r->lock);
}

static void on_done(void *user, const service_result *result)
{
    verbatim_request *r = user;
    pthread_mutex_lock(&r->lock);
    if (result->error)
        r->failure = *result->error;
    else if (result->streamed)
        add_chunks(r, result->events);
    else
        vec_push(&r->messages, mem_copy(result->body.at, result->body.n));
    service_unreserve(r->running);
    service_request_release(r->running);
    r->running = NULL;
    bool released = r->released;
    pthread_cond_broadcast(&r->news);
    pthread_mutex_unlock(&r->lock);
    if (released)
        request_free(r);
}

/* ---- For the host ---- */

typedef struct {
    verbatim_model *m;
    const char *body;
    verbatim_request **out;
} submit_call;

static status submit(args *a, void *context, diag *err)
{
    const submit_call *c = context;
    if (!c->m || !c->body || !c->out)
        return diag_set(err, ERR_BAD_INPUT,
                        "verbatim_submit needs a model, a body and a place for the handle");
    service_input input = {
        .body = span_of(c->body),
        .arrival = {.route = args_text(a, "route"), .caller = args_text(a, "caller")}};
    if (input.arrival.caller && strlen(input.arrival.caller) > API_MAX_REFERENCE_BYTES)
        return diag_field(err, "caller", "the option \"caller\" is longer than %d bytes",
                          API_MAX_REFERENCE_BYTES);
    service_request *prepared;
    status s = service_prepare(c->m->service, &input, &prepared, err);
    if (s == OK && !service_reserve(prepared, true)) {
        diag_set(err, ERR_UNAVAILABLE,
                 "the requests in flight have all the memory that this caller can get, under "
                 "--max-request-memory; submit it again once one of them has ended");
        s = diag_because(err, REASON_QUEUE_FULL);
    }
    if (s != OK) {
        service_request_release(prepared);
        return s;
    }
    verbatim_request *r = *c->out = mem_new(1, sizeof *r);
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->news, NULL);
    r->running = prepared;
    service_submit(prepared, &(service_listener){on_events, on_done, .user = r});
    return OK;
}

int verbatim_submit(verbatim_model *m, const char *body, const char *options,
                    verbatim_request **request, char **error)
{
    static const flag submit_flags[] = {
        {.name = "route", .value = "NAME"}, {.name = "caller", .value = "NAME"}, {0}};
    static const flag *const lists[MAX_FLAG_LISTS] = {submit_flags};
    if (request)
        *request = NULL;
    return call_run(lists, options, submit, &(submit_call){m, body, request}, error);
}

/* With the lock held, which a thread that the host cancelled here would keep. */
static void await_news(verbatim_request *r, int timeout_ms)
{
    struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, MAX(timeout_ms, 0) / 1e3);
    int cancels, timed_out = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancels);
    while (r->running && r->n_read == r->messages.n && !timed_out)
        timed_out = timeout_ms < 0
                        ? pthread_cond_wait(&r->news, &r->lock)
                        : pthread_cond_clockwait(&r->news, &r->lock, CLOCK_MONOTONIC, &deadline);
    pthread_setcancelstate(cancels, NULL);
}

static int take_next(verbatim_request *r, char **message, char **error)
{
    if (r->n_read < r->messages.n) {
        call_give(message, r->messages.at[r->n_read++]);
        return VERBATIM_OK;
    }
    if (r->failure.code == OK)
        return r->running ? VERBATIM_PENDING : VERBATIM_END;
    int failed = call_end(r->failure.code, &r->failure, error);
    r->failure.code = OK;
    return failed;
}

int verbatim_read(verbatim_request *request, int timeout_ms, char **message, char **error)
{
    diag err;
    call_give(message, NULL);
    call_give(error, NULL);
    if (!request)
        return call_end(diag_set(&err, ERR_BAD_INPUT, "verbatim_read needs a request"), &err,
                        error);
    pthread_mutex_lock(&request->lock);
    await_news(request, timeout_ms);
    int result = take_next(request, message, error);
    pthread_mutex_unlock(&request->lock);
    return result;
}

void verbatim_cancel(verbatim_request *request)
{
    if (!request)
        return;
    pthread_mutex_lock(&request->lock);
    if (request->running)
        service_cancel(request->running);
    pthread_mutex_unlock(&request->lock);
}

void verbatim_release(verbatim_request *request)
{
    if (!request)
        return;
    verbatim_cancel(request);
    pthread_mutex_lock(&request->lock);
    request->released = true;
    bool ended = !request->running;
    pthread_mutex_unlock(&request->lock);
    if (ended)
        request_free(request);
}
