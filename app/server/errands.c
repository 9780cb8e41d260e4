/* The endpoints that a worker answers without the engine: tokenizing, and reading the store. */
#include "app/server/state.h"
#include "pipeline/api/tokenize.h"

/* A worker has it from `run_errand` until the loop has it back in `answer`. */
typedef struct errand errand;
struct errand {
    server *server;
    quota *quota;
    http_exchange *exchange;
    status (*work)(errand *e, diag *err); /* fills `body` */
    const char *headers;                  /* NULL for JSON */
    char *route, *name;
    buf body;
    diag error;
    bool not_found;
};

static void answer(void *self, span nothing)
{
    (void)nothing;
    errand *e = self;
    api_error refusal = api_error_from(&e->error);
    if (e->not_found)
        http_refuse_with(e->exchange, 404, "receipt_not_found", "there is no receipt %.200s",
                         e->name);
    else if (e->error.code != OK)
        http_refuse(e->exchange, &refusal);
    else if (e->headers)
        http_respond(e->exchange, 200, e->headers, buf_span(&e->body));
    else
        http_respond_json(e->exchange, buf_span(&e->body));
    e->quota->taken--;
    buf_free(&e->body);
    free(e->route);
    free(e->name);
    free(e);
}

static void run_errand(void *self)
{
    errand *e = self;
    e->error.code = e->work(e, &e->error);
    mailbox_post(e->server->mail, answer, e, span_of(""));
}

static void send_errand(server *s, http_exchange *x, const target *t, workers *to,
                        status (*work)(errand *e, diag *err))
{
    quota *q = server_admit(s, to, x);
    if (!q)
        return;
    errand *e = mem_new(1, sizeof *e);
    *e = (errand){.server = s,
                  .quota = q,
                  .exchange = x,
                  .work = work,
                  .route = str_copy(t->route),
                  .name = str_copy(t->name)};
    workers_run(to, run_errand, e);
}

static status tokenize(errand *e, diag *err)
{
    pipeline *p = e->server->config.pipeline;
    span body = buf_span(&e->exchange->request.body);
    policy_file *policies = pipeline_policies(p);
    api_arrival arrival = {.endpoint = ENDPOINT_BY_BODY,
                           .caller = e->exchange->caller,
                           .route = e->route,
                           .policies = policies,
                           .limits = server_api_limits(e->server)};
    request_context context;
    status s = context_make(body, &arrival, &context, err);
    if (s == OK)
        s = api_tokenize(pipeline_model(p)->front, body, &context, &e->body, err);
    context_free(&context);
    policy_file_release(policies);
    return s;
}

static status detokenize(errand *e, diag *err)
{
    return api_detokenize(pipeline_model(e->server->config.pipeline)->front,
                          buf_span(&e->exchange->request.body), &e->body, err);
}

/* Another caller's receipt looks exactly like one that does not exist. */
static status find_receipt(errand *e, diag *err)
{
    const char *asker = e->exchange->caller;
    char *owner;
    status s = audit_find_receipt(pipeline_recorder(e->server->config.pipeline), e->name, &e->body,
                                  &owner, err);
    bool is_own = owner && asker ? strcmp(owner, asker) == 0 : !owner && !asker;
    e->not_found = s == ERR_BAD_INPUT || (s == OK && !is_own);
    free(owner);
    return s;
}

static status find_checkpoint(errand *e, diag *err)
{
    e->headers = "Content-Type: text/plain; charset=utf-8\r\n";
    return audit_latest_checkpoint(pipeline_recorder(e->server->config.pipeline), &e->body, err);
}

static void read_store(server *s, http_exchange *x, const target *t,
                       status (*work)(errand *e, diag *err))
{
    if (pipeline_recorder(s->config.pipeline))
        send_errand(s, x, t, s->readers, work);
    else
        http_refuse_with(x, 404, "unknown_path", "this server keeps no log");
}

void serve_tokenize(server *s, http_exchange *x, const target *t)
{
    send_errand(s, x, t, server_workers_for(s, buf_span(&x->request.body)), tokenize);
}

void serve_detokenize(server *s, http_exchange *x, const target *t)
{
    send_errand(s, x, t, server_workers_for(s, buf_span(&x->request.body)), detokenize);
}

void serve_receipt(server *s, http_exchange *x, const target *t)
{
    read_store(s, x, t, find_receipt);
}

void serve_checkpoint(server *s, http_exchange *x, const target *t)
{
    read_store(s, x, t, find_checkpoint);
}
