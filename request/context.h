/* A request's context: every input to its job other than the body's bytes and the model, with the
 * caller's references. Making one is the only step that reads a clock, a random source or a policy
 * file. Its encoding is the receipt's `context` opening. A plain value, which owns its members. */
#pragma once

#include "request/policy/policy_file.h"

enum {
    API_MAX_BODY_BYTES = 32 << 20,
    API_MAX_TREE_MIB = 256,         /* a body once parsed; and again, the JSON inside its strings */
    API_MAX_REFERENCE_BYTES = 1024, /* user, request_id, prompt_version, cache_salt */
    API_MAX_METADATA_BYTES = 1 << 16,
};

typedef struct api_dialect api_dialect; /* request/dialect/dialect.h */

typedef struct {
    int32_t context;    /* the positions for a prompt and its output; 0 for the model's own */
    int32_t max_tokens; /* a ceiling on each choice; 0 for none */
} api_limits;

/* What stands in for the random source and the clock, so that a request always gets one answer. */
typedef struct {
    bool has_seed;
    int32_t seed;
    int64_t date_ms; /* 0 for the clock's */
} api_fixtures;

/* What the program knows of a request besides its body. Each pointer may be NULL. */
typedef struct {
    const api_dialect *dialect; /* by default, the one that the body looks like */
    const char *caller;         /* the API key's name */
    const char *route;      /* from a header, URL or flag; a body's `route` must agree with it */
    const char *request_id; /* from a header; a body's `request_id` comes first */
    const char *metadata, *traceparent; /* those headers' values (request/headers.h) */
    const json_t *custom_id;            /* from a file's line, which comes before a body's */
    const policy_file *policies;
    api_limits limits;
    api_fixtures fixed;
} api_arrival;

typedef struct {
    const api_dialect *dialect;
    char *caller, *user, *request_id, *trace_id, *prompt_version, *route; /* each may be NULL */
    json_t *metadata;                                                     /* an object, or NULL */
    json_t *safety_identifier, *custom_id;                                /* any value, or NULL */
    int64_t clock_ms; /* the template's, since 1970 */
    policy *policy;
    uint64_t drawn_seed; /* below 2^53; the job's seed only if neither body nor policy has one */
    api_limits limits;
    char *chat_template; /* in place of the model's, or NULL */
} request_context;

/* On failure `out` is left empty. */
status context_make(const json_t *body, const api_arrival *arrival, request_context *out,
                    diag *err);
void context_free(request_context *c); /* the contents */

/* For what is no request to a model: only the caller, the route and the references. The second
 * appends them, less the route, to an open object. */
status context_make_references(const json_t *body, const api_arrival *arrival, request_context *out,
                               diag *err);
void context_encode_references(const request_context *c, buf *out);

/* Appends one JSON object. */
void context_encode(const request_context *c, buf *out);
status context_decode(span text, request_context *out, diag *err);
