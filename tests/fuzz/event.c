/* Events, and the references that any request may bring in its headers. */
#include "audit/record/filter.h"
#include "request/body.h"
#include "request/headers.h"
#include "service/signed_event.h"
#include "tests/fuzz/fuzz.h"

/* NULL for an empty part. */
static const char *next_text(span *rest)
{
    span part = next_part(rest);
    return part.n ? temporary(mem_copy(part.at, part.n)) : NULL;
}

/* A search finds the context by each reference that is shown of it. */
static void require_found(const json_t *context)
{
    const char *key, *unused;
    json_t *references = context_references(context), *value;
    json_object_foreach (references, key, value) {
        span text = json_span(value);
        if (!*key || strchr(key, '=') || !text.n || strlen(text.at) < text.n)
            continue;
        const char *condition = temporary(str_format("%s=%s", key, text.at));
        audit_filter filter = {.where = &condition, .n_where = 1};
        require(filter_match_context(&filter, context, &unused) == FILTER_MATCHES);
    }
    json_decref(references);
}

/* Parts: a body; the headers X-Verbatim-Metadata, traceparent and X-Request-Id; and a condition of
 * --where. */
void fuzz_event(span input)
{
    span text = next_part(&input);
    api_arrival arrival = {.caller = "c"};
    arrival.metadata = next_text(&input);
    arrival.traceparent = next_text(&input);
    arrival.request_id = next_text(&input);
    const char *condition = next_text(&input), *unused;
    char *trace = arrival.traceparent ? temporary(trace_id_of(arrival.traceparent)) : NULL;
    require(!sometimes(trace) || (trace && strlen(trace) == 32));

    json_t *body, *context;
    buf opening = {0};
    if (accepted(body_parse(text, &body, &err)) &&
        sometimes(accepted(event_read(body, &arrival, &opening, &err)))) {
        require_ok(json_parse(buf_span(&opening), JSON_AS_SENT, &context, &err));
        require_found(context);
        audit_filter filter = {.where = &condition, .n_where = condition != NULL};
        sometimes(filter_match_context(&filter, context, &unused) != FILTER_MATCHES);
        json_decref(context);
    }
    buf_free(&opening);
    json_decref(body);
}
