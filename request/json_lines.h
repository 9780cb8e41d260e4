/* Files of requests, read one request at a time in bounded memory. One thread at a time may call.
 *
 * A request is an OpenAI body, or a Batch line around one. They come one a line, or indented over
 * several lines, or as one JSON array. A byte-order mark, any line ending, blank lines and a
 * missing last newline change nothing. */
#pragma once

#include "request/context.h"

enum {
    JSON_LINE_MAX_BYTES = API_MAX_BODY_BYTES,
    /* A longer request is passed over. But past this the input may be endless, and reading ends. */
    JSON_LINE_MAX_SKIPPED_BYTES = 128 << 20,
};

typedef struct json_lines json_lines;

/* What it points to lasts until the next call. */
typedef struct {
    size_t line;                /* where the request starts, from 1 */
    span body;                  /* the bytes as they were written */
    const json_t *parsed;       /* the same, as body_parse would give it */
    const json_t *custom_id;    /* or NULL */
    const api_dialect *dialect; /* from a Batch line's `url`, or NULL */
    diag error; /* why this one is no request, without its line; else its code is OK */
} json_line;

/* "-" is standard input. */
status json_lines_open(const char *path, json_lines **out, diag *err);
void json_lines_close(json_lines *r);

/* False at the end. A bad request, or a failure to read, is a line with an error. */
bool json_lines_next(json_lines *r, json_line *out);

/* The path, or "standard input". */
const char *json_lines_name(const json_lines *r);

/* -1 if the next request's first line has arrived, or the input has ended. Otherwise
 * json_lines_next would wait, and this is the descriptor to poll. */
int json_lines_waits_on(json_lines *r);
