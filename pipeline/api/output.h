/* A receipt's `output`: each choice's text or message and its finish reason, in a canonical form
 * that both an outcome and a saved response give. The form is frozen. With no whitespace:
 *
 *   {"choices":[{"index":0,"text":TEXT,"finish_reason":TEXT}]}
 *   {"choices":[{"index":0,"message":{"content":TEXT,"reasoning":TEXT,"tool_calls":
 *               [{"id":TEXT,"name":TEXT,"arguments":TEXT}]},"finish_reason":TEXT}]}
 *
 * Choices are in order of index. Text that is absent or null is "". */
#pragma once

#include "engine/job/outcome.h"
#include "pipeline/api/request.h"

/* Appends the canonical form. */
void output_write(buf *out, const api_request *r, const outcome *o);

typedef struct {
    buf output;    /* the canonical form */
    char *id;      /* or NULL */
    json_t *audit; /* the `audit` object, or NULL */
} saved_response;

/* Reads a response as an application saved it: one JSON object in any layout, or a stream's chunks
 * as server-sent events, JSON Lines or a JSON array. Needs no model. What is no response is
 * ERR_BAD_INPUT, and leaves `out` empty. */
status saved_response_read(span text, saved_response *out, diag *err);
void saved_response_free(saved_response *s); /* the contents */
