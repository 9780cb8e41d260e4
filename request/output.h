/* A receipt's `output`: each choice's text or message and its finish reason, in a canonical form
 * that both an outcome and a saved response give. The form is frozen. With no whitespace:
 *
 *   {"choices":[{"index":0,"text":TEXT,"finish_reason":TEXT}]}
 *   {"choices":[{"index":0,"message":{"content":TEXT,"reasoning":TEXT,"tool_calls":
 *               [{"id":TEXT,"name":TEXT,"arguments":TEXT}]},"finish_reason":TEXT}]}
 *
 * Choices are in order of index. Text that is absent or null is "". Where the model pools:
 *
 *   {"data":[{"index":0,"embedding":DIGEST}]}
 *   {"results":[{"index":2,"relevance_score":0.97,"document":DIGEST}]}
 *
 * A DIGEST is "sha256:HEX", of a vector's little-endian binary32 values or of a document's text.
 * Results are the response's, in its order, and have a `document` if they have one there. A score
 * is written as jw_f32 does. The embedding or score of an input that did not end is null. */
#pragma once

#include "request/message.h"

/* Appends the canonical form. */
void output_write(buf *out, const api_request *r, const outcome *o);

/* The same, from messages that are at hand. */
void output_write_messages(buf *out, const message *messages, size_t n, bool chat);

typedef struct {
    buf output;    /* the canonical form */
    char *id;      /* or NULL */
    json_t *audit; /* the `audit` object, or NULL */
    /* What its dialect shows beside that form, as static phrases that end in NULL. */
    const char *const *not_covered;
} saved_response;

/* Reads a response as an application saved it: one JSON object in any layout, or a stream's chunks
 * as server-sent events, JSON Lines or a JSON array, in any dialect. Needs no model. What is no
 * response is ERR_BAD_INPUT; one that this program cannot have sent is ERR_CHECK_FAILED. Both leave
 * `out` empty. */
status saved_response_read(span text, saved_response *out, diag *err);
void saved_response_free(saved_response *s); /* the contents */
