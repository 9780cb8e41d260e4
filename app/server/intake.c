/* What the server lets in, and the places and bytes that it counts for that. */
#include "app/server/state.h"
#include "request/headers.h"

enum { BODY_BYTES, BODY_MEMORY }; /* an exchange's portions */

void server_refuse_full(const server *s, const quota *full, http_exchange *x)
{
    const char *unit = full == s->queue         ? "sequences"
                       : full == s->slow_bodies ? "large or constrained requests"
                       : full == s->store_reads ? "reads of its store"
                                                : NULL;
    if (unit)
        http_refuse_with(x, 429, "queue_full", "the server has its limit of %zu %s in flight",
                         quota_limit(full), unit);
    else if (full == s->body_bytes)
        http_refuse_with(x, 429, "queue_full", "the server holds all the request bodies it can");
    else
        http_refuse_with(x, 429, "queue_full",
                         "the requests in flight have all the memory that this caller can get, "
                         "under --max-request-memory");
}

bool server_take_body(void *self, http_exchange *x)
{
    const server *s = self;
    quota *from[] = {[BODY_BYTES] = s->body_bytes,
                     [BODY_MEMORY] = service_memory(s->config.service)->held};
    size_t amounts[] = {[BODY_BYTES] = x->request.body.n, [BODY_MEMORY] = x->request.body.capacity};
    for (size_t i = 0; i < COUNT_OF(from); i++) {
        x->body_portions[i].from = from[i];
        x->body_portions[i].owner = x->owner;
        if (portion_resize(&x->body_portions[i], amounts[i]))
            continue;
        if (i == BODY_MEMORY && amounts[i] > quota_most_for_one(from[i]))
            http_refuse_with(x, 413, "request_too_large",
                             "the body is larger than --max-request-memory leaves room for");
        else
            server_refuse_full(s, from[i], x);
        return false;
    }
    return true;
}

static quota *places_for(const server *s, const workers *readers, uint64_t owner)
{
    if (readers == s->readers)
        return s->store_reads;
    /* A full queue refuses a slow body too, before the work of reading it. */
    bool has_room = portion_would_fit(&(portion){s->queue, owner, 0}, 1);
    return readers == s->slow && has_room ? s->slow_bodies : s->queue;
}

bool server_admit(server *s, workers *readers, http_exchange *x, const target *t, admitted *out)
{
    portion place = {places_for(s, readers, x->owner), x->owner, 0};
    if (s->draining) {
        http_refuse_with(x, 503, "shutting_down", "the server is shutting down");
        return false;
    }
    if (!portion_resize(&place, 1)) {
        server_refuse_full(s, place.from, x);
        return false;
    }
    *out = (admitted){.readers = readers,
                      .owner = x->owner,
                      .caller = str_copy(x->caller),
                      .route = str_copy(t->route),
                      .request_id = str_copy(http_message_header(&x->request, "X-Request-Id")),
                      .metadata = http_message_list(&x->request, METADATA_HEADER),
                      .traceparent = http_message_list(&x->request, "traceparent"),
                      .body = x->request.body,
                      .place = place};
    x->request.body = (buf){0};
    memcpy(out->body_portions, x->body_portions, sizeof out->body_portions);
    memset(x->body_portions, 0, sizeof x->body_portions);
    http_server_hold(s->http, 1);
    return true;
}

api_arrival admitted_arrival(const admitted *a)
{
    return (api_arrival){.caller = a->caller,
                         .route = a->route,
                         .request_id = a->request_id,
                         .metadata = a->metadata,
                         .traceparent = a->traceparent};
}

void admitted_drop_body(admitted *a)
{
    buf_free(&a->body);
    portion_release(&a->body_portions[BODY_MEMORY]);
}

void admitted_end(server *s, admitted *a)
{
    admitted_drop_body(a);
    portion_release(&a->body_portions[BODY_BYTES]);
    portion_release(&a->place);
    free(a->caller);
    free(a->route);
    free(a->request_id);
    free(a->metadata);
    free(a->traceparent);
    http_server_hold(s->http, -1);
}

workers *server_workers_for(const server *s, span body)
{
    return body_is_heavy(body) ? s->slow : s->quick;
}

api_limits server_api_limits(const served_model *m)
{
    return (api_limits){.context = engine_settings(m->loaded.engine)->max_context};
}
