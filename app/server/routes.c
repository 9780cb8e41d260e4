/* From a request's path and key to its endpoint; the endpoints that answer at once; and the log
 * line that every request ends with. */
#include <math.h>
#include <strings.h>

#include "app/server/state.h"
#include "base/clock.h"
#include "base/json_write.h"
#include "request/dialect/dialect.h"
#include "request/tokenize.h"

enum { LOGGED_PATH_BYTES = 256 };

/* ---- Answered on the loop ---- */

static void respond_and_free(http_exchange *x, buf *body)
{
    http_respond_json(x, buf_span(body));
    buf_free(body);
}

static bool is_anthropic_client(const http_exchange *x)
{
    return http_message_header(&x->request, "anthropic-version") != NULL;
}

/* NULL unless the base is served too. */
static const char *name_of_base(const server *s, const served_model *m)
{
    vec_foreach (const served_model, other, service_models(s->config.service))
        if (!other->loaded.adapter && other->loaded.engine == m->loaded.engine)
            return other->name;
    return NULL;
}

static void write_model(const server *s, const http_exchange *x, const served_model *m,
                        const char *name, buf *out)
{
    jw_object(out, NULL);
    jw_text(out, "id", name);
    if (is_anthropic_client(x)) {
        jw_text(out, "type", "model");
        jw_text(out, "display_name", name);
        jw_text(out, "created_at", time_format(s->started * 1000).text);
        jw_text(out, "lifecycle", "active");
        jw_int(out, "max_input_tokens", server_api_limits(m).context);
        jw_object_end(out);
        return;
    }
    jw_text(out, "object", "model");
    jw_int(out, "created", s->started);
    jw_text(out, "owned_by", "verbatim");
    jw_text(out, "root", m->alias);
    jw_int(out, "max_model_len", server_api_limits(m).context);
    jw_text(out, "digest", m->digests.whole.text);
    if (m->loaded.adapter) {
        jw_text(out, "parent", name_of_base(s, m));
        jw_text(out, "base_digest", m->digests.base.text);
        jw_text(out, "adapter_digest", m->digests.adapter.text);
    }
    jw_text(out, "kind", model_kind_names[m->loaded.model->arch.head.type]);
    jw_object_end(out);
}

static void serve_models(server *s, http_exchange *x, const target *t)
{
    (void)t;
    buf body = {0};
    const model_set *models = service_models(s->config.service);
    jw_object(&body, NULL);
    if (is_anthropic_client(x)) {
        jw_bool(&body, "has_more", false);
        jw_text(&body, "first_id", models->at[0].name);
        const served_model *last = &models->at[models->n - 1];
        const str_list *more = &last->more_names;
        jw_text(&body, "last_id", more->n ? more->at[more->n - 1] : last->name);
    } else {
        jw_text(&body, "object", "list");
    }
    jw_array(&body, "data");
    vec_foreach (const served_model, m, models) {
        write_model(s, x, m, m->name, &body);
        vec_foreach (char *const, name, &m->more_names)
            write_model(s, x, m, *name, &body);
    }
    buf_add_text(&body, "]}");
    respond_and_free(x, &body);
}

/* The one that the path names, or else the only one that generates. NULL once it has refused. */
static const served_model *model_in_path(const server *s, http_exchange *x, const char *name)
{
    const model_set *models = service_models(s->config.service);
    const served_model *m = NULL;
    diag err;
    if ((name ? model_set_find(models, name, &m, &err)
              : model_set_choose(models, NULL, NULL, &m, &err)) != OK)
        http_refuse(x, &err);
    return m;
}

static void serve_model(server *s, http_exchange *x, const target *t)
{
    const served_model *m = model_in_path(s, x, t->name);
    if (!m)
        return;
    buf body = {0};
    write_model(s, x, m, served_model_is_called(m, t->name) ? t->name : m->name, &body);
    respond_and_free(x, &body);
}

static void serve_tokenizer_info(server *s, http_exchange *x, const target *t)
{
    const served_model *m = model_in_path(s, x, *t->name ? t->name : NULL);
    if (!m)
        return;
    buf body = {0};
    api_limits limits = server_api_limits(m);
    api_tokenizer_info(m->front, &limits, &body);
    respond_and_free(x, &body);
}

static void serve_policies(server *s, http_exchange *x, const target *t)
{
    (void)t;
    buf body = {0};
    policy_file *policies = service_policies(s->config.service);
    policy_file_write_view(policies, x->caller, &body);
    policy_file_release(policies);
    respond_and_free(x, &body);
}

static void serve_health(server *s, http_exchange *x, const target *t)
{
    (void)t;
    if (s->draining)
        http_refuse_with(x, 503, "shutting_down", "the server is shutting down");
    else if (s->config.keys && api_keys_count(s->config.keys) == 0)
        http_refuse_with(x, 503, "no_api_keys",
                         "no API key is in force; the server's log says why");
    else
        health_serve(s->health, x);
}

static void serve_metrics(server *s, http_exchange *x, const target *t)
{
    (void)t;
    const server_config *c = &s->config;
    policy_file *policies = service_policies(c->service);
    server_readings now = {.models = service_models(c->service),
                           .policies = policies,
                           .policies_refused = c->policies && policy_watch_refused(c->policies),
                           .memory = service_memory(c->service),
                           .connections = http_server_connections(s->http),
                           .requests = s->n_generations,
                           .dropped_log_lines = c->journal ? journal_dropped(c->journal) : 0};
    if (c->anchors)
        anchor_timer_read(c->anchors, now.duties);
    buf body = {0};
    metrics_write(s->metrics, &now, &body);
    http_respond(x, 200, "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n",
                 buf_span(&body));
    buf_free(&body);
    policy_file_release(policies);
}

/* ---- Paths ---- */

typedef struct {
    const char *path; /* one that ends in a slash is followed by a name */
    endpoint_handler *serve;
    bool post;
    bool open; /* it needs no key, and its successes are not logged */
    const api_dialect *dialect;
} endpoint;

/* Beside one for each dialect. */
static const endpoint endpoints[] = {
    {"/rerank", serve_generation, .post = true, .dialect = &rerank_dialect},
    {"/v2/rerank", serve_generation, .post = true, .dialect = &rerank_dialect},
    {"/v1/messages/count_tokens", serve_count, .post = true, .dialect = &messages_dialect},
    {"/v1/responses/input_tokens", serve_count, .post = true, .dialect = &responses_dialect},
    {"/tokenize", serve_tokenize, .post = true},
    {"/detokenize", serve_detokenize, .post = true},
    {"/tokenizer_info", serve_tokenizer_info, .post = false},
    {"/tokenizer_info/", serve_tokenizer_info, .post = false},
    {"/v1/models", serve_models, .post = false},
    {"/v1/models/", serve_model, .post = false},
    {"/v1/policies", serve_policies, .post = false},
    {"/v1/events", serve_event, .post = true},
    {"/v1/receipts/", serve_receipt, .post = false},
    {"/v1/checkpoint", serve_checkpoint, .open = true},
    {"/health", serve_health, .open = true},
    {"/metrics", serve_metrics, .open = true},
};

/* The dialects' and then the others. Past the last, it has no path. */
static endpoint endpoint_at(size_t i)
{
    if (i < n_dialects)
        return (endpoint){dialects[i]->path, serve_generation, .post = true,
                          .dialect = dialects[i]};
    return i - n_dialects < COUNT_OF(endpoints) ? endpoints[i - n_dialects] : (endpoint){0};
}

/* Borrows from the path. */
typedef struct {
    endpoint endpoint; /* all zeros if there is none */
    span route;        /* from /routes/NAME, or empty */
    const char *rest;  /* all that follows the route */
    const char *name;
} parsed_path;

static parsed_path parse_path(const char *path)
{
    parsed_path p = {0};
    span prefix = span_of("/routes/");
    if (span_starts_with(span_of(path), prefix)) {
        p.route = (span){path + prefix.n, strcspn(path + prefix.n, "/")};
        path = p.route.n ? p.route.at + p.route.n : "";
    }
    p.rest = path;
    for (size_t i = 0; endpoint_at(i).path; i++) {
        span known = span_of(endpoint_at(i).path);
        if (span_starts_with(span_of(path), known) &&
            (known.at[known.n - 1] == '/' || !path[known.n])) {
            p.endpoint = endpoint_at(i);
            p.name = path + known.n;
        }
    }
    return p;
}

static bool authenticate(const server *s, http_exchange *x)
{
    const char *given = http_message_header(&x->request, "Authorization"), *scheme = "Bearer ";
    bool has_key = given && strncasecmp(given, scheme, strlen(scheme)) == 0;
    if (has_key) {
        const char *key = given + strlen(scheme);
        x->caller = api_keys_name_of(s->config.keys, key + strspn(key, " "));
    }
    const char *plain = http_message_header(&x->request, "x-api-key");
    if (plain && !x->caller)
        x->caller = api_keys_name_of(s->config.keys, plain);
    x->owner = owner_of(x->caller);
    if (x->caller)
        return true;
    http_refuse_with(x, 401, "invalid_api_key", "%s",
                     has_key || plain
                         ? "the API key is not one that this server knows"
                         : "send an API key, as Authorization: Bearer KEY or x-api-key: KEY");
    return false;
}

static bool admit_without_key(const server *s, http_exchange *x)
{
    diag why;
    if (host_check(&s->config.hosts, &x->request, &why) == OK)
        return true;
    http_refuse_with(x, 403, "host_not_allowed", "%s", why.message);
    return false;
}

/* The base URL is blamed only where another would have led to an endpoint. */
static void refuse_path(http_exchange *x, const char *path)
{
    char *longer = str_format("/v1%s", path);
    buf advice = {0};
    if (is_anthropic_client(x) && span_starts_with(span_of(path), span_of("/v1/v1/"))) {
        buf_add_text(&advice, "the base URL of Anthropic's client should not end in /v1");
    } else if (span_starts_with(span_of(path), span_of("/v1/responses/")) ||
               span_starts_with(span_of(path), span_of("/v1/conversations"))) {
        buf_add_text(&advice, "no conversation is kept here, so send all its items in input. "
                              "A response's receipt is at /v1/receipts/ID");
    } else if (parse_path(longer).endpoint.path ||
               span_starts_with(span_of(path), span_of("/v1/v1/"))) {
        buf_add_text(&advice, "a client's base URL should end in /v1, once");
    } else {
        buf_add_text(&advice, "this server has no such endpoint, only");
        for (size_t i = 0; endpoint_at(i).path; i++) {
            span known = span_of(endpoint_at(i).path);
            buf_printf(&advice, "%s %s%s", i ? "," : "", known.at,
                       known.at[known.n - 1] == '/' ? "ID" : "");
        }
    }
    http_refuse_with(x, 404, "unknown_path", "there is nothing at %.200s; %s", x->request.path,
                     advice.at);
    buf_free(&advice);
    free(longer);
}

static bool on_head(void *self, http_exchange *x)
{
    const server *s = self;
    const char *method = x->request.method;
    parsed_path p = parse_path(x->request.path);
    const endpoint *e = &p.endpoint;
    x->dialect = !e->dialect && is_anthropic_client(x) ? &messages_dialect : e->dialect;
    if (s->config.keys && !e->open && !authenticate(s, x))
        return false;
    if (!api_keys_keep_strangers_out(s->config.keys) && !admit_without_key(s, x))
        return false;
    if (!e->path) {
        refuse_path(x, p.rest);
        return false;
    }
    if (e->post ? strcmp(method, "POST") == 0
                : strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0)
        return true;
    x->allow = e->post ? "POST" : "GET, HEAD";
    http_refuse_with(x, 405, "method_not_allowed", "%s takes %s", e->path, x->allow);
    return false;
}

/* Every header counts, or a client could put its own before the one that a proxy adds. */
static status add_header_route(const http_message *m, const char **route, diag *err)
{
    for (size_t i = 0; i < m->headers.n; i++) {
        const http_field *h = &m->headers.at[i];
        if (strcasecmp(h->name, "X-Verbatim-Route") != 0)
            continue;
        if (*route && strcmp(*route, h->value) != 0)
            return diag_field(err, "route",
                              "the request asks for route \"%s\", and X-Verbatim-Route for \"%s\"",
                              *route, h->value);
        *route = h->value;
    }
    return OK;
}

static void on_request(void *self, http_exchange *x)
{
    parsed_path p = parse_path(x->request.path);
    char *by_url = p.route.n ? mem_copy(p.route.at, p.route.n) : NULL;
    target t = {by_url, p.name, p.endpoint.dialect};
    diag err;
    if (add_header_route(&x->request, &t.route, &err) == OK)
        p.endpoint.serve(self, x, &t);
    else
        http_refuse(x, &err);
    free(by_url);
}

/* ---- The log line ---- */

static void on_end(void *self, const http_exchange *x)
{
    const server *s = self;
    const char *path = x->request.path ? x->request.path : "";
    const char *method = x->request.method ? x->request.method : "";
    if (x->error_code)
        metrics_count_error(s->metrics, x->model, x->policy, x->error_code);
    if (x->undelivered)
        metrics_count_undelivered(s->metrics, x->model);
    if (!s->config.journal || (parse_path(path).endpoint.open && !x->error_code))
        return;
    buf line = journal_line("request");
    jw_span(&line, "method", (span){method, strnlen(method, LOGGED_PATH_BYTES)});
    jw_span(&line, "path", (span){path, strnlen(path, LOGGED_PATH_BYTES)});
    jw_int(&line, "status", x->status ? x->status : 499); /* nginx's, for a client that left */
    jw_text(&line, "error", x->error_code);
    jw_bool(&line, "delivered", !x->undelivered);
    jw_real(&line, "seconds", round((clock_seconds() - x->started_at) * 1e4) / 1e4);
    jw_text(&line, "caller", x->caller);
    jw_text(&line, "policy", x->policy);
    if (x->log_fields.n)
        jw_raw(&line, NULL, buf_span(&x->log_fields));
    journal_write(s->config.journal, &line);
}

http_handlers routes_handlers(server *s)
{
    return (http_handlers){on_head, server_take_body, on_request, on_end, s};
}
