/* The endpoints that a worker answers without the engine: tokenizing, reading the store, and
 * signing events into it. */
#include "app/server/state.h"
#include "base/json_write.h"
#include "request/body.h"
#include "request/dialect/dialect.h"
#include "request/tokenize.h"
#include "service/signed_event.h"

/* A worker has it from `run_errand` until the loop has it back in `answer`. An event passes
 * through the store's writer on the way. */
typedef struct errand errand;
struct errand {
    server *server;
    admitted request;
    http_exchange *exchange; /* the loop's own; NULL once it is past its deadline */
    struct event *deadline;
    status (*work)(errand *e, diag *err); /* fills `body` */
    const char *headers;                  /* NULL for JSON */
    char *name;
    const api_dialect *dialect; /* of a body whose tokens are counted */
    json_t *parsed;             /* the request's body, during the work */
    buf body;
    buf event_context; /* if the work fills it, the request is signed as an event */
    portion memory;    /* for the work, and then for `body` */
    diag error;
    bool is_receipt, not_found;
    bool is_signed; /* an event is durable, and `name` is its id */
};

static void respond(errand *e)
{
    if (e->is_signed)
        jw_text(&e->exchange->log_fields, "id", e->name);
    if (e->is_receipt || e->is_signed)
        e->exchange->receipt = str_copy(e->name);
    if (e->not_found)
        http_refuse_with(e->exchange, 404, "receipt_not_found", "there is no receipt %.200s",
                         e->name);
    else if (e->error.code != OK)
        http_refuse(e->exchange, &e->error);
    else if (e->headers)
        http_respond(e->exchange, 200, e->headers, buf_span(&e->body));
    else
        http_respond_moved(e->exchange, false, &e->body, &e->memory);
}

/* Its request's own line came before there was an event to name. */
static void log_late_event(const errand *e)
{
    metrics_count_undelivered(e->server->metrics, NULL);
    if (!e->server->config.journal)
        return;
    buf line = journal_line("undelivered");
    jw_text(&line, "caller", e->request.caller);
    jw_text(&line, "id", e->name);
    journal_write(e->server->config.journal, &line);
}

static void answer(void *self, span nothing)
{
    (void)nothing;
    errand *e = self;
    if (e->is_signed)
        metrics_count_event(e->server->metrics);
    if (e->exchange)
        respond(e);
    else if (e->is_signed)
        log_late_event(e);
    admitted_end(e->server, &e->request);
    event_free(e->deadline);
    buf_free(&e->body);
    portion_release(&e->memory);
    free(e->name);
    free(e);
}

static void on_abandoned(void *self)
{
    ((errand *)self)->request.given_up = true;
}

static status read_event(errand *e, diag *err);

static void on_deadline(int fd, short what, void *self)
{
    (void)fd, (void)what;
    errand *e = self;
    e->request.given_up = true;
    http_refuse_with(e->exchange, 504, "request_timeout",
                     "the request was given up at the server's limit of %g seconds%s",
                     e->server->config.limits.request_seconds,
                     e->work == read_event ? "; the event may yet be signed" : "");
    e->exchange = NULL;
}

static void hand_back(errand *e)
{
    admitted_drop_body(&e->request);
    buf_free(&e->event_context);
    if (e->memory.amount > e->body.capacity)
        portion_resize(&e->memory, e->body.capacity);
    mailbox_post(e->server->mail, answer, e, span_of(""));
}

static void on_event_written(void *self, const audit_written *written)
{
    errand *e = self;
    if (written->failure) {
        e->error = *written->failure;
        diag_prefix(&e->error, "the event cannot be signed");
    } else {
        free(e->name);
        e->name = str_copy(written->id);
        e->is_signed = true;
        event_write_response(&e->body, written);
    }
    hand_back(e);
}

static void run_errand(void *self)
{
    errand *e = self;
    if (!e->request.given_up)
        e->error.code = e->work(e, &e->error);
    else
        diag_set(&e->error, ERR_UNAVAILABLE, "the request was given up");
    json_decref(e->parsed);
    if (e->error.code != OK || !e->event_context.n)
        hand_back(e);
    else
        audit_record_event(service_recorder(e->server->config.service), buf_span(&e->request.body),
                           buf_span(&e->event_context), on_event_written, e);
}

static void send_errand(server *s, http_exchange *x, const target *t, workers *to,
                        status (*work)(errand *e, diag *err))
{
    admitted request;
    if (!server_admit(s, to, x, t, &request))
        return;
    errand *e = mem_new(1, sizeof *e);
    *e = (errand){.server = s,
                  .request = request,
                  .exchange = x,
                  .deadline = evtimer_new(s->base, on_deadline, e),
                  .work = work,
                  .name = str_copy(t->name),
                  .dialect = t->dialect,
                  .memory.owner = x->owner};
    struct timeval limit = timeval_of(s->config.limits.request_seconds);
    evtimer_add(e->deadline, &limit);
    x->on_abandoned = on_abandoned;
    x->user = e;
    workers_run(to, request.owner, run_errand, e);
}

static status parse(errand *e, reading_kind kind, diag *err)
{
    span body = buf_span(&e->request.body);
    TRY(memory_lease_reading(service_memory(e->server->config.service), body, kind,
                             &e->request.given_up, &e->memory, err));
    return body_parse(body, &e->parsed, err);
}

/* A server with one model takes any name here. */
static status choose_model(const errand *e, const served_model **out, diag *err)
{
    const model_set *models = service_models(e->server->config.service);
    return model_set_choose(models, models->n > 1 ? e->parsed : NULL, NULL, out, err);
}

typedef status prompt_reader(const front_end *f, const json_t *body, const request_context *context,
                             buf *out, diag *err);

static status read_prompt(errand *e, const api_dialect *dialect, prompt_reader *read, diag *err)
{
    const served_model *m;
    TRY(parse(e, READ_ALL_TEXT, err));
    TRY(choose_model(e, &m, err));
    policy_file *policies = service_policies(e->server->config.service);
    api_arrival arrival = {.dialect = dialect,
                           .caller = e->request.caller,
                           .route = e->request.route,
                           .policies = policies,
                           .limits = server_api_limits(m),
                           .fixed = service_fixtures(e->server->config.service)};
    request_context context;
    status s = context_make(e->parsed, &arrival, &context, err);
    if (s == OK)
        s = read(m->front, e->parsed, &context, &e->body, err);
    context_free(&context);
    policy_file_release(policies);
    return s;
}

static status tokenize(errand *e, diag *err)
{
    return read_prompt(e, NULL, api_tokenize, err);
}

static status count_tokens(errand *e, diag *err)
{
    return read_prompt(e, e->dialect, api_count_tokens, err);
}

static status detokenize(errand *e, diag *err)
{
    const served_model *m;
    TRY(parse(e, READ_TO_SPELL, err));
    TRY(choose_model(e, &m, err));
    return api_detokenize(m->loaded.front, e->parsed, &e->body, err);
}

static status read_event(errand *e, diag *err)
{
    api_arrival arrival = admitted_arrival(&e->request);
    TRY(parse(e, READ_AS_ASKED, err));
    TRY(event_read(e->parsed, &arrival, &e->event_context, err));
    json_decref(e->parsed);
    e->parsed = NULL;
    portion_release(&e->memory);
    return event_take_memory(service_memory(e->server->config.service), buf_span(&e->request.body),
                             buf_span(&e->event_context), &e->memory, err);
}

/* Another caller's receipt looks exactly like one that does not exist. */
static status find_receipt(errand *e, diag *err)
{
    const char *asker = e->request.caller;
    char *owner;
    status s = audit_find_receipt(service_lookup(e->server->config.service), e->name, &e->body,
                                  &owner, err);
    bool is_own = owner && asker ? strcmp(owner, asker) == 0 : !owner && !asker;
    e->not_found = s == ERR_BAD_INPUT || (s == OK && !is_own);
    e->is_receipt = s == OK && is_own;
    free(owner);
    return s;
}

/* It never waits for memory, since one thread does all reads of the store. */
static status make_room_for_copy(errand *e, size_t content_bytes, diag *err)
{
    enum { SMALL_BYTES = 64 << 10, COPIES = 6 }; /* read twice, and escaped into a growing buffer */
    if (content_bytes <= SMALL_BYTES)
        return OK;
    e->memory.from = service_memory(e->server->config.service)->working;
    if (COPIES * content_bytes > quota_most_for_one(e->memory.from)) {
        diag_set(err, ERR_UNAVAILABLE,
                 "the copy is larger than --max-request-memory leaves room for; ask the operator "
                 "for `verbatim log export %s`",
                 e->name);
        return diag_because(err, REASON_RESPONSE_TOO_LARGE);
    }
    if (portion_resize(&e->memory, COPIES * content_bytes))
        return OK;
    diag_set(err, ERR_UNAVAILABLE, "the requests in flight leave no memory for this copy");
    return diag_because(err, REASON_QUEUE_FULL);
}

static status copy_receipt(errand *e, diag *err)
{
    audit_lookup *store = service_lookup(e->server->config.service);
    TRY(find_receipt(e, err));
    if (!e->is_receipt)
        return OK;
    buf_free(&e->body);
    TRY(make_room_for_copy(e, audit_copy_size(store, e->name), err));
    status s = audit_copy_receipt(store, e->name, &e->body, err);
    e->not_found = s == ERR_BAD_INPUT; /* it was erased meanwhile */
    e->is_receipt = !e->not_found;
    return s;
}

static status find_checkpoint(errand *e, diag *err)
{
    e->headers = "Content-Type: text/plain; charset=utf-8\r\n";
    return audit_latest_checkpoint(service_lookup(e->server->config.service), &e->body, err);
}

static void read_store(server *s, http_exchange *x, const target *t,
                       status (*work)(errand *e, diag *err))
{
    if (service_recorder(s->config.service))
        send_errand(s, x, t, s->readers, work);
    else
        http_refuse_with(x, 404, "unknown_path", "this server keeps no log");
}

void serve_tokenize(server *s, http_exchange *x, const target *t)
{
    send_errand(s, x, t, server_workers_for(s, buf_span(&x->request.body)), tokenize);
}

void serve_count(server *s, http_exchange *x, const target *t)
{
    send_errand(s, x, t, server_workers_for(s, buf_span(&x->request.body)), count_tokens);
}

void serve_detokenize(server *s, http_exchange *x, const target *t)
{
    send_errand(s, x, t, server_workers_for(s, buf_span(&x->request.body)), detokenize);
}

void serve_receipt(server *s, http_exchange *x, const target *t)
{
    const char *below = t->name + strcspn(t->name, "/");
    if (strcmp(below, "/copy") != 0) {
        read_store(s, x, t, find_receipt);
        return;
    }
    char *id = mem_copy(t->name, (size_t)(below - t->name));
    read_store(s, x, &(target){.route = t->route, .name = id}, copy_receipt);
    free(id);
}

void serve_checkpoint(server *s, http_exchange *x, const target *t)
{
    read_store(s, x, t, find_checkpoint);
}

void serve_event(server *s, http_exchange *x, const target *t)
{
    span body = buf_span(&x->request.body);
    if (!service_recorder(s->config.service))
        http_refuse_with(x, 404, "unknown_path",
                         "this server keeps no log, so it cannot sign an event");
    else if (body.n > EVENT_MAX_BYTES)
        http_refuse_with(
            x, 413, "request_too_large",
            "the event has %zu bytes; the limit is %d. Sign a digest of what is larger", body.n,
            EVENT_MAX_BYTES);
    else if (health_store_is_stuck(s->health))
        health_refuse_for_store(x);
    else
        send_errand(s, x, t, server_workers_for(s, body), read_event);
}
