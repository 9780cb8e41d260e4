/* Reading a saved response whose one choice is a list of parts (dialect/parts.h), for
 * read.c. As there, whatever shows a piece of the answer must reach the canonical output,
 * or agree with what does. */
#pragma once

#include "request/dialect/parts.h"
#include "request/output.h"

#define PARTS_BITS_NOT_COVERED                                                                     \
    "the response's token ids and fingerprint: replay its bundle, which holds the signed ones"
#define PARTS_ORDER_NOT_COVERED "where its text stands among its tool calls"

/* Whether a response, or a stream's first event, is in that dialect. */
bool saved_is_responses(const json_t *first);
bool saved_is_messages(const json_t *first);

/* `events` is a list: of a stream's events, or of just the whole response. */
status saved_read_responses(const json_t *events, saved_response *out, diag *err);
status saved_read_messages(const json_t *events, size_t file_bytes, saved_response *out, diag *err);
