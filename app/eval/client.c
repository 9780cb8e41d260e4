/* The run, which is the same for both transports; and the local transport. */
#include "app/eval/client.h"

#include "app/eval/client_state.h"
#include "base/clock.h"

client *client_new(void)
{
    client *c = mem_new(1, sizeof *c);
    pthread_cond_init(&c->has_landed, NULL);
    pthread_cond_init(&c->has_unsent, NULL);
    pthread_mutex_init(&c->lock, NULL);
    STAILQ_INIT(&c->landed);
    STAILQ_INIT(&c->unsent);
    return c;
}

client *client_local(service *p)
{
    client *c = client_new();
    c->service = p;
    c->model_name = str_copy(service_model_name(p));
    return c;
}

void client_free(client *c)
{
    if (!c)
        return;
    client_remote_close(c);
    pthread_cond_destroy(&c->has_landed);
    pthread_cond_destroy(&c->has_unsent);
    pthread_mutex_destroy(&c->lock);
    free(c->model_name);
    free(c);
}

const char *client_model_name(const client *c)
{
    return c->model_name;
}

void flight_land(flight *f)
{
    client *c = f->client;
    f->reply.ended_at = clock_seconds();
    pthread_mutex_lock(&c->lock);
    STAILQ_INSERT_TAIL(&c->landed, f, queue);
    pthread_cond_signal(&c->has_landed);
    pthread_mutex_unlock(&c->lock);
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
    const client_plan *plan;
    size_t n, sent, in_flight;
} run;

static bool has_more(const run *r)
{
    return r->sent < r->n && !(r->plan->enough && *r->plan->enough);
}

static status send_more(run *r, diag *err)
{
    for (; has_more(r) && r->in_flight < r->plan->load; r->sent++, r->in_flight++) {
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

static flight *wait_for_landing(client *c)
{
    pthread_mutex_lock(&c->lock);
    while (STAILQ_EMPTY(&c->landed))
        pthread_cond_wait(&c->has_landed, &c->lock);
    flight *f = STAILQ_FIRST(&c->landed);
    STAILQ_REMOVE_HEAD(&c->landed, queue);
    pthread_mutex_unlock(&c->lock);
    return f;
}

static void retire(run *r, flight *f)
{
    r->in_flight--;
    buf_free(&f->reply.body);
    free(f);
}

static void hold_engine(const client *c, bool held)
{
    if (c->service)
        engine_hold(service_model(c->service)->engine, held);
}

static status drive(run *r, diag *err)
{
    hold_engine(r->client, true);
    status s = send_more(r, err);
    hold_engine(r->client, false);
    while (s == OK && r->in_flight) {
        flight *f = wait_for_landing(r->client);
        s = r->plan->on_reply(r->plan->user, &f->reply, err);
        retire(r, f);
        if (s == OK)
            s = send_more(r, err);
    }
    return s;
}

status client_run(client *c, const client_request *requests, size_t n, const client_plan *plan,
                  diag *err)
{
    if (plan->load < 1 || plan->load > CLIENT_MAX_LOAD)
        return diag_set(err, ERR_BAD_INPUT, "a load of %zu requests is not from 1 to %d",
                        plan->load, CLIENT_MAX_LOAD);
    run r = {.client = c, .requests = requests, .plan = plan, .n = n};
    status s = drive(&r, err);

    c->ending = true;
    if (r.in_flight && c->service)
        service_cancel_all(c->service);
    while (r.in_flight)
        retire(&r, wait_for_landing(c));
    c->ending = false;
    return s;
}
