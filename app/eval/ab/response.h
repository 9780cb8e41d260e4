/* What an experiment keeps of a response, from this engine or any other. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/diag.h"

/* Anything but a response with choices is ERR_UNAVAILABLE. The caller owns *out. */
status ab_response_parse(span body, json_t **out, diag *err);

/* That count in its `usage`; 0 if it has none. */
size_t ab_response_usage(const json_t *response, const char *key);

/* Appends what an ab_answer has of it, as members of an open object. Several choices are joined.
 * Where a server gives no fingerprint, a digest of its logprobs stands in. */
void ab_response_write(buf *out, const json_t *response);
