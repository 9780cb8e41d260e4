/* How much memory the parts of a request's life take, in bytes, reckoned beforehand and from above.
 * `o` is the request's outcome; with NULL, every choice is taken to run to its `max_tokens`. */
#pragma once

#include "engine/job/outcome.h"
#include "request/request.h"

/* Reading a body: parsing, rendering, tokenizing and compiling. It is a guess from the bytes, since
 * parsing them is itself the work. */
typedef struct {
    size_t most;    /* 0 for a small body with nothing to compile */
    size_t at_once; /* the part that grows with its longest text, and that no other limit bounds */
} reading_size;

/* Whether `most` is above 0. It is quick enough for an event loop. */
bool body_is_heavy(span body);

typedef enum {
    READ_AS_ASKED,
    READ_ALL_TEXT, /* text beyond the context is tokenized too, whatever the body asks */
    READ_TO_SPELL, /* its tokens become text */
} reading_kind;

/* `longest_token` is in bytes. */
reading_size reading_footprint(span body, reading_kind kind, size_t longest_token);

/* The job, and its sequences and outcome in an engine that runs `batch` at once. */
size_t running_footprint(const api_request *r, int32_t batch);

/* Encoding the outcome, and writing it to the store. */
size_t receipt_footprint(const api_request *r, const outcome *o);

/* The response's length, whole or as one burst of events. It needs an outcome, and reads every
 * token. */
size_t response_length(const api_request *r, const outcome *o);

/* Roughly the same, from counts alone. */
size_t response_length_roughly(const api_request *r, const outcome *o);
