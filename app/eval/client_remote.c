/* The transport to a URL: one blocking sender for each request in flight. */
#include <errno.h>

#include "app/eval/client_state.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/http/client.h"
#include "base/json_read.h"

enum {
    LISTING_STALL_SECONDS = 30,
    ANSWER_STALL_SECONDS = 3600, /* an answer that is not streamed is silent until it is whole */
    MOST_QUOTED_BYTES = 200,
};

/* Servers other than OpenAI's put the message in other places, or send a page. */
static status refusal(const char *url, const http_response *response, diag *err)
{
    json_t *body = NULL;
    json_parse(buf_span(&response->body), 0, &body, err);
    const char *message = json_member_text(json_member(body, "error"), "message");
    if (!message)
        message = json_member_text(body, "message");
    bool about_key = response->code == 401 || response->code == 403;
    bool about_body = response->code == 400 || response->code == 413 || response->code == 422;
    status s = diag_set(err, about_body ? ERR_BAD_INPUT : ERR_UNAVAILABLE, "%s answered %d: %.*s%s",
                        url, response->code, message ? (int)strlen(message) : MOST_QUOTED_BYTES,
                        message ? message : buf_span(&response->body).at,
                        about_key ? " (the key comes from VERBATIM_API_KEY)" : "");
    json_decref(body);
    return s;
}

static status exchange(http_client *http, const http_request *request, http_response *response,
                       diag *err)
{
    TRY(http_send(http, request, response, err));
    return response->code / 100 == 2 ? OK : refusal(request->url, response, err);
}

/* ---- Sending ---- */

static void send_one(http_client *http, flight *f)
{
    const char *path = f->request->dialect->path + strlen("/v1/");
    char *url = str_format("%s/%s", f->client->base_url, path);
    http_request request = {.url = url,
                            .bearer = f->client->api_key,
                            .json = f->request->body,
                            .stall_seconds = ANSWER_STALL_SECONDS,
                            .cancelled = &f->client->ending};
    http_response response;
    f->reply.sent_at = clock_seconds();
    exchange(http, &request, &response, &f->reply.error);
    buf_add_span(&f->reply.body, buf_span(&response.body));
    http_response_free(&response);
    free(url);
}

static flight *wait_for_unsent(client *c)
{
    pthread_mutex_lock(&c->lock);
    while (STAILQ_EMPTY(&c->unsent) && !c->closing)
        pthread_cond_wait(&c->has_unsent, &c->lock);
    flight *f = STAILQ_FIRST(&c->unsent);
    if (f)
        STAILQ_REMOVE_HEAD(&c->unsent, queue);
    pthread_mutex_unlock(&c->lock);
    return f;
}

static void *sender_main(void *self)
{
    http_client *http = http_client_new();
    for (flight *f; (f = wait_for_unsent(self));) {
        send_one(http, f);
        flight_land(f);
    }
    http_client_free(http);
    return NULL;
}

status remote_send(flight *f, size_t in_flight, diag *err)
{
    client *c = f->client;
    if (c->senders.n < in_flight) {
        pthread_t sender;
        errno = pthread_create(&sender, NULL, sender_main, c);
        if (errno)
            return diag_errno(err, ERR_UNAVAILABLE, "cannot keep %zu requests in flight",
                              in_flight);
        vec_push(&c->senders, sender);
    }
    pthread_mutex_lock(&c->lock);
    STAILQ_INSERT_TAIL(&c->unsent, f, queue);
    pthread_cond_signal(&c->has_unsent);
    pthread_mutex_unlock(&c->lock);
    return OK;
}

/* ---- Opening and closing ---- */

status client_get(const client *c, const char *path, buf *body, diag *err)
{
    char *url = str_format("%s/%s", c->base_url, path);
    http_request request = {
        .url = url, .bearer = c->api_key, .stall_seconds = LISTING_STALL_SECONDS};
    http_client *http = http_client_new();
    http_response response;
    status s = exchange(http, &request, &response, err);
    if (s == OK)
        buf_add_span(body, buf_span(&response.body));
    http_response_free(&response);
    http_client_free(http);
    free(url);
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
        s = diag_set(err, ERR_UNAVAILABLE, "%s/models lists no model", c->base_url);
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
    if (!span_starts_with(span_of(url), span_of("http://")) &&
        !span_starts_with(span_of(url), span_of("https://")))
        return diag_set(err, ERR_BAD_INPUT, "the URL \"%s\" must start with http:// or https://",
                        url);
    client *c = client_new();
    c->base_url = base_of(url);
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

void client_remote_close(client *c)
{
    pthread_mutex_lock(&c->lock);
    c->closing = true;
    pthread_cond_broadcast(&c->has_unsent);
    pthread_mutex_unlock(&c->lock);
    for (size_t i = 0; i < c->senders.n; i++)
        pthread_join(c->senders.at[i], NULL);
    vec_free(&c->senders);
    free(c->base_url);
    free(c->api_key);
}
