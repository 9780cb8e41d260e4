/* Response bodies, whole or as server-sent events. Every function appends to `out`. */
#pragma once

#include "engine/job/outcome.h"
#include "request/request.h"

typedef struct {
    const char *id;  /* the receipt's */
    int64_t created; /* seconds since 1970 */
    const char *model;
    const char *system_fingerprint; /* or NULL */
    const json_t *custom_id;        /* a Batch line's, or NULL */
} response_head;

/* One JSON object, with no newline. `audit` is a JSON object's text, or empty to leave it out. */
void response_write(buf *out, const api_request *r, const outcome *o, const response_head *head,
                    span audit);

/* One thread at a time may use a stream. */
typedef struct response_stream response_stream;

/* Borrows `r`, and copies `head`. */
response_stream *response_stream_new(const api_request *r, const response_head *head);
void response_stream_free(response_stream *s);

/* An event for what the choice has gained, if anything. Quick enough for the engine's thread. The
 * last choice to end is held back for response_stream_end, so that the receipt is durable first. */
void response_stream_update(response_stream *s, const outcome *so_far, size_t choice_index,
                            buf *out);

/* All that is left, the usage if it was asked for, and [DONE]. The last chunk carries `audit`. */
void response_stream_end(response_stream *s, const outcome *o, span audit, buf *out);
