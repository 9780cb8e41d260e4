#include "app/eval/client.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/env.h"
#include "base/http/client.h"
#include "base/json_read.h"
#include "base/thread.h"

enum {
    LISTING_STALL_SECONDS = 30,
    ANSWER_STALL_SECONDS = 3600, /* an answer that is not streamed is silent until it is whole */
    MOST_QUOTED_BYTES = 200,
};

/* A request from its start until its reply has been given. */
typedef struct flight {
    client *client;
    const client_request *request;
    client_reply reply;
    STAILQ_ENTRY(flight) queue;
} flight;

typedef struct {
    STAILQ_HEAD(, flight) flights;
    pthread_cond_t filled;
} flight_queue;

struct client {
    service *service; /* NULL for a URL */
    char *model_name;
    atomic_bool ending; /* this run gives up on what is in flight */

    char *base_url, *api_key;
    char *shown_url;        /* the base, without a password */
    VEC(pthread_t) senders; /* one for each request in flight; each keeps its connection */

    pthread_mutex_t lock; /* guards the rest */
    flight_queue landed, unsent;
    bool closing;
};

static void queue_put(flight_queue *q, flight *f)
{
    client *c = f->client;
    pthread_mutex_lock(&c->lock);
    STAILQ_INSERT_TAIL(&q->flights, f, queue);
    pthread_cond_signal(&q->filled);
    pthread_mutex_unlock(&c->lock);
}

/* Waits for a flight. NULL once the client is closing. */
static flight *queue_take(client *c, flight_queue *q)
{
    pthread_mutex_lock(&c->lock);
    while (STAILQ_EMPTY(&q->flights) && !c->closing)
        pthread_cond_wait(&q->filled, &c->lock);
    flight *f = STAILQ_FIRST(&q->flights);
    if (f)
        STAILQ_REMOVE_HEAD(&q->flights, queue);
    pthread_mutex_unlock(&c->lock);
    return f;
}

/* Hands a flight whose reply is complete to the thread in client_run. */
static void flight_land(flight *f)
{
    f->reply.ended_at = clock_seconds();
    queue_put(&f->client->landed, f);
}

/* ---- The transport to a URL: one blocking sender for each request in flight ---- */

/* Servers other than OpenAI's put the message in other places, or send a page. */
static status refusal(const client *c, const char *path, const http_response *response, diag *err)
{
    json_t *body = NULL;
    json_parse(buf_span(&response->body), 0, &body, err);
    const char *message = json_member_text(json_member(body, "error"), "message");
    if (!message)
        message = json_member_text(body, "message");
    bool about_key = response->code == 401 || response->code == 403;
    bool about_body = response->code == 400 || response->code == 413 || response->code == 422;
    status s = diag_set(err, about_body ? ERR_BAD_INPUT : ERR_UNAVAILABLE,
                        "%s/%s answered %d: %.*s%s", c->shown_url, path, response->code,
                        message ? (int)strlen(message) : MOST_QUOTED_BYTES,
                        message ? message : buf_span(&response->body).at,
                        about_key ? " (the key comes from VERBATIM_API_KEY)" : "");
    json_decref(body);
    return s;
}

/* Sends `request` to /v1/`path`, and appends the answer to `body`. */
static status exchange(const client *c, http_client *http, const char *path, http_request request,
                       buf *body, diag *err)
{
    char *url = str_format("%s/%s", c->base_url, path);
    request.url = url;
    request.bearer = c->api_key;
    http_response response;
    status s = http_send(http, &request, &response, err);
    if (s == OK && response.code / 100 != 2)
        s = refusal(c, path, &response, err);
    if (s == OK)
        buf_add_span(body, buf_span(&response.body));
    http_response_free(&response);
    free(url);
    return s;
}

static void *sender_main(void *self)
{
    client *c = self;
    http_client *http = http_client_new();
    for (flight *f; (f = queue_take(c, &c->unsent));) {
        const char *path = f->request->dialect->path + strlen("/v1/");
        http_request request = {.body = f->request->body,
                                .content_type = "application/json",
                                .stall_seconds = ANSWER_STALL_SECONDS,
                                .cancelled = &c->ending};
        f->reply.sent_at = clock_seconds();
        exchange(c, http, path, request, &f->reply.body, &f->reply.error);
        flight_land(f);
    }
    http_client_free(http);
    return NULL;
}

/* Queues `f` for a sender. `in_flight` counts it too. On failure, `f` is still the caller's. */
static status remote_send(flight *f, size_t in_flight, diag *err)
{
    client *c = f->client;
    if (c->senders.n < in_flight) {
        pthread_t sender;
        errno = thread_start(&sender, NULL, sender_main, c);
        if (errno)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot keep %zu requests in flight",
                              in_flight);
        vec_push(&c->senders, sender);
    }
    queue_put(&c->unsent, f);
    return OK;
}

/* ---- The local transport ---- */

static void on_done(void *user, const service_result *result)
{
    flight *f = user;
    buf_add_span(&f->reply.body, result->body);
    if (result->error)
        f->reply.error = *result->error;
    flight_land(f);
}

static void local_send(flight *f)
{
    service_input input = {.body = f->request->body, .arrival.dialect = f->request->dialect};
    service_request *r;
    if (service_prepare(f->client->service, &input, &r, &f->reply.error) == OK)
        service_submit(r, &(service_listener){.on_done = on_done, .user = f});
    else
        flight_land(f);
    service_request_release(r);
}

/* ---- The run ---- */

typedef struct {
    client *client;
    const client_request *requests;
    const client_pace *pace;
    size_t n, sent, in_flight;
} run;

static status send_more(run *r, diag *err)
{
    if (r->pace->enough && *r->pace->enough)
        return OK;
    for (; r->sent < r->n && r->in_flight < r->pace->load; r->sent++, r->in_flight++) {
        flight *f = mem_new(1, sizeof *f);
        *f = (flight){.client = r->client,
                      .request = &r->requests[r->sent],
                      .reply = {.index = r->sent, .sent_at = clock_seconds()}};
        if (r->client->service) {
            local_send(f);
        } else if (remote_send(f, r->in_flight + 1, err) != OK) {
            free(f);
            return err->code;
        }
    }
    return OK;
}

status client_run(client *c, const client_request *requests, size_t n, const client_pace *pace,
                  diag *err)
{
    if (pace->load < 1 || pace->load > CLIENT_MAX_LOAD)
        return diag_set(err, ERR_BAD_INPUT, "a load of %zu requests is not from 1 to %d",
                        pace->load, CLIENT_MAX_LOAD);
    run r = {.client = c, .requests = requests, .pace = pace, .n = n};
    if (c->service)
        engine_hold(service_model(c->service)->engine, true);
    status s = send_more(&r, err);
    if (c->service)
        engine_hold(service_model(c->service)->engine, false);

    while (r.in_flight) {
        if (s != OK && !atomic_exchange(&c->ending, true) && c->service)
            service_cancel_all(c->service);
        flight *f = queue_take(c, &c->landed);
        r.in_flight--;
        if (s == OK)
            s = pace->on_reply(pace->user, &f->reply, err);
        buf_free(&f->reply.body);
        free(f);
        if (s == OK)
            s = send_more(&r, err);
    }
    c->ending = false;
    return s;
}

/* ---- Opening and closing ---- */

static client *client_new(void)
{
    client *c = mem_new(1, sizeof *c);
    pthread_cond_init(&c->landed.filled, NULL);
    pthread_cond_init(&c->unsent.filled, NULL);
    pthread_mutex_init(&c->lock, NULL);
    STAILQ_INIT(&c->landed.flights);
    STAILQ_INIT(&c->unsent.flights);
    return c;
}

client *client_local(service *p)
{
    client *c = client_new();
    c->service = p;
    c->model_name = str_copy(service_model_name(p));
    return c;
}

const char *client_model_name(const client *c)
{
    return c->model_name;
}

status client_get(const client *c, const char *path, buf *body, diag *err)
{
    http_client *http = http_client_new();
    http_request request = {.stall_seconds = LISTING_STALL_SECONDS};
    status s = exchange(c, http, path, request, body, err);
    http_client_free(http);
    return s;
}

static status ask_for_model(client *c, diag *err)
{
    buf body = {0};
    json_t *list = NULL;
    status s = client_get(c, "models", &body, err);
    if (s == OK && json_parse(buf_span(&body), 0, &list, err) == OK)
        c->model_name =
            str_copy(json_member_text(json_array_get(json_member(list, "data"), 0), "id"));
    if (s == OK && !c->model_name)
        s = diag_set(err, ERR_UNAVAILABLE, "%s/models lists no model", c->shown_url);
    json_decref(list);
    buf_free(&body);
    return s;
}

static char *base_of(const char *url)
{
    size_t n = strlen(url);
    while (url[n - 1] == '/')
        n--;
    bool has_version = strncmp(url + n - 3, "/v1", 3) == 0;
    return str_format("%.*s%s", (int)n, url, has_version ? "" : "/v1");
}

status client_remote(const char *url, const char *model_name, client **out, diag *err)
{
    *out = NULL;
    if (!is_http_url(url))
        return diag_set(err, ERR_BAD_INPUT, "a server's URL must start with http:// or https://");
    client *c = client_new();
    c->base_url = base_of(url);
    c->shown_url = http_url_shown(c->base_url);
    const char *key = env_text("VERBATIM_API_KEY");
    c->api_key = str_copy(key ? key : env_text("OPENAI_API_KEY"));
    c->model_name = str_copy(model_name);
    if (!model_name && ask_for_model(c, err) != OK) {
        client_free(c);
        return err->code;
    }
    *out = c;
    return OK;
}

void client_free(client *c)
{
    if (!c)
        return;
    pthread_mutex_lock(&c->lock);
    c->closing = true;
    pthread_cond_broadcast(&c->unsent.filled);
    pthread_mutex_unlock(&c->lock);
    for (size_t i = 0; i < c->senders.n; i++)
        pthread_join(c->senders.at[i], NULL);
    vec_free(&c->senders);
    free(c->base_url);
    free(c->shown_url);
    free(c->api_key);
    pthread_cond_destroy(&c->landed.filled);
    pthread_cond_destroy(&c->unsent.filled);
    pthread_mutex_destroy(&c->lock);
    free(c->model_name);
    free(c);
}
