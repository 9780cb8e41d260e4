#include "service/signed_event.h"

#include "base/json_field.h"
#include "base/json_write.h"

static status read_type(const json_t *body, const char **type, diag *err)
{
    TRY(field_text(body, "type", EVENT_MAX_TYPE_BYTES, type, err));
    if (!*type || !span_trim(span_of(*type), " \t\r\n").n)
        return diag_field(err, "type",
                          "an event needs a type, such as \"retrieval\" or \"override\"");
    return OK;
}

status event_read(const json_t *body, const api_arrival *arrival, buf *context, diag *err)
{
    const char *type = NULL;
    request_context references;
    TRY(fields_only(body,
                    "type, data, metadata, user, safety_identifier, request_id, custom_id, "
                    "prompt_version",
                    err));
    TRY(read_type(body, &type, err));
    TRY(context_make_references(body, arrival, &references, err));
    jw_object(context, NULL);
    jw_int(context, "format", 1);
    jw_text(context, "event_type", type);
    context_encode_references(&references, context);
    jw_object_end(context);
    context_free(&references);
    return OK;
}

status event_take_memory(const request_memory *m, span body, span context, portion *held, diag *err)
{
    size_t bytes = body.n + 2 * context.n;
    held->from = m->held;
    if (portion_resize(held, bytes))
        return OK;
    /* The body itself is held too, with room to grow. */
    if (bytes + 2 * body.n > quota_most_for_one(m->held))
        return diag_set(err, ERR_BAD_INPUT,
                        "the event is larger than --max-request-memory leaves room for");
    diag_set(err, ERR_UNAVAILABLE,
             "the requests in flight have all the memory that this caller "
             "can get, under --max-request-memory");
    return diag_because(err, REASON_QUEUE_FULL);
}

void event_write_response(buf *out, const audit_written *written)
{
    jw_object(out, NULL);
    jw_text(out, "id", written->id);
    jw_object(out, "audit");
    audit_write_proof(out, written);
    jw_object_end(out);
    jw_object_end(out);
}
