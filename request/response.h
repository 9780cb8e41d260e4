/* A response in its request's dialect, whole or as events. Every function appends to `out`. */
#pragma once

#include "request/dialect/dialect.h"

/* One JSON object, with no newline, once every choice has ended.
 * `audit` is a JSON object's text, or empty to leave it out. */
void response_write(buf *out, const api_request *r, const outcome *o, const response_head *head,
                    span audit);

/* One thread at a time may use a stream. */
typedef struct response_stream response_stream;

/* Borrows `r`, and what `head` points to. */
response_stream *response_stream_new(const api_request *r, const response_head *head);
void response_stream_free(response_stream *s);

/* The events for what the choice has gained, if anything. Quick enough for the engine's thread. The
 * last choice to end is held back for response_stream_end, so that the receipt is durable first. */
void response_stream_update(response_stream *s, const outcome *so_far, size_t choice_index,
                            event_list *out);

/* All that is left, with `audit`. */
void response_stream_end(response_stream *s, const outcome *o, span audit, event_list *out);
