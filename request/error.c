#include "request/error.h"

#include <string.h>

#include "base/json_write.h"

const char api_context_exceeded[] = "context_length_exceeded";

api_error api_error_from(const diag *err)
{
    api_error e = {.http_status = err->code == ERR_UNAVAILABLE ? 503 : 500,
                   .type = "server_error",
                   .message = err->message};
    /* Clients and balancers try a 503 again, and each try would fill the whole cache. */
    if (err->code == ERR_UNAVAILABLE && strstr(err->message, "outgrew the KV cache")) {
        e.http_status = 507;
        e.code = "kv_cache_exceeded";
    }
    if (err->code == ERR_UNAVAILABLE && strstr(err->message, "outgrew the memory")) {
        e.http_status = 507;
        e.code = "response_too_large";
    }
    if (err->code != ERR_BAD_INPUT)
        return e;
    e.http_status = 400;
    e.type = "invalid_request_error";
    e.param = err->param[0] ? err->param : NULL;
    /* Clients shorten their history when they see this code. LiteLLM looks only at the message, so
     * each such refusal also says "prompt is too long". */
    if (strstr(err->message, "the context length of"))
        e.code = api_context_exceeded;
    return e;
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

void api_error_write_event(buf *out, const api_error *e)
{
    buf_add_text(out, "data: ");
    api_error_write(out, e, NULL);
    buf_add_text(out, "\n\n");
}
