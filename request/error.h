/* OpenAI's error body, and the HTTP status that goes with it. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/diag.h"

typedef struct {
    int http_status;
    const char *type, *message;
    const char *param, *code; /* each may be NULL */
} api_error;

/* Unless its reason has a status and a code of its own: 400 for bad input, 503 for what could not
 * be done, else 500. Borrows from `err`. */
api_error api_error_from(const diag *err);

/* Appends {"error": {...}}, with no newline. `custom_id` may be NULL. */
void api_error_write(buf *out, const api_error *e, const json_t *custom_id);
