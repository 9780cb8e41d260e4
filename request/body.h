/* A request's body, and which fields it may have. No field is ignored unless it cannot change the
 * output: one that is unknown, or known and unsupported, is refused by name. */
#pragma once

#include "engine/job/job.h"
#include "request/context.h"

/* The caller owns *out, which is an object. */
status body_parse(span text, json_t **out, diag *err);

status body_check_fields(const json_t *body, api_endpoint endpoint, diag *err);

/* Appends a list of token ids, each below `vocab_size`. A refusal blames `field`. */
status body_token_ids(const json_t *list, const char *field, int32_t vocab_size, token_list *out,
                      diag *err);
