/* Opening and closing a model, and submitting requests to it. */
#include "library/call.h"
#include "library/request.h"
#include "service/options/engine_flags.h"
#include "service/options/selection.h"
#include "service/options/service_flags.h"

struct verbatim_model {
    service *service;
};

static status open_model(const args *a, void *context, diag *err)
{
    verbatim_model **out = context;
    if (!out)
        return diag_set(err, ERR_BAD_INPUT, "verbatim_open needs a place for the model's handle");
    if (!args_has(a, "model"))
        return diag_field(err, "model", "give the option \"model\": a folder, or org/name");
    service_config config = {0};
    service *p;
    TRY(serving_from_args(a, &config, err));
    TRY(service_from_args(a, config, call_resolve_model, &p, err));
    *out = mem_new(1, sizeof **out);
    (*out)->service = p;
    return OK;
}

int verbatim_open(const char *options, verbatim_model **m, char **error)
{
    static const flag *const lists[MAX_FLAG_LISTS] = {
        model_flags,  serving_flags,    store_flags, recorder_flags,
        memory_flags, arithmetic_flags, engine_flags};
    if (m)
        *m = NULL;
    return call_run(lists, options, open_model, m, error);
}

static status close_model(const args *a, void *context, diag *err)
{
    (void)a;
    (void)err;
    verbatim_model *m = context;
    service_close(m->service);
    free(m);
    return OK;
}

void verbatim_close(verbatim_model *m)
{
    /* With no thread to be had, it is better closed on the host's than left open. */
    if (m && call_run(NULL, NULL, close_model, m, NULL) != VERBATIM_OK)
        close_model(NULL, m, NULL);
}

typedef struct {
    verbatim_model *m;
    const char *body;
    verbatim_request **out;
} submit_call;

static status submit(const args *a, void *context, diag *err)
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
    if (s == OK)
        *c->out = request_start(prepared);
    else
        service_request_release(prepared);
    return s;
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
