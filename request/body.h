/* A request's body, from its bytes. */
#pragma once

#include "engine/job/job.h"
#include "request/context.h"

/* The caller owns *out, which is an object. */
status body_parse(span text, json_t **out, diag *err);

status body_check_length(span text, diag *err); /* which body_parse does too */

/* Appends a list of token ids, each below `vocab_size`. A refusal blames `field`. */
status body_token_ids(const json_t *list, const char *field, int32_t vocab_size, token_list *out,
                      diag *err);
