/* What any thread may do to a request that it holds, at any stage. */
#include "service/state.h"

bool service_reserve(service_request *r, bool keeps_response)
{
    r->held = (portion){r->service->memory.held, r->owner, 0};
    size_t bytes =
        r->bytes_to_hold + (keeps_response ? response_length_roughly(&r->parsed, NULL) : 0);
    return portion_resize(&r->held, MIN(bytes, quota_most_for_one(r->held.from)));
}

void service_unreserve(service_request *r)
{
    portion_release(&r->held);
}

void request_free_openings(service_request *r)
{
    buf_free(&r->body);
    buf_free(&r->context);
    buf_free(&r->job);
}

void service_request_release(service_request *r)
{
    if (!r || atomic_fetch_sub(&r->holds, 1) > 1)
        return;
    response_stream_free(r->stream);
    outcome_free(&r->outcome);
    api_request_free(&r->parsed);
    policy_release(r->policy);
    json_decref(r->custom_id);
    request_free_openings(r);
    event_list_free(&r->events);
    buf_free(&r->audit);
    free(r->prompt_version);
    free(r->route);
    free(r->id);
    portion_release(&r->held);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

const api_request *service_request_parsed(const service_request *r)
{
    return &r->parsed;
}

const service_summary *service_request_summary(const service_request *r)
{
    return &r->summary;
}

void service_cancel(service_request *r)
{
    r->cancelled = true;
    if (r->has_ticket)
        engine_cancel(r->model->loaded.engine, r->ticket);
}

void service_abandon(service_request *r)
{
    r->abandoned = true;
    service_cancel(r);
}

void service_cancel_all(service *p)
{
    pthread_mutex_lock(&p->lock);
    for (service_request *r = LIST_FIRST(&p->in_flight); r; r = LIST_NEXT(r, in_flight))
        service_cancel(r);
    pthread_mutex_unlock(&p->lock);
}
