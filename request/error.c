#include "request/error.h"

#include "base/json_write.h"

/* Clients shorten their history when they see context_length_exceeded. LiteLLM looks only at the
 * message, so each such refusal also says "prompt is too long". Clients and balancers try a 503
 * again, and each try at an answer that is too large would fill the memory, so that is a 507. */
static const struct {
    int http_status;
    const char *code;
} reasons[] = {
    [REASON_UNKNOWN_MODEL] = {404, "model_not_found"},
    [REASON_CONTEXT_EXCEEDED] = {400, "context_length_exceeded"},
    [REASON_KV_CACHE_EXCEEDED] = {507, "kv_cache_exceeded"},
    [REASON_RESPONSE_TOO_LARGE] = {507, "response_too_large"},
    [REASON_QUEUE_FULL] = {429, "queue_full"},
};

api_error api_error_from(const diag *err)
{
    bool refused = err->code == ERR_BAD_INPUT;
    int usual = refused ? 400 : err->code == ERR_UNAVAILABLE ? 503 : 500;
    return (api_error){.http_status = err->reason ? reasons[err->reason].http_status : usual,
                       .type = refused ? "invalid_request_error" : "server_error",
                       .message = err->message,
                       .param = refused && err->param[0] ? err->param : NULL,
                       .code = reasons[err->reason].code};
}

void api_error_write(buf *out, const api_error *e, const json_t *custom_id)
{
    buf_add_char(out, '{');
    if (custom_id)
        jw_value(out, "custom_id", custom_id);
    jw_object(out, "error");
    jw_text(out, "message", e->message);
    jw_text(out, "type", e->type);
    jw_text(out, "param", e->param);
    jw_text(out, "code", e->code);
    jw_object_end(out);
    jw_object_end(out);
}
